//! Compares `mqstore serve` with Apache's proxy in local mode, under Java's gRPC SDK with its default settings.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use serde_json::{Value, json};

use crate::broker::cpu_us;
use crate::broker_load::generate_load;
use crate::jvm::{JAVA_SDK, Speaker};
use crate::network::Host;
use crate::row::{Metric, Row, Target, median_of, rounds};
use crate::servers::{AdminShell, Kind, ProxyMode, Server, await_registration};
use crate::sides::{ROOMY_HEAP, watch_peak_memory};

const PEER: &str = "RocketMQ's proxy";
/// Commands for `SdkBench.java`. A stream has a length in seconds, which bounds a round's time, and a rate.
const UNLIMITED: &str = "stream 10 0";
const PACED: &str = "stream 10 500";
const REDELIVER: &str = "redeliver 40";
/// The JIT compilers of the client and of the proxy have settled once the CPU for each message has fallen by less
/// than this share over the last two streams.
const MAX_SETTLED_GAIN: f64 = 0.05;
const MAX_WARM_UP_STREAMS: usize = 18;
const PACED_WARM_UP: &str = "stream 3 500";
const IN_FLIGHT_COUNT: u32 = 1_000_000;
/// Without these longer timeouts, RocketMQ's broker refuses some requests on a busy machine.
const SETTINGS: &str = "namesrvAddr=127.0.0.1:9876\nwaitTimeMillsInSendQueue=30000\nwaitTimeMillsInPullQueue=30000\n\
    waitTimeMillsInAckQueue=30000\nosPageCacheBusyTimeOutMills=30000";
const CLIENT_JVM_OPTIONS: [&str; 3] = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"];

/// One side's server and its client. They end in the order of the fields.
struct Run {
    kind: Kind,
    client: Speaker,
    server: Server,
    _name_server: Option<Server>,
    host: Host,
}

impl Run {
    fn start(kind: Kind) -> Self {
        let host = Host::alone();
        let name_server = (kind == Kind::Apaches).then(|| Server::name_server(&host, "").ready());
        let server = match kind {
            Kind::Ours => Server::broker(kind, &host, "store", "", &[]).ready(),
            Kind::Apaches => start_proxy(&host),
        };
        await_registration(kind, &host);
        create_topics_and_groups(&host);
        let mut command = host.java(JAVA_SDK, &CLIENT_JVM_OPTIONS, "SdkBench");
        command.env("ENDPOINTS", format!("{}:8081", host.ip));
        Self {
            kind,
            client: Speaker::start(command),
            server,
            _name_server: name_server,
            host,
        }
    }

    fn ask(&mut self, command: &str) -> Value {
        self.client.tell(command);
        self.client.hear()
    }

    /// Returns the client's report, with the server's CPU time for each message added as `cpu_us`.
    fn stream(&mut self, command: &str) -> Value {
        let pid = self.server.process.id();
        let cpu_before = cpu_us(pid);
        let mut report = self.ask(command);
        report["cpu_us"] = ((cpu_us(pid) - cpu_before) / report["count"].as_f64().unwrap()).into();
        eprintln!("{:?} gRPC server, {command}: {report}", self.kind);
        report
    }

    /// Returns the report of the last of as many unlimited streams as it takes for the server's cost to settle.
    fn stream_until_settled(&mut self) -> Value {
        let mut costs: Vec<f64> = Vec::new();
        loop {
            let report = self.stream(UNLIMITED);
            costs.push(report["cpu_us"].as_f64().unwrap());
            let has_settled = matches!(costs[..], [.., earlier, _, last] if last > earlier * (1.0 - MAX_SETTLED_GAIN));
            if has_settled || costs.len() == MAX_WARM_UP_STREAMS {
                return report;
            }
        }
    }

    fn measure_speed(&mut self) -> Value {
        let unlimited = self.stream_until_settled();
        self.stream(PACED_WARM_UP);
        let paced = self.stream(PACED);
        assert!(
            unlimited["failed_sends"] == 0 && paced["failed_sends"] == 0,
            "sends failed after the warm-up"
        );
        let result = json!({
            "per_s": unlimited["per_s"],
            "cpu_us": unlimited["cpu_us"],
            "p99_us": paced["p99_us"],
            "late_ms": self.ask(REDELIVER)["late_ms"],
        });
        eprintln!("{:?} gRPC server: {result}", self.kind);
        result
    }

