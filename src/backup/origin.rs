//! Making sure that a backup overwrites nothing but an earlier backup of the same store.

use crate::commit_log::LogFiles;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::backup_origin::Origin;
use crate::layout::Layout;
use crate::recovery::Opened;

/// Marks a new or empty directory as a backup, and refuses any other that is not one.
pub(super) fn claim(disk: &Disk, from: &Layout, to: &Layout) -> Result<()> {
    let refusal = |why: &str| {
        Err(Error::invalid_request(format!(
            "cannot back up into {}: {why}",
            to.root().display()
        )))
    };
    let dest = disk.resolve(to.root());
    if [from.root()]
        .into_iter()
        .chain(from.log_dirs().iter().map(|dir| dir.as_path()))
        .any(|dir| dest.starts_with(disk.resolve(dir)))
    {
        return refusal("it is the store itself, or lies inside it");
    }
    if disk.exists(&to.backup_origin())? {
        return Ok(());
    }
    // The first step of a backup, and all that one can leave without the mark, is an empty directory of ours.
    let mut names = disk.list(to.root())?;
    names.retain(|name| name != "lost+found" && to.root().join(name) != to.mqstore_dir());
    if !names.is_empty() || !disk.list(&to.mqstore_dir())?.is_empty() || disk.file_len(to.root())?.is_some() {
        return refusal("it is neither an empty directory nor an earlier backup");
    }
    disk.create_dir_durably(&to.mqstore_dir())?;
    disk.create_durably(&to.backup_origin())
}

/// Marks the copy as unfinished, and notes which store it follows and how far its log may reach.
pub(super) fn begin(disk: &Disk, to: &Layout, source: &Opened) -> Result<()> {
    disk.create_durably(&to.backup_marker())?;
    let origin = Origin {
        copied_to: source.report.log_end,
        token: source.token,
    };
    disk.replace(&to.backup_origin(), &origin.encode())
}

/// Fails unless all that `copy` holds came from `source`.
pub(super) fn check_follows(copy: &Opened, source: &Opened) -> Result<()> {
    let (ours, theirs, end) = (
        copy.state.log().files(),
        source.state.log().files(),
        copy.report.log_end,
    );
    let origin = Origin::decode(&ours.disk().read_prefix(&ours.layout().backup_origin(), 1 << 16)?).unwrap_or_default();
    let newest = copy
        .last_record
        .map(|record| record.log_offset)
        .max(end.checked_sub(1).map(|last| ours.base_of(last)));
    let record_in =
        |files: &LogFiles, offset| files.with_record(offset, u64::MAX, |record| crc32fast::hash(record.as_bytes()));
    // A store that was restored from the copy has the copy's token.
    let has_token = [origin.token, copy.token].contains(&source.token);
    let is_same_store = match newest.filter(|&offset| offset >= source.log_start.max(copy.log_start)) {
        Some(offset) => record_in(ours, offset)? == record_in(theirs, offset)? || theirs.start() > offset && has_token,
        // With no record in common only the token tells, and each run of RocketMQ changes that.
        None => has_token || end == copy.log_start && copy.state.queues().created().get() == 0,
    };
    let why = match () {
        () if copy.log_start > source.log_start && is_same_store => "it has expired messages that this store still has",
        () if end > origin.copied_to => "messages have been put to it since it was made",
        () if end > source.report.log_end || !is_same_store => "it has messages that this store does not",
        () => return Ok(()),
    };
    Err(Error::invalid_request(format!(
        "cannot back up into {}: {why}. Use an empty directory",
        ours.layout().root().display()
    )))
}
