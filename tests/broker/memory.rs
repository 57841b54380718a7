//! The broker within its limits on memory and descriptors, whatever its clients do.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::{Client, pull_fields, send_fields, with};
use crate::command::command;
use crate::server::{ANY_PORTS, Server};
use crate::support::{scratch, wait_until};

const PULL_MESSAGE: i64 = 11;
const QUERY_MESSAGE: i64 = 12;
const VIEW_MESSAGE_BY_ID: i64 = 33;
const HEART_BEAT: i64 = 34;
const SEND_MESSAGE: i64 = 310;
const SYSTEM_BUSY: i64 = 2;

/// A line of the process's status, in MiB.
pub fn memory_mib(server: &Server, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

/// A client that sends `count` such requests, as far as the broker takes them, and reads no reply.
fn deaf_client(server: &Server, code: i64, fields: &Value, count: usize) -> Client {
    let mut client = server.client();
    let requests = client.encode(code, fields.clone(), b"").repeat(count);
    client.socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    _ = client.socket.write_all(&requests);
    client
}

fn batch_of(count: usize, properties: &str) -> Vec<u8> {
    let properties_len = (properties.len() as u16).to_be_bytes();
    let item = [&[0; 19][..], &[1, b'x'], &properties_len, properties.as_bytes()].concat();
    item.repeat(count)
}

fn thousand_tags() -> String {
    Vec::from_iter((0..1000).map(|n| format!("{n:020}"))).join("||")
}

fn filtered_pull(topic: &str) -> Value {
    with(
        pull_fields("g", topic, 0, 60_000),
        json!({"sysFlag": 6, "subscription": thousand_tags()}),
    )
}

/// Sends heartbeats of new members until one is refused.
fn fill_members(client: &mut Client) {
    let subscription = json!({"topic": "t", "subString": thousand_tags()});
    let consumer = json!({"groupName": "crowd", "subscriptionDataSet": [subscription]});
    let is_refused = (0..1000).any(|member| {
        let heartbeat = json!({"clientID": format!("member-{member}"), "consumerDataSet": [consumer]});
        client.ask_with(HEART_BEAT, json!({}), heartbeat.to_string()).code() == SYSTEM_BUSY
    });
    assert!(is_refused);
}

#[test]
fn a_mix_of_greedy_clients_stays_within_128_mib_and_leaves_others_served() {
    let dir = scratch();
    let settings = "--set maxBrokerMemory=128MiB --set maxMappedBytes=1MiB --set mappedFileSizeCommitLog=16MiB";
    let args = format!("serve --json {ANY_PORTS} {settings} --topic idle:1");
    let server = Server::of(command(dir.path(), &args));
    let mut honest = server.client();
    honest.join("honest", "workers", "t", "*");
    honest.send("small", "", "first").ok();
    let large = honest.send("large", "KEYS=k", &"x".repeat(3 << 20)).ok();
    for _ in 0..100 {
        honest.send("t", "KEYS=k", &"x".repeat(100_000)).ok();
    }

    let mut greedy = Vec::new();
    for _ in 0..10 {
        greedy.push(deaf_client(&server, PULL_MESSAGE, &filtered_pull("idle"), 30));
        greedy.push(deaf_client(
            &server,
            PULL_MESSAGE,
            &pull_fields("g", "idle", 0, 60_000),
            1000,
        ));
    }
    let lookup = json!({"offset": large.log_offset()});
    let query = json!({"topic": "t", "key": "k", "maxNum": 64, "beginTimestamp": 0, "endTimestamp": i64::MAX});
    for _ in 0..5 {
        greedy.push(deaf_client(&server, VIEW_MESSAGE_BY_ID, &lookup, 10));
        greedy.push(deaf_client(&server, QUERY_MESSAGE, &query, 10));
    }
    for _ in 0..180 {
        greedy.push(deaf_client(&server, PULL_MESSAGE, &pull_fields("g", "t", 0, 0), 8));
    }
    let unfinished = honest.encode(SEND_MESSAGE, send_fields("t", ""), &vec![b'x'; 4 << 20]);
    for _ in 0..30 {
        let mut client = server.client();
        client.socket.write_all(&unfinished[..unfinished.len() - 1]).unwrap();
        greedy.push(client);
    }
    let mut crowd = server.client();
    fill_members(&mut crowd);

    honest.join("honest", "workers", "t", "*");
    honest.send("small", "", "second").ok();
    assert_eq!(honest.pull("small", 0).bodies(), ["first", "second"]);

    drop(greedy);
    wait_until("all is given back", || server.metric("in_flight_bytes") == 0.0);
    let batch_fields = with(send_fields("t", ""), json!({"m": "true"}));
    for batch in [batch_of(65_536, ""), batch_of(100, &"a\u{1}b\u{2}".repeat(8000))] {
        let reply = honest.ask_with(SEND_MESSAGE, batch_fields.clone(), batch);
        reply.fails(SYSTEM_BUSY, "maxBrokerMemory");
    }
    honest.ask_with(SEND_MESSAGE, batch_fields, batch_of(1000, "")).ok();
    honest.send("large", "", &"x".repeat(4 << 20)).ok();
    assert_eq!(honest.pull("large", 1).bodies()[0].len(), 4 << 20);

    // The peak includes the binary and the mapped log, and so is an upper bound of the anonymous memory.
    let peak = memory_mib(&server, "VmHWM");
    assert!(peak < 128, "{peak} MiB");
}

#[test]
fn the_filters_of_held_pulls_are_limited_without_any_setting() {
    let dir = scratch();
    let server = Server::start(dir.path(), "--topic t:1");
    let mut client = server.client();
    let request = client.encode(PULL_MESSAGE, filtered_pull("t"), b"");
    client.socket.write_all(&request.repeat(450)).unwrap();
    client.read().unwrap().fails(SYSTEM_BUSY, "filters of held pulls");
}

#[test]
fn a_heartbeat_with_a_huge_value_gets_a_short_refusal() {
    let dir = scratch();
    let server = Server::start(dir.path(), "");
    let mut client = server.client();
    let peak_before = memory_mib(&server, "VmHWM");
    let array = format!("[{}0]", "0,".repeat(2_000_000));
    let heartbeat = format!(r#"{{"clientID":"c","consumerDataSet":[{{"groupName":"g","consumeType":{array}}}]}}"#);
    client
        .ask_with(HEART_BEAT, json!({}), heartbeat)
        .fails(1, "a whole number or text");
    assert!(memory_mib(&server, "VmHWM") < peak_before + 40);

    let name = "n".repeat(100_000);
    let subscriber = json!({"groupName": "g", "subscriptionDataSet": [{"topic": name}]});
    for heartbeat in [
        json!({"clientID": name}),
        json!({"clientID": "c", "producerDataSet": [{"groupName": name}]}),
        json!({"clientID": "c", "consumerDataSet": [subscriber]}),
    ] {
        client
            .ask_with(HEART_BEAT, json!({}), heartbeat.to_string())
            .fails(1, "at most 512 bytes");
    }
}

#[test]
fn connections_leave_the_store_its_descriptors() {
    let dir = scratch();
    let mut command = Server::command(dir.path(), ANY_PORTS);
    let lower_limit = || {
        let limit = libc::rlimit {
            rlim_cur: 160,
            rlim_max: 160,
        };
        // SAFETY: `limit` outlives the call.
        match unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(lower_limit) };
    let server = Server::of(command);
    assert_eq!(server.errors().matches("at most 32 connections").count(), 1);

    let mut client = server.client();
    let _crowd = Vec::from_iter((0..200).map(|_| server.client()));
    wait_until("the rest is refused", || {
        server.metric("dropped_connections_total") == 169.0
    });
    client.send("t", "", "m").ok();
    server.stop();
}
