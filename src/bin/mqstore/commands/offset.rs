//! `mqstore offset`: lists, moves and deletes the offsets of consumer groups.

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::ArgGroup;
use indicatif::HumanCount;
use mqstore::ConsumerOffset;
use mqstore::broker::operations::{DeleteGroup, ListOffsets, OffsetRow, OffsetTarget, SetOffsets};
use serde_json::{Value, json};

use crate::output::Output;
use crate::settings::Settings;
use crate::target::{Place, Use};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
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
    let place = &args.place;
    match &args.action {
        Action::List { group, topic } => {
            let list = ListOffsets {
                group: group.clone(),
                topic: topic.clone(),
            };
            print_offsets(&place.run(settings, Use::Read, &list)?, out)?;
        }
        Action::Set(set) => print_offsets(&place.run(settings, Use::Change, &set.operation())?, out)?,
        Action::Delete { group } => {
            place.run(settings, Use::Change, &DeleteGroup { name: group.clone() })?;
            out.either(&json!({"group": group, "deleted": true}), format!("deleted {group}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Set {
    fn operation(&self) -> SetOffsets {
        let time = self.time.unwrap_or(if self.latest { i64::MAX } else { i64::MIN });
        SetOffsets {
            group: self.group.clone(),
            topic: self.topic.clone(),
            queue_id: self.queue,
            target: self.offset.map_or(OffsetTarget::Time(time), OffsetTarget::Offset),
        }
    }
}

pub fn consumer_offset_json(entry: &ConsumerOffset) -> Value {
    json!(OffsetRow::from(entry.clone()))
}

fn print_offsets(offsets: &[OffsetRow], out: &mut Output) -> io::Result<()> {
    out.rows(["GROUP", "TOPIC", ">QUEUE", ">OFFSET", ">LAG"], offsets, |row| {
        [
            row.group.clone(),
            row.topic.clone(),
            row.queue_id.to_string(),
            row.offset.to_string(),
            HumanCount(row.lag).to_string(),
        ]
    })
}
