//! `mqstore repair`: plans the repair of a damaged log, and with `--apply` carries it out.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use mqstore::{Hole, LostMessages, PartialWrite, Repair};
use serde_json::{Value, json};

use super::recovery_report::{Mode, damage_json, describe_torn_tail, torn_tail_json};
use crate::output::Output;
use crate::progress;
use crate::settings::Settings;
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,

    /// Carry out the repair. Without this, nothing is changed
    #[arg(long)]
    apply: bool,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let config = settings.config(&args.dir)?;
    let mode = if args.apply { Mode::Applied } else { Mode::DryRun };
    let repair = match mode {
        Mode::Applied => mqstore::repair(&args.dir, &config, progress::bar_callback())?,
        Mode::DryRun => mqstore::plan_repair(&args.dir, &config, progress::bar_callback())?,
    };
    if out.is_json {
        print_json(&repair, mode, out)?;
    } else {
        print_text(&repair, mode, out)?;
    }
    let damage_remains = mode == Mode::DryRun && !repair.damage.is_empty();
    Ok(super::failure_if(damage_remains))
}

fn print_json(repair: &Repair, mode: Mode, out: &mut Output) -> io::Result<()> {
    out.json(&json!({
        "applied": mode == Mode::Applied,
        "intact_records": repair.intact_records,
        "cut": repair.torn_tail.as_ref().map(torn_tail_json),
        "damage": repair.damage.iter().map(damage_json).collect::<Vec<_>>(),
        "holes": repair.holes.iter().map(hole_json).collect::<Vec<_>>(),
        "lost": repair.lost.iter().map(lost_json).collect::<Vec<_>>(),
        "partial_writes": repair.partial_writes.iter().map(partial_write_json).collect::<Vec<_>>(),
    }))
}

fn hole_json(hole: &Hole) -> Value {
    json!({
        "physical_offset": hole.log_range.start,
        "bytes": hole.log_range.end - hole.log_range.start,
        "saved_to": hole.saved_to.as_ref().map(|path| path.to_string_lossy()),
    })
}

fn lost_json(lost: &LostMessages) -> Value {
    json!({
        "topic": lost.topic,
        "queue_id": lost.queue_id,
        "min_offset": lost.offsets.start,
        "max_offset": lost.offsets.end,
    })
}

fn partial_write_json(write: &PartialWrite) -> Value {
    json!({
        "physical_offset": write.log_range.start,
        "bytes": write.log_range.end - write.log_range.start,
        "messages": write.messages,
        "intact_messages": write.intact_messages,
    })
}

fn print_text(repair: &Repair, mode: Mode, out: &mut Output) -> io::Result<()> {
    out.fact("intact", counted(repair.intact_records, "record"))?;
    if let Some(torn_tail) = &repair.torn_tail {
        // Without damage even `--apply` changes nothing, and the torn tail is left to recovery.
        let truncation = if repair.damage.is_empty() { Mode::DryRun } else { mode };
        out.fact("torn tail", describe_torn_tail(torn_tail, truncation))?;
    }
    if repair.damage.is_empty() {
        return out.fact("result", "the log is whole, and needs no repair");
    }
    for damage in &repair.damage {
        out.fact("damage", damage)?;
    }
    for hole in &repair.holes {
        out.fact("hole", describe_hole(hole, mode))?;
    }
    for lost in &repair.lost {
        out.fact("lost", describe_lost(lost))?;
    }
    for write in &repair.partial_writes {
        out.fact("partial", describe_partial_write(write))?;
    }
    let lost_count = repair
        .lost
        .iter()
        .map(|lost| lost.offsets.end - lost.offsets.start)
        .sum();
    let lost = counted(lost_count, "message");
    let result = match mode {
        Mode::Applied => format!("repaired, with {lost} lost"),
        Mode::DryRun => format!("{lost} lost. Nothing was changed; --apply carries this out"),
    };
    out.fact("result", result)
}

fn describe_hole(hole: &Hole, mode: Mode) -> String {
    let saved = match (&hole.saved_to, mode) {
        (Some(path), Mode::Applied) => format!(", saved in {}", path.display()),
        (Some(path), Mode::DryRun) => format!(", to be saved in {}", path.parent().unwrap_or(path).display()),
        (None, _) => String::new(),
    };
    let range = &hole.log_range;
    format!(
        "{} at offset {}{saved}",
        counted(range.end - range.start, "byte"),
        range.start
    )
}

fn describe_partial_write(write: &PartialWrite) -> String {
    let outcome = if write.intact_messages < write.messages {
        format!(
            "{} of its {}",
            write.intact_messages,
            counted(write.messages, "message")
        )
    } else {
        "its messages, but perhaps not its offset commits".to_owned()
    };
    format!("the atomic write at offset {} keeps {outcome}", write.log_range.start)
}

fn describe_lost(lost: &LostMessages) -> String {
    let first = lost.offsets.start;
    let last = lost.offsets.end - 1;
    let offsets = if first == last {
        format!("offset {first}")
    } else {
        format!("offsets {first} to {last}")
    };
    format!("topic {}, queue {}, {offsets}", lost.topic, lost.queue_id)
}
