//! Listing, resending and purging a group's dead letters.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::messages::MessageSummary;
use super::topics::PurgeTopic;
use super::{Operation, Operations, Page};
use crate::broker::core::acl::{Action, Caller};
pub use crate::broker::core::dead_letters::Selection;
use crate::broker::core::dead_letters::{self, Resent};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::names::{DEAD_LETTER_PREFIX, dead_letter_topic};

/// No list of messages has more rows than this.
pub const MAX_LISTED_MESSAGES: usize = 5000;

pub struct DeadLetterCount {
    pub group: String,
    pub count: u64,
}

impl Operations {
    /// The groups that have dead letters and that the caller may see, those with the most first.
    pub(in crate::broker) fn dead_letter_counts(&self, caller: &Caller) -> Result<Vec<DeadLetterCount>> {
        let mut counts = Vec::new();
        for topic in self.store.topics()? {
            if let Some(group) = topic.name.strip_prefix(DEAD_LETTER_PREFIX)
                && caller.may(Action::InspectGroup { group })
                && let count @ 1.. = dead_letters::count(&self.store, group)?
            {
                let group = group.to_owned();
                counts.push(DeadLetterCount { group, count });
            }
        }
        counts.sort_by_key(|row| Reverse(row.count));
        Ok(counts)
    }

    /// Fails for a name that is neither a group's, nor that of a deleted group whose dead letters are left.
    fn require_group_or_letters(&self, group: &str) -> Result<()> {
        match self.store.topic(&dead_letter_topic(group))? {
            Some(_) => Ok(()),
            None => self.require_group(group),
        }
    }
}

/// Lists the dead letters that have not been resent, oldest first.
#[derive(Serialize, Deserialize)]
pub struct ListDeadLetters {
    pub group: String,
    pub max_rows: usize,
}

impl Operation for ListDeadLetters {
    const NAME: &str = "ListDeadLetters";
    type Output = Page<MessageSummary>;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Self::Output> {
        caller.authorize(Action::ReadMessages {
            topic: &dead_letter_topic(&self.group),
        })?;
        on.require_group_or_letters(&self.group)?;
        let mut rows = Vec::new();
        let resent = Resent::load(&on.store, &self.group)?;
        dead_letters::for_each(&on.store, &self.group, &resent, |letter| {
            if rows.len() >= self.max_rows.min(MAX_LISTED_MESSAGES) {
                return Ok(ControlFlow::Break(()));
            }
            rows.push(MessageSummary::of(letter));
            Ok(ControlFlow::Continue(()))
        })?;
        let total = dead_letters::count(&on.store, &self.group)?.max(rows.len() as u64);
        Ok(Page { rows, total })
    }
}

/// Gives the group its dead letters again, and returns how many.
#[derive(Serialize, Deserialize)]
pub struct ResendDeadLetters {
    pub group: String,
    #[serde(flatten)]
    pub selection: Selection,
}

impl Operation for ResendDeadLetters {
    const NAME: &str = "ResendDeadLetters";
    type Output = u64;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<u64> {
        let core = &on.require_running()?.core;
        let count = core.dead_letters.resend(caller, &self.group, &self.selection)?;
        match &self.selection.id {
            Some(id) if count == 0 => Err(BrokerError::invalid_request(format!(
                "group {:.300?} has no dead letter with the id {id:.200?}, or that has been resent already (see --again)",
                self.group
            ))),
            _ => on.require_group_or_letters(&self.group).map(|()| count),
        }
    }
}

/// Removes a group's dead letters, and returns how many of them had not been resent.
#[derive(Serialize, Deserialize)]
pub struct PurgeDeadLetters {
    pub group: String,
}

impl Operation for PurgeDeadLetters {
    const NAME: &str = "PurgeDeadLetters";
    type Output = u64;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<u64> {
        let name = dead_letter_topic(&self.group);
        caller.authorize(Action::DeleteTopic { topic: &name })?;
        on.require_group_or_letters(&self.group)?;
        let _paused = on.core().map(|core| core.dead_letters.pause_resends());
        let count = dead_letters::count(&on.store, &self.group)?;
        if on.store.topic(&name)?.is_some() {
            PurgeTopic { name }.run(on, caller)?;
        }
        Ok(count)
    }
}
