//! mqstore beside Apache RocketMQ's store and Kafka's log, in turn and on the same work.
//!
//!     cargo bench --bench compare [-- ROW…]
//!
//! It needs what the interop suite needs, 20 GiB of disk and a quiet machine. Arguments choose the
//! rows whose names contain them; `--from FILE` makes the table and chart of saved output.
//! Each side runs as a process that takes a directory and
//! `key=value` pairs, and answers with one JSON line.

#[path = "../../tests/interop/jvm.rs"]
mod jvm;
#[path = "../../tests/interop/network.rs"]
mod network;
#[path = "../../tests/interop/servers.rs"]
mod servers;

mod bare;
mod broker;
mod ours;
mod report;
mod rows;
mod sides;

use std::path::Path;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match args.first().map(String::as_str) {
        Some(ours::COMMAND) => ours::run(Path::new(&args[1]), &args[2..]),
        Some("--from") => report::print(&report::load(&args[1])),
        _ => report::print(&rows::measure(&args)),
    }
}
