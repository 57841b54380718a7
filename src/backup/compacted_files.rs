//! Copying compacted queues from a store whose compaction may be replacing their segments.

use std::sync::Arc;

use super::Outcome::{self, Done, Overtaken};
use crate::compacted::{Compacted, CompactedQueue, OpenSegment};
use crate::consume_queue::Queues;
use crate::disk::Disk;
use crate::error::{Damage, Result};
use crate::format::compacted::Segment;
use crate::format::offset_name;
use crate::format::record::Flaw;
use crate::layout::Layout;

const MAX_OPEN_SEGMENTS: usize = 128;

/// The source's compacted queues, with the manifests that go with the log that is being copied.
pub(super) struct CompactedSnapshot<'a> {
    source: &'a Compacted,
    queues: Vec<Arc<CompactedQueue>>,
    /// The first segments of `queues`, which are kept open so that they stay readable if a compaction deletes them.
    open_segments: Vec<Arc<OpenSegment>>,
}

impl<'a> CompactedSnapshot<'a> {
    /// Reads the source's current manifests. The backup is overtaken if one of them reaches beyond its queue's end in
    /// `source_queues`, since that manifest is newer than the log that is being copied.
    pub fn take(source: &'a Compacted, source_queues: &Queues) -> Result<Outcome<Self>> {
        if let Some(damage) = source.load()?.pop() {
            return Err(damage.into());
        }
        let queues = source.all();

        let all_segments = queues
            .iter()
            .flat_map(|queue| queue.manifest.segments.iter().map(move |segment| (queue, segment)));
        let mut open_segments = Vec::new();
        for (queue, segment) in all_segments.take(MAX_OPEN_SEGMENTS) {
            if let Some(open) = source.open(queue, segment)? {
                open_segments.push(open);
            }
        }

        let is_newer_than_log = queues
            .iter()
            .any(|queue| queue.manifest.end > source_queues.end_of(&queue.topic, queue.queue_id));
        if is_newer_than_log {
            return Ok(Overtaken);
        }
        Ok(Done(Self {
            source,
            queues,
            open_segments,
        }))
    }

    /// Makes the compacted queues in `dest` the same as the snapshot's. Returns the bytes of the segments it copied.
    pub fn copy_to(&self, disk: &Disk, dest: &Layout) -> Result<Outcome<u64>> {
        let copy = Compacted::new(disk, dest.compacted_dir());
        copy.load()?;
        let mut copied_bytes = 0;
        for queue in &self.queues {
            let Done(bytes) = self.copy_queue(disk, queue, &copy)? else {
                return Ok(Overtaken);
            };
            copied_bytes += bytes;
        }
        for queue in copy.all() {
            if !self.has_queue(&queue.topic, queue.queue_id) {
                copy.remove(&queue.topic, queue.queue_id)?;
            }
        }
        Ok(Done(copied_bytes))
    }

    fn has_queue(&self, topic: &str, queue_id: u32) -> bool {
        self.queues
            .iter()
            .any(|queue| queue.topic == topic && queue.queue_id == queue_id)
    }

    /// Copies the segments of `queue` that `copy` lacks, and then the manifest. Returns the bytes of those segments.
    fn copy_queue(&self, disk: &Disk, queue: &CompactedQueue, copy: &Compacted) -> Result<Outcome<u64>> {
        let earlier_queue = copy.get(&queue.topic, queue.queue_id);
        let earlier_manifest = earlier_queue.as_ref().map(|earlier| &earlier.manifest);
        if earlier_manifest == Some(&queue.manifest) {
            return Ok(Done(0));
        }

        let dir = copy.queue_dir(&queue.topic, queue.queue_id);
        disk.create_dir_durably(&dir)?;
        let mut copied_bytes = 0;
        for segment in &queue.manifest.segments {
            let is_copied = earlier_manifest.is_some_and(|manifest| manifest.segments.contains(segment));
            if is_copied {
                continue;
            }
            let Done(open) = self.open_segment(queue, segment)? else {
                return Ok(Overtaken);
            };
            check_records(&open)?;
            disk.replace_with(&dir.join(offset_name(segment.id)), |file| {
                open.file.copy_to(0..segment.file_len(), file, 0)
            })?;
            copied_bytes += segment.file_len();
        }
        // A key lookup is not copied. If the copy has been opened and has built one, that is for the earlier segments.
        copy.remove_lookup(&queue.topic, queue.queue_id)?;
        copy.commit(&queue.topic, queue.queue_id, &queue.manifest)?;
        Ok(Done(copied_bytes))
    }

    /// Opens one of the source's segments. A missing file is damage if the source's current manifest still names it.
    /// If not, a compaction has replaced the segment and overtaken the backup.
    fn open_segment(&self, queue: &CompactedQueue, segment: &Segment) -> Result<Outcome<Arc<OpenSegment>>> {
        if let Some(open) = self.open_segments.iter().find(|open| open.segment == *segment) {
            return Ok(Done(open.clone()));
        }
        if let Some(open) = self.source.open(queue, segment)? {
            return Ok(Done(open));
        }
        self.source.reload(&queue.topic, queue.queue_id)?;
        let current = self.source.get(&queue.topic, queue.queue_id);
        let is_in_manifest = current.is_some_and(|current| current.manifest.segments.contains(segment));
        if is_in_manifest {
            return Err(Damage::outside_log(queue.path(segment.id), 0, Flaw::Missing).into());
        }
        Ok(Overtaken)
    }
}

/// Fails at the first damaged record of `segment`.
fn check_records(segment: &OpenSegment) -> Result<()> {
    for block_number in segment.blocks_from(0) {
        let block = segment.read(block_number)?;
        for (file_position, record) in block.records() {
            if let Err(flaw) = record {
                return Err(segment.damage(file_position, flaw).into());
            }
        }
    }
    Ok(())
}
