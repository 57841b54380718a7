//! Working out which messages were in the log's holes.
//!
//! A queue's offsets have no gaps, so a gap across a hole is a loss. Where nothing of a queue
//! follows, its known end tells, or failing that, what can still be read of the damaged records.

use std::ops::Range;

use crate::commit_log::{Check, Cursor, Step};
use crate::error::Result;
use crate::format::record::{FIXED_LEN, Record};
use crate::queue_map::QueueMap;
use crate::recovery::Opened;
use crate::recovery::StoreState;

/// Consecutive messages of one queue that are lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LostMessages {
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue_id: u32,
    /// Their queue offsets.
    pub offsets: Range<u64>,
}

/// Lost messages, and the stretch of log between their queue's good records on either side.
pub(super) struct Gap {
    pub messages: LostMessages,
    pub between: Range<u64>,
}

struct Track {
    topic: String,
    queue_id: u32,
    /// The queue offset that should come next, and the end of the record before it.
    next: u64,
    after: u64,
    /// The queue is known to have reached this offset.
    end: u64,
}

pub(super) struct Losses<'a> {
    state: &'a StoreState,
    tracks: QueueMap<Track>,
    /// Beyond this log offset, the known ends do not include what was in a hole.
    ends_known_to: u64,
    last_hole_end: u64,
    hole_bytes: u64,
    gaps: Vec<Gap>,
}

impl<'a> Losses<'a> {
    pub fn new(opened: &'a Opened) -> Result<Self> {
        let state = &opened.state;
        let mut losses = Self {
            state,
            tracks: QueueMap::default(),
            ends_known_to: opened.queue_mark,
            last_hole_end: 0,
            hole_bytes: 0,
            gaps: Vec::new(),
        };
        for queue in state.queues().all() {
            let range = queue.range(state.queues().files(), state.log().files().start())?;
            let track = losses.track(queue.topic(), queue.id(), range.start);
            track.end = range.end;
        }
        Ok(losses)
    }

    /// `first` is the queue's first offset, unless the log starts at 0, where every queue does.
    fn track(&mut self, topic: &str, queue_id: u32, first: u64) -> &mut Track {
        let after = self.state.log().files().start();
        let next = if after == 0 { 0 } else { first };
        self.tracks.get_or_insert_with(topic.as_bytes(), queue_id, || Track {
            topic: topic.to_owned(),
            queue_id,
            next,
            after,
            end: 0,
        })
    }

    pub fn see_record(&mut self, record: &Record<'_>) {
        if !record.transaction().is_queued() {
            return;
        }
        let (offset, last_hole_end, most) = (
            record.queue_offset(),
            self.last_hole_end,
            self.hole_bytes / FIXED_LEN as u64,
        );
        let track = match self.tracks.get_mut(record.topic_bytes(), record.queue_id()) {
            Some(track) => track,
            None => self.track(record.topic(), record.queue_id(), offset),
        };
        let gap = track.gap_to(offset, record.log_offset(), last_hole_end, most);
        (track.next, track.after, track.end) = (offset + 1, record.end(), track.end.max(offset + 1));
        self.gaps.extend(gap);
    }

    pub fn see_hole(&mut self, hole: &Range<u64>) -> Result<()> {
        self.last_hole_end = hole.end;
        self.hole_bytes += hole.end - hole.start;
        let (state, mut cursor) = (self.state, Cursor::at(hole.start));
        while let Step::Record(record) = cursor.next(state.log().files(), hole.end, Check::Frame)? {
            if record.log_offset() >= self.ends_known_to
                && record.transaction().is_queued()
                && record.check_topic_and_queue().is_ok()
            {
                let track = self.track(record.topic(), record.queue_id(), record.queue_offset());
                // Any field may be the damaged one, so the record is believed only if it is its queue's next.
                track.end += u64::from(record.queue_offset() == track.end);
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<Gap> {
        let most = self.hole_bytes / FIXED_LEN as u64;
        self.gaps.extend(
            self.tracks
                .values()
                .filter_map(|track| track.gap_to(track.end, u64::MAX, self.last_hole_end, most)),
        );
        self.gaps
    }
}

impl Track {
    /// The messages before `offset` that are missing, if there was a hole that could have held them.
    fn gap_to(&self, offset: u64, before: u64, last_hole_end: u64, most: u64) -> Option<Gap> {
        let is_loss = offset > self.next && last_hole_end > self.after && offset - self.next <= most;
        let messages = || LostMessages {
            topic: self.topic.clone(),
            queue_id: self.queue_id,
            offsets: self.next..offset,
        };
        is_loss.then(|| Gap {
            messages: messages(),
            between: self.after..before,
        })
    }
}

/// The same messages in order, with neighbouring ranges joined.
pub(super) fn joined(mut lost: Vec<LostMessages>) -> Vec<LostMessages> {
    lost.sort_by(|one, other| {
        (&one.topic, one.queue_id, one.offsets.start).cmp(&(&other.topic, other.queue_id, other.offsets.start))
    });
    lost.dedup_by(|next, kept| {
        let adjoins =
            (&kept.topic, kept.queue_id) == (&next.topic, next.queue_id) && next.offsets.start <= kept.offsets.end;
        if adjoins {
            kept.offsets.end = kept.offsets.end.max(next.offsets.end);
        }
        adjoins
    });
    lost
}
