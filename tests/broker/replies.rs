//! Request-reply.

use std::io::Write;

use serde_json::json;

use crate::client::{frame, send_fields};
use crate::server::Server;
use crate::support::scratch;

const SEND_REPLY_MESSAGE_V2: i64 = 325;
const PUSH_REPLY_MESSAGE_TO_CLIENT: i64 = 326;
const REPLY_TOPIC: &str = "DefaultCluster_REPLY_TOPIC";

#[test]
fn a_reply_goes_to_the_producer_that_waits_and_is_stored() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1 --set autoCreateTopicEnable=false");
    let [mut producer, mut consumer] = [server.client(), server.client()];
    let heartbeat = json!({"clientID": "asker", "producerDataSet": [{"groupName": "p"}]});
    producer.ask_with(34, json!({}), heartbeat.to_string()).ok();
    producer
        .send("t", "REPLY_TO_CLIENT=asker;CORRELATION_ID=7", "question")
        .ok();
    assert_eq!(
        consumer.await_messages("t", 1)[0].properties["CLUSTER"],
        "DefaultCluster"
    );

    let reply_to = |client_id| send_fields(REPLY_TOPIC, &format!("REPLY_TO_CLIENT={client_id};CORRELATION_ID=7"));
    let replying = consumer.start(SEND_REPLY_MESSAGE_V2, reply_to("asker"), b"answer");
    let pushed = producer.read().unwrap();
    assert_eq!(
        (pushed.code(), pushed.body.as_slice()),
        (PUSH_REPLY_MESSAGE_TO_CLIENT, &b"answer"[..])
    );
    assert!(pushed.text("properties").contains("CORRELATION_ID\u{1}7"));
    let taken = json!({"code": 0, "flag": 1, "opaque": pushed.header["opaque"]});
    producer.socket.write_all(&frame(&taken, b"")).unwrap();
    consumer.reply(replying).ok();

    let too_late = consumer.ask_with(SEND_REPLY_MESSAGE_V2, reply_to("gone"), "late");
    too_late.fails(1, "not connected");
    assert_eq!(consumer.await_bodies(REPLY_TOPIC, 2), ["answer", "late"]);
}
