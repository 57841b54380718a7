//! The subcommands, one per module, and the few options and helpers that they share.
//!
//! The doc comments on clap items in these modules are the `--help` text.

mod acl;
mod backup;
mod bench;
mod check;
mod clean;
mod compact;
mod completions;
mod config;
mod dlq;
mod dump;
mod get;
mod group;
mod inspect;
mod listing;
mod offset;
mod ping;
mod put;
mod query;
mod rebuild;
mod recover;
mod recovery_report;
mod repair;
mod scheduled;
mod serve;
mod topic;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use mqstore::{Record, Transaction};

use crate::logging;
use crate::output::Output;
use crate::settings::Settings;

#[derive(Subcommand)]
pub enum Command {
    /// Store messages, one a line. Creates the store if needed
    Put(put::Args),
    /// Print a topic's messages in queue order
    Get(get::Args),
    /// Find messages by key, by id or by their text
    Query(query::Args),
    /// Show what is in a store, its marks, who lags, and how long the disk will last
    Inspect(inspect::Args),
    /// Decode one file of a store field by field, even a torn one
    Dump(dump::Args),
    /// List, create, change, purge or delete topics
    Topic(topic::Args),
    /// List or set consumer offsets
    Offset(offset::Args),
    /// Show consumer groups with their members and lag, or pause one
    Group(group::Args),
    /// List, resend or purge a group's dead letters
    Dlq(dlq::Args),
    /// List the delayed messages that wait, or cancel one
    Scheduled(scheduled::Args),
    /// Manage users, and their rights to topics and groups
    Acl(acl::Args),
    /// Plan, or with --apply carry out, the deletion of expired files
    Clean(clean::Args),
    /// Compact the compacted topics now, up to the end of the log
    Compact(compact::Args),
    /// Make a consistent, incremental copy of a stopped or running store
    Backup(backup::Args),
    /// Open a store, recover it, report what that took, and close it
    Recover(recover::Args),
    /// Check every record, and every queue and index entry against the log
    Verify(verify::Args),
    /// Build the queues and the index again from the log
    Rebuild(rebuild::Args),
    /// Plan, or with --apply carry out, the mending of a damaged log
    Repair(repair::Args),
    /// Say what would work, differ or break if `serve` ran with these arguments. Changes nothing
    Check(serve::Args),
    /// Run a broker for RocketMQ's clients
    Serve(serve::Args),
    /// Exit with 0 if a broker is ready
    Ping(ping::Args),
    /// Show or change a running broker's settings
    Config(config::Args),
    /// Put a load on a new store or on a broker, check the result, and report the speed
    Bench(bench::Args),
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
}

impl Command {
    /// Only a broker's log has a format.
    pub fn log_format(&self) -> Option<logging::Format> {
        match self {
            Self::Serve(args) => Some(args.log_format),
            _ => None,
        }
    }

    pub fn run(&self, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
        match self {
            Self::Put(args) => put::run(args, settings, out),
            Self::Get(args) => get::run(args, settings, out),
            Self::Query(args) => query::run(args, settings, out),
            Self::Inspect(args) => inspect::run(args, settings, out),
            Self::Topic(args) => topic::run(args, settings, out),
            Self::Offset(args) => offset::run(args, settings, out),
            Self::Group(args) => group::run(args, settings, out),
            Self::Dlq(args) => dlq::run(args, settings, out),
            Self::Scheduled(args) => scheduled::run(args, settings, out),
            Self::Acl(args) => acl::run(args, settings, out),
            Self::Config(args) => config::run(args, settings, out),
            Self::Clean(args) => clean::run(args, settings, out),
            Self::Compact(args) => compact::run(args, settings, out),
            Self::Backup(args) => backup::run(args, settings, out),
            Self::Recover(args) => recover::run(args, settings, out),
            Self::Verify(args) => verify::run(args, settings, out),
            Self::Rebuild(args) => rebuild::run(args, settings, out),
            Self::Repair(args) => repair::run(args, settings, out),
            Self::Dump(args) => dump::run(args, settings, out),
            Self::Completions(args) => completions::run(args, out),
            Self::Check(args) => check::run(args, settings, out),
            Self::Serve(args) => serve::run(args, settings, out),
            Self::Ping(args) => ping::run(args, out),
            Self::Bench(args) => bench::run(args, settings, out),
        }
    }
}

// The decompression options of `get` and `query`.
#[derive(clap::Args)]
struct Decompress {
    /// Print compressed bodies decompressed
    #[arg(long)]
    decompress: bool,
    /// The most bytes that a decompressed body may have
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 20)]
    max_decompressed: usize,
}

impl Decompress {
    fn apply(&self, out: &mut Output) {
        if self.decompress {
            out.enable_decompression(self.max_decompressed);
        }
    }
}

fn parse_queue_id(text: &str) -> Result<u32, String> {
    let number = text.parse().map_err(|_| "expected a whole number")?;
    crate::message_json::checked_queue_id(number)
}

/// Whether `record` belongs to a consume queue. Prepared and rolled-back messages do not.
fn is_queued(record: &Record<'_>) -> bool {
    matches!(record.transaction(), Transaction::None | Transaction::Commit)
}

fn failure_if(failed: bool) -> ExitCode {
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
