//! Carrying out a repair. Damaged bytes are always saved aside before they are overwritten or removed.

use std::collections::BTreeSet;
use std::path::Path;

use super::repair_plan::{self, Hole, Repair, RepairPlan};
use crate::commit_log::LogFiles;
use crate::compacted::{Compacted, MANIFEST};
use crate::compaction::Segments;
use crate::config::Config;
use crate::disk::{Access, Disk, File};
use crate::error::{Damage, Result};
use crate::format::offset_name;
use crate::health::Health;
use crate::layout::Layout;
use crate::progress::ProgressReporter;
use crate::recovery::{self, Intent};

/// Locks the store, plans the repair, and carries it out.
pub(super) fn run(config: &Config, layout: &Layout, reporter: &mut ProgressReporter<'_>) -> Result<Repair> {
    let disk = &config.disk;
    let lock = recovery::lock(config, layout)?;
    let examined = recovery::open_read_only(config, layout, Intent::Examine)?;
    let RepairPlan { mut repair, fill } = repair_plan::plan(&examined, reporter)?;
    let log = examined.state.log();

    let damaged_paths = paths_outside_log(&repair.damage);
    save_compacted_files(disk, &layout.saved_dir(), &damaged_paths)?;
    salvage_compacted_queues(examined.state.compacted(), log.health(), &damaged_paths)?;
    let is_log_intact = repair.damage.iter().all(Damage::is_outside_log);
    if is_log_intact {
        return Ok(repair);
    }

    let files = log.files();
    save_holes(files, &repair.holes)?;
    disk.create_dir_durably(&layout.mqstore_dir())?;
    for dir in layout.log_dirs() {
        disk.create_dir_durably(dir)?;
    }
    // If the repair is interrupted from here on, the marker keeps the store from being opened for writing.
    disk.create_durably(&layout.repair_marker())?;
    files.restore_rescued()?;
    correct_file_lengths(files)?;
    fill.write(files)?;
    drop(examined);

    let (opened, mut writable) = recovery::open_writable(config, layout, lock, Intent::FinishRepair, reporter)?;
    recovery::close(&opened.state, &writable.checkpointer, &mut writable.allocator)?;
    disk.remove_durably(&layout.repair_marker())?;
    repair.torn_tail = opened.report.torn_tail;
    Ok(repair)
}

/// The damaged files of compacted data.
fn paths_outside_log(damage: &[Damage]) -> BTreeSet<&Path> {
    damage
        .iter()
        .filter(|damage| damage.is_outside_log())
        .map(|damage| damage.path.as_path())
        .collect()
}

/// Copies each damaged segment to `saved_dir`. For a damaged manifest, the queue's whole directory is moved there,
/// since nothing else says which of its segments count.
fn save_compacted_files(disk: &Disk, saved_dir: &Path, damaged_paths: &BTreeSet<&Path>) -> Result<()> {
    for (number, path) in damaged_paths.iter().enumerate() {
        disk.create_dir_durably(saved_dir)?;
        let saved_to = saved_dir.join(format!("compacted-{}-{number}", disk.now_ms()));
        let file = disk.open_if_present(path, Access::Read)?;
        if path.ends_with(MANIFEST)
            && let Some(queue_dir) = path.parent()
        {
            disk.move_durably(queue_dir, &saved_to)?;
        } else if let Some(file) = file {
            disk.replace_with(&saved_to, |copy| file.copy_to(0..file.len()?, copy, 0))?;
        }
    }
    Ok(())
}

/// Rewrites each compacted queue that has a damaged file, keeping the records that can still be read.
fn salvage_compacted_queues(compacted: &Compacted, health: &Health, damaged_paths: &BTreeSet<&Path>) -> Result<()> {
    for queue in compacted.all() {
        let is_damaged = damaged_paths.iter().any(|path| path.starts_with(&queue.dir));
        if is_damaged {
            Segments::new(compacted, health, &queue).salvage()?;
        }
    }
    Ok(())
}

/// Saves the bytes of each hole to the file that the plan names for it.
fn save_holes(files: &LogFiles, holes: &[Hole]) -> Result<()> {
    for Hole { log_range, saved_to } in holes {
        if let Some(path) = saved_to {
            let spans = files.nonzero_spans(log_range.clone())?;
            files.save(&spans, log_range.start, path)?;
        }
    }
    Ok(())
}

/// Gives every log file the length that the log's files should have.
fn correct_file_lengths(files: &LogFiles) -> Result<()> {
    for base in files.bases()? {
        let Some(file) = files.open(base, Access::Write)? else {
            continue;
        };
        let actual_len = file.len()?;
        if actual_len > files.file_len() {
            save_excess(files, base, &file, actual_len)?;
        }
        if actual_len != files.file_len() {
            file.set_len(files.file_len())?;
            file.sync()?;
        }
    }
    Ok(())
}

/// Durably saves the bytes by which `file`, the log file at `base`, is too long.
fn save_excess(files: &LogFiles, base: u64, file: &File, actual_len: u64) -> Result<()> {
    let disk = files.disk();
    let saved_dir = files.layout().saved_dir();
    disk.create_dir_durably(&saved_dir)?;
    let saved_to = saved_dir.join(format!("{}-excess", offset_name(base)));
    let saved = disk.open(&saved_to, Access::Create)?;
    file.copy_to(files.file_len()..actual_len, &saved, 0)?;
    saved.sync()?;
    disk.sync_dir(&saved_dir)
}
