//! Records of the timer queue that make earlier timers void, as RocketMQ writes them.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::delivered::TimerKey;
use crate::Record;
use crate::broker::core::names::{REAL_TOPIC, UNIQUE_KEY};

/// A record with this property takes an earlier timer back. The value is that timer's unique key, perhaps after its
/// topic and a `+`.
pub const RECALLED_KEY: &str = "TIMER_DEL_UNIQKEY";
/// RocketMQ gives this property to the copy that it makes of a timer that waits for days.
pub const ROLL_COUNT: &str = "TIMER_ROLL_TIMES";

/// Memory has the key of a recall, which takes about as much as this many timers.
const TIMERS_PER_RECALL: u64 = 24;

#[derive(Default)]
pub struct Recalls {
    /// By due time and unique key, the queue offset of the record that makes earlier timers void.
    by_due_time: BTreeMap<i64, HashMap<String, u64>>,
    count: u64,
}

impl Recalls {
    /// The memory that the records take, as a number of timers.
    pub fn weight(&self) -> u64 {
        self.count * TIMERS_PER_RECALL
    }

    pub fn is_empty(&self) -> bool {
        self.by_due_time.is_empty()
    }

    /// Remembers the record, if it recalls or replaces an earlier timer.
    pub fn note(&mut self, record: &Record<'_>, key: TimerKey) {
        let replaced = || record.property(ROLL_COUNT).and(record.property(UNIQUE_KEY));
        if let Some(unique_key) = record.property(RECALLED_KEY).or_else(replaced) {
            let by_unique_key = self.by_due_time.entry(key.due).or_default();
            let is_new = by_unique_key.insert(unique_key.to_owned(), key.offset).is_none();
            self.count += u64::from(is_new);
        }
    }

    /// Forgets the records about timers that were due before this time.
    pub fn forget_before(&mut self, due: i64) {
        let kept = self.by_due_time.split_off(&due);
        let forgotten = std::mem::replace(&mut self.by_due_time, kept);
        self.count -= forgotten
            .values()
            .map(|by_unique_key| by_unique_key.len() as u64)
            .sum::<u64>();
    }

    /// Whether the record is a recall, or a later record has recalled or replaced it.
    pub fn is_void(&self, record: &Record<'_>, key: TimerKey) -> bool {
        if record.property(RECALLED_KEY).is_some() {
            return true;
        }
        let Some(by_unique_key) = self.by_due_time.get(&key.due) else {
            return false;
        };
        let unique_key = recall_key_of(record);
        let topic = record.property(REAL_TOPIC).unwrap_or_default();
        let is_superseded = |name: &str| by_unique_key.get(name).is_some_and(|offset| *offset > key.offset);
        is_superseded(&unique_key) || is_superseded(&format!("{topic}+{unique_key}"))
    }
}

/// The name by which a recall knows a timer. One that has no unique key goes by its log offset.
pub fn recall_key_of<'a>(record: &Record<'a>) -> Cow<'a, str> {
    match record.property(UNIQUE_KEY) {
        Some(unique_key) => unique_key.into(),
        None => format!("@{}", record.log_offset()).into(),
    }
}
