//! Writes this release's archive for `tests/releases`, with every kind of file and control record of a broker.
//! The broker's clock stands still, so what waits in the stores does not age with the calendar.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};
use mqstore::broker::{BrokerConfig, ReceiveOptions, SendOptions};
use mqstore::{Config, DispatchHook, GroupOptions, Hold, HookStart, Message, Record, Store, TopicOptions, Write};
use serde_json::json;

use crate::command::{command, feed, run};
use crate::embedded::fixture::{Fixture, GROUP, Jobs, TOPIC, any_port, with_settings};
use crate::support::{PATIENCE, copy_of, put_numbered, scratch, tiny, untimed, wait_until};

pub const HOUR: Duration = Duration::from_secs(3600);
const LOG_FILE_SIZE: u64 = 64 << 10;

struct IdleHook;

impl DispatchHook for IdleHook {
    fn dispatch(&self, _: &Record<'_>) -> io::Result<()> {
        Ok(())
    }
}

/// The settings that the archive's stores were written with, but for the hook.
pub fn config() -> BrokerConfig {
    broker_config(store_config())
}

fn store_config() -> Config {
    let sizes = tiny()
        .log_file_size(LOG_FILE_SIZE)
        .queue_file_size(2000)
        .index_entries(400);
    untimed(sizes).retention_size(8 * LOG_FILE_SIZE)
}

fn broker_config(store: Config) -> BrokerConfig {
    let config = BrokerConfig::default()
        .store(store)
        .listen(any_port())
        .take_commands(true);
    with_settings(config, "brokerRole=ASYNC_MASTER")
}

#[test]
#[ignore = "writes an archive, which a release does once"]
fn write_this_releases_archive() {
    let mut broker = Fixture::with(config().topic(TOPIC, 1));
    leave_carried_messages(&broker);
    broker
        .store()
        .set_hold("export", Hold::From(broker.store().status().written))
        .unwrap();
    let with_hook = store_config().named_hook("audit", HookStart::End, IdleHook);
    broker.config = broker_config(with_hook).clock(broker.clock.clone());
    broker.restart();
    // A replica that connects has the master log its whole state.
    broker.start_replica(config()).shutdown().unwrap();
    fill_store(broker.store());
    leave_scheduled_messages(&broker);
    leave_dead_letters(&broker);
    leave_admins_changes(&broker);
    assert!(broker.store().await_hook("audit", PATIENCE).unwrap());
    broker.store().checkpoint().unwrap();
    write_after_the_checkpoint(broker.store());

    let dir = broker.dir.path();
    let archive = scratch();
    let killed = copy_of(dir);
    let backup = archive.path().join("backup");
    mqstore::backup(dir, &backup, &store_config().clock(broker.clock.clone()), |_| ()).unwrap();
    broker.shutdown().unwrap();

    let name = concat!(env!("CARGO_PKG_VERSION"), "-every-file.tar.gz");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases").join(name);
    let file = File::create_new(path).expect("a released archive must stay as it is");
    let mut tar = tar::Builder::new(GzEncoder::new(file, Compression::best()));
    tar.append_dir_all("killed", killed.path()).unwrap();
    tar.append_dir_all("closed", dir).unwrap();
    tar.append_dir_all("backup", backup).unwrap();
    tar.into_inner().unwrap().finish().unwrap();
}

/// A timer, a half message and a message in flight outlast their log file.
fn leave_carried_messages(broker: &Fixture) {
    let next_day = SendOptions::default().delay(24 * HOUR);
    broker.send(&Message::new("held", "carried timer"), &next_day).unwrap();
    broker.send_job("carried in flight");
    let for_long = ReceiveOptions::default().invisible_for(12 * HOUR);
    assert_eq!(broker.receive(GROUP, TOPIC, &for_long).unwrap().len(), 1);
    let half = "TRAN_MSG=true;PGROUP=deciders";
    broker.client().send("held", half, "open transaction").ok();
    let filler = Message::new("filler", &[0; 20 << 10]);
    for _ in 0..30 {
        broker.send(&filler, &SendOptions::default()).unwrap();
    }
    wait_until("the first log file is deleted", || {
        broker.store().checkpoint().unwrap();
        broker.store().clean().unwrap();
        broker.store().status().log_start > 0
    });
}

