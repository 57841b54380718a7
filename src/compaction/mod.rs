//! Compaction: keeping the newest message of each key, beyond the log's retention.
//!
//! A queue's records are first *taken in*: copied from the log to segments. A *merge* then
//! rewrites the segments without what newer records supersede.

mod keys;
mod merge;

use std::sync::Arc;

pub(crate) use merge::{Checked, check, salvage};

use crate::compacted::{CompactedQueue, SegmentWriter};
use crate::consume_queue::Queue;
use crate::error::Result;
use crate::format::compacted::{Manifest, key_of};
use crate::parts::Parts;
use crate::read::{GetOptions, GetStatus, Reader};

/// A merge needs room on the disk for about two of these, and a damaged list of blocks makes a get read one.
const SEGMENT_LEN: u64 = 32 << 20;
/// More unmerged segments than this are merged, however small they are.
const MAX_UNMERGED: usize = 64;

/// What [`Store::compact`](crate::Store::compact) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Compaction {
    /// How many queues of compacted topics there are.
    pub queues: u64,
    /// The messages that they keep.
    pub kept_messages: u64,
    /// The bytes that those take, outside the log.
    pub kept_bytes: u64,
    /// The messages that were superseded, and the tombstones whose time was up.
    pub removed_messages: u64,
}

/// The queues of the topics that are compacted.
pub(crate) fn queues(parts: &Parts) -> Result<Vec<Arc<Queue>>> {
    let mut topics: Vec<String> = parts.metadata.topics.all()?.into_keys().collect();
    topics.extend(parts.compacted.all().iter().map(|queue| queue.topic.clone()));
    topics.sort_unstable();
    topics.dedup();
    let mut queues = Vec::new();
    for topic in topics {
        if parts.is_compacted(&topic)? {
            queues.extend(parts.queues.of_topic(&topic));
        }
    }
    Ok(queues)
}

/// Compacts every such queue up to `log_end`, a record boundary that is flushed and dispatched.
pub(crate) fn compact_all(parts: &Parts, reader: &Reader, log_end: u64) -> Result<Compaction> {
    let mut report = Compaction::default();
    for queue in queues(parts)? {
        take_in(parts, reader, &queue, log_end, 0)?;
        report.removed_messages += merge::run(parts, &queue.topic, queue.id)?;
        report.queues += 1;
        for segment in parts.compacted.get(&queue.topic, queue.id).iter().flat_map(|found| &found.manifest.segments) {
            report.kept_messages += segment.records;
            report.kept_bytes += segment.file_len();
        }
    }
    Ok(report)
}

/// Merges the queues in which the unmerged part has grown as large as the rest, so that each
/// byte is rewritten about twice; and those with tombstones whose time is up.
pub(crate) fn merge_what_is_due(parts: &Parts) -> Result<()> {
    let mut result = Ok(());
    for queue in parts.compacted.all() {
        let Manifest { segments, clean_end, .. } = &queue.manifest;
        let (merged, unmerged) = segments.split_at(segments.partition_point(|segment| segment.end <= *clean_end));
        let [merged_len, unmerged_len] =
            [merged, unmerged].map(|part| part.iter().map(|segment| segment.file_len()).sum::<u64>());
        let is_due = unmerged_len >= merged_len.max(1)
            || unmerged.len() > MAX_UNMERGED
            || merge::tombstones_due_below(parts, &queue.manifest) > 0;
        if is_due && parts.is_compacted(&queue.topic)? {
            // One damaged queue holds up no other.
            result = result.and(merge::run(parts, &queue.topic, queue.queue_id).map(drop));
        }
    }
    result
}

/// The queues whose compacted data is no longer wanted, and has outlived a log that starts at `log_start`.
pub(crate) fn unwanted(parts: &Parts, log_start: u64) -> Result<Vec<Arc<CompactedQueue>>> {
    let mut unwanted = Vec::new();
    for queue in parts.compacted.all() {
        if queue.manifest.log_end <= log_start && !parts.is_compacted(&queue.topic)? {
            unwanted.push(queue);
        }
    }
    Ok(unwanted)
}

/// Deletes the compacted data of topics that have been purged since.
pub(crate) fn remove_purged(parts: &Parts) -> Result<()> {
    for queue in parts.compacted.all() {
        let floor = parts.removals.of(&queue.topic).floor;
        if queue.manifest.log_end <= floor {
            parts.log.flush_to(floor)?;
            parts.compacted.remove(&queue.topic, queue.queue_id)?;
        }
    }
    Ok(())
}

/// Copies a queue's records below `log_end` to segments, but for those that have no key and lie below `expiring_below`.
pub(crate) fn take_in(parts: &Parts, reader: &Reader, queue: &Queue, log_end: u64, expiring_below: u64) -> Result<()> {
    let (topic, compacted) = (&*queue.topic, &parts.compacted);
    let extent = parts.extent(queue)?;
    let fresh = || Manifest { start: extent.log.start, end: extent.log.start, ..Manifest::default() };
    let mut manifest = extent.compacted.as_ref().map_or_else(fresh, |found| found.manifest.clone());
    let (mut from, mut committed_end) = (manifest.end.max(extent.log.start), manifest.end);
    let mut writer: Option<SegmentWriter> = None;
    let options = GetOptions::default().max_count(512).max_bytes(1 << 20);
    let mut is_done = from >= extent.log.end;
    while !is_done {
        parts.marks.check_not_halted()?;
        let batch = reader.get(topic, queue.id, from, &options)?;
        // Otherwise the topic has just been purged, and what is written here is void.
        is_done = !matches!(batch.status(), GetStatus::Found | GetStatus::NothingMatched);
        from = if is_done { from } else { batch.next_offset() };
        for record in &batch {
            if record.log_offset() >= log_end {
                (from, is_done) = (record.queue_offset(), true);
                break;
            }
            manifest.log_end = record.end();
            if key_of(&record).is_some() || record.log_offset() >= expiring_below {
                let started = writer.take().map_or_else(|| compacted.start_segment(topic, queue.id), Ok)?;
                writer.insert(started).push(&record)?;
            }
        }
        if let Some(full) = writer.take_if(|writer| is_done || writer.len() >= SEGMENT_LEN) {
            manifest.segments.push(full.finish()?);
        }
        if writer.is_none()
            && from > committed_end
            && (is_done || manifest.segments.last().is_some_and(|last| last.end > committed_end))
        {
            (manifest.end, committed_end) = (from, from);
            compacted.commit(topic, queue.id, &manifest)?;
        }
    }
    Ok(())
}
