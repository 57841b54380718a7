//! Stores that Apache RocketMQ wrote must give the answers that it gave.
//!
//! Each archive holds `store/`, `broker.conf` and `expected.jsonl`. Beside those in
//! `tests/fixtures`, any in the directory that `MQSTORE_JAVA_STORES` names are checked too.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use mqstore::{Config, Message, QueryOptions, Store};
use serde_json::Value;

use crate::support::answers::assert_answers;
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

#[test]
fn a_read_only_open_gives_javas_answers_without_settings_and_changes_nothing() {
    for java in java_stores() {
        let before = contents(&java.dir);
        assert_answers(&Store::open_read_only(&java.dir, Config::default()).unwrap(), &java.expected, &java.name);
        assert!(before == contents(&java.dir), "{}", java.name);
    }
}

#[test]
fn a_writable_open_gives_javas_answers_and_takes_further_puts() {
    for java in java_stores() {
        for adopted in [true, false] {
            let store = Store::open(&java.dir, on_demand(java.config.clone())).unwrap();
            assert_eq!(store.recovery().adopted, adopted);
            assert!(!store.recovery().queues_rebuilt, "{}: {:?}", java.name, store.recovery());
            assert_answers(&store, &java.expected, &java.name);
        }
        let store = Store::open(&java.dir, on_demand(Config::default())).unwrap();
        let queues = store.queues().unwrap();
        for (round, queue) in (0..120).flat_map(|round| queues.iter().map(move |queue| (round, queue))) {
            let receipt = store
                .put(&Message::new(&queue.topic, "later").queue(queue.queue_id).key(&format!("later-{round}")))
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
        Store::open(&java.dir, on_demand(java.config.clone()).index_tags(indexes_tags)).unwrap().close().unwrap();
        assert!(contents(&queues) == javas_queues, "{}", java.name);
        assert!(contents(&index).into_values().eq(javas_index.into_values()), "{}", java.name);
    }
}
