//! Consumer offsets, checked against the queues that they point into.

use std::sync::Arc;

use crate::consume_queue::Queue;
use crate::error::{Error, Result};
use crate::format::topic;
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
        topic::check_commit(group, topic, queue_id)?;
        self.check_within_queue(topic, queue_id, offset)?;
        self.metadata.commit_offset(group, topic, queue_id, offset)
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
        Err(Error::offset_beyond_queue(topic, queue_id, offset, end))
    }

    /// Commits for `group`, in every queue of `topic`, the first message stored at or after `unix_ms`.
    pub fn reset(&self, group: &str, topic: &str, unix_ms: i64) -> Result<()> {
        let queues = self.queue_view.live_queues_of(topic)?;
        let offset_of = |queue: &Arc<Queue>| self.reader.offset_by_time(topic, queue.id(), unix_ms, TimeBound::Lower);
        let offsets: Vec<u64> = queues.iter().map(offset_of).collect::<Result<_>>()?;
        for (queue, offset) in queues.iter().zip(offsets) {
            self.metadata.commit_offset(group, topic, queue.id(), offset)?;
        }
        Ok(())
    }

    pub fn list(&self, is_wanted: impl Fn(&CommittedOffset) -> bool) -> Result<Vec<ConsumerOffset>> {
        let commits = self.metadata.committed_offsets()?;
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
}
