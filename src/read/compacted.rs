//! Filling a batch from the compacted part of a queue, one block of a segment at a time.

use std::sync::Arc;

use super::records::RecordSpan;
use super::{Batch, Filled, GetOptions, GetStatus, Reader};
use crate::commit_log::View;
use crate::compacted::{CompactedQueue, OpenSegment};
use crate::error::{Damage, Error, Result};
use crate::format::compacted::{Segment, compaction_key};
use crate::format::record::{Flaw, Record};

/// A get reads at most this many blocks more than it has found messages, so that no filtered get takes long.
const MAX_SKIPPED_BLOCKS: usize = 1024;

/// What a get takes from one block, and why it has stopped.
struct Selection {
    /// The records to add to the batch.
    spans: Vec<RecordSpan>,
    filled: Filled,
    /// The first flaw that may hide a message that the get wants.
    flaw: Option<BlockFlaw>,
    /// The queue offset at which a get can go on after `flaw`.
    resume_at: u64,
}

/// A flaw at a file position in a segment.
struct BlockFlaw {
    position: u64,
    flaw: Flaw,
}

impl Reader {
    /// Fills `batch` from its next offset on, which lies in the compacted part.
    pub(super) fn fill_from_compacted(
        &self,
        batch: &mut Batch,
        queue: &Arc<CompactedQueue>,
        options: &GetOptions,
    ) -> Result<Filled> {
        let segments = &queue.manifest.segments;
        let first_index = segments.partition_point(|segment| segment.end <= batch.next_offset);
        let mut blocks_read = 0;
        for segment in &segments[first_index..] {
            let Some(open_segment) = self.queue_view.compacted().open(queue, segment)? else {
                return self.handle_missing_segment(batch, queue, segment);
            };
            for block_number in open_segment.blocks_from(batch.next_offset) {
                if options.cached_only && !open_segment.file.is_cached(open_segment.block_range(block_number)) {
                    batch.status = GetStatus::NotCached;
                    return Ok(Filled::Done);
                }
                blocks_read += 1;
                let filled = self.fill_from_block(batch, &open_segment, block_number, options)?;
                if filled == Filled::Done || blocks_read >= MAX_SKIPPED_BLOCKS + batch.records.len() {
                    return Ok(Filled::Done);
                }
            }
        }
        batch.next_offset = queue.manifest.end.min(batch.queue_range.end);
        Ok(Filled::PartExhausted)
    }

    /// A segment's missing file is damage if the current manifest still lists the segment.
    /// If it does not, the segment has been removed since the get began.
    fn handle_missing_segment(&self, batch: &Batch, queue: &CompactedQueue, segment: &Segment) -> Result<Filled> {
        let compacted = self.queue_view.compacted();
        if self.log.files().is_read_only() {
            compacted.reload(&queue.topic, queue.queue_id)?;
        }
        let current = compacted.get(&queue.topic, queue.queue_id);
        let is_still_listed = current.is_some_and(|current| current.manifest.segments.contains(segment));
        if !is_still_listed {
            return Ok(Filled::Stale);
        }
        let damage = Damage::outside_log(queue.path(segment.id), 0, Flaw::Missing);
        stop_at_damage(batch, damage, segment.end)
    }

    /// Reads one block, and adds the records in it that the get wants to `batch`.
    fn fill_from_block(
        &self,
        batch: &mut Batch,
        open_segment: &OpenSegment,
        block_number: usize,
        options: &GetOptions,
    ) -> Result<Filled> {
        let block = open_segment.read(block_number)?;
        let base = virtual_base(&open_segment.segment);
        let selection = self.select_records(batch, block.records(), block.end, base, options);
        if !selection.spans.is_empty() {
            let view = View::Copied {
                base,
                start: base + block.range.start,
                bytes: block.bytes,
                file: open_segment.file.clone(),
            };
            batch.records.push_view(view, &selection.spans);
        }
        if let Some(BlockFlaw { position, flaw }) = selection.flaw
            && batch.next_offset < selection.resume_at
        {
            return stop_at_damage(batch, open_segment.damage(position, flaw), selection.resume_at);
        }
        Ok(selection.filled)
    }

    /// Picks the records that the get wants from a block, and moves the batch's next offset past those examined.
    /// `block_end` is the queue offset at which the block ends, and `base` is the segment's [`virtual_base`].
    fn select_records<'a>(
        &self,
        batch: &mut Batch,
        block_records: impl Iterator<Item = (u64, Result<Record<'a>, Flaw>)>,
        block_end: u64,
        base: u64,
        options: &GetOptions,
    ) -> Selection {
        let log_start = self.log.files().start();
        let mut batch_bytes = batch.records.total_size();
        let mut selection = Selection {
            spans: Vec::new(),
            filled: Filled::PartExhausted,
            flaw: None,
            resume_at: block_end,
        };
        for (position, parsed) in block_records {
            let record = match parsed {
                Ok(record) => record,
                Err(flaw) => {
                    selection.flaw.get_or_insert(BlockFlaw { position, flaw });
                    continue;
                }
            };
            let queue_offset = record.queue_offset();
            if queue_offset <= batch.next_offset {
                // A flaw before this record can hide only messages that the get has passed already.
                selection.flaw = None;
            } else if selection.flaw.is_some() {
                selection.resume_at = queue_offset;
                break;
            }
            if queue_offset < batch.next_offset {
                continue;
            }

            let size = record.as_bytes().len();
            let count = batch.records.len() + selection.spans.len();
            let is_full = count > 0 && (count == options.max_count || batch_bytes + size > options.max_bytes);
            if is_full || queue_offset >= batch.queue_range.end {
                selection.filled = Filled::Done;
                batch.next_offset = queue_offset.min(batch.queue_range.end);
                break;
            }
            // A message without a key expires with its log file.
            let is_live = record.log_offset() >= log_start || compaction_key(&record).is_some();
            if is_live && options.lets_through(&record) {
                selection.spans.push(RecordSpan {
                    log_offset: base + position,
                    size: size as u32,
                });
                batch_bytes += size;
            }
            batch.next_offset = queue_offset + 1;
        }
        selection
    }
}

/// The made-up log offset of a segment's first byte. A [`View`] goes by log offsets, so each segment gets a range of
/// its own, beyond all real log offsets.
pub(super) fn virtual_base(segment: &Segment) -> u64 {
    (1 << 63) | ((segment.id % (1 << 30)) << 32)
}

/// Ends a get at `damage`. If the batch has messages, they are returned first, and the next get reports the damage.
fn stop_at_damage(batch: &Batch, damage: Damage, resume_at: u64) -> Result<Filled> {
    if !batch.is_empty() {
        return Ok(Filled::Done);
    }
    Err(Error::Damaged {
        damage,
        resume_at: Some(resume_at),
    })
}
