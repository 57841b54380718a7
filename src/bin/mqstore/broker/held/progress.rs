//! How far held messages have been delivered, kept where RocketMQ looks for it.

use std::collections::BTreeMap;
use std::path::Path;

use mqstore::{MetadataFile, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::delays;
use crate::broker::Broker;
use crate::broker::names::{DELAY_TOPIC, HALF_TOPIC, SETTLED_TOPIC, TIMER_TOPIC, TRANSACTION_GROUP};
use crate::broker::requests::lookup::first_from;
use crate::broker::wire::Cursor;

/// Our member of `delayOffset.json`.
const TIMERS: &str = "mqstoreTimers";
const TRANSACTION_TOPICS: [&str; 2] = [HALF_TOPIC, SETTLED_TOPIC];

#[derive(PartialEq, Eq)]
pub struct Progress {
    /// The next queue offset, by level.
    pub delays: BTreeMap<u32, u64>,
    pub timers: TimerProgress,
    /// The oldest open transaction, and the oldest note that may settle it or a later one.
    pub transactions: [u64; 2],
}

/// Delivered are the timers below `oldest`, and those below `scanned` that were due by `through`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerProgress {
    pub oldest: u64,
    pub scanned: u64,
    pub through: i64,
}

impl TimerProgress {
    pub fn covers(&self, offset: u64, due: i64) -> bool {
        offset < self.scanned && due <= self.through
    }

    /// From RocketMQ's `config/timercheck`. Without that file, nothing counts as delivered.
    pub fn of_java(dir: &Path) -> Self {
        std::fs::read(dir.join("config/timercheck")).ok().and_then(|bytes| Self::decode(&bytes)).unwrap_or_default()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut rest = Cursor(bytes);
        let [next_slot, _, own_offset, masters_offset] = [(); 4].map(|()| rest.array().map(i64::from_be_bytes));
        Some(Self {
            oldest: 0,
            scanned: own_offset?.min(masters_offset?).try_into().ok()?,
            through: next_slot?.saturating_sub(1),
        })
    }
}

impl Progress {
    pub fn load(broker: &Broker) -> Result<Self> {
        let store = &broker.store;
        let file: Value = serde_json::from_str(&store.export_metadata(MetadataFile::DelayOffsets)?).unwrap_or_default();
        let level = |(level, next): (&String, &Value)| Some((level.parse().ok()?, next.as_u64()?));
        let [half, settled] = TRANSACTION_TOPICS.map(|topic| store.committed_offset(TRANSACTION_GROUP, topic, 0));
        let mut timers = TimerProgress::deserialize(&file[TIMERS]).unwrap_or_default();
        timers.scanned = timers.scanned.min(store.queue_range(TIMER_TOPIC, 0)?.end);
        Ok(Self {
            delays: file["offsetTable"].as_object().into_iter().flatten().filter_map(level).collect(),
            timers,
            transactions: [half?.unwrap_or(0), settled?.unwrap_or(0)],
        })
    }

    /// The deliveries that it speaks of must be durable.
    pub fn save(&self, broker: &Broker, before: &Self) -> Result<()> {
        let store = &broker.store;
        if (&self.delays, self.timers) != (&before.delays, before.timers) {
            let file = json!({"offsetTable": self.delays, TIMERS: self.timers});
            store.import_metadata(MetadataFile::DelayOffsets, file.to_string())?;
        }
        if self.transactions != before.transactions {
            for (topic, offset) in TRANSACTION_TOPICS.into_iter().zip(self.transactions) {
                store.commit_offset(TRANSACTION_GROUP, topic, 0, offset)?;
            }
        }
        Ok(())
    }

    /// Keeps retention from every record that a start from here would need.
    pub fn keep_log(&self, broker: &Broker) -> Result<()> {
        let mut needed = broker.store.status().dispatched;
        let level = |queue_id: u32| (DELAY_TOPIC, queue_id, self.delays.get(&(queue_id + 1)).copied().unwrap_or(0));
        let transactions = TRANSACTION_TOPICS.into_iter().zip(self.transactions).map(|(topic, next)| (topic, 0, next));
        let queues = (0..delays::queue_count(broker)?).map(level).chain([(TIMER_TOPIC, 0, self.timers.oldest)]);
        for (topic, queue_id, next) in queues.chain(transactions) {
            needed =
                needed.min(first_from(broker, topic, queue_id, next, |record| record.log_offset())?.unwrap_or(needed));
        }
        broker.store.keep_from(Some(needed));
        Ok(())
    }
}
