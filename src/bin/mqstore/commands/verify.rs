//! `mqstore verify`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use indicatif::HumanBytes;
use mqstore::{Mismatch, Shutdown, Verification};
use serde_json::json;

use super::recover::{cut_json, damage_json, describe_cut};
use crate::output::Output;
use crate::settings::Settings;
use crate::text::counted;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let found = mqstore::verify(&args.dir, &settings.config(&args.dir)?, crate::progress::bar())?;
    if found.shutdown == Shutdown::Crashed {
        log::warn!("the store was not closed cleanly; this checks what recovery would keep");
    }
    if out.is_json {
        let mismatch =
            |mismatch: &Mismatch| json!({"file": mismatch.path.to_string_lossy(), "reason": mismatch.reason});
        out.json(&json!({
            "clean": found.is_clean(),
            "unfinished_backup": found.is_unfinished_backup,
            "records": found.records,
            "placeholders": found.placeholders,
            "compacted_records": found.compacted_records,
            "min_physical_offset": found.log_range.start,
            "max_physical_offset": found.log_range.end,
            "cut": found.torn_tail.as_ref().map(cut_json),
            "damage": found.damage.iter().map(damage_json).collect::<Vec<_>>(),
            "mismatches": found.mismatches.iter().map(mismatch).collect::<Vec<_>>(),
        }))?;
    } else {
        print_text(&found, out)?;
    }
    Ok(super::failure_if(!found.is_clean()))
}

fn print_text(found: &Verification, out: &mut Output) -> std::io::Result<()> {
    out.fact(
        "checked",
        format!("{} in {}", counted(found.records, "record"), HumanBytes(found.log_range.end - found.log_range.start)),
    )?;
    if found.compacted_records > 0 {
        out.fact("compacted", counted(found.compacted_records, "record"))?;
    }
    if found.placeholders > 0 {
        out.fact("repaired", format!("{} where a repair filled a hole", counted(found.placeholders, "record")))?;
    }
    found.torn_tail.iter().try_for_each(|cut| out.fact("torn tail", describe_cut(cut, false)))?;
    found.damage.iter().try_for_each(|damage| out.fact("damage", damage))?;
    found
        .mismatches
        .iter()
        .try_for_each(|Mismatch { path, reason, .. }| out.fact("mismatch", format!("{}: {reason}", path.display())))?;
    let verdict = match (found.damage.is_empty(), found.mismatches.is_empty()) {
        _ if found.is_unfinished_backup => "this is a backup that has not finished; run it again",
        (true, true) => "clean",
        (true, false) => "the log is whole; `mqstore rebuild` mends the rest",
        (false, _) => "the store is damaged; `mqstore repair` shows what can be saved",
    };
    out.fact("result", verdict)
}
