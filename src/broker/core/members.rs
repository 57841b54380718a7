//! Who is connected: the members of consumer groups with their subscriptions, and the producers of transactions.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::acl::{Action, Caller};
use super::budget::{Budget, Charge};
use super::error::{BrokerError, Result};
use super::filter::{Expression, Filter, MAX_EXPRESSION_LEN};
use super::peer::{Notice, Peer};
use super::warnings::Warnings;
use crate::Clock;

/// A member whose heartbeats stop for this long has left.
pub(super) const MEMBER_EXPIRY: Duration = Duration::from_secs(120);
/// The most bytes in a client's id, and in the name of a producer group or of a subscription's topic.
const MAX_NAME_LEN: usize = 512;
// About what each entry takes, beside its text. Most of that is the first node of a B-tree.
const GROUP_BYTES: usize = 2560;
const MEMBER_BYTES: usize = 1280;
const SUBSCRIPTION_BYTES: usize = 256;
const REFUSAL_BYTES: usize = 512;
const PRODUCER_BYTES: usize = 640;
/// After a round of notices, a group rests for one call of [`Members::announce_changes`] for every so many members.
const MEMBERS_PER_RESTING_ROUND: usize = 100;

/// A consumer's description of itself in a heartbeat.
pub struct Consumer {
    pub group: String,
    pub profile: ConsumerProfile,
    pub subscriptions: Vec<SubscriptionRequest>,
}

/// The library that a client uses, in RocketMQ's words.
#[derive(Clone)]
pub struct ClientLibrary {
    pub language: String,
    pub version: i32,
}

/// What tools show of a consumer, in RocketMQ's words.
#[derive(Clone)]
pub struct ConsumerProfile {
    pub library: ClientLibrary,
    pub consume_type: &'static str,
    pub message_model: &'static str,
    pub consume_from_where: &'static str,
}

impl ConsumerProfile {
    /// Whether the consumer only receives, and pulls nothing.
    pub fn is_popping(&self) -> bool {
        self.consume_type == "CONSUME_POP"
    }
}

pub struct SubscriptionRequest {
    pub topic: String,
    pub expression_type: Option<String>,
    pub expression: String,
    pub version: i64,
}

pub struct Subscription {
    pub expression: String,
    pub version: i64,
    pub is_sql: bool,
    /// The compiled expression, or why it is refused.
    pub filter: Result<Filter>,
}

/// A client in a consumer group, as its last heartbeat described it.
pub struct Member {
    pub peer: Arc<Peer>,
    pub profile: ConsumerProfile,
    /// The member's subscriptions, by topic.
    pub subscriptions: BTreeMap<String, Subscription>,
    heard_at: Duration,
    charge: Charge,
}

/// A consumer group that has members.
pub struct OnlineGroup {
    /// The members, by client id.
    pub members: BTreeMap<String, Member>,
    _charge: Charge,
}

impl OnlineGroup {
    /// About how many bytes the members and their subscriptions take.
    pub fn memory(&self) -> usize {
        self.members.values().map(|member| member.charge.amount()).sum()
    }

    /// The newest subscription that any member has to the topic.
    pub fn subscription(&self, topic: &str) -> Option<&Subscription> {
        self.members
            .values()
            .filter_map(|member| member.subscriptions.get(topic))
            .max_by_key(|subscription| subscription.version)
    }
}

/// What tools show of a producer, as its last heartbeat described it.
#[derive(Clone)]
pub struct ProducerProfile {
    pub client_id: String,
    pub library: ClientLibrary,
    /// When that heartbeat came, in Unix milliseconds.
    pub heard_at: i64,
}

pub struct Producer {
    pub peer: Arc<Peer>,
    /// `None` if the producer has opened a transaction, but has yet to send a heartbeat.
    pub profile: Option<ProducerProfile>,
    caller: Caller,
    charge: Charge,
}

