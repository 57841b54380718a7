//! An admin's changes to topics, groups and offsets. Each may wait for the disk and for the replicas.

use std::fmt;
use std::sync::Arc;

use super::acl::{Action, Caller};
use super::counts::Counts;
use super::error::{BrokerError, Result};
use super::event_log::EventLog;
use super::groups::{Groups, NAME_RULE};
use super::leadership::Leadership;
use super::members::Members;
use super::pop::Pop;
use super::resets::{GroupQueue, Resets};
use super::topics::Topics;
use crate::cli_support::delete_group_settings;
use crate::{Error, GroupOptions, Store, TimeBound, TopicOptions};

/// Tools and clients make a request, or an object, for each queue of a topic.
pub const MAX_QUEUES: u32 = 65_536;

pub struct TopicChange<'a> {
    pub name: &'a str,
    pub read_queues: u32,
    pub write_queues: u32,
    pub permission: u8,
    pub is_ordered: bool,
    pub attributes: Vec<AttributeChange<'a>>,
}

pub struct AttributeChange<'a> {
    pub name: &'a str,
    /// `None` removes the attribute.
    pub value: Option<&'a str>,
}

pub struct OffsetReset<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// `None` stands for every queue.
    pub queue_id: Option<u32>,
    pub target: ResetTarget,
}

#[derive(Clone, Copy)]
pub enum ResetTarget {
    Offset(u64),
    /// The first message that was stored at or after a time.
    Time {
        unix_ms: i64,
        may_skip_ahead: bool,
    },
}

pub struct NewOffset {
    pub queue_id: u32,
    pub offset: u64,
}

pub struct Admin {
    pub(super) store: Store,
    pub(super) leadership: Arc<Leadership>,
    pub(super) topics: Arc<Topics>,
    pub(super) groups: Arc<Groups>,
    pub(super) members: Arc<Members>,
    pub(super) resets: Arc<Resets>,
    pub(super) pop: Arc<Pop>,
    pub(super) counts: Arc<Counts>,
    pub(super) events: Arc<EventLog>,
}

impl Admin {
    pub fn set_topic(&self, caller: &Caller, change: &TopicChange<'_>) -> Result<()> {
        check_queue_count(change.read_queues.max(change.write_queues))?;
        let mut options = TopicOptions::default()
            .queues(change.read_queues)
            .write_queues(change.write_queues)
            .permission(change.permission)
            .ordered(change.is_ordered);
        for attribute in &change.attributes {
            options = with_attribute(options, attribute)?;
        }
        self.set_topic_options(caller, change.name, &options)
    }

    pub fn set_topic_options(&self, caller: &Caller, name: &str, options: &TopicOptions) -> Result<()> {
        caller.authorize(Action::ChangeTopic { topic: name })?;
        self.leadership.require_master()?;
        self.topics.check_name(name)?;
        self.groups.table_limits.check_topic(name, options)?;
        let changed = self.store.set_topic(name, options);
        // A change that the replicas did not confirm has failed, but is made here all the same.
        self.topics.announce_change();
        let row = self.topics.export_one(name).unwrap_or_default();
        self.log(
            caller,
            changed.map_err(Into::into),
            format_args!("set topic {name:?} to {row}"),
        )?;
        Ok(())
    }

    /// Logs a change if it was made, even if the replicas did not confirm it, and passes its result on.
    fn log<T>(&self, caller: &Caller, result: Result<T>, deed: fmt::Arguments<'_>) -> Result<T> {
        if matches!(result, Ok(_) | Err(BrokerError::Store(Error::Replication { .. }))) {
            self.events.change(caller, deed);
        }
        result
    }

    /// Removes a topic's messages. Its settings, its groups' offsets and its scheduled messages stay.
    pub fn purge_topic(&self, caller: &Caller, topic: &str) -> Result<()> {
        caller.authorize(Action::DeleteTopic { topic })?;
        self.leadership.require_master()?;
        let purged = self
            .leadership
            .between_own_writes(|| Ok(self.store.purge_topic(topic)?));
        self.log(caller, purged, format_args!("purged topic {topic:?}"))
    }

