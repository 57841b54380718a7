//! Consumer offsets, held against the queues that they point into.

use crate::error::{Error, Result};
use crate::format::topic;
use crate::metadata::Commit;
use crate::parts::Parts;
use crate::read::{Reader, TimeBound};

/// How far a group has come in one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerOffset {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue_id: u32,
    /// The next queue offset that the group will read.
    pub offset: u64,
    /// How many offsets it has yet to read, of those that the queue still holds.
    pub lag: u64,
}

pub(crate) fn commit(
    parts: &Parts,
    reader: &Reader,
    group: &str,
    topic: &str,
    queue_id: u32,
    offset: u64,
) -> Result<()> {
    topic::check_group(group)?;
    topic::check_name(topic)?;
    if queue_id > i32::MAX as u32 {
        return Err(Error::invalid_request(format!("queue id {queue_id} is outside 0..={}", i32::MAX)));
    }
    if offset > parts.queues.end_of(topic, queue_id) {
        let end = reader.catch_up().map(|()| parts.queues.end_of(topic, queue_id))?;
        if offset > end {
            let reason =
                format!("offset {offset} lies beyond queue {queue_id} of topic {topic:?}, which ends at {end}");
            return Err(Error::invalid_request(reason));
        }
    }
    parts.metadata.offsets.set(group, topic, &[(queue_id, offset)])
}

/// Sets every queue of a topic to its first message stored at or after `unix_ms`.
pub(crate) fn reset(
    parts: &Parts,
    reader: &Reader,
    group: &str,
    topic: &str,
    unix_ms: i64,
) -> Result<Vec<ConsumerOffset>> {
    topic::check_group(group)?;
    reader.catch_up()?;
    crate::topics::require(parts, topic)?;
    let mut offsets = Vec::new();
    for queue in parts.live_queues_of(topic)? {
        offsets.push((queue.id, reader.offset_by_time(topic, queue.id, unix_ms, TimeBound::Lower)?));
    }
    parts.metadata.offsets.set(group, topic, &offsets)?;
    parts.metadata.offsets.save()?;
    list(parts, |commit| commit.group == group && commit.topic == topic)
}

pub(crate) fn list(parts: &Parts, is_wanted: impl Fn(&Commit) -> bool) -> Result<Vec<ConsumerOffset>> {
    let with_lag = |Commit { group, topic, queue_id, offset }: Commit| {
        let range = parts.range_of(&topic, queue_id)?;
        Ok(ConsumerOffset { group, topic, queue_id, offset, lag: range.end.saturating_sub(offset.max(range.start)) })
    };
    parts.metadata.offsets.all()?.into_iter().filter(is_wanted).map(with_lag).collect()
}

/// Writes the offsets in the background, until the store stops.
pub(crate) fn keep_saving(parts: &Parts) {
    let mut was_failing = false;
    while !parts.marks.is_stopped() {
        parts
            .marks
            .deferred
            .wait(u64::MAX, crate::wait::after(parts.config.offset_flush_interval), || parts.marks.is_stopped());
        let failure = parts.metadata.offsets.save().err();
        if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
            log::warn!("consumer offsets are kept in memory for now: {error}");
        }
        was_failing = failure.is_some();
    }
}
