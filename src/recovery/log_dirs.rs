//! Telling a wrong `storePathCommitLog` from a damaged log, which a repair would go on to fill with placeholders.
//!
//! Each writable open records the log's directories in a file of the store. That list only serves to refuse a wrong
//! setting. It never replaces the setting, because in a copy of the store it names the original's log.

use std::path::{Path, PathBuf};

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::parse_offset_name;
use crate::layout::Layout;

const MAX_LIST_LEN: u64 = 1 << 20;

/// Durably records the log's directories, one a line. A log that is only in the default directory has no such file.
pub(super) fn record(disk: &Disk, layout: &Layout) -> Result<()> {
    let mut text = String::new();
    if layout.log_dirs() != [layout.default_log_dir()] {
        for dir in layout.log_dirs() {
            let relative = dir.strip_prefix(layout.root()).unwrap_or(dir);
            text += &format!("{}\n", relative.display());
        }
    }
    let path = layout.log_dirs_file();
    let is_unchanged = disk.read_prefix(&path, u64::MAX)? == text.as_bytes();
    if is_unchanged {
        Ok(())
    } else if text.is_empty() {
        disk.remove_durably(&path)
    } else {
        disk.replace(&path, text.as_bytes())
    }
}

/// Reads the directories that [`record`] wrote.
fn load_recorded(disk: &Disk, layout: &Layout) -> Result<Vec<PathBuf>> {
    let bytes = disk.read_prefix(&layout.log_dirs_file(), MAX_LIST_LEN)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.lines().map(|dir| layout.root().join(dir)).collect())
}

/// What an open has found of the log in the configured directories.
pub(super) struct FoundLog {
    pub has_files: bool,
    /// The log offset at which the trusted checkpoint has the log start, or 0 without such a checkpoint.
    pub log_start: u64,
    pub seems_damaged: bool,
    /// After a crash the newest files may lie beyond the checkpoint, where their loss would not show as damage.
    pub has_crashed: bool,
}

/// Fails if some of the log seems to be in a directory that the settings leave out.
pub(super) fn check(disk: &Disk, layout: &Layout, found: &FoundLog) -> Result<()> {
    check_default_dir(disk, layout, found)?;
    let recorded = load_recorded(disk, layout)?;
    check_recorded_dirs(disk, layout, found, &recorded)?;

    let has_lost_whole_log = found.seems_damaged && !found.has_files;
    if recorded.is_empty() && has_lost_whole_log && is_left_out(disk, layout, &layout.default_log_dir()) {
        return refuse("it names no directory that has any of this store's log".to_owned());
    }
    Ok(())
}

/// Fails if the settings leave out the default directory, though it has log files that the store needs.
fn check_default_dir(disk: &Disk, layout: &Layout, found: &FoundLog) -> Result<()> {
    let dir = layout.default_log_dir();
    if !is_left_out(disk, layout, &dir) {
        return Ok(());
    }
    let explains_damage = found.seems_damaged && has_missing_file(disk, layout, &dir, found.log_start);
    // A backup that is opened with the original's setting would write to the original's log.
    let is_backup_with_own_log =
        || !log_file_bases(disk, &dir).is_empty() && matches!(disk.exists(&layout.backup_origin()), Ok(true));
    if explains_damage || is_backup_with_own_log() {
        return refuse(format!(
            "this store has log files in {}, which it leaves out; if they are stale, move them away",
            dir.display()
        ));
    }
    Ok(())
}

/// Fails if the settings leave out a directory that the log was last in, and the log seems incomplete without it.
fn check_recorded_dirs(disk: &Disk, layout: &Layout, found: &FoundLog, recorded: &[PathBuf]) -> Result<()> {
    for dir in recorded {
        if !is_left_out(disk, layout, dir) {
            continue;
        }
        let seems_incomplete =
            found.seems_damaged || (found.has_crashed && has_missing_file(disk, layout, dir, found.log_start));
        if seems_incomplete {
            let names: Vec<_> = recorded.iter().map(|dir| dir.display().to_string()).collect();
            let list = names.join(",");
            return refuse(format!(
                "the log is not all there, and was last in {list}. Give that list; or, if the log has moved, delete {}",
                layout.log_dirs_file().display()
            ));
        }
    }
    Ok(())
}

/// Whether `dir` is none of the configured log directories, by any path.
fn is_left_out(disk: &Disk, layout: &Layout, dir: &Path) -> bool {
    layout
        .log_dirs()
        .iter()
        .all(|configured| disk.resolve(configured) != disk.resolve(dir))
}

/// Whether `dir` has a log file, from `log_start` on, that is missing from the configured directories.
fn has_missing_file(disk: &Disk, layout: &Layout, dir: &Path, log_start: u64) -> bool {
    log_file_bases(disk, dir)
        .into_iter()
        .any(|base| base >= log_start && !layout.has_log_file(disk, base))
}

/// The log offset at which each log file in `dir` starts. A directory that cannot be listed counts as empty.
fn log_file_bases(disk: &Disk, dir: &Path) -> Vec<u64> {
    let names = disk.list(dir).unwrap_or_default();
    names.iter().filter_map(|name| parse_offset_name(name)).collect()
}

fn refuse(reason: String) -> Result<()> {
    Err(Error::invalid_setting("storePathCommitLog", reason))
}
