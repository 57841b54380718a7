//! `mqstore topic`: lists, creates, changes, purges and deletes topics.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use mqstore::Message;
use mqstore::broker::operations::{DeleteTopic, ListTopics, PurgeTopic, SetTopic, TopicRetention, TopicSummary};
use serde_json::{Value, json};

use crate::output::Output;
use crate::settings::{Settings, UsageError};
use crate::target::{Place, Use};
use crate::time;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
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
    fn operation(&self) -> SetTopic {
        let as_the_log = self.no_retention.then_some(TopicRetention::AsTheLog);
        SetTopic {
            name: self.name.clone(),
            queues: self.queues,
            retention: self.retention.map(TopicRetention::For).or(as_the_log),
            compact: (self.compact || self.no_compact).then_some(self.compact),
        }
    }
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let place = &args.place;
    match &args.action {
        Action::List => print_topics(&place.run(settings, Use::Read, &ListTopics {})?, out)?,
        Action::Set(set) => set_topic(place, set, settings, out)?,
        Action::Purge { name } => {
            place.run(settings, Use::Change, &PurgeTopic { name: name.clone() })?;
            print_confirmation(name, "purged", out)?;
        }
        Action::Delete { name } => {
            place.run(settings, Use::Change, &DeleteTopic { name: name.clone() })?;
            print_confirmation(name, "deleted", out)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn set_topic(place: &Place, set: &Set, settings: &Settings, out: &mut Output) -> Result<()> {
    // The name is checked before the store is opened, so that a mistake in it creates no store.
    let config = place.limits(settings)?;
    config
        .check_message(&Message::new(&set.name, b""))
        .map_err(|error| UsageError(error.to_string()))?;
    let summary = place.with_target(settings, Use::Create, |target| {
        let changed = target.run(&set.operation())?;
        // The store gives this warning itself, but a broker's goes to the broker's log.
        if let Some(kept_for) = changed
            .kept_for
            .filter(|kept_for| target.is_broker() && Some(*kept_for) < set.retention)
        {
            log::warn!(
                "the log keeps messages only for {} (fileReservedTime)",
                time::format_age(kept_for)
            );
        }
        Ok(changed.summary)
    })?;
    print_topics(&[summary], out)?;
    if set.no_compact {
        log::warn!(
            "the next cleaning deletes the messages of {} that have outlived the log",
            set.name
        );
    }
    Ok(())
}

fn to_json(topic: &TopicSummary) -> Value {
    json!({
        "topic": topic.name,
        "queues": topic.queues,
        "retention_ms": topic.retention.map(|period| period.as_millis() as u64),
        "compact": topic.compact,
        "messages": topic.messages,
    })
}

fn to_row(topic: &TopicSummary) -> [String; 4] {
    let keeps = if topic.compact {
        "the newest of each key".to_owned()
    } else {
        topic.retention.map_or("as the log".to_owned(), time::format_age)
    };
    let at_most = if topic.compact && topic.messages > 0 {
        "≤ "
    } else {
        ""
    };
    [
        topic.name.clone(),
        topic.queues.to_string(),
        format!("{at_most}{}", HumanCount(topic.messages)),
        keeps,
    ]
}

fn print_topics(topics: &[TopicSummary], out: &mut Output) -> io::Result<()> {
    if out.is_json {
        return topics.iter().try_for_each(|topic| out.json(&to_json(topic)));
    }
    let rows: Vec<_> = topics.iter().map(to_row).collect();
    out.table(["TOPIC", ">QUEUES", ">MESSAGES", "KEEPS"], &rows)
}

/// Confirms what was done to a topic. In JSON, `verb` is the name of a member.
fn print_confirmation(topic: &str, verb: &str, out: &mut Output) -> io::Result<()> {
    out.either(&json!({"topic": topic, verb: true}), format!("{verb} {topic}"))
}
