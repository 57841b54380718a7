use serde_json::{Value, json};

use crate::client::{Client, pull_fields, with};
use crate::server::Server;
use crate::support::{numbered, scratch, wait_until};

fn queue(group: &str) -> Value {
    json!({"consumerGroup": group, "topic": "t", "queueId": 0})
}

#[test]
fn a_held_pull_ends_with_the_first_message_that_passes_its_filter() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let (mut consumer, mut producer) = (server.client(), server.client());
    consumer.join("one", "g", "t", "eu || Aa");
    assert_eq!(consumer.ask(11, pull_fields("g", "t", 0, 20)).code(), 19);
    let held = consumer.start(11, pull_fields("g", "t", 0, 60_000), b"");
    wait_until("it is held", || server.metric("held_pulls") == 1.0);
    _ = ["us", "BB", "eu"].map(|tag| producer.send("t", &format!("TAGS={tag}"), tag).ok());
    let pulled = consumer.reply(held).ok();
    assert_eq!(
        (pulled.bodies(), pulled.number("nextBeginOffset")),
        (vec!["eu".to_owned()], 3)
    );

    let own_filter = with(pull_fields("g", "t", 0, 0), json!({"sysFlag": 4, "subscription": "us"}));
    assert_eq!(consumer.ask(11, own_filter).bodies(), ["us"]);
    let beyond = consumer.pull("t", 9);
    assert_eq!((beyond.code(), beyond.number("nextBeginOffset")), (21, 3));
}

#[test]
fn members_hear_at_once_when_one_comes_or_goes() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let (mut one, mut other) = (server.client(), server.client());
    let members_after_notice = |client: &mut Client| {
        assert_eq!(client.notice(40).text("consumerGroup"), "g");
        client.ask(38, json!({"consumerGroup": "g"})).json()["consumerIdList"].take()
    };
    one.join("one", "g", "t", "*");
    assert_eq!(members_after_notice(&mut one), json!(["one"]));
    // As a C++ client says it.
    let consumer = json!({"groupName": "g", "consumeType": 1, "messageModel": 1, "subscriptionDataSet": [{"topic": "t", "subVersion": "7"}]});
    other
        .ask_with(
            34,
            json!({}),
            json!({"clientID": "other", "consumerDataSet": [consumer]}).to_string(),
        )
        .ok();
    assert_eq!(members_after_notice(&mut one), json!(["one", "other"]));
    drop(other);
    assert_eq!(members_after_notice(&mut one), json!(["one"]));
    one.ask(35, json!({"clientID": "one", "consumerGroup": "g"})).ok();
    one.ask(203, json!({"consumerGroup": "g"})).fails(206, "not online");
}

#[test]
fn a_queue_is_locked_for_one_member_at_a_time() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    let mut ask = |code, client_id: &str| {
        let queues = json!([{"brokerName": "broker-a", "queueId": 0, "topic": "t"}]);
        let reply = client.ask_with(
            code,
            json!({}),
            json!({"consumerGroup": "g", "clientId": client_id, "mqSet": queues}).to_string(),
        );
        reply.code() == 0 && (code == 42 || reply.json()["lockOKMQSet"] == queues)
    };
    assert!(ask(41, "one") && ask(41, "one") && !ask(41, "other"));
    assert!(ask(42, "other") && !ask(41, "other"));
    assert!(ask(42, "one") && ask(41, "other"));
}

#[test]
fn offsets_outlive_the_broker_and_a_reset_reaches_a_running_consumer() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    numbered(0..5)
        .iter()
        .for_each(|body| drop(client.send("t", "", body).ok()));
    assert_eq!(client.ask(14, queue("g")).number("offset"), 0);
    client
        .ask(15, with(queue("g"), json!({"commitOffset": 6})))
        .fails(1, "beyond");
    client
        .ask(
            11,
            with(pull_fields("g", "t", 3, 0), json!({"sysFlag": 1, "commitOffset": 3})),
        )
        .ok();
    drop(client);
    server.stop();

    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    assert_eq!(
        (
            client.ask(14, queue("g")).number("offset"),
            server.metric(r#"consumer_lag_messages{group="g",topic="t"}"#)
        ),
        (3, 2.0)
    );
    client.join("one", "g", "t", "*");
    let held = client.start(11, pull_fields("g", "t", 5, 60_000), b"");
    server
        .client()
        .ask(
            222,
            json!({"topic": "t", "group": "g", "timestamp": 0, "isForce": true}),
        )
        .ok();
    let moved = client.reply(held);
    assert_eq!(
        (
            moved.code(),
            moved.number("nextBeginOffset"),
            client.ask(14, queue("g")).number("offset")
        ),
        (21, 0, 0)
    );
}

#[test]
fn a_new_group_starts_where_it_chooses_once_the_first_message_is_old() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set maxMappedBytes=4096");
    let mut client = server.client();
    numbered(0..100)
        .iter()
        .for_each(|body| drop(client.send("t", "", body).ok()));
    client.ask(14, queue("g")).fails(22, "no offset");
    assert_eq!(client.pull("t", 0).bodies(), numbered(0..100));
}

#[test]
fn a_message_that_is_sent_back_returns_and_in_the_end_is_a_dead_letter() {
    let dir = scratch();
    std::fs::write(dir.path().join("conf"), "messageDelayLevel=10ms").unwrap();
    let server = Server::start(dir.path(), "-c conf");
    let mut client = server.client();
    let sent = client.send("t", "KEYS=k", "poison").ok();
    let mut log_offset = sent.log_offset();
    for (topic, at) in [("%RETRY%g", 0), ("%RETRY%g", 1), ("%DLQ%g", 0)] {
        client
            .ask(
                36,
                json!({"group": "g", "offset": log_offset, "delayLevel": 0, "maxReconsumeTimes": 2}),
            )
            .ok();
        let copy = client.await_messages(topic, at + 1).remove(at);
        let kept = ["RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "KEYS"].map(|name| copy.properties[name].as_str());
        assert_eq!((kept, copy.body.as_str()), (["t", sent.text("msgId"), "k"], "poison"));
        assert_eq!(copy.reconsume_times, if topic == "%DLQ%g" { 3 } else { at as u64 + 1 });
        log_offset = copy.log_offset;
    }
    assert_eq!(server.metric("dead_letters_total"), 1.0);
    client
        .ask(36, json!({"group": "g", "offset": 1}))
        .fails(1, "no message is kept");
}

#[test]
fn records_that_are_not_in_the_page_cache_are_served_too() {
    let dir = crate::support::scratch_on_disk();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    let bodies: Vec<_> = (0..20).map(|n| n.to_string().repeat(300_000 / (1 + n / 10))).collect();
    bodies.iter().for_each(|body| drop(client.send("t", "", body).ok()));
    drop(client);
    server.stop();
    let server = Server::start(dir.path(), "");
    #[cfg(target_os = "linux")]
    {
        let file = std::fs::File::open(crate::support::log_place(&dir.path().join("store"), 0).0).unwrap();
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&file);
        assert_eq!(
            // SAFETY: the call has no preconditions.
            unsafe { libc::posix_fadvise(descriptor, 0, 0, libc::POSIX_FADV_DONTNEED) },
            0
        );
    }
    let (mut client, mut pulled) = (server.client(), Vec::new());
    while pulled.len() < bodies.len() {
        pulled.extend(client.pull("t", pulled.len() as u64).ok().bodies());
    }
    assert!(pulled == bodies);
}
