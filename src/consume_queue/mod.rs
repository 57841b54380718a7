//! ConsumeQueues: for each topic and queue id, where its messages are in the log.
//!
//! A queue's new entries are *pending*: they wait in memory until the log is flushed past their records. A queue file
//! therefore never points at a record that a power cut could take away. No queue file is mapped, and an idle queue
//! needs no open file.
//!
//! A *filler* is an entry without a message. Fillers pad a file up to the first entry of a queue that starts above 0,
//! and stand in for lost messages. A *trim* removes from a queue's files what lies outside its range of entries.

mod creation;
mod files;
mod packed;
mod pending;
mod queue;
pub(crate) mod survey;
pub(crate) mod table;
mod watch;
mod writer;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

use parking_lot::{Mutex, RwLock};

pub(crate) use files::QueueFiles;
pub(crate) use queue::Queue;
pub(crate) use watch::TopicWatch;
pub(crate) use writer::QueueWriter;

use crate::error::Result;
use crate::format::queue_entry::ENTRY_LEN;
use crate::format::queue_table::Row;
use crate::queue_map::QueueMap;
use creation::AwaitedQueues;
use watch::Watches;

/// Pending entries of this many bytes make a large enough write.
const LONG_PENDING_BYTES: u64 = 64 << 10;

/// All the queues of an open store.
pub(crate) struct Queues {
    files: QueueFiles,
    by_name: RwLock<QueueMap<Arc<Queue>>>,
    /// The number of queues. It changes only under the write lock of `by_name`.
    count: AtomicU64,
    /// The readers that wait for one queue to be created. Their lock is taken before that of `by_name`.
    awaited: AwaitedQueues,
    watches: Arc<Watches>,
    /// The queues whose files are behind their state in memory. A queue's own lock is taken before this one.
    dirty: Mutex<Vec<Arc<Queue>>>,
    /// How many entries are pending in all queues.
    entries_in_memory: AtomicU64,
}

impl Queues {
    /// Builds the queues that `rows` describe. `needs_trim` says that their files may contain other entries as well.
    pub fn new(files: QueueFiles, rows: &[Row], needs_trim: bool) -> Self {
        let queues = Self {
            files,
            by_name: RwLock::default(),
            count: AtomicU64::new(0),
            awaited: AwaitedQueues::default(),
            watches: Arc::default(),
            dirty: Mutex::default(),
            entries_in_memory: AtomicU64::new(0),
        };
        for row in rows {
            let queue = queues.get_or_create(&row.topic, row.queue_id);
            queue.set_stored_range(row.first..row.end);
        }
        if needs_trim {
            for queue in queues.all() {
                queue.request_trim(&queues);
            }
        }
        queues
    }

    #[inline]
    pub fn files(&self) -> &QueueFiles {
        &self.files
    }

    /// The number of queues.
    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(SeqCst)
    }

    #[inline]
    pub fn get(&self, topic: &str, queue_id: u32) -> Option<Arc<Queue>> {
        self.by_name.read().get(topic.as_bytes(), queue_id).cloned()
    }

    /// The queue offset that a queue's next entry will have, which is 0 for a queue that does not exist.
    pub fn end_of(&self, topic: &str, queue_id: u32) -> u64 {
        self.get(topic, queue_id).map_or(0, |queue| queue.entries().end)
    }

    pub fn get_or_create(&self, topic: &str, queue_id: u32) -> Arc<Queue> {
        let mut by_name = self.by_name.write();
        if let Some(queue) = by_name.get(topic.as_bytes(), queue_id) {
            return queue.clone();
        }
        let serial = self.count.fetch_add(1, SeqCst) + 1;
        let queue = Arc::new(Queue::new(topic, queue_id, serial));
        by_name.get_or_insert_with(topic.as_bytes(), queue_id, || queue.clone());
        drop(by_name);
        self.awaited.announce(&queue);
        self.watches.announce(&queue);
        queue
    }

    pub fn all(&self) -> Vec<Arc<Queue>> {
        self.by_name.read().values().cloned().collect()
    }

    pub fn of_topic(&self, topic: &str) -> Vec<Arc<Queue>> {
        self.by_name.read().of_topic(topic.as_bytes()).cloned().collect()
    }

    pub fn topics(&self) -> Vec<String> {
        self.by_name
            .read()
            .topics()
            .map(|topic| String::from_utf8_lossy(topic).into_owned())
            .collect()
    }

    /// The size that the entries which are only in memory will have in their files. Packed, they take less.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.entries_in_memory.load(Relaxed) * ENTRY_LEN as u64
    }

    /// Whether the average queue has enough pending entries for a large write, so that keeping them in memory gains nothing more.
    pub fn has_long_pending_runs(&self) -> bool {
        let backlog = self.backlog();
        let dirty_queues = self.dirty.lock().len() as u64;
        backlog >= dirty_queues.max(1) * LONG_PENDING_BYTES
    }

    /// Adds entries that were pushed to the backlog. The caller must do so before the dispatched mark passes them.
    pub fn count_pushed(&self, entries: u64) {
        self.entries_in_memory.fetch_add(entries, Relaxed);
    }

    /// Subtracts from the backlog entries that are no longer pending.
    fn count_released(&self, entries: u64) {
        self.entries_in_memory.fetch_sub(entries, Relaxed);
    }

    /// Wakes every reader that waits for a message or for a queue, so that it sees that the store is closed.
    pub fn interrupt(&self) {
        self.awaited.interrupt();
        self.watches.interrupt();
        for queue in self.all() {
            queue.interrupt();
        }
    }
}

/// Finds by binary search the first number in `range` for which `is_before` is false, or else the end of `range`.
/// `is_before` must be true for a prefix of the range, and false for the rest.
pub(crate) fn partition_point(mut range: Range<u64>, mut is_before: impl FnMut(u64) -> Result<bool>) -> Result<u64> {
    while !range.is_empty() {
        let middle = range.start + (range.end - range.start) / 2;
        if is_before(middle)? {
            range.start = middle + 1;
        } else {
            range.end = middle;
        }
    }
    Ok(range.start)
}
