//! Making sure that a backup overwrites nothing but an earlier backup of the same store.
//!
//! A backup's *origin file* marks its directory as a backup, and says which store it is a copy of.

use std::path::PathBuf;

use crate::commit_log::LogFiles;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::backup_origin::Origin;
use crate::format::record::Flaw;
use crate::layout::Layout;
use crate::recovery::Opened;

const MAX_ORIGIN_FILE_LEN: u64 = 1 << 16;

/// Marks a new or empty directory as a backup, accepts one that is marked already, and refuses any other.
pub(super) fn claim_directory(disk: &Disk, source: &Layout, dest: &Layout) -> Result<()> {
    if is_inside_source(disk, source, dest) {
        return Err(refusal(dest, "it is the store itself, or lies inside it"));
    }
    if disk.exists(&dest.backup_origin())? {
        return Ok(());
    }
    if !is_new_or_empty(disk, dest)? {
        return Err(refusal(dest, "it is neither an empty directory nor an earlier backup"));
    }
    disk.create_dir_durably(&dest.mqstore_dir())?;
    disk.create_durably(&dest.backup_origin())
}

/// Whether `dest` is, or lies inside, the source's root or one of its log directories.
fn is_inside_source(disk: &Disk, source: &Layout, dest: &Layout) -> bool {
    let dest_root = disk.resolve(dest.root());
    let log_dirs = source.log_dirs().iter().map(PathBuf::as_path);
    let mut source_dirs = std::iter::once(source.root()).chain(log_dirs);
    source_dirs.any(|dir| dest_root.starts_with(disk.resolve(dir)))
}

/// Whether `dest` is absent or an empty directory. An empty `mqstore/` in it is allowed, since a backup that is
/// interrupted before it has created the origin file leaves that behind.
fn is_new_or_empty(disk: &Disk, dest: &Layout) -> Result<bool> {
    let mut other_names = disk.list(dest.root())?;
    other_names.retain(|name| name != "lost+found" && dest.root().join(name) != dest.mqstore_dir());
    if !other_names.is_empty() {
        return Ok(false);
    }
    if !disk.list(&dest.mqstore_dir())?.is_empty() {
        return Ok(false);
    }
    let is_file = disk.file_len(dest.root())?.is_some();
    Ok(!is_file)
}

/// Marks the copy as unfinished, and records which store it is a copy of and how far its log may reach.
pub(super) fn mark_unfinished(disk: &Disk, dest: &Layout, origin: Origin) -> Result<()> {
    disk.create_durably(&dest.backup_marker())?;
    disk.replace(&dest.backup_origin(), &origin.encode())
}

/// Fails unless every record in `copy` came from `source`, and `copy` has expired nothing that `source` still has.
pub(super) fn check_is_copy_of(copy: &Opened, source: &Opened) -> Result<()> {
    let copy_log = copy.state.log().files();
    let copy_end = copy.report.log_end;
    let dest = copy_log.layout();
    let origin_bytes = copy_log
        .disk()
        .read_prefix(&dest.backup_origin(), MAX_ORIGIN_FILE_LEN)?;
    let origin = Origin::decode(&origin_bytes).unwrap_or_default();
    let is_same_store = is_same_store(copy, source, origin)?;

    let reason = if is_same_store && copy.log_start > source.log_start {
        "it has expired messages that this store still has"
    } else if copy_end > origin.copied_to {
        "messages have been put to it since it was made"
    } else if !is_same_store || copy_end > source.report.log_end {
        "it has messages that this store does not"
    } else {
        return Ok(());
    };
    Err(refusal(dest, &format!("{reason}. Use an empty directory")))
}

/// Whether `copy` was made from `source`. A record that both logs have decides, or failing that the checkpoint's token.
fn is_same_store(copy: &Opened, source: &Opened, origin: Origin) -> Result<bool> {
    let copy_log = copy.state.log().files();
    let source_log = source.state.log().files();
    let copy_end = copy.report.log_end;
    // A source that was restored from the copy has the copy's own token.
    let has_same_token = source.token == origin.token || source.token == copy.token;

    // The record to compare is the last one that the checkpoint knows, or the first in the last file if that is later.
    let last_record_offset = copy.last_record.map(|record| record.log_offset);
    let last_file_base = copy_end.checked_sub(1).map(|last_byte| copy_log.base_of(last_byte));
    let common_start = source.log_start.max(copy.log_start);
    match last_record_offset.max(last_file_base) {
        Some(log_offset) if log_offset >= common_start => {
            if checksum_of_record(copy_log, log_offset)? == checksum_of_record(source_log, log_offset)? {
                return Ok(true);
            }
            let has_just_expired = source_log.start() > log_offset;
            Ok(has_just_expired && has_same_token)
        }
        // With no record in common only the token can tell, and each run of RocketMQ changes the token.
        // A copy that has neither records nor queues can follow any store.
        _ => {
            let is_copy_empty = copy_end == copy.log_start && copy.state.queues().count() == 0;
            Ok(has_same_token || is_copy_empty)
        }
    }
}

/// The checksum of a whole record, or the flaw that is found in the record's place.
type ChecksumOrFlaw = Result<u32, Flaw>;

fn checksum_of_record(files: &LogFiles, log_offset: u64) -> Result<ChecksumOrFlaw> {
    files.with_record(log_offset, u64::MAX, |record| crc32fast::hash(record.as_bytes()))
}

fn refusal(dest: &Layout, reason: &str) -> Error {
    Error::invalid_request(format!("cannot back up into {}: {reason}", dest.root().display()))
}
