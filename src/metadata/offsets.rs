//! The consumer offsets, in RocketMQ's `consumerOffset.json`: for each `topic@group` and queue id, the next queue
//! offset to read.

use serde_json::Value;

use super::document::Document;
use super::json::{Object, ensure_object, whole_number};
use crate::error::Result;

/// The offset that one consumer group has committed for one queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CommittedOffset {
    pub group: String,
    pub topic: String,
    pub queue_id: u32,
    /// The next queue offset that the group will read.
    pub offset: u64,
}

/// The consumer offsets. Changes are made in memory, and become durable with [`Self::save`].
pub(crate) struct Offsets {
    pub(super) document: Document,
}

impl Offsets {
    pub fn get(&self, group: &str, topic: &str, queue_id: u32) -> Result<Option<u64>> {
        self.document.read(|table| {
            let queues = table.get(&table_key(group, topic))?;
            whole_number(queues.get(queue_id.to_string())?)
        })
    }

    /// Sets a group's offsets in several queues of a topic at once. Each pair is a queue id and a queue offset.
    pub fn set(&self, group: &str, topic: &str, offsets: &[(u32, u64)]) -> Result<()> {
        self.document.change_in_memory(|table| {
            let queues = ensure_object(table, &table_key(group, topic));
            let mut has_changed = false;
            for &(queue_id, offset) in offsets {
                let previous = queues.insert(queue_id.to_string(), Value::from(offset));
                has_changed |= previous != Some(Value::from(offset));
            }
            has_changed
        })
    }

    /// Every committed offset, sorted by group, topic and queue id.
    pub fn all(&self) -> Result<Vec<CommittedOffset>> {
        let mut commits = self.document.read(parse_commits)?;
        commits.sort_unstable();
        Ok(commits)
    }

    /// Removes the offsets of each group and topic for which `should_remove(group, topic)` is true.
    pub fn forget(&self, should_remove: impl Fn(&str, &str) -> bool) -> Result<()> {
        self.document.change_in_memory(|table| {
            let old_len = table.len();
            table.retain(|key, _| match key.split_once('@') {
                Some((topic, group)) => !should_remove(group, topic),
                None => true,
            });
            table.len() < old_len
        })
    }

    /// Makes every change so far durable.
    pub fn save(&self) -> Result<()> {
        self.document.save()
    }
}

fn table_key(group: &str, topic: &str) -> String {
    format!("{topic}@{group}")
}

/// Lists the offsets in `table`. Members that make no sense, such as RocketMQ's -1, are skipped, and stay in the file.
fn parse_commits(table: &Object) -> Vec<CommittedOffset> {
    let mut commits = Vec::new();
    for (key, queues) in table {
        let Some((topic, group)) = key.split_once('@') else {
            continue;
        };
        let Value::Object(queues) = queues else { continue };
        for (queue_id, offset) in queues {
            let Ok(queue_id) = queue_id.parse() else { continue };
            let Some(offset) = whole_number(offset) else { continue };
            commits.push(CommittedOffset {
                group: group.to_owned(),
                topic: topic.to_owned(),
                queue_id,
                offset,
            });
        }
    }
    commits
}
