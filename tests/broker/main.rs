//! `mqstore serve`, through its sockets and signals. The interop suite does the same with Apache's clients.

#[path = "../support/command.rs"]
#[allow(dead_code, reason = "the suite of the other commands uses the rest")]
mod command;
#[path = "../support/mod.rs"]
mod support;

mod client;
mod server;

mod access;
mod consuming;
mod held;
mod limits;
mod operating;
mod producing;
mod releases;
mod replicas;
