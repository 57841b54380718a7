//! `mqstore clean`: lists the files that retention would expire, and with `--apply` deletes them.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use mqstore::broker::operations::{Clean, Cleaned};
use serde_json::json;

use crate::output::Output;
use crate::settings::{Settings, UsageError};
use crate::target::{Place, Use};
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// Expire the log files whose newest message is older than this, such as 12h [default: fileReservedTime, 72h]
    #[arg(long, value_name = "AGE", value_parser = crate::time::parse_age)]
    older_than: Option<Duration>,
    /// Delete them. Without this, nothing is changed
    #[arg(long)]
    apply: bool,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let clean = Clean {
        older_than: args.older_than,
        applies: args.apply,
    };
    let usage = if args.apply { Use::Change } else { Use::Read };
    let cleaning = args.place.with_target(settings, usage, |target| {
        // The plan that these settings have shown is not what the broker would do.
        let is_misled = target.is_broker() && args.place.dir.is_some() && settings.has_overrides();
        ensure!(
            !is_misled,
            UsageError("a running broker cleans by its own settings; use --older-than, or `mqstore config`".to_owned())
        );
        target.run(&clean)
    })?;
    if out.is_json {
        print_json(&cleaning, args, out)?;
    } else {
        print_text(&cleaning, args, out)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_json(cleaning: &Cleaned, args: &Args, out: &mut Output) -> io::Result<()> {
    out.json(&json!({
        "applied": args.apply,
        "files": cleaning.log_files,
        "bytes": cleaning.log_bytes,
        "min_physical_offset": cleaning.log_start,
        "trimmed_topics": cleaning.trimmed_topics,
        "uncompacted_topics": cleaning.uncompacted_topics,
        "held_back": cleaning.held_back,
    }))
}

fn print_text(cleaning: &Cleaned, args: &Args, out: &mut Output) -> io::Result<()> {
    let Cleaned {
        log_files,
        log_bytes,
        log_start,
        trimmed_topics,
        uncompacted_topics,
        held_back,
    } = cleaning;
    let label = if args.apply { "deleted" } else { "expired" };
    out.fact(
        label,
        format!(
            "{}, {}",
            counted(log_files.len() as u64, "log file"),
            HumanBytes(*log_bytes)
        ),
    )?;
    out.fact("log start", format!("offset {log_start}"))?;
    for topic in trimmed_topics {
        out.fact("trimmed", format!("{topic}, by its own retention"))?;
    }
    for topic in uncompacted_topics {
        out.fact(
            "dropped",
            format!("the compacted data of {topic}, which is no longer compacted"),
        )?;
    }
    if let Some(reason) = held_back {
        out.fact("held back", reason)?;
    }
    let has_changes = !log_files.is_empty() || !trimmed_topics.is_empty() || !uncompacted_topics.is_empty();
    if has_changes && !args.apply {
        out.line("Nothing was changed. Run it again with --apply.")?;
    }
    Ok(())
}
