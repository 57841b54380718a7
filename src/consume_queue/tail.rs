//! The entries of one queue that are not yet in its files.

use std::collections::VecDeque;

use crate::format::queue_entry::RawEntry;

/// Memory comes and goes in chunks of this many entries, so that it follows the backlog closely.
const CHUNK: usize = 2048;

#[derive(Default)]
pub(super) struct Tail {
    /// All but the last are full.
    chunks: VecDeque<Vec<RawEntry>>,
    /// The entries at the front of the first chunk that are gone.
    skipped: usize,
    len: usize,
}

impl Tail {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn push(&mut self, entry: RawEntry) {
        match self.chunks.back_mut() {
            Some(chunk) if chunk.len() < CHUNK => chunk.push(entry),
            last => {
                let mut chunk = Vec::with_capacity(if last.is_some() { CHUNK } else { 4 });
                chunk.push(entry);
                self.chunks.push_back(chunk);
            }
        }
        self.len += 1;
    }

    /// Some of the entries from `index` on; at least one, if there is one.
    #[inline]
    pub fn run_from(&self, index: usize) -> &[RawEntry] {
        let at = self.skipped + index;
        self.chunks.get(at / CHUNK).and_then(|chunk| chunk.get(at % CHUNK..)).unwrap_or_default()
    }

    pub fn drop_front(&mut self, count: usize) {
        self.len -= count;
        self.skipped += count;
        self.chunks.drain(..self.skipped / CHUNK);
        self.skipped %= CHUNK;
        if self.len == 0 {
            *self = Self::default();
        }
    }

    pub fn truncate(&mut self, len: usize) {
        let end = self.skipped + len;
        self.chunks.truncate(end / CHUNK + 1);
        if let Some(chunk) = self.chunks.get_mut(end / CHUNK) {
            chunk.truncate(end % CHUNK);
        }
        self.len = len;
        self.drop_front(0);
    }
}
