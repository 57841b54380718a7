//! Compares `mqstore serve` with RocketMQ's broker under `mqstore bench --broker`, which leaves the cores to the broker.

use serde_json::{Value, json};

use crate::network::Host;
use crate::row::Target::AtLeast;
use crate::row::{Metric, Row, rounds};
use crate::servers::{Kind, Server};
use crate::sides::ROOMY_HEAP;

/// Without these longer timeouts, RocketMQ's broker refuses some requests on a busy machine.
const SETTINGS: &str =
    "waitTimeMillsInSendQueue=30000\nwaitTimeMillsInPullQueue=30000\nosPageCacheBusyTimeOutMills=30000";

const PIPELINED: &str = "--producers 4 --in-flight 64 --mode pull --consumers 4 --pull-batch 32";
const ONE_AT_A_TIME: &str = "--producers 64 --in-flight 1";

/// Runs the load generator on `host`, and returns its report. A single refused request fails the run.
pub fn generate_load(host: &Host, topic: &str, shape: &str, size: u32, count: u32) -> Value {
    let flags = format!("--broker 127.0.0.1:10911 --json --topic {topic} --size {size} --count {count} {shape}");
    let mut command = host.command(env!("CARGO_BIN_EXE_mqstore"));
    let output = command.arg("bench").args(flags.split_whitespace()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "bench {flags}: {report}{errors}");
    serde_json::from_str(&report).unwrap()
}

/// Starts one broker, warms it up, runs each load on a topic of its own, and returns the rates in messages a second.
fn measure_broker(kind: Kind) -> Value {
    let host = Host::alone();
    let _name_server = (kind == Kind::Apaches).then(|| Server::name_server(&host, "").ready());
    let jvm_options: &[&str] = if kind == Kind::Ours { &[] } else { &ROOMY_HEAP };
    let _broker = Server::broker(kind, &host, "store", SETTINGS, jvm_options).ready();

    // The warm-up is for the JIT compiler. Both brokers get it, so that their logs are equally long afterwards.
    generate_load(&host, "warm-up", PIPELINED, 128, 600_000);
    generate_load(&host, "warm-up", ONE_AT_A_TIME, 1024, 50_000);
    generate_load(&host, "warm-up", PIPELINED, 1024, 100_000);

    let small = generate_load(&host, "small", PIPELINED, 128, 1_000_000);
    let large = generate_load(&host, "large", PIPELINED, 1024, 500_000);
    let one_at_a_time = generate_load(&host, "one-at-a-time", ONE_AT_A_TIME, 1024, 200_000);
    let result = json!({
        "small_sends": small["sent_per_s"],
        "large_sends": large["sent_per_s"],
        "single_sends": one_at_a_time["sent_per_s"],
        "small_pulled": small["received_per_s"],
        "large_pulled": large["received_per_s"],
    });
    eprintln!("{kind:?} broker: {result}");
    result
}

pub fn rows() -> Vec<Row> {
    let mut mqstore_results = Vec::new();
    let mut rocketmq_results = Vec::new();
    for _ in 0..rounds() {
        mqstore_results.push(measure_broker(Kind::Ours));
        rocketmq_results.push(measure_broker(Kind::Apaches));
    }
    let rate = |name, member, min_ratio| Metric::new(name, member, "/s", AtLeast(min_ratio));
    let metrics = [
        rate(
            "broker, 4 connections with 64 sends in flight each, 128 B",
            "small_sends",
            12.0,
        ),
        rate(
            "broker, 4 connections with 64 sends in flight each, 1 KiB",
            "large_sends",
            8.0,
        ),
        rate("broker, 64 connections, one send at a time, 1 KiB", "single_sends", 2.5),
        rate("broker, pulls of 32, 128 B", "small_pulled", 4.0),
        rate("broker, pulls of 32, 1 KiB", "large_pulled", 4.0),
    ];
    metrics
        .iter()
        .map(|metric| metric.row(&mqstore_results, "RocketMQ's broker", &rocketmq_results))
        .collect()
}
