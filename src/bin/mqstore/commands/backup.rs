//! `mqstore backup`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanBytes;
use mqstore::Backup;
use serde_json::json;

use crate::output::Output;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
    /// A new or empty directory, or an earlier backup of this store
    dest: PathBuf,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let Backup { log_range, copied_bytes, .. } =
        mqstore::backup(&args.dir, &args.dest, &settings.config(&args.dir)?, crate::progress::bar())?;
    if out.is_json {
        out.json(&json!({"min_physical_offset": log_range.start, "max_physical_offset": log_range.end, "copied_bytes": copied_bytes}))?;
    } else {
        out.fact("copied", HumanBytes(copied_bytes))?;
        out.fact(
            "backup",
            format!("{} has log offsets {} to {}", args.dest.display(), log_range.start, log_range.end),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
