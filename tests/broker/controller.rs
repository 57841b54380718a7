//! Controller mode: broker ids, elections, the in-sync set, and failovers.

use std::collections::BTreeSet;

use serde_json::json;

use crate::cluster::{Cluster, MAY_BE_ALONE, POLLING, Pair};
use crate::command::run;
use crate::fakes::{Controller, Fake, ReplicaInfo};
use crate::server::Server;
use crate::support::{numbered, wait_until};

const FLUSH_SLAVE_TIMEOUT: i64 = 12;
const SERVICE_NOT_AVAILABLE: i64 = 14;

/// What the file with broker 1's id says.
fn identity(cluster: &Cluster) -> String {
    std::fs::read_to_string(cluster.dir(1).join("store/brokerIdentity")).unwrap()
}

fn claimed_ids(cluster: &Cluster) -> Vec<u64> {
    cluster
        .controller
        .with(|controller| controller.claims.keys().copied().collect())
}

fn replica_info(cluster: &Cluster) -> ReplicaInfo {
    cluster.controller.with(|controller| controller.info.clone())
}

/// Waits until the master acknowledges messages, which it may not do yet when the Controller has recorded a new set.
#[track_caller]
fn await_acknowledgement(master: &Server) {
    let mut client = master.client();
    wait_until("a send is acknowledged", || client.send("probe", "", "m").code() == 0);
}

#[test]
fn a_broker_claims_an_id_and_keeps_it_across_restarts() {
    let cluster = Cluster::new("");
    cluster.start_master().stop();
    assert_eq!(identity(&cluster), "DefaultCluster#broker-a#1");

    let broker = cluster.start_master();
    assert_eq!(claimed_ids(&cluster), [1]);
    cluster
        .controller
        .with(|controller| assert_eq!(controller.addresses[&1], broker.address()));
}

#[test]
fn a_broker_whose_id_is_taken_claims_the_next() {
    let cluster = Cluster::new("");
    cluster
        .controller
        .with(|controller| controller.faults.rival_claims_next_id = true);
    let _broker = cluster.start_master();
    assert_eq!(identity(&cluster), "DefaultCluster#broker-a#2");
    assert_eq!(cluster.elected(), [2]);
}

#[test]
fn a_claim_whose_reply_is_lost_is_repeated_for_the_same_id() {
    let cluster = Cluster::new("");
    cluster
        .controller
        .with(|controller| controller.faults.loses_next_claim_reply = true);
    let _broker = cluster.start_master();
    assert_eq!(identity(&cluster), "DefaultCluster#broker-a#1");
    assert_eq!(claimed_ids(&cluster), [1]);
}

#[test]
fn a_broker_is_not_ready_until_it_has_a_role() {
    let cluster = Cluster::new(MAY_BE_ALONE);
    cluster.controller.go_down();
    let broker = cluster.start_broker(1);
    let mut client = broker.client();
    let ping = format!("ping {}", broker.address());
    run(cluster.dir(1), &ping).fails(1, &["is not ready"]);
    assert_eq!(client.send("t", "", "early").code(), SERVICE_NOT_AVAILABLE);
    assert_eq!(client.pull("t", 0).code(), SERVICE_NOT_AVAILABLE);
    assert_eq!(client.ask(105, json!({"topic": "t"})).code(), SERVICE_NOT_AVAILABLE);
    cluster
        .name_server
        .with(|name_server| assert!(name_server.brokers.is_empty()));

    cluster.controller.come_up();
    run(cluster.dir(1), &format!("{ping} --wait 30s")).ok();
    client.send("t", "", "m").ok();
    assert_eq!(client.await_bodies("t", 1), ["m"]);
}

#[test]
fn the_first_broker_is_elected_and_reports_its_log_in_heartbeats() {
    let settings = "--set brokerElectionPriority=7 --set controllerHeartBeatTimeoutMills=20000";
    let cluster = Cluster::new(&format!("{MAY_BE_ALONE} {settings}"));
    let master = cluster.start_master();
    let sent = master.client().send("t", "", "m").ok();
    assert_eq!(cluster.elected(), [1]);
    cluster.name_server.wait_until("the topic has a route", |name_server| {
        name_server.address_of(0) == Some(master.address()) && name_server.queues_of("t") == Some(4)
    });

    cluster
        .controller
        .wait_until("a heartbeat covers the message", |controller| {
            let heartbeat = controller.alive.get(&1);
            heartbeat.is_some_and(|heartbeat| heartbeat.epoch == 1 && heartbeat.max_offset > sent.log_offset())
        });
    cluster.controller.with(|controller| {
        let heartbeat = &controller.alive[&1];
        assert_eq!(heartbeat.election_priority, 7);
        assert_eq!(heartbeat.timeout_ms, 20_000);
    });
}

