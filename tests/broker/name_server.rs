//! What a broker tells its NameServers, and what a replica learns from them.

use std::path::Path;

use serde_json::json;

use crate::fakes::{Fake, NameServer};
use crate::server::Server;
use crate::support::scratch;

const MASTER: &str = "--set brokerRole=SYNC_MASTER";
const REPLICA: &str = "--set brokerRole=SLAVE --set brokerId=1";

/// The broker's periodic registration is too rare to help any test.
fn start(dir: &Path, name_servers: &str, args: &str) -> Server {
    let settings = format!("--set namesrvAddr={name_servers} --set registerNameServerPeriod=1h");
    Server::start(dir, &format!("{settings} {args}"))
}

#[track_caller]
fn await_route(name_server: &Fake<NameServer>, topic: &str, queues: Option<u64>) {
    name_server.wait_until(&format!("{topic} has {queues:?} queues"), |name_server| {
        name_server.queues_of(topic) == queues
    });
}

#[track_caller]
fn await_registration(name_server: &Fake<NameServer>, broker_id: u64, broker: &Server) {
    name_server.wait_until("the broker has registered", |name_server| {
        name_server.address_of(broker_id) == Some(broker.address())
    });
}

#[test]
fn a_broker_registers_its_names_addresses_and_topics() {
    let dir = scratch();
    let name_server = Fake::<NameServer>::start();
    let args = "--set brokerClusterName=east --set brokerName=east-1 --topic orders:3";
    let broker = start(dir.path(), &name_server.address, args);
    await_registration(&name_server, 0, &broker);

    let registration = name_server.with(|name_server| name_server.brokers[&0].clone());
    assert_eq!(registration.cluster_name, "east");
    assert_eq!(registration.broker_name, "east-1");
    assert_eq!(broker.facts["ha_listen"], registration.ha_address);
    let orders = &registration.topics["orders"];
    assert_eq!(orders["topicName"], "orders");
    assert_eq!(orders["readQueueNums"], 3);
    assert_eq!(orders["writeQueueNums"], 3);
    assert_eq!(orders["perm"], 6);
    // Producers send to a new topic by the route of TBW102, and tools find brokers by the other two.
    for topic in ["TBW102", "east", "east-1"] {
        assert_eq!(registration.topics[topic]["topicName"], topic);
    }
}

#[test]
fn a_broker_with_a_single_topic_is_registered_too() {
    let dir = scratch();
    let name_server = Fake::<NameServer>::start();
    let args = "--set autoCreateTopicEnable=false --topic only:2";
    let _broker = start(dir.path(), &name_server.address, args);
    await_route(&name_server, "only", Some(2));
}

#[test]
fn a_broker_registers_again_when_a_topic_is_created_changed_or_deleted() {
    let dir = scratch();
    let name_server = Fake::<NameServer>::start();
    let broker = start(dir.path(), &name_server.address, "");
    await_registration(&name_server, 0, &broker);
    let mut client = broker.client();

    client.set_topic("requested", 2);
    await_route(&name_server, "requested", Some(2));
    client.send("sent", "", "m").ok();
    await_route(&name_server, "sent", Some(4));
    client.join("member", "readers", "sent", "*");
    await_route(&name_server, "%RETRY%readers", Some(1));
    client.set_topic("requested", 5);
    await_route(&name_server, "requested", Some(5));
    client.delete_topic("requested");
    await_route(&name_server, "requested", None);
}

#[test]
fn a_broker_registers_again_after_the_name_server_has_closed_the_connection() {
    let dir = scratch();
    let name_server = Fake::<NameServer>::start();
    let _broker = start(dir.path(), &name_server.address, "--topic t:3");
    for _ in 0..3 {
        await_route(&name_server, "t", Some(3));
        name_server.go_down();
        name_server.come_up();
    }
    await_route(&name_server, "t", Some(3));
}

#[test]
fn a_name_server_that_is_down_delays_no_other_and_catches_up_later() {
    let dir = scratch();
    let down = Fake::<NameServer>::start();
    let up = Fake::<NameServer>::start();
    down.go_down();
    let broker = start(dir.path(), &format!("{};{}", down.address, up.address), "");
    broker.client().set_topic("t", 3);
    await_route(&up, "t", Some(3));

    down.come_up();
    await_route(&down, "t", Some(3));
}

