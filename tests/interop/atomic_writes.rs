//! Java on a store that has atomic writes, deduplication ids, and topics, groups and offsets in its log.

use std::fs;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use mqstore::{Config, Message, Store, TopicOptions, Write};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::java::{Java, LOG_FILE, SETTINGS, VERIFYING, WITH_CRC, config, records};
use crate::jvm::{self, APACHE_5, Peer, ROCKETMQ_4, ROCKETMQ_5, Speaker};
use crate::network::{Host, MODEST};
use crate::samples::Sample;
use crate::servers::{Kind, Server, mqadmin, single, wait_until};
use crate::support::answers::assert_answers;
use crate::support::{assert_verifies, bodies, copy_of, log_records, numbered, scratch, untimed};

const TRANSFERS: usize = 100;

/// Stores transfer `n` as one write, and returns whether that was a duplicate.
fn transfer(store: &Store, n: usize) -> bool {
    let body = format!("m{n}");
    let key = format!("k{n}");
    let mut write = Write::new();
    write.put(Message::new("debits", &body).key(&key).dedup_id(&key));
    write.put(Message::new("credits", &body).key(&key).tag("eu"));
    write.commit_offset("billing", "debits", 0, n as u64);
    store.write(&write).unwrap().duplicate
}

/// One store as a close has left it, and as a kill and then `mqstore recover` have.
fn closed_and_recovered(peer: Peer) -> [TempDir; 2] {
    let closed = scratch();
    let store = Store::open(closed.path(), untimed(config(peer))).unwrap();
    for n in 0..TRANSFERS {
        assert!(!transfer(&store, n));
    }
    store.set_topic("debits", &TopicOptions::default().queues(3)).unwrap();
    store.create_group("billing").unwrap();
    assert!(store.status().written > 2 * LOG_FILE);
    let killed = copy_of(closed.path());
    store.close().unwrap();

    let topics = fs::read_to_string(killed.path().join("config/topics.json")).unwrap_or_default();
    assert!(!topics.contains("debits"), "the topic is not only in the log");
    jvm::run(
        Command::new(env!("CARGO_BIN_EXE_mqstore"))
            .arg("recover")
            .arg(killed.path()),
    );
    [closed, killed]
}

fn snapshot(dir: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(dir.join("config").join(name)).unwrap()).unwrap()
}

#[track_caller]
fn assert_snapshots_are_complete(dir: &Path) {
    let topics = snapshot(dir, "topics.json");
    assert_eq!(topics["topicConfigTable"]["debits"]["writeQueueNums"], 3);
    let groups = snapshot(dir, "subscriptionGroup.json");
    assert_eq!(groups["subscriptionGroupTable"]["billing"]["groupName"], "billing");
    let offsets = snapshot(dir, "consumerOffset.json");
    assert_eq!(offsets["offsetTable"], json!({"debits@billing": {"0": TRANSFERS - 1}}));
}

/// Java's queues have both messages of each transfer and nothing else, and our store says the same as Java.
#[track_caller]
fn assert_java_has_the_transfers(answers: &[Value], dir: &Path, peer: Peer) {
    let mut messages = records(answers);
    messages.retain(|_, line| line["type"] == "message");
    let topics = messages.values().map(|line| line["topic"].as_str().unwrap());
    assert!(topics.eq(["debits", "credits"].repeat(TRANSFERS)));
    let ids = messages
        .values()
        .filter_map(|line| line["properties"]["MQS_DEDUP_ID"].as_str());
    assert!(ids.eq((0..TRANSFERS).map(|n| format!("k{n}"))));
    // Java finds the write headers by their log offsets, where our store shows them to no one.
    let (headers, others): (Vec<_>, Vec<_>) = answers.iter().cloned().partition(|line| line["topic"] == "%MQS%");
    assert!(headers.len() > TRANSFERS && headers.iter().all(|line| line["type"] == "unqueued"));
    let store = Store::open_read_only(dir, config(peer)).unwrap();
    assert_answers(&store, &others, peer.version);
}

