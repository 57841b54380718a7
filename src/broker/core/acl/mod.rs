//! Who is calling, and what that caller may do. Each protocol checks its own form of signature.

mod account;
mod accounts;
mod file;
pub mod rules;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

pub use account::{Account, Secret};
pub use accounts::{AccessKey, AccountSummary, Accounts, ImportedUser, Keys, UserChange};
pub use file::{PRIVATE_DIR, User, has_users, private_dir};

use super::error::{BrokerError, Result};
use super::names;
use super::peer::Peer;
use super::settings::READ;
use crate::Record;
use rules::{Resource, Right};

/// What a call is about to do.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    Send {
        topic: &'a str,
    },
    Pull {
        group: &'a str,
        topic: &'a str,
    },
    CommitOffset {
        group: &'a str,
        topic: &'a str,
    },
    /// To receive messages, or to acknowledge or return them.
    Receive {
        group: &'a str,
        topic: &'a str,
    },
    /// To be a member of a group, or to lock its queues.
    JoinGroup {
        group: &'a str,
    },
    /// To look messages up, for no group.
    ReadMessages {
        topic: &'a str,
    },
    /// To see a topic's route, settings and offsets.
    InspectTopic {
        topic: &'a str,
    },
    /// To see a group's members, settings and offsets.
    InspectGroup {
        group: &'a str,
    },
    /// To see the broker's settings and statistics.
    InspectCluster,
    ListTopics,
    ListGroups,
    ResetOffsets {
        group: &'a str,
        topic: &'a str,
    },
    ChangeTopic {
        topic: &'a str,
    },
    /// To delete a topic, or some of its messages.
    DeleteTopic {
        topic: &'a str,
    },
    ChangeGroup {
        group: &'a str,
    },
    DeleteGroup {
        group: &'a str,
    },
    /// To change the broker's settings, or to have it clean up.
    ChangeCluster,
    /// To do what no rule can allow: to manage users and rules, or to have the broker call a consumer.
    ActAsAdmin,
}

impl<'a> Action<'a> {
    /// To read a record that was named by its log offset.
    pub fn read_record(record: &Record<'a>) -> Self {
        Self::ReadMessages {
            topic: names::real_topic(record),
        }
    }

    /// To consume such a record for a group.
    pub fn consume_record(group: &'a str, record: &Record<'a>) -> Self {
        Self::Pull {
            group,
            topic: names::real_topic(record),
        }
    }

    /// Fails if the action would disturb the broker's own topics or groups, whoever asks for it.
    #[inline]
    fn check_names(self) -> Result<()> {
        match self {
            Self::Send { topic } | Self::ChangeTopic { topic } | Self::DeleteTopic { topic } => check_topic(topic),
            Self::CommitOffset { group, .. } | Self::DeleteGroup { group } => check_group(group),
            // Undecided transactions are set aside so that someone can consume them.
            Self::Receive { group, topic } if topic == names::CHECK_MAX_TIME_TOPIC => check_group(group),
            Self::Receive { group, topic } | Self::ResetOffsets { group, topic } => {
                check_group(group).and(check_topic(topic))
            }
            _ => Ok(()),
        }
    }
}

/// Someone whose identity a protocol has established.
#[derive(Clone)]
pub struct Caller {
    /// The key that has signed the call. A caller without one may do anything.
    account: Option<Arc<Account>>,
    origin: Origin,
    peer: Option<Arc<Peer>>,
}

#[derive(Clone, Copy)]
enum Origin {
    Application,
    Owner,
    Network(SocketAddr),
}

impl Caller {
    /// The application that embeds the broker.
    pub const APPLICATION: Self = Self::local(Origin::Application);
    /// A command that the store's owner has run.
    pub const OWNER: Self = Self::local(Origin::Owner);

    const fn local(origin: Origin) -> Self {
        Self {
            account: None,
            origin,
            peer: None,
        }
    }

    /// A caller on the network. It has no account if the broker has no access keys.
    #[inline]
    pub fn remote(address: SocketAddr, account: Option<Arc<Account>>) -> Self {
        Self {
            account,
            origin: Origin::Network(address),
            peer: None,
        }
    }

    /// A caller on the network that the broker can send notices.
    #[inline]
    pub fn client(peer: Arc<Peer>, account: Option<Arc<Account>>) -> Self {
        Self::remote(peer.address(), account).with_peer(peer)
    }

    #[inline]
    pub fn with_peer(mut self, peer: Arc<Peer>) -> Self {
        self.peer = Some(peer);
        self
    }

    /// The caller's connection, if it is a client.
    pub fn peer(&self) -> Option<&Arc<Peer>> {
        self.peer.as_ref()
    }

    /// The name of the key that has signed the call.
    pub fn key_name(&self) -> Option<&str> {
        Some(self.account.as_ref()?.name())
    }

    fn is_anonymous_from_afar(&self) -> bool {
        let is_afar = matches!(self.origin, Origin::Network(address) if !address.ip().to_canonical().is_loopback());
        is_afar && self.account.is_none()
    }

