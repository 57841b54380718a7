//! `mqadmin` against our broker, and against Apache's, to show that the right thing is expected.

use crate::clients::{SETTINGS, java, with_a_second_try};
use crate::jvm::{APACHE_5, CLIENTS_4, Peer};
use crate::network::Host;
use crate::servers::{Kind, mqadmin, single, wait_until};

fn commands(kind: Kind, peer: Peer) {
    let host = Host::alone();
    let _servers = single(kind, &host, SETTINGS);
    let says = |arguments: &str, parts: &[&str]| {
        let output = mqadmin(&host, peer, arguments);
        assert!(
            parts.iter().all(|part| output.contains(part)) && !output.contains("Exception"),
            "{arguments}: {output}"
        );
        output
    };
    // The sum of a column, over the rows about the topic's queues.
    let total = |output: String, row_start: &str, column: usize| -> u64 {
        let rows = output.lines().filter(|line| line.starts_with(row_start));
        rows.map(|row| row.split(' ').nth(column).unwrap().parse::<u64>().unwrap())
            .sum()
    };
    says("clusterList", &["DefaultCluster broker-a 0 127.0.0.1:10911 V5_"]);
    says("brokerStatus -b 127.0.0.1:10911", &["commitLogMaxOffset", "putTps"]);
    says("updateTopic -c DefaultCluster -t relay -r 3 -w 3", &["success"]);
    java(&host, kind, APACHE_5, &[], "Handover.goOn Producing.lookups");
    says("topicList", &["relay\n", "%RETRY%relay\n"]);
    let status = says("topicStatus -t relay", &["broker-a 2 0"]);
    assert_eq!(total(status, "broker-a", 3), 20);
    let lag = || total(says("consumerProgress -g relay", &["Diff Total"]), "relay broker-a", 5);
    assert_eq!(lag(), 10);
    says("resetOffsetByTime -g relay -t relay -s 1", &["broker-a"]);
    assert_eq!(lag(), 20);

    let found = says("queryMsgByKey -t lookups -k order-7", &["#Message ID"]);
    assert_eq!(
        found
            .lines()
            .filter(|line| line.starts_with(|c: char| c.is_ascii_hexdigit()))
            .count(),
        1,
        "{found}"
    );
    let store = mqstore::Store::open_read_only(host.path("store"), mqstore::Config::default()).unwrap();
    let id = crate::support::read_queue(&store, "relay", 0, |record| record.message_id())[0];
    let topic = if peer == APACHE_5 { " -t relay" } else { "" };
    says(
        &format!("queryMsgById -i {id}{topic}"),
        &["Topic: relay", "Queue Offset: 0"],
    );

    says("deleteTopic -c DefaultCluster -t relay", &["success"]);
    wait_until("the topic is gone", || {
        !mqadmin(&host, peer, "topicList").contains("\nrelay\n")
    });
    assert!(mqadmin(&host, peer, "topicStatus -t relay").contains("CODE: 17"));
}

#[test]
#[ignore = "needs a JVM and root"]
fn mqadmin_5_works_with_our_broker() {
    commands(Kind::Ours, APACHE_5);
}

#[test]
#[ignore = "needs a JVM and root"]
fn mqadmin_4_works_with_our_broker() {
    commands(Kind::Ours, CLIENTS_4);
}

#[test]
#[ignore = "needs a JVM and root"]
fn mqadmin_says_the_same_of_apaches_broker() {
    with_a_second_try(|| commands(Kind::Apaches, APACHE_5));
}
