//! `mqstore scheduled`: lists the delayed and timed messages that wait, and cancels one.

use std::process::ExitCode;

use anyhow::Result;
use mqstore::broker::operations::{CancelScheduled, ListScheduled};
use serde_json::json;

use super::listing::{self, Limit};
use crate::output::Output;
use crate::settings::Settings;
use crate::target::{Place, Use};
use crate::text::counted;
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
    /// Show the messages that wait, those that are due first. Consumers' retries are among them
    List {
        /// Only those for this topic
        #[arg(long)]
        topic: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Keep a message from ever being delivered. Needs a running broker
    Cancel {
        /// The message's id, as `list` or its producer has it
        #[arg(long)]
        id: String,
        /// Cancel this group's retry of the message. Without this, no retry is cancelled
        #[arg(long)]
        group: Option<String>,
    },
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    match &args.action {
        Action::List { topic, limit } => {
            let list = ListScheduled {
                topic: topic.clone(),
                max_rows: limit.max.into(),
                max_read: None,
            };
            let scheduled = args.place.run(settings, Use::Read, &list)?;
            out.rows(
                ["ID", "TOPIC", "DUE", "RETRY OF", "KEYS", "BODY"],
                &scheduled.rows,
                |row| {
                    [
                        listing::id(&row.message),
                        row.message.topic.clone(),
                        time::format(row.due_timestamp),
                        row.retry_of_group.clone().unwrap_or("-".to_owned()),
                        listing::keys(&row.message),
                        listing::body(&row.message),
                    ]
                },
            )?;
            listing::note_omitted(scheduled.rows.len(), scheduled.total);
        }
        Action::Cancel { id, group } => {
            let cancel = CancelScheduled {
                id: id.clone(),
                retry_of_group: group.clone(),
            };
            let count = args.place.run_in_broker(settings, &cancel)?;
            let line = format!("cancelled {}", counted(count, "message"));
            out.either(&json!({"msg_id": id, "cancelled": count}), line)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
