//! Rewriting a queue's segments.
//!
//! A round learns as many keys of the unmerged part as its table holds, and then rewrites the
//! segments up to there, oldest first. Every manifest on the way is a whole, true one.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::SEGMENT_LEN;
use super::keys::KeyTable;
use crate::compacted::{CompactedQueue, OpenSegment, SegmentWriter};
use crate::error::{Damage, Result};
use crate::format::compacted::{Manifest, Segment, key_of};
use crate::format::record::{Flaw, Record};
use crate::parts::Parts;

/// Beyond this many, the newest tombstones share one time.
const MAX_TOMBSTONE_TIMES: usize = 32;

/// The queue offset below which tombstones have had their grace.
pub(super) fn tombstones_due_below(parts: &Parts, manifest: &Manifest) -> u64 {
    let grace_ms = i64::try_from(parts.config.tombstone_grace.as_millis()).unwrap_or(i64::MAX);
    let applied_by = parts.config.disk.now_ms().saturating_sub(grace_ms);
    manifest.tombstones.iter().take_while(|(_, time)| *time <= applied_by).last().map_or(0, |(offset, _)| *offset)
}

/// Merges until no key occurs twice. Returns how many records were dropped.
pub(super) fn run(parts: &Parts, topic: &str, queue_id: u32) -> Result<u64> {
    let mut dropped = 0;
    while let Some(queue) = parts.compacted.get(topic, queue_id) {
        let manifest = &queue.manifest;
        let due_below = tombstones_due_below(parts, manifest);
        if manifest.segments.last().is_none_or(|last| last.end <= manifest.clean_end) && due_below == 0 {
            break;
        }
        dropped += round(parts, &queue, due_below)?;
    }
    Ok(dropped)
}

fn round(parts: &Parts, queue: &CompactedQueue, due_below: u64) -> Result<u64> {
    let (keys, clean_end) = learn_keys(parts, queue)?;
    let due_below = if parts.config.tombstone_grace.is_zero() { clean_end } else { due_below };
    let (log_start, mut has_new_tombstones) = (parts.log.files.start(), false);
    let is_kept = |record: &Record<'_>| {
        let offset = record.queue_offset();
        let Some(key) = key_of(record) else { return record.log_offset() >= log_start };
        let is_tombstone = record.body().is_empty();
        let is_kept = !(keys.has_newer(key, offset) || is_tombstone && offset < due_below);
        has_new_tombstones |= is_kept && is_tombstone && (queue.manifest.clean_end..clean_end).contains(&offset);
        is_kept
    };
    let segments = &queue.manifest.segments;
    let count = segments.len().min(segments.partition_point(|segment| segment.end < clean_end) + 1);
    let mut manifest = rewrite(parts, queue, count, is_kept, |damage| Err(damage.into()))?;
    manifest.clean_end = clean_end;
    manifest.tombstones.retain(|(offset, _)| *offset > due_below);
    if has_new_tombstones {
        manifest.tombstones.truncate(MAX_TOMBSTONE_TIMES - 1);
        manifest.tombstones.push((clean_end, parts.config.disk.now_ms()));
    }
    parts.compacted.commit(&queue.topic, queue.queue_id, &manifest)?;
    let records = |manifest: &Manifest| manifest.segments.iter().map(|segment| segment.records).sum::<u64>();
    Ok(records(&queue.manifest) - records(&manifest))
}

