//! What each flush mode waits for, and what its thread does.

use std::thread;
use std::time::Duration;

use mqstore::seam::{Call, Op};
use mqstore::{Config, FlushMode, GetOptions, GetStatus, Message, PutStatus, Store};

use crate::support::seams::{Steered, is_log_sync, is_log_write};
use crate::support::*;

const QUICK: Duration = Duration::from_millis(2);

fn roomy(mode: FlushMode) -> Config {
    untimed(tiny().log_file_size(4 << 20).index_entries(100_000).flush_mode(mode))
}

#[test]
fn one_sync_serves_all_the_puts_that_wait() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(
        dir.path(),
        roomy(FlushMode::Sync).sync_flush_timeout(NEVER).seam(seam.clone()),
    )
    .unwrap();
    let size = u64::from(store.put(&Message::new("t", "x")).unwrap().size);
    seam.take_seen();
    seam.hold(is_log_sync);
    thread::scope(|scope| {
        (0..20).for_each(|_| {
            drop(scope.spawn(|| {
                assert_eq!(
                    store.put(&Message::new("t", "x")).unwrap().status,
                    PutStatus::Acknowledged
                )
            }))
        });
        wait_until("all have their places", || {
            store.status().written == 21 * size && seam.held() == 1
        });
        // What is not on disk is not shown, since its offset could go to another message after a power cut.
        assert_eq!(
            store.get("t", 0, 1, &GetOptions::default()).unwrap().status(),
            GetStatus::NothingNew
        );
        seam.release();
    });
    let syncs = seam
        .take_seen()
        .iter()
        .filter(|(op, path, _)| op.is_sync() && path.contains("commitlog"))
        .count();
    assert!((1..=2).contains(&syncs), "{syncs} syncs");
    assert_eq!(store.status().flushed, 21 * size);
}

#[test]
fn a_put_that_does_not_wait_or_times_out_is_only_accepted() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(
        dir.path(),
        roomy(FlushMode::Sync)
            .sync_flush_timeout(Duration::from_millis(20))
            .seam(seam.clone()),
    )
    .unwrap();
    seam.hold(is_log_sync);
    assert_eq!(
        store.put(&Message::new("t", "m0").wait(false)).unwrap().status,
        PutStatus::Accepted
    );
    wait_until("the GroupCommit thread is in its sync", || seam.held() == 1);
    assert_eq!(store.put(&Message::new("t", "m1")).unwrap().status, PutStatus::Accepted);
    assert_eq!(
        pollster::block_on(store.put_async(&Message::new("t", "m2")))
            .unwrap()
            .status,
        PutStatus::Accepted
    );
    assert_eq!(
        pollster::block_on(store.put_async(&Message::new("t", "m3").wait(false)))
            .unwrap()
            .status,
        PutStatus::Accepted
    );
    assert_eq!(store.status().flushed, 0);
    seam.release();
    wait_until("the thread has synced them", || {
        store.status().flushed == store.status().written
    });
    assert_eq!(bodies(&store, "t", 0), numbered(0..4));
}

#[test]
fn async_mode_flushes_when_there_are_enough_pages() {
    let dir = scratch();
    let config = roomy(FlushMode::Async)
        .flush_interval(QUICK)
        .flush_least_pages(4)
        .flush_thorough_interval(NEVER);
    let store = Store::open(dir.path(), config).unwrap();
    let first = store.put(&Message::new("t", &[0; 16384])).unwrap();
    wait_until("four pages are flushed", || {
        store.status().flushed == u64::from(first.size)
    });
    store.put(&Message::new("t", "less than a page")).unwrap();
    // The wait gives the thread many rounds in which to flush wrongly.
    store
        .get("idle", 0, 0, &GetOptions::default().wait(20 * QUICK))
        .unwrap();
    assert_eq!(store.status().flushed, u64::from(first.size));
    store.flush().unwrap();
    assert_eq!(store.status().flushed, store.status().written);
}

#[test]
fn the_thorough_intervals_take_even_a_little() {
    for mode in [FlushMode::Async, FlushMode::Pool] {
        let dir = scratch();
        let config = roomy(mode)
            .flush_interval(QUICK)
            .flush_thorough_interval(5 * QUICK)
            .commit_interval(QUICK)
            .commit_thorough_interval(5 * QUICK);
        let store = Store::open(dir.path(), config).unwrap();
        let size = store.put(&Message::new("t", "little")).unwrap().size;
        wait_until("it is flushed", || store.status().flushed == u64::from(size));
    }
}

#[test]
fn an_untimed_flush_follows_the_puts() {
    let dir = scratch();
    let mut config = roomy(FlushMode::Async).flush_least_pages(1);
    config.set("flushCommitLogTimed", "false").unwrap();
    let store = Store::open(dir.path(), config).unwrap();
    store.put(&Message::new("t", &[0; 5000])).unwrap();
    wait_until("it is flushed", || store.status().flushed == store.status().written);
}

