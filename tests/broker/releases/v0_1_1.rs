//! Stores that release 0.1.1 wrote, as [`super::writer`] does: one of a killed broker, the same after a clean stop, and
//! a backup of it.

use std::path::Path;
use std::time::Duration;

use mqstore::broker::{Broker, ReceiveOptions};
use mqstore::{Clock, Config, Hold, Message, QueryOptions, Shutdown, Store};
use serde_json::json;

use super::writer::{HOUR, config};
use crate::command::run;
use crate::embedded::fixture::{GROUP, Jobs, TOPIC, bodies_of};
use crate::support::{NOON, PATIENCE, assert_verifies, bodies, contents, numbered, on_demand, released};

const ARCHIVE: &str = "0.1.1-every-file";
/// What the broker's clock showed when the stores were written.
const WRITTEN_AT: i64 = NOON + 3000;
/// Long enough for the broker to ask about an open transaction.
const UNTIL_FIRST_CHECK: Duration = Duration::from_secs(120);

#[test]
fn the_archive_has_every_kind_of_file_and_control_record() {
    let archive = released(ARCHIVE);
    let paths = contents(archive.path()).into_keys();
    let paths: Vec<String> = paths.map(|path| path.display().to_string()).collect();
    let kinds_of_file = "killed/abort killed/mqstore.checkpoint killed/mqstore.settings.json \
        killed/mqstore.kvConfig.json killed/mqstore.private/acl.json killed/mqstore/holds killed/mqstore/removals \
        killed/mqstore/dedup. killed/mqstore/queues. killed/mqstore/compacted/prices/0/manifest \
        killed/mqstore/compacted/prices/0/keys killed/config/messageRequestMode.json killed/index/ \
        killed/consumequeue/rmq_sys_mqstore_pop_journal/ killed/consumequeue/rmq_sys_mqstore_timer_progress/ \
        killed/consumequeue/rmq_sys_mqstore_resent/ killed/consumequeue/RMQ_SYS_TRANS_OP_HALF_TOPIC/ \
        killed/consumequeue/%RETRY%workers_jobs/ closed/config/delayOffset.json closed/config/timercheck \
        backup/mqstore/backup";
    for kind in kinds_of_file.split_whitespace() {
        assert!(
            paths.iter().any(|path| path.starts_with(kind)),
            "no {kind} in {paths:#?}"
        );
    }

    let log_files = paths.iter().filter(|path| path.starts_with("killed/commitlog/"));
    let dumps = log_files.map(|path| run(archive.path(), &format!("dump {path}")).ok().out);
    let log: String = dumps.collect();
    let kinds_of_record = [
        "purge purged",
        "delete deleted",
        "topics: put",
        "topics: remove deleted",
        "topics: remove all",
        "groups: put",
        "offsets: commit t@billing",
        "TIMER_DEL_UNIQKEY",
        "MQS_TRANSACTION_HISTORY",
    ];
    for kind in kinds_of_record {
        assert!(log.contains(kind), "no {kind} in the log");
    }
}

#[test]
fn each_store_opens_whole() {
    let archive = released(ARCHIVE);
    for (name, shutdown) in [
        ("killed", Shutdown::Crashed),
        ("closed", Shutdown::Clean),
        ("backup", Shutdown::Clean),
    ] {
        let dir = archive.path().join(name);
        let config = on_demand(Config::default()).clock(Clock::stopped_at(WRITTEN_AT));
        let store = Store::open(&dir, config.clone()).unwrap();
        let report = store.recovery();
        assert_eq!(report.shutdown, shutdown, "{name}");
        assert!(
            !(report.adopted || report.queues_rebuilt || report.index_rebuilt),
            "{name}: {report:?}"
        );
        assert_has_its_messages(&store);
        assert_has_its_state(&store);
        store.close().unwrap();
        assert_verifies(&dir, &config);
    }
}

fn assert_has_its_messages(store: &Store) {
    assert_eq!(bodies(store, "t", 0), numbered(0..100));
    for number in 0..100 {
        let hits = store.query("t", &format!("k{number}"), &QueryOptions::default());
        assert_eq!(hits.unwrap().len(), 1);
    }
    assert_eq!(
        store.get_latest("prices", "tea").unwrap().unwrap().record().body(),
        b"3.20"
    );
    assert_eq!(store.queue_range("purged", 0).unwrap(), 1..1);
    assert_eq!(bodies(store, "ledger", 0), ["debit", "credit"]);
    assert_eq!(bodies(store, "outbox", 0), ["event"]);
}

