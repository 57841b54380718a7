//! The real broker as a process, on ports that the system chooses.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command};

use serde_json::Value;

use crate::client::Client;
use crate::command::command;

pub const ANY_PORTS: &str =
    "--listen 127.0.0.1:0 --route-listen 127.0.0.1:0 --grpc-listen 127.0.0.1:0 --metrics 127.0.0.1:0";
const SMALL_INDEX: &str = "--set maxHashSlotNum=101 --set maxIndexNum=4000";

/// Its store is `store` in its directory. It is killed when this is dropped.
pub struct Server {
    pub process: Child,
    /// What it has said of itself.
    pub facts: Value,
    errors: tempfile::NamedTempFile,
}

impl Server {
    pub fn start(dir: &Path, args: &str) -> Self {
        Self::of(Self::command(dir, &format!("{ANY_PORTS} {args}")))
    }

    pub fn command(dir: &Path, args: &str) -> Command {
        let size = if args.contains("mappedFileSizeCommitLog") {
            ""
        } else {
            "--set mappedFileSizeCommitLog=16MiB"
        };
        command(dir, &format!("serve --json {SMALL_INDEX} {size} {args}"))
    }

    pub fn of(mut command: Command) -> Self {
        let errors = tempfile::NamedTempFile::new().unwrap();
        let mut process = command.stderr(errors.reopen().unwrap()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let mut server = Self {
            process,
            facts: Value::Null,
            errors,
        };
        server.facts = serde_json::from_str(&line.unwrap_or_else(|| panic!("{}", server.errors())).unwrap()).unwrap();
        server
    }

    pub fn address(&self) -> &str {
        self.facts["listen"].as_str().unwrap()
    }

    pub fn client(&self) -> Client {
        Client::to(self.address())
    }

    pub fn errors(&self) -> String {
        std::fs::read_to_string(self.errors.path()).unwrap()
    }

    pub fn http_get(&self, path: &str) -> String {
        let (mut socket, mut reply) = (
            TcpStream::connect(self.facts["metrics"].as_str().unwrap()).unwrap(),
            String::new(),
        );
        socket
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
            .unwrap();
        socket.read_to_string(&mut reply).unwrap();
        reply
    }

    /// `sample` is a name without `mqstore_`, and any labels.
    pub fn metric(&self, sample: &str) -> f64 {
        let text = self.http_get("/metrics");
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix("mqstore_")?.strip_prefix(sample)?.strip_prefix(' '));
        value
            .unwrap_or_else(|| panic!("no {sample} in {text}"))
            .parse()
            .unwrap()
    }

    pub fn signal(&self, signal: i32) {
        send_signal(self.process.id(), signal);
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.signal(libc::SIGTERM);
        assert!(self.process.wait().unwrap().success(), "{}", self.errors());
    }
}

pub fn send_signal(process: u32, signal: i32) {
    // SAFETY: the call has no preconditions, and the process is one that this test has started.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        self.process.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("{} said: {}", self.facts["listen"], self.errors());
        }
    }
}

/// A loopback address for the one test that passes this `number`, so that no other test takes a port there.
/// Only Linux has more than one such address.
pub fn own_host(number: u8) -> std::net::Ipv4Addr {
    match cfg!(target_os = "linux") {
        true => std::net::Ipv4Addr::new(127, 80, 81, number),
        false => std::net::Ipv4Addr::LOCALHOST,
    }
}