#[test]
fn a_broker_finds_the_leader_through_any_controller_and_sends_heartbeats_to_all() {
    let mut cluster = Cluster::new("");
    let down = Fake::<Controller>::start();
    down.go_down();
    let follower = Fake::<Controller>::start();
    let leader_address = &cluster.controller.address;
    follower.with(|follower| follower.leader_address = leader_address.clone());
    cluster.controller_addresses = format!("{};{};{leader_address}", down.address, follower.address);

    let _master = cluster.start_master();
    assert_eq!(cluster.elected(), [1]);
    down.come_up();
    for controller in [&cluster.controller, &follower, &down] {
        controller.wait_until("the broker is alive", |controller| controller.alive.contains_key(&1));
    }
}

#[test]
fn the_master_proposes_a_new_in_sync_set_when_a_replica_joins_and_when_it_dies() {
    let cluster = Cluster::new("");
    let master = cluster.start_master();
    let mut client = master.client();
    assert_eq!(client.send("t", "", "alone").code(), SERVICE_NOT_AVAILABLE);

    let replica = cluster.start_broker(2);
    cluster.await_both_in_sync(&master);
    await_acknowledgement(&master);
    client.send("t", "", "m").ok();
    assert_eq!(replica.client().await_bodies("t", 1), ["m"]);
    assert_eq!(replica.client().send("t", "", "stray").code(), SERVICE_NOT_AVAILABLE);

    drop(replica);
    cluster.await_in_sync(&[1]);
    wait_until("sends are refused again", || {
        client.send("t", "", "alone").code() == SERVICE_NOT_AVAILABLE
    });
    assert_eq!(cluster.elected(), [1]);
}

#[test]
fn a_dead_replica_is_awaited_as_long_as_the_controller_refuses_to_remove_it() {
    let cluster = Cluster::new(&format!("{MAY_BE_ALONE} --set slaveTimeout=100"));
    let Pair { master, replica } = cluster.start_pair();
    cluster.controller.with(|controller| {
        controller.faults.refuses_proposals = true;
        controller.refused_proposals.clear();
    });
    drop(replica);
    cluster
        .controller
        .wait_until("the master has tried twice", |controller| {
            controller.refused_proposals.len() >= 2
        });
    cluster
        .controller
        .with(|controller| assert_eq!(controller.refused_proposals[1], BTreeSet::from([1])));

    // The Controller could still elect the replica, which lacks this message.
    let mut client = master.client();
    assert_eq!(client.send("t", "", "m").code(), FLUSH_SLAVE_TIMEOUT);
    assert!(client.all_bodies("t").is_empty());

    cluster
        .controller
        .with(|controller| controller.faults.refuses_proposals = false);
    cluster.await_in_sync(&[1]);
    await_acknowledgement(&master);
    assert_eq!(client.await_bodies("t", 1), ["m"]);
}

#[test]
fn a_replica_that_the_controller_has_refused_is_proposed_again() {
    let cluster = Cluster::new("");
    cluster
        .controller
        .with(|controller| controller.faults.refuses_proposals = true);
    let master = cluster.start_master();
    let _replica = cluster.start_broker(2);
    cluster
        .controller
        .wait_until("the master has tried twice", |controller| {
            controller.refused_proposals.len() >= 2
        });

    cluster
        .controller
        .with(|controller| controller.faults.refuses_proposals = false);
    cluster.await_both_in_sync(&master);
    await_acknowledgement(&master);
}

