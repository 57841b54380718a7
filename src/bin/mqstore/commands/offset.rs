//! `mqstore offset`: lists, moves and deletes the offsets of consumer groups.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ArgGroup;
use indicatif::HumanCount;
use mqstore::{ConsumerOffset, Store, TimeBound};
use serde_json::{Value, json};

use crate::output::Output;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each group's offsets, and how far it lags
    List {
        /// Only this group
        #[arg(long)]
        group: Option<String>,
        /// Only this topic
        #[arg(long)]
        topic: Option<String>,
    },
    /// Move a group to an offset or a time
    Set(Set),
    /// Remove a group with its offsets
    Delete {
        /// The consumer group
        #[arg(long)]
        group: String,
    },
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("to").required(true).args(["offset", "time", "earliest", "latest"])))]
struct Set {
    /// The consumer group
    #[arg(long)]
    group: String,
    /// The topic
    #[arg(long)]
    topic: String,
    /// Only this queue [default: every queue]
    #[arg(long, value_parser = super::parse_queue_id, allow_negative_numbers = true)]
    queue: Option<u32>,
    /// To this queue offset, the next to be read
    #[arg(long, value_name = "N", requires = "queue")]
    offset: Option<u64>,
    /// To the first message stored at or after this: Unix milliseconds, RFC 3339, or an age such as 10m
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    time: Option<i64>,
    /// To the oldest message kept
    #[arg(long)]
    earliest: bool,
    /// Past the newest message
    #[arg(long)]
    latest: bool,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    match &args.action {
        Action::List { group, topic } => {
            let mut offsets = settings.open_read_only(&args.dir)?.consumer_offsets()?;
            if let Some(group) = group {
                offsets.retain(|entry| entry.group == *group);
            }
            if let Some(topic) = topic {
                offsets.retain(|entry| entry.topic == *topic);
            }
            print_offsets(&offsets, out)?;
        }
        Action::Set(set) => {
            let read_only_store = Store::open_read_only(&args.dir, settings.config(&args.dir)?)?;
            set.check_queue_exists(&read_only_store)?;
            let offsets = settings.with_existing_store(&args.dir, |store| set.apply(store))?;
            print_offsets(&offsets, out)?;
        }
        Action::Delete { group } => delete_group(&args.dir, group, settings, out)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Set {
    /// Fails if `--queue` is beyond the topic's number of queues, and that queue has never had a message.
    fn check_queue_exists(&self, store: &Store) -> Result<()> {
        let topic = store.topic(&self.topic)?;
        if let Some(topic) = topic
            && let Some(queue_id) = self.queue
            && queue_id >= topic.queues
            && store.queue_range(&self.topic, queue_id)?.end == 0
        {
            bail!("topic {:?} has no queue {queue_id}", self.topic);
        }
        Ok(())
    }

    /// Moves the group, and returns its new offset in each queue where it was moved.
    fn apply(&self, store: &Store) -> mqstore::Result<Vec<ConsumerOffset>> {
        let Self { group, topic, .. } = self;
        let time = self.time.unwrap_or(if self.latest { i64::MAX } else { i64::MIN });
        let topic_exists = store.topic(topic)?.is_some();
        let queue_id = match self.queue {
            Some(queue_id) if topic_exists => queue_id,
            // `reset_offsets` moves the group in every queue. It also gives the error for an unknown topic.
            _ => return store.reset_offsets(group, topic, time),
        };
        let queue_offset = match self.offset {
            Some(queue_offset) => queue_offset,
            None => store.offset_by_time(topic, queue_id, time, TimeBound::Lower)?,
        };
        store.commit_offset(group, topic, queue_id, queue_offset)?;
        let mut offsets = store.consumer_offsets()?;
        offsets.retain(|entry| entry.group == *group && entry.topic == *topic && entry.queue_id == queue_id);
        Ok(offsets)
    }
}

fn delete_group(dir: &Path, group: &str, settings: &Settings, out: &mut Output) -> Result<()> {
    let existed = settings.with_existing_store(dir, |store| {
        let existed = store.groups()?.iter().any(|name| name == group);
        store.delete_group(group)?;
        Ok(existed)
    })?;
    if !existed {
        bail!("the store has no group {group:?}");
    }
    if out.is_json {
        out.json(&json!({"group": group, "deleted": true}))?;
    } else {
        out.line(format!("deleted {group}"))?;
    }
    Ok(())
}

pub fn consumer_offset_json(entry: &ConsumerOffset) -> Value {
    json!({
        "group": entry.group,
        "topic": entry.topic,
        "queue_id": entry.queue_id,
        "offset": entry.offset,
        "lag": entry.lag,
    })
}

fn print_offsets(offsets: &[ConsumerOffset], out: &mut Output) -> io::Result<()> {
    if out.is_json {
        for entry in offsets {
            out.json(&consumer_offset_json(entry))?;
        }
        return Ok(());
    }
    let to_row = |ConsumerOffset {
                      group,
                      topic,
                      queue_id,
                      offset,
                      lag,
                      ..
                  }: &ConsumerOffset| {
        [
            group.clone(),
            topic.clone(),
            queue_id.to_string(),
            offset.to_string(),
            HumanCount(*lag).to_string(),
        ]
    };
    let rows: Vec<_> = offsets.iter().map(to_row).collect();
    out.table(["GROUP", "TOPIC", ">QUEUE", ">OFFSET", ">LAG"], &rows)
}
