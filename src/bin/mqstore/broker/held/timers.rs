//! Timed delivery. All such messages share one queue, and memory holds 16 bytes for each that waits.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use mqstore::{Record, Result};

use super::progress::{Progress, TimerProgress};
use super::{READ_AT_ONCE, deliver, has_room, millis, read_on};
use crate::broker::Broker;
use crate::broker::envelope::Envelope;
use crate::broker::names::{REAL_TOPIC, TIMER_TOPIC, UNIQUE_KEY};
use crate::broker::wire::Refusal;
use crate::broker::wire::codes::response;
use crate::time;

/// The properties that ask for it. The first that a message has counts.
pub const REQUESTS: [&str; 3] = ["TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"];
pub const DUE: &str = "TIMER_OUT_MS";
/// On a record that takes an earlier one back: its unique key, perhaps after its topic and a `+`.
const RECALLED_KEY: &str = "TIMER_DEL_UNIQKEY";
/// On the copy that RocketMQ makes of a message that waits for days.
const ROLL_COUNT: &str = "TIMER_ROLL_TIMES";
/// RocketMQ rounds times down to a step that is a multiple of the first of these, and at most the second.
const JAVA_STEP_MS: (i64, i64) = (100, 1000);

pub fn divert(broker: &Broker, envelope: &mut Envelope<'_>) -> Result<(), Refusal> {
    let refuse = |reason: String| Refusal::new(response::BAD_MESSAGE, reason);
    let asked = REQUESTS
        .iter()
        .zip([1000, 1, 0])
        .find_map(|(name, unit)| Some((name, envelope.get(name)?, unit)));
    let Some((name, text, unit)) = asked else { return Ok(()) };
    let (now, value) = (
        time::now(),
        text.parse::<i64>()
            .map_err(|_| refuse(format!("{name} cannot be {text:.40?}")))?,
    );
    let due = if unit == 0 {
        value
    } else {
        now.saturating_add(value.saturating_mul(unit))
    };
    let longest = broker.settings.longest_timer;
    if due.saturating_sub(now) > millis(longest) {
        return Err(refuse(format!(
            "a message can be held for at most {} (timerMaxDelaySec)",
            time::format_age(longest)
        )));
    }
    if due > now {
        has_room(
            &broker.held.pending_timers,
            broker.settings.most_timers,
            "too many timers wait (maxPendingTimers)",
        )?;
        envelope.set(DUE, (due + i64::from(due % JAVA_STEP_MS.0 == 0)).to_string());
        envelope.divert(TIMER_TOPIC, 0);
    }
    Ok(())
}

fn stated_time(record: &Record<'_>) -> i64 {
    record.property(DUE).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Our own times are exact, and never look rounded.
fn due_time(record: &Record<'_>) -> i64 {
    let stated = stated_time(record);
    if stated % JAVA_STEP_MS.0 == 0 {
        stated.saturating_add(JAVA_STEP_MS.1)
    } else {
        stated
    }
}

pub fn is_delivered(saved: &Progress, record: &Record<'_>) -> bool {
    let offset = record.queue_offset();
    saved.timers.covers(offset, due_time(record))
        || saved
            .javas
            .iter()
            .any(|javas| javas.covers(offset, stated_time(record)))
}

pub struct Timers {
    /// Due times and queue offsets.
    waiting: BinaryHeap<Reverse<(i64, u64)>>,
    /// By due time and unique key, the offset of the record that makes earlier ones void.
    superseded: HashMap<(i64, String), u64>,
    progress: TimerProgress,
    has_changed: bool,
}

impl Timers {
    pub fn load(broker: &Broker, saved: &Progress) -> Result<Self> {
        let progress = TimerProgress {
            scanned: saved.timers.oldest,
            ..saved.timers
        };
        let mut timers = Self {
            waiting: BinaryHeap::new(),
            superseded: HashMap::new(),
            progress,
            has_changed: true,
        };
        while timers.scan(broker, |record| is_delivered(saved, record))? {}
        Ok(timers)
    }

    fn scan(&mut self, broker: &Broker, is_delivered: impl Fn(&Record<'_>) -> bool) -> Result<bool> {
        read_on(&broker.store, (TIMER_TOPIC, 0), &mut self.progress.scanned, |record| {
            if !is_delivered(record) {
                let (due, offset) = (due_time(record), record.queue_offset());
                let voided = record
                    .property(RECALLED_KEY)
                    .or(record.property(ROLL_COUNT).and(record.property(UNIQUE_KEY)));
                self.superseded
                    .extend(voided.map(|key| ((due, key.to_owned()), offset)));
                self.waiting.push(Reverse((due, offset)));
                self.has_changed = true;
            }
            Ok(true)
        })
    }

    /// Returns whether more may be due.
    pub fn deliver(&mut self, broker: &Broker) -> Result<bool> {
        let (has_more, now) = (self.scan(broker, |_| false)?, time::now());
        broker.held.pending_timers.store(self.waiting.len(), Relaxed);
        for _ in 0..READ_AT_ONCE {
            let Some(&Reverse((due, offset))) = self.waiting.peek().filter(|Reverse((due, _))| *due < now) else {
                self.superseded.retain(|(due, _), _| *due >= now);
                return Ok(has_more);
            };
            if let Some(found) = super::record_in(broker, TIMER_TOPIC, offset)? {
                found
                    .iter()
                    .filter(|record| !self.is_void(record, due))
                    .try_for_each(|record| deliver(broker, &record))?;
            }
            self.waiting.pop();
            (self.progress.through, self.has_changed) = (due, true);
        }
        Ok(true)
    }

    fn is_void(&self, record: &Record<'_>, due: i64) -> bool {
        let is_superseded = |key: String| {
            self.superseded
                .get(&(due, key))
                .is_some_and(|&by| by > record.queue_offset())
        };
        let topic = record.property(REAL_TOPIC).unwrap_or_default();
        record.property(RECALLED_KEY).is_some()
            || record.property(UNIQUE_KEY).is_some_and(|key| {
                [key.to_owned(), format!("{topic}+{key}")]
                    .into_iter()
                    .any(is_superseded)
            })
    }

    /// No timer that is known of, and yet to be delivered, is due by then.
    pub fn quiet_until(&self) -> i64 {
        self.waiting
            .peek()
            .map_or(i64::MAX, |Reverse((due, _))| due.saturating_sub(1))
            .min(time::now())
    }

    pub fn progress(&mut self) -> TimerProgress {
        if std::mem::take(&mut self.has_changed) {
            self.progress.through = self.progress.through.min(self.quiet_until());
            self.progress.oldest = self
                .waiting
                .iter()
                .map(|Reverse((_, offset))| *offset)
                .min()
                .unwrap_or(self.progress.scanned);
            self.waiting.shrink_to(2 * self.waiting.len());
        }
        self.progress
    }
}
