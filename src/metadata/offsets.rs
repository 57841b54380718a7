//! `consumerOffset.json`: for each `topic@group` and queue, the next offset to read.

use serde_json::Value;

use super::document::{Document, Table, object_at, whole_number};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Commit {
    pub group: String,
    pub topic: String,
    pub queue_id: u32,
    pub offset: u64,
}

pub(crate) struct Offsets(pub(super) Document);

impl Offsets {
    pub fn get(&self, group: &str, topic: &str, queue_id: u32) -> Result<Option<u64>> {
        self.0.read(|table| whole_number(table.get(&key(group, topic))?.get(queue_id.to_string())?))
    }

    /// Sets the offsets of some queues at once.
    pub fn set(&self, group: &str, topic: &str, offsets: &[(u32, u64)]) -> Result<()> {
        self.0.change(|table| {
            let queues = object_at(table, &key(group, topic));
            let is_new = |&&(queue_id, offset): &&(u32, u64)| {
                queues.insert(queue_id.to_string(), offset.into()) != Some(offset.into())
            };
            offsets.iter().filter(is_new).count() > 0
        })
    }

    /// Sorted by group, topic and queue.
    pub fn all(&self) -> Result<Vec<Commit>> {
        let mut commits = self.0.read(commits)?;
        commits.sort_unstable();
        Ok(commits)
    }

    /// Forgets the offsets of each group and topic for which `is_gone` holds.
    pub fn forget(&self, is_gone: impl Fn(&str, &str) -> bool) -> Result<()> {
        self.0.change(|table| {
            let before = table.len();
            table.retain(|key, _| !key.split_once('@').is_some_and(|(topic, group)| is_gone(group, topic)));
            table.len() < before
        })
    }

    pub fn save(&self) -> Result<()> {
        self.0.save()
    }
}

fn key(group: &str, topic: &str) -> String {
    format!("{topic}@{group}")
}

/// Entries that make no sense, such as RocketMQ's -1, are left out here and kept in the file.
fn commits(table: &Table) -> Vec<Commit> {
    let mut commits = Vec::new();
    for (key, queues) in table {
        let (Some((topic, group)), Value::Object(queues)) = (key.split_once('@'), queues) else { continue };
        commits.extend(queues.iter().filter_map(|(queue_id, offset)| {
            let (queue_id, offset) = (queue_id.parse().ok()?, whole_number(offset)?);
            Some(Commit { group: group.to_owned(), topic: topic.to_owned(), queue_id, offset })
        }));
    }
    commits
}
