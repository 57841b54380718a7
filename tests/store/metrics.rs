//! The metrics, and the events that are logged.

use std::time::Duration;

use mqstore::{FlushMode, GetOptions, Message, Shutdown, Store};

use crate::support::seams::{Steered, is_log_sync};
use crate::support::*;

#[test]
fn puts_gets_failures_and_deletions_are_counted() {
    for mode in MODES {
        let (dir, clock) = (scratch(), Steered::at(NOON));
        let store = Store::open(
            dir.path(),
            on_demand(untimed(tiny()))
                .flush_mode(mode)
                .max_log_size(10 * LOG_FILE)
                .seam(clock.clone()),
        )
        .unwrap();
        // Sampling is by thread, so this one starts afresh.
        let work = || {
            let receipts = put_numbered(&store, 0..306);
            (0..123).for_each(|from| drop(store.get("t", 0, from, &GetOptions::default()).unwrap()));
            receipts
        };
        let receipts = std::thread::scope(|scope| scope.spawn(work).join().unwrap());
        store.checkpoint().unwrap();
        let metrics = store.metrics().unwrap();
        assert_eq!(
            (metrics.puts, metrics.put_bytes),
            (306, receipts.iter().map(|receipt| u64::from(receipt.size)).sum())
        );
        assert_eq!((metrics.put_latency.count(), metrics.get_latency.count()), (306, 123));
        assert_eq!(
            metrics.group_records.sum(),
            if mode == FlushMode::Async { 0 } else { 306 }
        );
        assert!(metrics.sync_latency.count() > 0 && metrics.put_latency.quantile(0.5) > 0);
        assert_eq!(
            [metrics.committed, metrics.flushed, metrics.dispatched],
            [store.status().written; 3]
        );
        assert!(
            metrics.disk.log >= 5 * LOG_FILE
                && metrics.disk.filesystem_free > 0
                && metrics.recovery.shutdown == Shutdown::New
        );

        store.put(&Message::new("no/topic", "")).unwrap_err();
        pollster::block_on(store.put_async(&Message::new("t", &[0; 9000]))).unwrap_err();
        while store.put(&Message::new("t", "")).is_ok() {}
        clock.set_time(NOON + 72 * HOUR_MS);
        let deleted = store.clean().unwrap().log_files.len() as u64;
        store.close().unwrap();
        store.put(&Message::new("t", "")).unwrap_err();
        let metrics = store.metrics().unwrap();
        let failed = metrics.failed_puts;
        assert_eq!(
            [failed.invalid, failed.disk_full, failed.busy, failed.store_failed],
            [2, 1, 0, 1]
        );
        assert!(deleted >= 9 && metrics.deleted_log_files == deleted);
    }
}

#[test]
fn lags_and_the_pool_show_what_waits_and_for_how_long() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(
        dir.path(),
        untimed(tiny()).flush_mode(FlushMode::Pool).seam(clock.clone()),
    )
    .unwrap();
    put_numbered(&store, 0..3);
    store.flush().unwrap();
    let size = |receipts: Vec<mqstore::PutReceipt>| u64::from(receipts[0].size);
    clock.set_time(NOON + 1000);
    let first = size(put_numbered(&store, 3..4));
    bodies(&store, "t", 0);
    clock.set_time(NOON + 3000);
    let second = size(put_numbered(&store, 4..5));
    clock.set_time(NOON + 7000);
    let metrics = store.metrics().unwrap();
    assert_eq!(
        (metrics.flush_lag.bytes, metrics.flush_lag.time),
        (first + second, Duration::from_secs(6))
    );
    assert_eq!(
        (metrics.dispatch_lag.bytes, metrics.dispatch_lag.time),
        (second, Duration::from_secs(4))
    );
    assert_eq!((metrics.pool_used_bytes, metrics.pool_size), (second, 64 << 20));
    assert_eq!(metrics.group_records.buckets().collect::<Vec<_>>(), [(1, 1), (3, 1)]);
    assert!((3 * first..4 * first).contains(&metrics.group_bytes.quantile(1.0)));
    store.flush().unwrap();
    assert_eq!(store.metrics().unwrap().flush_lag, mqstore::Lag::default());
}

#[test]
fn mapped_resident_and_locked_bytes_are_the_stores_own() {
    let (dir, other) = (scratch(), scratch());
    let _other = Store::open(other.path(), tiny()).unwrap();
    let store = Store::open(dir.path(), tiny().log_file_size(32768).mlock(true)).unwrap();
    put_numbered(&store, 0..1);
    bodies(&store, "t", 0);
    wait_until("the file is pinned", || store.metrics().unwrap().locked_bytes == 32768);
    let metrics = store.metrics().unwrap();
    assert_eq!(
        (metrics.mapped_files, metrics.mapped_bytes, metrics.resident_bytes),
        (1, 2 * 32768, 32768)
    );
    store.close().unwrap();
    assert_eq!(store.metrics().unwrap().mapped_bytes, 0);
}

#[test]
fn slow_calls_rolls_deletions_and_refusals_are_logged_but_not_in_floods() {
    let (dir, seam) = (scratch(), Steered::at(NOON));
    was_logged(&[]);
    let config = on_demand(tiny())
        .flush_mode(FlushMode::Sync)
        .slow_threshold(Duration::from_millis(20));
    let store = Store::open(dir.path(), config.seam(seam.clone())).unwrap();
    seam.hold(is_log_sync);
    std::thread::scope(|scope| {
        scope.spawn(|| put_numbered(&store, 0..100));
        wait_until("a sync is held", || seam.held() > 0);
        let held_since = std::time::Instant::now();
        wait_until("it is slow", || held_since.elapsed() > Duration::from_millis(25));
        seam.release();
    });
    let path = dir.path().to_str().unwrap();
    wait_until("the roll is logged", || was_logged(&[path, "is closed"]));
    seam.set_time(NOON + 72 * HOUR_MS);
    store.clean().unwrap();
    assert!(
        was_logged(&["a put took"])
            && was_logged(&["a sync of the log took"])
            && was_logged(&[path, "retention has deleted"])
    );
    (0..100).for_each(|number| drop(store.put(&Message::new(&format!("flood.{number}!"), "")).unwrap_err()));
    assert!(was_logged(&["refused", "flood.4!"]) && !was_logged(&["flood.5!"]));
}
