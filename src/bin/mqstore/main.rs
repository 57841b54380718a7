//! The entry point of the `mqstore` command, which uses only the library's public API.

#![forbid(unsafe_code)]

mod access_keys;
mod commands;
mod conf_file;
mod examples;
mod logging;
mod message_json;
mod output;
mod paths;
mod plain_acl;
mod progress;
mod settings;
mod target;
mod text;
mod time;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};

use commands::Command;
use output::Output;
use settings::{Settings, UsageError};

/// A message store whose directory is an Apache RocketMQ store directory.
///
/// Exit status: 0 done, 1 failed or damage found, 2 wrong usage.
#[derive(Parser)]
#[command(name = "mqstore", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    settings: Settings,

    /// Print one JSON object a line
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
}

/// The whole command line as clap describes it, with the examples added to the help.
fn cli_definition() -> clap::Command {
    examples::add_to_help(Cli::command().mut_subcommands(target::name_dir_in_usages))
}

fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&cli_definition().get_matches()).unwrap_or_else(|error| error.exit());
    let log_format = cli.command.log_format();
    logging::init(log_format);
    let mut out = Output::new(cli.json);
    match run(&cli, &mut out) {
        Ok(code) => code,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            logging::write_last_error(log_format, &error);
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

/// Runs the subcommand, and flushes its output even if it failed.
fn run(cli: &Cli, out: &mut Output) -> Result<ExitCode> {
    let command_result = cli.command.run(&cli.settings, out);
    let flush_result = out.flush();
    let code = command_result?;
    flush_result?;
    Ok(code)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
