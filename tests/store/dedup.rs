//! Puts that happen once.

use std::time::Duration;

use mqstore::{Error, FlushMode, Message, PutReceipt, Store, Write};
use pollster::block_on;

use crate::support::seams::{Steered, is_log_sync};
use crate::support::*;

fn put_once(store: &Store, id: &str) -> mqstore::Result<PutReceipt> {
    store.put(&Message::new("t", id).dedup_id(id))
}

#[track_caller]
fn assert_is_duplicate_of(store: &Store, id: &str, first: PutReceipt) {
    let mut again = put_once(store, id).unwrap();
    assert!(again.duplicate && !first.duplicate);
    again.duplicate = false;
    assert_eq!(again, first);
}

#[test]
fn a_repeated_id_gets_the_first_receipt_also_after_a_close_or_a_kill() {
    for mode in MODES {
        let (dir, config) = (scratch(), untimed(tiny()).flush_mode(mode));
        let store = Store::open(dir.path(), config.clone()).unwrap();
        let in_journal = put_once(&store, "a").unwrap();
        store.checkpoint().unwrap();
        let only_in_log = put_once(&store, "b").unwrap();
        store.flush().unwrap();
        assert_is_duplicate_of(&store, "a", in_journal);
        assert!(!store.put(&Message::new("other", "x").dedup_id("a")).unwrap().duplicate);

        let killed = copy_of(dir.path());
        store.close().unwrap();
        for dir in [dir, killed] {
            let store = Store::open(dir.path(), config.clone()).unwrap();
            assert_is_duplicate_of(&store, "a", in_journal);
            assert_is_duplicate_of(&store, "b", only_in_log);
            assert_eq!(bodies(&store, "t", 0), ["a", "b"]);
        }
    }
}

#[test]
fn an_id_outlives_its_expired_record_and_goes_with_its_topic() {
    let (dir, config) = (scratch(), on_demand(tiny()).retention(Duration::ZERO));
    let store = Store::open(dir.path(), config.clone()).unwrap();
    let first = put_once(&store, "a").unwrap();
    put_numbered(&store, 0..200);
    store.checkpoint().unwrap();
    wait_until("the first file has expired", || {
        store.clean().unwrap();
        store.status().log_start > 0
    });
    store.close().unwrap();

    let store = Store::open(dir.path(), config).unwrap();
    assert_is_duplicate_of(&store, "a", first);
    store.delete_topic("t").unwrap();
    let second = put_once(&store, "a").unwrap();
    assert_is_duplicate_of(&store, "a", second);
}

#[test]
fn a_batch_leaves_out_its_duplicates_and_a_write_is_dropped_whole() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    let once = |id| Message::new("t", id).dedup_id(id);
    let first = put_once(&store, "a").unwrap();

    let receipts = store.put_batch(&[once("a"), once("b"), once("b")]).unwrap();
    let places: Vec<_> = receipts.iter().map(|r| (r.queue_offset, r.duplicate)).collect();
    assert_eq!(places, [(0, true), (1, false), (1, true)]);

    // A retry's condition no longer holds, and the retry still learns that it is a duplicate.
    let mut write = Write::from_iter([once("c"), once("a").expect_offset(0)]);
    let receipt = store.write(write.commit_offset("g", "t", 0, 1)).unwrap();
    assert!(receipt.duplicate);
    assert_eq!(receipt.receipt(0), None);
    assert_eq!(receipt.receipt(1).unwrap().log_offset, first.log_offset);
    assert_eq!(store.committed_offset("g", "t", 0).unwrap(), None);

    let twice = store.write(&Write::from_iter([once("c"), once("c")])).unwrap_err();
    assert!(twice.to_string().contains("twice"), "{twice}");
    assert!(!put_once(&store, "c").unwrap().duplicate);
    assert_eq!(bodies(&store, "t", 0), ["a", "b", "c"]);
}

