//! An operator's day under the load of real clients, with no restart and no Java tool.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::client::Client;
use crate::network::Host;
use crate::sdks::{python, source};
use crate::servers::{Kind, Server, wait_until};

/// What the services have said, as the number of times for each event and its detail.
#[derive(Clone, Default)]
struct Events(Arc<Mutex<HashMap<(String, String), usize>>>);

impl Events {
    /// The details of an event that start with `prefix`, each with its number of times.
    fn of(&self, event: &str, prefix: &str) -> HashMap<String, usize> {
        let events = self.0.lock().unwrap();
        let asked = events
            .iter()
            .filter(|((name, detail), _)| name == event && detail.starts_with(prefix));
        asked.map(|((_, detail), count)| (detail.clone(), *count)).collect()
    }

    /// Waits until 20 further messages with this prefix have been consumed.
    fn await_progress(&self, prefix: &str) {
        let goal = self.of("consumed", prefix).len() + 20;
        wait_until(&format!("{prefix} goes on"), || {
            self.of("consumed", prefix).len() >= goal
        });
    }
}

/// `python/worker.py`, which is killed when this is dropped.
struct Service(Child);

impl Service {
    fn start(host: &Host, events: &Events, key: &str, topic: &str, prefix: &str) -> Self {
        let mut command = host.command(python());
        command.arg("-B").arg(source("python/worker.py")).args([topic, prefix]);
        command.env("HOME", host.path(".")).env("no_grpc_proxy", &host.ip);
        command
            .env("ENDPOINTS", format!("{}:8081", host.ip))
            .env("ACCESS_KEY", key);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let events = events.clone();
        std::thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                let said: Value = serde_json::from_str(&line).unwrap();
                let text = |name: &str| said[name].as_str().unwrap().to_owned();
                *events
                    .0
                    .lock()
                    .unwrap()
                    .entry((text("event"), text("detail")))
                    .or_default() += 1;
            }
        });
        Self(process)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.0.kill();
        self.0.wait().unwrap();
    }
}

/// Runs the command with `--json`, and returns its lines.
fn mqstore(host: &Host, args: &str, input: &str) -> Vec<Value> {
    let mut command = host.command(env!("CARGO_BIN_EXE_mqstore"));
    command.args(args.split(' ')).arg("--json");
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success(), "mqstore {args}");
    let lines = output.stdout.lines();
    lines
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .collect()
}

#[test]
#[ignore = "needs Python and root"]
fn an_operator_does_a_days_work_under_load_and_loses_no_other_message() {
    python();
    let host = Host::alone();
    let reload_keys = |broker: &Server, shop_lines: &str| {
        let reload_count = || broker.output().matches("reloaded the keys").count();
        let count_before = reload_count();
        std::fs::write(host.path("keys"), format!("{shop_lines}\nteam team-secret")).unwrap();
        broker.signal(libc::SIGHUP);
        wait_until("the keys are reloaded", || reload_count() > count_before);
    };
    std::fs::write(host.path("keys"), "shop old\nteam team-secret").unwrap();
    let broker = Server::broker(Kind::Ours, &host, "store", "", &["--access-keys", "keys"]).ready();
    let run = |args: &str| mqstore(&host, args, "");
    let events = Events::default();
    let with_old_key = Service::start(&host, &events, "shop:old", "orders", "first");
    let _team = Service::start(&host, &events, "team:team-secret", "reports", "team");
    events.await_progress("first");
    events.await_progress("team");

    // Retention.
    assert_eq!(run("config store set fileReservedTime=168")[0]["value"], "168");
    assert_eq!(
        run("topic store set orders --retention 100h")[0]["retention_ms"],
        360_000_000
    );

    // A purge.
    mqstore(&host, "put store --topic scratch", "a\nb");
    run("topic store purge scratch");
    assert!(run("get store --topic scratch").is_empty());

    // A poisoned message, which is found among the dead letters and resent once its consumer is mended.
    mqstore(&host, "put store --topic orders --key order-7", "poison");
    wait_until("it is named as stuck", || {
        run("group store show orders")[0]["problems"]
            .to_string()
            .contains("is stuck")
    });
    let mut letters = Vec::new();
    wait_until("it is a dead letter", || {
        letters = run("dlq store list --group orders");
        !letters.is_empty()
    });
    assert!(letters.len() == 1 && letters[0]["keys"] == "order-7", "{letters:?}");
    std::fs::write(host.path("mended"), "").unwrap();
    run(&format!(
        "dlq store resend --group orders --id {}",
        letters[0]["msg_id"].as_str().unwrap()
    ));
    wait_until("it is consumed", || !events.of("consumed", "poison").is_empty());

    // A reset, after which the group gets its oldest message again.
    let times_before = events.of("consumed", "first-0")["first-0"];
    run("offset store set --group orders --topic orders --earliest");
    wait_until("it comes again", || {
        events.of("consumed", "first-0")["first-0"] > times_before
    });

    // A rotation, in which no call fails.
    let is_refusal = |detail: &String| detail.contains("40100") || detail.contains("40300");
    reload_keys(&broker, "shop new\nshop old second");
    let _with_new_key = Service::start(&host, &events, "shop:new", "orders", "second");
    events.await_progress("second");
    events.await_progress("first");
    drop(with_old_key);
    reload_keys(&broker, "shop new");
    let mut late_client = Client::over(host.connect(10911).unwrap());
    late_client.key = Some(("shop", "old"));
    late_client.send("orders", "", "m").fails(16, "signature is wrong");
    events.await_progress("second");
    assert_eq!(events.of("failed", "").keys().find(|detail| is_refusal(detail)), None);

    // A team loses its right to a topic, and gets it back.
    run("acl store deny team Topic:reports All");
    wait_until("it may neither send nor receive", || {
        let failures = Vec::from_iter(events.of("failed", "").into_keys()).join("\n");
        failures.contains("Pub on Topic:reports") && failures.contains("Sub on Topic:reports")
    });
    events.await_progress("second");
    run("acl store remove team Topic:reports");

    let sent = events.of("sent", "");
    wait_until("every acknowledged message is consumed", || {
        let consumed = events.of("consumed", "");
        sent.keys().all(|body| consumed.contains_key(body))
    });
    assert!(sent.len() > 500, "{}", sent.len());
    assert_eq!(broker.output().matches("has started").count(), 1);
}