/// The notices of a group whose members have changed lately.
#[derive(Default)]
struct Announcement {
    is_owed: bool,
    resting_rounds: usize,
}

pub struct Members {
    clock: Clock,
    memory: Budget,
    groups: RwLock<HashMap<String, OnlineGroup>>,
    /// By group. This lock may be taken under `groups`.
    announcements: Mutex<HashMap<String, Announcement>>,
    /// By producer group and connection.
    producers: RwLock<HashMap<String, BTreeMap<u64, Producer>>>,
    producer_turn: AtomicUsize,
    /// These have a rate limit of their own, since each is given only once.
    filter_warnings: Warnings,
}

impl Members {
    /// The members may take three quarters of `client_memory`.
    pub fn new(clock: &Clock, client_memory: &Budget) -> Self {
        Self {
            clock: clock.clone(),
            memory: client_memory.part(client_memory.limit() / 4 * 3),
            groups: RwLock::default(),
            announcements: Mutex::default(),
            producers: RwLock::default(),
            producer_turn: AtomicUsize::new(0),
            filter_warnings: Warnings::new(clock),
        }
    }

    /// Enters or renews a member. One that does not grow is renewed even if there is no memory left.
    pub(super) fn join(&self, peer: &Arc<Peer>, client_id: &str, consumer: Consumer) -> Result<()> {
        let no_memory = || BrokerError::busy("there are too many subscriptions (maxBrokerMemory)");
        let mut member = Member {
            charge: self.memory.empty_charge(),
            peer: peer.clone(),
            profile: consumer.profile,
            subscriptions: consumer.subscriptions.into_iter().map(compile).collect(),
            heard_at: self.clock.elapsed(),
        };
        let needed = client_id.len() + memory_for(&member);

        let mut groups = self.groups.write();
        let before = groups
            .get_mut(&consumer.group)
            .and_then(|group| group.members.get_mut(client_id));
        self.warn_of_new_filters(&consumer.group, &member, before.as_deref());
        if let Some(before) = before {
            if !before.charge.try_set(needed) {
                return Err(no_memory());
            }
            if !before.subscriptions.keys().eq(member.subscriptions.keys()) {
                self.owe_announcement(&consumer.group);
            }
            std::mem::swap(&mut member.charge, &mut before.charge);
            *before = member;
            return Ok(());
        }

        member.charge = self.memory.charge(needed).ok_or_else(no_memory)?;
        let group = match groups.entry(consumer.group.clone()) {
            Entry::Occupied(group) => group.into_mut(),
            Entry::Vacant(place) => place.insert(OnlineGroup {
                _charge: self
                    .memory
                    .charge(GROUP_BYTES + consumer.group.len())
                    .ok_or_else(no_memory)?,
                members: BTreeMap::new(),
            }),
        };
        group.members.insert(client_id.to_owned(), member);
        self.owe_announcement(&consumer.group);
        Ok(())
    }

    fn warn_of_new_filters(&self, group: &str, member: &Member, before: Option<&Member>) {
        for (topic, subscription) in &member.subscriptions {
            let expression = &subscription.expression;
            let known = before.and_then(|before| before.subscriptions.get(topic));
            if let Some(warning) = subscription.filter.as_ref().ok().and_then(Filter::warning)
                && known.is_none_or(|known| known.expression != *expression)
            {
                self.filter_warnings.warn(format_args!(
                    "the filter {expression:.200?} of group {group} on topic {topic:?} {warning}"
                ));
            }
        }
    }

    pub fn leave(&self, name: &str, client_id: &str) {
        let mut groups = self.groups.write();
        let Some(group) = groups.get_mut(name) else { return };
        if group.members.remove(client_id).is_some() {
            self.owe_announcement(name);
        }
        if group.members.is_empty() {
            groups.remove(name);
        }
    }

    pub fn disconnect(&self, peer: &Peer) {
        self.remove_members(|member| member.peer.id() == peer.id());
        self.producers.write().retain(|_, producers| {
            producers.remove(&peer.id());
            !producers.is_empty()
        });
    }

