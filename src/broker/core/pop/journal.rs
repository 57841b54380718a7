//! The POP journal: one queue in the log, whose messages are the changes of all ledgers.
//!
//! A start replays the journal from the offset that [`BROKER_GROUP`] has committed for it. That offset moves on
//! whenever every lease has been stated again behind it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::lease::QueueChange;
use crate::broker::core::error::Result;
use crate::broker::core::names::{BROKER_GROUP, POP_JOURNAL_TOPIC};
use crate::broker::core::records::QueueCursor;
use crate::{Message, Store};

/// The JSON body of a message in the journal.
#[derive(Serialize, Deserialize)]
pub struct Entry<'a> {
    pub group: Cow<'a, str>,
    pub topic: Cow<'a, str>,
    pub changes: Cow<'a, [QueueChange]>,
}

impl Entry<'_> {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("text and numbers are JSON")
    }
}

pub fn message(encoded_entry: &[u8]) -> Message<'_> {
    Message::new(POP_JOURNAL_TOPIC, encoded_entry).wait(false)
}

/// The queue offset from which a start replays the journal.
pub fn replay_start(store: &Store) -> Result<u64> {
    Ok(store.committed_offset(BROKER_GROUP, POP_JOURNAL_TOPIC, 0)?.unwrap_or(0))
}

pub fn commit_replay_start(store: &Store, offset: u64) -> Result<()> {
    Ok(store.commit_offset(BROKER_GROUP, POP_JOURNAL_TOPIC, 0, offset)?)
}

pub fn end(store: &Store) -> Result<u64> {
    Ok(store.queue_range(POP_JOURNAL_TOPIC, 0)?.end)
}

/// Shows `look` every entry from the queue offset `from` on, and returns the offset behind the last.
pub fn read(store: &Store, from: u64, mut look: impl FnMut(Entry<'_>)) -> Result<u64> {
    let mut cursor = QueueCursor::new(POP_JOURNAL_TOPIC, 0, from);
    cursor.read_to_end(store, |record| match serde_json::from_slice(record.body()) {
        Ok(entry) => look(entry),
        Err(error) => log::error!(
            "entry {} of {POP_JOURNAL_TOPIC} is left out, so its messages may be delivered again: {error}",
            record.queue_offset()
        ),
    })?;
    Ok(cursor.next)
}

/// Finds a log offset below which nothing is in flight, from the log alone, as a replica must.
#[derive(Default)]
pub struct JournalWatch {
    replay_start: u64,
    next: u64,
    /// The oldest message that was leased between `replay_start` and `next`, whether or not it is still in flight.
    oldest_leased: Option<u64>,
}

impl JournalWatch {
    /// Whether retention has deleted a part of the journal that a start would replay, or a message that it names.
    pub fn has_lost_any(&mut self, store: &Store) -> Result<bool> {
        let oldest_needed = self.oldest_log_offset(store)?;
        let has_lost_message = oldest_needed.is_some_and(|log_offset| log_offset < store.status().log_start);
        Ok(has_lost_message || QueueCursor::new(POP_JOURNAL_TOPIC, 0, self.replay_start).has_lost_any(store)?)
    }

    pub fn oldest_log_offset(&mut self, store: &Store) -> Result<Option<u64>> {
        let replay_start = replay_start(store)?;
        if replay_start != self.replay_start {
            *self = Self {
                replay_start,
                next: replay_start,
                oldest_leased: None,
            };
        }
        self.next = read(store, self.next, |entry| {
            let leases = entry.changes.iter().flat_map(|change| &change.leased);
            let log_offsets = leases.map(|lease| lease.log_offset);
            self.oldest_leased = log_offsets.chain(self.oldest_leased).min();
        })?;
        let first_entry = QueueCursor::new(POP_JOURNAL_TOPIC, 0, replay_start).log_offset(store)?;
        Ok(self.oldest_leased.into_iter().chain(first_entry).min())
    }
}
