//! Listing the scheduled messages that wait, and cancelling one.

use std::path::Path;

use super::delivered::{Timer, set_due_time};
use super::levels::Level;
use super::progress::Progress;
use super::recalls::{RECALLED_KEY, Recalls, recall_key_of};
use super::{Scheduler, State};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::envelope::Envelope;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::leadership::Term;
use crate::broker::core::names::{REAL_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::broker::core::records::{QueueCursor, message_at};
use crate::{Message, Record, Store};

/// Shows `look` each scheduled message that waits, with the time at which it is due. It reads at most `max_count`
/// records of each queue, and returns whether that was all.
pub fn for_each_waiting(
    store: &Store,
    dir: &Path,
    max_count: u64,
    mut look: impl FnMut(&Record<'_>, i64),
) -> Result<bool> {
    let progress = Progress::load(store, dir)?;
    let is_live = |record: &Record<'_>| {
        let deleted_at = store.deleted_at(record.property(REAL_TOPIC).unwrap_or_default());
        deleted_at.is_none_or(|log_offset| record.log_offset() >= log_offset)
    };
    let mut is_all = true;
    let mut read = |topic, queue_id, from: u64, look: &mut dyn FnMut(&Record<'_>)| {
        let offsets = store.queue_range(topic, queue_id)?;
        let end = from.max(offsets.start).saturating_add(max_count);
        is_all &= end >= offsets.end;
        QueueCursor::new(topic, queue_id, from).read_below(store, end, look)
    };

    let delays = store.status().delay_levels;
    for (queue_id, next) in (0..).zip(progress.levels) {
        let level = Level::new(queue_id, next, &delays);
        read(SCHEDULE_TOPIC, queue_id, next, &mut |record| {
            if is_live(record) {
                look(record, level.due_time(record));
            }
        })?;
    }

    let delivered = progress.timers;
    let mut recalls = Recalls::default();
    let first_recall = delivered.no_recalls_below().max(delivered.oldest());
    read(TIMER_TOPIC, 0, first_recall, &mut |record| {
        recalls.note(record, Timer::of(record).key());
    })?;
    read(TIMER_TOPIC, 0, delivered.oldest(), &mut |record| {
        let timer = Timer::of(record);
        if !delivered.contains(timer) && !recalls.is_void(record, timer.key()) && is_live(record) {
            look(record, timer.key().due);
        }
    })?;
    Ok(is_all)
}

impl Scheduler {
    /// Keeps the message that waits at `log_offset` from ever being delivered. This waits for the disk and the replicas.
    pub fn cancel(&self, caller: &Caller, log_offset: u64) -> Result<()> {
        let found = message_at(&self.store, log_offset)?;
        let record = found.record();
        caller.authorize(Action::DeleteTopic {
            topic: record.property(REAL_TOPIC).unwrap_or(record.topic()),
        })?;
        self.own_writes.require_enough_in_sync()?;
        let term = self.leadership.enter_term()?;
        match record.topic() {
            TIMER_TOPIC => self.cancel_timer(&term, &mut *self.lock_state(&term)?, &record),
            SCHEDULE_TOPIC => self.cancel_delayed(&term, &record),
            _ => Err(no_longer_waits()),
        }
    }

    /// The state stays locked until the recall can be read, so that the timer is neither delivered nor carried before.
    fn cancel_timer(&self, term: &Term<'_>, state: &mut State, record: &Record<'_>) -> Result<()> {
        state.timers.load(&self.store)?;
        if state.timers.is_done(&self.own_writes, record) {
            return Err(no_longer_waits());
        }
        let topic = record.property(REAL_TOPIC).unwrap_or_default();
        let mut recall = Envelope::new(Message::new(topic, "0"));
        recall.push(RECALLED_KEY, format!("{topic}+{}", recall_key_of(record)));
        set_due_time(&mut recall, Timer::of(record).key().due);
        recall.divert(TIMER_TOPIC, 0);
        self.own_writes.write(term, &[recall.message()], |_| {})?;
        self.own_writes.await_durable()?;
        state.timers.load(&self.store).map(drop)
    }

    /// A level's queue has no holes, so the messages before the cancelled one become timers.
    fn cancel_delayed(&self, term: &Term<'_>, record: &Record<'_>) -> Result<()> {
        loop {
            self.store.check_room(self.own_writes.max_batch_bytes() as u64)?;
            let mut state = self.lock_state(term)?;
            let level = state.levels.get_mut(record.queue_id() as usize);
            let Some(level) = level.filter(|level| level.next() <= record.queue_offset()) else {
                return Err(no_longer_waits());
            };
            let now = self.clock.now_ms();
            if level.drop_message(&self.store, &self.own_writes, term, record.queue_offset(), now)? {
                drop(state);
                return self.own_writes.await_durable();
            }
        }
    }
}

pub fn no_longer_waits() -> BrokerError {
    BrokerError::invalid_request(
        "no message with this id waits; it may have been delivered or cancelled, and a retry needs its --group",
    )
}
