//! RocketMQ 5's gRPC SDKs against our broker. Apache's proxy runs the same scenarios, to show that they are right.
//!
//! Each scenario has a topic and a group of its own, both named `<sdk>-<scenario>`, so that all run at once.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::clients::{SETTINGS, pass, with_a_second_try};
use crate::jvm::{self, JAVA_SDK};
use crate::network::{Host, MODEST};
use crate::servers::{AdminShell, Kind, ProxyMode, Server, await_registration};

/// The scenarios that hold for every server, each with the `message.type` that Apache's proxy needs on its topic.
const SCENARIOS: [(&str, &str); 14] = [
    ("normal", "NORMAL"),
    ("asyncSends", "NORMAL"),
    ("fifoSimple", "FIFO"),
    ("fifoPush", "FIFO"),
    ("delayed", "DELAY"),
    ("priority", "PRIORITY"),
    ("transactions", "TRANSACTION"),
    ("redelivery", "NORMAL"),
    ("changeInvisible", "NORMAL"),
    ("pushRetries", "NORMAL"),
    ("tagFilter", "NORMAL"),
    ("sqlFilter", "NORMAL"),
    ("recall", "DELAY"),
    ("wrongType", "FIFO"),
];
/// In these scenarios' groups, a message becomes a dead letter after two attempts.
const WITH_DEAD_LETTERS: [&str; 2] = ["fifoPush", "pushRetries"];

#[derive(Clone, Copy)]
enum Sdk {
    Java,
    Python,
    Node,
}

const ALL_SDKS: [Sdk; 3] = [Sdk::Java, Sdk::Python, Sdk::Node];

impl Sdk {
    fn name(self) -> &'static str {
        match self {
            Self::Java => "java",
            Self::Python => "python",
            Self::Node => "node",
        }
    }

    /// Installs the SDK if need be. The scenarios' names are still to be added.
    fn command(self, host: &Host) -> Command {
        let mut command = match self {
            Self::Java => host.java(JAVA_SDK, &[&MODEST[..], &["-DatOnce=32"]].concat(), "Scenarios"),
            Self::Python => {
                let mut command = host.command(python());
                command.arg("-B").arg(source("python/scenarios.py"));
                command
            }
            Self::Node => {
                let mut command = host.command("node");
                command.arg(source("node/scenarios.js"));
                command.env("NODE_PATH", node_modules());
                command
            }
        };
        // The SDKs write their logs under `HOME`. gRPC would send even loopback connections to an HTTP proxy.
        command.env("HOME", host.path(".")).env("no_grpc_proxy", &host.ip);
        command.env("ENDPOINTS", format!("{}:8081", host.ip));
        command
    }
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop").join(name)
}

/// The interpreter of a virtual environment that has the SDK.
pub fn python() -> &'static Path {
    static PYTHON: OnceLock<PathBuf> = OnceLock::new();
    PYTHON.get_or_init(|| {
        let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join("python-sdk");
        if !venv.join("bin/pip").exists() {
            jvm::run(Command::new("python3").args(["-m", "venv"]).arg(&venv));
        }
        let python = venv.join("bin/python");
        jvm::run(
            Command::new(&python)
                .args(["-m", "pip", "install", "--disable-pip-version-check", "-r"])
                .arg(source("python/requirements.txt")),
        );
        python
    })
}

pub fn node_modules() -> &'static Path {
    static MODULES: OnceLock<PathBuf> = OnceLock::new();
    MODULES.get_or_init(|| {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("node-sdk");
        fs::create_dir_all(&dir).unwrap();
        fs::copy(source("node/package.json"), dir.join("package.json")).unwrap();
        let install = ["install", "--ignore-scripts", "--no-audit", "--prefer-offline"];
        jvm::run(Command::new("npm").current_dir(&dir).args(install));
        dir.join("node_modules")
    })
}

/// Runs the SDKs side by side, with these variables in their environment.
fn run(host: &Host, sdks: &[Sdk], variables: &[(&str, &str)], scenarios: &[&str]) {
    // Every SDK is installed before any starts, so that none misses a deadline for want of a core.
    let commands: Vec<_> = sdks.iter().map(|&sdk| (sdk, sdk.command(host))).collect();
    std::thread::scope(|scope| {
        for (sdk, mut command) in commands {
            command.envs(variables.iter().copied());
            let prefix = if matches!(sdk, Sdk::Java) { "SdkScenarios." } else { "" };
            let names: String = scenarios.iter().map(|name| format!("{prefix}{name} ")).collect();
            let thread = std::thread::Builder::new().name(sdk.name().to_owned());
            thread.spawn_scoped(scope, move || pass(command, &names)).unwrap();
        }
    });
}

