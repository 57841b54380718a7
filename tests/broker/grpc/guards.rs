//! What is refused gets its status code, and costs other calls nothing.

use std::io::{Read, Write};

use super::client::{MINUTE, bodies, message, normal, receive_request};
use super::proto::{Proto, period, proto};
use crate::server::Server;
use crate::support::{HOUR, scratch, wait_until};

#[test]
fn a_bad_or_foreign_handle_settles_nothing() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let client = server.grpc();
    client.send(normal("t", "m")).ok();
    let handle = client.take(&receive_request("g", "t"), 1).remove(0).handle;
    client.take(&receive_request("other", "t"), 1);
    for bad in ["", "rubbish", &handle[..handle.len() / 2], &"9".repeat(100_000)] {
        client.ack("g", "t", bad).has_status(40013, "");
        client
            .change_invisible_time("g", "t", bad, MINUTE)
            .has_status(40013, "");
    }
    client.ack("other", "t", &handle).has_status(40013, "another group");
    client
        .ack("g", "other", &handle)
        .has_status(40013, "another group or topic");
    let too_long = client.change_invisible_time("g", "t", &handle, 13 * HOUR);
    too_long.has_status(40011, "12 hours");
    client.change_invisible_time("g", "t", &handle, MINUTE).ok();
    client.ack("g", "t", &handle).ok();
}

#[test]
fn a_bad_message_or_receive_gets_the_code_for_its_fault() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set maxMessageSize=65536");
    let client = server.grpc();
    let property = |name: &str, value: &str| normal("t", "m").with(2, proto(1, name).with(2, value));
    for (bad, code) in [
        (normal("t", vec![0; 70_000]), 41301),
        (normal("a/b", "m"), 40002),
        (message("t", "m", proto(1, "a|b")), 40004),
        (message("t", "m", proto(17, "g".repeat(99)).with_number(6, 2)), 40006),
        (property("REAL_TOPIC", "elsewhere"), 40007),
        (property("a", "b\u{2}DELAY\u{1}3"), 40007),
        (property("a", &"x".repeat(20_000)), 43101),
        (Proto(vec![0xff; 9]), 40000),
    ] {
        client.send(bad).has_status(code, "");
    }
    for (bad, code) in [
        (receive_request("a b", "t"), 40003),
        (receive_request("g", "t").with_number(4, 0), 40000),
        (receive_request("g", "t").with(5, period(13 * HOUR)), 40011),
    ] {
        client.call("ReceiveMessage", &bad).has_status(code, "");
    }
    client.send(normal("t", "good")).ok();
    assert_eq!(bodies(&client.take(&receive_request("g", "t"), 1)), ["good"]);
}

#[test]
fn a_request_is_refused_by_its_stated_length_and_one_that_stalls_in_time() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set stalledClientTimeout=2s");
    let client = server.grpc();
    for (method, len, code) in [
        ("SendMessage", u32::MAX, 41301),
        ("AckMessage", 1 << 20, 41300),
        ("SendMessage", 100, 40800),
    ] {
        let mut call = client.open(method);
        let prefix = [&[0][..], &len.to_be_bytes()].concat();
        call.requests.send_data(prefix.into(), false).unwrap();
        call.response().has_status(code, "");
    }
    assert!(client.start("PullMessage", &Proto::default()).next().is_none());
    assert_eq!(server.metric(r#"refused_requests_total{reason="not_served"}"#), 1.0);
    client.send(normal("t", "m")).ok();
}

#[test]
fn a_remoting_client_on_the_grpc_port_is_named_in_the_log() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut socket = std::net::TcpStream::connect(server.grpc_address()).unwrap();
    socket
        .write_all(&server.client().encode(105, serde_json::json!({}), b""))
        .unwrap();
    _ = socket.read_to_end(&mut Vec::new());
    wait_until("it is logged", || server.errors().contains("does not speak gRPC"));
}

#[test]
fn with_access_keys_every_call_must_be_signed() {
    let dir = scratch();
    std::fs::write(dir.path().join("keys"), "app s3cret").unwrap();
    let server = Server::start(dir.path(), "--access-keys keys");
    let mut client = server.grpc();
    let methods = "QueryRoute QueryAssignment Telemetry Heartbeat NotifyClientTermination SendMessage EndTransaction \
                   RecallMessage ReceiveMessage AckMessage ChangeInvisibleDuration ForwardMessageToDeadLetterQueue";
    for key in [None, Some(("app", "wrong")), Some(("nobody", "s3cret"))] {
        client.key = key;
        for method in methods.split(' ') {
            client.open(method).response().has_status(40100, "");
        }
    }
    assert_eq!(server.metric(r#"refused_requests_total{reason="denied"}"#), 36.0);
    client.key = Some(("app", "s3cret"));
    client.send(normal("t", "m")).ok();
}

#[test]
fn a_client_that_reads_no_reply_is_closed_and_its_messages_come_again() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set stalledClientTimeout=2s");
    let stalled = server.grpc();
    stalled.send(normal("t", "x".repeat(1 << 20))).ok();
    let brief = Proto(receive_request("g", "t").0).with(5, Proto::default().with_number(1, 1));
    let _unread = stalled.start("ReceiveMessage", &super::client::waiting(brief));
    wait_until("it is closed", || server.errors().contains("does not read its replies"));
    let again = server.grpc().take(&receive_request("g", "t"), 1);
    assert_eq!((again[0].body.len(), again[0].attempt), (1 << 20, 2));
}

#[cfg(target_os = "linux")]
#[test]
fn greedy_clients_stay_within_128_mib_and_leave_others_served() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set maxBrokerMemory=128MiB --set maxMappedBytes=1MiB");
    let honest = server.grpc();
    honest.send(normal("large", vec![b'x'; 3 << 20])).ok();
    let almost_a_send = bytes::Bytes::from([&[0, 0, 0x40, 0, 0][..], &vec![0; 3 << 20]].concat());
    let mut open_calls = Vec::new();
    for number in 0..20 {
        let mut greedy = server.grpc();
        for count in 0..100 {
            greedy.id = format!("greedy-{number}-{count}");
            let idle = super::client::waiting(receive_request("g", "idle"));
            open_calls.extend([greedy.open("Telemetry"), greedy.start("ReceiveMessage", &idle)]);
        }
        let mut reader = server.grpc();
        reader.id = honest.id.clone();
        for count in 0..4 {
            let mut send = reader.open("SendMessage");
            _ = send.requests.send_data(almost_a_send.clone(), false);
            let large = receive_request(&format!("g{number}-{count}"), "large");
            open_calls.extend([send, reader.start("ReceiveMessage", &large)]);
        }
    }
    wait_until("the limits are reached", || {
        server.metric(r#"refused_requests_total{reason="busy"}"#) > 1000.0
    });
    honest.send(normal("small", "m")).ok();
    let peak = crate::memory::memory_mib(&server, "VmHWM");
    assert!(peak < 128, "{peak} MiB");
}

#[test]
fn unread_answers_to_acknowledgements_count_as_replies_too() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set stalledClientTimeout=500ms");
    let stalled = server.grpc();
    let entry = proto(1, "x".repeat(200_000)).with(2, "rubbish");
    let _unread = stalled.start("AckMessage", &proto(3, entry));
    wait_until("it is closed", || server.errors().contains("does not read its replies"));
}