    /// Removes the members whose heartbeats have stopped.
    pub(super) fn tidy(&self) {
        let now = self.clock.elapsed();
        self.remove_members(|member| now.saturating_sub(member.heard_at) > MEMBER_EXPIRY);
    }

    fn remove_members(&self, is_gone: impl Fn(&Member) -> bool) {
        self.groups.write().retain(|name, group| {
            let count_before = group.members.len();
            group.members.retain(|_, member| !is_gone(member));
            if group.members.len() < count_before {
                self.owe_announcement(name);
            }
            !group.members.is_empty()
        });
    }

    fn owe_announcement(&self, name: &str) {
        self.announcements.lock().entry(name.to_owned()).or_default().is_owed = true;
    }

    /// Tells the members of each group that has changed, who would otherwise take up to 20 seconds to share its queues
    /// out again. All changes since the last call share one notice, and a large group gets its notices less often.
    pub fn announce_changes(&self) {
        let groups = self.groups.read();
        self.announcements.lock().retain(|name, announcement| {
            if announcement.resting_rounds > 0 {
                announcement.resting_rounds -= 1;
                return true;
            }
            let Some(group) = groups.get(name).filter(|_| announcement.is_owed) else {
                return false;
            };
            announce(name, group);
            announcement.is_owed = false;
            announcement.resting_rounds = group.members.len() / MEMBERS_PER_RESTING_ROUND;
            true
        });
    }

    /// What `look` makes of a group, if the group has members.
    pub fn with_group<T>(&self, name: &str, look: impl FnOnce(&OnlineGroup) -> T) -> Option<T> {
        self.groups.read().get(name).map(look)
    }

    /// Shows `look` each group that has members, with its name.
    pub fn for_each_group(&self, mut look: impl FnMut(&str, &OnlineGroup)) {
        for (name, group) in &*self.groups.read() {
            look(name, group);
        }
    }

    /// About how many bytes all members and producers take.
    pub fn memory(&self) -> usize {
        self.memory.used()
    }

    /// The groups in which some member subscribes to the topic.
    pub(super) fn subscribers(&self, topic: &str) -> Vec<String> {
        let groups = self.groups.read();
        let subscribed = groups.iter().filter(|(_, group)| group.subscription(topic).is_some());
        subscribed.map(|(name, _)| name.clone()).collect()
    }

    /// Notes that `caller` can answer for the transactions of a producer group, if there is memory for that.
    pub(super) fn add_producer(&self, group: &str, caller: &Caller) {
        let Some(peer) = caller.peer() else { return };
        let is_same = |producer: &Producer| producer.caller.key_name() == caller.key_name();
        let has_peer = |producers: &BTreeMap<u64, Producer>| producers.get(&peer.id()).is_some_and(is_same);
        if self.producers.read().get(group).is_some_and(has_peer) {
            return;
        }
        if group.len() > MAX_NAME_LEN {
            return;
        }
        let Some(charge) = self.memory.charge(PRODUCER_BYTES + group.len()) else {
            return;
        };
        let producer = Producer {
            peer: peer.clone(),
            profile: None,
            caller: caller.clone(),
            charge,
        };
        let mut groups = self.producers.write();
        groups.entry(group.to_owned()).or_default().insert(peer.id(), producer);
    }

    /// Like [`Self::add_producer`], for a producer that has described itself.
    pub(super) fn describe_producer(&self, group: &str, caller: &Caller, profile: &ProducerProfile) {
        let Some(peer) = caller.peer() else { return };
        self.add_producer(group, caller);
        let needed = PRODUCER_BYTES + group.len() + profile.client_id.len() + profile.library.language.len();
        let mut groups = self.producers.write();
        if let Some(producer) = groups
            .get_mut(group)
            .and_then(|producers| producers.get_mut(&peer.id()))
            && producer.charge.try_set(needed)
        {
            producer.profile = Some(profile.clone());
        }
    }

