//! 100,000 queues written, killed, reopened and read under tight limits, beside 10,000.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use mqstore::{Config, GetOptions, Message, Shutdown, Store};

use crate::measures::{MIB, at_most, disk_use, median, memory_mib, scratch};

pub const CHILD: &str = "--child";
const MESSAGES_IN_EACH: u64 = 30;
const QUEUES_IN_A_TOPIC: u64 = 100;
const BLOCK: u64 = 4096;

/// Does one part under `ulimit -n 1024` and 256 MiB of private memory, and prints the peak of the latter.
pub fn child(dir: &Path, count: u64, work: &str) -> bool {
    for (resource, most) in [(libc::RLIMIT_NOFILE, 1024), (libc::RLIMIT_DATA, 256 * MIB)] {
        let limit = libc::rlimit {
            rlim_cur: most,
            rlim_max: most,
        };
        // SAFETY: the pointer is valid for the call.
        let result = unsafe { libc::setrlimit(resource, &limit) };
        assert_eq!(result, 0);
    }
    let store = Store::open(dir, Config::default()).unwrap();
    let topics: Vec<String> = (0..count / QUEUES_IN_A_TOPIC)
        .map(|number| format!("topic-{number}"))
        .collect();
    let queues = || {
        topics
            .iter()
            .flat_map(|topic| (0..QUEUES_IN_A_TOPIC as u32).map(move |queue_id| (topic, queue_id)))
    };
    let mut peak = memory_mib("RssAnon");
    if work == "write" {
        for round in 0..MESSAGES_IN_EACH {
            for (topic, queue_id) in queues() {
                store
                    .put(
                        &Message::new(topic, &[round as u8; 128])
                            .queue(queue_id)
                            .key(&format!("{round}-{queue_id}")),
                    )
                    .unwrap();
            }
            // So that the kill finds every queue with a file, and with entries that are not in it.
            if round == MESSAGES_IN_EACH / 2 {
                store.checkpoint().unwrap();
            }
            peak = peak.max(memory_mib("RssAnon"));
        }
        println!("{peak}");
        // SAFETY: the call has no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    }
    assert_eq!(store.recovery().shutdown, Shutdown::Crashed);
    store.checkpoint().unwrap();
    for (topic, queue_id) in queues() {
        let batch = store.get(topic, queue_id, 0, &GetOptions::default()).unwrap();
        assert!(
            batch
                .iter()
                .map(|record| u64::from(record.body()[0]))
                .eq(0..MESSAGES_IN_EACH)
        );
    }
    println!("{}", peak.max(memory_mib("RssAnon")));
    store.close().is_ok()
}

/// Seconds, MiB of memory, and bytes of queue files.
fn round(count: u64) -> [f64; 3] {
    let (dir, started) = (scratch(), Instant::now());
    let [written, read] = ["write", "read"].map(|work| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command
            .arg(CHILD)
            .arg(dir.path())
            .args([&count.to_string(), work])
            .stderr(std::io::stderr())
            .output()
            .unwrap();
        assert!(if work == "write" {
            output.status.signal() == Some(libc::SIGKILL)
        } else {
            output.status.success()
        });
        (
            started.elapsed().as_secs_f64(),
            String::from_utf8_lossy(&output.stdout).trim().parse::<f64>().unwrap(),
        )
    });
    let (files, dirs) = disk_use(&dir.path().join("consumequeue"));
    println!(
        "{count} queues: written in {:.2} s with {:.0} MiB, reopened and read in {:.2} s with {:.0} MiB; {} MiB of files, {} MiB of directories",
        written.0,
        written.1,
        read.0 - written.0,
        read.1,
        files / MIB,
        dirs / MIB
    );
    [read.0, written.1.max(read.1), files as f64]
}

pub fn run() -> bool {
    let rounds: Vec<_> = (0..3).map(|_| [round(10_000), round(100_000)]).collect();
    let figure = |size: usize, which: usize| median(rounds.iter().map(|round| round[size][which]).collect());
    let needed = 100_000 * (MESSAGES_IN_EACH * 20).next_multiple_of(BLOCK);
    at_most(
        "seconds at 100,000 queues and at 10,000",
        figure(1, 0),
        figure(0, 0),
        10.0,
    ) & at_most("MiB of memory", figure(1, 1), figure(0, 1), 10.0)
        & at_most(
            "MiB of queue files, and of the blocks that their entries need",
            figure(1, 2) / MIB as f64,
            needed as f64 / MIB as f64,
            1.0,
        )
}
