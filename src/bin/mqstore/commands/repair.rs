//! `mqstore repair`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use mqstore::{Hole, LostMessages, Repair};
use serde_json::json;

use super::recover::{cut_json, damage_json, describe_cut};
use crate::output::Output;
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
    let (config, bar) = (settings.config(&args.dir)?, crate::progress::bar());
    let repair = if args.apply {
        mqstore::repair(&args.dir, &config, bar)?
    } else {
        mqstore::plan_repair(&args.dir, &config, bar)?
    };
    if out.is_json {
        print_json(&repair, args.apply, out)?
    } else {
        print_text(&repair, args.apply, out)?
    }
    Ok(super::failure_if(!args.apply && !repair.damage.is_empty()))
}

fn print_json(repair: &Repair, applied: bool, out: &mut Output) -> std::io::Result<()> {
    let hole = |Hole { log_range, saved_to, .. }: &Hole| json!({"physical_offset": log_range.start, "bytes": log_range.end - log_range.start, "saved_to": saved_to.as_ref().map(|path| path.to_string_lossy())});
    let lost = |LostMessages { topic, queue_id, offsets, .. }: &LostMessages| json!({"topic": topic, "queue_id": queue_id, "min_offset": offsets.start, "max_offset": offsets.end});
    out.json(&json!({
        "applied": applied,
        "intact_records": repair.intact_records,
        "cut": repair.torn_tail.as_ref().map(cut_json),
        "damage": repair.damage.iter().map(damage_json).collect::<Vec<_>>(),
        "holes": repair.holes.iter().map(hole).collect::<Vec<_>>(),
        "lost": repair.lost.iter().map(lost).collect::<Vec<_>>(),
    }))
}

fn print_text(repair: &Repair, applied: bool, out: &mut Output) -> std::io::Result<()> {
    out.fact("intact", counted(repair.intact_records, "record"))?;
    let is_cut = applied && !repair.damage.is_empty();
    repair.torn_tail.iter().try_for_each(|cut| out.fact("torn tail", describe_cut(cut, is_cut)))?;
    if repair.damage.is_empty() {
        return out.fact("result", "the log is whole, and needs no repair");
    }
    repair.damage.iter().try_for_each(|damage| out.fact("damage", damage))?;
    for Hole { log_range, saved_to, .. } in &repair.holes {
        let saved = match saved_to {
            Some(path) if applied => format!(", saved in {}", path.display()),
            Some(path) => format!(", to be saved in {}", path.parent().unwrap_or(path).display()),
            None => String::new(),
        };
        out.fact(
            "hole",
            format!("{} at offset {}{saved}", counted(log_range.end - log_range.start, "byte"), log_range.start),
        )?;
    }
    for LostMessages { topic, queue_id, offsets, .. } in &repair.lost {
        let (first, last) = (offsets.start, offsets.end - 1);
        let offsets = if first == last { format!("offset {first}") } else { format!("offsets {first} to {last}") };
        out.fact("lost", format!("topic {topic}, queue {queue_id}, {offsets}"))?;
    }
    let lost = counted(repair.lost.iter().map(|lost| lost.offsets.end - lost.offsets.start).sum(), "message");
    out.fact(
        "result",
        if applied {
            format!("repaired, with {lost} lost")
        } else {
            format!("{lost} lost. Nothing was changed; --apply carries this out")
        },
    )
}
