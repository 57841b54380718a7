//! The commands, one to a file.

mod bench;
mod get;
mod inspect;
mod put;
mod query;
mod rebuild;
mod recover;
mod repair;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::output::Output;
use crate::settings::Settings;

#[derive(Subcommand)]
pub enum Command {
    /// Store messages, one a line. Creates the store if needed
    Put(put::Args),
    /// Print a topic's messages in queue order
    Get(get::Args),
    /// Find messages by key or by id
    Query(query::Args),
    /// Show a store's files, marks and queues
    Inspect(inspect::Args),
    /// Open a store, recover it, report what that took, and close it
    Recover(recover::Args),
    /// Check every record, and every queue and index entry against the log
    Verify(verify::Args),
    /// Build the queues and the index again from the log
    Rebuild(rebuild::Args),
    /// Plan, or with --apply carry out, the mending of a damaged log
    Repair(repair::Args),
    /// Write a load into a new store, read it all back, and report the speed
    Bench(bench::Args),
}

impl Command {
    pub fn run(&self, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
        match self {
            Self::Put(args) => put::run(args, settings, out),
            Self::Get(args) => get::run(args, settings, out),
            Self::Query(args) => query::run(args, settings, out),
            Self::Inspect(args) => inspect::run(args, settings, out),
            Self::Recover(args) => recover::run(args, settings, out),
            Self::Verify(args) => verify::run(args, settings, out),
            Self::Rebuild(args) => rebuild::run(args, settings, out),
            Self::Repair(args) => repair::run(args, settings, out),
            Self::Bench(args) => bench::run(args, settings, out),
        }
    }
}

fn parse_queue_id(text: &str) -> Result<u32, String> {
    crate::message_json::queue_id(text.parse().map_err(|_| "expected a whole number")?)
}

fn failure_if(damage_found: bool) -> ExitCode {
    if damage_found { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
