//! Named holds on retention, and the retention period that a store remembers.

use std::sync::Arc;

use mqstore::seam::Op;
use mqstore::{Config, Dump, Error, FileKind, Hold, Message, Store, TopicOptions};

use crate::support::seams::Steered;
use crate::support::*;

const ENOSPC: i32 = 28;
/// A time at which what was put at noon has outlived the default retention.
const LATER: i64 = NOON + 100 * HOUR_MS;

fn config(clock: &Arc<Steered>) -> Config {
    on_demand(tiny()).seam(clock.clone())
}

fn base_of(log_offset: u64) -> u64 {
    log_offset / LOG_FILE * LOG_FILE
}

#[test]
fn the_lowest_hold_keeps_the_log_through_a_kill_and_in_a_backup() {
    let (dir, clock, backup) = (scratch(), Steered::at(NOON), scratch());
    let store = Store::open(dir.path(), untimed(config(&clock))).unwrap();
    let receipts = put_numbered(&store, 0..300);
    let (low, high) = (receipts[100].log_offset, receipts[250].log_offset);
    store.set_hold("low", Hold::From(low)).unwrap();
    store.set_hold("high", Hold::From(high)).unwrap();
    let killed = copy_of(dir.path());
    mqstore::backup(dir.path(), backup.path(), &tiny(), |_| ()).unwrap();

    clock.set_time(LATER);
    for copy in [killed, backup] {
        let read_only = Store::open_read_only(copy.path(), config(&clock)).unwrap();
        assert_eq!(read_only.plan_clean().unwrap().log_start, base_of(low));
        assert!(matches!(read_only.release_hold("low"), Err(Error::ReadOnly)));

        let store = Store::open(copy.path(), config(&clock)).unwrap();
        let cleaning = store.clean().unwrap();
        assert_eq!(cleaning.log_start, base_of(low));
        assert!(cleaning.held_back.unwrap().contains("the hold \"low\""));
        assert!(store.release_hold("low").unwrap() && !store.release_hold("low").unwrap());
        assert_eq!(store.clean().unwrap().log_start, base_of(high));
    }
}

#[test]
fn retention_waits_for_a_group_in_every_queue_of_its_topics() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), config(&clock)).unwrap();
    store.put(&Message::new("unread", "by this group")).unwrap();
    let receipts = put_numbered(&store, 0..200);
    let in_other_queue = store.put(&Message::new("t", "m").queue(1)).unwrap();
    put_numbered(&store, 200..300);
    store.commit_offset("billing", "t", 0, 100).unwrap();
    store.commit_offset("idle", "t", 0, 0).unwrap();
    store.set_hold("bills", Hold::Group("billing".into())).unwrap();
    store.close().unwrap();

    clock.set_time(LATER);
    let store = Store::open(dir.path(), config(&clock)).unwrap();
    assert_eq!(store.holds().unwrap()[0].log_offset, Some(receipts[100].log_offset));
    let cleaning = store.clean().unwrap();
    assert_eq!(cleaning.log_start, base_of(receipts[100].log_offset));
    assert!(cleaning.held_back.unwrap().contains("group \"billing\""));
    store.commit_offset("billing", "t", 0, 300).unwrap();
    assert_eq!(store.clean().unwrap().log_start, base_of(in_other_queue.log_offset));
    store.commit_offset("billing", "t", 1, 1).unwrap();
    assert_eq!(store.holds().unwrap()[0].log_offset, None);
    store.clean().unwrap();
    assert_eq!(store.queue_range("t", 0).unwrap(), 300..300);
}

#[test]
fn a_topics_own_retention_waits_for_a_group_but_a_deletion_does_not() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), config(&clock)).unwrap();
    for topic in ["t", "other"] {
        store
            .set_topic(topic, &TopicOptions::default().retention(HOUR))
            .unwrap();
    }
    put_numbered(&store, 0..10);
    store.put(&Message::new("other", "goes")).unwrap();
    store.commit_offset("billing", "t", 0, 4).unwrap();
    store.set_hold("bills", Hold::Group("billing".into())).unwrap();
    clock.set_time(NOON + 2 * HOUR_MS);
    store.clean().unwrap();
    assert_eq!(
        (bodies(&store, "t", 0), bodies(&store, "other", 0)),
        (numbered(4..10), vec![])
    );
    store.delete_topic("t").unwrap();
    assert_eq!(store.holds().unwrap()[0].log_offset, None);
}

