//! The dispatcher takes the entries of a long batch from its put, and those of single puts from the log. Both must agree.

use std::thread;

use fastrand::Rng;
use mqstore::{Config, Message, QueryOptions, Store, Transaction, Write};

use crate::support::seams::Steered;
use crate::support::*;

const TOPICS: [&str; 3] = ["orders", "%RETRY%billing", "SCHEDULE_TOPIC_XXXX"];
const WORDS: [&str; 6] = ["", "a", "2", "zebra-crossing-1", "größe", "😀"];
const KEY_LISTS: [&str; 4] = ["a b", " a  b ", " ", "größe"];

fn roomy() -> Config {
    Config::default()
        .log_file_size(64 << 10)
        .queue_file_size(2000)
        .index_slots(97)
        .index_entries(1000)
}

fn odd_message(random: &mut Rng, topic: &'static str) -> Message<'static> {
    let mut message = Message::new(topic, &[7; 40][..random.usize(..40)]).queue(random.u32(..3));
    for _ in 0..random.u8(..6) {
        let word = random.choice(WORDS).unwrap();
        message = match random.u8(..6) {
            0 => message.tag(word),
            1 => message.key(word),
            2 => message.property("KEYS", random.choice(KEY_LISTS).unwrap()),
            3 => message.property("UNIQ_KEY", word),
            4 => message.property("DELAY", word),
            _ => message.property("other", word),
        };
    }
    match random.u8(..100) {
        0 => message.transaction(Transaction::Prepared),
        1 => message.transaction(Transaction::Rollback),
        2 => message.transaction(Transaction::Commit),
        _ => message,
    }
}

/// A batch with long runs of one topic.
fn odd_batch(random: &mut Rng) -> Vec<Message<'static>> {
    let mut batch = Vec::new();
    for _ in 0..random.u8(1..3) {
        let topic = random.choice(TOPICS).unwrap();
        for _ in 0..random.u8(1..30) {
            batch.push(odd_message(random, topic));
        }
    }
    batch
}

#[test]
fn the_queues_and_the_index_of_batches_are_those_that_a_rebuild_gets_from_the_log() {
    for seed in 0..12 {
        let (dir, mut random) = (scratch(), Rng::with_seed(seed));
        let config = roomy()
            .flush_mode(MODES[seed as usize % 3])
            .index_tags(seed % 2 == 0)
            .record_crc(seed % 4 != 3)
            .seam(Steered::at(NOON));
        let store = Store::open(dir.path(), config.clone()).unwrap();
        for _ in 0..60 {
            let batch = odd_batch(&mut random);
            match random.u8(..3) {
                0 => drop(store.put_batch(&batch).unwrap()),
                1 => drop(pollster::block_on(store.put_batch_async(&batch)).unwrap()),
                _ => drop(store.write(&Write::from_iter(batch)).unwrap()),
            }
        }
        store.close().unwrap();

        let rebuilt = copy_of(dir.path());
        for derived in ["consumequeue", "index"] {
            std::fs::remove_dir_all(rebuilt.path().join(derived)).unwrap();
        }
        let store = Store::open(rebuilt.path(), config).unwrap();
        assert!(store.recovery().queues_rebuilt && store.recovery().index_rebuilt);
        store.close().unwrap();
        for derived in ["consumequeue", "index"] {
            // An index file is named by when it was made.
            let [ours, theirs] =
                [&dir, &rebuilt].map(|dir| Vec::from_iter(contents(&dir.path().join(derived)).into_values()));
            assert!(ours.len() > 1 && ours == theirs, "{derived} differs with seed {seed}");
        }
    }
}

#[test]
fn a_batch_with_duplicates_queues_and_indexes_only_its_new_messages() {
    let dir = scratch();
    let store = Store::open(dir.path(), roomy()).unwrap();
    let names = numbered(0..30);
    let message = |n: usize| Message::new("t", &names[n]).key(&names[n]).dedup_id(&names[n]);
    store.put_batch(&Vec::from_iter((0..10).map(message))).unwrap();
    let with_duplicates = (10..20).chain([3, 12]).chain(20..30);
    store.put_batch(&Vec::from_iter(with_duplicates.map(message))).unwrap();
    assert_eq!(bodies(&store, "t", 0), names);
    for name in &names {
        assert_eq!(store.query("t", name, &QueryOptions::default()).unwrap().len(), 1);
    }
}

#[test]
fn batches_of_many_threads_are_each_dispatched_once() {
    let dir = scratch();
    let store = Store::open(dir.path(), roomy()).unwrap();
    let names = numbered(0..100);
    let batch = Vec::from_iter(names.iter().map(|name| Message::new("t", name)));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..50 {
                    store.put_batch(&batch).unwrap();
                    // This dispatches on the caller's thread, and so races with the other threads' puts.
                    store.queue_range("t", 0).unwrap();
                }
            });
        }
    });
    assert_eq!(bodies(&store, "t", 0), vec![names.clone(); 200].concat());
    store.close().unwrap();
    assert_verifies(dir.path(), &roomy());
}
