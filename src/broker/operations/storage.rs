//! Cleaning and compacting the log on request.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Operation, Operations};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::error::Result;
use crate::broker::core::waiting::WaitingWatch;
use crate::cli_support::{clean_older_than, plan_clean_older_than};

/// Lists the files that have expired, or deletes them.
#[derive(Serialize, Deserialize)]
pub struct Clean {
    /// The retention period for this cleaning alone.
    pub older_than: Option<Duration>,
    pub applies: bool,
}

/// The fields of a [`Cleaning`](crate::Cleaning).
#[derive(Serialize, Deserialize)]
pub struct Cleaned {
    pub log_files: Vec<String>,
    pub log_bytes: u64,
    pub log_start: u64,
    pub trimmed_topics: Vec<String>,
    pub uncompacted_topics: Vec<String>,
    pub held_back: Option<String>,
}

impl Operation for Clean {
    const NAME: &str = "Clean";
    type Output = Cleaned;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Cleaned> {
        caller.authorize(Action::ChangeCluster)?;
        // A broker that runs holds the log for its waiting messages itself.
        if on.running.is_none() {
            WaitingWatch::hold_log(&on.store, &on.dir)?;
        }
        let cleaning = match (self.applies, self.older_than) {
            (true, Some(age)) => clean_older_than(&on.store, age),
            (true, None) => on.store.clean(),
            (false, Some(age)) => plan_clean_older_than(&on.store, age),
            (false, None) => on.store.plan_clean(),
        }?;
        if let Some(core) = on.core().filter(|_| self.applies) {
            let count = cleaning.log_files.len();
            core.events
                .change(caller, format_args!("had {count} expired log files deleted"));
        }
        let names = cleaning
            .log_files
            .iter()
            .map(|path| path.to_string_lossy().into_owned());
        Ok(Cleaned {
            log_files: names.collect(),
            log_bytes: cleaning.log_bytes,
            log_start: cleaning.log_start,
            trimmed_topics: cleaning.trimmed_topics,
            uncompacted_topics: cleaning.uncompacted_topics,
            held_back: cleaning.held_back,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Compact {}

/// The fields of a [`Compaction`](crate::Compaction).
#[derive(Serialize, Deserialize)]
pub struct Compacted {
    pub queues: u64,
    pub kept_messages: u64,
    pub kept_bytes: u64,
    pub removed_messages: u64,
}

impl Operation for Compact {
    const NAME: &str = "Compact";
    type Output = Compacted;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Compacted> {
        caller.authorize(Action::ChangeCluster)?;
        let compaction = on.store.compact()?;
        if let Some(core) = on.core() {
            let count = compaction.removed_messages;
            core.events
                .change(caller, format_args!("had compaction remove {count} messages"));
        }
        Ok(Compacted {
            queues: compaction.queues,
            kept_messages: compaction.kept_messages,
            kept_bytes: compaction.kept_bytes,
            removed_messages: compaction.removed_messages,
        })
    }
}
