//! Plain values that describe an open store.

use std::ops::Range;
use std::time::Duration;

use super::engine::Engine;
use crate::config::FlushMode;
use crate::error::{Error, Result};
use crate::queue_view::QueueView;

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
    /// What is going wrong, if anything: [`Error::Failed`], [`Error::DiskFull`] or [`Error::OutOfResources`], which stop
    /// puts; or else what holds up retention, or the saving of consumer offsets.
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

pub(super) fn status_of(engine: &Engine) -> Status {
    let state = engine.state();
    let config = state.config();
    let positions = state.log().positions();
    let index_files = state.index().get().map(|index| index.files()).unwrap_or_default();
    // The positions are read from the last stage back, so that none appears ahead of the one before it.
    let dispatched = positions.dispatched().get();
    let flushed = positions.flushed().get();
    Status {
        flush_mode: config.mode(),
        log_start: state.log().files().start(),
        dispatched,
        flushed,
        committed: positions.committed().get().max(flushed),
        written: positions.written().get(),
        log_file_size: state.log().files().file_len(),
        queue_file_size: state.queues().files().file_len(),
        max_message_size: config.max_message_size,
        max_mapped_size: config.mapped_size_cap(),
        retention: if config.clean_in_background {
            state.holds().retention()
        } else {
            None
        },
        delay_levels: config.delay_levels.clone(),
        index_files: index_files.len(),
        // An index file's count starts at 1.
        index_keys: index_files.iter().map(|(_, header)| u64::from(header.count) - 1).sum(),
        trouble: gravest_error(engine),
    }
}

fn gravest_error(engine: &Engine) -> Option<Error> {
    let state = engine.state();
    let failure = state.log().health().check_not_failed().err();
    failure
        .or_else(|| state.log().commit_error())
        .or_else(|| state.log().allocation_error())
        .or_else(|| state.log().reserve_error())
        .or_else(|| state.backlog().drain_error())
        .or_else(|| engine.dispatch_error())
        .or_else(|| engine.writers().ok()?.cleaner.last_error())
        .or_else(|| state.metadata().last_error())
}

pub(super) fn live_queues(queue_view: &QueueView) -> Result<Vec<QueueStatus>> {
    let mut queues = Vec::new();
    for queue in queue_view.queues().all() {
        if queue_view.is_live(&queue)? {
            let offsets = queue_view.extent(&queue)?.whole();
            queues.push(QueueStatus {
                topic: queue.topic().to_string(),
                queue_id: queue.id(),
                offsets,
            });
        }
    }
    queues.sort_unstable_by(|one, other| (&one.topic, one.queue_id).cmp(&(&other.topic, other.queue_id)));
    Ok(queues)
}
