//! Reading single records, and reading through the broker's own queues.

use super::error::{BrokerError, Result};
use crate::{Batch, Error, GetOptions, GetStatus, OwnedRecord, Record, Store};

/// How many records the broker reads of one of its own queues at a time.
pub const READ_COUNT: usize = 256;
/// How many records of a long queue the broker looks through between two rounds of deliveries.
pub const MAX_SCAN_COUNT: u64 = 16_384;

/// The message that starts at `log_offset`. Its queue must lead to it too, since a body can look like a record.
pub fn message_at(store: &Store, log_offset: u64) -> Result<OwnedRecord> {
    let missing = || BrokerError::invalid_request(format!("no message is kept at log offset {log_offset}"));
    let found = store.get_at(log_offset)?.ok_or_else(missing)?;
    let record = found.record();
    let queued = first_from(store, record.topic(), record.queue_id(), record.queue_offset())?;
    if queued.is_some_and(|queued| queued.log_offset == log_offset) {
        Ok(found)
    } else {
        Err(missing())
    }
}

/// Where and when a message was stored.
#[derive(Clone, Copy)]
pub struct Position {
    pub queue_offset: u64,
    pub log_offset: u64,
    pub store_timestamp: i64,
}

/// The position of the first message that a queue has at or after `offset`.
pub fn first_from(store: &Store, topic: &str, queue_id: u32, mut offset: u64) -> Result<Option<Position>> {
    let options = GetOptions::default().max_count(1).verify(false);
    loop {
        let batch = store.get(topic, queue_id, offset, &options)?;
        if matches!(batch.status(), GetStatus::Expired | GetStatus::NothingMatched) {
            offset = batch.next_offset();
            continue;
        }
        return Ok(batch.iter().next().map(|record| Position {
            queue_offset: record.queue_offset(),
            log_offset: record.log_offset(),
            store_timestamp: record.store_timestamp(),
        }));
    }
}

/// The store time of the message before `offset`, or 0 if that is not kept.
pub fn time_before(store: &Store, topic: &str, queue_id: u32, offset: u64) -> Result<i64> {
    let Some(previous) = offset.checked_sub(1) else {
        return Ok(0);
    };
    match first_from(store, topic, queue_id, previous)? {
        Some(found) if found.queue_offset == previous => Ok(found.store_timestamp),
        _ => Ok(0),
    }
}

/// A copy of the message that waits at `offset` of a queue. One that is gone or damaged is reported in the log.
pub fn waiting_message(store: &Store, topic: &str, queue_id: u32, offset: u64) -> Result<Option<OwnedRecord>> {
    let batch = match store.get(topic, queue_id, offset, &GetOptions::default().max_count(1)) {
        Err(error @ Error::Damaged { .. }) => {
            log::error!("a held message cannot be delivered: {error}");
            return Ok(None);
        }
        batch => batch?,
    };
    if matches!(batch.status(), GetStatus::NothingNew | GetStatus::BeyondEnd) {
        // The message is in the log, but the replicas have yet to confirm it.
        return Err(Error::CatchingUp.into());
    }
    let record = batch.iter().find(|record| record.queue_offset() == offset);
    if record.is_none() {
        log::warn!("the message at offset {offset} of queue {queue_id} of {topic} is no longer kept");
    }
    Ok(record.map(OwnedRecord::from))
}

/// A reader's place in a queue. It steps over what has expired or is damaged, and never moves back.
#[derive(Clone, Copy)]
pub struct QueueCursor<'a> {
    pub topic: &'a str,
    pub queue_id: u32,
    pub next: u64,
}

impl<'a> QueueCursor<'a> {
    pub fn new(topic: &'a str, queue_id: u32, next: u64) -> Self {
        Self { topic, queue_id, next }
    }

    /// Moves up to the next messages that pass `options` and returns them, or returns `None` at the queue's end.
    /// The cursor stays before the messages that are returned.
    pub fn peek(&mut self, store: &Store, options: &GetOptions) -> Result<Option<Batch>> {
        self.peek_within(store, options, u64::MAX)
    }

    /// Like [`Self::peek`], but also returns `None` once the filter has rejected about `max_skipped` messages.
    pub fn peek_within(&mut self, store: &Store, options: &GetOptions, max_skipped: u64) -> Result<Option<Batch>> {
        let mut skipped = 0;
        while skipped < max_skipped {
            let batch = match store.get(self.topic, self.queue_id, self.next, options) {
                Err(
                    error @ Error::Damaged {
                        resume_at: Some(resume_at),
                        ..
                    },
                ) => {
                    log::error!("a message of {} cannot be delivered: {error}", self.topic);
                    self.next = resume_at;
                    continue;
                }
                batch => batch?,
            };
            match batch.status() {
                GetStatus::Found => return Ok(Some(batch)),
                GetStatus::NothingMatched => skipped += batch.next_offset().saturating_sub(self.next),
                GetStatus::Expired => {}
                _ => break,
            }
            self.next = batch.next_offset();
        }
        Ok(None)
    }

    /// Offers `take` the queue's messages, until it declines one or has had all that were there at the call.
    /// The cursor moves past the messages that were taken.
    pub fn take_while(&mut self, store: &Store, mut take: impl FnMut(&Record<'_>) -> bool) -> Result<()> {
        let end = store.queue_range(self.topic, self.queue_id)?.end;
        let options = GetOptions::default().max_count(READ_COUNT);
        while self.next < end
            && let Some(batch) = self.peek(store, &options)?
        {
            for record in &batch {
                if !take(&record) {
                    self.next = record.queue_offset();
                    return Ok(());
                }
            }
            self.next = batch.next_offset();
        }
        Ok(())
    }

    /// Shows `look` every message up to the queue's end, and moves the cursor there.
    pub fn read_to_end(&mut self, store: &Store, mut look: impl FnMut(&Record<'_>)) -> Result<()> {
        self.take_while(store, |record| {
            look(record);
            true
        })
    }

    /// Like [`Self::read_to_end`], but stops at the queue offset `end`.
    pub fn read_below(&mut self, store: &Store, end: u64, mut look: impl FnMut(&Record<'_>)) -> Result<()> {
        if self.next >= end {
            return Ok(());
        }
        self.take_while(store, |record| {
            let is_below = record.queue_offset() < end;
            if is_below {
                look(record);
            }
            is_below
        })
    }

    /// Whether retention has deleted a message at or after the cursor.
    pub fn has_lost_any(&self, store: &Store) -> Result<bool> {
        Ok(self.next < store.queue_range(self.topic, self.queue_id)?.start)
    }

    /// The log offset of the first message at or after the cursor, if the queue has one.
    pub fn log_offset(&self, store: &Store) -> Result<Option<u64>> {
        let first = first_from(store, self.topic, self.queue_id, self.next)?;
        Ok(first.map(|position| position.log_offset))
    }
}
