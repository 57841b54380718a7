//! Backups of stopped and running stores.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use mqstore::{Backup, Error, Message, QueryOptions, Store, TopicOptions};

use crate::support::seams::Steered;
use crate::support::*;

fn backup(dir: &Path, dest: &Path) -> mqstore::Result<Backup> {
    mqstore::backup(dir, dest, &mqstore::Config::default(), |_| ())
}

/// All that a user can see of a store.
fn seen(store: &Store) -> String {
    let queues = store.queues().unwrap();
    let records: Vec<_> = queues
        .iter()
        .map(|queue| {
            read_queue(store, &queue.topic, queue.queue_id, |record| {
                crc32fast::hash(record.as_bytes())
            })
        })
        .collect();
    format!(
        "{queues:?} {records:?} {:?} {:?}",
        store.topics().unwrap(),
        store.consumer_offsets().unwrap()
    )
}

#[test]
fn a_backup_follows_its_store_through_retention_compaction_and_deletions() {
    let (dir, dest, clock) = (scratch(), scratch(), Steered::at(NOON));
    let store = Store::open(
        dir.path(),
        on_demand(tiny()).retention(Some(2 * HOUR)).seam(clock.clone()),
    )
    .unwrap();
    let run = || {
        store.flush_offsets().unwrap();
        let fresh = scratch();
        let [_, done] = [fresh.path(), dest.path()].map(|dest| {
            let done = backup(dir.path(), dest).unwrap();
            assert_verifies(dest, &tiny());
            let copy = Store::open_read_only(dest, tiny()).unwrap();
            assert_eq!(
                (seen(&copy), copy.status().log_start),
                (seen(&store), store.status().log_start)
            );
            assert_eq!(
                (copy.recovery().shutdown, &copy.recovery().notes[..]),
                (mqstore::Shutdown::Clean, &[][..])
            );
            done
        });
        done.copied_bytes
    };
    assert_eq!(run(), 0);
    store
        .set_topic("table", &TopicOptions::default().compact(true))
        .unwrap();
    for topic in ["table", "early", "doomed", "reborn"] {
        (0..30).for_each(|n| {
            _ = store
                .put(&Message::new(topic, "x").key(&format!("k{}", n % 7)))
                .unwrap()
        });
    }
    put_numbered(&store, 0..100);
    store
        .commit_offset("g", "t", 0, 42)
        .and_then(|()| store.commit_offset("g", "early", 0, 5))
        .unwrap();
    assert!(run() > 2 * LOG_FILE);
    assert_eq!(run(), 0);
    assert_eq!(u64::from(put_numbered(&store, 100..101)[0].size), run());

    clock.set_time(NOON + HOUR_MS);
    put_numbered(&store, 101..200);
    store.delete_topic("doomed").and_then(|()| store.compact()).unwrap();
    // It still exists once its one new message has expired.
    store
        .delete_topic("reborn")
        .and_then(|()| store.put(&Message::new("reborn", "x")))
        .unwrap();
    run();
    clock.set_time(NOON + 2 * HOUR_MS);
    put_numbered(&store, 200..210);
    assert!(store.clean().unwrap().log_start > 0);
    assert!(run() < LOG_FILE);

    put_numbered(&store, 210..400);
    clock.set_time(NOON + 9 * HOUR_MS);
    store.clean().unwrap();
    put_numbered(&store, 400..401);
    run();
    let restored = Store::open(dest.path(), on_demand(tiny())).unwrap();
    assert_eq!(restored.put(&Message::new("early", "x")).unwrap().queue_offset, 30);
    assert_eq!(restored.query("t", "k400", &QueryOptions::default()).unwrap().len(), 1);
}

#[test]
fn a_copy_taken_under_puts_and_retention_opens_and_verifies() {
    let (dir, dest, is_done) = (scratch(), scratch(), AtomicBool::new(false));
    let store = Store::open(
        dir.path(),
        tiny().retention_size(20 * LOG_FILE).delete_interval(Duration::ZERO),
    )
    .unwrap();
    store
        .set_topic("table", &TopicOptions::default().compact(true))
        .unwrap();
    store.put(&Message::new("table", "for ever").key("first")).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..).take_while(|_| !is_done.load(SeqCst)) {
                put_numbered(&store, n..n + 1);
                store
                    .put(&Message::new("table", "x").key(&format!("k{}", n % 9)))
                    .unwrap();
                // A store that turned over within each attempt could never be copied.
                std::thread::sleep(Duration::from_micros(100));
            }
        });
        let _stop = SetOnDrop(&is_done);
        while store.status().log_start < 60 * LOG_FILE {
            let acknowledged = store.queue_range("t", 0).unwrap().end;
            backup(dir.path(), dest.path()).unwrap();
            assert_verifies(dest.path(), &tiny());
            let copy = Store::open(dest.path(), on_demand(tiny())).unwrap();
            let range = copy.queue_range("t", 0).unwrap();
            assert!(range.end >= acknowledged);
            assert_eq!(
                bodies(&copy, "t", 0),
                numbered(range.start as usize..range.end as usize)
            );
            assert_eq!(bodies(&copy, "table", 0)[0], "for ever");
        }
    });
}

