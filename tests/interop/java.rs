//! Java's store, as a process that tests can drive.

use std::collections::BTreeMap;
use std::path::Path;

use mqstore::{Config, Store};
use serde_json::Value;

use crate::jvm::{Peer, ROCKETMQ_5, Speaker};
use crate::samples::Sample;
use crate::support::answers::{assert_answers, has_key};

pub const LOG_FILE: u64 = 16384;
/// Small files. Without the last two settings, Java loses keys in a crash, its own as well as ours.
pub const SETTINGS: [&str; 6] = [
    "mappedFileSizeCommitLog=16384",
    "mappedFileSizeConsumeQueue=400",
    "maxHashSlotNum=31",
    "maxIndexNum=300",
    "messageIndexSafe=true",
    "commitLogRecoverMaxNum=100000",
];
pub const WITH_CRC: &str = "enabledAppendPropCRC=true";
pub const VERIFYING: &str = "forceVerifyPropCRC=true";

/// Our settings to match.
pub fn config(peer: Peer) -> Config {
    Config::default()
        .log_file_size(LOG_FILE)
        .queue_file_size(400)
        .index_slots(31)
        .index_entries(300)
        .index_tags(peer == ROCKETMQ_5)
}

pub struct Java(pub Speaker);

impl Java {
    /// The process, which may yet fail to start its store.
    pub fn launch(peer: Peer, dir: &Path, settings: &[&str]) -> Self {
        let mut command = peer.command(&["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"], "Harness", dir);
        command.args(SETTINGS).args(settings);
        Self(Speaker::start(command))
    }

    pub fn start(peer: Peer, dir: &Path, settings: &[&str]) -> Self {
        let mut java = Self::launch(peer, dir, settings);
        java.0.hear();
        java
    }

    /// Sends a put without waiting for its answer.
    pub fn send(&mut self, samples: &[Sample]) {
        self.0
            .tell(&samples.iter().map(Sample::for_java).collect::<Value>().to_string());
    }

    /// The first message's log offset, and the store time.
    pub fn put(&mut self, samples: &[Sample]) -> (u64, i64) {
        self.send(samples);
        let receipt = self.0.hear();
        (
            receipt["physical_offset"].as_u64().unwrap(),
            receipt["store_timestamp"].as_i64().unwrap(),
        )
    }

    pub fn answers(&mut self) -> Vec<Value> {
        self.0.tell("answers");
        std::iter::repeat_with(|| self.0.hear())
            .take_while(|line| line["type"] != "end")
            .collect()
    }

    pub fn close(mut self) {
        self.0.tell("close");
        self.0.hear();
    }
}

/// The records among Java's answers, by log offset.
pub fn records(answers: &[Value]) -> BTreeMap<u64, &Value> {
    answers
        .iter()
        .filter_map(|line| Some((line["physical_offset"].as_u64()?, line)))
        .collect()
}

/// Java returned exactly `expected`, and found each by its keys; and our store says the same as Java.
#[track_caller]
pub fn assert_both_have(answers: &[Value], dir: &Path, peer: Peer, expected: &[Sample]) {
    let records = records(answers);
    assert_eq!(records.len(), expected.len());
    records
        .values()
        .zip(expected)
        .for_each(|(line, sample)| assert!(sample.is(line), "{line} is not {sample:?}"));
    for query in answers.iter().filter(|line| line["type"] == "query") {
        let hits = query["physical_offsets"].as_array().unwrap();
        let with_key = records
            .iter()
            .filter(|(_, line)| has_key(line, query["topic"].as_str().unwrap(), query["key"].as_str().unwrap()));
        let is_cut_short = query["max_num"] == hits.len();
        with_key.for_each(|(&offset, _)| {
            assert!(
                is_cut_short || hits.contains(&offset.into()),
                "Java does not find {offset}: {query}"
            )
        });
    }
    assert_answers(
        &Store::open_read_only(dir, config(peer)).unwrap(),
        answers,
        peer.version,
    );
}
