//! Searching the log by the records' store times, without queues or index.

use std::ops::Range;

use super::{Check, Cursor, LogFiles, Step};
use crate::error::Result;
use crate::format::record::Record;

/// A binary search goes on record by record once it has narrowed its range to this many bytes.
const LINEAR_SEARCH_LEN: u64 = 256 << 10;
/// A search for the last record first looks at this many bytes, and each further step back is twice as long.
const FIRST_BACKWARD_STEP_LEN: u64 = LINEAR_SEARCH_LEN / 4;

/// Where a record is, and when it was stored.
struct TimedRecord {
    log_offset: u64,
    store_time: i64,
}

impl LogFiles {
    /// The store time of the first valid record in `log_range`.
    pub fn first_store_time(&self, log_range: Range<u64>) -> Result<Option<i64>> {
        Ok(self.first_record(log_range)?.map(|record| record.store_time))
    }

    /// The store time of the last valid record in `log_range`, which ends at the end of a record or of a file.
    pub fn last_store_time(&self, log_range: Range<u64>) -> Result<Option<i64>> {
        let mut end = log_range.end;
        let mut step_len = FIRST_BACKWARD_STEP_LEN;
        while end > log_range.start {
            let start = end.saturating_sub(step_len).max(log_range.start);
            if let Some(store_time) = self.walk_to_last_time(start..end, log_range.end)? {
                return Ok(Some(store_time));
            }
            end = start;
            step_len *= 2;
        }
        Ok(None)
    }

    /// Walks toward `limit` from the first valid record that starts in `starts`, and again after any damage there.
    /// Returns the store time of the last record that it has passed.
    fn walk_to_last_time(&self, starts: Range<u64>, limit: u64) -> Result<Option<i64>> {
        let mut search_from = starts.start;
        let mut latest = None;
        while let Some(log_offset) = self.next_good_record(search_from, starts.end)? {
            let mut cursor = Cursor::at(log_offset);
            while let Step::Record(record) = cursor.next(self, limit, Check::Checksums)? {
                latest = Some(record.store_timestamp());
            }
            search_from = cursor.position().max(log_offset + 1);
        }
        Ok(latest)
    }

    /// The log offset of the first record in `log_range` that was stored at or after `time`, or else the range's end.
    /// Both ends of the range are record boundaries. The search stops early at damage.
    pub fn first_stored_since(&self, time: i64, log_range: Range<u64>) -> Result<u64> {
        let mut low = log_range.start;
        let mut high = log_range.end;
        while high.saturating_sub(low) > LINEAR_SEARCH_LEN {
            let middle = low + (high - low) / 2;
            match self.first_record(middle..high)? {
                Some(record) if record.store_time < time => low = record.log_offset,
                _ => high = middle,
            }
        }
        let mut cursor = Cursor::at(low);
        while let Step::Record(record) = cursor.next(self, log_range.end, Check::Checksums)? {
            if record.store_timestamp() >= time {
                return Ok(record.log_offset());
            }
        }
        Ok(cursor.position())
    }

    /// The first valid record that starts in `log_range`.
    fn first_record(&self, log_range: Range<u64>) -> Result<Option<TimedRecord>> {
        if log_range.is_empty() {
            return Ok(None);
        }
        // An undamaged file starts with a record, which spares the search.
        if log_range.start == self.base_of(log_range.start)
            && let Some(record) = self.timed_record_at(log_range.start)?
        {
            return Ok(Some(record));
        }
        match self.next_good_record(log_range.start, log_range.end)? {
            Some(log_offset) => self.timed_record_at(log_offset),
            None => Ok(None),
        }
    }

    /// The valid record that starts exactly at `log_offset`.
    fn timed_record_at(&self, log_offset: u64) -> Result<Option<TimedRecord>> {
        let to_timed = |record: &Record<'_>| TimedRecord {
            log_offset,
            store_time: record.store_timestamp(),
        };
        Ok(self.with_record(log_offset, u64::MAX, to_timed)?.ok())
    }
}
