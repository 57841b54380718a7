use std::io::Write;

use serde_json::json;

use crate::client::{Client, frame, send_fields, with};
use crate::command::run;
use crate::server::Server;
use crate::support::{numbered, scratch, wait_until};

pub fn set_topic(client: &mut Client, topic: &str, queues: u32, perm: u8) -> crate::client::Frame {
    client.ask(
        17,
        json!({"topic": topic, "readQueueNums": queues, "writeQueueNums": queues, "perm": perm}),
    )
}

#[test]
fn a_topic_is_created_by_its_first_messages_which_keep_their_order() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    let route = Client::to(server.facts["route_listen"].as_str().unwrap())
        .ask(105, json!({"topic": "new"}))
        .ok()
        .json();
    assert_eq!(
        (
            &route["brokerDatas"][0]["brokerAddrs"]["0"],
            &route["queueDatas"][0]["writeQueueNums"]
        ),
        (&server.facts["listen"], &json!(4))
    );
    client.ask(202, json!({"topic": "new"})).fails(17, "does not exist");

    let sends: Vec<_> = numbered(0..50)
        .iter()
        .map(|body| client.start(310, send_fields("new", "TAGS=eu"), body.as_bytes()))
        .collect();
    assert!(
        sends
            .into_iter()
            .map(|opaque| client.reply(opaque).ok().number("queueOffset"))
            .eq(0..50)
    );
    assert_eq!(client.pull("new", 0).bodies(), numbered(0..50));
    drop(server);
    assert_eq!(
        run(dir.path(), "topic store list --json").ok().column("queues"),
        json!([4])
    );
}

#[test]
fn a_batch_gets_an_id_for_each_message_and_a_malformed_one_stores_nothing() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    let item = |body: &str| {
        [
            &[0; 16][..],
            &(body.len() as u32).to_be_bytes(),
            body.as_bytes(),
            b"\0\x06KEYS\x01k",
        ]
        .concat()
    };
    // As a C++ client sends it.
    let fields = with(send_fields("t", ""), json!({"m": 1, "e": 0, "g": 5}));
    let batch = [item("m0"), item("m1")].concat();
    client
        .ask_with(310, fields.clone(), &batch[..batch.len() - 1])
        .fails(13, "message 1 of the batch");
    client
        .ask_with(310, fields.clone(), "")
        .fails(13, "message 0 of the batch");
    assert_eq!(
        client
            .ask_with(310, fields, batch)
            .ok()
            .text("msgId")
            .split(',')
            .count(),
        2
    );
    let query = json!({"topic": "t", "key": "k", "maxNum": 9, "beginTimestamp": 0, "endTimestamp": i64::MAX});
    assert_eq!(client.ask(12, query).ok().bodies(), numbered(0..2));
}

#[test]
fn a_one_way_send_is_stored_even_if_its_client_leaves_at_once() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--flush sync");
    server
        .client()
        .socket
        .write_all(&frame(
            &json!({"code": 310, "flag": 2, "extFields": send_fields("t", "")}),
            b"m0",
        ))
        .unwrap();
    assert_eq!(server.client().await_messages("t", 1)[0].body, "m0");
}

#[test]
fn a_send_that_breaks_a_rule_is_refused_with_the_cause() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set maxMessageSize=1000 --set maxAutoCreated=4");
    let mut client = server.client();
    client.send("../up", "", "m").fails(29, "only a-z");
    client
        .send("SCHEDULE_TOPIC_XXXX", "", "m")
        .fails(16, "the broker's own");
    client.send("t", "", &"x".repeat(1001)).fails(13, "maxMessageSize");
    client
        .send("t", "DELAY=soon", "m")
        .fails(13, "DELAY cannot be \"soon\"");
    client
        .send("t", "TIMER_DELAY_SEC=999999", "m")
        .fails(13, "timerMaxDelaySec");
    client.send("t", "TRAN_MSG=true", "m").fails(13, "PGROUP");
    client
        .ask_with(310, with(send_fields("t", ""), json!({"e": 4})), "m")
        .fails(29, "no queue 4");
    client.ask_with(310, json!({"b": "t"}), "m").fails(1, "has no g");
    assert_eq!(client.ask(206, json!({})).json(), json!({"topicList": ["TBW102"]}));

    set_topic(&mut client, "closed", 1, 4).ok();
    client.send("closed", "", "m").fails(16, "perm");
    set_topic(&mut client, "closed", 1, 2).ok();
    client.pull("closed", 0).fails(16, "perm");
    _ = ["one", "two"].map(|topic| client.send(topic, "", "m").ok());
    client.send("three", "", "m").fails(17, "maxAutoCreated");
}

