//! Making sure that a backup overwrites nothing but an earlier backup of the same store.

use crate::disk::{Access, Disk};
use crate::error::{Error, Result};
use crate::format::sealed;
use crate::layout::Layout;
use crate::recovery::Opened;

const MAGIC: [u8; 8] = *b"MQSBACK\n";
/// The newest bytes of the copy's log, which are held against the source's.
const COMPARED_LEN: u64 = 64 << 10;

/// Marks a new or empty directory as a backup, and refuses any other that is not one.
pub(super) fn claim(disk: &Disk, from: &Layout, to: &Layout) -> Result<()> {
    let refusal = |why: &str| Err(Error::invalid_request(format!("cannot back up into {}: {why}", to.root.display())));
    let dest = disk.resolve(&to.root);
    if [&from.root].into_iter().chain(&from.log_dirs).any(|dir| dest.starts_with(disk.resolve(dir))) {
        return refusal("it is the store itself, or lies inside it");
    }
    if disk.exists(&to.backup_origin())? {
        return Ok(());
    }
    // The first step of a backup, and all that one can leave without the mark, is an empty directory of ours.
    let mut names = disk.list(&to.root)?;
    names.retain(|name| name != "lost+found" && to.root.join(name) != to.own_dir());
    if !names.is_empty() || !disk.list(&to.own_dir())?.is_empty() || disk.file_len(&to.root)?.is_some() {
        return refusal("it is neither an empty directory nor an earlier backup");
    }
    disk.create_dir_durably(&to.own_dir())?;
    disk.open(&to.backup_origin(), Access::Create)?;
    disk.sync_dir(&to.own_dir())
}

/// Notes which store is copied, and how far the copy's log may reach.
pub(super) fn record(disk: &Disk, to: &Layout, source: &Opened) -> Result<()> {
    let content = [
        &source.report.log_end.to_be_bytes()[..],
        &source.token,
        source.parts.layout.root.as_os_str().as_encoded_bytes(),
    ]
    .concat();
    disk.replace(&to.backup_origin(), &sealed::seal(MAGIC, &content))
}

/// Fails unless all that `copy` holds came from `source`.
pub(super) fn check_follows(copy: &Opened, source: &Opened) -> Result<()> {
    let (ours, theirs, end) = (&copy.parts.log.files, &source.parts.log.files, copy.report.log_end);
    let bytes = ours.disk.read_start(&ours.layout.backup_origin(), 1 << 16)?;
    let recorded = sealed::open(MAGIC, &bytes).ok().and_then(<[u8]>::split_first_chunk);
    let (copied_to, name) = recorded.map_or((0, &[][..]), |(end, name)| (u64::from_be_bytes(*end), name));
    let last =
        copy.last_record.map(|record| record.log_offset).filter(|&offset| offset >= source.log_start.max(ours.start()));
    let is_same_store = match last {
        Some(offset) => {
            let record_in = |files: &crate::commit_log::LogFiles| {
                files.with_record(offset, u64::MAX, |record| {
                    record.as_bytes()[..record.as_bytes().len().min(COMPARED_LEN as usize)].to_vec()
                })
            };
            record_in(ours)? == record_in(theirs)? || theirs.start() > offset
        }
        // With nothing left in common, the token tells, or since RocketMQ's runs change that, the path.
        None => {
            end == 0
                || name.split_at_checked(4).is_some_and(|(token, path)| {
                    token == source.token || path == theirs.layout.root.as_os_str().as_encoded_bytes()
                })
        }
    };
    let why = match () {
        () if end > copied_to => "messages have been put to it since it was made",
        () if end > source.report.log_end || !is_same_store => "it has messages that this store does not",
        () => return Ok(()),
    };
    Err(Error::invalid_request(format!(
        "cannot back up into {}: {why}. Use an empty directory",
        ours.layout.root.display()
    )))
}

/// Whether [`start_over`] was interrupted.
pub(super) fn is_starting_over(disk: &Disk, to: &Layout) -> Result<bool> {
    Ok(disk.file_len(&to.backup_origin())? == Some(0))
}

/// Removes the log and all that is derived from it, for when the source has expired all of that log.
pub(super) fn start_over(disk: &Disk, to: &Layout) -> Result<()> {
    disk.open(&to.backup_marker(), Access::Create)?;
    disk.replace(&to.backup_origin(), b"")?;
    for dir in [&to.log_dirs[0], &to.queue_dir(), &to.index_dir(), &to.staging_dir()] {
        disk.remove_tree(dir)?;
    }
    for file in [to.checkpoint(), to.java_checkpoint(), to.queue_table(0), to.queue_table(1)] {
        disk.remove(&file)?;
    }
    disk.sync_dir(&to.own_dir())?;
    disk.create_dir_durably(&to.log_dirs[0])?;
    disk.sync_dir(&to.log_dirs[0])
}
