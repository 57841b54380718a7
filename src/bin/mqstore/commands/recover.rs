//! `mqstore recover`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanBytes;
use mqstore::{Damage, RecoveryReport, Shutdown, Store, TornTail};
use serde_json::{Value, json};

use crate::output::Output;
use crate::settings::Settings;
use crate::text::counted;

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
    let store = if args.dry_run { Store::open_read_only(&args.dir, config)? } else { Store::open(&args.dir, config)? };
    store.close()?;
    print(store.recovery(), args.dry_run, out)?;
    Ok(super::failure_if(!store.recovery().damage.is_empty()))
}

pub fn print(report: &RecoveryReport, dry_run: bool, out: &mut Output) -> Result<()> {
    if out.is_json { print_json(report, dry_run, out) } else { print_text(report, dry_run, out) }
}

pub fn describe(report: &RecoveryReport) -> String {
    let state = match report.shutdown {
        Shutdown::New => "empty",
        Shutdown::Clean => "stopped cleanly",
        Shutdown::Running => "in use by another process",
        _ => "not stopped cleanly",
    };
    format!("{state}{}", if report.adopted { "; it has no current checkpoint of mqstore's" } else { "" })
}

pub fn describe_cut(cut: &TornTail, is_done: bool) -> String {
    let fate = if is_done {
        format!("cut, and saved in {}", cut.saved_to.display())
    } else {
        "which recovery saves and cuts".to_owned()
    };
    format!("{} at offset {}, {fate}", counted(cut.log_range.end - cut.log_range.start, "byte"), cut.log_range.start)
}

pub fn cut_json(cut: &TornTail) -> Value {
    json!({"physical_offset": cut.log_range.start, "bytes": cut.log_range.end - cut.log_range.start, "saved_to": cut.saved_to.to_string_lossy()})
}

pub fn damage_json(damage: &Damage) -> Value {
    json!({"file": damage.path.to_string_lossy(), "file_offset": damage.file_offset, "physical_offset": damage.log_offset, "reason": damage.reason})
}

fn print_json(report: &RecoveryReport, dry_run: bool, out: &mut Output) -> Result<()> {
    Ok(out.json(&json!({
        "dry_run": dry_run,
        "clean_shutdown": matches!(report.shutdown, Shutdown::Clean | Shutdown::New),
        "adopted": report.adopted,
        "max_physical_offset": report.log_end,
        "checked_bytes": report.checked_bytes,
        "replayed_records": report.replayed_records,
        "cut": report.torn_tail.as_ref().map(cut_json),
        "queues_rebuilt": report.queues_rebuilt,
        "index_rebuilt": report.index_rebuilt,
        "damage": report.damage.iter().map(damage_json).collect::<Vec<_>>(),
        "notes": report.notes,
        "elapsed_ms": report.elapsed.as_secs_f64() * 1000.0,
    }))?)
}

fn print_text(report: &RecoveryReport, dry_run: bool, out: &mut Output) -> Result<()> {
    let rebuilt = if dry_run { "would be built again" } else { "built again" };
    out.fact("state", describe(report))?;
    out.fact("log end", format!("offset {}", report.log_end))?;
    out.fact("checked", format!("{} beyond the checkpoint", HumanBytes(report.checked_bytes)))?;
    out.fact("replayed", counted(report.replayed_records, "record"))?;
    out.fact("torn tail", report.torn_tail.as_ref().map_or("none".to_owned(), |cut| describe_cut(cut, !dry_run)))?;
    for (part, _) in
        [("queues", report.queues_rebuilt), ("index", report.index_rebuilt)].into_iter().filter(|(_, was)| *was)
    {
        out.fact(part, format!("{rebuilt} from the log"))?;
    }
    report.damage.iter().try_for_each(|damage| out.fact("damage", damage))?;
    report.notes.iter().try_for_each(|note| out.fact("note", note))?;
    Ok(out.fact("took", format!("{:.1?}{}", report.elapsed, if dry_run { "; nothing was changed" } else { "" }))?)
}