    /// The server's peak memory while a topic's messages are all received, and none is acknowledged.
    fn measure_memory(&mut self) -> Value {
        let started = Instant::now();
        generate_load(&self.host, "hold", "--producers 4", 128, IN_FLIGHT_COUNT);
        let pid = self.server.process.id();
        let is_done = AtomicBool::new(false);
        self.client.tell(&format!("hold {IN_FLIGHT_COUNT}"));
        let (report, peak_mib) = std::thread::scope(|scope| {
            let peak_mib = scope.spawn(|| watch_peak_memory(pid, &is_done));
            // A panic here would leave the scope waiting for the watcher.
            let report = self.client.try_hear();
            is_done.store(true, SeqCst);
            (report, peak_mib.join().unwrap())
        });
        // If the client has ended, this panics with its errors.
        let report = report.unwrap_or_else(|| self.client.hear());
        assert_eq!(report["held"], IN_FLIGHT_COUNT);
        let result = json!({"memory_mib": peak_mib, "took_s": started.elapsed().as_secs()});
        eprintln!("{:?} gRPC server: {result}", self.kind);
        result
    }
}

fn start_proxy(host: &Host) -> Server {
    let mode = ProxyMode::Local {
        broker_settings: SETTINGS,
    };
    // By default the proxy refuses an invisible time under 10 s, and dumps its threads when its queues grow.
    let config = json!({"minInvisibleTimeMillsForRecv": 1000, "enablePrintJstack": false});
    Server::proxy(host, mode, config, &ROOMY_HEAP).ready()
}

/// Only the proxy needs this, but both sides get it, so that their topics have the same queues.
fn create_topics_and_groups(host: &Host) {
    let mut admin = AdminShell::start(host);
    for name in ["stream", "redeliver", "hold"] {
        admin.update(&format!("updateTopic -t {name} -r 8 -w 8 -a +message.type=NORMAL"));
        admin.update(&format!("updateSubGroup -g {name}"));
    }
    admin.await_route("hold");
}

pub fn rows() -> Vec<Row> {
    let mut mqstore_speeds = Vec::new();
    let mut mqstore_memories = Vec::new();
    let mut proxy_speeds = Vec::new();
    let mut proxy_memories = Vec::new();
    for round in 0..rounds() {
        let mut mqstore = Run::start(Kind::Ours);
        mqstore_speeds.push(mqstore.measure_speed());
        mqstore_memories.push(mqstore.measure_memory());
        drop(mqstore);
        let mut proxy = Run::start(Kind::Apaches);
        proxy_speeds.push(proxy.measure_speed());
        // The target for memory does not depend on the proxy's figure, which is slow to take. So it is taken once.
        if round == 0 {
            proxy_memories.push(proxy.measure_memory());
        }
    }
    // The targets for lateness and memory are absolute amounts, which this turns into ratios.
    let below = |amount: f64, results, member| Target::AtMost(amount / median_of(results, member));
    let speeds = [
        Metric::new(
            "gRPC, sent, received and acknowledged, 1 KiB",
            "per_s",
            "/s",
            Target::None,
        ),
        Metric::new("gRPC, CPU for each of those", "cpu_us", "µs", Target::AtMost(0.2)),
        Metric::new(
            "gRPC, send to receive at 500/s, p99",
            "p99_us",
            "µs",
            Target::AtMost(1.0),
        ),
        Metric::new(
            "gRPC, lateness of a redelivery, worst of 40",
            "late_ms",
            "ms",
            below(100.0, &proxy_speeds, "late_ms"),
        ),
    ];
    let memory = Metric::new(
        "gRPC, memory with a million messages in flight",
        "memory_mib",
        "MiB",
        below(100.0, &proxy_memories, "memory_mib"),
    );
    let mut rows = Vec::from(speeds.map(|metric| metric.row(&mqstore_speeds, PEER, &proxy_speeds)));
    rows.push(memory.row(&mqstore_memories, PEER, &proxy_memories));
    rows
}
