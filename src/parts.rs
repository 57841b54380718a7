//! The kinds of file that make up an open store.

use std::sync::Arc;

use crate::commit_log::CommitLog;
use crate::config::{Config, PAGE_LEN};
use crate::consume_queue::Queues;
use crate::index::Index;
use crate::layout::Layout;
use crate::marks::Marks;
use crate::wait::Timer;

pub(crate) struct Parts {
    pub config: Config,
    pub layout: Layout,
    pub marks: Arc<Marks>,
    pub log: CommitLog,
    pub queues: Queues,
    /// `Err` holds why there is no index to use.
    pub index: crate::error::Result<Index>,
    pub timer: Timer,
}

impl Parts {
    /// The bytes of queue and index entries that are only in memory.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.queues.backlog() + self.index.as_ref().map_or(0, Index::backlog)
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.backlog() > self.backlog_cap()
    }

    /// By default each queue may gather a page of entries, which is what a write costs anyway.
    #[inline]
    pub fn backlog_cap(&self) -> u64 {
        self.config.max_backlog_size.unwrap_or_else(|| (self.queues.created.get() * PAGE_LEN).clamp(8 << 20, 48 << 20))
    }
}