    /// Shows `look` each producer, with the name of its group.
    pub fn for_each_producer(&self, mut look: impl FnMut(&str, &Producer)) {
        for (group, producers) in &*self.producers.read() {
            for producer in producers.values() {
                look(group, producer);
            }
        }
    }

    /// The connection of the producer whose heartbeats have this client id.
    pub fn find_producer(&self, client_id: &str) -> Option<Arc<Peer>> {
        let groups = self.producers.read();
        let has_id = |profile: &ProducerProfile| profile.client_id == client_id;
        let producers = groups.values().flat_map(BTreeMap::values);
        let candidates = producers.filter(|producer| producer.profile.as_ref().is_some_and(has_id));
        // A client id belongs to the key of its oldest connection, so that no other key gets its replies.
        let first = candidates.clone().min_by_key(|producer| producer.peer.id())?;
        let own = candidates.filter(|producer| producer.caller.key_name() == first.caller.key_name());
        // A client that has reconnected may still have its old connection here.
        let newest = own.max_by_key(|producer| producer.peer.id())?;
        Some(newest.peer.clone())
    }

    pub fn remove_producer(&self, group: &str, peer: &Peer) {
        let mut groups = self.producers.write();
        let Some(producers) = groups.get_mut(group) else { return };
        producers.remove(&peer.id());
        if producers.is_empty() {
            groups.remove(group);
        }
    }

    /// What `describe` makes of the name of each producer group that has a producer connected.
    pub(super) fn producer_groups<T>(&self, describe: impl Fn(&str) -> T) -> Vec<T> {
        self.producers.read().keys().map(|name| describe(name)).collect()
    }

    /// One of the producers of a group that may send to `topic`. They take turns.
    pub(super) fn next_producer(&self, group: &str, topic: &str) -> Option<Arc<Peer>> {
        let groups = self.producers.read();
        let may_send = |producer: &&Producer| producer.caller.may(Action::Send { topic });
        let producers: Vec<&Producer> = groups.get(group)?.values().filter(may_send).collect();
        let turn = self.producer_turn.fetch_add(1, Relaxed);
        Some(producers[turn.checked_rem(producers.len())?].peer.clone())
    }
}

/// Sends one notice to each connection that has a member of the group.
fn announce(name: &str, group: &OnlineGroup) {
    let mut notified = HashSet::new();
    for member in group.members.values() {
        if notified.insert(member.peer.id()) {
            member.peer.notify(Notice::MembersChanged { group: name });
        }
    }
}

/// Refuses a name that no client would choose, without repeating it. `what` says what it names.
pub fn check_name_len(what: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_LEN {
        return Err(BrokerError::invalid_request(format!(
            "{what} has at most {MAX_NAME_LEN} bytes"
        )));
    }
    Ok(())
}

fn memory_for(member: &Member) -> usize {
    let bytes_of = |(topic, subscription): (&String, &Subscription)| {
        let filter_bytes = subscription
            .filter
            .as_ref()
            .map_or(REFUSAL_BYTES, |filter| filter.memory);
        SUBSCRIPTION_BYTES + topic.len() + subscription.expression.len() + filter_bytes
    };
    let subscription_bytes: usize = member.subscriptions.iter().map(bytes_of).sum();
    MEMBER_BYTES + member.profile.library.language.len() + subscription_bytes
}

/// Returns the topic, and the subscription to it.
fn compile(request: SubscriptionRequest) -> (String, Subscription) {
    let expression = Expression::new(request.expression_type.as_deref(), &request.expression);
    let is_too_long = request.expression.len() > MAX_EXPRESSION_LEN;
    let subscription = Subscription {
        is_sql: matches!(expression, Expression::Sql92(_)),
        filter: expression.compile(),
        expression: if is_too_long { String::new() } else { request.expression },
        version: request.version,
    };
    (request.topic, subscription)
}
