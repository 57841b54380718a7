//! Our brokers among Apache's: sharing a topic, and replicating in both directions.

use mqstore::{Config, Store};

use crate::failover::{CLUSTER, CONTROLLER, last_term};
use crate::history::{Load, assert_same_logs};
use crate::jvm::APACHE_5;
use crate::network::Host;
use crate::servers::{Kind, Server, mqadmin, wait_until};

const PAIR: &str = "namesrvAddr=127.0.0.1:9876\nmappedFileSizeCommitLog=131072\nhaSendHeartbeatInterval=200";

fn create_topic(host: &Host, brokers: usize) {
    wait_until("the topic is created", || {
        mqadmin(host, APACHE_5, "updateTopic -c DefaultCluster -t load -r 4 -w 4")
            .matches("success")
            .count()
            == brokers
    });
}

#[test]
#[ignore = "needs a JVM and root"]
fn a_topic_is_spread_over_our_broker_and_apaches() {
    let host = Host::alone();
    let name_server = Server::name_server(&host, "").ready();
    let _ours = Server::broker(Kind::Ours, &host, "a", PAIR, &[]).ready();
    // It registers again with a NameServer that has lost its memory.
    drop(name_server);
    let _name_server = Server::name_server(&host, "").ready();
    let _apaches = Server::broker(
        Kind::Apaches,
        &host,
        "b",
        &format!("{PAIR}\nbrokerName=broker-b\nlistenPort=10921"),
        &[],
    )
    .ready();
    create_topic(&host, 2);
    let mut load = Load::start(&host, 8);
    load.await_more(2000);
    let history = load.finish();
    history.check(&[("broker-a", &host.path("a")), ("broker-b", &host.path("b"))]);
    assert!(
        ["broker-a", "broker-b"]
            .iter()
            .all(|name| history.acknowledged.iter().any(|event| event.0 == *name))
    );
}

fn sync_pair(masters_kind: Kind, replicas_kind: Kind) {
    let host = Host::alone();
    let _name_server = Server::name_server(&host, "").ready();
    let settings = [
        "brokerRole=SYNC_MASTER\ntotalReplicas=2\ninSyncReplicas=2",
        "brokerRole=SLAVE\nbrokerId=1\nlistenPort=10921",
    ];
    let start =
        |kind, name, settings: &str| Server::broker(kind, &host, name, &format!("{PAIR}\n{settings}"), &[]).ready();
    let (mut master, mut replica) = (
        start(masters_kind, "master", settings[0]),
        start(replicas_kind, "replica", settings[1]),
    );
    create_topic(&host, 1);
    let mut load = Load::start(&host, 4);
    load.await_more(800);
    drop(replica);
    replica = start(replicas_kind, "replica", settings[1]);
    load.await_more(800);
    master.stop();
    master = start(masters_kind, "master", settings[0]);
    load.await_more(800);
    wait_until("the replica has the topic, the group and its offsets", || {
        let store = Store::open_read_only(host.path("replica"), Config::default()).unwrap();
        let has = |file, name| store.export_metadata(file).is_ok_and(|json| json.contains(name));
        has(mqstore::MetadataFile::Topics, "\"load\"")
            && has(mqstore::MetadataFile::Groups, "\"load\"")
            && store
                .committed_offset("load", "load", 0)
                .is_ok_and(|offset| offset > Some(0))
    });
    let history = load.finish();
    assert_same_logs(&[&host.path("master"), &host.path("replica")]);
    [master, replica].into_iter().for_each(Server::stop);
    history.check(&[("broker-a", &host.path("replica"))]);
}

#[test]
#[ignore = "needs a JVM and root"]
fn apaches_replica_follows_our_master() {
    sync_pair(Kind::Ours, Kind::Apaches);
}

#[test]
#[ignore = "needs a JVM and root"]
fn our_replica_follows_apaches_master() {
    sync_pair(Kind::Apaches, Kind::Ours);
}

/// The last step is how an operator replaces a Java broker: ours starts on its directory.
#[test]
#[ignore = "needs a JVM and root"]
fn our_broker_and_apaches_take_over_from_each_other_under_the_controller() {
    let [services, controllers, javas, ours] = Host::joined();
    let _servers = [
        Server::name_server(&services, ""),
        Server::controller(&controllers, CONTROLLER),
    ]
    .map(Server::ready);
    let safe = "allAckInSyncStateSet=true\nminInSyncReplicas=2\nregisterNameServerPeriod=10000";
    let start = |kind, host| Server::broker(kind, host, "store", &format!("{CLUSTER}\n{safe}"), &[]).ready();
    let mut java = start(Kind::Apaches, &javas);
    create_topic(&services, 1);
    let (mut our, mut load) = (start(Kind::Ours, &ours), Load::start(&services, 4));
    load.await_more(600);
    wait_until("ours has the topic", || {
        std::fs::read_to_string(ours.path("store/config/topics.json")).is_ok_and(|json| json.contains("\"load\""))
    });

    drop(java);
    wait_until("ours is the master", || last_term(&our).is_some());
    java = start(Kind::Apaches, &javas);
    load.await_more(600);
    drop(our);
    wait_until("Apache's is the master", || {
        mqadmin(&services, APACHE_5, "clusterList").contains(" 0 10.0.0.3:10911")
    });
    our = start(Kind::Ours, &ours);
    load.await_more(600);

    java.stop();
    let replacement = start(Kind::Ours, &javas);
    load.await_more(600);
    let (history, dirs) = (load.finish(), [javas.path("store"), ours.path("store")]);
    assert_same_logs(&[&dirs[0], &dirs[1]]);
    [our, replacement].into_iter().for_each(Server::stop);
    dirs.iter().for_each(|dir| history.check(&[("broker-a", dir)]));
}