/// Opens a store on which Java has run since `closed_and_recovered`, and has given `debits` five queues.
#[track_caller]
fn assert_we_go_on_after_java(dir: &Path, peer: Peer) {
    let store = Store::open(dir, config(peer)).unwrap();
    assert!(store.recovery().adopted);
    assert_eq!(store.topic("debits").unwrap().unwrap().queues, 5);
    assert!(store.groups().unwrap().contains(&"billing".to_owned()));
    let committed = store.committed_offset("billing", "debits", 0).unwrap();
    assert_eq!(committed, Some(TRANSFERS as u64 - 1));
    assert!((0..TRANSFERS).all(|n| transfer(&store, n)), "an id is forgotten");
    assert!(!transfer(&store, TRANSFERS));
    assert_eq!(bodies(&store, "credits", 0), numbered(0..=TRANSFERS));
    store.close().unwrap();
    assert_verifies(dir, &config(peer));
}

#[test]
#[ignore = "needs a JVM"]
fn javas_store_opens_atomic_writes_and_hands_them_back() {
    for (peer, settings) in [(ROCKETMQ_5, &[WITH_CRC, VERIFYING][..]), (ROCKETMQ_4, &[])] {
        for dir in closed_and_recovered(peer) {
            let dir = dir.path();
            assert_snapshots_are_complete(dir);
            // This makes Java recover as after a crash, and so check the records.
            fs::write(dir.join("abort"), "").unwrap();
            let mut java = Java::start(peer, dir, settings);
            assert_java_has_the_transfers(&java.answers(), dir, peer);
            java.put(&Sample::put_for(ROCKETMQ_4, &mut Rng::with_seed(1)));
            java.close();

            // Java's store leaves `config/` to its broker, for which this edit stands.
            let mut topics = snapshot(dir, "topics.json");
            for member in ["readQueueNums", "writeQueueNums"] {
                topics["topicConfigTable"]["debits"][member] = 5.into();
            }
            fs::write(dir.join("config/topics.json"), topics.to_string()).unwrap();
            assert_we_go_on_after_java(dir, peer);
        }
    }
}

#[test]
#[ignore = "needs a JVM and root"]
fn apaches_broker_has_the_logged_state_and_its_change_to_a_topic_stays() {
    let [_, recovered] = closed_and_recovered(ROCKETMQ_5);
    let host = Host::alone();
    std::os::unix::fs::symlink(recovered.path(), host.path("store")).unwrap();
    let settings = format!("{}\ncleanFileForciblyEnable=false", SETTINGS.join("\n"));
    let (broker, _name_server) = single(Kind::Apaches, &host, &settings);
    let assert_says = |arguments: &str, part: &str| {
        let output = mqadmin(&host, APACHE_5, arguments);
        assert!(output.contains(part), "{arguments}: {output}");
    };
    assert_says("topicRoute -t debits", "\"writeQueueNums\":3");
    let progress = format!("debits broker-a 0 {TRANSFERS} {}", TRANSFERS - 1);
    assert_says("consumerProgress -g billing -t debits", &progress);
    assert_says("updateTopic -c DefaultCluster -t debits -r 5 -w 5", "success");
    broker.stop();
    assert_we_go_on_after_java(recovered.path(), ROCKETMQ_5);
}

#[test]
#[ignore = "needs a JVM and root"]
fn javas_store_replicates_atomic_writes() {
    for peer in [ROCKETMQ_5, ROCKETMQ_4] {
        let [closed, _] = closed_and_recovered(peer);
        let host = Host::alone();
        std::os::unix::fs::symlink(closed.path(), host.path("master")).unwrap();
        let open = |name: &str| Store::open_read_only(host.path(name), config(peer));
        let log_end = |name: &str| open(name).map_or(0, |store| store.status().written);
        let end_of_writes = log_end("master");
        let master = Server::broker(Kind::Ours, &host, "master", "brokerRole=SYNC_MASTER", &[]).ready();

        let mut command = host.java(peer, &MODEST, "Harness");
        command.arg(host.path("replica")).args(SETTINGS);
        command.args([
            "brokerRole=SLAVE",
            "haListenPort=10922",
            "haMasterAddress=127.0.0.1:10912",
        ]);
        let mut java = Java(Speaker::start(command));
        java.0.hear();
        wait_until("the master has logged its whole state", || {
            log_end("master") > end_of_writes
        });
        wait_until("the replica has the log", || log_end("replica") == log_end("master"));
        assert_java_has_the_transfers(&java.answers(), &host.path("replica"), peer);
        java.close();
        master.stop();

        let master = Store::open_read_only(closed.path(), Config::default()).unwrap();
        assert!(log_records(&master) == log_records(&open("replica").unwrap()));
        assert_verifies(&host.path("replica"), &config(peer));
    }
}
