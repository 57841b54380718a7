//! Noticing a damaged queue offset in a record that has no whole-record checksum.
//!
//! RocketMQ's own checksum covers only the body. A flipped bit in a queue offset would look like a topic that was
//! created again, and a rebuild would then drop every earlier message of that queue.

use crate::commit_log::{Check, Cursor, LogFiles, Step};
use crate::error::{Damage, Result};
use crate::format::record::Record;
use crate::queue_map::QueueMap;

/// Checks that each queue's records have consecutive queue offsets.
#[derive(Default)]
pub(crate) struct Sequence {
    /// The queue offset that each queue's next record should have.
    next_offsets: QueueMap<u64>,
}

impl Sequence {
    /// Forgets every queue's next offset. After a hole in the log, any queue offset may follow.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    /// Returns the damage if `record` breaks its queue's sequence. The caller passes the log's records in order.
    #[inline]
    pub fn check(&mut self, files: &LogFiles, record: &Record<'_>) -> Result<Option<Damage>> {
        if files.requires_crc(record.log_offset()) || !record.transaction().is_queued() {
            return Ok(None);
        }
        let topic = record.topic_bytes();
        let queue_id = record.queue_id();
        let queue_offset = record.queue_offset();
        let next = match self.next_offsets.get_mut(topic, queue_id) {
            Some(next) => next,
            None => self.next_offsets.get_or_insert_with(topic, queue_id, || queue_offset),
        };
        let expected = std::mem::replace(next, queue_offset + 1);
        if queue_offset == expected || record.has_record_crc() {
            return Ok(None);
        }
        // If the queue really starts afresh here, its next record goes on from this one. If this record is damaged,
        // the next one goes on with the old sequence. Without a next record, only a restart at 0 is believed.
        let is_damaged = match next_offset_in_log(files, record)? {
            Some(following) => following != queue_offset + 1 && (expected..=expected + 1).contains(&following),
            None => queue_offset != 0,
        };
        if !is_damaged {
            return Ok(None);
        }
        self.forget();
        let reason = format!("its queue offset is {queue_offset}, where {expected} is due");
        Ok(Some(files.damage(record.log_offset(), reason)))
    }
}

/// The queue offset of the next record in the log that belongs to the same queue as `record`.
fn next_offset_in_log(files: &LogFiles, record: &Record<'_>) -> Result<Option<u64>> {
    let mut cursor = Cursor::at(record.end());
    while let Step::Record(later) = cursor.next(files, u64::MAX, Check::Lengths)? {
        let is_same_queue = later.topic_bytes() == record.topic_bytes() && later.queue_id() == record.queue_id();
        if is_same_queue && later.transaction().is_queued() {
            return Ok(Some(later.queue_offset()));
        }
    }
    Ok(None)
}