#[test]
fn pool_mode_acknowledges_before_the_commit_and_a_read_forces_it() {
    let dir = scratch();
    let store = Store::open(dir.path(), roomy(FlushMode::Pool)).unwrap();
    let receipt = put_numbered(&store, 0..1)[0];
    assert_eq!((receipt.status, store.status().committed), (PutStatus::Acknowledged, 0));
    assert_eq!(
        store.get_at(receipt.log_offset).unwrap().unwrap().record().body(),
        b"m0"
    );
    put_numbered(&store, 1..2);
    assert_eq!(
        pollster::block_on(store.get_async("t", 0, 0, &GetOptions::default()))
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_full_pool_pushes_back() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), roomy(FlushMode::Pool).pool_size(8192).seam(seam.clone())).unwrap();
    seam.hold(is_log_write);
    thread::scope(|scope| {
        let producer = scope.spawn(|| put_numbered(&store, 0..1000));
        wait_until("a commit is held", || seam.held() == 1);
        wait_until("a put has to wait", || {
            is_pending(store.put_async(&Message::new("u", "x")))
        });
        assert!(store.status().written <= 8192 && !producer.is_finished());
        seam.release();
    });
    assert_eq!(bodies(&store, "t", 0), numbered(0..1000));
}

#[test]
fn a_record_larger_than_the_pool_or_a_sync_group_is_still_taken() {
    for mode in [FlushMode::Pool, FlushMode::Sync] {
        let dir = scratch();
        let store = Store::open(dir.path(), roomy(mode).pool_size(8192)).unwrap();
        let large = "y".repeat(3 << 20);
        for body in ["a", &large, "b", &large] {
            store.put(&Message::new("t", body)).unwrap();
        }
        assert!(bodies(&store, "t", 0) == ["a", &large, "b", &large]);
    }
}

#[test]
fn sync_flush_with_the_pool_turned_on_is_sync() {
    let dir = scratch();
    let mut config = roomy(FlushMode::Pool);
    config.set("flushDiskType", "sync_flush").unwrap();
    let store = Store::open(dir.path(), config).unwrap();
    let receipt = put_numbered(&store, 0..1)[0];
    assert_eq!(
        (receipt.status, store.status().flushed),
        (PutStatus::Acknowledged, u64::from(receipt.size))
    );
}

#[test]
fn without_a_mapping_async_mode_still_reaches_the_page_cache_first() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(
        dir.path(),
        roomy(FlushMode::Async).write_without_mmap(true).seam(seam.clone()),
    )
    .unwrap();
    seam.take_seen();
    let receipt = store.put(&Message::new("t", "x").wait(false)).unwrap();
    assert_eq!(
        (receipt.status, store.status().committed, store.status().flushed),
        (PutStatus::Acknowledged, u64::from(receipt.size), 0)
    );
    assert!(
        seam.take_seen()
            .iter()
            .any(|(op, path, _)| matches!(op, Op::Write(_)) && path.contains("commitlog"))
    );
}

#[test]
fn puts_slow_down_before_the_entries_in_memory_pass_their_cap() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(
        dir.path(),
        roomy(FlushMode::Async).max_backlog_size(2000).seam(seam.clone()),
    )
    .unwrap();
    seam.hold(is_log_sync);
    thread::scope(|scope| {
        // Each get brings the dispatcher level, so that the next put sees the backlog as it is.
        let producer =
            scope.spawn(|| (0..1000).for_each(|n| drop((put_numbered(&store, n..n + 1), store.queue_range("t", 0)))));
        wait_until("the flush that would free entries is held", || {
            seam.held() == 1 && store.queue_range("t", 0).unwrap().end >= 50
        });
        store
            .get("idle", 0, 0, &GetOptions::default().wait(20 * QUICK))
            .unwrap();
        assert!(store.queue_range("t", 0).unwrap().end <= 102 && !producer.is_finished());
        seam.release();
    });
    assert_eq!(bodies(&store, "t", 0), numbered(0..1000));
}

#[test]
fn puts_that_wait_for_the_backlog_go_on_between_the_syncs_of_the_index() {
    let (dir, seam) = (scratch(), Steered::new());
    let config = untimed(roomy(FlushMode::Async)).max_backlog_size(2000);
    let store = Store::open(dir.path(), config.seam(seam.clone())).unwrap();
    put_numbered(&store, 0..1);
    store.checkpoint().unwrap();
    put_numbered(&store, 1..2);
    let is_index_sync = |call: &Call<'_>| call.op.is_sync() && call.path.parent().unwrap().ends_with("index");
    seam.hold(is_index_sync);
    thread::scope(|scope| {
        scope.spawn(|| store.checkpoint().unwrap());
        wait_until("the sync before the slots is held", || seam.held() == 1);
        let producer = scope.spawn(|| {
            for _ in 0..150 {
                store.put(&Message::new("u", "x")).unwrap();
                store.queue_range("u", 0).unwrap();
            }
        });
        wait_until("the backlog is full", || store.queue_range("u", 0).unwrap().end >= 100);
        store.flush().unwrap();
        assert!(!producer.is_finished());
        seam.hold(move |call| is_index_sync(call) && call.op == Op::Sync(0..40));
        wait_until("the puts are done while the header's sync is held", || {
            producer.is_finished() && seam.held() == 1
        });
        seam.release();
    });
}