fn fill_store(store: &Store) {
    put_numbered(store, 0..100);
    store
        .set_topic("prices", &TopicOptions::default().compact(true))
        .unwrap();
    for price in ["3.10", "3.20"] {
        store.put(&Message::new("prices", price).key("tea")).unwrap();
    }
    store.compact().unwrap();
    for topic in ["purged", "deleted"] {
        store.set_topic(topic, &TopicOptions::default().queues(2)).unwrap();
        store.put(&Message::new(topic, "gone")).unwrap();
    }
    store.purge_topic("purged").unwrap();
    store.delete_topic("deleted").unwrap();
    store.set_group("ordered", &GroupOptions::default().fifo(true)).unwrap();
    store.put(&Message::new("ledger", "debit").dedup_id("order-1")).unwrap();
    store.set_hold("billing", Hold::Group("billing".into())).unwrap();
}

/// Of each kind, one message has been delivered and one waits. One timer is cancelled, and one transaction rolled back.
fn leave_scheduled_messages(broker: &Fixture) {
    let mut client = broker.client();
    client.send("held", "DELAY=1", "delivered delay").ok();
    client.send("held", "TIMER_DELAY_SEC=1", "delivered timer").ok();
    client.send("held", "DELAY=18", "waiting delay").ok();
    client.send("held", "TIMER_DELAY_SEC=7200;UNIQ_KEY=X", "cancelled").ok();
    run(broker.dir.path(), "scheduled . cancel --id X").ok();
    for (body, verdict) in [("committed", 8), ("rolled back", 12)] {
        let half = client.send("held", "TRAN_MSG=true;PGROUP=deciders", body).ok();
        let end = json!({
            "producerGroup": "deciders", "commitOrRollback": verdict,
            "commitLogOffset": half.log_offset(), "tranStateTableOffset": half.number("queueOffset"),
        });
        client.ask(37, end).ok();
    }
    broker.clock.advance(Duration::from_secs(3));
    client.await_messages("held", 3);
}

/// One dead letter has been resent and acknowledged, and one has not been resent.
fn leave_dead_letters(broker: &Fixture) {
    broker.send_job("resent letter");
    broker.dead_letter(broker.take()).unwrap();
    wait_until("the letter is resent", || {
        let resend = run(broker.dir.path(), &format!("dlq . resend --group {GROUP} --json"));
        resend.column("resent") == json!([1])
    });
    broker.ack(broker.take()).unwrap();
    broker.send_job("dead letter");
    broker.dead_letter(broker.take()).unwrap();
}

fn leave_admins_changes(broker: &Fixture) {
    let mut client = broker.client();
    let value = json!({"namespace": "space", "key": "key", "value": "value"});
    client.ask(100, value).ok();
    let mode = json!({"topic": TOPIC, "consumerGroup": GROUP, "mode": "POP"});
    client.ask_with(401, json!({}), mode.to_string()).ok();
    run(broker.dir.path(), "config . set fileReservedTime=30d").ok();
    let set_user = command(broker.dir.path(), "acl . set-user shop --secret-file /dev/stdin");
    feed(set_user, "not-a-real-secret").ok();
    run(broker.dir.path(), "acl . allow shop Topic:orders Pub").ok();
}

/// The killed store has these changes only in its log.
fn write_after_the_checkpoint(store: &Store) {
    let mut write = Write::new();
    write.create_topic("outbox", 3);
    write.put(Message::new("ledger", "credit").dedup_id("order-2"));
    write.put(Message::new("outbox", "event"));
    write.commit_offset("billing", "t", 0, 40);
    store.write(&write).unwrap();
}
