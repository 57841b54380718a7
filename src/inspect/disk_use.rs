//! The room that a store takes, worked out without visiting its files.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::format::{index, queue_entry};
use crate::recovery::StoreState;

const BLOCK_LEN: u64 = 4096;

/// Bytes on the disk. Queue and index files are sparse, so their figures are estimates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskUse {
    /// The log's files, with the space that is reserved in them.
    pub log: u64,
    /// The queues' files.
    pub queues: u64,
    /// The index's files.
    pub index: u64,
    /// The files of compacted topics.
    pub compacted: u64,
    /// What anyone has taken on the filesystems that hold the log.
    pub filesystem_used: u64,
    /// What is free on them.
    pub filesystem_free: u64,
}

impl DiskUse {
    /// All that the store takes.
    pub fn total(&self) -> u64 {
        self.log + self.queues + self.index + self.compacted
    }

    pub(super) fn of(state: &StoreState) -> Result<Self> {
        let (files, disk) = (state.log().files(), &state.config().disk);
        let queue_len = |entries: std::ops::Range<u64>| (entries.end - entries.start) * queue_entry::ENTRY_LEN as u64;
        let mut found = Self {
            log: files.bases_on_disk()?.len() as u64 * files.file_len(),
            queues: state
                .queues()
                .all()
                .iter()
                .map(|queue| queue_len(queue.entries()).next_multiple_of(BLOCK_LEN))
                .sum(),
            compacted: state
                .compacted()
                .all()
                .iter()
                .flat_map(|queue| &queue.manifest.segments)
                .map(|segment| segment.file_len())
                .sum(),
            ..Self::default()
        };
        if let Some(index) = state.index().get() {
            let slots_len = index.dir().geometry.entry_position(0);
            let len = |header: &index::Header| {
                slots_len.min(u64::from(header.used_slots) * BLOCK_LEN)
                    + u64::from(header.count) * index::ENTRY_LEN as u64
            };
            found.index = index.files().iter().map(|(_, header)| len(header)).sum();
        }
        let mut devices = BTreeSet::new();
        for dir in state.layout().writable_log_dirs() {
            if disk.device_of(dir)?.is_some_and(|device| devices.insert(device)) {
                let space = disk.space(dir)?;
                found.filesystem_used += space.used;
                found.filesystem_free = found.filesystem_free.saturating_add(space.free);
            }
        }
        Ok(found)
    }
}
