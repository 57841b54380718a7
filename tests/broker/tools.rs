//! The requests of RocketMQ's Dashboard, of its exporter and of `mqadmin`, and the metrics of topics and groups.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::client::{Client, frame, pull_fields, with};
use crate::command::run;
use crate::server::{Server, own_host};
use crate::support::{scratch, wait_until};

/// Sends three messages to "orders", of which the group "readers" pulls all and commits one.
fn make_traffic(broker: &Server) -> Client {
    let mut client = broker.client();
    client.join("member", "readers", "orders", "*");
    for body in ["a", "b", "c"] {
        client.send("orders", "", body).ok();
    }
    wait_until("the messages are in their queue", || client.queue_end("orders") == 3);
    assert_eq!(client.pull("orders", 0).bodies(), ["a", "b", "c"]);
    let commit = json!({"consumerGroup": "readers", "topic": "orders", "queueId": 0, "commitOffset": 1});
    client.ask(15, commit).ok();
    client
}

fn settings_of(broker: &Server) -> String {
    String::from_utf8(broker.client().ask(26, json!({})).ok().body).unwrap()
}

#[test]
fn the_figures_that_tools_read_are_true() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "");
    let mut client = make_traffic(&broker);

    let figures = client.ask(28, json!({})).ok().json()["table"].take();
    assert_eq!(figures["msgPutTotalTodayNow"], "3");
    assert_eq!(figures["msgGetTotalTodayNow"], "3");
    for name in [
        "putTps",
        "getTotalTps",
        "getFoundTps",
        "getMissTps",
        "getTransferredTps",
    ] {
        let rates = figures[name].as_str().unwrap().split(' ');
        assert_eq!(rates.filter(|rate| rate.parse::<f64>().is_ok()).count(), 3, "{name}");
    }
    for (name, key) in [("TOPIC_PUT_NUMS", "orders"), ("GROUP_GET_NUMS", "orders@readers")] {
        let windows = client.ask(315, json!({"statsName": name, "statsKey": key})).ok().json();
        assert_eq!(windows["statsDay"]["sum"], 3, "{name}");
    }
    let system_topics = client.ask(305, json!({})).ok().json()["topicList"].to_string();
    assert!(system_topics.contains("DefaultCluster") && !system_topics.contains("orders"));
    let of_name_server = client.ask(304, json!({})).ok().json();
    assert_eq!(of_name_server["topicList"], json!(["DefaultCluster", "broker-a"]));
}

#[test]
fn tools_find_the_producers() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "");
    let mut producer = broker.client();
    let heartbeat = json!({"clientID": "till-1", "producerDataSet": [{"groupName": "tills"}]});
    producer.ask_with(34, json!({}), heartbeat.to_string()).ok();

    let mut tool = broker.client();
    let of_group = tool.ask(204, json!({"producerGroup": "tills"})).ok().json();
    assert_eq!(of_group["connectionSet"][0]["clientId"], "till-1");
    assert_eq!(
        tool.ask(328, json!({})).ok().json()["data"]["tills"][0]["clientId"],
        "till-1"
    );
    tool.ask(204, json!({"producerGroup": "others"})).fails(1, "not exist");
}

#[test]
fn a_call_to_a_consumer_gets_its_answer_or_fails_when_it_leaves() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "");
    let mut consumer = broker.client();
    consumer.join("member", "readers", "orders", "*");
    let mut tool = broker.client();
    let message_id = tool.send("orders", "", "again").ok().text("msgId").to_owned();
    tool.await_bodies("orders", 1);
    let member = json!({"consumerGroup": "readers", "clientId": "member", "msgId": message_id});
    // The notice of the group's new member may come at any time.
    let next_call = |consumer: &mut Client, code| {
        let mut frames = std::iter::from_fn(|| consumer.read());
        frames.find(|frame| frame.code() == code).unwrap()
    };

    for (code, bodies) in [(307, vec![]), (309, vec!["again"])] {
        let asked = tool.start(code, member.clone(), b"");
        let call = next_call(&mut consumer, code);
        assert_eq!(call.bodies(), bodies);
        let answer = frame(
            &json!({"code": 0, "flag": 1, "opaque": call.header["opaque"]}),
            b"its answer",
        );
        std::io::Write::write_all(&mut consumer.socket, &answer).unwrap();
        assert_eq!(tool.reply(asked).ok().body, b"its answer");
    }

    let asked = tool.start(307, member.clone(), b"");
    next_call(&mut consumer, 307);
    drop(consumer);
    assert_ne!(tool.reply(asked).code(), 0);
    tool.ask(307, with(member, json!({"clientId": "stranger"})))
        .fails(1, "not online");
}

