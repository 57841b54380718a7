//! The components that an open recovers: one for each kind of file, and the views that combine them.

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
use crate::logged_state::LoggedState;
use crate::metadata::Metadata;
use crate::queue_view::QueueView;
use crate::read::LazyIndex;
use crate::removals::Removals;

/// The handles of all of an open store's components.
///
/// Only recovery, the wiring in `store/`, and the tools that examine a whole store see this type. Every other
/// component is given just the handles that it uses.
pub(crate) struct StoreState {
    pub(super) config: Arc<Config>,
    pub(super) log: Arc<CommitLog>,
    pub(super) queues: Arc<Queues>,
    pub(super) index: IndexHandle,
    pub(super) compacted: Arc<Compacted>,
    pub(super) removals: Arc<Removals>,
    pub(super) metadata: Arc<Metadata>,
    pub(super) logged_state: LoggedState,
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

    pub fn logged_state(&self) -> &LoggedState {
        &self.logged_state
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

    /// Makes a builder that dispatches the log into this store's queues and index, from where `replay` says.
    pub(super) fn builder(&self, replay: Replay) -> Builder {
        Builder::new(
            &self.config,
            self.log.clone(),
            self.queues.clone(),
            self.index.clone(),
            self.removals.clone(),
            &self.logged_state,
            replay,
        )
    }

    /// Makes the index that queries use. In a read-only store, `replay` adds the keys that the index files lack.
    pub fn lazy_index(&self, replay: Option<Replay>) -> LazyIndex {
        let builder = replay.map(|replay| self.builder(replay));
        LazyIndex::new(self.index.clone(), builder)
    }

    /// Durably writes the removals, after flushing the log up to the highest log offset that they name.
    pub(super) fn save_removals(&self) -> Result<()> {
        self.removals.save(|end| self.log.flush_to(end))
    }

    /// Writes the snapshots of the metadata that has changed, once the log is flushed past those changes.
    pub(super) fn save_metadata(&self) -> Result<u64> {
        self.metadata.save_snapshots(|log_end| self.log.ensure_flushed(log_end))
    }

    /// Refuses all further changes of metadata, and makes its snapshots complete. No put may be under way.
    pub fn close_metadata(&self) -> Result<()> {
        self.metadata.refuse_changes();
        if self.metadata.gather_commits() {
            // An offset must never be durable before the puts that came before it.
            self.log.ensure_flushed(self.log.positions().written().get())?;
            self.metadata.enter_gathered_directly();
        }
        self.save_metadata().map(drop)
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