#[test]
fn a_duplicate_is_acknowledged_no_sooner_than_its_first_put() {
    let (dir, seam) = (scratch(), Steered::new());
    let store = Store::open(dir.path(), tiny().flush_mode(FlushMode::Sync).seam(seam.clone())).unwrap();
    put_numbered(&store, 0..1);
    seam.hold(is_log_sync);
    let message = Message::new("t", "x").dedup_id("a");
    drop(store.put_async(&message));
    let mut again = Box::pin(store.put_async(&message));
    wait_until("the sync has begun", || seam.held() > 0);
    assert!(is_pending(&mut again));
    seam.release();
    assert!(block_on(again).unwrap().duplicate);
}

#[test]
fn at_its_bound_the_store_refuses_new_ids_and_forgets_none() {
    let (dir, config) = (scratch(), tiny().max_dedup_ids(3));
    let store = Store::open(dir.path(), config.clone()).unwrap();
    let firsts = ["a", "b", "c"].map(|id| (id, put_once(&store, id).unwrap()));
    store.close().unwrap();

    let store = Store::open(dir.path(), config).unwrap();
    assert!(matches!(
        put_once(&store, "d"),
        Err(Error::TooManyDedupIds { limit: 3, .. })
    ));
    for (id, first) in firsts {
        assert_is_duplicate_of(&store, id, first);
    }
    put_numbered(&store, 0..1);
}

#[test]
fn ids_expire_with_their_window_and_not_with_a_step_of_the_clock() {
    let (dir, seam) = (scratch(), Steered::at(NOON));
    let store = Store::open(dir.path(), tiny().seam(seam.clone())).unwrap();
    let first = put_once(&store, "a").unwrap();
    seam.set_time(NOON + HOUR_MS);
    store.checkpoint().unwrap();
    assert_is_duplicate_of(&store, "a", first);
    store.close().unwrap();

    // Only the wall clock can tell how long a store was closed.
    let brief = tiny().dedup_window(Duration::from_millis(20)).max_dedup_ids(1);
    let store = Store::open(dir.path(), brief.seam(seam)).unwrap();
    assert!(!put_once(&store, "a").unwrap().duplicate);
    wait_until("the id has made room", || put_once(&store, "b").is_ok());
}

#[test]
fn a_bad_id_is_refused() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    for id in ["", "a\u{1}b", "a\u{2}b", &"x".repeat(40_000)] {
        store.put(&Message::new("t", "x").dedup_id(id)).unwrap_err();
    }
    assert_eq!(store.status().written, 0);
}

#[test]
fn a_forwarded_record_is_stored_anew() {
    let dir = scratch();
    let store = Store::open(dir.path(), tiny()).unwrap();
    put_once(&store, "a").unwrap();
    let forwarded = read_queue(&store, "t", 0, |record| store.put(&Message::from(&record).topic("u")));
    assert!(!forwarded[0].as_ref().unwrap().duplicate);
    assert_eq!(bodies(&store, "u", 0), ["a"]);

    // What a put's id means must not change with a restart, which learns ids from the records.
    store.flush().unwrap();
    let killed = copy_of(dir.path());
    let recovered = Store::open(killed.path(), tiny()).unwrap();
    let is_duplicate = |store: &Store| store.put(&Message::new("u", "x").dedup_id("a")).unwrap().duplicate;
    assert_eq!(is_duplicate(&store), is_duplicate(&recovered));
}

#[test]
fn an_open_that_names_no_window_keeps_the_last_one_and_so_does_a_backup() {
    let (dir, copy, seam) = (scratch(), scratch(), Steered::at(NOON));
    let config = tiny().seam(seam.clone());
    let store = Store::open(dir.path(), config.clone().dedup_window(24 * HOUR)).unwrap();
    let first = put_once(&store, "a").unwrap();
    store.close().unwrap();
    seam.set_time(NOON + HOUR_MS);
    mqstore::backup(dir.path(), copy.path(), &config, |_| ()).unwrap();
    for dir in [dir, copy] {
        assert_is_duplicate_of(&Store::open(dir.path(), config.clone()).unwrap(), "a", first);
    }
}
