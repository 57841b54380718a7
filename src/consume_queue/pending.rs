//! A queue's pending entries: its newest entries, which are not yet in its files.

use std::collections::VecDeque;

use crate::format::queue_entry::RawEntry;

/// Memory is allocated and freed in chunks of this many entries, so that it follows the backlog closely.
const CHUNK_ENTRIES: usize = 2048;
/// The first chunk starts small and grows, so that a queue with few entries takes little memory.
const FIRST_CHUNK_CAPACITY: usize = 4;

/// A list of entries that grows at the back, and shrinks at the front as entries are written to the files.
#[derive(Default)]
pub(super) struct PendingEntries {
    /// Every chunk but the last is full.
    chunks: VecDeque<Vec<RawEntry>>,
    /// How many entries at the front of the first chunk have been dropped.
    dropped: usize,
    len: usize,
}

impl PendingEntries {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn push(&mut self, entry: RawEntry) {
        match self.chunks.back_mut() {
            Some(chunk) if chunk.len() < CHUNK_ENTRIES => chunk.push(entry),
            full_chunk => {
                let capacity = if full_chunk.is_some() {
                    CHUNK_ENTRIES
                } else {
                    FIRST_CHUNK_CAPACITY
                };
                let mut chunk = Vec::with_capacity(capacity);
                chunk.push(entry);
                self.chunks.push_back(chunk);
            }
        }
        self.len += 1;
    }

    /// The entries from `index` to the end of their chunk. The run is empty only if there is no entry at `index`.
    #[inline]
    pub fn run_from(&self, index: usize) -> &[RawEntry] {
        let position = self.dropped + index;
        let Some(chunk) = self.chunks.get(position / CHUNK_ENTRIES) else {
            return &[];
        };
        chunk.get(position % CHUNK_ENTRIES..).unwrap_or_default()
    }

    /// Drops the oldest `count` entries.
    pub fn drop_front(&mut self, count: usize) {
        self.len -= count;
        self.dropped += count;
        self.chunks.drain(..self.dropped / CHUNK_ENTRIES);
        self.dropped %= CHUNK_ENTRIES;
        self.free_if_empty();
    }

    /// Keeps only the oldest `len` entries.
    pub fn truncate(&mut self, len: usize) {
        let end = self.dropped + len;
        let last_chunk = end / CHUNK_ENTRIES;
        self.chunks.truncate(last_chunk + 1);
        if let Some(chunk) = self.chunks.get_mut(last_chunk) {
            chunk.truncate(end % CHUNK_ENTRIES);
        }
        self.len = len;
        self.free_if_empty();
    }

    fn free_if_empty(&mut self) {
        if self.len == 0 {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{CHUNK_ENTRIES, PendingEntries, RawEntry};

    fn entry(number: usize) -> RawEntry {
        let mut raw = RawEntry::default();
        raw[..8].copy_from_slice(&(number as u64).to_be_bytes());
        raw
    }

    fn tail_of(count: usize) -> PendingEntries {
        let mut pending = PendingEntries::default();
        for number in 0..count {
            pending.push(entry(number));
        }
        pending
    }

    #[test]
    fn indexes_count_from_the_oldest_entry_that_is_left() {
        let mut pending = tail_of(2 * CHUNK_ENTRIES + 5);
        pending.drop_front(CHUNK_ENTRIES + 3);
        assert_eq!(pending.run_from(0)[0], entry(CHUNK_ENTRIES + 3));
        assert_eq!(pending.run_from(0).len(), CHUNK_ENTRIES - 3);
        assert_eq!(pending.run_from(CHUNK_ENTRIES - 3).len(), 5);
        assert!(pending.run_from(pending.len()).is_empty());
    }

    #[test]
    fn a_push_follows_a_truncation_at_the_end_of_a_chunk() {
        let mut pending = tail_of(CHUNK_ENTRIES + 5);
        pending.drop_front(1);
        pending.truncate(CHUNK_ENTRIES - 1);
        pending.push(entry(7));
        assert_eq!(pending.run_from(CHUNK_ENTRIES - 1), [entry(7)]);
    }

    #[test]
    fn an_emptied_tail_frees_its_memory() {
        let mut drained = tail_of(5);
        drained.drop_front(5);
        assert_eq!(drained.chunks.capacity(), 0);

        let mut truncated = tail_of(5);
        truncated.truncate(0);
        assert_eq!(truncated.chunks.capacity(), 0);
    }
}
