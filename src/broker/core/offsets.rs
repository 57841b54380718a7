//! How far consumer groups have come in their queues.

use std::sync::Arc;

use super::acl::{Action, Caller};
use super::error::{BrokerError, Result};
use super::groups::Groups;
use super::records::first_from;
use super::resets::{GroupQueue, Resets};
use super::topics::Topics;
use crate::Store;

/// Where a group should go on in a queue.
pub enum StartOffset {
    Committed(u64),
    /// The group has no offset, and the queue's first message is recent. As in RocketMQ, the group starts there.
    QueueStart(u64),
    /// The group has no offset, and its client chooses one.
    Unknown,
}

pub struct Offsets {
    pub(super) store: Store,
    pub(super) topics: Arc<Topics>,
    pub(super) groups: Arc<Groups>,
    pub(super) resets: Arc<Resets>,
}

impl Offsets {
    pub fn commit(&self, caller: &Caller, queue: GroupQueue<'_>, offset: u64) -> Result<()> {
        let GroupQueue { group, topic, queue_id } = queue;
        caller.authorize(Action::CommitOffset { group, topic })?;
        let info = self.topics.existing_or_new(topic)?;
        self.groups.admit(group)?;
        if queue_id >= info.all_queues() {
            return Err(BrokerError::unknown_queue(topic, queue_id, info.all_queues()));
        }
        // A consumer that has yet to hear of a reset would undo it.
        if info.exists && !self.resets.has(queue) {
            self.groups.table_limits.check_offset(queue)?;
            self.store.commit_offset(group, topic, queue_id, offset)?;
        }
        Ok(())
    }

    /// Where a consumer that takes a queue over should start. This may wait for the disk.
    pub fn start_offset(&self, queue: GroupQueue<'_>) -> Result<StartOffset> {
        let GroupQueue { group, topic, queue_id } = queue;
        if let Some(offset) = self.store.committed_offset(group, topic, queue_id)? {
            return Ok(StartOffset::Committed(offset));
        }
        Ok(recent_start(&self.store, topic, queue_id)?.map_or(StartOffset::Unknown, StartOffset::QueueStart))
    }
}

/// The queue's start, if the queue is empty, or has lost no message and its first is recent.
pub(super) fn recent_start(store: &Store, topic: &str, queue_id: u32) -> Result<Option<u64>> {
    let status = store.status();
    let start = store.queue_range(topic, queue_id)?.start;
    // A topic that was deleted and created again goes on from its old offsets.
    let is_whole = start == 0 || store.deleted_at(topic) >= Some(status.log_start);
    let is_recent = match first_from(store, topic, queue_id, start)? {
        Some(first) => is_whole && status.written.saturating_sub(first.log_offset) <= status.max_mapped_size,
        // Left to ask for the queue's end, the client would skip a message that came in between.
        None => true,
    };
    Ok(is_recent.then_some(start))
}
