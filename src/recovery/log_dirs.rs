//! Telling a wrong `storePathCommitLog` from a damaged log, which a repair would go on to fill with placeholders.
//!
//! The setting is not taken from the note: in a copy of the store, that names the original's log.

use std::path::PathBuf;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::layout::Layout;

pub(super) fn note(disk: &Disk, layout: &Layout) -> Result<()> {
    let path = layout.log_dirs_note();
    let line = |dir: &PathBuf| format!("{}\n", dir.strip_prefix(&layout.root).unwrap_or(dir).display());
    let text: String = if layout.log_dirs == [layout.usual_log_dir()] {
        String::new()
    } else {
        layout.log_dirs.iter().map(line).collect()
    };
    match () {
        () if disk.read_start(&path, u64::MAX)? == text.as_bytes() => Ok(()),
        () if text.is_empty() => disk.remove_durably(&path),
        () => disk.replace(&path, text.as_bytes()),
    }
}

/// Fails if the log `seems_damaged` while a directory that it was in is left out. A backup's log
/// is never left out, since the list would be the original's.
pub(super) fn check(disk: &Disk, layout: &Layout, seems_damaged: bool) -> Result<()> {
    let (usual, note) = (layout.usual_log_dir(), layout.log_dirs_note());
    let is_left_out = |dir: &PathBuf| layout.log_dirs.iter().all(|listed| disk.resolve(listed) != disk.resolve(dir));
    let refusal = |reason| Err(Error::invalid_setting("storePathCommitLog", reason));
    if is_left_out(&usual)
        && !disk.list(&usual)?.is_empty()
        && (seems_damaged || disk.exists(&layout.backup_origin())?)
    {
        return refusal(format!("this store has log files in {}, which it leaves out", usual.display()));
    }
    if !seems_damaged {
        return Ok(());
    }
    let noted: Vec<PathBuf> =
        String::from_utf8_lossy(&disk.read_start(&note, 1 << 20)?).lines().map(|dir| layout.root.join(dir)).collect();
    if noted.iter().any(is_left_out) {
        let list = noted.iter().map(|dir| dir.display().to_string()).collect::<Vec<_>>().join(",");
        return refusal(format!(
            "the log is not all there, and was last in {list}. Give that list; or, if the log has moved, delete {}",
            note.display()
        ));
    }
    Ok(())
}
