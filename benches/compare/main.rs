//! Compares mqstore with Apache RocketMQ, Kafka's log and Chronicle Queue, running each in turn on the same workloads.
//!
//!     cargo bench --bench compare [-- WORKLOAD…]
//!     cargo bench --bench compare -- --from FILE…
//!
//! The benchmark needs what the interop suite needs, 20 GiB of disk and a quiet machine. Arguments select the
//! workloads whose names contain them. `MQSTORE_BENCH_ROUNDS` sets how many times each side runs, 3 by default.
//! `--from` makes the table and the chart from saved output instead. Of a row that was saved twice, it takes the later.
//!
//! Each side runs as a process that takes a directory and `key=value` pairs, and prints its result as one JSON line.

#[path = "../../tests/interop/jvm.rs"]
mod jvm;
#[path = "../../tests/interop/network.rs"]
mod network;
#[path = "../../tests/interop/servers.rs"]
mod servers;

mod bare;
mod broker;
mod broker_load;
mod disk;
mod grpc;
mod mqstore_side;
mod peers;
mod report;
mod row;
mod saved;
mod sides;
mod workloads;

use std::path::Path;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match args.first().map(String::as_str) {
        Some(mqstore_side::COMMAND) => mqstore_side::run(Path::new(&args[1]), &args[2..]),
        Some("--from") => report::print(&saved::load(&args[1..], &workloads::names())),
        _ => report::print(&workloads::measure(&args)),
    }
}
