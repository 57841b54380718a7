//! Walking, checking and rewriting the segments of one compacted queue.

use std::ops::{ControlFlow, Range};

use super::SEGMENT_LEN;
use crate::compacted::{Compacted, CompactedQueue, SegmentWriter};
use crate::error::{Damage, Result};
use crate::format::compacted::{Manifest, Segment};
use crate::format::record::{Flaw, Record};
use crate::health::Health;

pub(crate) struct Segments<'a> {
    compacted: &'a Compacted,
    /// A walk ends early when the store halts.
    health: &'a Health,
    queue: &'a CompactedQueue,
}

/// What [`Segments::check`] found.
#[derive(Default)]
pub(crate) struct Checked {
    /// How many records are intact.
    pub good: u64,
    pub damage: Vec<Damage>,
    /// The queue offsets that the damaged records may have had.
    pub lost: Vec<Range<u64>>,
}

impl<'a> Segments<'a> {
    pub fn new(compacted: &'a Compacted, health: &'a Health, queue: &'a CompactedQueue) -> Self {
        Self {
            compacted,
            health,
            queue,
        }
    }

    /// Checks every record.
    pub fn check(&self) -> Result<Checked> {
        let mut checked = Checked::default();
        let mut from = self.queue.manifest.start;
        for segment in &self.queue.manifest.segments {
            self.check_segment(segment, from, &mut checked)?;
            from = segment.end;
        }
        Ok(checked)
    }

    /// Checks a segment whose queue offsets start at `next_offset`.
    fn check_segment(&self, segment: &Segment, mut next_offset: u64, checked: &mut Checked) -> Result<()> {
        let damage_before = checked.damage.len();
        let mut is_after_damage = false;
        _ = self.walk(segment, 0, |found| {
            match found {
                Ok(record) => {
                    if is_after_damage {
                        checked.lost.push(next_offset..record.queue_offset());
                    }
                    is_after_damage = false;
                    checked.good += 1;
                    next_offset = record.queue_offset() + 1;
                }
                Err(damage) => {
                    is_after_damage = true;
                    checked.damage.push(damage);
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if is_after_damage {
            checked.lost.push(next_offset..segment.end);
        }
        let are_records_intact = checked.damage.len() == damage_before;
        if let Some(open) = self.compacted.open(self.queue, segment)?
            && open.has_damaged_block_list
            && are_records_intact
        {
            checked
                .damage
                .push(open.damage(segment.records_end.into(), "the list of blocks fails its checksum"));
        }
        Ok(())
    }

    /// Rewrites the segments with every record that can still be read.
    pub fn salvage(&self) -> Result<()> {
        let manifest = self.rewrite(self.queue.manifest.segments.len(), |_| Ok(true), |_| Ok(()))?;
        self.compacted.commit(&self.queue.topic, self.queue.queue_id, &manifest)
    }

    /// Replaces the first `count` segments by new ones with the records that `should_keep` chooses.
    /// This commits manifests on the way, and returns the last one for the caller to commit.
    pub(super) fn rewrite(
        &self,
        count: usize,
        mut should_keep: impl FnMut(&Record<'_>) -> Result<bool>,
        mut on_damage: impl FnMut(Damage) -> Result<()>,
    ) -> Result<Manifest> {
        let old_segments = &self.queue.manifest.segments;
        let mut manifest = self.queue.manifest.clone();
        let mut new_segments = Vec::new();
        let mut writer: Option<SegmentWriter> = None;
        for (number, segment) in old_segments[..count].iter().enumerate() {
            _ = self.walk(segment, 0, |found| {
                match found {
                    Ok(record) if should_keep(&record)? => self.append(&record, &mut writer, &mut new_segments)?,
                    Ok(_) => {}
                    Err(damage) => on_damage(damage)?,
                }
                Ok(ControlFlow::Continue(()))
            })?;
            let is_last = number + 1 == count;
            let is_large_enough = writer.as_ref().is_some_and(|writer| writer.len() >= SEGMENT_LEN / 2);
            if is_last || is_large_enough {
                if let Some(writer) = writer.take() {
                    new_segments.push(writer.finish()?);
                }
                manifest.segments = [&new_segments[..], &old_segments[number + 1..]].concat();
                if !is_last {
                    self.compacted
                        .commit(&self.queue.topic, self.queue.queue_id, &manifest)?;
                }
            }
        }
        Ok(manifest)
    }

    /// Adds `record` to the segment that `writer` is writing. One that has grown too large goes to `finished` first.
    fn append(
        &self,
        record: &Record<'_>,
        writer: &mut Option<SegmentWriter>,
        finished: &mut Vec<Segment>,
    ) -> Result<()> {
        if let Some(full) = writer.take_if(|writer| writer.len() >= 2 * SEGMENT_LEN) {
            finished.push(full.finish()?);
        }
        let writer = match writer {
            Some(writer) => writer,
            None => writer.insert(self.compacted.start_segment(&self.queue.topic, self.queue.queue_id)?),
        };
        writer.push(record)
    }

    /// Offers `visit` each record and each damaged place of `segment`, from the block that has queue offset `from`.
    pub(super) fn walk(
        &self,
        segment: &Segment,
        from: u64,
        mut visit: impl FnMut(Result<Record<'_>, Damage>) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let Some(open) = self.compacted.open(self.queue, segment)? else {
            return visit(Err(Damage::outside_log(self.queue.path(segment.id), 0, Flaw::Missing)));
        };
        for block_number in open.blocks_from(from) {
            self.health.check_not_halted()?;
            for (position, found) in open.read(block_number)?.records() {
                let flow = visit(found.map_err(|flaw| open.damage(position, flaw)))?;
                if flow.is_break() {
                    return Ok(flow);
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
