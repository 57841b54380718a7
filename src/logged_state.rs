//! The state that travels in the log: topics, groups, consumer offsets, and deduplication ids.
//!
//! This state always matches the log's *written* position. A put or a change updates it under the append lock, and
//! recovery and replicas update it from the records, through a [`StateReplayer`].

use std::sync::Arc;

use crate::dedup::DedupIds;
use crate::format::atomic_write::WriteTracker;
use crate::format::record::Record;
use crate::metadata::Metadata;

#[derive(Clone)]
pub(crate) struct LoggedState {
    metadata: Arc<Metadata>,
    dedup_ids: Arc<DedupIds>,
}

impl LoggedState {
    pub fn new(metadata: Arc<Metadata>, dedup_ids: DedupIds) -> Self {
        Self {
            metadata,
            dedup_ids: Arc::new(dedup_ids),
        }
    }

    #[inline]
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    #[inline]
    pub fn dedup_ids(&self) -> &DedupIds {
        &self.dedup_ids
    }

    /// A replayer that takes changes of metadata from the log offset `metadata_from` on, and ids from `ids_from` on.
    pub fn replayer(&self, metadata_from: u64, ids_from: u64) -> StateReplayer {
        StateReplayer {
            state: self.clone(),
            metadata_from,
            ids_from,
            writes: WriteTracker::default(),
        }
    }
}

/// Applies records that this process did not place itself.
pub(crate) struct StateReplayer {
    state: LoggedState,
    metadata_from: u64,
    ids_from: u64,
    writes: WriteTracker,
}

impl StateReplayer {
    /// Takes the log's next record. A write's changes are applied with its last member, so a void write has none.
    #[inline]
    pub fn replay(&mut self, record: &Record<'_>) {
        if record.log_offset() >= self.ids_from {
            self.state.dedup_ids.learn(record);
        }
        if record.log_offset() >= self.metadata_from
            && let Some(write) = self.writes.observe(record)
        {
            self.state.metadata.apply_logged(&write);
        }
    }
}
