use std::io::Write;

use serde_json::json;

use crate::client::{frame, pull_fields, send_fields};
use crate::server::Server;
use crate::support::{scratch, wait_until};

#[test]
fn a_malformed_frame_costs_only_its_own_connection() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut bystander = server.client();
    let many_fields =
        json!({"code": 310, "extFields": serde_json::Map::from_iter((0..99).map(|n| (n.to_string(), json!("x"))))});
    let malformed: [&[u8]; 7] = [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\0\0\0\0\0\0\0\0",
        b"\x7f\0\0\0\0\xff\xff\xff",
        b"\0\0\0\x06\0\0\0\x02{]",
        b"\0\0\0\x06\x01\0\0\x02\0\0",
        &frame(&many_fields, b""),
    ];
    for bytes in malformed {
        let mut client = server.client();
        client.socket.write_all(bytes).unwrap();
        assert!(client.read().is_none(), "{bytes:?}");
        // Of warnings in quick succession only one is logged, so no other may overtake the first.
        wait_until("the first is explained", || server.errors().contains("it speaks gRPC"));
        bystander.send("t", "", "m").ok();
    }
    wait_until("each is counted", || server.metric("dropped_connections_total") == 7.0);
}

#[test]
fn no_request_makes_the_broker_panic() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(1));
    let codes = [
        10, 11, 12, 14, 15, 17, 21, 29, 30, 32, 33, 34, 35, 36, 37, 38, 41, 42, 46, 105, 200, 202, 203, 207, 208, 222,
        300, 310, 320, 351,
    ];
    let names = "topic consumerGroup group queueId queueOffset maxMsgNums sysFlag commitOffset offset timestamp b e f g h i j l m key maxNum \
        beginTimestamp endTimestamp delayLevel commitLogOffset tranStateTableOffset commitOrRollback producerGroup perm readQueueNums \
        writeQueueNums attributes groupName clientID bornTimestamp properties maxMsgBytes maxReconsumeTimes";
    let values = [
        "t",
        "",
        "-1",
        "8",
        "2147483647",
        "-2147483648",
        "9223372036854775807",
        "-9223372036854775808",
        "true",
        "é",
        "%RETRY%t",
    ];
    for _ in 0..4000 {
        let mut value = || {
            if random.u8(..) < 200 {
                "0"
            } else {
                values[random.usize(..values.len())]
            }
        };
        let fields = serde_json::Map::from_iter(names.split_whitespace().map(|name| (name.to_owned(), json!(value()))));
        let body = ["", "{}", "[1]", "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"][random.usize(..4)];
        client.ask_with(codes[random.usize(..codes.len())], fields.into(), body);
    }
    assert!(!server.errors().contains("panic"), "{}", server.errors());
}

#[test]
fn frames_may_come_in_any_pieces_and_one_that_is_too_large_is_refused() {
    let dir = scratch();
    // A burst's buffer goes back after a quarter of this time.
    let server = Server::start(dir.path(), "--set stalledClientTimeout=8s");
    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(2));
    let bodies: Vec<_> = (0..40)
        .map(|_| "x".repeat([1, 32_500, 70_000][random.usize(..3)] + random.usize(..300)))
        .collect();
    let stream: Vec<u8> = bodies
        .iter()
        .flat_map(|body| client.encode(310, send_fields("t", ""), body.as_bytes()))
        .collect();
    let mut rest = stream.as_slice();
    while !rest.is_empty() {
        let len = (1usize << random.u8(..16)).min(rest.len());
        client.socket.write_all(rest.split_off(..len).unwrap()).unwrap();
    }
    client.send("t", "", &"x".repeat(17 << 20)).fails(13, "over the limit");
    let first = client.pull("t", 0).bodies();
    assert!([first.clone(), client.pull("t", first.len() as u64).bodies()].concat() == bodies);
    wait_until("all is given back", || server.metric("in_flight_bytes") == 0.0);
}

#[test]
fn overload_is_answered_with_busy_and_passes() {
    let dir = scratch();
    let server = Server::start(
        dir.path(),
        "--set maxBytesInFlight=1MiB --set maxHeldPulls=2 --set maxConnections=3",
    );
    let (mut stalled, mut client, large) = (server.client(), server.client(), "x".repeat(900_000));
    let request = stalled.encode(310, send_fields("t", ""), large.as_bytes());
    stalled.socket.write_all(&request[..request.len() - 1]).unwrap();
    wait_until("it is counted", || server.metric("in_flight_bytes") > 800_000.0);
    client.send("t", "", &large).fails(2, "maxBytesInFlight");
    client.send("t", "", "small").ok();

    let mut holder = server.client();
    _ = [(); 2].map(|()| holder.start(11, pull_fields("g", "t", 1, 60_000), b""));
    holder
        .ask(11, pull_fields("g", "t", 1, 60_000))
        .fails(2, "maxHeldPulls");
    assert!(server.client().read().is_none() && server.errors().contains("maxConnections"));

    drop((stalled, holder));
    wait_until("all is given back", || {
        ["in_flight_bytes", "held_pulls", "connections"].map(|name| server.metric(name)) == [0.0, 0.0, 1.0]
    });
    client.send("t", "", &large).ok();
}

#[test]
fn a_client_that_stalls_holds_little_memory_and_is_dropped() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set stalledClientTimeout=500ms");
    let (mut deaf, mut mute, mut client) = (server.client(), server.client(), server.client());
    client.send("t", "", &"x".repeat(500_000)).ok();
    let pulls: Vec<u8> = (0..200)
        .flat_map(|_| deaf.encode(11, pull_fields("g", "t", 0, 0), b""))
        .collect();
    deaf.socket.write_all(&pulls).unwrap();
    mute.socket.write_all(&pulls[..20]).unwrap();
    wait_until("both are dropped", || {
        assert_eq!(client.pull("t", 0).records().len(), 1);
        assert!(server.metric("in_flight_bytes") < 3e6);
        server.metric("dropped_connections_total") == 2.0
    });
    assert!(mute.read().is_none() && std::iter::from_fn(|| deaf.read()).count() < 200);
}

#[test]
fn replies_that_no_one_reads_are_limited_too() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set maxBytesInFlight=4MiB");
    let mut client = server.client();
    let sent = client.send("t", "", &"x".repeat(1 << 20)).ok();
    let lookups: Vec<u8> = (0..100)
        .flat_map(|_| client.encode(33, json!({"offset": sent.log_offset()}), b""))
        .collect();
    client.socket.write_all(&lookups).unwrap();
    // They have all been taken once one is answered, and nearly all worked out once a later request has had its turn.
    client.socket.peek(&mut [0]).unwrap();
    server.client().ask(30, json!({"topic": "t", "queueId": 0})).ok();
    assert!((0..100).filter(|_| client.read().unwrap().code() == 2).count() > 50);
}

#[test]
fn requests_that_would_cost_other_clients_are_refused() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--set maxAutoCreated=10");
    let mut client = server.client();
    client.join("one", "g", "t", &"a||".repeat(2000));
    client.ask(11, pull_fields("g", "t", 0, 0)).fails(23, "1000 tags");
    client
        .ask_with(
            41,
            json!({}),
            json!({"consumerGroup": "g", "clientId": "c".repeat(999)}).to_string(),
        )
        .fails(1, "client id");
    let sends: Vec<u8> = (0..50)
        .flat_map(|n| client.encode(310, send_fields(&format!("t{n}"), ""), b"m"))
        .collect();
    client.socket.write_all(&sends).unwrap();
    assert_eq!((0..50).filter(|_| client.read().unwrap().code() == 0).count(), 8);
}
