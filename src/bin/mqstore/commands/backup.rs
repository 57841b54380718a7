//! `mqstore backup`: makes a consistent, incremental copy of a stopped or running store.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanBytes;
use mqstore::Backup;
use serde_json::json;

use crate::output::Output;
use crate::progress;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
    /// A new or empty directory, or an earlier backup of this store
    dest: PathBuf,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let config = settings.config(&args.dir)?;
    let Backup {
        log_range,
        copied_bytes,
        ..
    } = mqstore::backup(&args.dir, &args.dest, &config, progress::bar_callback())?;
    if out.is_json {
        out.json(&json!({
            "min_physical_offset": log_range.start,
            "max_physical_offset": log_range.end,
            "copied_bytes": copied_bytes,
        }))?;
    } else {
        let dest = args.dest.display();
        out.fact("copied", HumanBytes(copied_bytes))?;
        out.fact(
            "backup",
            format!("{dest} has log offsets {} to {}", log_range.start, log_range.end),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
