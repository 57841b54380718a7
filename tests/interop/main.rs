//! Side by side with Apache RocketMQ's own store, clients and servers. This needs a JDK, Maven, Go, Python,
//! Node, Chromium, systemd-analyze and root:
//!
//!     cargo test --test interop -- --ignored
#![cfg(target_os = "linux")]

#[path = "../broker/client.rs"]
#[allow(dead_code, reason = "the broker's own suite uses the rest")]
mod client;
#[path = "../differential/mod.rs"]
mod differential;
#[path = "../support/mod.rs"]
mod support;

mod history;
mod index_kills;
mod java;
mod jvm;
mod network;
mod samples;
mod servers;
mod sql_expressions;

mod admin;
mod admin_commands;
mod atomic_writes;
mod clients;
mod cluster;
mod console;
mod day_two;
mod examples;
mod failover;
mod fixtures;
mod grpc_failover;
mod grpc_schema;
mod lifecycle;
mod load;
mod monitoring;
mod packaging;
mod pop;
mod same_answers;
mod same_bytes;
mod same_filters;
mod sdks;
mod sharing;
mod swap;
mod upgrade;
