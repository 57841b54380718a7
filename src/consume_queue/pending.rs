//! A queue's pending entries: its newest entries, which are not yet in its files.

use std::collections::VecDeque;

use super::packed::PackedEntries;
use crate::format::queue_entry::RawEntry;

/// Entries are packed and freed in chunks of this many, so that the memory follows the backlog closely.
const CHUNK_ENTRIES: usize = 1024;

/// A list of entries that grows at the back, and shrinks at the front as entries are written to the files.
#[derive(Default)]
pub(super) struct PendingEntries {
    full_chunks: VecDeque<PackedEntries>,
    /// The entries behind the full chunks. They are at most one chunk's worth.
    last_chunk: Vec<RawEntry>,
    /// How many entries at the front of the first chunk have been dropped.
    dropped: usize,
}

impl PendingEntries {
    #[inline]
    pub fn len(&self) -> usize {
        self.full_chunks.len() * CHUNK_ENTRIES + self.last_chunk.len() - self.dropped
    }

    #[inline(always)]
    pub fn push(&mut self, entry: RawEntry) {
        if self.last_chunk.len() == CHUNK_ENTRIES {
            self.pack_last_chunk();
        }
        self.last_chunk.push(entry);
    }

    #[cold]
    fn pack_last_chunk(&mut self) {
        self.full_chunks.push_back(PackedEntries::new(&self.last_chunk));
        self.last_chunk.clear();
    }

    /// Copies the entries from `index` on into the start of `out`, and returns how many there was room for.
    #[inline]
    pub fn read(&self, index: usize, out: &mut [RawEntry]) -> usize {
        let count = self.len().saturating_sub(index).min(out.len());
        let mut position = self.dropped + index;
        let mut unfilled = &mut out[..count];
        while !unfilled.is_empty() {
            let index_in_chunk = position % CHUNK_ENTRIES;
            let (run, rest) = unfilled.split_at_mut(unfilled.len().min(CHUNK_ENTRIES - index_in_chunk));
            match self.full_chunks.get(position / CHUNK_ENTRIES) {
                Some(chunk) => chunk.unpack(index_in_chunk, run),
                None => run.copy_from_slice(&self.last_chunk[index_in_chunk..][..run.len()]),
            }
            position += run.len();
            unfilled = rest;
        }
        count
    }

    /// Drops the oldest `count` entries.
    pub fn drop_front(&mut self, count: usize) {
        self.dropped += count;
        let dropped_chunks = (self.dropped / CHUNK_ENTRIES).min(self.full_chunks.len());
        self.full_chunks.drain(..dropped_chunks);
        self.dropped -= dropped_chunks * CHUNK_ENTRIES;
        self.free_if_empty();
    }

    /// Keeps only the oldest `len` entries.
    pub fn truncate(&mut self, len: usize) {
        let end = self.dropped + len;
        let kept_chunks = (end / CHUNK_ENTRIES).min(self.full_chunks.len());
        self.last_chunk
            .resize(end - kept_chunks * CHUNK_ENTRIES, RawEntry::default());
        if let Some(cut_chunk) = self.full_chunks.get(kept_chunks) {
            cut_chunk.unpack(0, &mut self.last_chunk);
        }
        self.full_chunks.truncate(kept_chunks);
        self.free_if_empty();
    }

    fn free_if_empty(&mut self) {
        if self.len() == 0 {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A number up to `max`, which is often at the edge of a chunk.
    fn edgy_count(random: &mut fastrand::Rng, max: usize) -> usize {
        let edge = random.usize(..3) * CHUNK_ENTRIES;
        let choices = [random.usize(..=max), max, edge, edge + 1, edge.saturating_sub(1)];
        choices[random.usize(..choices.len())].min(max)
    }

    #[test]
    fn the_list_behaves_like_a_vector() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pending = PendingEntries::default();
        let mut expected: Vec<RawEntry> = Vec::new();
        for _ in 0..2000 {
            match random.u8(..4) {
                0 => {
                    let count = edgy_count(&mut random, expected.len());
                    pending.drop_front(count);
                    expected.drain(..count);
                }
                1 => {
                    let len = edgy_count(&mut random, expected.len());
                    pending.truncate(len);
                    expected.truncate(len);
                }
                _ => {
                    for _ in 0..edgy_count(&mut random, 2 * CHUNK_ENTRIES) {
                        let mut entry = RawEntry::default();
                        random.fill(&mut entry);
                        pending.push(entry);
                        expected.push(entry);
                    }
                }
            }
            assert_eq!(pending.len(), expected.len());
            let index = edgy_count(&mut random, expected.len() + 1);
            let mut out = vec![RawEntry::default(); edgy_count(&mut random, 3 * CHUNK_ENTRIES)];
            let wanted: Vec<RawEntry> = expected.iter().skip(index).take(out.len()).copied().collect();
            let count = pending.read(index, &mut out);
            assert_eq!(out[..count], wanted);
        }
    }

    #[test]
    fn an_emptied_list_frees_its_memory() {
        for empty in [
            |pending: &mut PendingEntries| pending.drop_front(CHUNK_ENTRIES + 5),
            |pending: &mut PendingEntries| pending.truncate(0),
        ] {
            let mut pending = PendingEntries::default();
            for _ in 0..CHUNK_ENTRIES + 5 {
                pending.push(RawEntry::default());
            }
            empty(&mut pending);
            assert_eq!(pending.full_chunks.capacity() + pending.last_chunk.capacity(), 0);
        }
    }
}
