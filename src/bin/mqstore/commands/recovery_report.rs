//! Printing a recovery report, and the torn tails and damage that several commands report in the same form.

use std::io;

use indicatif::HumanBytes;
use mqstore::{Damage, RecoveryReport, Shutdown, TornTail};
use serde_json::{Value, json};

use crate::output::Output;
use crate::text::counted;

/// Whether the changes that a report describes have been made.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    DryRun,
    Applied,
}

pub fn print(report: &RecoveryReport, mode: Mode, out: &mut Output) -> io::Result<()> {
    if out.is_json {
        print_json(report, mode, out)
    } else {
        print_text(report, mode, out)
    }
}

fn print_json(report: &RecoveryReport, mode: Mode, out: &mut Output) -> io::Result<()> {
    out.json(&json!({
        "dry_run": mode == Mode::DryRun,
        "clean_shutdown": matches!(report.shutdown, Shutdown::Clean | Shutdown::New),
        "adopted": report.adopted,
        "max_physical_offset": report.log_end,
        "checked_bytes": report.checked_bytes,
        "replayed_records": report.replayed_records,
        "cut": report.torn_tail.as_ref().map(torn_tail_json),
        "queues_rebuilt": report.queues_rebuilt,
        "index_rebuilt": report.index_rebuilt,
        "damage": report.damage.iter().map(damage_json).collect::<Vec<_>>(),
        "notes": report.notes,
        "elapsed_ms": report.elapsed.as_secs_f64() * 1000.0,
    }))
}

fn print_text(report: &RecoveryReport, mode: Mode, out: &mut Output) -> io::Result<()> {
    out.fact("state", describe_state(report))?;
    out.fact("log end", format!("offset {}", report.log_end))?;
    out.fact(
        "checked",
        format!("{} beyond the checkpoint", HumanBytes(report.checked_bytes)),
    )?;
    out.fact("replayed", counted(report.replayed_records, "record"))?;
    match &report.torn_tail {
        Some(torn_tail) => out.fact("torn tail", describe_torn_tail(torn_tail, mode))?,
        None => out.fact("torn tail", "none")?,
    }
    let rebuilt = match mode {
        Mode::DryRun => "would be built again from the log",
        Mode::Applied => "built again from the log",
    };
    if report.queues_rebuilt {
        out.fact("queues", rebuilt)?;
    }
    if report.index_rebuilt {
        out.fact("index", rebuilt)?;
    }
    for damage in &report.damage {
        out.fact("damage", damage)?;
    }
    for note in &report.notes {
        out.fact("note", note)?;
    }
    let dry_run_remark = if mode == Mode::DryRun {
        "; nothing was changed"
    } else {
        ""
    };
    out.fact("took", format!("{:.1?}{dry_run_remark}", report.elapsed))
}

fn describe_state(report: &RecoveryReport) -> String {
    let state = match report.shutdown {
        Shutdown::New => "empty",
        Shutdown::Clean => "stopped cleanly",
        Shutdown::Running => "in use by another process",
        _ => "not stopped cleanly",
    };
    let adoption_remark = if report.adopted {
        "; it has no current checkpoint of mqstore's"
    } else {
        ""
    };
    format!("{state}{adoption_remark}")
}

/// Describes a torn tail, which has been truncated if `mode` is [`Mode::Applied`].
pub fn describe_torn_tail(torn_tail: &TornTail, mode: Mode) -> String {
    let outcome = match mode {
        Mode::DryRun => "which recovery saves and cuts".to_owned(),
        Mode::Applied => format!("cut, and saved in {}", torn_tail.saved_to.display()),
    };
    let range = &torn_tail.log_range;
    format!(
        "{} at offset {}, {outcome}",
        counted(range.end - range.start, "byte"),
        range.start
    )
}

pub fn torn_tail_json(torn_tail: &TornTail) -> Value {
    let range = &torn_tail.log_range;
    json!({
        "physical_offset": range.start,
        "bytes": range.end - range.start,
        "saved_to": torn_tail.saved_to.to_string_lossy(),
    })
}

pub fn damage_json(damage: &Damage) -> Value {
    json!({
        "file": damage.path.to_string_lossy(),
        "file_offset": damage.file_offset,
        "physical_offset": damage.log_offset,
        "reason": damage.reason,
    })
}
