//! The backlog: queue and index entries that are only in memory, and the cap on them.
//!
//! The dispatcher adds to the backlog, the checkpointer drains it, and puts wait while it is over its cap.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::config::{Config, PAGE_LEN};
use crate::consume_queue::Queues;
use crate::error::Error;
use crate::format::queue_entry::ENTRY_LEN;
use crate::health::Health;
use crate::index::IndexHandle;
use crate::last_error::{Change, LastError};
use crate::wait::Mark;

/// The default cap lets the entries of this much log wait for the disk, which also bounds the work of a restart.
const BURST_LEN: u64 = 448 << 20;
const MIN_DEFAULT_CAP: u64 = 8 << 20;

pub(crate) struct Backlog {
    queues: Arc<Queues>,
    index: IndexHandle,
    /// `maxDispatchBacklogBytes`, if it is set.
    configured_cap: Option<u64>,
    /// The cap that suits the size of the latest records.
    default_cap: AtomicU64,
    max_default_cap: u64,
    /// Counts the attempts to write entries to their files.
    drains: Arc<Mark>,
    drain_error: LastError,
}

impl Backlog {
    pub fn new(queues: Arc<Queues>, index: IndexHandle, config: &Config, health: &Health) -> Self {
        Self {
            queues,
            index,
            configured_cap: config.max_backlog_size,
            default_cap: AtomicU64::new(MIN_DEFAULT_CAP.min(config.max_default_backlog())),
            max_default_cap: config.max_default_backlog(),
            drains: health.new_mark(0),
            drain_error: LastError::default(),
        }
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.queues.backlog() + self.index.backlog()
    }

    #[inline]
    pub fn cap(&self) -> u64 {
        self.configured_cap.unwrap_or_else(|| self.default_cap.load(Relaxed))
    }

    /// Whether puts must wait for a drain.
    #[inline]
    pub fn is_over_cap(&self) -> bool {
        self.bytes() > self.cap()
    }

    /// Whether the checkpoint thread should drain at once, before puts have to wait.
    pub fn is_over_half_cap(&self) -> bool {
        self.bytes() > self.cap() / 2
    }

    /// Sizes the default cap by some `records` that were just dispatched, which take `log_bytes` in the log.
    /// The cap also lets each queue gather a page of entries, since a smaller write costs no less.
    pub fn fit_default_cap(&self, records: u64, log_bytes: u64) {
        let for_burst = BURST_LEN * records / log_bytes.max(1) * ENTRY_LEN as u64;
        let for_pages = self.queues.count() * PAGE_LEN;
        self.default_cap.store(
            for_burst.max(for_pages).max(MIN_DEFAULT_CAP).min(self.max_default_cap),
            Relaxed,
        );
    }

    /// The count of drains, which a put waits for while the backlog is over its cap.
    pub fn drains(&self) -> &Mark {
        &self.drains
    }

    /// Counts a drain, and so wakes the puts that wait for one.
    pub fn count_drain(&self) {
        self.drains.raise(self.drains.get() + 1);
    }

    /// Why entries cannot be written, while a transient error lasts.
    pub fn drain_error(&self) -> Option<Error> {
        self.drain_error.get()
    }

    pub fn record_drain_error(&self, error: Option<Error>) -> Change {
        self.drain_error.record(error)
    }
}
