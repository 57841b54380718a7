//! POP consumption: any number of workers receive from a topic, and acknowledge each message by itself.
//!
//! A received message gets a *lease*, and is *in flight* until it is acknowledged or becomes a dead letter. When its
//! invisible time is over, it is delivered again from its place in its queue. Each group has a *ledger* of leases for
//! each topic. Every change of a ledger is a message in the *journal*, so it is recovered and replicated with the log.
//!
//! The same write commits the offset of the queue's oldest message in flight. A pull consumer of the group, or
//! RocketMQ on this store, thus repeats some messages at worst, and skips none.

mod adoption;
mod carry;
mod handle;
mod journal;
mod lease;
mod ledger;
mod operator;
mod page;
mod receive;
mod renewals;
mod session;
mod settle;
mod subscriptions;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;

pub use handle::{Delivery, ReceiptHandle};
pub use journal::JournalWatch;
pub use operator::{Attempt, Fate};
pub use renewals::{RENEWED_INVISIBLE_TIME, RenewalSource, Renewals};
pub use settle::{Decision, Settlement};

use super::acl::{Action, Caller};
use super::counts::{Amount, Counts};
use super::error::{BrokerError, Result};
use super::event_log::EventLog;
use super::filter::Filter;
use super::groups::Groups;
use super::leadership::{Leadership, PerTerm};
use super::log_hold::LogHold;
use super::own_writes::OwnWrites;
use super::reserve::Reserve;
use super::resets::GroupQueue;
use super::settings::{CurrentSettings, READ, millis};
use super::topics::{TopicInfo, Topics};
use super::warnings::Warnings;
use crate::{Clock, GetOptions, GroupSettings, Store};
use adoption::Adoption;
use lease::QueueChange;
use receive::Terms;
use subscriptions::Subscriptions;

const MAX_RECEIVE_COUNT: usize = 1024;
/// One receive returns about this many bytes at most, or one larger message.
const MAX_RECEIVE_BYTES: usize = 4 << 20;
pub const MAX_INVISIBLE_TIME: Duration = Duration::from_secs(12 * 3600);
/// The group's dead-letter topic must have a valid name.
const MAX_GROUP_LEN: usize = 120;
/// A lease, with a queue of its own, takes fewer bytes than this in the journal.
const MAX_LEASE_BYTES: usize = 256;

#[derive(Clone)]
pub struct ReceiveRequest {
    pub group: String,
    pub topic: String,
    pub max_count: usize,
    pub max_bytes: usize,
    pub invisible_for: Duration,
    pub filter: Filter,
    /// The only queue from which new messages are taken, if there is such a queue.
    pub queue_id: Option<u32>,
    /// Whether each queue's order is kept even if the group's settings do not ask for that.
    pub is_fifo: bool,
    /// Whether a new group starts at the end of each queue whose first message is not recent.
    pub skips_history: bool,
}

impl ReceiveRequest {
    /// A request for any messages of the topic. A new group starts at the oldest.
    pub fn new(group: &str, topic: &str, max_count: usize, invisible_for: Duration) -> Self {
        Self {
            group: group.to_owned(),
            topic: topic.to_owned(),
            max_count,
            max_bytes: MAX_RECEIVE_BYTES,
            invisible_for,
            filter: Filter::default(),
            queue_id: None,
            is_fifo: false,
            skips_history: false,
        }
    }
}

#[derive(Default)]
pub struct Received {
    pub deliveries: Vec<Delivery>,
    /// `None` if another receive may find more at once.
    pub idle: Option<Idle>,
}

/// What must happen before a group that has had all that there was can receive more.
pub struct Idle {
    /// The queues in which a new message would be received.
    queue_ends: Vec<QueueEnd>,
    /// When a message becomes visible again, or it is worth asking again for room, in Unix milliseconds.
    pub until: Option<i64>,
    ledger_changes: watch::Receiver<()>,
}

impl Idle {
    pub fn watched_queue_count(&self) -> usize {
        self.queue_ends.len()
    }
}

#[derive(Clone, Copy)]
struct QueueEnd {
    queue_id: u32,
    offset: u64,
}

/// The settings of a group and of a topic from which it may receive.
struct Admitted {
    group: Arc<GroupSettings>,
    topic: TopicInfo,
}

pub struct Pop {
    pub(super) store: Store,
    pub(super) clock: Clock,
    pub(super) settings: Arc<CurrentSettings>,
    pub delay_levels: Vec<Duration>,
    pub(super) leadership: Arc<Leadership>,
    pub(super) own_writes: Arc<OwnWrites>,
    pub(super) log_hold: Arc<LogHold>,
    pub(super) reserve: Arc<Reserve>,
    pub(super) topics: Arc<Topics>,
    pub(super) groups: Arc<Groups>,
    pub(super) counts: Arc<Counts>,
    pub(super) warnings: Arc<Warnings>,
    pub(super) events: Arc<EventLog>,
    pub(super) subscriptions: PerTerm<Subscriptions>,
    pub(super) adoption: PerTerm<Adoption>,
}

impl Pop {
    /// Leases the messages that the group can have now. This may wait for the disk and the replicas, but not for messages.
    pub fn receive(&self, caller: &Caller, request: &ReceiveRequest) -> Result<Received> {
        loop {
            let received = self.lease(caller, request)?;
            if !received.deliveries.is_empty() {
                // A lease that is lost only lets its message come again sooner, so the worker gets the message in any case.
                _ = self.await_acknowledgement();
                return Ok(received);
            }
            if received.idle.is_some() {
                return Ok(received);
            }
        }
    }

