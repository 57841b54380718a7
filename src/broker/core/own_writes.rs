//! The broker's own writes: the copy of a message that has waited, stored atomically with the note that it is done.
//!
//! No stop, kill or failover can separate a copy from its note, so no copy is made twice.
//! Own writes are privileged: they use the reserved room, go on while too few replicas are in sync, and take a message
//! that was accepted before `maxMessageSize` was lowered.

use super::error::{BrokerError, Result};
use super::leadership::Term;
use crate::{Error, FlushMode, Message, Record, Store, Write};

/// One write delivers about this many bytes at most, so that producers do not wait long for the log.
const MAX_BATCH_BYTES: u64 = 1 << 20;

pub struct OwnWrites {
    store: Store,
    max_batch_bytes: usize,
    syncs_each_write: bool,
    waits_for_replicas: bool,
}

impl OwnWrites {
    pub fn new(store: &Store, waits_for_replicas: bool) -> Self {
        let status = store.status();
        Self {
            store: store.clone(),
            // A write that does not fit wastes the rest of a log file.
            max_batch_bytes: MAX_BATCH_BYTES.min(status.log_file_size / 4) as usize,
            syncs_each_write: status.flush_mode == FlushMode::Sync,
            waits_for_replicas,
        }
    }

    /// How many bytes of messages one write should have at most, unless it has only one message.
    pub fn max_batch_bytes(&self) -> usize {
        self.max_batch_bytes
    }

    /// Stores `copies`, and then what `add_note` adds, in one atomic write. It waits for no disk and no replica.
    ///
    /// A single copy that nearly fills a log file leaves no room for the note, which then gets a write of its own.
    pub fn write<'a>(&self, _: &Term<'_>, copies: &[Message<'a>], add_note: impl Fn(&mut Write<'a>)) -> Result<()> {
        let write_with = |copies: &[Message<'a>]| {
            let mut write: Write<'a> = copies.iter().map(|copy| copy.clone().wait(false)).collect();
            add_note(&mut write);
            self.store.write(write.privileged())
        };
        match (write_with(copies), copies) {
            (Err(Error::TooLarge { .. }), [copy]) => {
                self.store
                    .write(Write::new().put(copy.clone().wait(false)).privileged())?;
                write_with(&[])?;
            }
            (written, _) => _ = written?,
        }
        Ok(())
    }

    /// Whether `topic` has been deleted since `record` was stored. A copy would then bring the topic back.
    pub fn is_deleted_since(&self, topic: &str, record: &Record<'_>) -> bool {
        let deleted_at = self.store.deleted_at(topic);
        deleted_at.is_some_and(|log_offset| record.log_offset() < log_offset)
    }

    /// Fails if no write could be acknowledged now, so that a call can be refused before it changes anything.
    pub fn require_enough_in_sync(&self) -> Result<()> {
        match self.store.check_puts() {
            Err(error @ Error::TooFewInSync { .. }) => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn waits_for_acknowledgement(&self) -> bool {
        self.syncs_each_write || self.waits_for_replicas
    }

    /// Waits until the writes so far are as safe as an acknowledged send.
    pub fn await_acknowledgement(&self) -> Result<()> {
        if self.syncs_each_write {
            self.store.flush()?;
        }
        if !self.waits_for_replicas {
            return Ok(());
        }
        match self.store.await_replicas() {
            // That error would tell the caller that nothing was stored.
            Err(Error::TooFewInSync { .. }) => Err(BrokerError::NotConfirmed),
            result => Ok(result?),
        }
    }

    /// Waits until the writes so far survive a power cut, and a failover if sends do.
    pub fn await_durable(&self) -> Result<()> {
        self.store.flush()?;
        Ok(self.store.await_replicas()?)
    }
}

/// Whether a write has failed for what its messages are, and not for the state of the store.
pub fn is_about_message(error: &BrokerError) -> bool {
    matches!(
        error,
        BrokerError::Store(Error::TooLarge { .. } | Error::InvalidMessage { .. })
    )
}

/// Adds up how many messages were carried in several places. A failure in one counts only if no other got on.
pub fn sum_carried(results: impl IntoIterator<Item = Result<usize>>) -> Result<usize> {
    let mut count = 0;
    let mut first_error = None;
    for result in results {
        match result {
            Ok(carried) => count += carried,
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    first_error.filter(|_| count == 0).map_or(Ok(count), Err)
}
