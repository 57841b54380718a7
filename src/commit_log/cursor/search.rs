//! Finding a record from a log offset that need not be a record boundary, such as one in the middle of damage.

use super::{Check, Cursor, Step};
use crate::commit_log::LogFiles;
use crate::disk::Access;
use crate::error::Result;
use crate::format::record::{Flaw, LOG_OFFSET_AT, MAGIC_AT, MAGIC_V1, PEEK_LEN, Record};

/// A backward search first reads this many bytes, and each further read is eight times as long.
const FIRST_BACKWARD_READ_LEN: u64 = 2048;

impl LogFiles {
    /// Calls `inspect` on the valid record that starts exactly at `log_offset` and ends by `limit`.
    /// The outer error is a failure to read, and the inner one says why there is no such record.
    pub fn with_record<T>(
        &self,
        log_offset: u64,
        limit: u64,
        inspect: impl FnOnce(&Record<'_>) -> T,
    ) -> Result<Result<T, Flaw>> {
        let mut cursor = Cursor::at(log_offset);
        let inspected = match cursor.next(self, limit, Check::Checksums)? {
            Step::Record(record) if record.log_offset() == log_offset => Ok(inspect(&record)),
            Step::Record(_) | Step::End => Err(Flaw::Magic),
            Step::Invalid(flaw) => Err(flaw),
        };
        Ok(inspected)
    }

    /// Searches backward for the start of a record, from `log_offset` to at most `max_distance` before it in the same
    /// file. The record that is found has not been verified.
    pub fn find_record_start_backward(&self, log_offset: u64, max_distance: u64) -> Result<Option<u64>> {
        let base = self.base_of(log_offset);
        let lowest = base.max(log_offset.saturating_sub(max_distance));
        let mut read_len = FIRST_BACKWARD_READ_LEN;
        let mut end = log_offset + 1;
        while end > lowest {
            let start = end.saturating_sub(read_len).max(lowest);
            let Some(file) = self.open_unmapped(base)? else {
                break;
            };
            let bytes = file.read_vec(start - base, (end - start) as usize + PEEK_LEN)?;
            let last_start = record_starts(&bytes, start).take_while(|&found| found < end).last();
            if last_start.is_some() {
                return Ok(last_start);
            }
            end = start;
            read_len *= 8;
        }
        Ok(None)
    }

    /// The log offset of the first valid record that starts in `from..limit`.
    pub fn next_good_record(&self, from: u64, limit: u64) -> Result<Option<u64>> {
        let wanted_bases = self.base_of(from)..limit;
        for base in self.bases()?.into_iter().filter(|base| wanted_bases.contains(base)) {
            let Some(file) = self.open(base, Access::Read)? else {
                continue;
            };
            let positions = from.max(base) - base..self.file_len().min(limit - base);
            for piece in file.data_pieces(positions)? {
                let bytes = file.read_vec(piece.start, (piece.end - piece.start) as usize + PEEK_LEN)?;
                for candidate in record_starts(&bytes, base + piece.start) {
                    if (from..limit).contains(&candidate) && self.is_valid_record_at(candidate)? {
                        return Ok(Some(candidate));
                    }
                }
            }
        }
        Ok(None)
    }

    fn is_valid_record_at(&self, log_offset: u64) -> Result<bool> {
        Ok(self.with_record(log_offset, u64::MAX, |_| ())?.is_ok())
    }
}

/// The log offsets at which a record seems to start in `bytes`, which were read from the log offset `start`.
///
/// A record has a magic and states its own log offset, so one that is quoted inside a body does not count.
fn record_starts(bytes: &[u8], start: u64) -> impl Iterator<Item = u64> {
    /// The magics of both record versions begin with these bytes.
    const MAGIC_PREFIX: &[u8] = MAGIC_V1.to_be_bytes().split_at(3).0;
    memchr::memmem::find_iter(bytes, MAGIC_PREFIX).filter_map(move |magic_at| {
        let log_offset = (start + magic_at as u64).checked_sub(MAGIC_AT as u64)?;
        let stated_at = magic_at + (LOG_OFFSET_AT - MAGIC_AT);
        let stated_log_offset = bytes.get(stated_at..stated_at + size_of::<u64>())?;
        (stated_log_offset == log_offset.to_be_bytes()).then_some(log_offset)
    })
}
