//! The one checker: what must hold of a store after any fault.

use std::collections::BTreeMap;
use std::path::Path;

use mqstore::{Config, QueryOptions, RecoveryReport, Store};

use crate::support::{assert_verifies, read_queue};
use crate::workload::{Event, Id, Place, Producer};

/// Beyond this many messages, the keys of old ones are sampled; `verify` still checks them all.
const KEYS_QUERIED: usize = 400;
/// Room for the numbered promises of any one suite.
const PROMISES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    PowerCut,
}

/// What was put, and what was promised.
#[derive(Clone, Default)]
pub struct Ledger {
    pub placed: BTreeMap<Id, Place>,
    /// For each producer since the last check, the last message that it tried to put.
    tried: BTreeMap<u32, u32>,
    survives_kill: u64,
    survives_power_cut: u64,
    producers: u32,
    pub promised: [u64; PROMISES],
}

pub struct Outcome {
    pub report: RecoveryReport,
    /// How many placed messages were lost, as the mode allows.
    pub lost: usize,
}

impl Ledger {
    /// Numbers for producers that have not been used before.
    pub fn new_producers(&mut self, count: u32) -> std::ops::Range<u32> {
        self.producers += count;
        self.producers - count..self.producers
    }

    pub fn new_producer(&mut self) -> Producer {
        Producer::new(self.new_producers(1).start)
    }

    pub fn note(&mut self, event: Event) {
        match event {
            Event::Trying(id) => drop(self.tried.insert(id.producer, id.number)),
            Event::Placed(id, place) => drop(self.placed.insert(id, place)),
            Event::Promised(which, value) => self.promised[which] = value,
            Event::SurvivesKill(end) => self.survives_kill = self.survives_kill.max(end),
            Event::SurvivesPowerCut(end) => self.survives_power_cut = self.survives_power_cut.max(end),
        }
    }

    /// After a clean close, or once what a power cut left has been found.
    pub fn promise_everything(&mut self) {
        self.note(Event::SurvivesPowerCut(
            self.placed.values().map(|place| place.end).max().unwrap_or(0),
        ));
    }

    /// Holds an open store against the ledger, which from then on has exactly what was found.
    /// A message that is gone now must never come back.
    pub fn settle(&mut self, store: &Store, fault: Fault) -> usize {
        let found = read_all(store);
        let promised = self
            .survives_power_cut
            .max(if fault == Fault::Kill { self.survives_kill } else { 0 });
        let log_end = store.status().written;
        assert!(
            log_end
                >= self
                    .placed
                    .values()
                    .map(|place| place.end)
                    .filter(|&end| end <= promised)
                    .max()
                    .unwrap_or(0),
            "the log ends at {log_end}, but {promised} was promised"
        );
        // What survives is a prefix: everything placed below the log's end, where it was placed.
        let mut lost = 0;
        for (id, place) in &self.placed {
            assert_eq!(
                found.get(id),
                Some(place).filter(|place| place.end <= log_end),
                "{id:?}, with the log ending at {log_end}"
            );
            lost += usize::from(place.end > log_end);
        }
        for id in found.keys().filter(|id| !self.placed.contains_key(id)) {
            assert!(
                self.tried.get(&id.producer).is_some_and(|&last| id.number <= last),
                "{id:?} was never put, or had been lost"
            );
        }
        let sample = found.len().div_ceil(KEYS_QUERIED).max(1);
        for (_, (id, place)) in found
            .iter()
            .enumerate()
            .filter(|(at, _)| at % sample == 0 || at + 50 >= found.len())
        {
            let spec = id.spec();
            let hits = store.query(spec.topic, &spec.key, &QueryOptions::default()).unwrap();
            assert_eq!(
                hits.iter().map(|record| record.log_offset()).collect::<Vec<_>>(),
                [place.log_offset],
                "the key of {id:?}"
            );
        }
        (self.placed, self.survives_kill) = (found, log_end);
        self.survives_power_cut = self.survives_power_cut.min(log_end);
        self.tried.clear();
        lost
    }

    /// The whole check, for the store in `dir` as a fault left it. It recovers the store, puts more, and closes it.
    pub fn check(&mut self, dir: &Path, config: &Config, fault: Fault) -> Outcome {
        let preview = Store::open_read_only(dir, config.clone())
            .ok()
            .map(|store| read_all(&store));
        let store = Store::open(dir, config.clone()).unwrap();
        let lost = self.settle(&store, fault);
        assert!(
            preview.unwrap_or_default() == self.placed,
            "a read-only open showed other messages than recovery kept"
        );

        let mut producer = self.new_producer();
        (0..5).for_each(|_| producer.put(&store, |event| self.note(event)).unwrap());
        store.close().unwrap();
        self.promise_everything();
        assert!(
            read_all(&Store::open_read_only(dir, config.clone()).unwrap()) == self.placed,
            "the puts after recovery are not as placed"
        );
        assert_verifies(dir, config);
        Outcome {
            report: store.recovery().clone(),
            lost,
        }
    }
}

/// Every message in every queue, each checked byte for byte, with no gap and no duplicate.
pub fn read_all(store: &Store) -> BTreeMap<Id, Place> {
    let mut found = BTreeMap::new();
    for queue in store.queues().unwrap() {
        let offsets = read_queue(store, &queue.topic, queue.queue_id, |record| {
            let id = record
                .keys()
                .next()
                .and_then(Id::of_key)
                .expect("every message has its id as a key");
            let spec = id.spec();
            assert!(
                (
                    record.topic(),
                    record.queue_id(),
                    record.tag().unwrap_or(""),
                    record.body()
                ) == (spec.topic, spec.queue_id, spec.tag, &spec.body)
            );
            let end = record.log_offset() + record.as_bytes().len() as u64;
            let place = Place {
                queue_offset: record.queue_offset(),
                log_offset: record.log_offset(),
                end,
            };
            assert_eq!(found.insert(id, place), None, "{id:?} is there twice");
            record.queue_offset()
        });
        assert!(offsets.iter().copied().eq(0..queue.offsets.end), "{queue:?} has a gap");
    }
    found
}
