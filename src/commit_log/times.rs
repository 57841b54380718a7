//! What the records' store times say about stretches of the log.

use std::ops::Range;

use super::{Check, Cursor, LogFiles, Step};
use crate::error::Result;

/// A search looks at every record once it has come this close.
const WALKED_LEN: u64 = 256 << 10;

impl LogFiles {
    /// The store time of the first good record in `range`.
    pub fn first_time(&self, range: Range<u64>) -> Result<Option<i64>> {
        Ok(self.first_record(range)?.map(|(_, time)| time))
    }

    /// The store time of the last good record in `range`, which ends at a record's or a file's end.
    pub fn last_time(&self, range: Range<u64>) -> Result<Option<i64>> {
        let (mut end, mut stride) = (range.end, WALKED_LEN / 4);
        while end > range.start {
            let start = end.saturating_sub(stride).max(range.start);
            let (mut from, mut last) = (start, None);
            while let Some(offset) = self.next_good_record(from, end)? {
                let mut cursor = Cursor::at(offset);
                while let Step::Record(record) = cursor.next(self, range.end, Check::Checksums)? {
                    last = Some(record.store_timestamp());
                }
                from = cursor.position().max(offset + 1);
            }
            if last.is_some() {
                return Ok(last);
            }
            (end, stride) = (start, stride * 2);
        }
        Ok(None)
    }

    /// The offset of the first record in `range` that was stored at or after `time`, or the range's
    /// end. Both its ends are record boundaries. It stops early at damage.
    pub fn first_stored_since(&self, time: i64, range: Range<u64>) -> Result<u64> {
        let (mut low, mut high) = (range.start, range.end);
        while high.saturating_sub(low) > WALKED_LEN {
            let middle = low + (high - low) / 2;
            match self.first_record(middle..high)? {
                Some((offset, stored)) if stored < time => low = offset,
                _ => high = middle,
            }
        }
        let mut cursor = Cursor::at(low);
        while let Step::Record(record) = cursor.next(self, range.end, Check::Checksums)? {
            if record.store_timestamp() >= time {
                return Ok(record.log_offset());
            }
        }
        Ok(cursor.position())
    }

    fn first_record(&self, range: Range<u64>) -> Result<Option<(u64, i64)>> {
        let time_at = |offset| self.with_record(offset, u64::MAX, |record| (offset, record.store_timestamp()));
        if range.is_empty() {
            return Ok(None);
        }
        if range.start == self.base_of(range.start)
            && let Ok(found) = time_at(range.start)?
        {
            return Ok(Some(found));
        }
        self.next_good_record(range.start, range.end)?
            .map_or(Ok(None), |offset| Ok(time_at(offset)?.ok()))
    }
}
