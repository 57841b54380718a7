//! `mqstore topic`: lists, creates, changes, purges and deletes topics.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use mqstore::{Message, Store, Topic, TopicOptions};
use serde_json::{Value, json};

use crate::output::Output;
use crate::settings::{Settings, UsageError, with_store};
use crate::time;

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

impl Set {
    /// The options that were given. The topic's other settings stay as they are.
    fn options(&self) -> TopicOptions {
        let mut options = TopicOptions::default();
        if let Some(queues) = self.queues {
            options = options.queues(queues);
        }
        if self.retention.is_some() || self.no_retention {
            options = options.retention(self.retention);
        }
        if self.compact || self.no_compact {
            options = options.compact(self.compact);
        }
        options
    }
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let dir = &args.dir;
    match &args.action {
        Action::List => {
            let store = settings.open_read_only(dir)?;
            let summaries = summarize(&store, store.topics()?)?;
            print_topics(&summaries, out)?;
        }
        Action::Set(set) => set_topic(dir, set, settings, out)?,
        Action::Purge { name } => {
            settings.with_existing_store(dir, |store| store.purge_topic(name))?;
            print_confirmation(name, "purged", out)?;
        }
        Action::Delete { name } => {
            settings.with_existing_store(dir, |store| store.delete_topic(name))?;
            print_confirmation(name, "deleted", out)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn set_topic(dir: &Path, set: &Set, settings: &Settings, out: &mut Output) -> Result<()> {
    let config = settings.config(dir)?;
    // The name is checked before the store is opened, so that a mistake in it creates no store.
    config
        .check_message(&Message::new(&set.name, b""))
        .map_err(|error| UsageError(error.to_string()))?;
    let summaries = with_store(dir, config, |store| {
        let topic = store.set_topic(&set.name, &set.options())?;
        summarize(store, vec![topic])
    })?;
    print_topics(&summaries, out)?;
    if set.no_compact {
        log::warn!(
            "the next cleaning deletes the messages of {} that have outlived the log",
            set.name
        );
    }
    Ok(())
}

/// A topic's settings and size.
struct TopicSummary {
    topic: Topic,
    /// The number of queue offsets that the topic's queues span. A compacted topic may have fewer messages.
    messages: u64,
}

impl TopicSummary {
    fn to_json(&self) -> Value {
        json!({
            "topic": self.topic.name,
            "queues": self.topic.queues,
            "retention_ms": self.topic.retention.map(|period| period.as_millis() as u64),
            "compact": self.topic.compact,
            "messages": self.messages,
        })
    }

    fn to_row(&self) -> [String; 4] {
        let topic = &self.topic;
        let keeps = if topic.compact {
            "the newest of each key".to_owned()
        } else {
            topic.retention.map_or("as the log".to_owned(), time::format_age)
        };
        let at_most = if topic.compact && self.messages > 0 { "≤ " } else { "" };
        [
            topic.name.clone(),
            topic.queues.to_string(),
            format!("{at_most}{}", HumanCount(self.messages)),
            keeps,
        ]
    }
}

fn summarize(store: &Store, topics: Vec<Topic>) -> mqstore::Result<Vec<TopicSummary>> {
    // The store returns the queues sorted by topic.
    let queues = store.queues()?;
    let mut summaries = Vec::with_capacity(topics.len());
    for topic in topics {
        let first = queues.partition_point(|queue| queue.topic < topic.name);
        let topic_queues = queues[first..].iter().take_while(|queue| queue.topic == topic.name);
        let messages = topic_queues.map(|queue| queue.offsets.end - queue.offsets.start).sum();
        summaries.push(TopicSummary { topic, messages });
    }
    Ok(summaries)
}

fn print_topics(summaries: &[TopicSummary], out: &mut Output) -> io::Result<()> {
    if out.is_json {
        for summary in summaries {
            out.json(&summary.to_json())?;
        }
        return Ok(());
    }
    let rows: Vec<_> = summaries.iter().map(TopicSummary::to_row).collect();
    out.table(["TOPIC", ">QUEUES", ">MESSAGES", "KEEPS"], &rows)
}

/// Confirms what was done to a topic. In JSON, `verb` is the name of a member.
fn print_confirmation(topic: &str, verb: &str, out: &mut Output) -> io::Result<()> {
    if out.is_json {
        out.json(&json!({"topic": topic, verb: true}))
    } else {
        out.line(format!("{verb} {topic}"))
    }
}