    /// Fails, and logs that, unless the caller may do this now. A change of the rules counts at once.
    #[inline]
    pub fn authorize(&self, action: Action<'_>) -> Result<()> {
        if let Some(account) = &self.account
            && let Err(lack) = self.check_rights(account, action)
        {
            return Err(account.refuse(self, &lack));
        }
        action.check_names()
    }

    /// Whether the caller has the rights for this. A caller that lacks them has done nothing wrong, so nothing is logged.
    pub fn may(&self, action: Action<'_>) -> bool {
        let has_rights = |account: &Arc<Account>| self.check_rights(account, action).is_ok();
        self.account.as_ref().is_none_or(has_rights)
    }

    /// Fails if the caller may change nothing at all.
    pub fn require_some_right_to_change(&self) -> Result<()> {
        match &self.account {
            Some(account) if !account.may_change_something() => self.authorize(Action::ActAsAdmin),
            _ => Ok(()),
        }
    }

    /// The error says what the account lacks.
    fn check_rights(&self, account: &Account, action: Action<'_>) -> Result<(), String> {
        use Right::{Create, Delete, Get, List, Pub, Sub, Update};
        let source = match self.origin {
            Origin::Network(address) => Some(address.ip().to_canonical()),
            Origin::Application | Origin::Owner => None,
        };
        let need = |resource: Resource<'_>, rights: &[Right]| account.check(resource, rights, source);
        let read = |topic: &str, rights: &[Right]| {
            if topic == names::CHECK_MAX_TIME_TOPIC || topic.starts_with(names::DEAD_LETTER_PREFIX) {
                return account.check_copies(topic, rights, source);
            }
            // The broker's own topics have the messages of every other topic.
            if names::is_internal_topic(topic) {
                return account.check_unrestricted(topic);
            }
            need(Resource::of_topic(topic), rights)
        };
        match action {
            Action::Send { topic } => match Resource::of_topic(topic) {
                group @ Resource::Group(_) => need(group, &[Sub]),
                topic => need(topic, &[Pub]),
            },
            Action::Pull { group, topic }
            | Action::Receive { group, topic }
            | Action::CommitOffset { group, topic } => {
                need(Resource::Group(group), &[Sub]).and_then(|()| read(topic, &[Sub]))
            }
            Action::JoinGroup { group } => need(Resource::Group(group), &[Sub]),
            Action::ReadMessages { topic } => read(topic, &[Sub, Get]),
            Action::InspectTopic { topic } => {
                let has = |right| need(Resource::of_topic(topic), &[right]);
                has(Pub).or_else(|_| has(Sub)).or_else(|_| has(Get))
            }
            Action::InspectGroup { group } => {
                let has = |right| need(Resource::Group(group), &[right]);
                has(Sub).or_else(|_| has(Get))
            }
            Action::InspectCluster => need(account.cluster(), &[Get, List]),
            Action::ListTopics => need(Resource::Topic(""), &[List]),
            Action::ListGroups => need(Resource::Group(""), &[List]),
            Action::ResetOffsets { group, topic } => {
                need(Resource::Group(group), &[Update]).and_then(|()| need(Resource::of_topic(topic), &[Update]))
            }
            Action::ChangeTopic { topic } => need(Resource::of_topic(topic), &[Create, Update]),
            Action::DeleteTopic { topic } => need(Resource::of_topic(topic), &[Delete]),
            Action::ChangeGroup { group } => need(Resource::Group(group), &[Create, Update]),
            Action::DeleteGroup { group } => need(Resource::Group(group), &[Delete]),
            Action::ChangeCluster => need(account.cluster(), &[Update]),
            Action::ActAsAdmin => account.check_admin(),
        }
    }

    /// Fails if the caller is a client, and `broker_permission` lacks the `perm` bit that is `needed`.
    pub(super) fn require_broker_permission(&self, broker_permission: u8, needed: u8) -> Result<()> {
        if self.peer.is_none() || broker_permission & needed != 0 {
            return Ok(());
        }
        let action = if needed == READ { "read from" } else { "written to" };
        Err(BrokerError::denied(format!(
            "this broker cannot be {action} (brokerPermission)"
        )))
    }
}

/// The caller's name in the log.
impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.origin, self.key_name()) {
            (Origin::Application, _) => f.write_str("the application"),
            (Origin::Owner, _) => f.write_str("the store's owner"),
            (Origin::Network(address), Some(name)) => write!(f, "key {name:?} at {address}"),
            (Origin::Network(address), None) => write!(f, "a client at {address}"),
        }
    }
}

#[inline]
fn check_topic(topic: &str) -> Result<()> {
    if names::is_internal_topic(topic) {
        return Err(BrokerError::denied(format!("topic {topic:?} is the broker's own")));
    }
    Ok(())
}

fn check_group(group: &str) -> Result<()> {
    if names::is_internal_group(group) {
        return Err(BrokerError::denied(format!("group {group} is the broker's own")));
    }
    Ok(())
}