/// Creates the topics and groups that Apache's proxy needs, and runs the scenarios through it.
fn run_through_proxy(host: &Host, sdks: &[Sdk]) {
    let topic = |name: String, message_type: &str| {
        let attributes = json!({"+message.type": message_type});
        json!({"topicName": name, "readQueueNums": 4, "writeQueueNums": 4, "perm": 6, "attributes": attributes})
    };
    let (mut topics, mut groups) = (Vec::new(), Vec::new());
    for sdk in sdks.iter().map(|sdk| sdk.name()) {
        for (scenario, message_type) in SCENARIOS {
            topics.push(topic(format!("{sdk}-{scenario}"), message_type));
            groups.push(group(sdk, scenario));
        }
        for scenario in WITH_DEAD_LETTERS {
            // The proxy would remember for 20 s that a dead-letter topic does not exist yet.
            topics.push(topic(format!("%DLQ%{sdk}-{scenario}"), "NORMAL"));
            groups.push(json!({"groupName": format!("{sdk}-{scenario}-dead")}));
        }
    }
    let mut admin = AdminShell::start(host);
    update_all(host, &mut admin, "updateTopicList", &topics);
    update_all(host, &mut admin, "updateSubGroupList", &groups);
    admin.await_route(topics.last().unwrap()["topicName"].as_str().unwrap());
    drop(admin);
    run(host, sdks, &[("APACHE", "true")], &SCENARIOS.map(|(name, _)| name));
}

/// The settings of a scenario's group.
fn group(sdk: &str, scenario: &str) -> Value {
    json!({
        "groupName": format!("{sdk}-{scenario}"),
        "consumeMessageOrderly": scenario.starts_with("fifo"),
        "retryMaxTimes": if WITH_DEAD_LETTERS.contains(&scenario) { 1 } else { 16 },
    })
}

/// One command for a whole list, as each command takes most of a second.
fn update_all(host: &Host, admin: &mut AdminShell, command: &str, configs: &[Value]) {
    fs::write(host.path("list.json"), json!(configs).to_string()).unwrap();
    admin.update(&format!("{command} -f list.json"));
}

/// Allows short invisible times, and shortens the proxy's own waits.
fn proxy_config() -> Value {
    json!({
        "minInvisibleTimeMillsForRecv": 1000,
        "grpcClientConsumerMinLongPollingTimeoutMillis": 1000,
        "grpcClientConsumerMaxLongPollingTimeoutMillis": 5000,
        "transactionHeartbeatPeriodSecond": 1,
        "enablePrintJstack": false,
    })
}

#[test]
#[ignore = "needs a JVM, Python, Node and root"]
fn grpc_sdks_work_with_our_broker() {
    let host = Host::alone();
    let flags = ALL_SDKS.map(|sdk| format!("--fifo-group={}-fifoSimple", sdk.name()));
    let flags = flags.each_ref().map(String::as_str);
    let _broker = Server::broker(Kind::Ours, &host, "store", SETTINGS, &flags).ready();
    let mut admin = AdminShell::start(&host);
    let mut groups = Vec::new();
    for sdk in ALL_SDKS.map(Sdk::name) {
        admin.update(&format!("updateTopic -t {sdk}-wrongType -a +message.type=FIFO"));
        groups.extend(WITH_DEAD_LETTERS.map(|scenario| group(sdk, scenario)));
    }
    update_all(&host, &mut admin, "updateSubGroupList", &groups);
    drop(admin);
    let scenarios = [&SCENARIOS.map(|(name, _)| name)[..], &["liteTopics"]].concat();
    run(&host, &ALL_SDKS, &[], &scenarios);
}

#[test]
#[ignore = "needs a JVM, Python, Node and root"]
fn grpc_sdks_sign_their_requests_as_we_check_them() {
    let host = Host::alone();
    fs::write(host.path("keys"), "app app-secret\n").unwrap();
    let _broker = Server::broker(Kind::Ours, &host, "store", SETTINGS, &["--access-keys", "keys"]).ready();
    let key = [("ACCESS_KEY", "app:app-secret")];
    run(&host, &ALL_SDKS, &key, &["normal", "tagFilter", "wrongKey"]);
}

#[test]
#[ignore = "needs a JVM, Python, Node and root"]
fn grpc_scenarios_hold_for_apaches_proxy() {
    with_a_second_try(|| {
        let host = Host::alone();
        let _name_server = Server::name_server(&host, "").ready();
        let mode = ProxyMode::Local {
            broker_settings: SETTINGS,
        };
        let _proxy = Server::proxy(&host, mode, proxy_config(), &MODEST).ready();
        await_registration(Kind::Apaches, &host);
        run_through_proxy(&host, &ALL_SDKS);
    });
}

#[test]
#[ignore = "needs a JVM and root"]
fn apaches_proxy_works_in_front_of_our_broker() {
    let host = Host::alone();
    let _broker = Server::broker(Kind::Ours, &host, "store", SETTINGS, &["--grpc-listen", "off"]).ready();
    let _proxy = Server::proxy(&host, ProxyMode::Cluster, proxy_config(), &MODEST).ready();
    run_through_proxy(&host, &[Sdk::Java]);
}
