//! `mqstore rebuild`: builds the consume queues and the index again from the log.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::recovery_report::{self, Mode};
use crate::output::Output;
use crate::progress;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let config = settings.config(&args.dir)?;
    let report = mqstore::rebuild(&args.dir, &config, progress::bar_callback())?;
    recovery_report::print(&report, Mode::Applied, out)?;
    Ok(ExitCode::SUCCESS)
}
