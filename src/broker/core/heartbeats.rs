//! Clients' heartbeats, which make them members of their groups and create those groups.

use std::sync::Arc;

use super::acl::{Action, Caller};
use super::error::Result;
use super::groups::Groups;
use super::leadership::Leadership;
use super::members::{ClientLibrary, Consumer, Members, ProducerProfile, check_name_len};
use super::names;
use super::topics::Topics;
use crate::{Error, MetadataFile, Store, TopicOptions};

pub struct Heartbeat {
    pub client_id: String,
    pub library: ClientLibrary,
    pub producer_groups: Vec<String>,
    pub consumers: Vec<Consumer>,
}

impl Heartbeat {
    fn check_names(&self) -> Result<()> {
        check_name_len("a client id", &self.client_id)?;
        for group in &self.producer_groups {
            check_name_len("a producer group's name", group)?;
        }
        for subscription in self.consumers.iter().flat_map(|consumer| &consumer.subscriptions) {
            check_name_len("a subscription's topic", &subscription.topic)?;
        }
        Ok(())
    }
}

pub struct Heartbeats {
    pub(super) store: Store,
    pub(super) leadership: Arc<Leadership>,
    pub(super) topics: Arc<Topics>,
    pub(super) groups: Arc<Groups>,
    pub(super) members: Arc<Members>,
}

impl Heartbeats {
    /// Enters the caller in its groups, without waiting. Returns the groups that [`Self::create_groups`] should create.
    pub fn receive(&self, caller: &Caller, heartbeat: Heartbeat) -> Result<Vec<String>> {
        heartbeat.check_names()?;
        let mut new_groups = Vec::new();
        let Some(peer) = caller.peer() else {
            return Ok(new_groups);
        };
        let producer = ProducerProfile {
            client_id: heartbeat.client_id.clone(),
            library: heartbeat.library,
            heard_at: self.store.clock().now_ms(),
        };
        for group in &heartbeat.producer_groups {
            self.members.describe_producer(group, caller, &producer);
        }
        let mut consumers = heartbeat.consumers;
        let mut refusal = None;
        consumers.retain(|consumer| {
            let authorized = caller.authorize(Action::JoinGroup { group: &consumer.group });
            authorized.map_err(|error| refusal = Some(error)).is_ok()
        });
        if let Some(refusal) = refusal.filter(|_| consumers.is_empty()) {
            return Err(refusal);
        }
        for consumer in consumers {
            // The pulls of a group that is refused will say why, and the client's other groups must not suffer.
            if self.groups.admit(&consumer.group).is_err() {
                continue;
            }
            if self.leadership.is_master() && !self.is_created(&consumer.group)? {
                new_groups.push(consumer.group.clone());
            }
            self.members.join(peer, &heartbeat.client_id, consumer)?;
        }
        Ok(new_groups)
    }

    fn is_created(&self, group: &str) -> Result<bool> {
        Ok(self.groups.is_listed(group)? && self.topics.find(&names::retry_topic(group))?.is_some())
    }

    /// Gives each group a row in the store's table, and a retry topic, as far as the tables have room.
    /// This may wait for the disk and the replicas.
    pub fn create_groups(&self, groups: &[String]) -> Result<()> {
        let limits = &self.groups.table_limits;
        for group in groups {
            // A broker that has become a replica meanwhile has only its master's groups.
            if !self.leadership.is_master() {
                break;
            }
            if !self.groups.is_listed(group)? && !limits.is_full(MetadataFile::Groups) {
                allow_unconfirmed(self.store.create_group(group))?;
                self.groups.forget_unlisted(group);
            }
            let retry_topic = names::retry_topic(group);
            if self.topics.find(&retry_topic)?.is_none() && limits.has_room_for_topic_of_group() {
                let created = self.store.set_topic(&retry_topic, &TopicOptions::default().queues(1));
                allow_unconfirmed(created)?;
                self.topics.announce_change();
            }
        }
        Ok(())
    }
}

/// Counts a creation as done even if the replicas have yet to confirm it. It is in the log, so they get it with
/// the messages, and if a failover loses it, the client's next heartbeat makes it again.
fn allow_unconfirmed<T>(created: crate::Result<T>) -> Result<()> {
    match created {
        Ok(_) | Err(Error::Replication { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
