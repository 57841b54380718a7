//! Delay levels. Each has a queue, in which messages fall due in their order.

use std::time::Duration;

use super::delivered::set_due_time;
use super::delivery::{self, is_for_deleted_topic};
use crate::broker::core::envelope::Envelope;
use crate::broker::core::error::Result;
use crate::broker::core::leadership::Term;
use crate::broker::core::names::{BROKER_GROUP, SCHEDULE_TOPIC, TIMER_TOPIC};
use crate::broker::core::own_writes::OwnWrites;
use crate::broker::core::records::{MAX_SCAN_COUNT, QueueCursor, READ_COUNT};
use crate::broker::core::reserve::Load;
use crate::broker::core::settings::{MAX_CLOCK_JITTER_MS, millis};
use crate::{Batch, GetOptions, Message, Record, Store};

pub struct Level {
    cursor: QueueCursor<'static>,
    delay_ms: i64,
    /// No message of the level falls due before this time.
    first_due: i64,
    /// The messages from `cursor` up to this cursor take `measured_bytes`.
    measured: QueueCursor<'static>,
    measured_bytes: u64,
    /// The store time of the last message that has been measured.
    last_stored_at: i64,
    /// The last message below this queue offset was stored before the clock was set back.
    before_step_end: u64,
}

impl Level {
    /// A queue beyond the last of `delays` is left from a longer list, and gets the last delay.
    pub fn new(queue_id: u32, next: u64, delays: &[Duration]) -> Self {
        let delay = delays.get(queue_id as usize).or(delays.last());
        Self {
            cursor: QueueCursor::new(SCHEDULE_TOPIC, queue_id, next),
            delay_ms: millis(delay.copied().unwrap_or_default()),
            first_due: i64::MIN,
            measured: QueueCursor::new(SCHEDULE_TOPIC, queue_id, next),
            measured_bytes: 0,
            last_stored_at: i64::MIN,
            before_step_end: 0,
        }
    }

    /// The next queue offset to deliver.
    pub fn next(&self) -> u64 {
        self.cursor.next
    }

    /// What waits in this level. After a start, the bytes of a long queue are an estimate for several calls.
    pub fn load(&mut self, store: &Store) -> Result<Load> {
        self.measure_new(store)?;
        let end = store.queue_range(SCHEDULE_TOPIC, self.cursor.queue_id)?.end;
        let measured = Load {
            count: self.measured.next - self.cursor.next,
            bytes: self.measured_bytes,
        };
        Ok(measured.with_more(end.saturating_sub(self.measured.next)))
    }

    /// Reads on in the queue, to count its bytes and to see where its store times go back.
    fn measure_new(&mut self, store: &Store) -> Result<()> {
        if self.measured.next <= self.cursor.next {
            self.measured.next = self.cursor.next;
            self.measured_bytes = 0;
        }
        let scan_end = self.measured.next + MAX_SCAN_COUNT;
        self.measured.read_below(store, scan_end, |record| {
            self.measured_bytes += record.as_bytes().len() as u64;
            if record.store_timestamp() < self.last_stored_at {
                self.before_step_end = record.queue_offset();
            }
            self.last_stored_at = record.store_timestamp();
        })
    }

    /// Turns one batch of the messages from before a step back of the clock into timers, and returns whether there were
    /// any. They would be late by that step, and would hold up all that are stored after them.
    pub fn follow_clock(&mut self, store: &Store, own_writes: &OwnWrites, term: &Term<'_>, now: i64) -> Result<bool> {
        self.measure_new(store)?;
        if is_in_future(self.last_stored_at, now) {
            self.before_step_end = self.measured.next;
        }
        if self.cursor.next >= self.before_step_end {
            return Ok(false);
        }
        let Some(batch) = self.peek(store, own_writes)? else {
            return Ok(false);
        };
        let records = leading(&batch, |record| record.queue_offset() < self.before_step_end);
        self.turn_into_timers(own_writes, term, &records, now)?;
        Ok(!records.is_empty())
    }

    /// Delivers one batch of the messages that are due at `now`, and returns whether more may be due.
    pub fn deliver_due(&mut self, store: &Store, own_writes: &OwnWrites, term: &Term<'_>, now: i64) -> Result<bool> {
        if now < self.first_due {
            return Ok(false);
        }
        let Some(batch) = self.peek(store, own_writes)? else {
            return Ok(false);
        };
        let records = leading(&batch, |record| self.due_time(record) <= now);
        let next_due = batch.iter().nth(records.len()).map(|record| self.due_time(&record));
        let due: Vec<Option<Record<'_>>> = records.iter().copied().map(Some).collect();
        delivery::deliver(own_writes, &due, |copies: &[Message<'_>], done_count| {
            self.write(own_writes, term, copies, &records[..done_count])
        })?;
        self.first_due = next_due.unwrap_or(i64::MIN);
        Ok(next_due.is_none())
    }

