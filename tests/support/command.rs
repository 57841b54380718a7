//! Running the real binary.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

/// A command that should fail may serve for ever instead.
const MAX_RUN_TIME: std::time::Duration = std::time::Duration::from_secs(90);
pub const SMALL_FILES: &str = "--set mappedFileSizeCommitLog=8192 --set maxHashSlotNum=7 --set maxIndexNum=40";

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}", self.err);
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, parts: &[&str]) -> Self {
        assert!(
            self.code == code && parts.iter().all(|part| self.err.contains(part)),
            "{}: {}",
            self.code,
            self.err
        );
        self
    }

    pub fn json(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// One member of each JSON line.
    pub fn column(&self, member: &str) -> Value {
        self.json().iter().map(|line| line[member].clone()).collect()
    }
}

/// The command with `args`, which are split at spaces, to be run in `dir`.
pub fn command(dir: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mqstore"));
    command
        .current_dir(dir)
        .args(args.split_whitespace())
        .env_remove("RUST_LOG")
        .env_remove("NAMESRV_ADDR");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn feed(mut command: Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child = command.spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    // A command that fails early does not read all of its input.
    let feeder = std::thread::spawn(move || drop(stdin.write_all(&input)));
    let (has_ended, end) = std::sync::mpsc::channel::<()>();
    let process = child.id() as i32;
    std::thread::spawn(move || {
        if end.recv_timeout(MAX_RUN_TIME) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
            // SAFETY: the call has no preconditions, and the process is one that this test has started.
            unsafe { libc::kill(process, libc::SIGKILL) };
        }
    });
    let output = child.wait_with_output().unwrap();
    drop(has_ended);
    feeder.join().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output
            .status
            .code()
            .expect("the command was killed, or ran for too long"),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

pub fn run(dir: &Path, args: &str) -> Ran {
    feed(command(dir, args), "")
}

/// Puts `input` into the store `s`, with small files.
pub fn put(dir: &Path, args: &str, input: impl AsRef<[u8]>) -> Ran {
    feed(command(dir, &format!("put s {args} {SMALL_FILES}")), input)
}
