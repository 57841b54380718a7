//! A real client's load, and the checker that holds its history against the stores.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use mqstore::{Config, Store};
use serde::Deserialize;

use crate::jvm::{APACHE_5, Speaker};
use crate::network::{Host, MODEST};
use crate::servers::wait_until;
use crate::support::read_queue;

pub struct Load(Speaker);

/// A broker's name, a queue id, a queue offset, and the number of the message there.
type Event = (String, u32, u64, u64);

#[derive(Deserialize)]
pub struct History {
    pub acknowledged: Vec<Event>,
    read: Vec<Event>,
    consumed: BTreeSet<u64>,
}

impl Load {
    /// It starts once topic `load` has so many queues.
    pub fn start(host: &Host, queues: usize) -> Self {
        Self::with_option(host, queues, "-Dheld=false")
    }

    /// The same with delayed, timed and transactional messages, each of which must be consumed in the end.
    pub fn with_held(host: &Host, queues: usize) -> Self {
        Self::with_option(host, queues, "-Dheld=true")
    }

    fn with_option(host: &Host, queues: usize, option: &str) -> Self {
        let mut command = host.java(
            APACHE_5,
            &[
                &MODEST[..],
                &["-DrouteInterval=200", "-DheartbeatInterval=1000", option],
            ]
            .concat(),
            "Load",
        );
        command.arg(queues.to_string());
        Self(Speaker::start(command))
    }

    pub fn acknowledged(&mut self) -> u64 {
        self.0.tell("count");
        self.0.hear()["acknowledged"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn await_more(&mut self, count: u64) {
        let goal = self.acknowledged() + count;
        wait_until("more messages are acknowledged", || self.acknowledged() >= goal);
    }

    pub fn finish(mut self) -> History {
        self.0.tell("finish");
        History::deserialize(self.0.hear()).unwrap()
    }
}

impl History {
    /// `stores` has a directory for each broker's name.
    pub fn check(&self, stores: &[(&str, &Path)]) {
        let mut stored = BTreeMap::new();
        for (name, dir) in stores {
            let store = Store::open_read_only(dir, Config::default()).unwrap();
            for queue in store.queues().unwrap().iter().filter(|queue| queue.topic == "load") {
                stored.extend(read_queue(&store, "load", queue.queue_id, |record| {
                    let number = str::from_utf8(record.body())
                        .unwrap()
                        .split(' ')
                        .next()
                        .unwrap()
                        .parse::<u64>()
                        .unwrap();
                    ((*name, queue.queue_id, record.queue_offset()), number)
                }));
            }
        }
        assert!(!self.acknowledged.is_empty() && !self.read.is_empty());
        let is_stored =
            |(name, queue_id, offset, number): &Event| stored.get(&(&**name, *queue_id, *offset)) == Some(number);
        assert_eq!(
            self.acknowledged.iter().find(|event| !is_stored(event)),
            None,
            "an acknowledged message is lost"
        );
        assert_eq!(
            self.read.iter().find(|event| !is_stored(event)),
            None,
            "a message was read, and is gone"
        );
        let numbers: BTreeSet<_> = stored.values().copied().collect();
        assert_eq!(
            self.consumed.difference(&numbers).next(),
            None,
            "a message was consumed, and is gone"
        );
        let mut last = BTreeMap::new();
        for event @ (name, queue_id, offset, number) in &self.acknowledged {
            assert!(self.consumed.contains(number), "{event:?} was not consumed");
            assert!(
                last.insert((name, queue_id), offset) < Some(offset),
                "{event:?} is out of order"
            );
        }
    }
}

/// Waits until the stores' logs are as long as each other, and checks that they have the same records.
pub fn assert_same_logs(dirs: &[&Path]) {
    let open = |dir: &&Path| Store::open_read_only(dir, Config::default()).unwrap();
    let mut ends = BTreeSet::new();
    wait_until("the logs are as long as each other", || {
        ends = dirs.iter().map(|dir| open(dir).status().written).collect();
        ends.len() == 1
    });
    // The master may yet append a note of its own between two of the scans.
    let end = ends.pop_first().unwrap();
    let logs: Vec<_> = dirs
        .iter()
        .map(|dir| crate::support::log_records_below(&open(dir), end))
        .collect();
    assert!(logs.iter().all(|log| *log == logs[0]), "the logs differ");
    assert!(
        open(&dirs[0]).status().written > 2 * open(&dirs[0]).status().log_file_size,
        "the log has hardly rolled"
    );
}
