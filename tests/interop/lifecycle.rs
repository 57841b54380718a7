//! Java on a store that has been through retention, compaction and deletions; and its JSON and codecs.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use mqstore::{Message, Store, TopicOptions};
use serde_json::json;

use crate::java::{Java, LOG_FILE, config, records};
use crate::jvm::{ROCKETMQ_4, ROCKETMQ_5, Speaker};
use crate::samples::{self, Sample};
use crate::support::seams::Steered;
use crate::support::*;

#[test]
#[ignore = "needs a JVM"]
fn java_goes_on_from_a_store_on_two_disks_that_has_expired_compacted_and_deleted() {
    for (peer, expires_all) in [
        (ROCKETMQ_5, false),
        (ROCKETMQ_5, true),
        (ROCKETMQ_4, false),
        (ROCKETMQ_4, true),
    ] {
        let (root, clock, mut random) = (scratch(), Steered::at(NOON), Rng::with_seed(5));
        let (dir, disks) = (root.path().join("store"), format!("{0}/a,{0}/b", root.path().display()));
        let mut config = on_demand(config(peer)).retention(Some(HOUR));
        config.set("storePathCommitLog", &disks).unwrap();
        let store = Store::open(&dir, config.clone().seam(clock.clone())).unwrap();
        store
            .set_topic("table", &TopicOptions::default().compact(true))
            .unwrap();
        ["table", "doomed"]
            .iter()
            .for_each(|topic| _ = store.put(&Message::new(topic, "for ever").key("k")).unwrap());
        store.delete_topic("doomed").unwrap();
        (0..300).for_each(|_| drop(samples::put(&store, &Sample::put_for(peer, &mut random))));
        clock.set_time(NOON + 1000);
        let mut kept: Vec<_> = (0..200)
            .flat_map(|_| samples::put(&store, &Sample::put_for(peer, &mut random)))
            .collect();
        store.purge_topic("Payments").unwrap();
        clock.set_time(NOON + HOUR_MS + if expires_all { 1000 } else { 0 });
        let log_start = store.clean().unwrap().log_start;
        kept.retain(|receipt| receipt.log_offset >= log_start);
        assert!(log_start > 3 * LOG_FILE && kept.is_empty() == expires_all);
        let before = store.queues().unwrap();
        store.close().unwrap();

        let mut java = Java::start(
            peer,
            &dir,
            &[&format!("storePathCommitLog={disks}"), "fileReservedTime=100000"],
        );
        let answers = java.answers();
        assert_eq!(answers[0]["min_physical_offset"], log_start);
        assert!(
            kept.iter()
                .all(|receipt| records(&answers).contains_key(&receipt.log_offset))
        );
        let ends = answers
            .iter()
            .filter(|line| line["type"] == "queue")
            .map(|line| line["max_offset"].as_u64().unwrap());
        assert!(ends.eq(before.iter().map(|queue| queue.offsets.end)));
        (0..100).for_each(|_| _ = java.put(&Sample::put_for(peer, &mut random)));
        java.close();

        let store = Store::open(&dir, config.clone()).unwrap();
        assert!(store.recovery().adopted && !store.recovery().queues_rebuilt);
        assert_eq!(
            (bodies(&store, "table", 0), store.topic("doomed").unwrap()),
            (vec!["for ever".to_owned()], None)
        );
        let starts = store.queues().unwrap().into_iter().map(|queue| queue.offsets.start);
        assert!(starts.eq(before.iter().map(|queue| queue.offsets.start)));
        store.close().unwrap();
        assert_verifies(&dir, &config);
    }
}

#[test]
#[ignore = "needs a JVM"]
#[cfg(feature = "compression")]
fn java_reads_our_json_and_each_side_decompresses_the_others_bodies() {
    let (dir, body) = (scratch(), "squeeze me ".repeat(20_000));
    let store = Store::open(dir.path(), config(ROCKETMQ_5)).unwrap();
    put_numbered(&store, 0..5);
    store
        .set_topic("t", &TopicOptions::default().queues(3).compact(true))
        .unwrap();
    store
        .create_group("g")
        .and_then(|()| store.commit_offset("g", "t", 0, 4))
        .unwrap();
    // The snapshots are complete once the store is closed.
    store.close().unwrap();
    let store = Store::open(dir.path(), config(ROCKETMQ_5)).unwrap();
    let mut java = Speaker::start(ROCKETMQ_5.command(&[], "Formats", dir.path()));
    assert_eq!(
        java.hear(),
        json!({"queues": 3, "attributes": {"mqstore.compact": "true"}, "offset": 4, "retries": 16})
    );

    for codec in [
        mqstore::Compression::Zlib,
        mqstore::Compression::Lz4,
        mqstore::Compression::Zstd,
    ] {
        let stored = |message: Message<'_>| store.get_at(store.put(&message).unwrap().log_offset).unwrap().unwrap();
        let ours = stored(Message::new("t", &body).compress(codec));
        let (flag, stdin) = (ours.record().sys_flag(), java.process.stdin.as_mut().unwrap());
        writeln!(stdin, "{flag} {}", BASE64_STANDARD.encode(ours.record().body())).unwrap();
        let answer = java.hear();
        assert!(answer["body"] == body, "{codec:?}");
        let javas = BASE64_STANDARD.decode(answer["compressed"].as_str().unwrap()).unwrap();
        assert!(
            stored(Message::new("t", &javas).sys_flag(flag))
                .record()
                .decompressed_body(1 << 20)
                .unwrap()
                == body.as_bytes()
        );
    }
}