#[test]
fn a_broadcasting_group_that_has_pulled_everything_has_no_lag() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "--topic t:1");
    let mut client = broker.client();
    let subscription = json!({"topic": "t", "subString": "*", "expressionType": "TAG", "subVersion": 1});
    let consumer = json!({"groupName": "all", "messageModel": "BROADCASTING", "subscriptionDataSet": [subscription]});
    client
        .ask_with(
            34,
            json!({}),
            json!({"clientID": "c", "consumerDataSet": [consumer]}).to_string(),
        )
        .ok();
    client.send("t", "", "m").ok();
    client.ask(11, pull_fields("all", "t", 0, 30_000)).ok();

    let progress = client.ask(208, json!({"consumerGroup": "all"})).ok().json();
    assert_eq!(progress["offsetTable"], json!({}));
    assert_eq!(broker.metric(r#"online_consumers{group="all"}"#), 1.0);
    assert!(!broker.http_get("/metrics").contains(r#"lag_messages{group="all""#));
}

#[test]
fn a_changed_setting_holds_at_once_and_until_its_configured_value_changes() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "");
    let mut client = broker.client();
    for (change, words) in [
        (
            "traceOn=false\nlistenPort=1",
            "listenPort cannot be changed while the broker runs",
        ),
        ("traceOn=false\ndefaultTopicQueueNums=many", "defaultTopicQueueNums"),
        ("traceOn", "is not name=value"),
    ] {
        let refusal = client.ask_with(25, json!({}), change);
        assert!(
            refusal.code() != 0 && refusal.header["remark"].to_string().contains(words),
            "{refusal:?}"
        );
    }
    assert!(settings_of(&broker).contains("traceOn=true\n"));

    client
        .ask_with(25, json!({}), "defaultTopicQueueNums=2\r\ntraceOn=false\r\n")
        .ok();
    assert_eq!(client.send("t", "", "m").ok().text("TRACE_ON"), "false");
    assert_eq!(client.route("t")["writeQueueNums"], 2);
    drop(broker);

    for (args, queues) in [("", 2), ("--set defaultTopicQueueNums=3", 3), ("", 4)] {
        let settings = settings_of(&Server::start(dir.path(), args));
        assert!(
            settings.contains(&format!("defaultTopicQueueNums={queues}\n")),
            "{settings}"
        );
        assert!(settings.contains("traceOn=false\n"), "{settings}");
    }
    let report = run(dir.path(), "check store --json").ok().json().remove(0).to_string();
    assert!(report.contains("traceOn is false"), "{report}");
    let with_the_default = Server::start(dir.path(), "--set traceOn=true");
    assert!(settings_of(&with_the_default).contains("traceOn=true\n"));
}

#[test]
fn a_lone_broker_keeps_the_key_values_of_a_name_server() {
    let dir = scratch();
    let entry = json!({"namespace": "ORDER_TOPIC_CONFIG", "key": "t"});
    let broker = Server::start(dir.path(), "");
    broker.client().ask(102, entry.clone()).ok();
    broker
        .client()
        .ask(100, with(entry.clone(), json!({"value": "broker-a:2"})))
        .ok();
    drop(broker);

    let broker = Server::start(dir.path(), "");
    let mut client = broker.client();
    assert_eq!(client.ask(101, entry.clone()).ok().text("value"), "broker-a:2");
    client.ask(102, entry.clone()).ok();
    client.ask(101, entry).fails(22, "no such entry");
}

#[test]
fn a_lone_broker_serves_the_vip_port_and_does_without_it_if_it_is_taken() {
    let host = own_host(2);
    let start = || {
        let vip = TcpListener::bind((host, 0)).unwrap();
        let port = vip.local_addr().unwrap().port() + 2;
        let is_free = TcpListener::bind((host, port)).is_ok();
        is_free.then_some((vip, format!("--listen {host}:{port} --route-listen off")))
    };
    let (vip, args) = std::iter::repeat_with(start).flatten().next().unwrap();
    let dir = scratch();
    let broker = Server::of(Server::command(dir.path(), &args));
    broker.client().send("t", "", "m").ok();
    assert!(broker.errors().contains("VIP channel"), "{}", broker.errors());
    broker.stop();

    let vip_address = vip.local_addr().unwrap().to_string();
    drop(vip);
    let _broker = Server::of(Server::command(dir.path(), &args));
    assert_eq!(Client::to(&vip_address).await_bodies("t", 1), ["m"]);
}

#[test]
fn metrics_show_each_topic_and_group_up_to_a_cap() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "--set maxMetricSeries=1");
    let mut client = make_traffic(&broker);
    let failed = client.send("quiet", "", "m").ok().log_offset();
    client.await_bodies("quiet", 1);
    client
        .ask(36, json!({"group": "readers", "offset": failed, "delayLevel": -1}))
        .ok();
    client.await_bodies("%DLQ%readers", 1);

    let expected: Value = json!({
        r#"topic_received_messages_total{topic="orders"}"#: 3,
        r#"group_delivered_messages_total{group="readers",topic="orders"}"#: 3,
        r#"consumer_lag_messages{group="readers",topic="orders"}"#: 2,
        r#"online_consumers{group="readers"}"#: 1,
        r#"dead_letter_messages{group="readers"}"#: 1,
    });
    for (sample, value) in expected.as_object().unwrap() {
        assert_eq!(broker.metric(sample), value.as_f64().unwrap(), "{sample}");
    }
    wait_until("the lag has an age", || {
        broker.metric(r#"consumer_lag_seconds{group="readers",topic="orders"}"#) >= 1.0
    });
    let page = broker.http_get("/metrics");
    assert!(
        !page.contains("quiet") && broker.metric("omitted_series") >= 2.0,
        "{page}"
    );
    assert!(page.contains(r#"_bucket{le="+Inf"}"#), "{page}");
}

#[test]
fn cloning_offsets_skips_the_queues_that_a_topic_has_lost() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "");
    let mut client = make_traffic(&broker);
    let last_queue = json!({"consumerGroup": "readers", "topic": "orders", "queueId": 3, "commitOffset": 0});
    client.ask(15, last_queue).ok();
    client
        .ask(
            17,
            json!({"topic": "orders", "readQueueNums": 1, "writeQueueNums": 1, "perm": 6}),
        )
        .ok();

    client
        .ask(
            314,
            json!({"srcGroup": "readers", "destGroup": "copy", "topic": "orders"}),
        )
        .ok();
    let copied = client.ask(14, json!({"consumerGroup": "copy", "topic": "orders", "queueId": 0}));
    assert_eq!(copied.ok().number("offset"), 1);
}

#[test]
fn the_brokers_own_groups_are_no_consumers_to_tools() {
    let dir = scratch();
    let broker = Server::start(dir.path(), "--set messageDelayLevel=1ms");
    let mut client = broker.client();
    client.send("t", "DELAY=1", "m").ok();
    client.await_bodies("t", 1);
    let groups = client.ask(300, json!({"topic": "SCHEDULE_TOPIC_XXXX"})).ok().json();
    assert_eq!(groups["groupList"], json!([]));
}
