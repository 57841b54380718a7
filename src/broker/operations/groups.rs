//! Consumer groups: who is in them, how far behind they are, and what holds them up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Operation, Operations, Page};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::members::{Member, OnlineGroup};
use crate::broker::core::pop::Fate;
use crate::broker::core::records::first_from;
use crate::broker::core::resets::GroupQueue;
use crate::broker::core::{dead_letters, names};
use crate::cli_support::format_roughly;
use crate::{ConsumerOffset, GroupOptions};

/// A queue counts as stuck once its oldest message has waited this long, while other queues of its topic have no lag.
const STUCK_AFTER_MS: u64 = 60_000;
/// A list looks for a group's oldest message in this many of its queues, those that lag most.
const MAX_QUEUES_PROBED: usize = 16;
const MAX_STUCK_QUEUES_NAMED: usize = 5;
const MAX_EXPRESSION_CHARS: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct GroupSummary {
    pub group: String,
    pub paused: bool,
    /// `None` if no broker runs.
    pub members: Option<usize>,
    pub lag: u64,
    /// How long the oldest message that the group has yet to consume has waited.
    pub lag_ms: u64,
    /// Those that are kept, and have not been resent.
    pub dead_letters: u64,
}

#[derive(Serialize, Deserialize)]
pub struct GroupDetail {
    #[serde(flatten)]
    pub summary: GroupSummary,
    pub fifo: bool,
    pub max_retries: i32,
    /// What holds the group up, in sentences.
    pub problems: Vec<String>,
    pub clients: Vec<Client>,
    pub queues: Vec<QueueLag>,
}

/// A member of a group.
#[derive(Serialize, Deserialize)]
pub struct Client {
    pub client_id: String,
    pub address: String,
    pub language: String,
    /// The filter for each topic.
    pub subscriptions: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub struct QueueLag {
    pub topic: String,
    pub queue_id: u32,
    pub offset: u64,
    pub lag: u64,
    pub lag_ms: u64,
    /// The log offset of the oldest message that the group has yet to consume.
    pub oldest_physical_offset: Option<u64>,
    /// How often that message has been received, if it is in flight.
    pub oldest_attempts: Option<u32>,
}

impl Operations {
    pub(super) fn require_group(&self, name: &str) -> Result<()> {
        let is_online = self.with_members(name, |_| ()).is_some();
        if is_online || self.store.groups()?.iter().any(|group| group == name) {
            return Ok(());
        }
        Err(BrokerError::invalid_request(format!(
            "the store has no group {name:.300?}"
        )))
    }

    fn with_members<T>(&self, group: &str, look: impl FnOnce(&OnlineGroup) -> T) -> Option<T> {
        self.core()?.members.with_group(group, look)
    }

    /// The offsets of every group but the broker's own, in the topics that the group still consumes.
    pub(super) fn offsets_by_group(&self) -> Result<BTreeMap<String, Vec<ConsumerOffset>>> {
        let mut groups = BTreeMap::from_iter(self.store.groups()?.into_iter().map(|name| (name, Vec::new())));
        if let Some(core) = self.core() {
            core.members
                .for_each_group(|name, _| _ = groups.entry(name.to_owned()).or_default());
        }
        for row in self.store.consumer_offsets()? {
            let is_consumed = self
                .core()
                .is_none_or(|core| core.progress.is_consumed(&row.group, &row.topic));
            if is_consumed && !names::is_internal_topic(&row.topic) {
                groups.entry(row.group.clone()).or_default().push(row);
            }
        }
        groups.retain(|name, _| !names::is_internal_group(name));
        Ok(groups)
    }

    fn queue_lag(&self, row: &ConsumerOffset) -> Result<QueueLag> {
        let oldest = match row.lag {
            0 => None,
            _ => first_from(&self.store, &row.topic, row.queue_id, row.offset)?,
        };
        let queue = GroupQueue {
            group: &row.group,
            topic: &row.topic,
            queue_id: row.queue_id,
        };
        let fate = self
            .core()
            .filter(|_| row.lag > 0)
            .and_then(|core| core.pop.fate_of(queue, row.offset));
        Ok(QueueLag {
            topic: row.topic.clone(),
            queue_id: row.queue_id,
            offset: row.offset,
            lag: row.lag,
            lag_ms: oldest.map_or(0, |oldest| {
                self.now().saturating_sub(oldest.store_timestamp).max(0) as u64
            }),
            oldest_physical_offset: oldest.map(|oldest| oldest.log_offset),
            oldest_attempts: match fate {
                Some(Fate::InFlight(attempt)) => Some(attempt.count),
                Some(Fate::Settled) | None => None,
            },
        })
    }

