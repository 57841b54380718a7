//! Delay levels. Each has a queue, in which messages fall due in their order.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use mqstore::{Result, Store};

use super::progress::Progress;
use super::{Pass, deliver, millis, read_on};
use crate::broker::Broker;
use crate::broker::envelope::Envelope;
use crate::broker::names::{DELAY_LEVEL, DELAY_TOPIC};
use crate::broker::wire::Refusal;
use crate::broker::wire::codes::response;
use crate::time;

/// Returns whether the message has a level.
pub fn divert(broker: &Broker, envelope: &mut Envelope<'_>) -> Result<bool, Refusal> {
    let Some(text) = envelope.get(DELAY_LEVEL) else {
        return Ok(false);
    };
    let level: i64 = text
        .parse()
        .map_err(|_| Refusal::new(response::BAD_MESSAGE, format!("{DELAY_LEVEL} cannot be {text:.40?}")))?;
    let level = level.min(broker.held.delay_levels.len() as i64);
    if level > 0 {
        envelope.set(DELAY_LEVEL, level.to_string());
        envelope.divert(DELAY_TOPIC, level as u32 - 1);
    }
    Ok(level > 0)
}

struct Level {
    delay_ms: i64,
    next: u64,
    /// Nothing falls due before this.
    due: i64,
}

/// By queue id.
pub struct Delays(Vec<Level>);

impl Delays {
    pub fn load(broker: &Broker, saved: &Progress) -> Result<Self> {
        let delays = &broker.held.delay_levels;
        let level = |queue_id: u32| Level {
            delay_ms: millis(delays[(queue_id as usize).min(delays.len() - 1)]),
            next: saved.delays.get(&(queue_id + 1)).copied().unwrap_or(0),
            due: 0,
        };
        Ok(Self((0..queue_count(&broker.store)?).map(level).collect()))
    }

    pub(super) fn deliver(&mut self, broker: &Broker, pass: &mut Pass) {
        let now = time::now();
        for (queue_id, level) in (0..).zip(&mut self.0).filter(|(_, level)| level.due < now) {
            let is_behind = read_on(&broker.store, (DELAY_TOPIC, queue_id), &mut level.next, |record| {
                level.due = record.store_timestamp().saturating_add(level.delay_ms);
                if level.due < now {
                    deliver(broker, record).map(|()| true)
                } else {
                    Ok(false)
                }
            });
            pass.note(is_behind);
        }
    }

    /// The next offset of each level that has delivered something.
    pub fn progress(&self, broker: &Broker) -> Result<BTreeMap<u32, u64>> {
        let mut pending = 0;
        for (queue_id, level) in (0..).zip(&self.0) {
            pending += broker
                .store
                .queue_range(DELAY_TOPIC, queue_id)?
                .end
                .saturating_sub(level.next);
        }
        broker.held.pending_delays.store(pending as usize, Relaxed);
        Ok((1..)
            .zip(&self.0)
            .filter(|(_, level)| level.next > 0)
            .map(|(number, level)| (number, level.next))
            .collect())
    }
}

/// The store may have been used with more levels than there are now.
pub fn queue_count(store: &Store) -> Result<u32> {
    const MOST_LEVELS: u32 = 1024;
    let used = store
        .topic(DELAY_TOPIC)?
        .map_or(0, |topic| topic.queues.min(MOST_LEVELS));
    Ok(used.max(store.status().delay_levels.len() as u32))
}
