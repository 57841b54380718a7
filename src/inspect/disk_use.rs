//! The disk space that a store takes, worked out without visiting each of its files.

use std::collections::BTreeSet;

use crate::commit_log::LogFiles;
use crate::compacted::Compacted;
use crate::consume_queue::Queues;
use crate::error::Result;
use crate::format::{index, queue_entry};
use crate::index::Index;

/// The size of a filesystem block, as the estimates assume it.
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
    /// The space in use on the log's filesystems, by the store or by anything else.
    pub filesystem_used: u64,
    /// The free space on the log's filesystems.
    pub filesystem_free: u64,
}

impl DiskUse {
    /// All that the store takes.
    pub fn total(&self) -> u64 {
        self.log + self.queues + self.index + self.compacted
    }

    pub(super) fn measure(
        log_files: &LogFiles,
        queues: &Queues,
        index: Option<&Index>,
        compacted: &Compacted,
    ) -> Result<Self> {
        let mut disk_use = Self {
            log: log_files.bases_on_disk()?.len() as u64 * log_files.file_len(),
            queues: estimate_queue_bytes(queues),
            compacted: compacted_bytes(compacted),
            index: index.map_or(0, estimate_index_bytes),
            filesystem_used: 0,
            filesystem_free: 0,
        };
        // Several log directories may share a filesystem, which must count only once.
        let disk = log_files.disk();
        let mut seen_devices = BTreeSet::new();
        for dir in log_files.layout().writable_log_dirs() {
            let Some(device) = disk.device_of(dir)? else { continue };
            let is_new_device = seen_devices.insert(device);
            if is_new_device {
                let space = disk.space(dir)?;
                disk_use.filesystem_used += space.used;
                disk_use.filesystem_free = disk_use.filesystem_free.saturating_add(space.free);
            }
        }
        Ok(disk_use)
    }
}

/// Counts each queue's entries, rounded up to whole blocks.
fn estimate_queue_bytes(queues: &Queues) -> u64 {
    let mut bytes = 0;
    for queue in queues.all() {
        let entries = queue.entries();
        let entry_bytes = (entries.end - entries.start) * queue_entry::ENTRY_LEN as u64;
        bytes += entry_bytes.next_multiple_of(BLOCK_LEN);
    }
    bytes
}

/// Counts each file's entries, and a block for each of its used hash slots, up to the size of the whole slot table.
fn estimate_index_bytes(index: &Index) -> u64 {
    let slot_table_end = index.dir().geometry.entry_position(0);
    let mut bytes = 0;
    for (_, header) in index.files() {
        let slot_bytes = slot_table_end.min(u64::from(header.used_slots) * BLOCK_LEN);
        let entry_bytes = u64::from(header.count) * index::ENTRY_LEN as u64;
        bytes += slot_bytes + entry_bytes;
    }
    bytes
}

fn compacted_bytes(compacted: &Compacted) -> u64 {
    let queues = compacted.all();
    let segments = queues.iter().flat_map(|queue| &queue.manifest.segments);
    segments.map(|segment| segment.file_len()).sum()
}
