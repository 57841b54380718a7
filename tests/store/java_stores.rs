//! Stores that Apache RocketMQ wrote must give the answers that it gave.

use std::fs;

use mqstore::{Config, Message, QueryOptions, Store};

use crate::support::answers::assert_answers;
use crate::support::java_stores::JavaStore;
use crate::support::*;

#[test]
fn a_read_only_open_gives_javas_answers_without_settings_and_changes_nothing() {
    for java in java_stores::all() {
        let before = contents(&java.dir);
        assert_answers(
            &Store::open_read_only(&java.dir, Config::default()).unwrap(),
            &java.expected,
            &java.name,
        );
        assert!(before == contents(&java.dir), "{}", java.name);
    }
}

#[test]
fn a_writable_open_gives_javas_answers_and_takes_further_puts() {
    for java in java_stores::all() {
        for adopted in [true, false] {
            let store = Store::open(&java.dir, on_demand(java.config.clone())).unwrap();
            assert_eq!(store.recovery().adopted, adopted);
            assert!(
                !store.recovery().queues_rebuilt,
                "{}: {:?}",
                java.name,
                store.recovery()
            );
            assert_answers(&store, &java.expected, &java.name);
        }
        let store = Store::open(&java.dir, on_demand(Config::default())).unwrap();
        let queues = store.queues().unwrap();
        for (round, queue) in (0..120).flat_map(|round| queues.iter().map(move |queue| (round, queue))) {
            let receipt = store
                .put(
                    &Message::new(&queue.topic, "later")
                        .queue(queue.queue_id)
                        .key(&format!("later-{round}")),
                )
                .unwrap();
            assert_eq!(receipt.queue_offset, queue.offsets.end + round);
        }
        store.close().unwrap();
        let store = Store::open(&java.dir, on_demand(Config::default())).unwrap();
        for queue in &queues {
            assert_eq!(
                bodies(&store, &queue.topic, queue.queue_id).len() as u64,
                queue.offsets.end - queue.offsets.start + 120
            );
            assert!(
                !store
                    .query(&queue.topic, "later-119", &QueryOptions::default())
                    .unwrap()
                    .is_empty()
            );
        }
    }
}

/// Java's own files are the reference for what the dispatcher must write.
#[test]
fn queues_and_index_built_from_javas_log_are_byte_for_byte_javas() {
    let is_whole = |java: &JavaStore| !java.dir.join("abort").exists() && java.expected[0]["min_physical_offset"] == 0;
    for java in java_stores::all().into_iter().filter(is_whole) {
        let (queues, index) = (java.dir.join("consumequeue"), java.dir.join("index"));
        let (javas_queues, javas_index) = (contents(&queues), contents(&index));
        [&queues, &index]
            .into_iter()
            .for_each(|dir| fs::remove_dir_all(dir).unwrap());
        let indexes_tags = java.expected[0]["rocketmq_version"].as_str().unwrap() >= "5.5";
        Store::open(&java.dir, on_demand(java.config.clone()).index_tags(indexes_tags))
            .unwrap()
            .close()
            .unwrap();
        assert!(contents(&queues) == javas_queues, "{}", java.name);
        assert!(
            contents(&index).into_values().eq(javas_index.into_values()),
            "{}",
            java.name
        );
    }
}
