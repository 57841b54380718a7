//! The read path: gets by queue offset, queries by key, lookups by log offset and by time, and scans of the log.

mod by_key;
mod by_log_offset;
mod by_time;
mod cached_blocks;
mod compacted;
mod compacted_keys;
mod entry_windows;
mod from_log;
mod get;
mod heal;
mod index;
mod options;
mod owned;
mod read_ahead;
mod records;
mod refresh;
mod results;
mod scan;
mod topic;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use index::LazyIndex;
#[cfg(feature = "broker")]
pub(crate) use options::Predicate;
pub use options::{GetOptions, QueryOptions, TagFilter, TimeBound};
pub use owned::OwnedRecord;
pub use records::{FileRange, Iter, Records};
pub use results::{Batch, GetStatus, Hits};
pub use scan::Scan;
pub(crate) use topic::TopicCursor;
pub use topic::{StartAt, TopicBatch};

use crate::commit_log::CommitLog;
use crate::config::Config;
use crate::consume_queue::Queue;
use crate::dispatch::Dispatcher;
use crate::error::Result;
use crate::format::record::Record;
use crate::queue_view::QueueView;
use crate::wait::Timer;
use cached_blocks::CachedBlocks;
use entry_windows::EntryWindows;

/// Serves all reads of one open store.
pub(crate) struct Reader {
    config: Arc<Config>,
    log: Arc<CommitLog>,
    queue_view: Arc<QueueView>,
    index: LazyIndex,
    dispatcher: Arc<Dispatcher>,
    timer: Arc<Timer>,
    entry_windows: EntryWindows,
    cached_blocks: CachedBlocks,
    /// The log's start at the open, for which retention had finished deleting files. It is 0 if another process was
    /// writing the store, since that process may still have been deleting files.
    settled_start: u64,
}

/// How the filling of a batch from one part of a queue, the compacted part or the log, has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Filled {
    /// The batch is ready to be returned.
    Done,
    /// The part has no more messages, and the batch may take some from the next.
    PartExhausted,
    /// Retention or compaction has removed what was about to be read, so the get must start again.
    Stale,
}

impl Reader {
    /// `had_writer` says that another process was writing the store when it was opened.
    pub fn new(
        config: Arc<Config>,
        log: Arc<CommitLog>,
        queue_view: Arc<QueueView>,
        index: LazyIndex,
        dispatcher: Arc<Dispatcher>,
        timer: Arc<Timer>,
        had_writer: bool,
    ) -> Self {
        let settled_start = if had_writer { 0 } else { log.files().start() };
        Self {
            config,
            log,
            queue_view,
            index,
            dispatcher,
            timer,
            entry_windows: EntryWindows::default(),
            cached_blocks: CachedBlocks::new(),
            settled_start,
        }
    }

    /// Makes every acknowledged message readable.
    pub fn catch_up(&self) -> Result<()> {
        self.check_open()?;
        self.dispatcher.catch_up()
    }

    /// A queue's minimum and maximum offsets, counting every acknowledged message.
    pub fn queue_range(&self, topic: &str, queue_id: u32) -> Result<Range<u64>> {
        self.catch_up()?;
        self.queue_view.range_of(topic, queue_id)
    }

    #[inline]
    fn check_open(&self) -> Result<()> {
        self.log.health().check_not_stopped()
    }

    /// The log offset at which reads stop.
    #[inline(always)]
    fn visible_end(&self) -> u64 {
        self.log.positions().visible().get()
    }

    /// Whether users may see `record`. They see neither the store's own records nor purged or deleted messages.
    fn is_shown(&self, record: &Record<'_>) -> bool {
        !record.is_internal() && record.log_offset() >= self.queue_view.removals().of(record.topic()).floor
    }
}

/// Whether `record` is one of the messages of `queue`.
#[inline]
fn belongs_to(record: &Record<'_>, queue: &Queue) -> bool {
    record.queue_id() == queue.id()
        && record.topic_bytes() == queue.topic().as_bytes()
        && record.transaction().is_queued()
}

/// Whether `record` is the message that `queue` has at `queue_offset`.
#[inline]
fn belongs_at(record: &Record<'_>, queue: &Queue, queue_offset: u64) -> bool {
    record.queue_offset() == queue_offset && belongs_to(record, queue)
}
