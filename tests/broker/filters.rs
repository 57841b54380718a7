//! SQL92 filters in pulls and pops. The grammar has its tests beside the parser.

use serde_json::json;

use crate::client::{Client, Frame, pull_fields, with};
use crate::popping::pop_fields;
use crate::server::Server;
use crate::support::{scratch, wait_until};

const CHECK_CLIENT_CONFIG: i64 = 46;

fn subscribe(client: &mut Client, expression: &str) {
    let subscription = json!({"topic": "t", "subString": expression, "expressionType": "SQL92", "subVersion": 1});
    let consumer = json!({"groupName": "g", "subscriptionDataSet": [subscription]});
    let heartbeat = json!({"clientID": "one", "consumerDataSet": [consumer]});
    client.ask_with(34, json!({}), heartbeat.to_string()).ok();
}

fn check(client: &mut Client, expression: &str) -> Frame {
    let subscription = json!({"topic": "t", "subString": expression, "expressionType": "SQL92"});
    let body = json!({"clientId": "one", "group": "g", "subscriptionData": subscription});
    client.ask_with(CHECK_CLIENT_CONFIG, json!({}), body.to_string())
}

#[test]
fn a_held_pull_and_a_pop_get_only_what_matches() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let [mut consumer, mut producer] = [server.client(), server.client()];
    let pull = with(pull_fields("g", "t", 0, 60_000), json!({"expressionType": "SQL92"}));
    // The client cannot apply the filter itself, so a pull before its heartbeat must not be served.
    assert_eq!(consumer.ask(11, pull.clone()).code(), 24);
    subscribe(&mut consumer, "price > 9 AND TAGS = 'eu'");
    let held = consumer.start(11, pull, b"");
    wait_until("it is held", || server.metric("held_pulls") == 1.0);
    for properties in ["TAGS=eu", "TAGS=eu;price=cheap", "TAGS=us;price=10", "TAGS=eu;price=10"] {
        producer.send("t", properties, properties).ok();
    }
    let pulled = consumer.reply(held).ok();
    assert_eq!(pulled.bodies(), ["TAGS=eu;price=10"]);
    assert_eq!(pulled.number("nextBeginOffset"), 4);

    let pop = with(
        pop_fields("poppers", "t", 20_000),
        json!({"expType": "SQL92", "exp": "price IS NULL"}),
    );
    assert_eq!(consumer.ask(200_050, pop).bodies(), ["TAGS=eu"]);
}

#[test]
fn a_match_behind_many_others_is_found() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let mut client = server.client();
    for _ in 0..5 {
        client.send("t", "", &"x".repeat(900_000)).ok();
    }
    client.send("t", "rare=1", "found").ok();
    let pop = with(
        pop_fields("g", "t", 20_000),
        json!({"expType": "SQL92", "exp": "rare = 1"}),
    );
    assert_eq!(client.ask(200_050, pop).bodies(), ["found"]);
}

#[test]
fn a_bad_expression_stops_its_consumer_and_a_useless_one_is_logged() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    check(&mut client, "a != 1").fails(23, "<>");
    check(&mut client, "name LIKE 'a%'").ok();
    subscribe(&mut client, "name LIKE 'a%'");
    wait_until("it is logged", || server.errors().contains("can never match"));
}
