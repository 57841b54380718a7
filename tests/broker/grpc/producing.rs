use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::client::{GrpcClient, OpenCall, bodies, message, normal, receive_request};
use super::proto::{Proto, period, proto, resource};
use crate::server::Server;
use crate::support::{HOUR, scratch};

const COMMIT: u64 = 1;
const ROLL_BACK: u64 = 2;

fn delayed(topic: &str, body: &str, delay: Duration) -> Proto {
    let due_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap() + delay;
    message(topic, body, proto(11, period(due_at)).with_number(6, 3))
}

fn half(topic: &str, body: &str) -> Proto {
    message(topic, body, Proto::default().with_number(6, 4))
}

fn end_transaction(client: &GrpcClient, topic: &str, id: &str, resolution: u64) -> Proto {
    let request = proto(1, resource(topic)).with(3, id).with_number(4, resolution);
    client.call("EndTransaction", &request)
}

fn open_telemetry(client: &GrpcClient, topic: &str) -> OpenCall {
    let mut telemetry = client.open("Telemetry");
    telemetry.send(&proto(2, proto(5, proto(1, resource(topic)))));
    let settings = telemetry.response().ok().at(2);
    assert_eq!(settings.at(5).number(2), 4 << 20);
    telemetry
}

#[test]
fn either_protocol_reads_what_the_other_has_sent() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let client = server.grpc();
    let labelled = message(
        "t",
        "by gRPC",
        proto(1, "eu").with(2, "k1").with(2, "k2").with_number(6, 1),
    );
    let sent = client.send(labelled.with(2, proto(1, "colour").with(2, "red"))).ok();
    let mut remoting = server.client();
    let properties = remoting.await_messages("t", 1).remove(0).properties;
    assert_eq!(
        ["TAGS", "KEYS", "colour", "UNIQ_KEY"].map(|name| properties[name].clone()),
        ["eu", "k1 k2", "red", &sent.at(2).text(2)]
    );

    remoting.send("t", "TAGS=us;UNIQ_KEY=ABC;size=9", "by Remoting").ok();
    let received = client.take(&receive_request("g", "t"), 2).remove(1).message;
    let system = received.at(3);
    assert_eq!([system.text(1), system.text(3)], ["us", "ABC"]);
    let user_properties = Vec::from_iter(received.all(2).iter().map(|pair| [pair.text(1), pair.text(2)]));
    assert_eq!(user_properties, [["size", "9"]]);
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let client = server.grpc();
    let send = |second| client.call("SendMessage", &proto(1, normal("t", "a")).with(1, second));
    send(normal("t", "")).has_status(41302, "");
    send(normal("other", "b")).has_status(40000, "share their topic");
    send(delayed("t", "b", HOUR)).has_status(40000, "none is delayed");
    let offsets = Vec::from_iter(send(normal("t", "b")).ok().all(2).iter().map(|entry| entry.number(4)));
    assert_eq!(offsets, [0, 1]);
    assert_eq!(server.client().all_bodies("t"), ["a", "b"]);
}

#[test]
fn a_recalled_message_never_comes_even_after_a_kill() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let client = server.grpc();
    let delay = Duration::from_secs(4);
    let handles = ["recalled", "kept"].map(|body| client.send(delayed("t", body, delay)).ok().at(2).text(5));
    let recall = |client: &GrpcClient, topic, handle: &str| {
        client.call("RecallMessage", &proto(1, resource(topic)).with(2, handle))
    };
    recall(&client, "other", &handles[0]).has_status(40000, "another topic");
    recall(&client, "t", "rubbish").has_status(40000, "malformed");
    recall(&client, "t", &handles[0]).ok();
    client
        .send(delayed("t", "m", 100 * HOUR))
        .has_status(40012, "timerMaxDelaySec");
    drop(server);

    let server = Server::start(dir.path(), "");
    let client = server.grpc();
    assert_eq!(bodies(&client.take(&receive_request("g", "t"), 1)), ["kept"]);
    recall(&client, "t", &handles[1]).has_status(40000, "its time has come");
}

#[test]
fn a_producer_is_asked_about_a_transaction_that_was_open_at_a_kill() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let client = server.grpc();
    let ids = ["dropped", "open"].map(|body| client.send(half("t", body)).ok().at(2).text(3));
    end_transaction(&client, "t", &ids[0], ROLL_BACK).ok();
    end_transaction(&client, "t", "rubbish", COMMIT).has_status(40008, "");
    end_transaction(&client, "other", &ids[1], COMMIT).has_status(40008, "");
    drop(server);

    let server = Server::start(
        dir.path(),
        "--set transactionTimeOut=50 --set transactionCheckInterval=100",
    );
    let client = server.grpc();
    let check = open_telemetry(&client, "t").response().at(5);
    assert_eq!(check.at(1).text(4), "open");
    end_transaction(&client, "t", &check.text(2), COMMIT).ok();
    assert_eq!(bodies(&client.take(&receive_request("g", "t"), 1)), ["open"]);
}

#[test]
fn a_stop_ends_the_streams_that_would_last_for_ever() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let client = server.grpc();
    let mut telemetry = open_telemetry(&client, "t");
    let poll = client.start("ReceiveMessage", &super::client::waiting(receive_request("g", "t")));
    crate::support::wait_until("the receive is held", || server.metric("held_pulls") > 0.0);
    server.stop();
    assert!(poll.jobs().is_empty() && telemetry.next().is_none());
}
