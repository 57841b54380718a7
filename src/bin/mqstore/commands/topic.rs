//! `mqstore topic`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use mqstore::{Message, Store, Topic, TopicOptions};
use serde_json::json;

use crate::output::Output;
use crate::settings::{Settings, UsageError, change_store};
use crate::time;

const DEFAULT_RETENTION: Duration = Duration::from_secs(72 * 3600);

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every topic with its settings
    List,
    /// Change a topic's settings. Creates the topic, and the store, if needed
    #[command(alias = "create")]
    Set(Set),
    /// Remove a topic's messages, and keep its settings and offsets
    Purge {
        /// The topic
        name: String,
    },
    /// Remove a topic with its messages, settings and consumer offsets
    Delete {
        /// The topic
        name: String,
    },
}

#[derive(clap::Args)]
struct Set {
    /// The topic
    name: String,
    /// The number of queues that a broker offers [default for a new topic: 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    queues: Option<u32>,
    /// Keep its messages for less long than the log, such as 6h. Space returns by whole log files
    #[arg(long, value_name = "AGE", value_parser = time::parse_age, conflicts_with_all = ["no_retention", "compact"])]
    retention: Option<Duration>,
    /// Keep its messages for as long as the log
    #[arg(long)]
    no_retention: bool,
    /// Keep the newest message of each key for ever
    #[arg(long, conflicts_with = "no_compact")]
    compact: bool,
    /// Stop that. The next cleaning deletes what has outlived the log
    #[arg(long)]
    no_compact: bool,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let dir = &args.dir;
    match &args.action {
        Action::List => {
            let store = settings.open_read_only(dir)?;
            print(&with_counts(&store, store.topics()?)?, out)?;
        }
        Action::Set(set) => {
            let config = settings.config(dir)?;
            // Checked before the store is opened, so that a mistake here creates nothing.
            config.check_message(&Message::new(&set.name, b"")).map_err(|error| UsageError(error.to_string()))?;
            let change = |store: &Store| with_counts(store, vec![store.set_topic(&set.name, &set.options())?]);
            print(&change_store(dir, config, change)?, out)?;
            if set.no_compact {
                log::warn!("the next cleaning deletes the messages of {} that have outlived the log", set.name);
            }
            if set.retention.is_some_and(|period| period > DEFAULT_RETENTION) {
                log::warn!(
                    "no topic is kept for longer than the log, which is 72 hours unless fileReservedTime is raised"
                );
            }
        }
        Action::Purge { name } => report(name, "purged", settings.change(dir, |store| store.purge_topic(name)), out)?,
        Action::Delete { name } => {
            report(name, "deleted", settings.change(dir, |store| store.delete_topic(name)), out)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Set {
    fn options(&self) -> TopicOptions {
        let mut options = self.queues.into_iter().fold(TopicOptions::default(), TopicOptions::queues);
        if self.retention.is_some() || self.no_retention {
            options = options.retention(self.retention);
        }
        if self.compact || self.no_compact { options.compact(self.compact) } else { options }
    }
}

/// Each topic, with the number of offsets that its queues hold.
fn with_counts(store: &Store, topics: Vec<Topic>) -> mqstore::Result<Vec<(Topic, u64)>> {
    let queues = store.queues()?;
    let count = |topic: &Topic| {
        let from = queues.partition_point(|queue| queue.topic < topic.name);
        let own = queues[from..].iter().take_while(|queue| queue.topic == topic.name);
        own.map(|queue| queue.offsets.end - queue.offsets.start).sum()
    };
    Ok(topics.into_iter().map(|topic| (count(&topic), topic)).map(|(count, topic)| (topic, count)).collect())
}

fn print(topics: &[(Topic, u64)], out: &mut Output) -> std::io::Result<()> {
    if out.is_json {
        return topics.iter().try_for_each(|(Topic { name, queues, retention, compact, .. }, messages)| {
            let retention_ms = retention.map(|period| period.as_millis() as u64);
            out.json(&json!({"topic": name, "queues": queues, "retention_ms": retention_ms, "compact": compact, "messages": messages}))
        });
    }
    let row = |(topic, messages): &(Topic, u64)| {
        let keeps = match topic.retention {
            _ if topic.compact => "the newest of each key".to_owned(),
            Some(period) => time::format_age(period),
            None => "as the log".to_owned(),
        };
        let bound = if topic.compact && *messages > 0 { "≤ " } else { "" };
        [topic.name.clone(), topic.queues.to_string(), format!("{bound}{}", HumanCount(*messages)), keeps]
    };
    out.table(["TOPIC", ">QUEUES", ">MESSAGES", "KEEPS"], &topics.iter().map(row).collect::<Vec<_>>())
}

fn report(name: &str, done: &str, outcome: Result<()>, out: &mut Output) -> Result<()> {
    outcome?;
    Ok(if out.is_json { out.json(&json!({"topic": name, done: true})) } else { out.line(format!("{done} {name}")) }?)
}