    /// Carries forward one batch of the messages below the log offset `horizon`, and returns how many that were.
    pub fn carry(
        &mut self,
        store: &Store,
        own_writes: &OwnWrites,
        term: &Term<'_>,
        horizon: u64,
        now: i64,
    ) -> Result<usize> {
        let Some(batch) = self.peek(store, own_writes)? else {
            return Ok(0);
        };
        let records = leading(&batch, |record| record.log_offset() < horizon);
        self.turn_into_timers(own_writes, term, &records, now)?;
        Ok(records.len())
    }

    /// Drops the message at `offset` and returns true, or first turns one batch of those before it into timers.
    pub fn drop_message(
        &mut self,
        store: &Store,
        own_writes: &OwnWrites,
        term: &Term<'_>,
        offset: u64,
        now: i64,
    ) -> Result<bool> {
        let Some(batch) = self.peek(store, own_writes)? else {
            return Ok(true);
        };
        let before = leading(&batch, |record| record.queue_offset() < offset);
        if !before.is_empty() {
            self.turn_into_timers(own_writes, term, &before, now)?;
            return Ok(false);
        }
        self.first_due = i64::MIN;
        self.write(
            own_writes,
            term,
            &[],
            &leading(&batch, |record| record.queue_offset() == offset),
        )?;
        Ok(true)
    }

    /// A copy in the level's own queue would wait for the whole delay again, so each becomes a timer instead.
    fn turn_into_timers(
        &mut self,
        own_writes: &OwnWrites,
        term: &Term<'_>,
        records: &[Record<'_>],
        now: i64,
    ) -> Result<()> {
        let latest_due = now.saturating_add(self.delay_ms);
        let mut timers = Vec::new();
        for record in records {
            let due = if is_in_future(record.store_timestamp(), now) {
                latest_due
            } else {
                self.due_time(record)
            };
            let mut timer = Envelope::copy_of(record);
            timer.topic = TIMER_TOPIC.into();
            timer.queue_id = 0;
            timer.remove_delay();
            set_due_time(&mut timer, due);
            timers.push((!is_for_deleted_topic(own_writes, record)).then_some(timer));
        }
        self.first_due = i64::MIN;
        delivery::carry(&timers, |copies: &[Message<'_>], done_count| {
            self.write(own_writes, term, copies, &records[..done_count])
        })
    }

    pub fn due_time(&self, record: &Record<'_>) -> i64 {
        record.store_timestamp().saturating_add(self.delay_ms)
    }

    fn peek(&mut self, store: &Store, own_writes: &OwnWrites) -> Result<Option<Batch>> {
        let options = GetOptions::default()
            .max_count(READ_COUNT)
            .max_bytes(own_writes.max_batch_bytes());
        self.cursor.peek(store, &options)
    }

    /// Stores `copies`, and moves the level past the last of `done`.
    fn write(
        &mut self,
        own_writes: &OwnWrites,
        term: &Term<'_>,
        copies: &[Message<'_>],
        done: &[Record<'_>],
    ) -> Result<()> {
        let next = done.last().map_or(self.cursor.next, |last| last.queue_offset() + 1);
        own_writes.write(term, copies, |write| {
            write.commit_offset(BROKER_GROUP, SCHEDULE_TOPIC, self.cursor.queue_id, next);
        })?;
        let newly_done = done.iter().filter(|record| record.queue_offset() >= self.cursor.next);
        let bytes: u64 = newly_done.map(|record| record.as_bytes().len() as u64).sum();
        self.measured_bytes = self.measured_bytes.saturating_sub(bytes);
        self.cursor.next = next;
        Ok(())
    }
}

fn is_in_future(stored_at: i64, now: i64) -> bool {
    stored_at > now.saturating_add(MAX_CLOCK_JITTER_MS)
}

/// The records at the front of `batch` for which `holds` is true.
fn leading<'a>(batch: &'a Batch, holds: impl Fn(&Record<'_>) -> bool) -> Vec<Record<'a>> {
    batch.iter().take_while(|record| holds(record)).collect()
}
