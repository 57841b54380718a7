//! POP on Remoting. The interop suite runs Java's POP consumer, and passes a directory to and from Apache's broker.

use base64::prelude::{BASE64_STANDARD, Engine};
use mqstore::{Message, Store};
use serde_json::{Value, json};

use crate::client::{Client, Frame, with};
use crate::server::Server;
use crate::support::{scratch, wait_until};

const POP_MESSAGE: i64 = 200_050;
const ACK_MESSAGE: i64 = 200_051;
const CHANGE_MESSAGE_INVISIBLETIME: i64 = 200_053;
const BATCH_ACK_MESSAGE: i64 = 200_151;
const QUERY_ASSIGNMENT: i64 = 400;
const SET_MESSAGE_REQUEST_MODE: i64 = 401;
const POLLING_TIMEOUT: i64 = 210;

pub fn pop_fields(group: &str, topic: &str, poll_ms: u64) -> Value {
    json!({"consumerGroup": group, "topic": topic, "queueId": -1, "maxMsgNums": 32, "invisibleTime": 60_000, "pollTime": poll_ms})
}

fn handle_fields(popped: &Frame, offset: u64) -> Value {
    let extra_info = format!("0 {} 60000 0 0 broker-a 0 {offset}", popped.text("popTime"));
    json!({"consumerGroup": "g", "topic": "t", "queueId": 0, "offset": offset, "extraInfo": extra_info})
}

fn release(client: &mut Client, popped: &Frame, offset: u64) -> Frame {
    let fields = with(handle_fields(popped, offset), json!({"invisibleTime": 0}));
    client.ask(CHANGE_MESSAGE_INVISIBLETIME, fields)
}

#[test]
fn only_what_is_not_acknowledged_comes_again_and_counts_as_a_retry() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let mut client = server.client();
    client
        .send_batch("t", "", &["a", "b", "c", "d"].map(str::to_owned))
        .ok();
    let popped = client.ask(POP_MESSAGE, pop_fields("g", "t", 20_000)).ok();
    assert_eq!(popped.text("msgOffsetInfo"), "0 0 0,1,2,3");
    client.ask(ACK_MESSAGE, handle_fields(&popped, 0)).ok();
    let b_and_d = BASE64_STANDARD.encode([0b1010]);
    let batch = json!({"c": "g", "t": "t", "q": 0, "so": 0, "pt": popped.number("popTime"), "b": b_and_d});
    let body = json!({"acks": [batch]}).to_string();
    client.ask_with(BATCH_ACK_MESSAGE, json!({}), body).ok();
    drop(server);

    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    assert_eq!(client.ask(POP_MESSAGE, pop_fields("g", "t", 0)).code(), POLLING_TIMEOUT);
    assert_eq!(
        [0, 1, 2, 3].map(|offset| release(&mut client, &popped, offset).code()),
        [208, 208, 0, 208]
    );
    let again = client.ask(POP_MESSAGE, pop_fields("g", "t", 20_000)).ok().records();
    assert!(
        again.len() == 1 && again[0].body == "c" && again[0].reconsume_times == 1,
        "{again:?}"
    );
}

#[test]
fn a_held_pop_ends_when_its_topic_is_deleted_and_a_new_topic_starts_afresh() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let mut client = server.client();
    client.send("t", "", "old").ok();
    let popped = client.ask(POP_MESSAGE, pop_fields("g", "t", 20_000)).ok();
    let held = client.start(POP_MESSAGE, pop_fields("g", "t", 20_000), b"");
    wait_until("it is held", || server.metric("held_pulls") == 1.0);
    client.delete_topic("t");
    client.set_topic("t", 1);
    client.send("t", "", "new").ok();
    assert_eq!(client.reply(held).ok().bodies(), ["new"]);
    assert_eq!(release(&mut client, &popped, 0).code(), 208);
}

#[test]
fn the_consume_mode_decides_the_assignment_and_survives_a_kill() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:3");
    let assigned = |client: &mut Client, id: &str| {
        let query = json!({"topic": "t", "consumerGroup": "g", "clientId": id}).to_string();
        let mut answer = client.ask_with(QUERY_ASSIGNMENT, json!({}), query).ok().json();
        let describe = |row: &Value| format!("{} {}", row["mode"].as_str().unwrap(), row["messageQueue"]["queueId"]);
        let rows = answer["messageQueueAssignments"].take();
        Vec::from_iter(rows.as_array().unwrap().iter().map(describe))
    };
    let [mut first, mut second] = [server.client(), server.client()];
    first.join("a", "g", "t", "*");
    second.join("b", "g", "t", "*");
    assert_eq!(assigned(&mut first, "a"), ["PULL 0", "PULL 1"]);
    assert_eq!(assigned(&mut second, "b"), ["PULL 2"]);
    let mode = json!({"topic": "t", "consumerGroup": "g", "mode": "POP"}).to_string();
    first.ask_with(SET_MESSAGE_REQUEST_MODE, json!({}), mode).ok();
    drop(server);
    let server = Server::start(dir.path(), "");
    assert_eq!(assigned(&mut server.client(), "b"), ["POP -1"]);
}

#[test]
fn what_rocketmq_had_in_flight_comes_again_once() {
    let dir = scratch();
    let store = Store::open(dir.path().join("store"), crate::support::tiny()).unwrap();
    for body in ["acknowledged", "in flight"] {
        store.put(&Message::new("t", body)).unwrap();
    }
    store.commit_offset("g", "t", 0, 2).unwrap();
    let pop = json!({"c": "g", "t": "t", "q": 0, "pt": 1000});
    let checkpoint = with(pop.clone(), json!({"it": 5000, "so": 0, "n": 2})).to_string();
    let note = with(pop, json!({"ao": 0})).to_string();
    for (tag, body) in [("ck", checkpoint), ("ack", note)] {
        let revival = Message::new("rmq_sys_REVIVE_LOG_DefaultCluster", &body).tag(tag);
        store.put(&revival).unwrap();
    }
    store.close().unwrap();

    let args = "--set mappedFileSizeCommitLog=8192";
    let server = Server::of(crate::command::command(
        dir.path(),
        &format!("serve --json {} {args}", crate::server::ANY_PORTS),
    ));
    let mut client = server.client();
    let popped = client.ask(POP_MESSAGE, pop_fields("g", "t", 20_000)).ok();
    assert_eq!(popped.bodies(), ["in flight"]);
    client.ask(ACK_MESSAGE, handle_fields(&popped, 1)).ok();
    assert_eq!(
        client.ask(POP_MESSAGE, pop_fields("g", "t", 200)).code(),
        POLLING_TIMEOUT
    );
}
