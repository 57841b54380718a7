//! Puts, gets, commits and deletions with retention and compaction on. Nothing may grow.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use mqstore::{Config, GetOptions, GetStatus, Message, Store, TopicOptions};

use crate::measures::{Latencies, MIB, at_most, disk_use, memory_mib, scratch};
use crate::process::{mappings_in, open_files_in};

const RATE: u64 = 20_000;
const KEYS: u64 = 100_000;
const QUEUES: u32 = 8;
const NAMES: [&str; 4] = ["MiB of disk", "MiB of memory", "mappings", "descriptors"];

/// Follows the events, and replays the table over and over.
fn consume(store: &Store, is_done: &AtomicBool) {
    let (options, mut replayed) = (GetOptions::default().max_count(256), 0);
    while !is_done.load(SeqCst) {
        for queue_id in 0..QUEUES {
            let from = store.committed_offset("soak", "events", queue_id).unwrap().unwrap_or(0);
            let batch = store.get("events", queue_id, from, &options).unwrap();
            assert_ne!(batch.status(), GetStatus::Expired);
            store
                .commit_offset("soak", "events", queue_id, batch.next_offset())
                .unwrap();
        }
        let batch = store.get("table", 0, replayed, &options).unwrap();
        assert_ne!(batch.status(), GetStatus::Expired);
        replayed = if batch.status() == GetStatus::NothingNew {
            0
        } else {
            batch.next_offset()
        };
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn run(minutes: u64) -> bool {
    let dir = scratch();
    // Small files and short periods, so that each kind turns over many times.
    let config = Config::default()
        .log_file_size(64 * MIB)
        .queue_file_size(600_000)
        .index_slots(500_000)
        .index_entries(500_000);
    let store = Store::open(
        dir.path(),
        config
            .retention(Some(Duration::from_secs(30)))
            .tombstone_grace(Duration::from_secs(30)),
    )
    .unwrap();
    store
        .set_topic("table", &TopicOptions::default().compact(true))
        .unwrap();
    let (is_done, mut random, mut number) = (AtomicBool::new(false), fastrand::Rng::with_seed(1), 0u64);
    let mut put = || {
        number += 1;
        let (topic, key, body) = match number % 100 {
            0 => ("passing", number, &[7; 100][..]),
            // A key that is written once and then deleted would stay for ever if its tombstone did.
            1 => ("table", KEYS + number, &[7; 200][..]),
            2 => ("table", KEYS + number - 1, &[][..]),
            3..25 => ("table", random.u64(..KEYS), &[7; 200][..]),
            _ => ("events", number, &[7; 1024][..]),
        };
        store
            .put(
                &Message::new(topic, body)
                    .queue((key % u64::from(QUEUES)) as u32)
                    .key(&key.to_string()),
            )
            .unwrap();
    };
    let sample = || {
        let (files, dirs) = disk_use(dir.path());
        [
            ((files + dirs) / MIB) as f64,
            memory_mib("RssAnon"),
            mappings_in(dir.path()).len() as f64,
            open_files_in(dir.path()).len() as f64,
        ]
    };
    let mut peaks = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| consume(&store, &is_done));
        for minute in 1..=minutes {
            let (mut peak, mut latencies) = ([0.0f64; 4], Latencies::new());
            for _ in 0..30 {
                latencies.pace(RATE, Duration::from_secs(2), &mut put);
                peak.iter_mut()
                    .zip(sample())
                    .for_each(|(peak, now)| *peak = peak.max(now));
            }
            store.delete_topic("passing").unwrap();
            let ([disk, memory, maps, open], [call, from_due, _]) = (peak, latencies.p99_us());
            println!(
                "minute {minute}: at most {disk} MiB of disk, {memory:.0} MiB of memory, {maps} mappings, {open} descriptors; put p99 {call:.1} µs, or {from_due:.0} µs from when due"
            );
            peaks.push(peak);
        }
        is_done.store(true, SeqCst);
    });
    assert!(store.status().trouble.is_none());
    println!("{} MiB were written", store.status().written / MIB);
    store.close().unwrap();
    assert!(
        mqstore::verify(dir.path(), &Config::default(), |_| ())
            .unwrap()
            .is_clean()
    );
    let quarter = |number: usize| &peaks[peaks.len() * number / 4..peaks.len() * (number + 1) / 4];
    let peak = |minutes: &[[f64; 4]], which: usize| minutes.iter().map(|peak| peak[which]).fold(0.0, f64::max);
    let is_flat = |which: &usize| {
        at_most(
            &format!("{}, last quarter and second", NAMES[*which]),
            peak(quarter(3), *which),
            peak(quarter(1), *which),
            1.1,
        )
    };
    (0..4).filter(is_flat).count() == 4
}
