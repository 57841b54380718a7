//! A master and a replica with neither a NameServer nor a Controller, so that the log is all that they share.

use std::path::Path;

use serde_json::json;

use crate::client::{pull_fields, send_fields, with};
use crate::cluster::Pair;
use crate::server::{Server, own_host};
use crate::shortcuts::short_delay_levels;
use crate::support::{names_in, numbered, scratch, wait_until};

fn start(dir: &Path, args: &str) -> Server {
    Server::start(dir, &format!("{} {args}", short_delay_levels(dir)))
}

fn start_pair(master_dir: &Path, replica_dir: &Path, args: &str) -> Pair {
    let master = start(master_dir, &format!("--set brokerRole=SYNC_MASTER {args}"));
    let ha_address = master.facts["ha_listen"].as_str().unwrap();
    let role = format!("--set brokerRole=SLAVE --set brokerId=1 --set haMasterAddress={ha_address}");
    let replica = start(replica_dir, &format!("{role} {args}"));
    master.await_replica();
    Pair { master, replica }
}

#[test]
fn a_replica_serves_every_queue_of_a_topic() {
    let dirs = [scratch(), scratch()];
    let Pair { master, replica } = start_pair(dirs[0].path(), dirs[1].path(), "");
    let mut client = master.client();
    client.set_topic("t", 8);
    let send = with(send_fields("t", ""), json!({"e": "7"}));
    client.ask_with(310, send, "m").ok();

    let mut reader = replica.client();
    let pull = with(pull_fields("readers", "t", 0, 0), json!({"queueId": 7}));
    wait_until("the replica serves queue 7", || {
        reader.ask(11, pull.clone()).code() == 0
    });
    assert_eq!(reader.ask(11, pull).bodies(), ["m"]);
}

#[test]
fn a_promoted_replica_does_not_repeat_its_masters_deliveries() {
    let dirs = [scratch(), scratch()];
    let Pair { master, replica } = start_pair(dirs[0].path(), dirs[1].path(), "");
    let mut client = master.client();
    client.send_batch("t", "DELAY=1", &numbered(0..100)).ok();
    client.send_batch("t", "TIMER_DELAY_MS=100", &numbered(100..200)).ok();
    client.await_bodies("t", 200);
    drop(client);
    master.stop();
    replica.stop();

    let promoted = start(dirs[1].path(), "");
    let mut client = promoted.client();
    client.await_due_deliveries();
    assert_eq!(client.queue_end("t"), 200);
}

#[test]
fn a_replica_expires_its_log_once_the_scheduled_messages_in_it_are_delivered() {
    let dirs = [scratch(), scratch()];
    let retention = "--set mappedFileSizeCommitLog=16384 --set retentionBytes=32768 \
                     --set cleanResourceInterval=10 --set deleteCommitLogFilesInterval=0";
    let pair = start_pair(dirs[0].path(), dirs[1].path(), retention);
    let mut client = pair.master.client();
    client.send("t", "DELAY=1", "delayed").ok();
    client.send("t", "TIMER_DELAY_MS=100", "timed").ok();
    client.await_bodies("t", 2);

    let filler = "x".repeat(10_000);
    for _ in 0..12 {
        client.send("filler", "", &filler).ok();
    }
    let log_files = |dir: &Path| names_in(dir.join("store/commitlog")).len();
    wait_until("the master has expired its log", || log_files(dirs[0].path()) <= 5);
    wait_until("the replica has expired its log", || log_files(dirs[1].path()) <= 5);
}

#[test]
fn ha_listen_port_0_is_the_port_after_the_brokers() {
    let host = own_host(3);
    let free_pair = || {
        let first = std::net::TcpListener::bind((host, 0)).unwrap();
        let port = first.local_addr().unwrap().port();
        std::net::TcpListener::bind((host, port + 1)).is_ok().then_some(port)
    };
    let port = std::iter::repeat_with(free_pair).flatten().next().unwrap();
    let dir = scratch();
    let args = format!("--listen {host}:{port} --route-listen off --set brokerRole=SYNC_MASTER --set haListenPort=0");
    let master = Server::of(Server::command(dir.path(), &args));
    assert_eq!(master.facts["ha_listen"], format!("{host}:{}", port + 1));
}
