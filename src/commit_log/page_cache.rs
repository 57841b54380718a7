//! Dropping flushed parts of the log from the page cache, so that the writer gets those pages and no reader loses its own.

use std::ops::Range;

use super::CommitLog;
use super::readers::CHUNK_LEN;
use crate::config::Config;
use crate::disk::usable_memory;

/// While the log is beyond a limit, pages are dropped each time that it has grown by this much.
const STEP_LEN: u64 = 16 << 20;

pub(super) struct CacheTrimmer {
    /// This much of the newest log stays cached although every reader has passed it.
    consumed_len: u64,
    /// Under `maxLogCacheBytes`, this much of the newest log stays cached, and no more.
    capped_len: Option<u64>,
    /// The cap has dropped the log below this offset.
    capped_to: u64,
    /// The kernel has evicted what is older than this many bytes by itself.
    memory_len: u64,
}

impl CacheTrimmer {
    pub fn new(config: &Config) -> Self {
        Self {
            consumed_len: config.consumed_cache_cap(),
            capped_len: config.capped_cache_len(),
            capped_to: 0,
            memory_len: usable_memory(),
        }
    }

    /// The written position at which [`Self::trim`] may next have work.
    pub fn next_step_at(&self, log: &CommitLog) -> u64 {
        let consumed_due_at = log.readers.start() + self.consumed_len;
        let cap_due_at = self.capped_len.map_or(u64::MAX, |len| self.capped_to + len);
        consumed_due_at.min(cap_due_at).max(log.positions.written().get()) + STEP_LEN
    }

    pub fn trim(&mut self, log: &CommitLog) {
        unmap_cold_region(log);
        self.drop_consumed(log);
        self.drop_beyond_cap(log);
    }

    fn drop_consumed(&self, log: &CommitLog) {
        let dispatched = log.positions.dispatched().get();
        log.readers.forget_below(dispatched.saturating_sub(self.memory_len));
        let end = droppable_end(log, self.consumed_len);
        let read_chunks = log.readers.take_read_chunks(end, log.files.disk().elapsed());
        for run in read_chunks.chunk_by(|one, next| one + CHUNK_LEN == *next) {
            drop_pages(log, run[0]..run[run.len() - 1] + CHUNK_LEN);
        }
    }

    fn drop_beyond_cap(&mut self, log: &CommitLog) {
        let Some(capped_len) = self.capped_len else { return };
        let end = droppable_end(log, capped_len) / CHUNK_LEN * CHUNK_LEN;
        let start = self.capped_to.max(end.saturating_sub(self.memory_len));
        drop_pages(log, start..end);
        self.capped_to = end;
    }
}

/// The log is flushed below this offset, which lies at least `kept_len` behind the dispatcher.
fn droppable_end(log: &CommitLog, kept_len: u64) -> u64 {
    let dispatched = log.positions.dispatched().get();
    dispatched.saturating_sub(kept_len).min(log.positions.flushed().get())
}

/// Frees the memory that maps the part of the log which has become cold, in the readers' and the writer's mappings.
fn unmap_cold_region(log: &CommitLog) {
    let dispatched = log.positions.dispatched().get();
    let Some(cold_prefix) = log.files.advance_cold_region(dispatched) else {
        return;
    };
    if let Some(writable) = log.writable_files.file(cold_prefix.base) {
        writable.map.release_pages(0..cold_prefix.len);
    }
}

/// Drops `log_range` from the page cache. The kernel keeps a page that is mapped, so the mappings let go of it first.
fn drop_pages(log: &CommitLog, log_range: Range<u64>) {
    let files = &log.files;
    let mut start = log_range.start.max(files.start());
    while start < log_range.end {
        let base = files.base_of(start);
        let end = log_range.end.min(base + files.file_len());
        // A chunk of the log may end inside one of a later file's largest pages, which is dropped with the next chunk.
        let in_file = (start - base) / CHUNK_LEN * CHUNK_LEN..end - base;
        if let Some(writable) = log.writable_files.file(base) {
            writable.map.release_pages(in_file.clone());
        }
        files.drop_from_page_cache(base, in_file);
        start = end;
    }
}
