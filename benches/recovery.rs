//! Recovery after a kill, on a 1 GiB store and on a 10 GiB one with the same unsynced tail.
//!
//!     cargo bench --bench recovery

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use mqstore::{Config, Message, Shutdown, Store};

const GIB: u64 = 1 << 30;
const TAIL: u64 = 48 << 20;
const ROUNDS: usize = 9;
const KILL_IN: &str = "MQSTORE_BENCH_KILL_IN";

fn append(store: &Store, bytes: u64) {
    let (mut offset, body) = (store.status().written, [7; 1024]);
    let end = offset + bytes;
    while offset < end {
        let key = format!("{:016x}", offset.wrapping_mul(0x9E37_79B9_7F4A_7C15));
        offset = store
            .put(
                &Message::new("bench", &body)
                    .queue((offset % 8) as u32)
                    .tag("tag")
                    .key(&key),
            )
            .unwrap()
            .log_offset;
    }
}

fn recovery_time(dir: &Path) -> Duration {
    let status = Command::new(std::env::current_exe().unwrap())
        .env(KILL_IN, dir)
        .status()
        .unwrap();
    assert_eq!(status.signal(), Some(libc::SIGKILL));
    let started = Instant::now();
    let store = Store::open(dir, Config::default()).unwrap();
    let time = started.elapsed();
    assert!(store.recovery().shutdown == Shutdown::Crashed && store.recovery().checked_bytes >= TAIL);
    time
}

fn main() {
    if let Some(dir) = std::env::var_os(KILL_IN) {
        let store = Store::open(dir, Config::default().checkpoint_interval(Duration::from_secs(3600))).unwrap();
        append(&store, TAIL);
        // SAFETY: the call has no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    }
    let stores = [1, 10].map(|gib| {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        append(&Store::open(dir.path(), Config::default()).unwrap(), gib * GIB);
        (gib, dir)
    });
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| stores.each_ref().map(|(_, dir)| recovery_time(dir.path())))
        .collect();
    println!("| Store | Median | Fastest | Slowest |\n|---|---|---|---|");
    for (at, (gib, _)) in stores.iter().enumerate() {
        let mut times: Vec<_> = rounds.iter().map(|round| round[at]).collect();
        times.sort();
        println!(
            "| {gib} GiB | {:.0?} | {:.0?} | {:.0?} |",
            times[ROUNDS / 2],
            times[0],
            times[ROUNDS - 1]
        );
    }
}
