//! Working out which messages were in the log's holes.
//!
//! A queue's offsets are consecutive, so offsets that are skipped across a hole belong to lost messages. If no record
//! of a queue follows the hole, the queue's known end shows what was lost. If that end is too old to cover the hole,
//! what can still be read of the damaged records is used.

use std::ops::Range;

use crate::commit_log::{Check, Cursor, LogFiles, Step};
use crate::consume_queue::Queues;
use crate::error::Result;
use crate::format::record::{FIXED_LEN, Record};
use crate::queue_map::QueueMap;

/// Consecutive messages of one queue that are lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostMessages {
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue_id: u32,
    /// The queue offsets of the lost messages.
    pub offsets: Range<u64>,
}

/// Lost messages, and where in the log they can have been.
pub(super) struct Gap {
    pub messages: LostMessages,
    /// The log offsets between the queue's good records on either side of the lost messages.
    pub log_range: Range<u64>,
}

/// Finds the gaps in all queues. It must be shown every record and every hole, in log order.
pub(super) struct GapFinder<'a> {
    log_files: &'a LogFiles,
    by_queue: QueueMap<QueueProgress>,
    /// The queues' known ends include the messages below this log offset, and not those in a later hole.
    queue_mark: u64,
    holes: HolesSeen,
    gaps: Vec<Gap>,
}

/// A summary of the holes up to the current place in the log.
#[derive(Clone, Copy, Default)]
struct HolesSeen {
    /// The log offset at which the last hole ends.
    last_end: u64,
    total_bytes: u64,
}

/// What has been seen of one queue.
struct QueueProgress {
    topic: String,
    queue_id: u32,
    /// The queue offset that the next record should have.
    next_offset: u64,
    /// The log offset at which the queue's last good record ends, or the log's start if there has been none.
    last_record_end: u64,
    /// The queue is known to have reached this queue offset.
    known_end: u64,
}

impl<'a> GapFinder<'a> {
    /// `queue_mark` is the log offset up to which `queues` are known to cover the log.
    pub fn new(log_files: &'a LogFiles, queues: &Queues, queue_mark: u64) -> Result<Self> {
        let mut finder = Self {
            log_files,
            by_queue: QueueMap::default(),
            queue_mark,
            holes: HolesSeen::default(),
            gaps: Vec::new(),
        };
        for queue in queues.all() {
            let range = queue.range(queues.files(), log_files.start())?;
            let progress = finder.get_or_add_queue(queue.topic(), queue.id(), range.start);
            progress.known_end = range.end;
        }
        Ok(finder)
    }

    /// A queue that is added starts at `first_offset`. In a log that starts at 0, however, every queue starts at 0.
    fn get_or_add_queue(&mut self, topic: &str, queue_id: u32, first_offset: u64) -> &mut QueueProgress {
        let log_start = self.log_files.start();
        let new_progress = || QueueProgress {
            topic: topic.to_owned(),
            queue_id,
            next_offset: if log_start == 0 { 0 } else { first_offset },
            last_record_end: log_start,
            known_end: 0,
        };
        self.by_queue
            .get_or_insert_with(topic.as_bytes(), queue_id, new_progress)
    }

    pub fn add_record(&mut self, record: &Record<'_>) {
        if !record.transaction().is_queued() {
            return;
        }
        let queue_offset = record.queue_offset();
        let holes = self.holes;
        let progress = match self.by_queue.get_mut(record.topic_bytes(), record.queue_id()) {
            Some(progress) => progress,
            None => self.get_or_add_queue(record.topic(), record.queue_id(), queue_offset),
        };
        let gap = progress.gap_before(queue_offset, record.log_offset(), holes);
        progress.next_offset = queue_offset + 1;
        progress.last_record_end = record.end();
        progress.known_end = progress.known_end.max(queue_offset + 1);
        if let Some(gap) = gap {
            self.gaps.push(gap);
        }
    }

    /// Notes a hole, and raises the queues' known ends by the damaged records at its start that can still be parsed.
    pub fn add_hole(&mut self, hole: &Range<u64>) -> Result<()> {
        self.holes.last_end = hole.end;
        self.holes.total_bytes += hole.end - hole.start;
        let mut cursor = Cursor::at(hole.start);
        while let Step::Record(record) = cursor.next(self.log_files, hole.end, Check::Lengths)? {
            let may_raise_end = record.log_offset() >= self.queue_mark
                && record.transaction().is_queued()
                && record.check_topic_and_queue().is_ok();
            if !may_raise_end {
                continue;
            }
            let progress = self.get_or_add_queue(record.topic(), record.queue_id(), record.queue_offset());
            // Any field may be the damaged one, so the record is believed only if it is its queue's next.
            if record.queue_offset() == progress.known_end {
                progress.known_end += 1;
            }
        }
        Ok(())
    }

    /// Returns all gaps, including those between each queue's last good record and its known end.
    pub fn finish(mut self) -> Vec<Gap> {
        for progress in self.by_queue.values() {
            if let Some(gap) = progress.gap_before(progress.known_end, u64::MAX, self.holes) {
                self.gaps.push(gap);
            }
        }
        self.gaps
    }
}

impl QueueProgress {
    /// The messages that are missing if the queue goes on with `queue_offset` at `log_offset`.
    /// Returns `None` if none are missing, or if they cannot have been in `holes`.
    fn gap_before(&self, queue_offset: u64, log_offset: u64, holes: HolesSeen) -> Option<Gap> {
        if queue_offset <= self.next_offset {
            return None;
        }
        let has_hole_since_last_record = holes.last_end > self.last_record_end;
        let max_records_in_holes = holes.total_bytes / FIXED_LEN as u64;
        if !has_hole_since_last_record || queue_offset - self.next_offset > max_records_in_holes {
            return None;
        }
        Some(Gap {
            messages: LostMessages {
                topic: self.topic.clone(),
                queue_id: self.queue_id,
                offsets: self.next_offset..queue_offset,
            },
            log_range: self.last_record_end..log_offset,
        })
    }
}

/// Sorts `lost` by topic, queue and offset, and merges the ranges of a queue that touch or overlap.
pub(super) fn sort_and_merge(lost: &mut Vec<LostMessages>) {
    lost.sort_by(|one, other| {
        (&one.topic, one.queue_id, one.offsets.start).cmp(&(&other.topic, other.queue_id, other.offsets.start))
    });
    lost.dedup_by(|next, kept| {
        let is_same_queue = kept.topic == next.topic && kept.queue_id == next.queue_id;
        let can_merge = is_same_queue && next.offsets.start <= kept.offsets.end;
        if can_merge {
            kept.offsets.end = kept.offsets.end.max(next.offsets.end);
        }
        can_merge
    });
}
