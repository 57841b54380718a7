//! Running one side on one piece of work.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::Value;

use crate::jvm::{KAFKA, ROCKETMQ_5, Speaker};

const DEFAULT_WORK: &str = "work=put size=128 producers=1 queues=8 batch=1";
/// Enough that the collector is not what is measured, and room for the pool's five log files.
pub const ROOMY_HEAP: [&str; 3] = ["-Xms2g", "-Xmx2g", "-XX:MaxDirectMemorySize=8g"];
/// For the memory row, where Java is at its best with a heap that starts small and stays so.
const TIGHT_HEAP: [&str; 2] = ["-Xms32m", "-Xmx128m"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Ours,
    /// With its name, and its settings.
    RocketMq(&'static str, &'static str),
    RocketMqTightHeap,
    Kafka,
}

pub const ROCKETMQ_SETTINGS: [Side; 3] = [
    Side::RocketMq("default", ""),
    Side::RocketMq("warmed", "warmMapedFileEnable=true"),
    Side::RocketMq("transient pool", "transientStorePoolEnable=true"),
];

impl Side {
    pub fn name(self) -> String {
        match self {
            Self::Ours => "mqstore".to_owned(),
            Self::RocketMq(name, _) => format!("RocketMQ, {name}"),
            Self::RocketMqTightHeap => "RocketMQ, 128 MiB heap".to_owned(),
            Self::Kafka => "Kafka".to_owned(),
        }
    }

    /// The side's answer, with the peak of its memory that is not page cache added as `memory_mib`.
    pub fn run(self, dir: &Path, work: &str) -> Value {
        let (mut command, settings) = match self {
            Self::Ours => {
                let mut command = Command::new(std::env::current_exe().unwrap());
                command.arg(crate::ours::COMMAND).arg(dir);
                (command, "")
            }
            Self::RocketMq(_, settings) => (ROCKETMQ_5.command(&ROOMY_HEAP, "RocketBench", dir), settings),
            Self::RocketMqTightHeap => (ROCKETMQ_5.command(&TIGHT_HEAP, "RocketBench", dir), ""),
            Self::Kafka => (KAFKA.command(&ROOMY_HEAP, "KafkaBench", dir), ""),
        };
        command.args([DEFAULT_WORK, work, settings].iter().flat_map(|args| args.split_whitespace()));
        // In memory, where even the sync path runs often enough for the JIT. It would count in the memory row.
        let warm_up = tempfile::tempdir_in("/dev/shm").unwrap();
        command.args(matches!(self, Self::RocketMq(..)).then(|| format!("warmUpIn={}", warm_up.path().display())));
        let mut speaker = Speaker::start(command);
        let (status, is_done) = (format!("/proc/{}/status", speaker.process.id()), AtomicBool::new(false));
        let watch = || {
            let mut peak = 0.0;
            while let Some(now) = anonymous_mib(&status).filter(|_| !is_done.load(SeqCst)) {
                peak = now.max(peak);
                std::thread::sleep(Duration::from_millis(20));
            }
            peak
        };
        std::thread::scope(|scope| {
            let peak = scope.spawn(watch);
            let mut answer = speaker.hear();
            is_done.store(true, SeqCst);
            answer["memory_mib"] = peak.join().unwrap().into();
            eprintln!("{}: {work}: {answer}", self.name());
            answer
        })
    }
}

pub fn anonymous_mib(status: &str) -> Option<f64> {
    let text = std::fs::read_to_string(status).ok()?;
    Some(
        text.lines()
            .find_map(|line| line.strip_prefix("RssAnon:"))?
            .trim_end_matches("kB")
            .trim()
            .parse::<f64>()
            .ok()?
            / 1024.0,
    )
}
