//! Telling a wrong `storePathCommitLog` from a damaged log, which a repair would go on to fill with placeholders.
//!
//! The setting is not taken from the note: in a copy of the store, that names the original's log.

use std::path::PathBuf;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::parse_offset_name;
use crate::layout::Layout;

pub(super) fn note(disk: &Disk, layout: &Layout) -> Result<()> {
    let path = layout.log_dirs_file();
    let line = |dir: &PathBuf| format!("{}\n", dir.strip_prefix(layout.root()).unwrap_or(dir).display());
    let text: String = if layout.log_dirs() == [layout.default_log_dir()] {
        String::new()
    } else {
        layout.log_dirs().iter().map(line).collect()
    };
    match () {
        () if disk.read_prefix(&path, u64::MAX)? == text.as_bytes() => Ok(()),
        () if text.is_empty() => disk.remove_durably(&path),
        () => disk.replace(&path, text.as_bytes()),
    }
}

/// What an open has found of the log.
pub(super) struct Found {
    pub has_files: bool,
    /// Where the checkpoint has the log start.
    pub start: u64,
    pub seems_damaged: bool,
    /// The newest files may then be beyond the checkpoint, where their loss would not show.
    pub has_crashed: bool,
}

/// Fails if the log seems to be in a directory that is left out.
pub(super) fn check(disk: &Disk, layout: &Layout, found: &Found) -> Result<()> {
    let (usual, note) = (layout.default_log_dir(), layout.log_dirs_file());
    let is_left_out = |dir: &&PathBuf| {
        layout
            .log_dirs()
            .iter()
            .all(|listed| disk.resolve(listed) != disk.resolve(dir))
    };
    let bases_in = |dir: &PathBuf| {
        disk.list(dir)
            .unwrap_or_default()
            .into_iter()
            .filter_map(|name| parse_offset_name(&name))
    };
    let has_lacking = |dir: &PathBuf| bases_in(dir).any(|base| base >= found.start && !layout.has_log_file(disk, base));
    let refusal = |reason| Err(Error::invalid_setting("storePathCommitLog", reason));

    // A backup that is opened with the original's list would write to the original's log.
    let is_whole_backup =
        || bases_in(&usual).next().is_some() && matches!(disk.exists(&layout.backup_origin()), Ok(true));
    if is_left_out(&&usual) && (found.seems_damaged && has_lacking(&usual) || is_whole_backup()) {
        return refusal(format!(
            "this store has log files in {}, which it leaves out; if they are stale, move them away",
            usual.display()
        ));
    }
    let text = String::from_utf8_lossy(&disk.read_prefix(&note, 1 << 20)?).into_owned();
    let noted: Vec<PathBuf> = text.lines().map(|dir| layout.root().join(dir)).collect();
    if noted
        .iter()
        .filter(is_left_out)
        .any(|dir| found.seems_damaged || found.has_crashed && has_lacking(dir))
    {
        let list = noted
            .iter()
            .map(|dir| dir.display().to_string())
            .collect::<Vec<_>>()
            .join(",");
        return refusal(format!(
            "the log is not all there, and was last in {list}. Give that list; or, if the log has moved, delete {}",
            note.display()
        ));
    }
    if noted.is_empty() && found.seems_damaged && !found.has_files && is_left_out(&&usual) {
        return refusal("it names no directory that has any of this store's log".to_owned());
    }
    Ok(())
}
