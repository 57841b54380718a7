//! `mqstore clean`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use mqstore::{Cleaning, Store};
use serde_json::json;

use crate::output::Output;
use crate::settings::{Settings, change_store};
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
    /// Expire the log files whose newest message is older than this, such as 12h [default: fileReservedTime, 72h]
    #[arg(long, value_name = "AGE", value_parser = crate::time::parse_age)]
    older_than: Option<Duration>,
    /// Delete them. Without this, nothing is changed
    #[arg(long)]
    apply: bool,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let mut config = settings.config(&args.dir)?.create_if_missing(false);
    if let Some(age) = args.older_than {
        config = config.retention(Some(age)).roll_interval(age);
    }
    let with_held_kept = |store: &Store, clean: fn(&Store) -> mqstore::Result<Cleaning>| {
        let needed = crate::broker::oldest_needed(store, &args.dir, &mut 0)?;
        store.keep_from(Some(needed).filter(|needed| *needed < store.status().dispatched));
        clean(store)
    };
    let cleaning = if args.apply {
        change_store(&args.dir, config, |store| with_held_kept(store, Store::clean))?
    } else {
        with_held_kept(&Store::open_read_only(&args.dir, config)?, Store::plan_clean)?
    };
    let Cleaning { log_files, log_bytes, log_start, trimmed_topics, uncompacted_topics, held_back, .. } = &cleaning;
    if out.is_json {
        let files: Vec<_> = log_files.iter().map(|path| path.to_string_lossy()).collect();
        out.json(&json!({
            "applied": args.apply, "files": files, "bytes": log_bytes, "min_physical_offset": log_start,
            "trimmed_topics": trimmed_topics, "uncompacted_topics": uncompacted_topics, "held_back": held_back,
        }))?;
        return Ok(ExitCode::SUCCESS);
    }
    let files = format!("{}, {}", counted(log_files.len() as u64, "log file"), HumanBytes(*log_bytes));
    out.fact(if args.apply { "deleted" } else { "expired" }, files)?;
    out.fact("log start", format!("offset {log_start}"))?;
    trimmed_topics.iter().try_for_each(|topic| out.fact("trimmed", format!("{topic}, by its own retention")))?;
    uncompacted_topics.iter().try_for_each(|topic| {
        out.fact("dropped", format!("the compacted data of {topic}, which is no longer compacted"))
    })?;
    held_back.iter().try_for_each(|reason| out.fact("held back", reason))?;
    if !(args.apply || log_files.is_empty() && trimmed_topics.is_empty() && uncompacted_topics.is_empty()) {
        out.line("Nothing was changed. Run it again with --apply.")?;
    }
    Ok(ExitCode::SUCCESS)
}