#[test]
fn a_failover_keeps_every_acknowledged_message_and_the_old_master_returns_as_a_replica() {
    let cluster = Cluster::new("");
    let Pair { master, replica } = cluster.start_pair();
    await_acknowledgement(&master);
    let mut client = master.client();
    client.set_topic("t", 3);
    for body in numbered(0..50) {
        client.send("t", "", &body).ok();
    }

    drop(master);
    let new_master = replica;
    new_master.await_route_id(0);
    let mut client = new_master.client();
    assert_eq!(client.await_bodies("t", 50), numbered(0..50));
    cluster.name_server.wait_until("the route has moved", |name_server| {
        name_server.address_of(0) == Some(new_master.address()) && name_server.queues_of("t") == Some(3)
    });

    let old_master = cluster.start_broker(1);
    cluster.await_both_in_sync(&new_master);
    await_acknowledgement(&new_master);
    client.send("t", "", "m50").ok();
    assert_eq!(old_master.client().await_bodies("t", 51), numbered(0..51));
    assert_eq!(old_master.route_id(), Some(1));
    assert_eq!(cluster.elected(), [1, 2]);
}

#[test]
fn a_returning_master_cuts_what_the_new_master_lacks() {
    let cluster = Cluster::new(&format!("{MAY_BE_ALONE} {POLLING} --set slaveTimeout=100"));
    let Pair { master, replica } = cluster.start_pair();
    let mut client = master.client();
    // A send may exceed so short a `slaveTimeout`, so the test waits for its message and ignores its reply.
    client.send("t", "", "shared");
    client.await_bodies("t", 1);
    cluster.controller.go_down();
    replica.stop();
    assert_eq!(client.send("t", "", "unconfirmed").code(), FLUSH_SLAVE_TIMEOUT);
    drop(master);

    cluster.controller.come_up();
    let new_master = cluster.start_broker(2);
    new_master.await_route_id(2);
    let old_master = cluster.start_broker(1);
    new_master.await_route_id(0);
    new_master.client().send("t", "", "new");
    cluster.await_both_in_sync(&new_master);
    assert_eq!(old_master.client().await_bodies("t", 2), ["shared", "new"]);
}

#[test]
fn a_master_that_is_deposed_becomes_a_replica_without_a_restart() {
    let cluster = Cluster::new("");
    let Pair { master, replica } = cluster.start_pair();
    await_acknowledgement(&master);
    let mut client = master.client();
    client.send("t", "", "before").ok();

    cluster.controller.with(|controller| controller.elect(2));
    master.await_route_id(1);
    assert_eq!(client.send("t", "", "stray").code(), SERVICE_NOT_AVAILABLE);
    cluster.await_both_in_sync(&replica);
    await_acknowledgement(&replica);
    replica.client().send("t", "", "after").ok();
    assert_eq!(client.await_bodies("t", 2), ["before", "after"]);
}

#[test]
fn a_master_that_has_crashed_steps_aside_even_if_the_controller_missed_its_death() {
    let cluster = Cluster::new(POLLING);
    let Pair { master, replica } = cluster.start_pair();
    await_acknowledgement(&master);
    master.client().send("t", "", "m").ok();

    cluster.controller.go_down();
    drop(master);
    let old_master = cluster.start_broker(1);
    cluster.controller.come_up();
    replica.await_route_id(0);
    old_master.await_route_id(1);
    assert_eq!(cluster.elected(), [1, 2]);
    assert_eq!(old_master.client().await_bodies("t", 1), ["m"]);
}

#[test]
fn a_master_that_has_crashed_stands_for_election_if_no_other_member_does() {
    let cluster = Cluster::new("--set controllerHeartBeatTimeoutMills=200");
    let Pair { master, replica } = cluster.start_pair();
    await_acknowledgement(&master);
    master.client().send("t", "", "m").ok();

    cluster.controller.go_down();
    drop((master, replica));
    cluster.controller.come_up();
    let master = cluster.start_master();
    assert_eq!(cluster.elected(), [1, 1]);
    assert_eq!(master.client().await_bodies("t", 1), ["m"]);
}

#[test]
fn an_answer_from_an_earlier_epoch_changes_no_role() {
    let cluster = Cluster::new(POLLING);
    let Pair { master, replica } = cluster.start_pair();
    let first_epoch = replica_info(&cluster);
    cluster.controller.with(|controller| controller.elect(2));
    let (old_master, new_master) = (master, replica);
    cluster.await_both_in_sync(&new_master);
    await_acknowledgement(&new_master);

    cluster
        .controller
        .with(|controller| controller.faults.stale_info = Some(first_epoch));
    // A broker that asks a second time has dealt with the first answer.
    cluster.controller.wait_until("both have asked twice", |controller| {
        controller.stale_answers.values().filter(|count| **count >= 2).count() == 2
    });
    assert_eq!(old_master.route_id(), Some(1));
    assert_eq!(new_master.route_id(), Some(0));
    new_master.client().send("t", "", "m").ok();
    assert_eq!(old_master.client().await_bodies("t", 1), ["m"]);
}

