//! The work that is compared, and the targets.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::bare::{self, in_scratch, median};
use crate::sides::{ROCKETMQ_SETTINGS, Side};

pub const ROUNDS: usize = 3;
const SYNC: &str = "flushDiskType=SYNC_FLUSH size=1024";
const SYNC_RECORD_LEN: usize = 1171;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    /// Ours divided by the peer's must be at least this.
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub unit: String,
    pub ours: f64,
    pub peer: String,
    pub theirs: f64,
    pub target: Target,
}

/// A row's name, the member of the answers that it shows, its unit and its target.
pub type Figure = (&'static str, &'static str, &'static str, Target);

impl Row {
    pub fn of(&(name, member, unit, target): &Figure, ours: &[Value], peer: &str, theirs: &[Value]) -> Self {
        let (ours, theirs) = (figure(ours, member), figure(theirs, member));
        Self { name: name.to_owned(), unit: unit.to_owned(), ours, peer: peer.to_owned(), theirs, target }
    }
}

pub fn figure(answers: &[Value], member: &str) -> f64 {
    median(answers.iter().map(|answer| answer[member].as_f64().unwrap()).collect())
}

/// Runs the sides in turn. The first round tries each of `peers`; the others, those that were best at some figure.
fn versus(peers: &[Side], figures: &[Figure], run: impl Fn(Side, &Path) -> Value) -> Vec<Row> {
    let mut ours = vec![in_scratch(|dir| run(Side::Ours, dir))];
    let mut theirs: Vec<_> = peers.iter().map(|&peer| (peer, vec![in_scratch(|dir| run(peer, dir))])).collect();
    let best = |theirs: &[(Side, Vec<Value>)], &(_, member, _, target): &Figure| {
        let merit =
            |answers: &[Value]| figure(answers, member) * if matches!(target, Target::AtLeast(_)) { 1.0 } else { -1.0 };
        theirs.iter().max_by(|one, other| merit(&one.1).total_cmp(&merit(&other.1))).unwrap().clone()
    };
    let kept: Vec<Side> = figures.iter().map(|figure| best(&theirs, figure).0).collect();
    theirs.retain(|(peer, _)| kept.contains(peer));
    for _ in 1..ROUNDS {
        ours.push(in_scratch(|dir| run(Side::Ours, dir)));
        theirs.iter_mut().for_each(|(peer, answers)| answers.push(in_scratch(|dir| run(*peer, dir))));
    }
    let row = |shown: &Figure| {
        let (peer, answers) = best(&theirs, shown);
        Row::of(shown, &ours, &peer.name(), &answers)
    };
    figures.iter().map(row).collect()
}

fn against_bare_syncs() -> Vec<Row> {
    let round = |_| {
        let ours = in_scratch(|dir| Side::Ours.run(dir, &format!("{SYNC} count=10000")))["put_per_s"].clone();
        json!({"ours": ours, "bare": in_scratch(|dir| bare::write_and_sync_each(dir, 10_000, &[b'x'; SYNC_RECORD_LEN]))})
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let (name, peer) = ("sync, 1 KiB, 1 producer".to_owned(), "`pwrite` + `fdatasync`".to_owned());
    vec![Row {
        name,
        unit: "/s".to_owned(),
        ours: figure(&rounds, "ours"),
        peer,
        theirs: figure(&rounds, "bare"),
        target: Target::AtLeast(0.8),
    }]
}

fn against_the_disk() -> Vec<Row> {
    const BYTES: u64 = 8 << 30;
    let round = |_| {
        let (answer, sent) = in_scratch(|dir| {
            let before = bare::bytes_sent_to_disk(dir);
            (
                Side::Ours.run(dir, &format!("work=to-disk size=1024 count={}", BYTES / SYNC_RECORD_LEN as u64)),
                bare::bytes_sent_to_disk(dir) - before,
            )
        });
        let stored = answer["stored_bytes"].as_f64().unwrap();
        let disk = in_scratch(|dir| bare::sequential_rate(dir, BYTES));
        json!({"ours": stored / answer["seconds"].as_f64().unwrap() / 1e6, "disk": disk / 1e6, "sent": sent / 1e6, "stored": stored / 1e6})
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let row = |name: &str, unit: &str, ours, peer: &str, theirs, target| Row {
        name: name.to_owned(),
        unit: unit.to_owned(),
        ours: figure(&rounds, ours),
        peer: peer.to_owned(),
        theirs: figure(&rounds, theirs),
        target,
    };
    vec![
        row(
            "async, 1 KiB, 8 GiB, until on disk",
            "MB/s",
            "ours",
            "the disk, sequential",
            "disk",
            Target::AtLeast(0.85),
        ),
        row("bytes sent to the disk for that", "MB", "sent", "log, queues and index", "stored", Target::AtMost(1.15)),
    ]
}

pub fn measure(chosen: &[String]) -> Vec<Row> {
    use Target::{AtLeast, AtMost};
    let put = |name, ratio| (name, "put_per_s", "/s", AtLeast(ratio));
    let get = |name| (name, "get_per_s", "/s", AtLeast(2.0));
    let rocketmq =
        |work: &str, figures: &[Figure]| versus(&ROCKETMQ_SETTINGS, figures, |side, dir| side.run(dir, work));
    // With its pool and sync flush together, Java's puts time out.
    let synced = |work: &str, figure| {
        versus(&ROCKETMQ_SETTINGS[..2], &[figure], |side, dir| side.run(dir, &format!("{SYNC} {work}")))
    };
    let replicated = |work: &str, name| {
        let work = format!("brokerRole=SYNC_MASTER totalReplicas=2 inSyncReplicas=2 size=1024 {work}");
        versus(&ROCKETMQ_SETTINGS[..1], &[put(name, 2.0)], |side, dir| side.run(dir, &work))
    };
    let kafka = |work: &str, name| {
        versus(&[Side::Kafka], &[put(name, 1.0)], |side, dir| {
            side.run(dir, &format!("messageIndexEnable=false {work}"))
        })
    };
    let restart = |side: Side, dir: &Path| {
        side.run(dir, "size=1024 count=2600000");
        side.run(dir, "work=restart size=1024 count=2600000")
    };
    let latency = [
        ("put latency at 100 k/s, p99", "p99_us", "µs", AtMost(0.5)),
        ("put latency at 100 k/s, p99.9", "p999_us", "µs", AtMost(0.5)),
    ];
    let memory = [("memory that is not page cache", "memory_mib", "MiB", AtMost(1.0 / 3.0))];

    let groups: [(&str, &dyn Fn() -> Vec<Row>); 18] = [
        ("broker", &crate::broker::rows),
        ("async-small-1", &|| {
            rocketmq("work=put-get count=4000000", &[put("async, 128 B, 1 producer", 4.0), get("get, 128 B")])
        }),
        ("async-small-4", &|| rocketmq("count=4000000 producers=4", &[put("async, 128 B, 4 producers", 4.0)])),
        ("async-large", &|| {
            rocketmq("work=put-get size=1024 count=1500000", &[put("async, 1 KiB", 2.5), get("get, 1 KiB")])
        }),
        ("disk", &against_the_disk),
        ("synced-1", &|| synced("count=5000", put("sync, 1 KiB, 1 producer", 2.0))),
        ("synced-bare", &against_bare_syncs),
        ("synced-64", &|| synced("count=128000 producers=64", put("sync, 1 KiB, 64 producers", 3.0))),
        ("replicated-1", &|| replicated("count=100000", "with a sync replica, 1 KiB, 1 producer")),
        ("replicated-64", &|| replicated("count=400000 producers=64", "with a sync replica, 1 KiB, 64 producers")),
        ("queues", &|| rocketmq("count=2000000 queues=10000", &[put("async, 128 B, 10,000 queues", 3.0)])),
        ("latency", &|| rocketmq("work=paced size=1024 rate=100000 count=1900000", &latency)),
        ("restart", &|| {
            versus(
                &ROCKETMQ_SETTINGS[..1],
                &[("restart after a kill with 3 GB written", "restart_ms", "ms", AtMost(0.1))],
                restart,
            )
        }),
        ("memory", &|| {
            versus(&[Side::RocketMqTightHeap], &memory, |side, dir| side.run(dir, "size=1024 count=1500000"))
        }),
        ("kafka-8-single", &|| kafka("count=1000000", "128 B, 8 partitions")),
        ("kafka-8-batch", &|| kafka("count=8000000 batch=100", "128 B, 8 partitions, batches of 100")),
        ("kafka-1000-single", &|| kafka("count=1000000 queues=1000", "128 B, 1,000 partitions")),
        ("kafka-1000-batch", &|| {
            kafka("count=8000000 queues=1000 batch=100", "128 B, 1,000 partitions, batches of 100")
        }),
    ];
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|part| name.contains(part.as_str()));
    groups
        .iter()
        .filter(|(name, _)| is_chosen(name))
        .flat_map(|(_, group)| group())
        .inspect(crate::report::print_json)
        .collect()
}
