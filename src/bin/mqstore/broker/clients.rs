//! Who is connected, in which groups, and what each subscribes to.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use mqstore::TagFilter;
use parking_lot::RwLock;
use tokio::sync::mpsc;

use super::budget::{Budget, Charge};
use super::counts::Meter;
use super::identity::Address;
use super::wire::Frame;
use super::wire::codes::request;

/// A member whose heartbeats stop for this long has left.
const MEMBER_EXPIRY: Duration = Duration::from_secs(120);
const MOST_UNREAD: usize = 64 << 20;

/// One connection, as the rest of the broker knows it.
pub struct Peer {
    id: u64,
    pub address: SocketAddr,
    /// Ours, as it sees it.
    pub broker: Address,
    /// For its replies that are made, and wait for their turn.
    pub unread: Budget,
    notices: mpsc::Sender<Notice>,
}

/// A one-way request to a client.
pub struct Notice {
    pub frame: Frame,
    _charge: Option<Charge>,
}

impl Peer {
    pub fn new(address: SocketAddr, broker: Address, notices: mpsc::Sender<Notice>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            address,
            broker,
            unread: Budget::new(MOST_UNREAD),
            notices,
        }
    }

    /// Returns false if the client has left, or has too many unread.
    pub fn notify(&self, frame: Frame, charge: Option<Charge>) -> bool {
        self.notices.try_send(Notice { frame, _charge: charge }).is_ok()
    }
}

#[derive(Clone)]
pub struct Subscription {
    pub expression: String,
    pub version: i64,
    /// Absent if the expression is not a list of tags.
    pub filter: Option<TagFilter>,
}

/// A client in a consumer group, as its last heartbeat described it.
pub struct Member {
    pub peer: Arc<Peer>,
    pub language: String,
    pub version: i32,
    /// `consumeType`, `messageModel` and `consumeFromWhere`.
    pub manner: [&'static str; 3],
    pub subscriptions: BTreeMap<String, Subscription>,
    pub heard: Instant,
    pub _charge: Charge,
}

#[derive(Default)]
pub struct ConsumerGroup {
    /// By client id.
    pub members: BTreeMap<String, Member>,
    pub delivered: Arc<Meter>,
}

/// By connection.
type Producers = BTreeMap<u64, (Arc<Peer>, Charge)>;

#[derive(Default)]
pub struct Clients {
    consumers: RwLock<HashMap<String, ConsumerGroup>>,
    producers: RwLock<HashMap<String, Producers>>,
    turn: AtomicU64,
}

impl Clients {
    pub fn join(&self, name: &str, client_id: &str, member: Member) {
        let mut consumers = self.consumers.write();
        let group = consumers.entry(name.to_owned()).or_default();
        let is_same = |before: &Member| before.subscriptions.keys().eq(member.subscriptions.keys());
        let is_news = !group.members.get(client_id).is_some_and(is_same);
        group.members.insert(client_id.to_owned(), member);
        if is_news {
            group.announce_change(name);
        }
    }

    pub fn leave(&self, name: &str, client_id: &str) {
        self.drop_members(|group, id, _| (group, id) == (name, client_id));
    }

    pub fn disconnect(&self, peer: &Peer) {
        self.drop_members(|_, _, member| member.peer.id == peer.id);
        self.drop_producer(peer, |_| true);
    }

    pub fn tidy(&self) {
        self.drop_members(|_, _, member| member.heard.elapsed() > MEMBER_EXPIRY);
        self.consumers
            .read()
            .values()
            .for_each(|group| _ = group.delivered.rate());
    }

    fn drop_members(&self, is_gone: impl Fn(&str, &str, &Member) -> bool) {
        self.consumers.write().retain(|name, group| {
            let before = group.members.len();
            group.members.retain(|id, member| !is_gone(name, id, member));
            if group.members.len() < before {
                group.announce_change(name);
            }
            !group.members.is_empty()
        });
    }

    /// What `look` makes of a group that has members.
    pub fn with_group<T>(&self, name: &str, look: impl FnOnce(&ConsumerGroup) -> T) -> Option<T> {
        self.consumers.read().get(name).map(look)
    }

    pub fn subscribers(&self, topic: &str) -> Vec<String> {
        let subscribes =
            |group: &ConsumerGroup| group.members.values().any(|one| one.subscriptions.contains_key(topic));
        self.consumers
            .read()
            .iter()
            .filter(|(_, group)| subscribes(group))
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Notes that `peer` can answer for the group's transactions, if `charge` finds room for that.
    pub fn add_producer(&self, group: &str, peer: &Arc<Peer>, charge: impl FnOnce() -> Option<Charge>) {
        let is_known = self
            .producers
            .read()
            .get(group)
            .is_some_and(|producers| producers.contains_key(&peer.id));
        if !is_known && let Some(charge) = charge() {
            self.producers
                .write()
                .entry(group.to_owned())
                .or_default()
                .insert(peer.id, (peer.clone(), charge));
        }
    }

    pub fn drop_producer(&self, peer: &Peer, is_left: impl Fn(&str) -> bool) {
        self.producers.write().retain(|group, producers| {
            if is_left(group) {
                producers.remove(&peer.id);
            }
            !producers.is_empty()
        });
    }

    /// The group's producers take turns.
    pub fn some_producer(&self, group: &str) -> Option<Arc<Peer>> {
        let producers = self.producers.read();
        let producers = producers.get(group)?;
        producers
            .values()
            .nth(self.turn.fetch_add(1, Relaxed) as usize % producers.len())
            .map(|(peer, _)| peer.clone())
    }
}

impl ConsumerGroup {
    /// The newest that any member has for the topic.
    pub fn subscription(&self, topic: &str) -> Option<&Subscription> {
        self.members
            .values()
            .filter_map(|member| member.subscriptions.get(topic))
            .max_by_key(|found| found.version)
    }

    /// Without this, members would take up to 20 seconds to share the queues out again.
    fn announce_change(&self, name: &str) {
        for member in self.members.values() {
            member
                .peer
                .notify(Frame::new(request::GROUP_CHANGED).with("consumerGroup", name), None);
        }
    }
}
