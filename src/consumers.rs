//! Consumer offsets, checked against the queues that they point into.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::topic;
use crate::health::Health;
use crate::last_error::{Change, LastError};
use crate::metadata::{CommittedOffset, Metadata};
use crate::queue_view::QueueView;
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

pub(crate) struct Consumers {
    metadata: Arc<Metadata>,
    queue_view: Arc<QueueView>,
    reader: Arc<Reader>,
}

impl Consumers {
    pub fn new(metadata: Arc<Metadata>, queue_view: Arc<QueueView>, reader: Arc<Reader>) -> Self {
        Self {
            metadata,
            queue_view,
            reader,
        }
    }

    pub fn commit(&self, group: &str, topic: &str, queue_id: u32, offset: u64) -> Result<()> {
        topic::check_group(group)?;
        topic::check_name(topic)?;
        if queue_id > i32::MAX as u32 {
            return Err(Error::invalid_request(format!(
                "queue id {queue_id} is outside 0..={}",
                i32::MAX
            )));
        }
        self.check_within_queue(topic, queue_id, offset)?;
        self.metadata.offsets().set(group, topic, &[(queue_id, offset)])
    }

    fn check_within_queue(&self, topic: &str, queue_id: u32, offset: u64) -> Result<()> {
        let queues = self.queue_view.queues();
        if offset <= queues.end_of(topic, queue_id) {
            return Ok(());
        }
        // The queue may only seem too short because the dispatcher is behind.
        self.reader.catch_up()?;
        let end = queues.end_of(topic, queue_id);
        if offset <= end {
            return Ok(());
        }
        let reason = format!("offset {offset} lies beyond queue {queue_id} of topic {topic:?}, which ends at {end}");
        Err(Error::invalid_request(reason))
    }

    /// Durably moves `group`, in every queue of `topic`, to the first message stored at or after `unix_ms`.
    pub fn reset(&self, group: &str, topic: &str, unix_ms: i64) -> Result<Vec<ConsumerOffset>> {
        let mut offsets = Vec::new();
        for queue in self.queue_view.live_queues_of(topic)? {
            let offset = self
                .reader
                .offset_by_time(topic, queue.id(), unix_ms, TimeBound::Lower)?;
            offsets.push((queue.id(), offset));
        }
        self.metadata.offsets().set(group, topic, &offsets)?;
        self.metadata.offsets().save()?;
        self.list(|commit| commit.group == group && commit.topic == topic)
    }

    /// Lowers the offsets that lie beyond their queues' ends.
    pub fn pull_back_offsets(&self) -> Result<()> {
        self.queue_view.pull_back_offsets(self.metadata.offsets()).map(drop)
    }

    pub fn list(&self, is_wanted: impl Fn(&CommittedOffset) -> bool) -> Result<Vec<ConsumerOffset>> {
        let commits = self.metadata.offsets().all()?;
        commits
            .into_iter()
            .filter(is_wanted)
            .map(|commit| self.with_lag(commit))
            .collect()
    }

    fn with_lag(&self, commit: CommittedOffset) -> Result<ConsumerOffset> {
        let CommittedOffset {
            group,
            topic,
            queue_id,
            offset,
        } = commit;
        let range = self.queue_view.range_of(&topic, queue_id)?;
        let lag = range.end.saturating_sub(offset.max(range.start));
        Ok(ConsumerOffset {
            group,
            topic,
            queue_id,
            offset,
            lag,
        })
    }

    /// The `offsets` thread: saves the offsets every `interval`, until the store stops.
    pub fn run_saver(&self, health: &Health, interval: Duration) {
        let last_error = LastError::default();
        while !health.is_stopped() {
            health.sleep(interval, Health::is_stopped);
            let saved = self.metadata.offsets().save();
            if let Change::BeganFailing(error) = last_error.record(saved.err()) {
                log::warn!("consumer offsets are kept in memory for now: {error}");
            }
        }
    }
}