#[test]
fn without_automatic_creation_only_named_topics_and_groups_exist() {
    let dir = scratch();
    let server = Server::start(
        dir.path(),
        "--set autoCreateTopicEnable=false --set autoCreateSubscriptionGroup=false --topic t:2",
    );
    let mut client = server.client();
    for topic in ["other", "TBW102"] {
        client.ask(105, json!({"topic": topic})).fails(17, "does not exist");
    }
    client.send("other", "", "m").fails(17, "autoCreateTopicEnable");
    client.send("t", "", "m").ok();
    client.pull("t", 0).fails(26, "autoCreateSubscriptionGroup");
    client
        .ask_with(
            200,
            json!({}),
            json!({"groupName": "readers", "consumeEnable": false}).to_string(),
        )
        .ok();
    client.pull("t", 0).fails(16, "consumeEnable");
    client
        .ask_with(200, json!({}), json!({"groupName": "readers"}).to_string())
        .ok();
    assert_eq!(client.pull("t", 0).bodies(), ["m"]);
}

#[test]
fn a_deleted_topic_has_no_route_until_a_message_creates_it_again() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    client.send("t", "", "old").ok();
    client.ask(215, json!({"topic": "t"})).ok();
    client.ask(105, json!({"topic": "t"})).fails(17, "does not exist");
    client.send("t", "", "new").ok();
    client.ask(105, json!({"topic": "t"})).ok();
    assert_eq!(client.await_messages("t", 1)[0].body, "new");
}

#[test]
fn a_client_cannot_set_the_stores_deduplication_id() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set maxDedupIds=1");
    let mut client = server.client();
    for id in ["a", "a", "b"] {
        client.send("t", &format!("MQS_DEDUP_ID={id};kept=yes"), id).ok();
    }
    let records = client.await_messages("t", 3);
    assert_eq!(records.len(), 3);
    for record in records {
        assert!(record.properties.contains_key("kept") && !record.properties.contains_key("MQS_DEDUP_ID"));
    }
}

#[test]
fn sends_that_arrive_together_keep_their_order_and_each_gets_its_own_answer() {
    for flush in ["async", "sync"] {
        let dir = scratch();
        let server = Server::start(dir.path(), &format!("--flush {flush} --set maxMessageSize=1000"));
        let mut client = server.client();
        set_topic(&mut client, "t", 2, 6).ok();
        set_topic(&mut client, "read-only", 2, 4).ok();
        let plain = || send_fields("t", "TAGS=eu;UNIQ_KEY=1");
        let too_long = "x".repeat(1001);
        let sends = [
            (plain(), "a", Ok((0, 0))),
            (with(plain(), json!({"e": "1"})), "other queue", Ok((1, 0))),
            (plain(), &too_long, Err(13)),
            (plain(), "b", Ok((0, 1))),
            (with(plain(), json!({"e": "2"})), "no such queue", Err(29)),
            (send_fields("t", "quote=\""), "c", Ok((0, 2))),
            (plain(), "d", Ok((0, 3))),
            (send_fields("read-only", ""), "forbidden", Err(16)),
            (plain(), "e", Ok((0, 4))),
            (plain(), "f", Ok((0, 5))),
        ];
        let encode =
            |(fields, body, _): &(serde_json::Value, &str, _)| client.encode(310, fields.clone(), body.as_bytes());
        let frames: Vec<u8> = sends.iter().flat_map(encode).collect();
        client.socket.write_all(&frames).unwrap();

        let first_opaque = 3;
        for (opaque, (_, body, expected)) in (first_opaque..).zip(&sends) {
            let reply = client.reply(opaque);
            let outcome = match reply.code() {
                0 => Ok((reply.number("queueId"), reply.number("queueOffset"))),
                code => Err(code),
            };
            assert_eq!(outcome, *expected, "{body:.20}");
        }
        assert_eq!(client.pull("t", 0).bodies(), ["a", "b", "c", "d", "e", "f"]);
    }
}

#[test]
fn a_burst_of_sends_of_any_sizes_is_stored_whole_and_gives_its_memory_back() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set stalledClientTimeout=4s");
    let mut client = server.client();
    set_topic(&mut client, "t", 1, 6).ok();
    let mut random = fastrand::Rng::with_seed(1);
    let mut body_of = |number: usize| {
        let is_large = number < 500 && number % 50 == 49;
        let len = random.usize(..if is_large { 300_000 } else { 2000 });
        format!("{number}{}", "x".repeat(len))
    };
    let bodies = Vec::from_iter((0..1000).map(&mut body_of));
    let encode = |body: &String| client.encode(310, send_fields("t", ""), body.as_bytes());
    let frames: Vec<u8> = bodies.iter().flat_map(encode).collect();
    let mut socket = client.socket.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| socket.write_all(&frames).unwrap());
        for offset in 0..1000 {
            assert_eq!(client.reply(2 + offset as i64).ok().number("queueOffset"), offset);
        }
    });
    wait_until("the buffer has shrunk", || server.metric("in_flight_bytes") == 0.0);
    let mut stored = Vec::new();
    while stored.len() < bodies.len() {
        stored.extend(client.pull("t", stored.len() as u64).ok().bodies());
    }
    assert!(stored == bodies);
}
