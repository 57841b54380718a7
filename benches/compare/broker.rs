//! Compares `mqstore serve` with RocketMQ's broker, under the same Java client.

use std::time::Instant;

use serde_json::{Value, json};

use crate::jvm::{APACHE_5, Speaker};
use crate::network::Host;
use crate::row::{Metric, Row, Target, median_of, rounds};
use crate::servers::{Kind, Server, await_registration};
use crate::sides::{ROOMY_HEAP, anonymous_mib};

/// The client's phases, each as `COUNT:THREADS:RATE`, where a rate of 0 is unlimited. The first two warm up the JIT
/// compilers of the client and of RocketMQ's broker at each rate. The last two are measured.
const PHASES: [&str; 4] = ["400000:64:0", "20000:8:2000", "300000:64:0", "30000:8:2000"];
/// Without these longer timeouts, RocketMQ's broker refuses some sends on a busy machine.
const SETTINGS: &str = "waitTimeMillsInSendQueue=30000\nosPageCacheBusyTimeOutMills=30000";
const CLIENT_JVM_OPTIONS: [&str; 4] = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-DrouteInterval=1000"];
/// The length of the clock ticks in which Linux reports a process's CPU time.
const TICK_US: f64 = 1e4;

/// The user and system CPU time that a process has used.
pub fn cpu_us(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let (_, after_command_name) = stat.rsplit_once(')').unwrap();
    let user_and_system = after_command_name.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() * TICK_US
}

/// Starts one broker, runs the client's phases against it, and returns the measurements.
fn measure_broker(kind: Kind) -> Value {
    let host = Host::alone();
    let _name_server = (kind == Kind::Apaches).then(|| Server::name_server(&host, "").ready());
    let jvm_options: &[&str] = if kind == Kind::Ours { &[] } else { &ROOMY_HEAP };
    let started = Instant::now();
    let broker = Server::broker(kind, &host, "store", SETTINGS, jvm_options).ready();
    let ready_ms = started.elapsed().as_secs_f64() * 1e3;
    let pid = broker.process.id();
    let memory_mib = || anonymous_mib(pid).unwrap();
    let idle_mib = memory_mib();
    await_registration(kind, &host);

    let mut command = host.java(APACHE_5, &CLIENT_JVM_OPTIONS, "BrokerBench");
    command.args(PHASES);
    let mut client = Speaker::start(command);
    let mut cpu_before = 0.0;
    let [_, _, unlimited, paced] = PHASES.map(|_| {
        let mut phase = client.hear();
        let cpu_after = cpu_us(pid);
        let cpu_per_message = (cpu_after - cpu_before) / phase["count"].as_f64().unwrap();
        phase["cpu_us"] = cpu_per_message.into();
        cpu_before = cpu_after;
        phase
    });
    let result = json!({
        "ready_ms": ready_ms,
        "idle_mib": idle_mib,
        "used_mib": memory_mib(),
        "per_s": unlimited["per_s"],
        "cpu_us": unlimited["cpu_us"],
        "paced_cpu_us": paced["cpu_us"],
        "p99_us": paced["p99_us"],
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
    let a_third = Target::AtMost(1.0 / 3.0);
    // The targets for start-up time and idle memory are absolute amounts, which this turns into ratios.
    let below = |amount: f64, member| Target::AtMost(amount / median_of(&rocketmq_results, member));
    let metrics = [
        Metric::new("broker, sent and received, 1 KiB", "per_s", "/s", Target::AtLeast(1.0)),
        Metric::new("broker, CPU for each of those", "cpu_us", "µs", a_third),
        Metric::new("broker, CPU for each at 2 k/s", "paced_cpu_us", "µs", a_third),
        Metric::new(
            "broker, send to receive at 2 k/s, p99",
            "p99_us",
            "µs",
            Target::AtMost(1.0),
        ),
        Metric::new("broker, start until ready", "ready_ms", "ms", below(200.0, "ready_ms")),
        Metric::new(
            "broker, idle memory that is not page cache",
            "idle_mib",
            "MiB",
            below(32.0, "idle_mib"),
        ),
    ];
    metrics
        .iter()
        .map(|metric| metric.row(&mqstore_results, "RocketMQ's broker", &rocketmq_results))
        .collect()
}
