//! `mqstore rebuild`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::output::Output;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let report = mqstore::rebuild(&args.dir, &settings.config(&args.dir)?, crate::progress::bar())?;
    super::recover::print(&report, false, out)?;
    Ok(ExitCode::SUCCESS)
}