fn assert_has_its_state(store: &Store) {
    assert!(store.topic("deleted").unwrap().is_none());
    assert_eq!(store.topic("outbox").unwrap().unwrap().queues, 3);
    assert!(store.group_settings("ordered").unwrap().unwrap().fifo);
    assert_eq!(store.committed_offset("billing", "t", 0).unwrap(), Some(40));
    for id in ["order-1", "order-2"] {
        assert!(
            store
                .put(&Message::new("ledger", "again").dedup_id(id))
                .unwrap()
                .duplicate
        );
    }
}

#[test]
fn holds_hooks_and_what_admins_have_set_are_kept() {
    let archive = released(ARCHIVE);
    let broker = start(&archive.path().join("killed"), &Clock::stopped_at(WRITTEN_AT));
    let holds = broker.store().holds().unwrap();
    assert_eq!(holds[0].hold, Hold::Group("billing".into()));
    assert!(matches!(holds[1].hold, Hold::From(1..)), "{holds:?}");
    assert_eq!(broker.store().hooks().unwrap()[0].name, "audit");
    assert_eq!(broker.store().effective_retention("t").unwrap(), Some(30 * 24 * HOUR));

    let mut client = broker.client();
    let value = client.ask(101, json!({"namespace": "space", "key": "key"})).ok();
    assert_eq!(value.text("value"), "value");
    let modes = client.ask(402, json!({})).ok().json();
    assert_eq!(modes["messageRequestModeMap"][TOPIC][GROUP]["mode"], "POP");
    let users = run(archive.path(), "acl killed list").ok().out;
    assert!(users.contains("shop") && users.contains("Topic:orders"), "{users}");
}

#[test]
fn what_waited_arrives_once() {
    let archive = released(ARCHIVE);
    for name in ["killed", "closed", "backup"] {
        let clock = Clock::stopped_at(WRITTEN_AT);
        let broker = start(&archive.path().join(name), &clock);
        assert!(
            broker.take_all().is_empty(),
            "{name}: the job in flight has come again too early"
        );
        let letters = run(archive.path(), &format!("dlq {name} list --group {GROUP} --json")).ok();
        assert_eq!(letters.column("body_start"), json!(["dead letter"]), "{name}");

        let mut client = broker.client();
        let producer = json!({"clientID": "c", "producerDataSet": [{"groupName": "deciders"}]});
        client.ask_with(34, json!({}), producer.to_string()).ok();
        clock.advance(UNTIL_FIRST_CHECK);
        let asked = client.notice(39);
        assert_eq!(asked.bodies(), ["open transaction"], "{name}");
        let commit = json!({
            "producerGroup": "deciders", "commitOrRollback": 8,
            "commitLogOffset": asked.number("commitLogOffset"), "tranStateTableOffset": asked.number("tranStateTableOffset"),
        });
        client.ask(37, commit).ok();

        clock.advance(24 * HOUR);
        let jobs = broker.receive(GROUP, TOPIC, &ReceiveOptions::default().max_count(9).wait(PATIENCE));
        assert_eq!(bodies_of(&jobs.unwrap()), ["carried in flight"], "{name}");
        // Delays and timers are each delivered in order, so these two come after all that waited.
        client.send("marker", "DELAY=18", "delay").ok();
        client.send("marker", "TIMER_DELAY_SEC=1", "timer").ok();
        clock.advance(3 * HOUR);
        client.await_messages("marker", 2);
        let delivered = client.await_messages("held", 6).into_iter();
        let mut delivered: Vec<String> = delivered.map(|record| record.body).collect();
        delivered.sort();
        let expected = [
            "carried timer",
            "committed",
            "delivered delay",
            "delivered timer",
            "open transaction",
            "waiting delay",
        ];
        assert_eq!(delivered, expected, "{name}");
    }
}

fn start(dir: &Path, clock: &Clock) -> Broker {
    Broker::start(dir, config().clock(clock.clone())).unwrap()
}
