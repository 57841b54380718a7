//! Copying a compacted queue's records from the log to new segments, before their log files expire.

use super::lookup::Scrutiny;
use super::{Compactor, SEGMENT_LEN};
use crate::compacted::SegmentWriter;
use crate::consume_queue::Queue;
use crate::error::Result;
use crate::format::compacted::{Manifest, compaction_key};
use crate::read::{GetOptions, GetStatus};

impl Compactor {
    /// Copies the records of `queue` that are about to expire, as [`Self::copy_records`] does, and adds their keys to the
    /// queue's lookup while the key index still has them.
    pub fn copy_from_log(&self, queue: &Queue, log_end: u64, expiring_below: u64) -> Result<()> {
        self.copy_records(queue, log_end, expiring_below)?;
        // A failed update must not hold retention up. It is tried again, and reported, with the merges that are due.
        _ = self.update_lookup(queue.topic(), queue.id(), Scrutiny::Head);
        Ok(())
    }

    /// Copies the records of `queue` below the log offset `log_end` that no segment has yet. A record without a key
    /// lives only as long as its log file, and so is left out if it lies below `expiring_below`.
    pub(super) fn copy_records(&self, queue: &Queue, log_end: u64, expiring_below: u64) -> Result<()> {
        let compacted = self.queue_view.compacted();
        let extent = self.queue_view.extent(queue)?;
        let mut manifest = match &extent.compacted {
            Some(existing) => existing.manifest.clone(),
            None => Manifest {
                start: extent.log.start,
                end: extent.log.start,
                ..Manifest::default()
            },
        };
        let options = GetOptions::default().max_count(512).max_bytes(1 << 20);
        let mut next_offset = manifest.end.max(extent.log.start);
        let mut writer: Option<SegmentWriter> = None;
        let mut is_done = next_offset >= extent.log.end;
        while !is_done {
            self.log.health().check_not_halted()?;
            let batch = self.reader.get(queue.topic(), queue.id(), next_offset, &options)?;
            match batch.status() {
                GetStatus::Found | GetStatus::NothingMatched => next_offset = batch.next_offset(),
                // The queue ends here, or its topic has just been purged, which makes this copy void.
                _ => is_done = true,
            }
            for record in &batch {
                if record.log_offset() >= log_end {
                    next_offset = record.queue_offset();
                    is_done = true;
                    break;
                }
                manifest.log_end = record.end();
                if compaction_key(&record).is_some() || record.log_offset() >= expiring_below {
                    let writer = match &mut writer {
                        Some(writer) => writer,
                        None => writer.insert(compacted.start_segment(queue.topic(), queue.id())?),
                    };
                    writer.push(&record)?;
                }
            }
            if let Some(full) = writer.take_if(|writer| is_done || writer.len() >= SEGMENT_LEN) {
                manifest.segments.push(full.finish()?);
            }
            // A manifest is committed after each finished segment, and at the end.
            let has_new_segment = manifest.segments.last().is_some_and(|last| last.end > manifest.end);
            if writer.is_none() && next_offset > manifest.end && (is_done || has_new_segment) {
                manifest.end = next_offset;
                compacted.commit(queue.topic(), queue.id(), &manifest)?;
            }
        }
        Ok(())
    }
}
