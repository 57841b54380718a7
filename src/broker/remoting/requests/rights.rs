//! The rights that a request needs, where its header names what it is about.

use crate::broker::core::acl::{Action, Caller};
use crate::broker::remoting::wire::{Refusal, Request};

/// Every request that is served has one of these. The text of a variant is the name of the field that has a group.
#[derive(Clone, Copy)]
pub enum Need {
    /// Only the body or a stored record says what the request is about, or the request changes something.
    /// The handler then has the core check the caller.
    CheckedLater,
    /// The request tells its caller nothing but the broker's name and address.
    AnyKey,
    Topic,
    Messages,
    Group(&'static str),
    TopicAndGroup(&'static str),
    Cluster,
    AllTopics,
    AllGroups,
    ChangeCluster,
    Admin,
}

impl Need {
    pub fn check(self, caller: &Caller, request: &Request<'_>) -> Result<(), Refusal> {
        // A request that lacks the field gets its handler's refusal, if it gets past the rules.
        let field = |name| request.field(name).unwrap_or_default();
        let action = match self {
            Self::CheckedLater | Self::AnyKey => return Ok(()),
            Self::Topic => Action::InspectTopic { topic: field("topic") },
            Self::Messages => Action::ReadMessages { topic: field("topic") },
            Self::Group(name) => Action::InspectGroup { group: field(name) },
            Self::TopicAndGroup(name) => {
                Self::Topic.check(caller, request)?;
                Action::InspectGroup { group: field(name) }
            }
            Self::Cluster => Action::InspectCluster,
            Self::AllTopics => Action::ListTopics,
            Self::AllGroups => Action::ListGroups,
            Self::ChangeCluster => Action::ChangeCluster,
            Self::Admin => Action::ActAsAdmin,
        };
        Ok(caller.authorize(action)?)
    }
}
