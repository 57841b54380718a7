//! Compaction: keeping the newest message of each key, beyond the log's retention.
//!
//! A queue's records are first *copied* from the log to segments. A *merge* then rewrites the segments without the
//! records that newer ones supersede. Both are followed by an update of the queue's key lookup.

mod copy;
mod keys;
mod lookup;
mod merge;
mod segments;
mod siblings;
mod sort;

use std::sync::Arc;

pub(crate) use segments::{Checked, Segments};

use crate::commit_log::CommitLog;
use crate::compacted::CompactedQueue;
use crate::compacted_topics::CompactedTopics;
use crate::config::Config;
use crate::consume_queue::Queue;
use crate::error::Result;
use crate::format::compacted::{Manifest, Segment};
use crate::queue_view::QueueView;
use crate::read::Reader;
use lookup::Scrutiny;

/// The size that segments aim at. A merge needs room on the disk for about two, and a get reads a whole one if its
/// list of blocks is damaged.
const SEGMENT_LEN: u64 = 32 << 20;
/// A queue with more unmerged segments than this is merged, however small they are.
const MAX_UNMERGED_SEGMENTS: usize = 64;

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

/// The methods that change compacted data must not overlap. The retention cleaner's lock sees to that.
pub(crate) struct Compactor {
    config: Arc<Config>,
    log: Arc<CommitLog>,
    queue_view: Arc<QueueView>,
    topics: Arc<CompactedTopics>,
    reader: Arc<Reader>,
}

impl Compactor {
    pub fn new(
        config: Arc<Config>,
        log: Arc<CommitLog>,
        queue_view: Arc<QueueView>,
        topics: Arc<CompactedTopics>,
        reader: Arc<Reader>,
    ) -> Self {
        Self {
            config,
            log,
            queue_view,
            topics,
            reader,
        }
    }

    pub fn topics(&self) -> &CompactedTopics {
        &self.topics
    }

    /// The queues of the topics that are compacted.
    pub fn queues(&self) -> Result<Vec<Arc<Queue>>> {
        let topics = self.topics.names()?;
        Ok(topics
            .iter()
            .flat_map(|topic| self.queue_view.queues().of_topic(topic))
            .collect())
    }

    /// Compacts every compacted queue up to `log_end`, a record boundary that is flushed and dispatched.
    pub fn compact_all(&self, log_end: u64) -> Result<Compaction> {
        let mut report = Compaction::default();
        let queues = self.queues()?;
        for topic_queues in queues.chunk_by(|one, next| one.topic() == next.topic()) {
            self.compact_topic(topic_queues, log_end, &mut report)?;
        }
        Ok(report)
    }

    fn compact_topic(&self, queues: &[Arc<Queue>], log_end: u64, report: &mut Compaction) -> Result<()> {
        // A merge can drop a tombstone only once the topic's other queues have been copied up to it.
        for queue in queues {
            self.copy_records(queue, log_end, 0)?;
        }
        for queue in queues {
            report.removed_messages += self.merge(queue.topic(), queue.id())?;
            self.update_lookup(queue.topic(), queue.id(), Scrutiny::Whole)?;
            report.queues += 1;
            let Some(compacted) = self.queue_view.compacted().get(queue.topic(), queue.id()) else {
                continue;
            };
            for segment in &compacted.manifest.segments {
                report.kept_messages += segment.records;
                report.kept_bytes += segment.file_len();
            }
        }
        Ok(())
    }

    /// Merges each queue whose merge is due, and updates every lookup that is out of date.
    /// A damaged queue stops no other, and the first error is returned.
    pub fn merge_due_queues(&self) -> Result<()> {
        let mut first_error = None;
        for queue in self.queue_view.compacted().all() {
            let should_merge = self.is_merge_due(&queue.manifest) && self.topics.contains(&queue.topic)?;
            if should_merge && let Err(error) = self.merge(&queue.topic, queue.queue_id) {
                first_error.get_or_insert(error);
            }
            if let Err(error) = self.update_lookup(&queue.topic, queue.queue_id, Scrutiny::Head) {
                first_error.get_or_insert(error);
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    fn is_merge_due(&self, manifest: &Manifest) -> bool {
        let merged_count = manifest
            .segments
            .partition_point(|segment| segment.end <= manifest.clean_end);
        let (merged, unmerged) = manifest.segments.split_at(merged_count);
        let bytes_of = |segments: &[Segment]| segments.iter().map(|segment| segment.file_len()).sum::<u64>();
        // Waiting until the unmerged part is as large as the rest means that each byte is rewritten about twice.
        bytes_of(unmerged) >= bytes_of(merged).max(1)
            || unmerged.len() > MAX_UNMERGED_SEGMENTS
            || self.tombstones_due_below(manifest) > 0
    }

    /// The queues whose topics are no longer compacted, and whose compacted data lies wholly below `log_start`.
    /// A topic's queues go together, so that a key's older value in one does not outlast its latest in another.
    pub fn abandoned_queues(&self, log_start: u64) -> Result<Vec<Arc<CompactedQueue>>> {
        let mut abandoned = Vec::new();
        let queues = self.queue_view.compacted().all();
        for topic_queues in queues.chunk_by(|one, next| one.topic == next.topic) {
            let has_expired = topic_queues.iter().all(|queue| queue.manifest.log_end <= log_start);
            if has_expired && !self.topics.contains(&topic_queues[0].topic)? {
                abandoned.extend_from_slice(topic_queues);
            }
        }
        Ok(abandoned)
    }

    /// Deletes a queue's compacted data.
    pub fn remove(&self, queue: &CompactedQueue) -> Result<()> {
        self.queue_view.compacted().remove(&queue.topic, queue.queue_id)
    }

    /// Deletes the compacted data that a purge of its topic has made void.
    pub fn remove_purged(&self) -> Result<()> {
        for queue in self.queue_view.compacted().all() {
            let floor = self.queue_view.removals().of(&queue.topic).floor;
            if queue.manifest.log_end <= floor {
                // The purge must be durable before the data goes.
                self.log.flush_to(floor)?;
                self.remove(&queue)?;
            }
        }
        Ok(())
    }
}
