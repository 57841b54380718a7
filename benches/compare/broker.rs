//! `mqstore serve` beside Apache's broker, under the same Java client.

use std::time::Instant;

use serde_json::{Value, json};

use crate::jvm::{APACHE_5, Speaker};
use crate::network::Host;
use crate::rows::{ROUNDS, Row, Target, figure};
use crate::servers::{Kind, Server, await_registration};
use crate::sides::{ROOMY_HEAP, anonymous_mib};

/// Count, threads and rate: a warm-up at each pace, for both JITs, and then the two that count.
const PHASES: [&str; 4] = ["400000:64:0", "20000:8:2000", "300000:64:0", "30000:8:2000"];
/// On a busy machine Apache's broker would otherwise refuse some sends.
const SETTINGS: &str = "waitTimeMillsInSendQueue=30000\nosPageCacheBusyTimeOutMills=30000";
/// Linux counts a process's time in these.
const TICK_US: f64 = 1e4;

fn cpu_us(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() * TICK_US
}

fn run(kind: Kind) -> Value {
    let host = Host::alone();
    let _name_server = (kind == Kind::Apaches).then(|| Server::name_server(&host, "").ready());
    let started = Instant::now();
    let broker =
        Server::broker(kind, &host, "store", SETTINGS, if kind == Kind::Ours { &[] } else { &ROOMY_HEAP }).ready();
    let (ready_ms, process) = (started.elapsed().as_secs_f64() * 1e3, broker.process.id());
    let memory = || anonymous_mib(&format!("/proc/{process}/status")).unwrap();
    let idle_mib = memory();
    await_registration(kind, &host);

    let mut command =
        host.java(APACHE_5, &["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-DrouteInterval=1000"], "BrokerBench");
    command.args(PHASES);
    let (mut client, mut cpu_before) = (Speaker::start(command), 0.0);
    let [_, _, fast, paced] = PHASES.map(|_| {
        let (mut phase, cpu) = (client.hear(), cpu_us(process));
        phase["cpu_us"] = ((cpu - std::mem::replace(&mut cpu_before, cpu)) / phase["count"].as_f64().unwrap()).into();
        phase
    });
    let answer = json!({
        "ready_ms": ready_ms, "idle_mib": idle_mib, "used_mib": memory(), "per_s": fast["per_s"], "cpu_us": fast["cpu_us"],
        "paced_cpu_us": paced["cpu_us"], "p99_us": paced["p99_us"],
    });
    eprintln!("{kind:?} broker: {answer}");
    answer
}

pub fn rows() -> Vec<Row> {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (run(Kind::Ours), run(Kind::Apaches))).unzip();
    let third = Target::AtMost(1.0 / 3.0);
    // These two targets are amounts.
    let below = |amount: f64, member| Target::AtMost(amount / figure(&theirs, member));
    let figures = [
        ("broker, sent and received, 1 KiB", "per_s", "/s", Target::AtLeast(1.0)),
        ("broker, CPU for each of those", "cpu_us", "µs", third),
        ("broker, CPU for each at 2 k/s", "paced_cpu_us", "µs", third),
        ("broker, send to receive at 2 k/s, p99", "p99_us", "µs", Target::AtMost(1.0)),
        ("broker, start until ready", "ready_ms", "ms", below(200.0, "ready_ms")),
        ("broker, idle memory that is not page cache", "idle_mib", "MiB", below(32.0, "idle_mib")),
    ];
    figures.iter().map(|shown| Row::of(shown, &ours, "RocketMQ's broker", &theirs)).collect()
}
