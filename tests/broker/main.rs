//! `mqstore serve`, through its sockets and signals. The interop suite does the same with Apache's clients.

#[path = "../support/command.rs"]
#[allow(dead_code, reason = "the suite of the other commands uses the rest")]
mod command;
#[path = "../differential/mod.rs"]
mod differential;
#[path = "../support/mod.rs"]
mod support;

mod client;
mod cluster;
mod fakes;
mod server;
mod shortcuts;

mod access;
mod answers;
mod commands;
mod conf_files;
mod console;
mod consuming;
mod controller;
mod embedded;
mod exactly_once;
mod filters;
mod fixed_roles;
mod grpc;
mod handover;
mod held;
mod large_groups;
mod limits;
mod load;
mod memory;
mod name_server;
mod operating;
mod popping;
mod producing;
mod releases;
mod reloading;
mod replicas;
mod replies;
mod rules;
mod same_answers;
mod stored_limits;
mod tls;
mod tools;
mod topics;