    /// Deletes a topic with its messages, including those that are scheduled, in open transactions or in flight.
    /// A replica does nothing: tools ask it too, and it gets the deletion from its master.
    pub fn delete_topic(&self, caller: &Caller, topic: &str) -> Result<()> {
        caller.authorize(Action::DeleteTopic { topic })?;
        self.leadership.require_role()?;
        if !self.leadership.is_master() {
            return Ok(());
        }
        let deleted = self
            .leadership
            .between_own_writes(|| match self.store.delete_topic(topic) {
                Ok(()) | Err(Error::UnknownTopic { .. }) => Ok(()),
                Err(error) => Err(error.into()),
            });
        self.resets.forget(|queue| queue.topic == topic);
        self.counts.by_topic.forget_topic(topic);
        self.topics.announce_change();
        self.log(caller, deleted, format_args!("deleted topic {topic:?}"))
    }

    /// A route goes with its topic, so this only checks that the topic has been deleted first, as tools do.
    pub fn delete_route(&self, caller: &Caller, topic: &str) -> Result<()> {
        caller.authorize(Action::DeleteTopic { topic })?;
        match self.topics.find(topic)? {
            Some(_) => Err(BrokerError::invalid_request(
                "the topic still exists on the broker; delete it there",
            )),
            None => Ok(()),
        }
    }

    pub fn set_group(&self, caller: &Caller, group: &str, options: &GroupOptions) -> Result<()> {
        caller.authorize(Action::ChangeGroup { group })?;
        self.leadership.require_master()?;
        if !self.groups.is_valid_name(group) {
            return Err(BrokerError::invalid_name(NAME_RULE));
        }
        self.groups.table_limits.check_group(group, options)?;
        let changed = self.store.set_group(group, options);
        let row = self
            .store
            .group_settings(group)?
            .map(|row| row.to_json())
            .unwrap_or_default();
        self.log(
            caller,
            changed.map_err(Into::into),
            format_args!("set group {group:?} to {row}"),
        )?;
        self.groups.forget_unlisted(group);
        Ok(())
    }

    /// Deletes a group with its offsets, and with what it has in flight.
    pub fn delete_group(&self, caller: &Caller, group: &str) -> Result<()> {
        caller.authorize(Action::DeleteGroup { group })?;
        let deleted = self
            .leadership
            .between_own_writes(|| Ok(self.store.delete_group(group)?));
        self.groups.forget_unlisted(group);
        self.resets.forget(|queue| queue.group == group);
        self.counts.by_topic.forget_group(group);
        self.log(
            caller,
            deleted,
            format_args!("deleted group {group:?} with its offsets"),
        )
    }

    /// Deletes only a group's settings. If the group is created again, it goes on from its offsets.
    pub fn delete_group_settings(&self, caller: &Caller, group: &str) -> Result<()> {
        caller.authorize(Action::DeleteGroup { group })?;
        let deleted = delete_group_settings(&self.store, group).map_err(Into::into);
        self.log(caller, deleted, format_args!("deleted the settings of group {group:?}"))?;
        self.groups.forget_unlisted(group);
        Ok(())
    }

    /// Gives the group `to` the offsets that the group `from` has in `topic`, or with `None` in every topic.
    pub fn clone_offsets(&self, caller: &Caller, from: &str, to: &str, topic: Option<&str>) -> Result<()> {
        caller.authorize(Action::InspectGroup { group: from })?;
        for row in self.store.consumer_offsets()? {
            let is_asked = row.group == from && topic.is_none_or(|topic| topic == row.topic);
            // A topic that has lost queues keeps their offsets.
            if is_asked
                && self
                    .topics
                    .find(&row.topic)?
                    .is_some_and(|info| row.queue_id < info.read_queues)
            {
                let reset = OffsetReset {
                    group: to,
                    topic: &row.topic,
                    queue_id: Some(row.queue_id),
                    target: ResetTarget::Offset(row.offset),
                };
                self.reset_offsets(caller, &reset)?;
            }
        }
        Ok(())
    }

