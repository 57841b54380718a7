//! Looking at an atomic write in the log.

use super::{Check, Cursor, LogFiles, Step};
use crate::error::Result;
use crate::format::atomic_write::WriteTracker;

/// How much of an atomic write the log has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteState {
    Whole,
    /// The good records end inside the write.
    Unfinished,
    /// Other records interrupt the write.
    Void,
}

impl LogFiles {
    /// The state of the write whose header is at `log_offset`.
    pub fn write_state(&self, log_offset: u64) -> Result<WriteState> {
        let mut cursor = Cursor::at(log_offset);
        let mut tracker = WriteTracker::default();
        while let Step::Record(record) = cursor.next(self, u64::MAX, Check::Checksums)? {
            if tracker
                .observe(&record)
                .is_some_and(|write| write.log_range.start == log_offset)
            {
                return Ok(WriteState::Whole);
            }
            if tracker.unfinished_at(record.end()) != Some(log_offset) {
                return Ok(WriteState::Void);
            }
        }
        let is_unfinished = tracker.unfinished_at(cursor.position()) == Some(log_offset);
        Ok(if is_unfinished {
            WriteState::Unfinished
        } else {
            WriteState::Void
        })
    }
}
