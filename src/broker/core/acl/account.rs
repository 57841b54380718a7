//! One access key or stored user, with its secrets and its rights as they are now.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::Caller;
use super::rules::{Effect, Resource, Right, Rule, decide};
use crate::broker::core::error::BrokerError;
use crate::broker::core::event_log::EventLog;

const NEEDS_ADMIN: &str = "this request needs an admin's access key";

/// A secret, which no `Debug` output shows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The default grant, which a deleted or disabled account has, allows nothing.
#[derive(Default)]
pub(super) struct Grant {
    /// There are two during a rotation.
    pub secrets: Vec<Secret>,
    pub is_admin: bool,
    /// Whether the account may send, consume and look where no rule decides.
    pub has_basic_rights: bool,
    pub rules: Vec<Rule>,
}

/// A waiting pull keeps its account, so a change of the grant reaches it.
pub struct Account {
    pub(super) name: String,
    pub(super) cluster: Arc<str>,
    pub(super) events: Arc<EventLog>,
    pub(super) grant: RwLock<Grant>,
}

impl Account {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether `is_right` holds for any of the account's secrets.
    pub fn has_secret_that(&self, is_right: impl Fn(&[u8]) -> bool) -> bool {
        let grant = self.grant.read();
        grant.secrets.iter().any(|secret| is_right(secret.0.as_bytes()))
    }

    pub fn has_secret(&self, given: &Secret) -> bool {
        self.has_secret_that(|secret| secret.ct_eq(given.0.as_bytes()).into())
    }

    pub(super) fn cluster(&self) -> Resource<'_> {
        Resource::Cluster(&self.cluster)
    }

    /// Checks for one of `rights`. The error of this and the next three methods says what the account lacks.
    pub(super) fn check(&self, resource: Resource<'_>, rights: &[Right], source: Option<IpAddr>) -> Result<(), String> {
        let grant = self.grant.read();
        let is_to_change = rights[0].is_to_change();
        let is_allowed = match decide(&grant.rules, resource, rights, source) {
            _ if grant.is_admin => true,
            Some(effect) => effect == Effect::Allow,
            None => grant.has_basic_rights && !is_to_change,
        };
        if is_allowed {
            Ok(())
        } else if is_to_change {
            Err(format!("{NEEDS_ADMIN}, or the right {} on {resource}", rights[0]))
        } else {
            Err(format!("this request needs the right {} on {resource}", rights[0]))
        }
    }

    /// Like [`Self::check`], for a topic with copies from other topics. Basic rights count only if no topic is closed.
    pub(super) fn check_copies(&self, topic: &str, rights: &[Right], source: Option<IpAddr>) -> Result<(), String> {
        let resource = Resource::Topic(topic);
        self.check(resource, rights, source)?;
        let has_rule = decide(&self.grant.read().rules, resource, rights, source).is_some();
        if has_rule || self.check_unrestricted(topic).is_ok() {
            return Ok(());
        }
        Err(format!(
            "this request needs a rule for {resource}, which has the messages of other topics"
        ))
    }

    /// Checks that no topic is closed to the account, which wants to read the broker's own `topic`.
    pub(super) fn check_unrestricted(&self, topic: &str) -> Result<(), String> {
        let grant = self.grant.read();
        let has_no_denial = grant.rules.iter().all(|rule| rule.decision == Effect::Allow);
        if grant.is_admin || (grant.has_basic_rights && has_no_denial) {
            return Ok(());
        }
        Err(format!(
            "{NEEDS_ADMIN}, since {topic:.255} has the messages of other topics"
        ))
    }

    pub(super) fn check_admin(&self) -> Result<(), String> {
        if self.grant.read().is_admin {
            Ok(())
        } else {
            Err(NEEDS_ADMIN.to_owned())
        }
    }

    pub(super) fn may_change_something(&self) -> bool {
        let grant = self.grant.read();
        let allowing = grant.rules.iter().filter(|rule| rule.decision == Effect::Allow);
        grant.is_admin
            || allowing
                .flat_map(|rule| &rule.actions)
                .any(|right| right.is_to_change())
    }

    #[cold]
    pub(super) fn refuse(&self, caller: &Caller, lack: &str) -> BrokerError {
        self.events.refusal(format_args!("refused {caller}: {lack}"));
        BrokerError::denied(format!("key {:?} is refused: {lack}", self.name))
    }
}
