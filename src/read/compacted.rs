//! Reading the compacted part of a queue.

use std::sync::Arc;

use super::get::Filled;
use super::{Batch, GetOptions, GetStatus, Reader};
use crate::commit_log::View;
use crate::compacted::{CompactedQueue, OpenSegment};
use crate::error::{Damage, Error, Result};
use crate::format::compacted::compaction_key;
use crate::format::record::Flaw;

/// A filtered get gives up after this many blocks, so that no call takes long.
const MAX_BLOCKS: usize = 1024;

impl Reader {
    /// Goes on from the batch's next offset, which lies in the compacted part.
    pub(super) fn fill_compacted(
        &self,
        batch: &mut Batch,
        queue: &Arc<CompactedQueue>,
        options: &GetOptions,
    ) -> Result<Filled> {
        let (compacted, segments) = (self.queue_view.compacted(), &queue.manifest.segments);
        let mut blocks_read = 0;
        for segment in &segments[segments.partition_point(|segment| segment.end <= batch.next_offset)..] {
            let Some(open) = compacted.open(queue, segment)? else {
                if self.log.files().is_read_only() {
                    compacted.reload(&queue.topic, queue.queue_id)?;
                }
                if !compacted
                    .get(&queue.topic, queue.queue_id)
                    .is_some_and(|now| now.manifest.segments.contains(segment))
                {
                    return Ok(Filled::Overtaken);
                }
                return stop_at(
                    batch,
                    Damage::outside_log(queue.path(segment.id), 0, Flaw::Missing),
                    segment.end,
                );
            };
            for number in open.blocks_from(batch.next_offset) {
                if options.cached_only && !open.file.is_cached(open.block_range(number)) {
                    batch.status = GetStatus::NotCached;
                    return Ok(Filled::Enough);
                }
                blocks_read += 1;
                if self.fill_from_block(batch, &open, number, options)? == Filled::Enough
                    || blocks_read >= MAX_BLOCKS + batch.records.len()
                {
                    return Ok(Filled::Enough);
                }
            }
        }
        batch.next_offset = queue.manifest.end.min(batch.queue_range.end);
        Ok(Filled::ToItsEnd)
    }

    fn fill_from_block(
        &self,
        batch: &mut Batch,
        open: &OpenSegment,
        number: usize,
        options: &GetOptions,
    ) -> Result<Filled> {
        let block = open.read(number)?;
        let log_start = self.log.files().start();
        // A view goes by log offsets, so each segment stands at an address of its own beyond them all.
        let base = 1 << 63 | (open.segment.id % (1 << 30)) << 32;
        let (mut filled, mut flaw, mut resume_at) = (Filled::ToItsEnd, None, block.end);
        let (mut kept, mut bytes) = (Vec::new(), batch.records.bytes());
        for (position, found) in block.records() {
            let record = match found {
                Ok(record) => record,
                Err(found) => {
                    flaw.get_or_insert((position, found));
                    continue;
                }
            };
            let (offset, size, count) = (
                record.queue_offset(),
                record.as_bytes().len(),
                batch.records.len() + kept.len(),
            );
            if offset <= batch.next_offset {
                flaw = None;
            } else if flaw.is_some() {
                resume_at = offset;
                break;
            }
            if offset < batch.next_offset {
                continue;
            }
            if offset >= batch.queue_range.end
                || count > 0 && (count == options.max_count || bytes + size > options.max_bytes)
            {
                (filled, batch.next_offset) = (Filled::Enough, offset.min(batch.queue_range.end));
                break;
            }
            // A message without a key lives as long as its log file does.
            if (record.log_offset() >= log_start || compaction_key(&record).is_some())
                && options.tags.passes(record.routing().tag)
            {
                kept.push((base + position, size as u32));
                bytes += size;
            }
            batch.next_offset = offset + 1;
        }
        if !kept.is_empty() {
            let view = View::Copied {
                base,
                start: base + block.range.start,
                bytes: block.bytes,
                file: open.file.clone(),
            };
            batch.records.keep_with(view, &kept);
        }
        match flaw.filter(|_| batch.next_offset < resume_at) {
            Some((position, flaw)) => stop_at(batch, open.damage(position, flaw), resume_at),
            None => Ok(filled),
        }
    }
}

/// The good messages are returned first, and the next get starts at the trouble.
fn stop_at(batch: &Batch, damage: Damage, resume_at: u64) -> Result<Filled> {
    if batch.is_empty() {
        Err(Error::Damaged {
            damage,
            resume_at: Some(resume_at),
        })
    } else {
        Ok(Filled::Enough)
    }
}
