//! Building the Java harness against a peer from Maven Central, and running it where it can reach nothing.
#![allow(dead_code, reason = "the benchmarks use only a part of it")]

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    group: &'static str,
    artifacts: &'static [&'static str],
    pub version: &'static str,
    /// The directories under `tests/interop/java` that are compiled against it.
    sources: &'static [&'static str],
}

pub const ROCKETMQ_5: Peer = Peer {
    group: "org.apache.rocketmq",
    artifacts: &["rocketmq-store"],
    version: "5.5.1",
    sources: &["common", "rocketmq", "rocketmq-5"],
};
pub const ROCKETMQ_4: Peer = Peer {
    version: "4.9.8",
    sources: &["common", "rocketmq", "rocketmq-4"],
    ..ROCKETMQ_5
};
pub const KAFKA: Peer = Peer {
    group: "org.apache.kafka",
    artifacts: &["kafka-storage"],
    version: "4.4.0",
    sources: &["common", "kafka"],
};
pub const CHRONICLE: Peer = Peer {
    group: "net.openhft",
    artifacts: &["chronicle-queue"],
    version: "5.27ea5",
    sources: &["common", "chronicle"],
};
/// The clients, `mqadmin` and the servers. This is the newest release that has them all in Maven Central.
pub const APACHE_5: Peer = Peer {
    group: "org.apache.rocketmq",
    artifacts: &[
        "rocketmq-broker",
        "rocketmq-namesrv",
        "rocketmq-controller",
        "rocketmq-tools",
    ],
    version: "5.5.0",
    sources: &["common", "runner", "clients", "clients-5"],
};
pub const CLIENTS_4: Peer = Peer {
    artifacts: &["rocketmq-tools"],
    version: "4.9.8",
    sources: &["common", "runner", "clients", "clients-4"],
    ..APACHE_5
};
/// The proxy that serves gRPC. Its jars include the broker, for local mode.
pub const PROXY: Peer = Peer {
    artifacts: &["rocketmq-proxy"],
    sources: &["common"],
    ..APACHE_5
};
/// The SDK that speaks gRPC.
pub const JAVA_SDK: Peer = Peer {
    artifacts: &["rocketmq-client-java"],
    version: "5.2.2",
    sources: &["common", "runner", "sdk"],
    ..APACHE_5
};
pub const SPRING: Peer = Peer {
    artifacts: &["rocketmq-spring-boot-starter"],
    version: "2.3.4",
    sources: &["spring"],
    ..APACHE_5
};

pub fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{:?}: {}{}",
        command.get_program(),
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

impl Peer {
    fn build_dir(self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{}", self.artifacts[0], self.version))
    }

    /// Compiles the harness, once in each process.
    pub fn class_path(self) -> String {
        static BUILT: Mutex<Vec<Peer>> = Mutex::new(Vec::new());
        let (java, dir) = (
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop/java"),
            self.build_dir(),
        );
        let mut built = BUILT.lock().unwrap();
        let jars_of = |artifact: &&str| {
            let list = dir.join(format!("{artifact}.jars"));
            if !list.exists() {
                let coordinates = [("group", self.group), ("artifact", artifact), ("version", self.version)];
                run(Command::new("mvn")
                    .args(["-q", "-B", "dependency:build-classpath", "-f"])
                    .arg(java.join("pom.xml"))
                    .args(coordinates.map(|(name, value)| format!("-Dpeer.{name}={value}")))
                    .arg(format!("-Dmdep.outputFile={}", list.display())));
            }
            fs::read_to_string(list).unwrap()
        };
        let jars = self.artifacts.iter().map(jars_of).collect::<Vec<_>>().join(":");
        if !built.contains(&self) {
            let sources = self
                .sources
                .iter()
                .flat_map(|sources| fs::read_dir(java.join(sources)).unwrap())
                .map(|entry| entry.unwrap().path());
            run(Command::new("javac")
                .args([
                    "-Xlint:all,-path,-classfile",
                    "-proc:none",
                    "-Werror",
                    "-cp",
                    &jars,
                    "-d",
                ])
                .arg(&dir)
                .args(sources));
            built.push(self);
        }
        format!("{}:{jars}", dir.display())
    }

    /// The JVM, in a network namespace that has only loopback: Java's store listens on every interface.
    pub fn command(self, options: &[&str], class: &str, dir: &Path) -> Command {
        let mut command = Command::new("unshare");
        // SAFETY: the call has no preconditions.
        if unsafe { libc::geteuid() } != 0 {
            command.arg("--map-root-user");
        }
        command.args([
            "--net",
            "--uts",
            "sh",
            "-c",
            "ip link set lo up && hostname localhost && exec java \"$@\"",
            "java",
        ]);
        self.add_arguments(&mut command, &self.build_dir(), options, class);
        command.arg(dir);
        command
    }

    /// What follows `java`. RocketMQ keeps its logs and its clients' offsets in `home`.
    pub fn add_arguments(self, command: &mut Command, home: &Path, options: &[&str], class: &str) {
        command.args(
            [
                "java.lang",
                "java.nio",
                "sun.nio.ch",
                "jdk.internal.ref",
                "jdk.internal.misc",
            ]
            .map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")),
        );
        command.args([
            format!("-Duser.home={}", home.display()),
            format!("-Dpeer.version={}", self.version),
        ]);
        // Given no NameServer, a client would ask a server on the internet for one.
        command
            .env("NAMESRV_ADDR", "127.0.0.1:9876")
            .arg("-Drocketmq.namesrv.domain=127.0.0.1:1");
        command
            .env("ROCKETMQ_HOME", home)
            .args(options)
            .args(["-cp", &self.class_path(), class]);
    }
}

/// A process that answers in marked JSON lines. It is killed when this is dropped.
pub struct Speaker {
    pub process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    errors: tempfile::NamedTempFile,
}

impl Speaker {
    pub fn start(mut command: Command) -> Self {
        let errors = tempfile::NamedTempFile::new().unwrap();
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors.reopen().unwrap())
            .spawn()
            .unwrap();
        Self {
            lines: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
            errors,
        }
    }

    /// The next line, or `None` once the process has ended.
    pub fn try_hear(&mut self) -> Option<Value> {
        self.lines
            .by_ref()
            .map_while(Result::ok)
            .find_map(|line| serde_json::from_str(line.strip_prefix('@')?).ok())
    }

    #[track_caller]
    pub fn hear(&mut self) -> Value {
        let line = self.try_hear().filter(|line| line.get("error").is_none());
        line.unwrap_or_else(|| panic!("the peer failed: {}", fs::read_to_string(self.errors.path()).unwrap()))
    }

    pub fn tell(&mut self, line: &str) {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Drop for Speaker {
    fn drop(&mut self) {
        self.kill();
    }
}