#[test]
fn brokers_work_on_while_the_controller_restarts_and_can_fail_over_afterwards() {
    let cluster = Cluster::new("");
    let Pair { master, replica } = cluster.start_pair();
    await_acknowledgement(&master);
    let before = replica_info(&cluster);

    cluster.controller.go_down();
    master.client().send("t", "", "m").ok();
    cluster.controller.come_up();
    cluster
        .controller
        .wait_until("both are alive", |controller| controller.alive.len() == 2);
    assert_eq!(replica_info(&cluster), before);

    drop(master);
    replica.await_route_id(0);
    assert_eq!(replica.client().await_bodies("t", 1), ["m"]);
}

#[test]
fn a_broker_that_has_dropped_held_messages_does_not_lead_until_an_operator_gives_them_up() {
    let cluster = Cluster::new(&format!("{MAY_BE_ALONE} {POLLING}"));
    cluster.start_master().stop();
    let marker = cluster.dir(1).join("store/mqstore.incomplete");
    let store = mqstore::Store::open(cluster.dir(1).join("store"), mqstore::Config::default()).unwrap();
    store
        .put(&mqstore::Message::new("rmq_sys_wheel_timer", "dropped"))
        .unwrap();
    store.purge_topic("rmq_sys_wheel_timer").unwrap();
    store.close().unwrap();
    std::fs::write(&marker, "timer\n").unwrap();

    let broker = cluster.start_broker(1);
    wait_until("it has declined to lead", || {
        broker.errors().contains("has dropped held messages")
    });
    assert_eq!(broker.client().send("t", "", "m").code(), SERVICE_NOT_AVAILABLE);
    std::fs::remove_file(marker).unwrap();
    await_acknowledgement(&broker);
}

#[test]
fn a_send_waits_for_as_many_copies_as_in_sync_replicas_asks_for() {
    let cluster = Cluster::new("--set allAckInSyncStateSet=false --set minInSyncReplicas=1 --set inSyncReplicas=2");
    let master = cluster.start_master();
    assert_ne!(master.client().send("t", "", "alone").code(), 0);

    let _replica = cluster.start_broker(2);
    cluster.await_both_in_sync(&master);
    await_acknowledgement(&master);
}

#[test]
fn a_learner_copies_the_log_but_is_never_in_sync() {
    let cluster = Cluster::new(&format!("{MAY_BE_ALONE} {POLLING}"));
    let master = cluster.start_master();
    let learner = cluster.start_broker_with(2, "--set asyncLearner=true");
    learner.await_route_id(2);
    for count in 1..=20 {
        master.client().send("t", "", "m").ok();
        learner.client().await_bodies("t", count);
    }
    assert_eq!(master.metric("in_sync_replicas"), 0.0);
    assert_eq!(replica_info(&cluster).in_sync, BTreeSet::from([1]));
}

#[test]
fn the_files_of_the_id_and_the_epochs_may_have_paths_of_their_own() {
    let cluster = Cluster::new("--set storePathBrokerIdentity=id --set storePathEpochFile=epochs");
    cluster.start_master().stop();
    let dir = cluster.dir(1);
    assert_eq!(
        std::fs::read_to_string(dir.join("id")).unwrap(),
        "DefaultCluster#broker-a#1"
    );
    assert!(dir.join("epochs").exists() && !dir.join("store/brokerIdentity").exists());

    let _broker = cluster.start_master();
    assert_eq!(claimed_ids(&cluster), [1]);
}

#[test]
fn the_id_and_the_epochs_in_the_store_still_count_once_their_paths_are_set() {
    let mut cluster = Cluster::new("");
    cluster.start_master().stop();
    cluster.settings += " --set storePathBrokerIdentity=id --set storePathEpochFile=epochs";
    cluster.start_master().stop();
    assert_eq!(claimed_ids(&cluster), [1]);
    let dir = cluster.dir(1);
    assert!(!dir.join("epochs").exists());

    std::fs::write(dir.join("epochs"), "of an earlier time").unwrap();
    crate::command::run(dir, "recover store --set storePathEpochFile=epochs").fails(1, &["has other epochs"]);
}
