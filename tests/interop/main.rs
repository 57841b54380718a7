//! Side by side with Apache RocketMQ's own store. This needs a JDK, Maven, and `unshare`:
//!
//!     cargo test --test interop -- --ignored
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod java;
mod jvm;
mod samples;

mod fixtures;
mod lifecycle;
mod same_bytes;
mod sharing;
