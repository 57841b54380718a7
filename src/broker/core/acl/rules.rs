//! The rules of RocketMQ's ACL 2.0, and which of them decides a call.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::broker::core::names::RETRY_PREFIX;

const MAX_NAME_LEN: usize = 255;

/// RocketMQ's `Action`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize, Deserialize)]
#[strum(ascii_case_insensitive)]
pub enum Right {
    Pub,
    Sub,
    Create,
    Update,
    Delete,
    Get,
    List,
    All,
}

impl Right {
    pub(super) fn is_to_change(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Delete | Self::All)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, Serialize, Deserialize)]
#[strum(ascii_case_insensitive)]
pub enum Effect {
    Allow,
    Deny,
}

/// A `Default` rule counts only where no `Custom` one matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, Serialize, Deserialize)]
#[strum(ascii_case_insensitive)]
pub enum Policy {
    Default,
    Custom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(ascii_case_insensitive)]
enum Kind {
    Cluster,
    /// A rule may name a namespace, but as in RocketMQ no call is checked against one.
    Namespace,
    Topic,
    Group,
}

/// What a call is about. The empty name stands for all topics, or all groups.
#[derive(Clone, Copy)]
pub(super) enum Resource<'a> {
    Cluster(&'a str),
    Topic(&'a str),
    Group(&'a str),
}

impl<'a> Resource<'a> {
    /// A retry topic counts as its group.
    pub fn of_topic(name: &'a str) -> Self {
        name.strip_prefix(RETRY_PREFIX).map_or(Self::Topic(name), Self::Group)
    }

    fn kind(self) -> Kind {
        match self {
            Self::Cluster(_) => Kind::Cluster,
            Self::Topic(_) => Kind::Topic,
            Self::Group(_) => Kind::Group,
        }
    }

    fn name(self) -> &'a str {
        let (Self::Cluster(name) | Self::Topic(name) | Self::Group(name)) = self;
        name
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.name().is_empty() { "*" } else { self.name() };
        write!(f, "{}:{name:.MAX_NAME_LEN$}", self.kind())
    }
}

/// The resources that a rule is about: `*`, `Topic:*`, `Topic:prefix*` or `Topic:name`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    /// `None` stands for every kind.
    kind: Option<Kind>,
    name: String,
    is_prefix: bool,
}

impl Pattern {
    fn matches(&self, resource: Resource<'_>) -> bool {
        let has_name = if self.is_prefix {
            resource.name().starts_with(&self.name)
        } else {
            resource.name() == self.name
        };
        has_name && self.kind.is_none_or(|kind| kind == resource.kind())
    }

