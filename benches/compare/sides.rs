//! The sides of the comparison, and how to run one of them on a workload as a child process.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::Value;

use crate::jvm::{CHRONICLE, KAFKA, ROCKETMQ_5, Speaker};
use crate::mqstore_side;

/// The arguments that every run starts with. A workload's own arguments override them.
const DEFAULT_WORK: &str = "work=put size=128 producers=1 queues=8 batch=1";
/// A heap large enough that GC does not dominate, and direct memory for the transient pool's five log files.
pub const ROOMY_HEAP: [&str; 3] = ["-Xms2g", "-Xmx2g", "-XX:MaxDirectMemorySize=8g"];
/// The heap for the memory rows, where RocketMQ does best with a heap that starts small and stays small.
const TIGHT_HEAP: [&str; 2] = ["-Xms32m", "-Xmx128m"];
/// The access to the JDK that Chronicle Queue needs, and its switch for a debugging aid that would slow it down.
const CHRONICLE_OPTIONS: [&str; 4] = [
    "--add-opens=java.base/java.io=ALL-UNNAMED",
    "--add-opens=java.base/java.lang.reflect=ALL-UNNAMED",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
    "-Djvm.resource.tracing=false",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Mqstore,
    /// RocketMQ's store. `variant` names the `settings` in the report.
    RocketMq {
        variant: &'static str,
        settings: &'static str,
    },
    RocketMqTightHeap,
    Kafka,
    Chronicle,
}

/// The variants of RocketMQ that are tried. Some workloads take only the first one or two.
pub const ROCKETMQ_SETTINGS: [Side; 3] = [
    Side::RocketMq {
        variant: "default",
        settings: "",
    },
    Side::RocketMq {
        variant: "warmed",
        settings: "warmMapedFileEnable=true",
    },
    Side::RocketMq {
        variant: "transient pool",
        settings: "transientStorePoolEnable=true",
    },
];

impl Side {
    pub fn name(self) -> String {
        match self {
            Self::Mqstore => "mqstore".to_owned(),
            Self::RocketMq { variant, .. } => format!("RocketMQ, {variant}"),
            Self::RocketMqTightHeap => "RocketMQ, 128 MiB heap".to_owned(),
            Self::Kafka => "Kafka".to_owned(),
            Self::Chronicle => "Chronicle Queue".to_owned(),
        }
    }

    /// Runs `work` in `dir`. Returns the side's JSON result, with its peak anonymous memory added as `memory_mib`.
    pub fn run(self, dir: &Path, work: &str) -> Value {
        let mut command = self.command(dir);
        command.args(DEFAULT_WORK.split_whitespace());
        command.args(work.split_whitespace());
        if let Self::RocketMq { settings, .. } = self {
            command.args(settings.split_whitespace());
        }
        // These sides warm up on a store in memory, where even the sync path runs often enough for the JIT compiler,
        // and which leaves the disk nothing to write. The memory rows' side has no warm-up, which would count
        // towards its memory.
        let warm_up_dir = tempfile::tempdir_in("/dev/shm").unwrap();
        if matches!(self, Self::RocketMq { .. } | Self::Chronicle) {
            command.arg(format!("warmUpIn={}", warm_up_dir.path().display()));
        }
        let mut speaker = Speaker::start(command);
        let pid = speaker.process.id();
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let peak_mib = scope.spawn(|| watch_peak_memory(pid, &is_done));
            let mut result = speaker.hear();
            is_done.store(true, SeqCst);
            result["memory_mib"] = peak_mib.join().unwrap().into();
            eprintln!("{}: {work}: {result}", self.name());
            result
        })
    }

    fn command(self, dir: &Path) -> Command {
        match self {
            Self::Mqstore => {
                let mut command = Command::new(std::env::current_exe().unwrap());
                command.arg(mqstore_side::COMMAND).arg(dir);
                command
            }
            Self::RocketMq { .. } => ROCKETMQ_5.command(&ROOMY_HEAP, "RocketBench", dir),
            Self::RocketMqTightHeap => ROCKETMQ_5.command(&TIGHT_HEAP, "RocketBench", dir),
            Self::Kafka => KAFKA.command(&ROOMY_HEAP, "KafkaBench", dir),
            Self::Chronicle => {
                let options = [&ROOMY_HEAP[..], &CHRONICLE_OPTIONS].concat();
                CHRONICLE.command(&options, "ChronicleBench", dir)
            }
        }
    }
}

/// Samples a process's anonymous memory until the process exits or `is_done` is set. Returns the peak in MiB.
pub fn watch_peak_memory(pid: u32, is_done: &AtomicBool) -> f64 {
    let mut peak_mib = 0.0;
    while let Some(current_mib) = anonymous_mib(pid) {
        if is_done.load(SeqCst) {
            break;
        }
        peak_mib = current_mib.max(peak_mib);
        std::thread::sleep(Duration::from_millis(20));
    }
    peak_mib
}

/// A process's resident memory that is not page cache, or `None` if the process has exited.
pub fn anonymous_mib(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    let kib: f64 = value.trim_end_matches("kB").trim().parse().ok()?;
    Some(kib / 1024.0)
}
