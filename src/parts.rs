//! The kinds of file that make up an open store, and what they say together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use crate::commit_log::CommitLog;
use crate::compacted::{Compacted, CompactedQueue};
use crate::config::{Config, PAGE_LEN};
use crate::consume_queue::{Queue, Queues};
use crate::error::Result;
use crate::format::queue_entry::ENTRY_LEN;
use crate::index::Index;
use crate::layout::Layout;
use crate::marks::Marks;
use crate::metadata::{Commit, Metadata};
use crate::removals::Removals;
use crate::wait::Timer;

/// By default the entries of this much log may wait for the disk, which bounds a restart too.
const BURST_LEN: u64 = 448 << 20;
const MIN_BACKLOG_CAP: u64 = 8 << 20;
const MAX_BACKLOG_CAP: u64 = 48 << 20;

pub(crate) struct Parts {
    pub config: Config,
    pub layout: Layout,
    pub marks: Arc<Marks>,
    pub log: CommitLog,
    pub queues: Queues,
    /// `Err` holds why there is no index to use.
    pub index: Result<Index>,
    pub compacted: Compacted,
    /// The log's start before the manifests were last read; `u64::MAX` if this process writes them.
    pub compacted_as_of: AtomicU64,
    pub removals: Removals,
    pub metadata: Metadata,
    pub timer: Timer,
    pub usual_backlog_cap: AtomicU64,
    /// The embedder still needs the log from here on.
    pub kept_from: AtomicU64,
}

/// Where a queue's messages are.
#[derive(Default)]
pub(crate) struct Extent {
    /// It answers for the offsets below its end, even where the log still has them.
    pub compacted: Option<Arc<CompactedQueue>>,
    pub log: Range<u64>,
}

impl Extent {
    /// A read-only store may have a manifest that is newer than its log. A key's only message may then lie in that part.
    #[inline]
    pub fn whole(&self) -> Range<u64> {
        let Some(found) = &self.compacted else { return self.log.clone() };
        found.manifest.start.min(self.log.start)..found.manifest.end.max(self.log.end)
    }
}

impl Parts {
    /// The log's start is read first, since it moves only after compaction has taken in what lies below it.
    #[inline]
    pub fn extent(&self, queue: &Queue) -> Result<Extent> {
        let (floor, log_start) = (self.removals.of(&queue.topic).floor, self.log.files.start());
        if log_start > self.compacted_as_of.load(SeqCst) {
            self.compacted.load()?;
            self.compacted_as_of.fetch_max(log_start, SeqCst);
        }
        let log = queue.range(&self.queues.files, log_start.max(floor))?;
        let compacted = self.compacted.get(&queue.topic, queue.id).filter(|found| found.manifest.log_end > floor);
        Ok(Extent { compacted, log })
    }

    pub fn range_of(&self, topic: &str, queue_id: u32) -> Result<Range<u64>> {
        self.queues.get(topic, queue_id).map_or(Ok(0..0), |queue| Ok(self.extent(&queue)?.whole()))
    }

    /// Whether the queue's topic was deleted, and the queue has not been put to since.
    pub fn is_deleted(&self, queue: &Queue) -> Result<bool> {
        let (deleted_at, entries) = (self.removals.of(&queue.topic).deleted_at, queue.entries());
        if deleted_at == 0
            || self.compacted.get(&queue.topic, queue.id).is_some_and(|found| found.manifest.log_end > deleted_at)
        {
            return Ok(false);
        }
        Ok(entries.is_empty() || queue.entry(&self.queues.files, entries.end - 1)?.log_offset < deleted_at)
    }

    /// Whether the queue is one that users are shown.
    pub fn is_live(&self, queue: &Queue) -> Result<bool> {
        Ok(queue.entries().end > 0 && !self.is_deleted(queue)?)
    }

    pub fn live_queues_of(&self, topic: &str) -> Result<Vec<Arc<Queue>>> {
        let keep = |queue: Arc<Queue>| self.is_live(&queue).map(|is_live| is_live.then_some(queue)).transpose();
        self.queues.of_topic(topic).into_iter().filter_map(keep).collect()
    }

    /// Compacted data keeps a topic compacted even if its settings are lost, as RocketMQ 4 loses them.
    pub fn is_compacted(&self, topic: &str) -> Result<bool> {
        let stated = self.metadata.topics.get(topic)?.and_then(|settings| settings.compact);
        let deleted_at = self.removals.of(topic).deleted_at;
        Ok(stated
            .unwrap_or_else(|| self.compacted.of_topic(topic).iter().any(|queue| queue.manifest.log_end > deleted_at)))
    }

    /// On a disk with no room to save a file's compacted messages, that file could never be deleted.
    pub fn keep_room_for_compaction(&self) {
        let is_stated =
            self.metadata.topics.all().is_ok_and(|topics| topics.values().any(|topic| topic.compact == Some(true)));
        let is_needed = is_stated || !self.compacted.all().is_empty();
        self.log.files.keep_free(if is_needed { 2 * self.log.files.file_len } else { 0 });
    }

    /// Pulls back the consumer offsets that lie beyond their queues, and returns how many there were.
    /// The messages that will get those offsets would otherwise be skipped.
    pub fn pull_back_offsets(&self) -> Result<usize> {
        let mut beyond: BTreeMap<(String, String), Vec<(u32, u64)>> = BTreeMap::new();
        for Commit { group, topic, queue_id, offset } in self.metadata.offsets.all().unwrap_or_default() {
            let end = self.queues.end_of(&topic, queue_id);
            if offset > end {
                beyond.entry((group, topic)).or_default().push((queue_id, end));
            }
        }
        beyond.iter().try_for_each(|((group, topic), ends)| self.metadata.offsets.set(group, topic, ends))?;
        Ok(beyond.values().map(Vec::len).sum())
    }

    pub fn save_removals(&self) -> Result<()> {
        self.removals.save(&self.config.disk, &self.layout, |highest| self.log.flush_to(highest))
    }

    /// The bytes of queue and index entries that are only in memory.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.queues.backlog() + self.index.as_ref().map_or(0, Index::backlog)
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.backlog() > self.backlog_cap()
    }

    #[inline]
    pub fn backlog_cap(&self) -> u64 {
        self.config.max_backlog_size.unwrap_or_else(|| self.usual_backlog_cap.load(Relaxed).max(MIN_BACKLOG_CAP))
    }

    /// Sizes the cap by some `records` that were just dispatched, and their `bytes`. It lets each
    /// queue gather a page of entries, which is what a write costs anyway.
    pub fn fit_backlog_cap(&self, records: u64, bytes: u64) {
        let for_burst = BURST_LEN * records / bytes.max(1) * ENTRY_LEN as u64;
        self.usual_backlog_cap.store(for_burst.max(self.queues.created.get() * PAGE_LEN).min(MAX_BACKLOG_CAP), Relaxed);
    }
}
