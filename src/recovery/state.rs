//! What an open recovers: one of each kind of file, and the views across them.

use std::sync::Arc;

use crate::backlog::Backlog;
use crate::commit_log::CommitLog;
use crate::compacted::Compacted;
use crate::compacted_topics::CompactedTopics;
use crate::config::Config;
use crate::consume_queue::Queues;
use crate::dispatch::{Builder, Replay};
use crate::error::Result;
use crate::holds::LogHolds;
use crate::index::IndexHandle;
use crate::layout::Layout;
use crate::metadata::Metadata;
use crate::queue_view::QueueView;
use crate::read::LazyIndex;
use crate::removals::Removals;

/// Only recovery, the wiring in `store/`, and the tools that examine a whole store see this.
/// Each component is handed just the handles that it uses.
pub(crate) struct StoreState {
    pub(super) config: Arc<Config>,
    pub(super) log: Arc<CommitLog>,
    pub(super) queues: Arc<Queues>,
    pub(super) index: IndexHandle,
    pub(super) compacted: Arc<Compacted>,
    pub(super) removals: Arc<Removals>,
    pub(super) metadata: Arc<Metadata>,
    pub(super) queue_view: Arc<QueueView>,
    pub(super) compacted_topics: Arc<CompactedTopics>,
    pub(super) backlog: Arc<Backlog>,
    pub(super) holds: Arc<LogHolds>,
}

impl StoreState {
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn layout(&self) -> &Layout {
        self.log.files().layout()
    }

    pub fn log(&self) -> &Arc<CommitLog> {
        &self.log
    }

    pub fn queues(&self) -> &Arc<Queues> {
        &self.queues
    }

    pub fn index(&self) -> &IndexHandle {
        &self.index
    }

    pub fn compacted(&self) -> &Arc<Compacted> {
        &self.compacted
    }

    pub fn removals(&self) -> &Arc<Removals> {
        &self.removals
    }

    pub fn metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    pub fn queue_view(&self) -> &Arc<QueueView> {
        &self.queue_view
    }

    pub fn compacted_topics(&self) -> &Arc<CompactedTopics> {
        &self.compacted_topics
    }

    pub fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }

    pub fn holds(&self) -> &Arc<LogHolds> {
        &self.holds
    }

    /// A builder that goes on as `replay` says.
    pub(super) fn builder(&self, replay: Replay) -> Builder {
        Builder::new(
            &self.config,
            self.log.clone(),
            self.queues.clone(),
            self.index.clone(),
            self.removals.clone(),
            replay,
        )
    }

    /// The index for queries. `replay` is what a read-only store's index lacks.
    pub fn lazy_index(&self, replay: Option<Replay>) -> LazyIndex {
        LazyIndex::new(self.index.clone(), replay.map(|replay| self.builder(replay)))
    }

    /// Durably writes the removals, once the log is flushed as far as they reach.
    pub(super) fn save_removals(&self) -> Result<()> {
        self.removals.save(|end| self.log.flush_to(end))
    }

    /// Closes every file that no reader keeps open.
    pub fn release_files(&self) {
        self.compacted.release();
        self.log.release();
        self.queues.files().release();
        if let Some(index) = self.index.get() {
            index.release();
        }
    }
}
