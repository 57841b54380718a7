//! The `mqstore` command. It sees only the library's public API.

#![forbid(unsafe_code)]

mod broker;
mod commands;
mod conf_file;
mod examples;
mod message_json;
mod output;
mod progress;
mod settings;
mod text;
mod time;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use commands::Command;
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

fn definition() -> clap::Command {
    examples::add_to(Cli::command())
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("warn"))
        .format(|out, record| {
            let level =
                if record.level() == log::Level::Warn { "warning" } else { &record.level().as_str().to_lowercase() };
            writeln!(out, "{level}: {}", text::escaped(record.args().to_string().as_bytes()))
        })
        .init();
    let cli = Cli::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit());
    let mut out = output::Output::new(cli.json);
    let result = cli.command.run(&cli.settings, &mut out);
    let flushed = out.flush();
    match result.and_then(|code| Ok(flushed.map(|()| code)?)) {
        Ok(code) => code,
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            // Not through the logger, which the environment can turn off.
            let _ = writeln!(std::io::stderr(), "error: {}", text::escaped(format!("{error:#}").as_bytes()));
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}