    fn summarize_group(&self, name: &str, offsets: &[ConsumerOffset], probed: &[QueueLag]) -> Result<GroupSummary> {
        let member_count = self.with_members(name, |group| group.members.len());
        Ok(GroupSummary {
            group: name.to_owned(),
            paused: self.store.group_settings(name)?.is_some_and(|row| !row.consume_enabled),
            members: self.core().map(|_| member_count.unwrap_or(0)),
            lag: total_lag(offsets),
            lag_ms: probed.iter().map(|queue| queue.lag_ms).max().unwrap_or(0),
            dead_letters: dead_letters::count(&self.store, name)?,
        })
    }
}

pub(super) fn total_lag(offsets: &[ConsumerOffset]) -> u64 {
    offsets.iter().map(|row| row.lag).sum()
}

/// Lists the groups that the caller may see, those that lag most first.
#[derive(Default, Serialize, Deserialize)]
pub struct ListGroups {
    /// Only the groups whose names contain this.
    pub text: String,
    pub max_rows: Option<usize>,
}

impl Operation for ListGroups {
    const NAME: &str = "ListGroups";
    type Output = Page<GroupSummary>;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        let mut groups = Vec::from_iter(on.offsets_by_group()?);
        groups.retain(|(group, _)| super::has_text(group, &self.text) && caller.may(Action::InspectGroup { group }));
        groups.sort_by_cached_key(|(_, offsets)| Reverse(total_lag(offsets)));
        let page = Page::first_of(groups, self.max_rows);
        let mut rows = Vec::new();
        for (name, mut offsets) in page.rows {
            offsets.sort_by_key(|row| Reverse(row.lag));
            let probed = offsets.iter().take(MAX_QUEUES_PROBED).map(|row| on.queue_lag(row));
            rows.push(on.summarize_group(&name, &offsets, &probed.collect::<Result<Vec<_>>>()?)?);
        }
        Ok(Page {
            rows,
            total: page.total,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct ShowGroup {
    pub name: String,
}

impl Operation for ShowGroup {
    const NAME: &str = "ShowGroup";
    type Output = GroupDetail;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<GroupDetail> {
        let name = self.name.as_str();
        caller.authorize(Action::InspectGroup { group: name })?;
        on.require_group(name)?;
        let offsets = on.offsets_by_group()?.remove(name).unwrap_or_default();
        let queues: Vec<QueueLag> = offsets.iter().map(|row| on.queue_lag(row)).collect::<Result<_>>()?;
        let summary = on.summarize_group(name, &offsets, &queues)?;
        let settings = on.store.group_settings(name)?.unwrap_or_default();
        let clients = on.with_members(name, |group| group.members.iter().map(describe_member).collect());
        let mut problems = problems_of_group(&summary);
        problems.extend(on.with_members(name, problems_of_members).into_iter().flatten());
        if !summary.paused && summary.members != Some(0) {
            problems.extend(stuck_queues(&queues).take(MAX_STUCK_QUEUES_NAMED));
        }
        Ok(GroupDetail {
            summary,
            fifo: settings.fifo,
            max_retries: settings.max_retries,
            problems,
            clients: clients.unwrap_or_default(),
            queues,
        })
    }
}

fn describe_member((client_id, member): (&String, &Member)) -> Client {
    let subscriptions = member.subscriptions.iter();
    let describe = |expression: &str| format!("{expression:.MAX_EXPRESSION_CHARS$}");
    Client {
        client_id: client_id.clone(),
        address: member.peer.address().to_string(),
        language: member.profile.library.language.clone(),
        subscriptions: subscriptions
            .map(|(topic, subscription)| (topic.clone(), describe(&subscription.expression)))
            .collect(),
    }
}

fn problems_of_group(summary: &GroupSummary) -> Vec<String> {
    let mut problems = Vec::new();
    if summary.paused {
        problems.push("The group is paused.".to_owned());
    } else if summary.members == Some(0) && summary.lag > 0 {
        problems.push("No client of the group is connected.".to_owned());
    }
    if summary.dead_letters > 0 {
        problems.push(format!("The group has dead letters: {}.", summary.dead_letters));
    }
    problems
}

fn problems_of_members(group: &OnlineGroup) -> Vec<String> {
    let mut problems = BTreeSet::new();
    let subscribed = |member: &'_ Member| {
        let subscriptions = member.subscriptions.iter();
        Vec::from_iter(subscriptions.map(|(topic, subscription)| (topic.clone(), subscription.expression.clone())))
    };
    if BTreeSet::from_iter(group.members.values().map(subscribed)).len() > 1 {
        problems.insert("The members subscribe differently, so some messages may reach none of them.".to_owned());
    }
    for (topic, subscription) in group.members.values().flat_map(|member| &member.subscriptions) {
        match subscription.filter.as_ref().map(|filter| filter.warning()) {
            Err(error) => _ = problems.insert(format!("The filter for {topic} is refused: {error}.")),
            Ok(Some(warning)) => _ = problems.insert(format!("The filter for {topic} {warning}.")),
            Ok(None) => {}
        }
    }
    problems.into_iter().collect()
}

/// A queue is stuck if its oldest message keeps failing, or waits while the group keeps up with the topic's other queues.
fn stuck_queues(queues: &[QueueLag]) -> impl Iterator<Item = String> {
    let keeping_up = queues.iter().filter(|queue| queue.lag_ms < STUCK_AFTER_MS);
    let topics_that_move: BTreeSet<&str> = keeping_up.map(|queue| queue.topic.as_str()).collect();
    queues.iter().filter_map(move |queue| {
        let QueueLag {
            topic,
            queue_id,
            offset,
            ..
        } = queue;
        let place = format!("Queue {queue_id} of {topic} is stuck at offset {offset}");
        let age = format_roughly(std::time::Duration::from_millis(queue.lag_ms));
        match queue.oldest_attempts {
            Some(count @ 2..) => Some(format!("{place}: that message has been received {count} times.")),
            _ if queue.lag_ms >= STUCK_AFTER_MS && topics_that_move.contains(topic.as_str()) => Some(format!(
                "{place}: that message has waited {age}, while other queues move."
            )),
            _ => None,
        }
    })
}

/// Stops a group's consumption, or lets it go on.
#[derive(Serialize, Deserialize)]
pub struct PauseGroup {
    pub name: String,
    pub is_paused: bool,
}

impl Operation for PauseGroup {
    const NAME: &str = "PauseGroup";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        caller.authorize(Action::ChangeGroup { group: &self.name })?;
        on.require_group(&self.name)?;
        let options = GroupOptions::default().consume_enabled(!self.is_paused);
        match on.core() {
            Some(core) => core.admin.set_group(caller, &self.name, &options),
            None => Ok(on.store.set_group(&self.name, &options)?),
        }
    }
}
