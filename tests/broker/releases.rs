//! A store with every kind of file that release 0.1 writes, and its backup. Every later release must open them whole.

use mqstore::{Config, QueryOptions, Replication, Shutdown, Store};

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
