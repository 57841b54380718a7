//! Why the broker refuses a call, or cannot start.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::Error;

pub(crate) type Result<T, E = BrokerError> = std::result::Result<T, E>;

/// An error repeats no more of a caller's name for a topic or a group than this many characters.
const MAX_ECHOED_CHARS: usize = 300;

/// Why a call to the broker failed.
///
/// Match on variants: fields that are text are for people, and their wording may change.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BrokerError {
    /// The store refused the call, or failed.
    #[error(transparent)]
    Store(#[from] Error),

    /// A setting is invalid, contradicts another, or would leave the broker open to strangers.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidConfig {
        /// The setting, and what is wrong with it.
        reason: String,
    },

    /// The broker cannot listen on an address.
    #[error("cannot listen on {address} for {purpose}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address that the configuration names.
        address: SocketAddr,
        /// What the broker was to serve there.
        purpose: &'static str,
        /// The operating system's error.
        cause: Arc<io::Error>,
    },

    /// The broker is a replica, or has yet to be elected.
    #[error("this broker is not the master")]
    #[non_exhaustive]
    NotMaster,

    /// The broker is in Controller mode, and is neither a master nor a replica yet.
    #[error("the Controller has yet to give this broker a role")]
    NoRole,

    /// A limit on what the broker keeps is reached. Nothing was changed.
    #[error("the broker is busy: {reason}; try again later")]
    #[non_exhaustive]
    Busy {
        /// The limit, with its setting if it has one.
        reason: &'static str,
    },

    /// The disk is nearly full, and the broker needs the rest to deliver the messages that wait. This passes once
    /// retention has deleted a log file.
    #[error("the disk is nearly full, and its last room is kept for the messages that are held")]
    #[non_exhaustive]
    NoRoom,

    /// The topic does not exist, and use does not create it.
    #[error("topic {topic:?} does not exist{}", reason.as_ref().map(|reason| format!(", and {reason}")).unwrap_or_default())]
    #[non_exhaustive]
    UnknownTopic {
        /// The name that was given.
        topic: String,
        /// Why the topic is not created, if the call would otherwise create it.
        reason: Option<String>,
    },

    /// The topic has no such queue.
    #[error("topic {topic:?} has {queue_count} queues, so no queue {queue_id}")]
    #[non_exhaustive]
    UnknownQueue {
        /// The topic that was given.
        topic: String,
        /// The queue that was given.
        queue_id: u32,
        /// How many queues the topic has.
        queue_count: u32,
    },

    /// No topic or group can have the name that was given.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidName {
        /// The rule that the name breaks.
        reason: String,
    },

    /// The consumer group does not exist, and use does not create it.
    #[error("group {group:?} does not exist, and {reason}")]
    #[non_exhaustive]
    UnknownGroup {
        /// The name that was given.
        group: String,
        /// Why the group is not created.
        reason: &'static str,
    },

    /// The caller, or the settings of the topic or the group, do not allow the call.
    #[error("{reason}")]
    #[non_exhaustive]
    Denied {
        /// The rule that forbids the call.
        reason: String,
    },

    /// A message breaks a rule of the broker. Nothing was stored.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidMessage {
        /// The rule, and the value that breaks it.
        reason: String,
    },

    /// A call other than a send makes no sense. Nothing was changed.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidRequest {
        /// The rule, and the value that breaks it.
        reason: String,
    },

    /// A subscription's filter cannot be served.
    #[error("{reason}")]
    #[non_exhaustive]
    #[doc(hidden)]
    InvalidFilter {
        /// What is wrong with the filter.
        reason: String,
    },

    /// A pull relies on an SQL92 filter that its group's heartbeats have yet to bring.
    #[error("the group's SQL92 filter is unknown until the consumer's next heartbeat")]
    #[doc(hidden)]
    UnknownSubscription,

    /// A timed message cannot be recalled: its handle is wrong, or its time has come.
    #[error("the message cannot be recalled: {reason}")]
    #[non_exhaustive]
    #[doc(hidden)]
    CannotRecall {
        /// What is wrong with the handle.
        reason: &'static str,
    },

    /// The call needs a feature of RocketMQ that this broker lacks.
    #[error("mqstore does not serve {feature}")]
    #[non_exhaustive]
    Unsupported {
        /// The feature's name.
        feature: String,
    },

    /// The receipt handle is out of date: its message has been delivered again, or is no longer in flight.
    #[error("the receipt handle is out of date: its message has been delivered again, or is no longer in flight")]
    StaleHandle,

    /// The change is in the log, but the disk or the replicas did not confirm it in time.
    #[error("the change is stored, but was not confirmed in time")]
    NotConfirmed,

    /// The broker has been shut down.
    #[error("the broker has stopped")]
    Stopped,

    /// One of the broker's threads or tasks has died or could not start, which is final. From
    /// [`Broker::check_health`](crate::broker::Broker::check_health), it is any fault, and most of those pass.
    #[error("{reason}")]
    #[non_exhaustive]
    Failed {
        /// What failed, and why.
        reason: String,
    },
}

impl BrokerError {
    pub(crate) fn invalid_config(reason: impl Into<String>) -> Self {
        Self::InvalidConfig { reason: reason.into() }
    }

    pub(crate) fn busy(reason: &'static str) -> Self {
        Self::Busy { reason }
    }

    pub(crate) fn unknown_topic(topic: &str, reason: Option<&str>) -> Self {
        Self::UnknownTopic {
            topic: shortened(topic),
            reason: reason.map(str::to_owned),
        }
    }

    pub(crate) fn unknown_queue(topic: &str, queue_id: u32, queue_count: u32) -> Self {
        Self::UnknownQueue {
            topic: shortened(topic),
            queue_id,
            queue_count,
        }
    }

    pub(crate) fn invalid_name(reason: impl Into<String>) -> Self {
        Self::InvalidName { reason: reason.into() }
    }

    pub(crate) fn unknown_group(group: &str, reason: &'static str) -> Self {
        Self::UnknownGroup {
            group: shortened(group),
            reason,
        }
    }

    pub(crate) fn denied(reason: impl Into<String>) -> Self {
        Self::Denied { reason: reason.into() }
    }

    pub(crate) fn invalid_message(reason: impl Into<String>) -> Self {
        Self::InvalidMessage { reason: reason.into() }
    }

    pub(crate) fn invalid_request(reason: impl Into<String>) -> Self {
        Self::InvalidRequest { reason: reason.into() }
    }

    pub(crate) fn unsupported(feature: impl Into<String>) -> Self {
        Self::Unsupported {
            feature: feature.into(),
        }
    }

    pub(crate) fn failed(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into() }
    }

    /// Whether the error only says that the broker is changing its role, which needs no warning.
    pub(crate) fn is_role_change(&self) -> bool {
        matches!(
            self,
            Self::NotMaster | Self::Stopped | Self::Store(Error::CatchingUp | Error::NotMaster { .. })
        )
    }
}

fn shortened(name: &str) -> String {
    name.chars().take(MAX_ECHOED_CHARS).collect()
}