    /// Deletes the log files that have expired, at whatever hour.
    pub fn delete_expired_files(&self, caller: &Caller) -> Result<()> {
        caller.authorize(Action::ChangeCluster)?;
        if self.store.status().retention.is_none() {
            return Err(BrokerError::invalid_request(
                "no file expires, since retention by age is off",
            ));
        }
        let count = self.store.clean()?.log_files.len();
        self.events
            .change(caller, format_args!("had {count} expired log files deleted"));
        Ok(())
    }

    /// Moves a group's offsets. Its running consumers hear of that in their next pulls, and what it has in flight in
    /// those queues is forgotten.
    pub fn reset_offsets(&self, caller: &Caller, reset: &OffsetReset<'_>) -> Result<Vec<NewOffset>> {
        let OffsetReset { group, topic, .. } = *reset;
        caller.authorize(Action::ResetOffsets { group, topic })?;
        self.leadership.require_master()?;
        let queue_count = self.topics.existing(topic)?.read_queues;
        self.groups.admit(group)?;
        if let Some(queue_id) = reset.queue_id.filter(|queue_id| *queue_id >= queue_count) {
            return Err(BrokerError::unknown_queue(topic, queue_id, queue_count));
        }
        let is_online = self.members.with_group(group, |_| ()).is_some();

        let queue_ids = (0..queue_count).filter(|queue_id| reset.queue_id.is_none_or(|only| only == *queue_id));
        let queues = queue_ids.map(|queue_id| GroupQueue { group, topic, queue_id });
        for queue in queues.clone() {
            self.groups.table_limits.check_offset(queue)?;
        }
        if is_online {
            self.resets.check_room(queues.clone())?;
        }

        let mut new_offsets = Vec::new();
        for queue in queues {
            let offset = self.offset_for(queue, reset.target)?;
            self.pop.reset(queue, offset)?;
            if is_online {
                self.resets.add(queue, offset);
            } else {
                self.resets.add_for_absent_group(queue, offset);
            }
            if let Some(meters) = self.counts.by_topic.of_group(topic, group) {
                meters.note_pull_offset(queue.queue_id, offset);
            }
            new_offsets.push(NewOffset {
                queue_id: queue.queue_id,
                offset,
            });
        }
        self.resets.announce();
        let describe = |new: &NewOffset| format!("{} in queue {}", new.offset, new.queue_id);
        let places: Vec<String> = new_offsets.iter().map(describe).collect();
        self.events.change(
            caller,
            format_args!("reset group {group:?} in topic {topic:?} to {}", places.join(", ")),
        );
        self.store.flush_offsets()?;
        Ok(new_offsets)
    }

    fn offset_for(&self, queue: GroupQueue<'_>, target: ResetTarget) -> Result<u64> {
        let GroupQueue { group, topic, queue_id } = queue;
        match target {
            ResetTarget::Offset(offset) => Ok(offset),
            ResetTarget::Time {
                unix_ms,
                may_skip_ahead,
            } => {
                let offset = self.store.offset_by_time(topic, queue_id, unix_ms, TimeBound::Lower)?;
                match self.store.committed_offset(group, topic, queue_id)? {
                    Some(committed) if !may_skip_ahead => Ok(offset.min(committed)),
                    _ => Ok(offset),
                }
            }
        }
    }
}

pub fn check_queue_count(count: u32) -> Result<()> {
    if count > MAX_QUEUES {
        return Err(BrokerError::invalid_request(format!(
            "a topic has at most {MAX_QUEUES} queues"
        )));
    }
    Ok(())
}

fn with_attribute(options: TopicOptions, change: &AttributeChange<'_>) -> Result<TopicOptions> {
    match (change.name, change.value) {
        ("queue.type", Some(kind)) if kind != "SimpleCQ" => Err(BrokerError::unsupported(format!("queue.type {kind}"))),
        // Under its own name, this attribute would have RocketMQ start files that mqstore cannot serve.
        ("cleanup.policy", Some(policy)) => Ok(options.compact(policy == "COMPACTION")),
        (name, value) => Ok(options.attribute(name, value)),
    }
}
