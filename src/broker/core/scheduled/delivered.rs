//! The set of timers that have been delivered, in a few numbers.
//!
//! Timers are delivered in the order of their [`TimerKey`]s, among those that have been read from their queue. After a
//! delivery, all timers are thus done that had been read by then and whose keys are not above the delivered one's.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Record;
use crate::broker::core::envelope::Envelope;
use crate::broker::core::names::{TIMER_IS_EXACT, TIMER_OUT_MS};

/// RocketMQ rounds a timer's time down to a step, which is a multiple of this.
const ROCKETMQ_MIN_STEP_MS: i64 = 100;
const ROCKETMQ_MAX_STEP_MS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimerKey {
    /// In Unix milliseconds.
    pub due: i64,
    /// The timer's offset in the timer queue.
    pub offset: u64,
}

impl TimerKey {
    /// The key behind those of all timers that are due at this time.
    pub fn last_at(due: i64) -> Self {
        Self { due, offset: u64::MAX }
    }
}

/// Gives a message for the timer queue the time, in Unix milliseconds, at which it is due.
pub fn set_due_time(envelope: &mut Envelope<'_>, due: i64) {
    envelope.set(TIMER_OUT_MS, due.to_string());
    if looks_rounded(due) {
        envelope.set(TIMER_IS_EXACT, "true");
    }
}

/// Whether RocketMQ may have rounded a timer's time down to this one.
pub fn looks_rounded(time: i64) -> bool {
    time % ROCKETMQ_MIN_STEP_MS == 0
}

/// When a timer with this stated time is due. A time that looks rounded is put off by a whole step, so that the timer
/// is never early.
pub fn due_time(stated_time: i64, is_exact: bool) -> i64 {
    if is_exact || !looks_rounded(stated_time) {
        return stated_time;
    }
    stated_time.saturating_add(ROCKETMQ_MAX_STEP_MS)
}

/// The timer in a record of the timer queue.
#[derive(Clone, Copy)]
pub struct Timer {
    /// The time in the record, which RocketMQ has rounded down if it stored the record.
    stated_time: i64,
    is_exact: bool,
    offset: u64,
}

impl Timer {
    pub fn of(record: &Record<'_>) -> Self {
        let stated_time = record.property(TIMER_OUT_MS).and_then(|text| text.parse().ok());
        Self {
            stated_time: stated_time.unwrap_or(0),
            is_exact: record.property(TIMER_IS_EXACT).is_some(),
            offset: record.queue_offset(),
        }
    }

    pub fn key(self) -> TimerKey {
        TimerKey {
            due: due_time(self.stated_time, self.is_exact),
            offset: self.offset,
        }
    }
}

/// The timers from the queue offset `from` up to `scanned` whose keys are at most `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeliveredRun {
    #[serde(default, skip_serializing_if = "is_zero")]
    pub from: u64,
    pub scanned: u64,
    pub last: TimerKey,
    /// Whether `last` is compared with the timers' stated times, because RocketMQ made these deliveries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_stated_time: bool,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl DeliveredRun {
    pub fn new(offsets: Range<u64>, last: TimerKey) -> Self {
        Self {
            from: offsets.start,
            scanned: offsets.end,
            last,
            by_stated_time: false,
        }
    }

    fn contains(&self, timer: Timer) -> bool {
        let mut key = timer.key();
        if self.by_stated_time {
            key.due = timer.stated_time;
        }
        (self.from..self.scanned).contains(&timer.offset) && key <= self.last
    }

    fn includes(&self, other: &Self) -> bool {
        let has_offsets = self.from <= other.from && other.scanned <= self.scanned;
        self.by_stated_time == other.by_stated_time && has_offsets && other.last <= self.last
    }
}

/// There is one run, unless the clock has stepped back, a start is still reading, or another broker has delivered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeliveredTimers {
    /// Every timer below this queue offset has been delivered.
    oldest: u64,
    runs: Vec<DeliveredRun>,
    /// No record that waits below this queue offset makes another void, so those timers can be read in any order.
    #[serde(default)]
    no_recalls_below: u64,
}

impl DeliveredTimers {
    pub fn oldest(&self) -> u64 {
        self.oldest
    }

    pub fn no_recalls_below(&self) -> u64 {
        self.no_recalls_below
    }

    pub fn note_no_recalls_below(&mut self, offset: u64) {
        self.no_recalls_below = offset;
    }

    pub fn contains(&self, timer: Timer) -> bool {
        timer.offset < self.oldest || self.runs.iter().any(|run| run.contains(timer))
    }

    pub fn add(&mut self, new_run: DeliveredRun) {
        if new_run.scanned <= self.oldest.max(new_run.from) || self.runs.iter().any(|run| run.includes(&new_run)) {
            return;
        }
        self.runs.retain(|run| !new_run.includes(run));
        self.runs.push(new_run);
    }

    pub fn add_all_below(&mut self, offset: u64) {
        self.oldest = self.oldest.max(offset);
        self.runs.retain(|run| run.scanned > self.oldest);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_set_has_exactly_what_was_delivered_whatever_the_order_of_times() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut timers: Vec<Timer> = Vec::new();
            let mut waiting = BTreeSet::new();
            let mut delivered = DeliveredTimers::default();
            for _ in 0..200 {
                if random.bool() {
                    let timer = Timer {
                        stated_time: random.i64(0..20) * 50,
                        is_exact: random.bool(),
                        offset: timers.len() as u64,
                    };
                    waiting.insert(timer.key());
                    timers.push(timer);
                } else if let Some(last) = waiting.pop_first() {
                    let scanned = timers.len() as u64;
                    delivered.add(DeliveredRun::new(0..scanned, last));
                    if random.bool() {
                        delivered.add_all_below(waiting.iter().map(|key| key.offset).min().unwrap_or(scanned));
                    }
                }
                for timer in &timers {
                    assert_ne!(
                        delivered.contains(*timer),
                        waiting.contains(&timer.key()),
                        "seed {seed}"
                    );
                }
            }
        }
    }

    #[test]
    fn deliveries_in_order_take_one_run() {
        let mut delivered = DeliveredTimers::default();
        for offset in 0..100 {
            delivered.add(DeliveredRun::new(0..offset + 1, TimerKey { due: 7, offset }));
        }
        assert_eq!(delivered.runs.len(), 1);
    }
}