/// The keys from the end of the merged part on, and the queue offset up to which they fitted.
fn learn_keys(parts: &Parts, queue: &CompactedQueue) -> Result<(KeyTable, u64)> {
    let Manifest { segments, clean_end: from, .. } = &queue.manifest;
    let unmerged = segments.iter().filter(|segment| segment.end > *from);
    let mut keys = KeyTable::new(parts.config.compaction_memory, unmerged.clone().map(|segment| segment.records).sum());
    let mut end = queue.manifest.end;
    for segment in unmerged {
        let flow = walk(parts, queue, segment, *from, |found| {
            let record = found?;
            let offset = record.queue_offset();
            if offset >= *from && key_of(&record).is_some_and(|key| !keys.insert(key, offset)) {
                end = offset;
                return Ok(ControlFlow::Break(()));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if flow.is_break() {
            break;
        }
    }
    Ok((keys, end))
}

/// Replaces the first `count` segments by the records that are kept. The last step is left to the
/// caller, who commits the manifest that this returns.
fn rewrite(
    parts: &Parts,
    queue: &CompactedQueue,
    count: usize,
    mut is_kept: impl FnMut(&Record<'_>) -> bool,
    mut on_damage: impl FnMut(Damage) -> Result<()>,
) -> Result<Manifest> {
    let (compacted, old) = (&parts.compacted, &queue.manifest.segments);
    let (mut manifest, mut new) = (queue.manifest.clone(), Vec::new());
    let mut writer: Option<SegmentWriter> = None;
    for (number, segment) in old[..count].iter().enumerate() {
        let is_last = number + 1 == count;
        _ = walk(parts, queue, segment, 0, |found| {
            match found {
                Ok(record) if is_kept(&record) => {
                    new.extend(
                        writer
                            .take_if(|writer| writer.len() >= 2 * SEGMENT_LEN)
                            .map(SegmentWriter::finish)
                            .transpose()?,
                    );
                    let started =
                        writer.take().map_or_else(|| compacted.start_segment(&queue.topic, queue.queue_id), Ok)?;
                    writer.insert(started).push(&record)?;
                }
                Ok(_) => {}
                Err(damage) => on_damage(damage)?,
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if is_last || writer.as_ref().is_some_and(|writer| writer.len() >= SEGMENT_LEN / 2) {
            new.extend(writer.take().map(SegmentWriter::finish).transpose()?);
            manifest.segments = [&new[..], &old[number + 1..]].concat();
            if !is_last {
                compacted.commit(&queue.topic, queue.queue_id, &manifest)?;
            }
        }
    }
    Ok(manifest)
}

/// Offers `visit` each record and flaw of a segment, from the block that has queue offset `from`.
fn walk(
    parts: &Parts,
    queue: &CompactedQueue,
    segment: &Segment,
    from: u64,
    mut visit: impl FnMut(Result<Record<'_>, Damage>) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let Some(open): Option<Arc<OpenSegment>> = parts.compacted.open(queue, segment)? else {
        return visit(Err(Damage::outside_log(queue.path(segment.id), 0, Flaw::Missing)));
    };
    for number in open.blocks_from(from) {
        parts.marks.check_not_halted()?;
        for (position, found) in open.read(number)?.records() {
            if visit(found.map_err(|flaw| open.damage(position, flaw)))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }
    Ok(ControlFlow::Continue(()))
}

#[derive(Default)]
pub(crate) struct Checked {
    /// How many records are.
    pub good: u64,
    pub damage: Vec<Damage>,
    /// The queue offsets that the damaged records may have had.
    pub lost: Vec<Range<u64>>,
}

/// Checks every record of a queue's segments.
pub(crate) fn check(parts: &Parts, queue: &CompactedQueue) -> Result<Checked> {
    let Checked { mut good, mut damage, mut lost } = Checked::default();
    let mut next = queue.manifest.start;
    for segment in &queue.manifest.segments {
        let (before, mut is_in_damage) = (damage.len(), false);
        _ = walk(parts, queue, segment, 0, |found| {
            let was_in_damage = std::mem::replace(&mut is_in_damage, found.is_err());
            match found {
                Ok(record) => {
                    lost.extend(was_in_damage.then(|| next..record.queue_offset()));
                    (good, next) = (good + 1, record.queue_offset() + 1);
                }
                Err(found) => damage.push(found),
            }
            Ok(ControlFlow::Continue(()))
        })?;
        lost.extend(is_in_damage.then_some(next..segment.end));
        next = segment.end;
        let open =
            parts.compacted.open(queue, segment)?.filter(|open| open.has_damaged_blocks && damage.len() == before);
        damage
            .extend(open.map(|open| open.damage(segment.records_end.into(), "the list of blocks fails its checksum")));
    }
    Ok(Checked { good, damage, lost })
}

/// Rewrites a queue's segments with every record that can still be read.
pub(crate) fn salvage(parts: &Parts, queue: &CompactedQueue) -> Result<()> {
    let manifest = rewrite(parts, queue, queue.manifest.segments.len(), |_| true, |_| Ok(()))?;
    parts.compacted.commit(&queue.topic, queue.queue_id, &manifest)
}
