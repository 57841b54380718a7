//! The old part of the log, which is not mapped, and whose readers get a small share of the page cache.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use lru::LruCache;
use parking_lot::Mutex;

use super::{CommitLog, LogFiles};
use crate::disk::Plan;
use crate::error::Result;

/// The page cache is given back in pieces of its largest pages, since it keeps a page that is only partly given.
const CHUNK_LEN: u64 = 2 << 20;
const SHARE: std::ops::RangeInclusive<u64> = 16 << 20..=256 << 20;

pub(super) struct Cold {
    mapped_len: u64,
    below: AtomicU64,
    /// No byte below this will change, so a copy may read ahead this far.
    settled_end: AtomicU64,
    /// The log offset of each chunk that was read, and whether all of it has been asked for.
    chunks: Mutex<LruCache<u64, bool, foldhash::fast::RandomState>>,
}

impl Cold {
    /// All but the newest `mapped_len` bytes.
    pub fn beyond(mapped_len: u64) -> Self {
        let chunks = (mapped_len / 8).clamp(*SHARE.start(), *SHARE.end()) / CHUNK_LEN;
        let chunks = LruCache::with_hasher(NonZeroUsize::MIN.saturating_add(chunks as usize), Default::default());
        Self {
            mapped_len,
            below: 0.into(),
            settled_end: 0.into(),
            chunks: Mutex::new(chunks),
        }
    }

    #[inline]
    pub fn holds(&self, offset: u64) -> bool {
        offset < self.below.load(SeqCst)
    }

    pub fn settled_end(&self) -> u64 {
        self.settled_end.load(SeqCst)
    }
}

impl CommitLog {
    /// Unmaps what has fallen behind the watermark.
    pub fn give_back_mappings(&self) {
        let (files, end) = (&self.files, self.positions.dispatched().get());
        let below = end.saturating_sub(files.cold.mapped_len);
        files.cold.settled_end.store(end, SeqCst);
        let Some(maps) = files
            .maps
            .as_ref()
            .filter(|_| files.cold.below.swap(below, SeqCst) < below)
        else {
            return;
        };
        let base = files.base_of(below);
        drop(maps.remove_matching(|&other| other < base));
        let len = (below - base) / CHUNK_LEN * CHUNK_LEN;
        maps.peek(&base).iter().for_each(|map| map.release_pages(len));
        self.writable_files
            .file(base)
            .iter()
            .for_each(|file| file.map.release_pages(len));
    }
}

impl LogFiles {
    /// Has the disk start on `range`, which lies in one file and is about to be read.
    pub fn fetch(&self, range: Range<u64>) -> Result<()> {
        let base = self.base_of(range.start);
        if let Some(file) = self.open_unmapped(base)? {
            file.advise(range.start - base..range.end - base, Plan::WillNeed);
        }
        Ok(())
    }

    /// For a reader that needs much of the log: has the disk start on the chunk at `offset` and the next.
    pub fn fetch_onward(&self, offset: u64) -> Result<()> {
        let first = self.chunk_at(offset);
        for chunk in [first.clone(), self.chunk_at(first.end)] {
            if self.cold.holds(chunk.start) && !self.count_chunk(chunk.start, true) {
                // The kernel takes on no more at once than its own largest read-ahead.
                const PIECE: u64 = 128 << 10;
                chunk
                    .clone()
                    .step_by(PIECE as usize)
                    .try_for_each(|at| self.fetch(at..chunk.end.min(at + PIECE)))?;
            }
        }
        Ok(())
    }

    pub(super) fn count_cold_read(&self, range: Range<u64>) {
        for start in (self.chunk_at(range.start).start..range.end).step_by(CHUNK_LEN as usize) {
            self.count_chunk(start, false);
        }
    }

    /// Counts a chunk as used, at the expense of the one unused for longest. Returns whether it had been fetched whole.
    fn count_chunk(&self, start: u64, is_fetched: bool) -> bool {
        let mut chunks = self.cold.chunks.lock();
        if let Some(was_fetched) = chunks.get_mut(&start) {
            return std::mem::replace(was_fetched, *was_fetched || is_fetched);
        }
        let oldest = chunks.push(start, is_fetched);
        drop(chunks);
        if let Some((oldest, _)) = oldest
            && let Some(file) = self.unmapped.peek(&self.base_of(oldest))
        {
            let position = oldest - self.base_of(oldest);
            file.advise(position..position + CHUNK_LEN, Plan::DontNeed);
        }
        false
    }

    fn chunk_at(&self, offset: u64) -> Range<u64> {
        let base = self.base_of(offset);
        let start = offset - (offset - base) % CHUNK_LEN;
        start..(start + CHUNK_LEN).min(base + self.file_len())
    }
}
