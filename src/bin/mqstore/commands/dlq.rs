//! `mqstore dlq`: lists, resends and purges a group's dead letters.

use std::process::ExitCode;

use anyhow::Result;
use mqstore::broker::operations::{ListDeadLetters, PurgeDeadLetters, ResendDeadLetters, Selection};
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
    /// Show the dead letters that have not been resent, oldest first
    List {
        #[command(flatten)]
        of: Group,
        #[command(flatten)]
        limit: Limit,
    },
    /// Give the group its dead letters again. No other group gets them. Needs a running broker
    Resend {
        #[command(flatten)]
        of: Group,
        /// Only the message with this id [default: all of them]
        #[arg(long)]
        id: Option<String>,
        /// Include the letters that have been resent before
        #[arg(long)]
        again: bool,
    },
    /// Delete the group's dead letters
    Purge {
        #[command(flatten)]
        of: Group,
    },
}

#[derive(clap::Args)]
struct Group {
    /// The consumer group
    #[arg(long)]
    group: String,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let place = &args.place;
    match &args.action {
        Action::List { of, limit } => {
            let list = ListDeadLetters {
                group: of.group.clone(),
                max_rows: limit.max.into(),
            };
            let letters = place.run(settings, Use::Read, &list)?;
            out.rows(
                ["ID", "TOPIC", "STORED", ">TRIES", "KEYS", "BODY"],
                &letters.rows,
                |letter| {
                    [
                        listing::id(letter),
                        letter.topic.clone(),
                        time::format(letter.store_timestamp),
                        letter.reconsume_times.to_string(),
                        listing::keys(letter),
                        listing::body(letter),
                    ]
                },
            )?;
            listing::note_omitted(letters.rows.len(), letters.total);
        }
        Action::Resend { of, id, again } => {
            let resend = ResendDeadLetters {
                group: of.group.clone(),
                selection: Selection {
                    id: id.clone(),
                    includes_resent: *again,
                },
            };
            confirm(of, "resent", place.run_in_broker(settings, &resend)?, out)?;
        }
        Action::Purge { of } => {
            let purge = PurgeDeadLetters {
                group: of.group.clone(),
            };
            confirm(of, "purged", place.run(settings, Use::Change, &purge)?, out)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// In JSON, `verb` is the name of the member that has the count.
fn confirm(of: &Group, verb: &str, count: u64, out: &mut Output) -> std::io::Result<()> {
    let line = format!("{verb} {}", counted(count, "dead letter"));
    out.either(&json!({"group": of.group, verb: count}), line)
}