    /// One bounded step of [`Self::receive`], which may only skip messages. It may wait for the disk, but not for the replicas.
    pub fn lease(&self, caller: &Caller, request: &ReceiveRequest) -> Result<Received> {
        let admitted = self.admit(caller, request)?;
        let max_count = MAX_RECEIVE_COUNT.min(self.max_leases_in_entry());
        let received = self.in_session(&request.group, &request.topic, |session| {
            let now = self.clock.now_ms();
            session.receive(&Terms {
                request,
                topic: admitted.topic,
                now,
                visible_at: now.saturating_add(millis(request.invisible_for)),
                max_count: request.max_count.clamp(1, max_count),
                is_fifo: admitted.group.fifo || request.is_fifo,
                max_attempts: max_attempts(&admitted.group),
            })
        })?;
        if !received.deliveries.is_empty() {
            self.count(&request.group, &request.topic, &received.deliveries);
        }
        Ok(received)
    }

    /// Fails if the request would be refused. This never waits.
    pub fn check(&self, caller: &Caller, request: &ReceiveRequest) -> Result<()> {
        self.admit(caller, request).map(drop)
    }

    fn admit(&self, caller: &Caller, request: &ReceiveRequest) -> Result<Admitted> {
        let group = request.group.as_str();
        let topic = request.topic.as_str();
        caller.authorize(Action::Receive { group, topic })?;
        self.leadership.require_master()?;
        caller.require_broker_permission(self.settings.get().permission, READ)?;
        check_invisible_time(request.invisible_for)?;
        let settings = self.group_settings(group)?;
        let info = self.topics.existing_or_new(topic)?;
        Groups::check_may_consume(group, &settings)?;
        info.check_readable(topic)?;
        let queue_id = request.queue_id.unwrap_or(0);
        if request.queue_id.is_some() && queue_id >= info.readable_queues() {
            return Err(BrokerError::unknown_queue(topic, queue_id, info.read_queues));
        }
        if caller.peer().is_some() {
            self.groups
                .table_limits
                .check_offset(GroupQueue { group, topic, queue_id })?;
        }
        Ok(Admitted {
            group: settings,
            topic: info,
        })
    }

    /// The settings of a group that receives. A new group counts towards the limit on groups from now on.
    pub fn group_settings(&self, group: &str) -> Result<Arc<GroupSettings>> {
        if group.len() > MAX_GROUP_LEN {
            return Err(BrokerError::invalid_request(format!(
                "the name of a group that receives has at most {MAX_GROUP_LEN} bytes"
            )));
        }
        self.groups.admit(group)
    }

    /// Whether [`Self::await_acknowledgement`] has anything to wait for.
    pub fn waits_for_acknowledgement(&self) -> bool {
        self.own_writes.waits_for_acknowledgement()
    }

    /// Waits until the leases and decisions so far are as safe as an acknowledged send.
    pub fn await_acknowledgement(&self) -> Result<()> {
        self.own_writes.await_acknowledgement()
    }

    fn count(&self, group: &str, topic: &str, deliveries: &[Delivery]) {
        let sizes = deliveries
            .iter()
            .map(|delivery| delivery.record().as_bytes().len() as u64);
        let amount = Amount {
            count: deliveries.len() as u64,
            bytes: sizes.sum(),
        };
        let group_meters = self.counts.by_topic.start_group(topic, group);
        self.counts.add_delivered(group_meters.as_deref(), amount);
    }

    /// Resolves when a message comes to the topic, or the group's ledger changes so that it may give one.
    /// If any queue is watched, it also resolves after `max_wait`. It does not watch [`Idle::until`].
    pub async fn news(&self, topic: &str, idle: &mut Idle, max_wait: Duration) {
        let options = GetOptions::default()
            .max_count(1)
            .cached_only(true)
            .verify(false)
            .wait(max_wait);
        let watch = |end: &QueueEnd| self.store.get_async(topic, end.queue_id, end.offset, &options);
        let mut gets: FuturesUnordered<_> = idle.queue_ends.iter().map(watch).collect();
        tokio::select! {
            biased;
            _ = idle.ledger_changes.changed() => {}
            Some(_) = gets.next() => {}
        }
    }

    /// Commits a group's offset in a queue, and forgets what the group has in flight there.
    pub(super) fn reset(&self, queue: GroupQueue<'_>, offset: u64) -> Result<()> {
        let GroupQueue { group, topic, queue_id } = queue;
        self.in_session(group, topic, |session| {
            if session.ledger.first_of(queue_id).is_none() {
                session.habits.changes.send_replace(());
                return Ok(self.store.commit_offset(group, topic, queue_id, offset)?);
            }
            session.change(&[QueueChange {
                next: Some(offset),
                ..QueueChange::clearing(queue_id)
            }])
        })
    }

    /// How many leases fit in one entry of the journal.
    fn max_leases_in_entry(&self) -> usize {
        (self.own_writes.max_batch_bytes() / MAX_LEASE_BYTES / 2).max(1)
    }
}

/// How often a group receives a message before that becomes a dead letter.
pub fn max_attempts(settings: &GroupSettings) -> u32 {
    settings.max_retries.max(0) as u32 + 1
}

fn check_invisible_time(invisible_for: Duration) -> Result<()> {
    if invisible_for > MAX_INVISIBLE_TIME {
        return Err(BrokerError::invalid_request(
            "a message can be invisible for at most 12 hours at a time",
        ));
    }
    Ok(())
}

/// Checks the name of a group that is to receive, before anything is looked up or created for it.
pub fn check_group_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-%|".contains(&byte);
    if name.is_empty() || name.len() > MAX_GROUP_LEN || !name.bytes().all(is_allowed) {
        return Err(BrokerError::invalid_request(format!(
            "a group's name is 1 to {MAX_GROUP_LEN} of a-z A-Z 0-9 _ - % |"
        )));
    }
    Ok(())
}
