//! What tools and clients ask about messages, queues, groups and the store. Any of it may wait for the disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::acl::{Action, Caller};
use super::error::Result;
use super::groups::Groups;
use super::names;
use super::records::{QueueCursor, first_from, message_at, time_before};
use super::topics::Topics;
use crate::cli_support::{Epoch, epochs, table_footprint, tag_code};
use crate::{Hits, MetadataFile, Metrics, OwnedRecord, QueryOptions, Role, Room, Status, Store, TimeBound};

pub struct QueueStats {
    pub queue_id: u32,
    pub offsets: Range<u64>,
    /// The store time of the queue's last message, or 0.
    pub last_timestamp: i64,
}

/// A queue's entry for one message.
pub struct QueueEntry {
    pub log_offset: u64,
    pub size: usize,
    pub tag_code: i64,
}

pub struct Queries {
    pub(super) store: Store,
    pub(super) topics: Arc<Topics>,
    pub(super) groups: Arc<Groups>,
}

impl Queries {
    pub fn message_at(&self, caller: &Caller, log_offset: u64) -> Result<OwnedRecord> {
        let found = message_at(&self.store, log_offset)?;
        caller.authorize(Action::read_record(&found.record()))?;
        Ok(found)
    }

    pub fn messages_with_key(&self, topic: &str, key: &str, options: &QueryOptions) -> Result<Hits> {
        Ok(self.store.query(topic, key, options)?)
    }

    pub fn queue_range(&self, topic: &str, queue_id: u32) -> Result<Range<u64>> {
        Ok(self.store.queue_range(topic, queue_id)?)
    }

    pub fn offset_by_time(&self, topic: &str, queue_id: u32, unix_ms: i64, bound: TimeBound) -> Result<u64> {
        Ok(self.store.offset_by_time(topic, queue_id, unix_ms, bound)?)
    }

    /// The store time of a queue's oldest message.
    pub fn earliest_time(&self, topic: &str, queue_id: u32) -> Result<Option<i64>> {
        let first = first_from(&self.store, topic, queue_id, 0)?;
        Ok(first.map(|first| first.store_timestamp))
    }

    /// The store time of the log's oldest record, if that can be read.
    pub fn earliest_time_in_log(&self) -> Option<i64> {
        let mut scan = self.store.scan(self.store.status().log_start);
        let first = scan.next_record().ok()??;
        Some(first.store_timestamp())
    }

    pub fn topic_stats(&self, topic: &str) -> Result<Vec<QueueStats>> {
        let info = self.topics.existing(topic)?;
        let stats_of = |queue_id: u32| {
            let offsets = self.store.queue_range(topic, queue_id)?;
            Ok(QueueStats {
                queue_id,
                last_timestamp: time_before(&self.store, topic, queue_id, offsets.end)?,
                offsets,
            })
        };
        (0..info.read_queues.max(info.write_queues)).map(stats_of).collect()
    }

    /// The entries of up to `max_count` messages of a queue, from the offset `from` on.
    pub fn queue_entries(&self, topic: &str, queue_id: u32, from: u64, max_count: usize) -> Result<Vec<QueueEntry>> {
        let mut entries = Vec::new();
        let end = from.saturating_add(max_count as u64);
        QueueCursor::new(topic, queue_id, from).read_below(&self.store, end, |record| {
            entries.push(QueueEntry {
                log_offset: record.log_offset(),
                size: record.as_bytes().len(),
                tag_code: record.tag().map_or(0, tag_code),
            });
        })?;
        Ok(entries)
    }

    /// A group's row in `subscriptionGroup.json`, or the row that its first use would give it.
    pub fn export_group(&self, group: &str) -> Result<Value> {
        let mut row: Value = serde_json::from_str(&self.groups.admit(group)?.to_json()).unwrap_or_default();
        if let Some(members) = row.as_object_mut() {
            members.insert("groupName".to_owned(), group.into());
        }
        Ok(row)
    }

    /// How many dead letters are kept of each group that has had any. Those that have been resent count too.
    pub fn kept_dead_letter_counts(&self) -> Result<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        for topic in self.store.topics()? {
            let Some(group) = topic.name.strip_prefix(names::DEAD_LETTER_PREFIX) else {
                continue;
            };
            for queue_id in 0..topic.queues {
                let offsets = self.store.queue_range(&topic.name, queue_id)?;
                *counts.entry(group.to_owned()).or_default() += offsets.end - offsets.start;
            }
        }
        Ok(counts)
    }

    /// About how many bytes the table behind `file` takes in memory.
    pub fn table_memory(&self, file: MetadataFile) -> usize {
        table_footprint(&self.store, file)
    }

    pub fn export(&self, file: MetadataFile) -> Result<String> {
        Ok(self.store.export_metadata(file)?)
    }

    pub fn store_status(&self) -> Status {
        self.store.status()
    }

    pub fn store_room(&self) -> Room {
        self.store.room()
    }

    pub fn store_metrics(&self) -> Result<Metrics> {
        Ok(self.store.metrics()?)
    }

    pub fn replication_role(&self) -> Role {
        self.store.role()
    }

    /// The log's epochs, oldest first. Only a log in Controller mode has any.
    pub fn epochs(&self) -> Result<Vec<Epoch>> {
        Ok(epochs(&self.store)?)
    }
}
