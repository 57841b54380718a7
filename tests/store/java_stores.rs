//! Stores that Apache RocketMQ wrote must give the answers that it gave.
//!
//! Each archive holds `store/`, `broker.conf` and `expected.jsonl`. Beside those in
//! `tests/fixtures`, any in the directory that `MQSTORE_JAVA_STORES` names are checked too.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use mqstore::{Config, GetOptions, Message, QueryOptions, Record, Store, TimeBound};
use serde_json::{Value, json};

use crate::support::*;

struct JavaStore {
    name: String,
    dir: PathBuf,
    config: Config,
    expected: Vec<Value>,
    _scratch: tempfile::TempDir,
}

fn java_stores() -> Vec<JavaStore> {
    let dirs = [
        Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")),
        std::env::var_os("MQSTORE_JAVA_STORES").map(PathBuf::from),
    ];
    let archives =
        dirs.into_iter().flatten().flat_map(|dir| fs::read_dir(dir).unwrap()).map(|entry| entry.unwrap().path());
    let stores: Vec<_> =
        archives.filter(|path| path.to_string_lossy().ends_with(".tar.gz")).map(|path| unpack(&path)).collect();
    assert!(!stores.is_empty());
    stores
}

fn unpack(archive: &Path) -> JavaStore {
    let scratch = scratch();
    tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive).unwrap())).unpack(scratch.path()).unwrap();
    let name = names_in(scratch.path()).remove(0);
    let root = scratch.path().join(&name);
    let mut config = Config::default();
    for (key, value) in
        fs::read_to_string(root.join("broker.conf")).unwrap().lines().filter_map(|line| line.split_once('='))
    {
        assert!(matches!(config.set(key, value), Ok(_) | Err(mqstore::Error::UnknownSetting { .. })));
    }
    let expected = fs::read_to_string(root.join("expected.jsonl"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    JavaStore { name, dir: root.join("store"), config, expected, _scratch: scratch }
}

fn assert_same(record: Record<'_>, line: &Value, name: &str) {
    let mut expected = line.clone();
    for host in ["born_host", "store_host"] {
        expected[host] = json!(line[host].as_str().unwrap().parse::<SocketAddr>().unwrap());
    }
    let actual = json!({
        "type": line["type"], "topic": record.topic(), "queue_id": record.queue_id(), "queue_offset": record.queue_offset(),
        "physical_offset": record.log_offset(), "size": record.as_bytes().len(), "sys_flag": record.sys_flag(), "flag": record.flag(),
        "born_timestamp": record.born_timestamp(), "born_host": record.born_host(), "store_timestamp": record.store_timestamp(),
        "store_host": record.store_host(), "reconsume_times": record.reconsume_times(),
        "prepared_transaction_offset": record.prepared_transaction_offset(), "body_crc": record.body_crc(),
        "msg_id": record.message_id().to_string(), "properties": record.properties().collect::<BTreeMap<_, _>>(),
        "body_base64": BASE64_STANDARD.encode(record.body()),
    });
    assert_eq!(actual, expected, "{name}");
}

fn has_key(line: &Value, topic: &str, key: &str) -> bool {
    let property = |name| line["properties"][name].as_str().unwrap_or_default();
    line["topic"] == topic
        && line["sys_flag"].as_i64().unwrap() & 0xC != 0xC
        && (property("UNIQ_KEY") == key || property("KEYS").split(' ').any(|k| k == key))
}

fn assert_answers(store: &Store, java: &JavaStore) {
    let name = &java.name;
    let records: BTreeMap<u64, &Value> =
        java.expected.iter().filter_map(|line| Some((line["physical_offset"].as_u64()?, line))).collect();
    let mut queues = BTreeSet::new();
    for line in &java.expected {
        let (number, topic) =
            (|member: &str| line[member].as_u64().unwrap(), line["topic"].as_str().unwrap_or_default());
        let queue_id = line["queue_id"].as_u64().unwrap_or(0) as u32;
        match line["type"].as_str().unwrap() {
            "store" => assert_eq!(
                (store.status().log_start, store.status().written),
                (number("min_physical_offset"), number("max_physical_offset")),
                "{name}"
            ),
            "queue" => {
                assert_eq!(
                    store.queue_range(topic, queue_id).unwrap(),
                    number("min_offset")..number("max_offset"),
                    "{name}: {line}"
                );
                queues.insert((topic.to_owned(), queue_id));
            }
            "message" => {
                let batch =
                    store.get(topic, queue_id, number("queue_offset"), &GetOptions::default().max_count(1)).unwrap();
                assert_same(batch.iter().next().unwrap(), line, name);
            }
            "unqueued" => assert_same(
                store.get_by_id(&line["msg_id"].as_str().unwrap().parse().unwrap()).unwrap().unwrap().record(),
                line,
                name,
            ),
            "query" => {
                let (key, begin, end) =
                    (line["key"].as_str().unwrap(), line["begin"].as_i64().unwrap(), line["end"].as_i64().unwrap());
                let is_hit = |record: &Value| {
                    has_key(record, topic, key) && (begin..=end).contains(&record["store_timestamp"].as_i64().unwrap())
                };
                let all: Vec<u64> =
                    records.iter().filter(|(_, record)| is_hit(record)).map(|(offset, _)| *offset).collect();
                let hits = store
                    .query(
                        topic,
                        key,
                        &QueryOptions::default().max_count(number("max_num") as usize).begin(begin).end(end),
                    )
                    .unwrap();
                let ours: Vec<u64> = hits.iter().map(|record| record.log_offset()).collect();
                assert_eq!(ours, all[all.len().saturating_sub(number("max_num") as usize)..], "{name}: {line}");
                // Java's answer also has collisions, duplicates, and times that are right only to the second.
                let javas = line["physical_offsets"].as_array().unwrap().iter().map(|offset| offset.as_u64().unwrap());
                let missed: Vec<_> = javas
                    .filter(|offset| {
                        is_hit(records[offset]) && !ours.contains(offset) && !(hits.has_more() && *offset < ours[0])
                    })
                    .collect();
                assert_eq!(missed, [0; 0], "{name}: {line}");
            }
            "offset_by_time" => {
                let at =
                    |bound| store.offset_by_time(topic, queue_id, line["timestamp"].as_i64().unwrap(), bound).unwrap();
                assert_eq!(
                    (at(TimeBound::Lower), at(TimeBound::Upper)),
                    (number("lower"), number("upper")),
                    "{name}: {line}"
                );
            }
            other => panic!("unknown line type {other}"),
        }
    }
    assert_eq!(
        store.queues().unwrap().into_iter().map(|queue| (queue.topic, queue.queue_id)).collect::<BTreeSet<_>>(),
        queues,
        "{name}"
    );
}

#[test]
fn a_read_only_open_gives_javas_answers_without_settings_and_changes_nothing() {
    for java in java_stores() {
        let before = contents(&java.dir);
        assert_answers(&Store::open_read_only(&java.dir, Config::default()).unwrap(), &java);
        assert!(before == contents(&java.dir), "{}", java.name);
    }
}

#[test]
fn a_writable_open_gives_javas_answers_and_takes_further_puts() {
    for java in java_stores() {
        for adopted in [true, false] {
            let store = Store::open(&java.dir, java.config.clone()).unwrap();
            assert_eq!(store.recovery().adopted, adopted);
            assert!(!store.recovery().queues_rebuilt, "{}: {:?}", java.name, store.recovery());
            assert_answers(&store, &java);
        }
        let store = Store::open(&java.dir, Config::default()).unwrap();
        let queues = store.queues().unwrap();
        for (round, queue) in (0..120).flat_map(|round| queues.iter().map(move |queue| (round, queue))) {
            let receipt = store
                .put(&Message::new(&queue.topic, "later").queue(queue.queue_id).key(&format!("later-{round}")))
                .unwrap();
            assert_eq!(receipt.queue_offset, queue.offsets.end + round);
        }
        store.close().unwrap();
        let store = Store::open(&java.dir, Config::default()).unwrap();
        for queue in &queues {
            assert_eq!(
                bodies(&store, &queue.topic, queue.queue_id).len() as u64,
                queue.offsets.end - queue.offsets.start + 120
            );
            assert!(!store.query(&queue.topic, "later-119", &QueryOptions::default()).unwrap().is_empty());
        }
    }
}

/// Java's own files are the reference for what the dispatcher must write.
#[test]
fn queues_and_index_built_from_javas_log_are_byte_for_byte_javas() {
    let is_whole = |java: &JavaStore| !java.dir.join("abort").exists() && java.expected[0]["min_physical_offset"] == 0;
    for java in java_stores().into_iter().filter(is_whole) {
        let (queues, index) = (java.dir.join("consumequeue"), java.dir.join("index"));
        let (javas_queues, javas_index) = (contents(&queues), contents(&index));
        [&queues, &index].into_iter().for_each(|dir| fs::remove_dir_all(dir).unwrap());
        let indexes_tags = java.expected[0]["rocketmq_version"].as_str().unwrap() >= "5.5";
        Store::open(&java.dir, java.config.clone().index_tags(indexes_tags)).unwrap().close().unwrap();
        assert!(contents(&queues) == javas_queues, "{}", java.name);
        assert!(contents(&index).into_values().eq(javas_index.into_values()), "{}", java.name);
    }
}
