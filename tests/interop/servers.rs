//! Brokers, ours and Apache's, and Apache's other servers and tools, as processes on a host.
#![allow(dead_code, reason = "the benchmarks use only a part of it")]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::jvm::{APACHE_5, PROXY, Peer, Speaker};
use crate::network::{Host, MODEST};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ours,
    Apaches,
}

/// It is killed when this is dropped.
pub struct Server {
    pub process: Child,
    output: PathBuf,
    /// What it prints once it is ready, and how often an earlier run has.
    ready: (&'static str, usize),
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1).max(started.elapsed() / 50));
    }
}

/// The settings, which are `key=value` with line breaks between, as the arguments that name their file.
fn conf(host: &Host, name: &str, settings: &str) -> [PathBuf; 2] {
    fs::write(host.path(format!("{name}.conf")), settings).unwrap();
    ["-c".into(), host.path(format!("{name}.conf"))]
}

/// The same for a broker whose store is the host's directory `name`.
fn broker_conf(host: &Host, name: &str, settings: &str) -> [PathBuf; 2] {
    let (ip, dir) = (&host.ip, host.path(name));
    let place = format!(
        "bindAddress={ip}\nbrokerIP1={ip}\nbrokerIP2={ip}\nstorePathRootDir={}",
        dir.display()
    );
    conf(host, name, &format!("brokerName=broker-a\n{place}\n{settings}"))
}

/// Where the broker behind Apache's proxy runs.
#[derive(Clone, Copy)]
pub enum ProxyMode<'a> {
    /// In the proxy's JVM, with the host's directory `store` as its store.
    Local { broker_settings: &'a str },
    /// In another process, which the NameServer knows.
    Cluster,
}

impl Server {
    fn launch(host: &Host, name: &str, mut command: Command, ready: &'static str) -> Self {
        let output = host.path(format!("{name}.out"));
        let file = File::options().create(true).append(true).open(&output).unwrap();
        let before = fs::read_to_string(&output).unwrap().matches(ready).count();
        let process = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Self {
            process,
            output,
            ready: (ready, before),
        }
    }

    /// A broker whose store is the host's directory `name`. `more` is flags for ours, and JVM options for Apache's.
    pub fn broker(kind: Kind, host: &Host, name: &str, settings: &str, more: &[&str]) -> Self {
        if kind == Kind::Ours {
            return Self::mqstore(Path::new(env!("CARGO_BIN_EXE_mqstore")), host, name, settings, more);
        }
        let options = if more.is_empty() { &MODEST[..] } else { more };
        let mut command = host.java(APACHE_5, options, "org.apache.rocketmq.broker.BrokerStartup");
        command.args(broker_conf(host, name, settings));
        Self::launch(host, name, command, "boot success")
    }

    /// Like [`Self::broker`], for any release's `program`.
    pub fn mqstore(program: &Path, host: &Host, name: &str, settings: &str, flags: &[&str]) -> Self {
        let mut command = host.command(program.to_str().unwrap());
        command.arg("serve").args(flags).env("RUST_LOG", "info");
        command.args((host.ip != "127.0.0.1").then_some("--allow-anonymous"));
        command.args(broker_conf(host, name, settings));
        Self::launch(host, name, command, "\nready\n")
    }

    /// Our broker as a newcomer starts it: `mqstore serve data`, with no settings.
    pub fn with_defaults(host: &Host) -> Self {
        let mut command = host.command(env!("CARGO_BIN_EXE_mqstore"));
        command.args(["serve", "data"]);
        Self::launch(host, "data", command, "\nready\n")
    }

    pub fn name_server(host: &Host, settings: &str) -> Self {
        let mut command = host.java(APACHE_5, &MODEST, "org.apache.rocketmq.namesrv.NamesrvStartup");
        command.args(conf(
            host,
            "namesrv",
            &format!("bindAddress={}\nlistenPort=9876\n{settings}", host.ip),
        ));
        Self::launch(host, "namesrv", command, "boot success")
    }

    /// Apache's proxy, which serves gRPC on port 8081. The host's port 9876 must have a NameServer already.
    /// `config` is the object in `rmq-proxy.json`, and `options` are for the JVM.
    pub fn proxy(host: &Host, mode: ProxyMode, mut config: Value, options: &[&str]) -> Self {
        config["namesrvAddr"] = json!(format!("{}:9876", host.ip));
        config["localServeAddr"] = json!(host.ip);
        config["rocketMQClusterName"] = json!("DefaultCluster");
        match mode {
            ProxyMode::Local { broker_settings } => {
                let [_, path] = broker_conf(host, "store", broker_settings);
                config["proxyMode"] = json!("local");
                config["brokerConfigPath"] = json!(path);
            }
            ProxyMode::Cluster => config["proxyMode"] = json!("cluster"),
        }
        fs::write(host.path("proxy.json"), config.to_string()).unwrap();
        let mut command = host.java(PROXY, options, "org.apache.rocketmq.proxy.ProxyStartup");
        command.arg("-pc").arg(host.path("proxy.json"));
        Self::launch(host, "proxy", command, "startup successfully")
    }

