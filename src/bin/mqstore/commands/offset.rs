//! `mqstore offset`

use std::path::PathBuf;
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
            let is = |wanted: &Option<String>, found: &str| wanted.as_ref().is_none_or(|wanted| wanted == found);
            offsets.retain(|found| is(group, &found.group) && is(topic, &found.topic));
            print(&offsets, out)?;
        }
        Action::Set(set) => {
            let store = Store::open_read_only(&args.dir, settings.config(&args.dir)?)?;
            if let (Some(queue_id), Some(found)) = (set.queue, store.topic(&set.topic)?)
                && queue_id >= found.queues
                && store.queue_range(&set.topic, queue_id)?.end == 0
            {
                bail!("topic {:?} has no queue {queue_id}", set.topic);
            }
            print(&settings.change(&args.dir, |store| set.apply(store))?, out)?;
        }
        Action::Delete { group } => {
            let delete = |store: &Store| store.groups().and_then(|before| store.delete_group(group).map(|()| before));
            if !settings.change(&args.dir, delete)?.contains(group) {
                bail!("the store has no group {group:?}");
            }
            if out.is_json {
                out.json(&json!({"group": group, "deleted": true}))
            } else {
                out.line(format!("deleted {group}"))
            }?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Set {
    fn apply(&self, store: &Store) -> mqstore::Result<Vec<ConsumerOffset>> {
        let Self { group, topic, .. } = self;
        let time = self.time.unwrap_or(if self.latest { i64::MAX } else { i64::MIN });
        // A reset is also what says that there is no such topic.
        let (Some(queue_id), Some(_)) = (self.queue, store.topic(topic)?) else {
            return store.reset_offsets(group, topic, time);
        };
        let offset = self.offset.map_or_else(|| store.offset_by_time(topic, queue_id, time, TimeBound::Lower), Ok)?;
        store.commit_offset(group, topic, queue_id, offset)?;
        let mut offsets = store.consumer_offsets()?;
        offsets.retain(|found| (&found.group, &found.topic, found.queue_id) == (group, topic, queue_id));
        Ok(offsets)
    }
}

pub fn json_of(found: &ConsumerOffset) -> Value {
    json!({"group": found.group, "topic": found.topic, "queue_id": found.queue_id, "offset": found.offset, "lag": found.lag})
}

fn print(offsets: &[ConsumerOffset], out: &mut Output) -> std::io::Result<()> {
    if out.is_json {
        return offsets.iter().try_for_each(|found| out.json(&json_of(found)));
    }
    let row = |ConsumerOffset { group, topic, queue_id, offset, lag, .. }: &ConsumerOffset| {
        [group.clone(), topic.clone(), queue_id.to_string(), offset.to_string(), HumanCount(*lag).to_string()]
    };
    out.table(["GROUP", "TOPIC", ">QUEUE", ">OFFSET", ">LAG"], &offsets.iter().map(row).collect::<Vec<_>>())
}
