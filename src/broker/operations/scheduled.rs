//! Listing the scheduled messages that wait, and cancelling them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::dead_letters::MAX_LISTED_MESSAGES;
use super::messages::MessageSummary;
use super::{Operation, Operations};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::error::Result;
use crate::broker::core::names;
use crate::broker::core::scheduled::{for_each_waiting, no_longer_waits};

#[derive(Serialize, Deserialize)]
pub struct ScheduledMessage {
    /// In Unix milliseconds.
    pub due_timestamp: i64,
    /// The group for which the message is a retry, if it is one.
    pub retry_of_group: Option<String>,
    #[serde(flatten)]
    pub message: MessageSummary,
}

#[derive(Serialize, Deserialize)]
pub struct ScheduledMessages {
    /// Those that are due first.
    pub rows: Vec<ScheduledMessage>,
    pub total: u64,
    /// Whether every message that waits was looked at.
    pub is_complete: bool,
}

/// Lists the scheduled messages that the caller may read.
#[derive(Serialize, Deserialize)]
pub struct ListScheduled {
    pub topic: Option<String>,
    pub max_rows: usize,
    /// Bounds the time that the list takes: so many records are read of each delay level, and of the timers.
    pub max_read: Option<u64>,
}

impl Operation for ListScheduled {
    const NAME: &str = "ListScheduled";
    type Output = ScheduledMessages;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        let max_rows = self.max_rows.min(MAX_LISTED_MESSAGES);
        let mut first_due = BTreeMap::new();
        let mut total = 0;
        let is_complete = for_each_waiting(&on.store, &on.dir, self.max_read.unwrap_or(u64::MAX), |record, due| {
            let topic = names::real_topic(record);
            if self.topic.as_ref().is_some_and(|asked| asked != topic) || !caller.may(Action::ReadMessages { topic }) {
                return;
            }
            total += 1;
            let order = (due, record.log_offset());
            if first_due.len() < max_rows || first_due.last_key_value().is_some_and(|(last, _)| order < *last) {
                let row = ScheduledMessage {
                    due_timestamp: due,
                    retry_of_group: names::group_of_topic(topic).map(str::to_owned),
                    message: MessageSummary::of(record),
                };
                first_due.insert(order, row);
            }
            if first_due.len() > max_rows {
                first_due.pop_last();
            }
        })?;
        Ok(ScheduledMessages {
            rows: first_due.into_values().collect(),
            total,
            is_complete,
        })
    }
}

/// Keeps the scheduled messages with this id from being delivered, and returns how many they were.
#[derive(Serialize, Deserialize)]
pub struct CancelScheduled {
    pub id: String,
    /// The group whose retry is meant. The retries of all groups have the id of their message.
    pub retry_of_group: Option<String>,
}

impl CancelScheduled {
    fn find_one(&self, on: &Operations, caller: &Caller) -> Result<Option<u64>> {
        let mut found = None;
        for_each_waiting(&on.store, &on.dir, u64::MAX, |record, _| {
            let is_meant = || {
                names::has_id(record, &self.id)
                    && names::group_of_topic(names::real_topic(record)) == self.retry_of_group.as_deref()
            };
            if found.is_none() && is_meant() && caller.may(Action::read_record(record)) {
                found = Some(record.log_offset());
            }
        })?;
        Ok(found)
    }
}

impl Operation for CancelScheduled {
    const NAME: &str = "CancelScheduled";
    type Output = u64;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<u64> {
        caller.require_some_right_to_change()?;
        let core = &on.require_running()?.core;
        core.leadership.require_master()?;
        let mut count = 0;
        // Cancelling one message may move others, so each is looked for afresh.
        while let Some(log_offset) = self.find_one(on, caller)? {
            core.scheduler.cancel(caller, log_offset)?;
            core.events
                .change(caller, format_args!("cancelled the scheduled message {}", self.id));
            count += 1;
        }
        if count == 0 {
            return Err(no_longer_waits());
        }
        Ok(count)
    }
}