    pub fn controller(host: &Host, settings: &str) -> Self {
        let mut command = host.java(APACHE_5, &MODEST, "org.apache.rocketmq.controller.ControllerStartup");
        let (ip, dir) = (&host.ip, host.path("controller"));
        let group = format!("controllerDLegerGroup=g\ncontrollerDLegerSelfId=n0\ncontrollerDLegerPeers=n0-{ip}:9878");
        let settings = format!(
            "bindAddress={ip}\n{group}\ncontrollerStorePath={}\nmappedFileSize=8388608\n{settings}",
            dir.display()
        );
        command.args(conf(host, "controller", &settings));
        Self::launch(host, "controller", command, "boot success")
    }

    /// `config` is the text of `prometheus.yml`.
    pub fn prometheus(host: &Host, config: &str, port: u16) -> Self {
        fs::write(host.path("prometheus.yml"), config).unwrap();
        let mut command = host.command("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus"]);
        command.arg(format!("--web.listen-address={}:{port}", host.ip));
        Self::launch(host, "prometheus", command, "ready to receive web requests")
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        wait_until("the server is ready", || {
            assert!(
                self.process.try_wait().unwrap().is_none(),
                "the server has ended: {}",
                self.output()
            );
            self.output().matches(self.ready.0).count() > self.ready.1
        });
        self
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the call has no preconditions, and the process is our child, which has not been waited for.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, signal) }, 0);
    }

    /// Asks it to stop, and waits until it has.
    pub fn stop(mut self) {
        self.signal(libc::SIGTERM);
        self.process.wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        self.process.wait().unwrap();
        if std::thread::panicking() {
            let output = self.output();
            let last: Vec<_> = output.lines().rev().take(40).collect();
            eprintln!("{} ends:", self.output.display());
            last.iter().rev().for_each(|line| eprintln!("  {line}"));
        }
    }
}

/// A broker that is found at port 9876 of its host: ours by itself, and Apache's through its NameServer.
pub fn single(kind: Kind, host: &Host, settings: &str) -> (Server, Option<Server>) {
    let name_server = (kind == Kind::Apaches).then(|| Server::name_server(host, "").ready());
    let broker = Server::broker(kind, host, "store", settings, &[]).ready();
    await_registration(kind, host);
    (broker, name_server)
}

/// Apache's broker skips its first registration if it has not yet connected to the NameServer, and says that it has started all the same.
pub fn await_registration(kind: Kind, host: &Host) {
    if kind == Kind::Apaches {
        wait_until("the NameServer knows the broker", || {
            mqadmin(host, APACHE_5, "topicRoute -t TBW102").contains("broker-a")
        });
    }
}

/// What `mqadmin` prints, with single spaces between the words of each line.
pub fn mqadmin(host: &Host, peer: Peer, arguments: &str) -> String {
    // 4.9 insists on this file.
    fs::create_dir_all(host.path("conf")).unwrap();
    fs::write(host.path("conf/logback_tools.xml"), "<configuration/>").unwrap();
    let mut command = host.java(peer, &MODEST, "org.apache.rocketmq.tools.command.MQAdminStartup");
    let output = command
        .args(arguments.split(' '))
        .args(["-n", &format!("{}:9876", host.ip)])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    text.lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n")
        .collect()
}

/// Runs `mqadmin`'s commands in one JVM. Starting it creates the topic `orders` and the group `billing`.
pub struct AdminShell(Speaker);

impl AdminShell {
    pub fn start(host: &Host) -> Self {
        let options = [&MODEST[..], &["-DrouteInterval=200", "-DheartbeatInterval=1000"]].concat();
        let mut shell = Speaker::start(host.java(APACHE_5, &options, "AdminShell"));
        shell.hear();
        Self(shell)
    }

    pub fn run(&mut self, command: &str) -> String {
        self.0.tell(&format!("{command}\t"));
        self.0.hear()["output"].as_str().unwrap().to_owned()
    }

    /// Runs a command that changes the broker, which must succeed.
    #[track_caller]
    pub fn update(&mut self, command: &str) {
        let output = self.run(&format!("{command} -c DefaultCluster"));
        assert!(output.contains("success"), "{command}: {output}");
    }

    /// Apache's broker tells its NameServer of a new topic only after it has answered.
    pub fn await_route(&mut self, topic: &str) {
        wait_until("the topic has a route", || {
            self.run(&format!("topicRoute -t {topic}")).contains("broker-a")
        });
    }
}
