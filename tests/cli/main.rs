//! The `mqstore` command, as a real process.
#![cfg(feature = "cli")]

#[path = "../support/command.rs"]
mod command;
#[path = "../support/mod.rs"]
mod support;

mod inspect;
mod lifecycle;
mod maintenance;
mod overtaken;
mod put;
mod read;
mod settings;
mod writes;
