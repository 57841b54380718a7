//! Listing, moving and deleting the offsets of consumer groups.

use serde::{Deserialize, Serialize};

use super::{Operation, Operations};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::admin::{OffsetReset, ResetTarget};
use crate::broker::core::error::{BrokerError, Result};
use crate::{ConsumerOffset, TimeBound};

#[derive(Serialize, Deserialize)]
pub struct OffsetRow {
    pub group: String,
    pub topic: String,
    pub queue_id: u32,
    pub offset: u64,
    pub lag: u64,
}

impl From<ConsumerOffset> for OffsetRow {
    fn from(row: ConsumerOffset) -> Self {
        Self {
            group: row.group,
            topic: row.topic,
            queue_id: row.queue_id,
            offset: row.offset,
            lag: row.lag,
        }
    }
}

/// Lists the offsets of the groups that the caller may see.
#[derive(Serialize, Deserialize)]
pub struct ListOffsets {
    pub group: Option<String>,
    pub topic: Option<String>,
}

impl Operation for ListOffsets {
    const NAME: &str = "ListOffsets";
    type Output = Vec<OffsetRow>;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        let is_asked = |row: &ConsumerOffset| {
            self.group.as_ref().is_none_or(|group| *group == row.group)
                && self.topic.as_ref().is_none_or(|topic| *topic == row.topic)
                && caller.may(Action::InspectGroup { group: &row.group })
        };
        let rows = on.store.consumer_offsets()?.into_iter();
        Ok(rows.filter(is_asked).map(OffsetRow::from).collect())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum OffsetTarget {
    /// This needs a queue.
    Offset(u64),
    /// The first message that was stored at or after this time, in Unix milliseconds.
    Time(i64),
}

/// Moves a group, and returns its new offsets.
#[derive(Serialize, Deserialize)]
pub struct SetOffsets {
    pub group: String,
    pub topic: String,
    /// `None` stands for every queue.
    pub queue_id: Option<u32>,
    pub target: OffsetTarget,
}

impl SetOffsets {
    /// Fails if the queue is beyond the topic's number of queues, and has never had a message.
    fn check_queue(&self, on: &Operations) -> Result<()> {
        let Self { topic, .. } = self;
        if let Some(queue_id) = self.queue_id
            && on.store.topic(topic)?.is_some_and(|topic| queue_id >= topic.queues)
            && on.store.queue_range(topic, queue_id)?.end == 0
        {
            return Err(BrokerError::invalid_request(format!(
                "topic {topic:?} has no queue {queue_id}"
            )));
        }
        Ok(())
    }

    fn run_on_store(&self, on: &Operations) -> Result<()> {
        let Self { group, topic, .. } = self;
        let queue_id = self.queue_id.filter(|_| on.require_topic(topic).is_ok());
        match (queue_id, self.target) {
            (Some(queue_id), OffsetTarget::Offset(offset)) => on.store.commit_offset(group, topic, queue_id, offset)?,
            (Some(queue_id), OffsetTarget::Time(time)) => {
                let offset = on.store.offset_by_time(topic, queue_id, time, TimeBound::Lower)?;
                on.store.commit_offset(group, topic, queue_id, offset)?;
            }
            (None, OffsetTarget::Time(time)) => _ = on.store.reset_offsets(group, topic, time)?,
            // This gives the store's error for an unknown topic.
            (None, OffsetTarget::Offset(_)) => _ = on.store.reset_offsets(group, topic, i64::MIN)?,
        }
        Ok(())
    }

    fn as_reset(&self) -> OffsetReset<'_> {
        OffsetReset {
            group: &self.group,
            topic: &self.topic,
            queue_id: self.queue_id,
            target: match self.target {
                OffsetTarget::Offset(offset) => ResetTarget::Offset(offset),
                OffsetTarget::Time(unix_ms) => ResetTarget::Time {
                    unix_ms,
                    may_skip_ahead: true,
                },
            },
        }
    }
}

impl Operation for SetOffsets {
    const NAME: &str = "SetOffsets";
    type Output = Vec<OffsetRow>;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        if self.queue_id.is_none() && matches!(self.target, OffsetTarget::Offset(_)) {
            return Err(BrokerError::invalid_request("an offset needs its queue"));
        }
        match on.core() {
            Some(core) => _ = core.admin.reset_offsets(caller, &self.as_reset())?,
            None => self.check_queue(on).and_then(|()| self.run_on_store(on))?,
        }
        let is_moved = |row: &ConsumerOffset| {
            row.group == self.group && row.topic == self.topic && self.queue_id.is_none_or(|only| only == row.queue_id)
        };
        let rows = on.store.consumer_offsets()?.into_iter();
        Ok(rows.filter(is_moved).map(OffsetRow::from).collect())
    }
}

/// Deletes a group with its offsets.
#[derive(Serialize, Deserialize)]
pub struct DeleteGroup {
    pub name: String,
}

impl Operation for DeleteGroup {
    const NAME: &str = "DeleteGroup";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        let Some(core) = on.core() else {
            on.require_group(&self.name)?;
            return Ok(on.store.delete_group(&self.name)?);
        };
        caller.authorize(Action::DeleteGroup { group: &self.name })?;
        core.leadership.require_master()?;
        on.require_group(&self.name)?;
        core.admin.delete_group(caller, &self.name)
    }
}