    /// An exact name outranks any prefix, a longer prefix a shorter one, and every prefix `*`.
    fn rank(&self) -> usize {
        match self.kind {
            None => 0,
            Some(_) if self.is_prefix => 1 + self.name.len(),
            Some(_) => usize::MAX,
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = || format!("{text:.80?} is no resource, such as Topic:orders, Group:billing-*, Cluster:* or *");
        let (kind, name) = match text.split_once(':') {
            Some((kind, name)) => (Some(kind.parse().map_err(|_| expected())?), name),
            None if text == "*" => (None, text),
            None => return Err(expected()),
        };
        let prefix = name.strip_suffix('*');
        let is_plain = |c: char| c.is_ascii_graphic() && !matches!(c, '*' | ',');
        if !(1..=MAX_NAME_LEN).contains(&name.len()) || !prefix.unwrap_or(name).chars().all(is_plain) {
            return Err(expected());
        }
        Ok(Self {
            kind,
            name: prefix.unwrap_or(name).to_owned(),
            is_prefix: prefix.is_some(),
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(kind) = self.kind {
            write!(f, "{kind}:")?;
        }
        write!(f, "{}{}", self.name, if self.is_prefix { "*" } else { "" })
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

/// Parses an IP address, or a block of them such as `10.0.0.0/8`.
pub fn parse_source(text: &str) -> Result<IpNet, String> {
    let block = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    block.map_err(|_| format!("{text:.80?} is no IP address, and no block such as 10.0.0.0/8"))
}

/// RocketMQ's `PolicyEntry`. A user has at most one rule for each resource in each policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub resource: Pattern,
    pub actions: Vec<Right>,
    /// The rule counts only for calls from these addresses. Without any, it counts for all.
    #[serde(default)]
    pub source_ips: Vec<IpNet>,
    pub decision: Effect,
    pub policy: Policy,
}

impl Rule {
    pub fn is_for(&self, policy: Policy, resource: &Pattern) -> bool {
        self.policy == policy && self.resource == *resource
    }

    fn matches(&self, resource: Resource<'_>, rights: &[Right], source: Option<IpAddr>) -> bool {
        let has_right = |right: &Right| *right == Right::All || rights.contains(right);
        let has_source = |block: &IpNet| source.is_some_and(|source| block.contains(&source));
        self.resource.matches(resource)
            && self.actions.iter().any(has_right)
            && (self.source_ips.is_empty() || self.source_ips.iter().any(has_source))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let actions: Vec<String> = self.actions.iter().map(Right::to_string).collect();
        write!(f, "{} {} on {}", self.decision, actions.join(","), self.resource)?;
        if !self.source_ips.is_empty() {
            let blocks: Vec<String> = self.source_ips.iter().map(IpNet::to_string).collect();
            write!(f, " from {}", blocks.join(","))?;
        }
        if self.policy == Policy::Default {
            f.write_str(" by default")?;
        }
        Ok(())
    }
}

/// What the most specific of the rules that are about any of `rights` says, if there is one.
pub(super) fn decide(
    rules: &[Rule],
    resource: Resource<'_>,
    rights: &[Right],
    source: Option<IpAddr>,
) -> Option<Effect> {
    let matching = rules.iter().filter(|rule| rule.matches(resource, rights, source));
    let deciding = matching.max_by_key(|rule| (rule.policy, rule.resource.rank(), rule.decision == Effect::Deny))?;
    Some(deciding.decision)
}

#[cfg(test)]
mod tests {
    use super::Effect::{Allow, Deny};
    use super::*;

    fn rule(decision: Effect, right: Right, resource: &str) -> Rule {
        Rule {
            resource: resource.parse().unwrap(),
            actions: vec![right],
            source_ips: Vec::new(),
            decision,
            policy: Policy::Custom,
        }
    }

    #[test]
    fn the_most_specific_rule_decides_in_any_order() {
        let mut rules = vec![
            rule(Allow, Right::All, "*"),
            rule(Deny, Right::Pub, "Topic:*"),
            rule(Allow, Right::Pub, "Topic:a*"),
            rule(Deny, Right::Pub, "topic:ab*"),
            rule(Allow, Right::Pub, "Topic:ab"),
        ];
        for _ in 0..2 {
            let may_send = |topic| decide(&rules, Resource::Topic(topic), &[Right::Pub], None).unwrap();
            assert_eq!(["x", "a", "abc", "ab"].map(may_send), [Deny, Allow, Deny, Allow]);
            assert_eq!(decide(&rules, Resource::Topic("x"), &[Right::Sub], None), Some(Allow));
            rules.reverse();
        }
    }

    #[test]
    fn a_default_rule_and_a_rule_for_other_addresses_give_way() {
        let by_default = Rule {
            policy: Policy::Default,
            ..rule(Deny, Right::All, "Topic:t")
        };
        let from_office = Rule {
            source_ips: vec![parse_source("10.1.0.0/16").unwrap(), parse_source("::1").unwrap()],
            ..rule(Allow, Right::Sub, "*")
        };
        let rules = [by_default, from_office];
        let from = |source: &str| decide(&rules, Resource::Topic("t"), &[Right::Sub], source.parse().ok());
        assert_eq!(
            ["10.1.2.3", "::1", "10.2.0.1"].map(from),
            [Allow, Allow, Deny].map(Some)
        );
        assert_eq!(decide(&rules, Resource::Group("t"), &[Right::Sub], None), None);
    }

    #[test]
    fn a_resource_that_could_never_match_is_refused() {
        for text in [
            "",
            "orders",
            "Queue:a",
            "Topic:",
            "Topic:a*b",
            "Topic:a,Topic:b",
            "Topic: a",
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