#[test]
fn nothing_but_an_earlier_backup_of_the_same_store_is_overwritten() {
    let [dir, other, dest, stranger] = [(); 4].map(|()| scratch());
    put_numbered(&Store::open(dir.path(), tiny()).unwrap(), 0..100);
    put_numbered(&Store::open(other.path(), tiny()).unwrap(), 1..200);
    std::fs::write(stranger.path().join("notes.txt"), "mine").unwrap();
    backup(dir.path(), dest.path()).unwrap();
    let refused = |dir: &Path, dest: &Path, cause: &str| {
        let refusal = backup(dir, dest).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    };
    refused(dir.path(), stranger.path(), "neither an empty directory");
    refused(
        dir.path(),
        &stranger.path().join("notes.txt"),
        "neither an empty directory",
    );
    refused(dir.path(), other.path(), "neither an empty directory");
    refused(dest.path(), dest.path(), "the store itself");
    refused(dir.path(), &dir.path().join("inner"), "inside it");
    refused(other.path(), dest.path(), "messages that this store does not");
    let replaced = Store::open(other.path(), on_demand(tiny()).retention(Some(Duration::ZERO))).unwrap();
    assert!(replaced.clean().unwrap().log_start > 2 * LOG_FILE);
    refused(other.path(), dest.path(), "messages that this store does not");
    assert_eq!(names_in(stranger.path()), ["notes.txt"]);

    let restored = Store::open(dest.path(), tiny()).unwrap();
    assert!(matches!(backup(dir.path(), dest.path()), Err(Error::Locked { .. })));
    put_numbered(&restored, 100..101);
    restored.close().unwrap();
    refused(dir.path(), dest.path(), "have been put to it");
    assert_eq!(
        bodies(&Store::open(dest.path(), tiny()).unwrap(), "t", 0),
        numbered(0..101)
    );

    flip_bit(&log_place(dir.path(), 0).0, 90, 0);
    assert!(matches!(
        backup(dir.path(), scratch().path()),
        Err(Error::Damaged { .. })
    ));
}

#[test]
fn an_update_that_fails_leaves_the_copy_what_the_store_has_not_expired() {
    let (dir, dest, clock) = (scratch(), scratch(), Steered::at(NOON));
    let config = on_demand(tiny()).retention(Some(HOUR)).seam(clock.clone());
    let store = Store::open(dir.path(), config.clone()).unwrap();
    store
        .set_topic("table", &TopicOptions::default().compact(true))
        .unwrap();
    store.put(&Message::new("table", "for ever").key("k")).unwrap();
    backup(dir.path(), dest.path()).unwrap();

    let cleaned = copy_of(dest.path());
    clock.set_time(NOON + HOUR_MS);
    Store::open(cleaned.path(), config).unwrap().clean().unwrap();
    assert!(
        backup(dir.path(), cleaned.path())
            .unwrap_err()
            .to_string()
            .contains("that this store still has")
    );

    let start = store.clean().unwrap().log_start;
    put_numbered(&store, 0..5);
    store.close().unwrap();
    flip_bit(&log_place(dir.path(), start).0, 89, 0);
    assert!(matches!(backup(dir.path(), dest.path()), Err(Error::Damaged { .. })));
    assert_eq!(
        bodies(&Store::open(dest.path(), on_demand(tiny())).unwrap(), "table", 0),
        ["for ever"]
    );
}

#[test]
fn a_topic_that_was_deleted_and_created_again_is_backed_up_after_its_messages_have_expired() {
    let (dir, dest, clock) = (scratch(), scratch(), Steered::at(NOON));
    let config = on_demand(tiny()).retention(Some(HOUR)).seam(clock.clone());
    let store = Store::open(dir.path(), config).unwrap();
    store.put(&Message::new("t", "before")).unwrap();
    store.delete_topic("t").unwrap();
    store.put(&Message::new("t", "after")).unwrap();
    clock.set_time(NOON + 2 * HOUR_MS);
    assert!(store.clean().unwrap().log_start > 0);

    backup(dir.path(), dest.path()).unwrap();
    let copy = Store::open(dest.path(), on_demand(tiny())).unwrap();
    assert_eq!(seen(&copy), seen(&store));
    assert_eq!(copy.put(&Message::new("t", "next")).unwrap().queue_offset, 2);
}
