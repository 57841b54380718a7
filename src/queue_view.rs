//! A queue as users see it: its entries, less what has expired or been purged, plus what compaction has kept.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::commit_log::LogFiles;
use crate::compacted::{Compacted, CompactedQueue};
use crate::consume_queue::{Queue, Queues};
use crate::error::Result;
use crate::removals::Removals;

pub(crate) struct QueueView {
    log_files: Arc<LogFiles>,
    queues: Arc<Queues>,
    compacted: Arc<Compacted>,
    removals: Arc<Removals>,
    /// In a read-only store, the log's start before the compaction manifests were last read. A writable store writes
    /// the manifests itself, and has `u64::MAX` here so that it never reads them again.
    manifests_read_at: AtomicU64,
}

/// Where a queue's messages are.
#[derive(Default)]
pub(crate) struct Extent {
    /// The compacted part. It serves the queue offsets below its end, even those that the log still has.
    pub compacted: Option<Arc<CompactedQueue>>,
    /// The queue offsets whose records are in the log.
    pub log: Range<u64>,
}

impl Extent {
    /// The queue offsets of both parts together.
    #[inline]
    pub fn whole(&self) -> Range<u64> {
        let Some(compacted) = &self.compacted else {
            return self.log.clone();
        };
        let start = compacted.manifest.start.min(self.log.start);
        // A read-only store may have a manifest that is newer than its log, with a key's only message in the newer part.
        let end = compacted.manifest.end.max(self.log.end);
        start..end
    }
}

impl QueueView {
    /// `log_start` is where the log started before `compacted` was loaded.
    pub fn new(
        log_files: Arc<LogFiles>,
        queues: Arc<Queues>,
        compacted: Arc<Compacted>,
        removals: Arc<Removals>,
        log_start: u64,
    ) -> Self {
        let manifests_read_at = AtomicU64::new(if log_files.is_read_only() { log_start } else { u64::MAX });
        Self {
            log_files,
            queues,
            compacted,
            removals,
            manifests_read_at,
        }
    }

    #[inline]
    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    #[inline]
    pub fn compacted(&self) -> &Compacted {
        &self.compacted
    }

    #[inline]
    pub fn removals(&self) -> &Removals {
        &self.removals
    }

    #[inline]
    pub fn extent(&self, queue: &Queue) -> Result<Extent> {
        let floor = self.removals.of(queue.topic()).floor;
        let log_start = self.refresh_manifests()?;
        let log = queue.range(self.queues.files(), log_start.max(floor))?;
        Ok(self.with_compacted_part(queue, log, floor))
    }

    /// Like [`Self::extent`], but returns `None` rather than read a file.
    #[inline]
    pub fn known_extent(&self, queue: &Queue) -> Option<Extent> {
        let floor = self.removals.of(queue.topic()).floor;
        let log_start = self.log_files.start();
        if log_start > self.manifests_read_at.load(SeqCst) {
            return None;
        }
        let log = queue.known_range(log_start.max(floor))?;
        Some(self.with_compacted_part(queue, log, floor))
    }

    /// The extent of a queue that has the queue offsets `log` in the log, and is purged below the log offset `floor`.
    #[inline]
    fn with_compacted_part(&self, queue: &Queue, log: Range<u64>, floor: u64) -> Extent {
        let compacted = self
            .compacted
            .get(queue.topic(), queue.id())
            .filter(|found| found.manifest.log_end > floor);
        Extent { compacted, log }
    }

    /// The compacted parts of a topic's queues, less those that have been purged.
    pub fn compacted_queues_of(&self, topic: &str) -> Result<Vec<Arc<CompactedQueue>>> {
        let floor = self.removals.of(topic).floor;
        self.refresh_manifests()?;
        let mut queues = self.compacted.of_topic(topic);
        queues.retain(|queue| queue.manifest.log_end > floor);
        Ok(queues)
    }

    /// Returns the log's start, with the manifests in memory covering what has expired below it.
    #[inline]
    fn refresh_manifests(&self) -> Result<u64> {
        // The log's start is read before the manifest, since it moves only after compaction has copied what is below it.
        let log_start = self.log_files.start();
        if log_start > self.manifests_read_at.load(SeqCst) {
            self.compacted.load()?;
            self.manifests_read_at.fetch_max(log_start, SeqCst);
        }
        Ok(log_start)
    }

    /// A queue's minimum and maximum offsets; `0..0` if it does not exist.
    pub fn range_of(&self, topic: &str, queue_id: u32) -> Result<Range<u64>> {
        match self.queues.get(topic, queue_id) {
            Some(queue) => Ok(self.extent(&queue)?.whole()),
            None => Ok(0..0),
        }
    }

    /// Whether the queue's topic was deleted, and the queue has not been put to since.
    pub fn is_deleted(&self, queue: &Queue) -> Result<bool> {
        let deleted_at = self.removals.of(queue.topic()).deleted_at;
        let entries = queue.entries();
        if deleted_at == 0 {
            return Ok(false);
        }
        let compacted = self.compacted.get(queue.topic(), queue.id());
        if compacted.is_some_and(|found| found.manifest.log_end > deleted_at) {
            return Ok(false);
        }
        if entries.is_empty() {
            return Ok(true);
        }
        let last_entry = queue.entry(self.queues.files(), entries.end - 1)?;
        Ok(last_entry.log_offset < deleted_at)
    }

    /// Whether users are shown the queue: it has had a message, and is not deleted.
    pub fn is_live(&self, queue: &Queue) -> Result<bool> {
        Ok(queue.entries().end > 0 && !self.is_deleted(queue)?)
    }

    pub fn live_queues_of(&self, topic: &str) -> Result<Vec<Arc<Queue>>> {
        let mut live = Vec::new();
        for queue in self.queues.of_topic(topic) {
            if self.is_live(&queue)? {
                live.push(queue);
            }
        }
        Ok(live)
    }
}
