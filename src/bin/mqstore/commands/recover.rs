//! `mqstore recover`: opens and closes a store, and reports what recovery did or would do.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use mqstore::Store;

use super::recovery_report::{self, Mode};
use crate::output::Output;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,

    /// Only report what recovery would do
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let config = settings.config(&args.dir)?.create_if_missing(false);
    let mode = if args.dry_run { Mode::DryRun } else { Mode::Applied };
    let store = match mode {
        Mode::DryRun => Store::open_read_only(&args.dir, config)?,
        Mode::Applied => Store::open(&args.dir, config)?,
    };
    store.close()?;
    recovery_report::print(store.recovery(), mode, out)?;
    Ok(super::failure_if(!store.recovery().damage.is_empty()))
}