#[test]
fn a_broker_unregisters_from_every_name_server_when_it_is_stopped() {
    let dir = scratch();
    let name_servers = [Fake::<NameServer>::start(), Fake::start()];
    let addresses = format!("{};{}", name_servers[0].address, name_servers[1].address);
    let broker = start(dir.path(), &addresses, "");
    for name_server in &name_servers {
        await_registration(name_server, 0, &broker);
    }

    let address = broker.address().to_owned();
    broker.stop();
    for name_server in &name_servers {
        name_server.wait_until("the broker is gone", |name_server| name_server.brokers.is_empty());
        name_server.with(|name_server| assert_eq!(name_server.unregistered, [(0, address.clone())]));
    }
}

#[test]
fn a_replica_finds_a_master_that_registers_after_it() {
    let dirs = [scratch(), scratch()];
    let name_server = Fake::<NameServer>::start();
    let replica = start(dirs[1].path(), &name_server.address, REPLICA);
    await_registration(&name_server, 1, &replica);

    let master = start(dirs[0].path(), &name_server.address, MASTER);
    master.await_replica();
    master.client().send("t", "", "m").ok();
    assert_eq!(replica.client().await_bodies("t", 1), ["m"]);
}

#[test]
fn a_replica_follows_its_master_to_a_new_address() {
    let dirs = [scratch(), scratch()];
    let name_server = Fake::<NameServer>::start();
    let master = start(dirs[0].path(), &name_server.address, MASTER);
    let settings = format!(
        "--set namesrvAddr={} --set registerNameServerPeriod=100",
        name_server.address
    );
    let replica = Server::start(dirs[1].path(), &format!("{settings} {REPLICA}"));
    master.await_replica();
    master.client().send("t", "", "before").ok();
    master.stop();

    let master = start(dirs[0].path(), &name_server.address, MASTER);
    master.await_replica();
    master.client().send("t", "", "after").ok();
    assert_eq!(replica.client().await_bodies("t", 2), ["before", "after"]);
}

#[test]
fn a_topic_is_registered_before_the_request_that_creates_it_is_answered() {
    let dir = scratch();
    let name_server = Fake::<NameServer>::start();
    let broker = start(dir.path(), &name_server.address, "");
    await_registration(&name_server, 0, &broker);
    let mut client = broker.client();
    for queues in 1..=10 {
        client.set_topic("t", queues);
        assert_eq!(
            name_server.with(|name_server| name_server.queues_of("t")),
            Some(queues.into())
        );
    }
}

/// A NameServer undoes `mqadmin wipeWritePerm` when the version of the broker's topics changes.
#[test]
fn a_change_of_a_group_leaves_the_version_of_the_topics() {
    let dir = scratch();
    let name_server = Fake::<NameServer>::start();
    let broker = start(dir.path(), &name_server.address, "");
    let mut client = broker.client();
    client.set_topic("%RETRY%readers", 1);
    await_route(&name_server, "%RETRY%readers", Some(1));
    let version = || name_server.with(|name_server| name_server.brokers[&0].data_version.clone());
    let before = version();

    client
        .ask_with(200, json!({}), r#"{"groupName": "readers", "retryMaxTimes": 3}"#)
        .ok();
    name_server.go_down();
    name_server.come_up();
    await_registration(&name_server, 0, &broker);
    assert_eq!(version(), before);
}

#[test]
fn the_name_servers_may_come_from_the_environment_and_a_broker_without_a_name_warns() {
    let dir = scratch();
    let name_server = Fake::<NameServer>::start();
    let mut command = Server::command(dir.path(), "--listen 127.0.0.1:0 --route-listen off");
    command.env("NAMESRV_ADDR", &name_server.address);
    let broker = Server::of(command);
    await_registration(&name_server, 0, &broker);
    assert!(broker.errors().contains("brokerName is not set"), "{}", broker.errors());
}

#[test]
fn a_lone_broker_ignores_the_name_servers_that_its_shell_has_for_clients() {
    let dir = scratch();
    let name_server = Fake::<NameServer>::start();
    let mut command = Server::command(dir.path(), "--listen 127.0.0.1:0 --route-listen 0");
    command.env("NAMESRV_ADDR", &name_server.address);
    let settings = Server::of(command).client().ask(26, json!({})).ok().body;
    assert!(!String::from_utf8(settings).unwrap().contains(&name_server.address));
}
