//! The library, through its public API and on real files.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod concurrent;
mod files;
mod flush_modes;
mod futures;
mod hooks;
mod java_stores;
mod model;
mod reads;
mod start_and_stop;
