//! ConsumeQueues: for each topic and queue id, where its messages are in the log.
//!
//! New entries wait in memory until the log is flushed past them, so a queue file never points at
//! a record that a power cut could take away. No queue file is mapped, and an idle queue holds
//! no descriptor.

mod files;
mod queue;
pub(crate) mod survey;
pub(crate) mod table;
mod tail;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

pub(crate) use files::QueueFiles;
pub(crate) use queue::{Queue, partition_point};
pub(crate) use writer::QueueWriter;

use crate::format::queue_entry::ENTRY_LEN;
use crate::format::queue_table::Row;
use crate::queue_map::QueueMap;
use crate::wait::Mark;

const LONG_TAIL: u64 = 64 << 10;

pub(crate) struct Queues {
    pub files: QueueFiles,
    by_name: RwLock<QueueMap<Arc<Queue>>>,
    /// Counts the queues, for those who wait for one that does not exist yet.
    pub created: Mark,
    /// The queues whose files are behind their memory.
    dirty: Mutex<Vec<Arc<Queue>>>,
    entries_in_memory: AtomicU64,
}

impl Queues {
    /// The queues that `rows` describe. With `untrimmed`, their files may hold more than that.
    pub fn new(files: QueueFiles, rows: &[Row], untrimmed: bool) -> Self {
        let queues = Self {
            files,
            by_name: RwLock::default(),
            created: Mark::new(0),
            dirty: Mutex::default(),
            entries_in_memory: 0.into(),
        };
        for row in rows {
            queues.get_or_create(&row.topic, row.queue_id).restore(row.first..row.end);
        }
        if untrimmed {
            queues.all().iter().for_each(|queue| queue.request_trim(&queues));
        }
        queues
    }

    #[inline]
    pub fn get(&self, topic: &str, queue_id: u32) -> Option<Arc<Queue>> {
        self.by_name.read().get(topic.as_bytes(), queue_id).cloned()
    }

    /// The offset that a queue's next entry will have.
    pub fn end_of(&self, topic: &str, queue_id: u32) -> u64 {
        self.get(topic, queue_id).map_or(0, |queue| queue.entries().end)
    }

    pub fn get_or_create(&self, topic: &str, queue_id: u32) -> Arc<Queue> {
        let mut by_name = self.by_name.write();
        let create = || {
            let serial = self.created.get() + 1;
            self.created.set(serial);
            Arc::new(Queue::new(topic, queue_id, serial))
        };
        let queue = by_name.get_or_insert_with(topic.as_bytes(), queue_id, create).clone();
        drop(by_name);
        self.created.notify(queue.serial);
        queue
    }

    pub fn all(&self) -> Vec<Arc<Queue>> {
        self.by_name.read().values().cloned().collect()
    }

    pub fn of_topic(&self, topic: &str) -> Vec<Arc<Queue>> {
        self.by_name.read().of_topic(topic.as_bytes()).cloned().collect()
    }

    pub fn topics(&self) -> Vec<String> {
        self.by_name.read().topics().map(|topic| String::from_utf8_lossy(topic).into_owned()).collect()
    }

    /// The bytes of entries that are only in memory.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.entries_in_memory.load(Relaxed) * ENTRY_LEN as u64
    }

    /// Whether the entries in memory are enough for large writes, so that keeping them gains nothing.
    pub fn has_long_tails(&self) -> bool {
        self.backlog() >= (self.dirty.lock().len() as u64 * LONG_TAIL).max(LONG_TAIL)
    }

    /// Counts entries that were pushed. It comes before the dispatched mark passes them.
    pub fn count_pushed(&self, entries: u64) {
        self.entries_in_memory.fetch_add(entries, Relaxed);
    }

    fn count_released(&self, entries: u64) {
        self.entries_in_memory.fetch_sub(entries, Relaxed);
    }

    /// Wakes everyone who waits for a message, to find the store closed.
    pub fn interrupt(&self) {
        self.created.interrupt();
        self.all().iter().for_each(|queue| queue.interrupt());
    }
}
