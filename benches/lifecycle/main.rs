//! What it takes to run for months: many queues, a reader far behind, and a soak.
//!
//!     cargo bench --bench lifecycle [-- queues | backlog | soak [MINUTES]]
//!
//! It needs Linux, 12 GiB of disk and a quiet machine, and exits with 1 if a target is missed.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/process.rs"]
mod process;

mod backlog;
mod measures;
mod queues;
mod soak;

use std::process::ExitCode;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let is_met = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [queues::CHILD, dir, count, work] => queues::child(dir.as_ref(), count.parse().unwrap(), work),
        ["queues"] => queues::run(),
        ["backlog"] => backlog::run(),
        ["soak"] => soak::run(20),
        ["soak", minutes] => soak::run(minutes.parse().unwrap()),
        [] => queues::run() & backlog::run() & soak::run(20),
        _ => panic!("expected queues, backlog, or soak and its minutes"),
    };
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
