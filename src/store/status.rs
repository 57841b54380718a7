//! Plain values that describe an open store.

use std::ops::Range;
use std::time::Duration;

use super::threads::Writing;
use crate::config::FlushMode;
use crate::error::{Error, Result};
use crate::parts::Parts;

/// Where a store's marks stand, as log offsets, and how its files are sized.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// When puts are acknowledged.
    pub flush_mode: FlushMode,
    /// The oldest byte of the log that is kept.
    pub log_start: u64,
    /// The end of the log.
    pub written: u64,
    /// The log is in the page cache up to here.
    pub committed: u64,
    /// The log is known to be on disk up to here.
    pub flushed: u64,
    /// Queues and index cover the log up to here.
    pub dispatched: u64,
    /// Bytes in each log file.
    pub log_file_size: u64,
    /// Bytes in each queue file.
    pub queue_file_size: u64,
    /// The most bytes that a message's body may have.
    pub max_message_size: u64,
    /// How many of the log's newest bytes stay mapped.
    pub max_mapped_size: u64,
    /// How long messages are kept; `None` if they are not deleted for their age in the background.
    pub retention: Option<Duration>,
    /// The delay of each level in `SCHEDULE_TOPIC_XXXX`.
    pub delay_levels: Vec<Duration>,
    /// How many index files there are.
    pub index_files: usize,
    /// How many keys they hold.
    pub index_keys: u64,
    /// What is going wrong, if anything: [`Error::Failed`] or [`Error::DiskFull`], which stop puts;
    /// or else what holds up retention, or the saving of consumer offsets.
    pub trouble: Option<Error>,
}

/// One queue, and the offsets that it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The topic.
    pub topic: String,
    /// The queue.
    pub queue_id: u32,
    /// From the oldest message kept to the offset that the next will get.
    pub offsets: Range<u64>,
}

pub(super) fn of(parts: &Parts, writing: Option<&Writing>) -> Status {
    let marks = &parts.marks;
    let index_files = parts.index.as_ref().map(|index| index.files()).unwrap_or_default();
    // Read from the last stage back, so that no mark appears ahead of the one before it.
    let (dispatched, flushed) = (marks.dispatched.get(), marks.flushed.get());
    Status {
        flush_mode: parts.config.mode(),
        log_start: parts.log.files.start(),
        dispatched,
        flushed,
        committed: marks.committed().get().max(flushed),
        written: marks.written.get(),
        log_file_size: parts.log.files.file_len,
        queue_file_size: parts.queues.files.file_len,
        max_message_size: parts.config.max_message_size,
        max_mapped_size: parts.config.mapped_size_cap(),
        retention: parts.config.retention.filter(|_| parts.config.clean_in_background),
        delay_levels: parts.config.delay_levels.clone(),
        index_files: index_files.len(),
        index_keys: index_files.iter().map(|(_, header)| u64::from(header.count) - 1).sum(),
        trouble: marks
            .check_not_failed()
            .err()
            .or_else(|| parts.log.supply.shortage())
            .or_else(|| writing?.checkpointer.shortage())
            .or_else(|| writing?.cleaner.trouble())
            .or_else(|| parts.metadata.trouble()),
    }
}

pub(super) fn queues(parts: &Parts) -> Result<Vec<QueueStatus>> {
    let mut queues = Vec::new();
    for queue in parts.queues.all() {
        if parts.is_live(&queue)? {
            queues.push(QueueStatus {
                topic: queue.topic.to_string(),
                queue_id: queue.id,
                offsets: parts.extent(&queue)?.whole(),
            });
        }
    }
    queues.sort_unstable_by(|one, other| (&one.topic, one.queue_id).cmp(&(&other.topic, other.queue_id)));
    Ok(queues)
}
