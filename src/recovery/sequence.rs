//! Noticing damage in the header of a record that has no whole-record checksum.
//!
//! Java's own checksum covers only the body. A flipped queue offset would pass for a topic that
//! was created again, and a rebuild would then drop every earlier message of its queue.

use crate::commit_log::{Check, Cursor, LogFiles, Step};
use crate::error::{Damage, Result};
use crate::format::record::Record;
use crate::queue_map::QueueMap;

/// The offset that each queue's next record should have.
#[derive(Default)]
pub(crate) struct Sequence(QueueMap<u64>);

impl Sequence {
    /// After a hole, anything may follow.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    /// Takes the log's records in order, and says which one breaks its queue's sequence.
    #[inline]
    pub fn check(&mut self, files: &LogFiles, record: &Record<'_>) -> Result<Option<Damage>> {
        if files.requires_crc(record.log_offset()) || !record.transaction().is_queued() {
            return Ok(None);
        }
        let (topic, queue_id, offset) = (record.topic_bytes(), record.queue_id(), record.queue_offset());
        let next = match self.0.get_mut(topic, queue_id) {
            Some(next) => next,
            None => self.0.get_or_insert_with(topic, queue_id, || offset),
        };
        let expected = std::mem::replace(next, offset + 1);
        if offset == expected || record.has_record_crc() {
            return Ok(None);
        }
        // A queue that really starts afresh goes on from there, and one that does not goes on as before.
        let is_damaged = match successor(files, record)? {
            Some(successor) => successor != offset + 1 && (expected..=expected + 1).contains(&successor),
            None => offset != 0,
        };
        if is_damaged {
            self.forget();
        }
        Ok(is_damaged.then(|| {
            files.damage(
                record.log_offset(),
                format!("its queue offset is {offset}, where {expected} is due"),
            )
        }))
    }
}

/// The queue offset of the next record of the same queue.
fn successor(files: &LogFiles, record: &Record<'_>) -> Result<Option<u64>> {
    let mut cursor = Cursor::at(record.end());
    while let Step::Record(later) = cursor.next(files, u64::MAX, Check::Frame)? {
        if (later.topic_bytes(), later.queue_id()) == (record.topic_bytes(), record.queue_id())
            && later.transaction().is_queued()
        {
            return Ok(Some(later.queue_offset()));
        }
    }
    Ok(None)
}
