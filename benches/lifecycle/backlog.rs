//! Put latency while a reader replays a backlog that is not cached.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use mqstore::{Config, GetOptions, Message, Store};

use crate::measures::{Latencies, MIB, at_most, median, scratch};
use crate::process::cached_bytes;

const BACKLOG: u64 = 6 << 30;
/// As in a container with 1.25 GiB, so that the backlog is larger than its memory.
const MAPPED: u64 = 512 * MIB;
const RATE: u64 = 20_000;
const PERIOD: Duration = Duration::from_secs(8);
const QUEUES: u32 = 8;

fn backlog_files(dir: &Path) -> impl Iterator<Item = PathBuf> {
    (0..BACKLOG - (1 << 30))
        .step_by(1 << 30)
        .map(move |base| dir.join(format!("commitlog/{base:020}")))
}

/// Reads the queues side by side from their start, as a consumer does. Returns the bytes of bodies.
fn replay(store: &Store, is_done: &AtomicBool) -> u64 {
    let (mut from, mut bytes) = (0, 0);
    while !is_done.load(SeqCst) {
        for queue_id in 0..QUEUES {
            let batch = store.get("t", queue_id, from, &GetOptions::default()).unwrap();
            bytes += batch.iter().map(|record| record.body().len() as u64).sum::<u64>();
        }
        // A fast disk starts again, on pages that have long been dropped.
        from = (from + 32) % (BACKLOG / 2 / 1024 / u64::from(QUEUES));
    }
    bytes
}

pub fn run() -> bool {
    let dir = scratch();
    let store = Store::open(dir.path(), Config::default().max_mapped_size(MAPPED)).unwrap();
    let mut number = 0u32;
    let mut put = || {
        number += 1;
        store
            .put(
                &Message::new("t", &[7; 1024])
                    .queue(number % QUEUES)
                    .key(&number.to_string()),
            )
            .unwrap()
            .log_offset
    };
    while put() < BACKLOG {}
    let mut p99s = [Vec::new(), Vec::new()];
    for with_reader in [false, true].repeat(5) {
        store.checkpoint().unwrap();
        for file in backlog_files(dir.path()).map(|path| std::fs::File::open(path).unwrap()) {
            // SAFETY: the descriptor is open, and no memory is passed.
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        }
        let is_done = AtomicBool::new(!with_reader);
        let (latencies, read) = std::thread::scope(|scope| {
            let reader = scope.spawn(|| replay(&store, &is_done));
            let mut latencies = Latencies::new();
            latencies.pace(RATE, PERIOD, || _ = put());
            is_done.store(true, SeqCst);
            (latencies, reader.join().unwrap())
        });
        let p99 @ [call, from_due, if_woken] = latencies.p99_us();
        let cached: u64 = backlog_files(dir.path()).map(|path| cached_bytes(&path)).sum();
        println!(
            "reading {} MiB/s leaves {} MiB cached: put p99 {call:.1} µs, or {from_due:.0} µs from when due, {if_woken:.0} µs without late wake-ups",
            read / MIB / PERIOD.as_secs(),
            cached / MIB
        );
        p99s[usize::from(with_reader)].push(p99);
    }
    let figure = |with_reader: usize, which: usize| median(p99s[with_reader].iter().map(|p99| p99[which]).collect());
    for (which, what) in [(1, "from when due"), (2, "that without late wake-ups")] {
        println!(
            "{what}: {:.0} µs beside the reader, {:.0} µs alone",
            figure(1, which),
            figure(0, which)
        );
    }
    at_most(
        "put p99 in µs, beside the reader and alone",
        figure(1, 0),
        figure(0, 0),
        2.0,
    )
}