#[test]
fn a_hold_is_released_on_a_full_disk_and_that_is_saved_later() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), config(&clock)).unwrap();
    store.set_hold("export", Hold::From(0)).unwrap();
    put_numbered(&store, 0..200);
    clock.set_time(LATER);
    clock.fail(usize::MAX, ENOSPC, |call| {
        call.path.ends_with("holds.tmp") && call.op == Op::Create
    });
    assert!(matches!(store.release_hold("export"), Err(Error::DiskFull { .. })));
    assert!(store.clean().unwrap().log_start > 0);
    clock.release();
    store.close().unwrap();
    assert_eq!(Store::open(dir.path(), tiny()).unwrap().holds().unwrap(), []);
}

#[test]
fn a_damaged_holds_file_stops_retention_but_no_put() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), config(&clock)).unwrap();
    store.set_hold("export", Hold::From(0)).unwrap();
    store.close().unwrap();
    let path = dir.path().join("mqstore/holds");
    assert_eq!(Dump::open(&path, None, &tiny()).unwrap().kind(), FileKind::Holds);
    flip_bit(&path, 14, 0);
    assert_eq!(
        Store::open(dir.path(), tiny()).unwrap().holds().unwrap()[0].name,
        "export"
    );

    flip_bit(&path, path.metadata().unwrap().len() - 1, 0);
    let store = Store::open(dir.path(), config(&clock)).unwrap();
    put_numbered(&store, 0..200);
    clock.set_time(LATER);
    assert!(matches!(store.clean(), Err(Error::BadMetadata { .. })));
    assert_eq!(store.status().log_start, 0);
    store.close().unwrap();
}

#[test]
fn a_bad_hold_is_refused() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    for (name, hold, words) in [
        ("", Hold::From(0), "is not 1 to 127"),
        (&"n".repeat(128), Hold::From(0), "is not 1 to 127"),
        ("export", Hold::From(1), "beyond the log"),
        ("export", Hold::Group("g".repeat(256)), "is not 1 to 255"),
    ] {
        let error = store.set_hold(name, hold).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    store.close().unwrap();
    assert!(matches!(store.set_hold("export", Hold::From(0)), Err(Error::Closed)));
    assert!(!dir.path().join("mqstore/holds").exists());
}

#[test]
fn an_open_that_names_no_retention_never_deletes_sooner() {
    let (dir, clock) = (scratch(), Steered::at(NOON));
    let retention_after = |config: Config| {
        Store::open(dir.path(), config).unwrap().close().unwrap();
        Store::open_read_only(dir.path(), tiny()).unwrap().status().retention
    };
    let mut by_name = tiny();
    by_name.set("fileReservedTime", "forever").unwrap();
    assert_eq!(retention_after(by_name), None);
    assert_eq!(retention_after(tiny()), None);
    assert_eq!(retention_after(on_demand(tiny()).retention(HOUR)), None);
    assert_eq!(retention_after(tiny().retention(HOUR)), Some(72 * HOUR));
    assert_eq!(
        retention_after(on_demand(tiny()).retention(200 * HOUR)),
        Some(200 * HOUR)
    );

    let store = Store::open(dir.path(), config(&clock)).unwrap();
    put_numbered(&store, 0..200);
    clock.set_time(LATER);
    assert_eq!(store.clean().unwrap().log_start, 0);
    clock.set_time(NOON + 200 * HOUR_MS);
    assert!(store.clean().unwrap().log_start > 0);
}

#[test]
fn a_topic_retention_beyond_the_logs_is_warned_of_and_the_real_one_is_reported() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny().retention(HOUR)).unwrap();
    was_logged(&[]);
    for (name, own, effective) in [("brief", HOUR / 2, HOUR / 2), ("lasting", 2 * HOUR, HOUR)] {
        let topic = store.set_topic(name, &TopicOptions::default().retention(own)).unwrap();
        assert_eq!(
            (topic.retention, store.effective_retention(name).unwrap()),
            (Some(own), Some(effective))
        );
        assert_eq!(was_logged(&[name, "longer than the log"]), effective < own);
    }
    store.set_topic("plain", &TopicOptions::default()).unwrap();
    assert_eq!(store.effective_retention("plain").unwrap(), Some(HOUR));
}
