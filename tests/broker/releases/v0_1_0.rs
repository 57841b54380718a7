//! Stores that release 0.1.0 wrote.

use std::path::Path;

use mqstore::{Config, QueryOptions, Replication, Shutdown, Store};
use serde_json::json;

use crate::command::{command, run};
use crate::server::{ANY_PORTS, Server};
use crate::support::{assert_verifies, bodies, numbered, on_demand, released};

/// Its log is in `store/log`, has partly expired, and has had a tail cut. Its broker was killed with two messages held.
#[test]
fn a_store_with_every_kind_of_file_opens_whole() {
    let scratch = released("0.1-every-file");
    let (dir, config) = (
        scratch.path().join("store"),
        on_demand(Config::default()).log_dirs([scratch.path().join("store/log")]),
    );
    let store = Store::open(
        &dir,
        config
            .clone()
            .replication(Replication::default().acks(mqstore::Acks::Master)),
    )
    .unwrap();
    let report = store.recovery();
    assert!(
        report.shutdown == Shutdown::Crashed && !(report.adopted || report.queues_rebuilt || report.index_rebuilt),
        "{report:?}"
    );
    assert_eq!((store.epoch().unwrap(), store.status().log_start > 0), (2, true));
    assert_eq!(
        (
            bodies(&store, "t", 0),
            store.committed_offset("billing", "t", 0).unwrap()
        ),
        (numbered(0..100), Some(40))
    );
    assert!((0..100).all(|n| {
        store
            .query("t", &format!("k{n}"), &QueryOptions::default())
            .unwrap()
            .len()
            == 1
    }));
    assert_eq!(
        (bodies(&store, "prices", 0), store.queue_range("purged", 0).unwrap()),
        (vec!["3.20".to_owned()], 1..1)
    );
    store.close().unwrap();
    assert_verifies(&dir, &config);

    let log = "--set storePathCommitLog=store/log";
    let server = Server::of(command(
        scratch.path(),
        &format!("serve --json --no-expire {log} {ANY_PORTS}"),
    ));
    let mut delivered: Vec<_> = server
        .client()
        .await_messages("held", 5)
        .into_iter()
        .map(|record| record.body)
        .collect();
    delivered.sort();
    assert_eq!(
        delivered,
        [
            "committed",
            "delivered delay",
            "delivered timer",
            "waiting delay",
            "waiting timer"
        ]
    );
    server.stop();
    run(scratch.path(), &format!("backup store copy {log}")).ok();
    assert_eq!(run(scratch.path(), "get copy --topic held --json").ok().json().len(), 5);
}

#[test]
fn what_waited_in_a_closed_store_arrives() {
    let scratch = released("0.1-waiting-clean");
    assert_waiting_store_opens_whole(scratch.path(), Shutdown::Clean);
    assert_waiting_messages_arrive(scratch.path());
}

#[test]
fn what_waited_in_a_killed_store_arrives() {
    // Each check gets a store that this release has not yet recovered.
    assert_waiting_store_opens_whole(released("0.1-waiting-killed").path(), Shutdown::Crashed);
    assert_waiting_messages_arrive(released("0.1-waiting-killed").path());
}

/// The `0.1-waiting` stores are from commit 818c2c9. Their broker had these delay levels.
const DELAY_LEVELS: &str = "100ms 4s";

fn assert_waiting_store_opens_whole(scratch: &Path, shutdown: Shutdown) {
    let dir = scratch.join("store");
    let mut config = on_demand(Config::default());
    config.set("messageDelayLevel", DELAY_LEVELS).unwrap();
    // The second open finds the checkpoint in this release's format.
    for shutdown in [shutdown, Shutdown::Clean] {
        let store = Store::open(&dir, config.clone()).unwrap();
        let report = store.recovery();
        assert_eq!(report.shutdown, shutdown);
        assert!(
            !(report.adopted || report.queues_rebuilt || report.index_rebuilt),
            "{report:?}"
        );
        assert_eq!(bodies(&store, "t", 0), numbered(0..100));
        for n in 0..100 {
            let hits = store.query("t", &format!("k{n}"), &QueryOptions::default()).unwrap();
            assert_eq!(hits.len(), 1);
        }
        for (topic, queues) in [("t", 3), ("held", 1), ("unused", 5)] {
            assert_eq!(store.topic(topic).unwrap().unwrap().queues, queues);
        }
        let groups = store.groups().unwrap();
        assert!(
            ["billing", "idle"]
                .iter()
                .all(|name| groups.contains(&name.to_string()))
        );
        assert_eq!(store.committed_offset("billing", "t", 0).unwrap(), Some(40));
        store.close().unwrap();
        assert_verifies(&dir, &config);
    }
}

/// A delay, a timer and a transaction wait. One of each has been delivered, and a transaction has been rolled back.
fn assert_waiting_messages_arrive(scratch: &Path) {
    // The store ages with the calendar, and its transaction may stay open only as long as messages are kept.
    let settings = format!("messageDelayLevel={DELAY_LEVELS}\ntransactionTimeOut=1\nfileReservedTime=36500d");
    std::fs::write(scratch.join("conf"), settings).unwrap();
    let server = Server::of(command(scratch, &format!("serve --json -c conf {ANY_PORTS}")));
    let mut client = server.client();
    let producer = json!({"clientID": "c", "producerDataSet": [{"groupName": "deciders"}]});
    client.ask_with(34, json!({}), producer.to_string()).ok();
    let asked = client.notice(39);
    assert_eq!(asked.bodies(), ["open"]);
    let commit = json!({
        "producerGroup": "deciders", "commitOrRollback": 8,
        "commitLogOffset": asked.number("commitLogOffset"), "tranStateTableOffset": asked.number("tranStateTableOffset"),
    });
    client.ask(37, commit).ok();
    client.await_messages("held", 6);
    drop(client);
    server.stop();

    let store = Store::open_read_only(scratch.join("store"), Config::default()).unwrap();
    let mut delivered = bodies(&store, "held", 0);
    delivered.sort();
    assert_eq!(
        delivered,
        [
            "committed",
            "delivered delay",
            "delivered timer",
            "open",
            "waiting delay",
            "waiting timer"
        ]
    );
}
