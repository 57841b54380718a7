//! Finding a queue's min offset: the lowest queue offset whose record has not expired from the log.

use std::ops::Range;

use super::Queue;
use crate::consume_queue::{QueueFiles, partition_point};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry};

/// How many entries are read at a time when stepping back over fillers.
const FILLER_BATCH_ENTRIES: usize = 512;

/// A queue's min offset, and the log start for which it was worked out.
#[derive(Clone, Copy)]
pub(super) struct CachedMinOffset {
    queue_offset: u64,
    log_start: u64,
}

impl Queue {
    /// The queue offsets whose records are at or after the log offset `log_start`.
    #[inline]
    pub fn range(&self, files: &QueueFiles, log_start: u64) -> Result<Range<u64>> {
        loop {
            let state = self.state.lock();
            let entries = state.first..state.end();
            if log_start == 0 {
                return Ok(entries);
            }
            let search_from = match state.min_offset {
                Some(cached) if cached.log_start == log_start => {
                    return Ok(cached.queue_offset.max(entries.start)..entries.end);
                }
                Some(cached) if cached.log_start < log_start => cached.queue_offset.max(entries.start),
                _ => entries.start,
            };
            drop(state);

            let min_offset = self.search_min_offset(files, search_from..entries.end, log_start)?;
            // If the queue's start has moved, the search may have read from a file that retention has just deleted,
            // and must be repeated.
            let mut state = self.state.lock();
            if state.first == entries.start {
                state.min_offset = Some(CachedMinOffset {
                    queue_offset: min_offset,
                    log_start,
                });
                return Ok(min_offset..entries.end);
            }
        }
    }

    /// Like [`Self::range`], but returns `None` rather than search the queue's entries.
    #[inline]
    pub fn known_range(&self, log_start: u64) -> Option<Range<u64>> {
        let state = self.state.lock();
        let entries = state.first..state.end();
        if log_start == 0 || entries.is_empty() {
            return Some(entries);
        }
        let cached = state.min_offset.filter(|cached| cached.log_start == log_start)?;
        Some(cached.queue_offset.max(entries.start)..entries.end)
    }

    /// The first queue offset in `range` whose record is at or after `log_start`, or else the end of `range`.
    #[cold]
    fn search_min_offset(&self, files: &QueueFiles, mut range: Range<u64>, log_start: u64) -> Result<u64> {
        let is_expired = |queue_offset| {
            let entry = self.entry(files, queue_offset)?;
            Ok(entry.is_present() && entry.log_offset < log_start)
        };
        if range.is_empty() || !is_expired(range.start)? {
            return Ok(range.start);
        }
        loop {
            let candidate = partition_point(range.clone(), is_expired)?;
            // A filler looks expired, but one that stands for a lost message may follow messages that have not expired.
            // In that case the binary search has gone too far, and is repeated on the entries before the filler.
            match self.last_non_filler(files, range.start..candidate)? {
                Some((queue_offset, entry)) if entry.log_offset >= log_start => range.end = queue_offset,
                _ => return Ok(candidate),
            }
        }
    }

    /// The last entry in `range` that is not a filler, with its queue offset.
    fn last_non_filler(&self, files: &QueueFiles, range: Range<u64>) -> Result<Option<(u64, Entry)>> {
        let mut buffer = [[0; ENTRY_LEN]; FILLER_BATCH_ENTRIES];
        let mut end = range.end;
        // The last entry is seldom a filler, so the first batch is that entry alone.
        let mut batch_len = 1;
        while end > range.start {
            let start = end
                .saturating_sub(batch_len)
                .max(range.start)
                .max(files.file_start(end - 1));
            let batch = &mut buffer[..(end - start) as usize];
            let mut filled = 0;
            while filled < batch.len() {
                filled += self.read(files, start + filled as u64, &mut batch[filled..])?;
            }
            if let Some(index) = batch.iter().rposition(|raw| Entry::decode(raw) != Entry::FILLER) {
                return Ok(Some((start + index as u64, Entry::decode(&batch[index]))));
            }
            end = start;
            batch_len = FILLER_BATCH_ENTRIES as u64;
        }
        Ok(None)
    }
}
