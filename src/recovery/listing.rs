//! Listing the log's files, including those that are left only in the staging directory.

use super::report::RecoveryReport;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::checkpoint::Checkpoint;
use crate::format::parse_offset_name;
use crate::format::record::HEAD_LEN;
use crate::layout::Layout;

/// A log file as it is on disk.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListedLogFile {
    /// The log offset at which the file starts, which is also its name.
    pub base: u64,
    pub len: u64,
}

pub(super) struct Listing {
    /// The log's files, oldest first.
    pub files: Vec<ListedLogFile>,
    /// The bases of those files whose only name is in the staging directory.
    pub rescued: Vec<u64>,
}

/// Lists the log's files. `checkpoint` is our checkpoint, unless RocketMQ has started since it was written.
pub(super) fn list_log_files(
    disk: &Disk,
    layout: &Layout,
    checkpoint: Option<&Checkpoint>,
    report: &mut RecoveryReport,
) -> Result<Listing> {
    let mut listing = Listing {
        files: list_log_dirs(disk, layout, checkpoint, report)?,
        rescued: Vec::new(),
    };
    if let Some(pair) = listing.files.windows(2).find(|pair| pair[0].base == pair[1].base) {
        let reason = format!("log file {:020} is in two of its directories", pair[0].base);
        return Err(Error::invalid_setting("storePathCommitLog", reason));
    }
    if let Some(checkpoint) = checkpoint {
        listing.rescue_staged_files(disk, layout, checkpoint.log_start, report)?;
    }
    Ok(listing)
}

/// The unexpired files in the log's directories, oldest first. Anything else that is there gets a note in `report`.
fn list_log_dirs(
    disk: &Disk,
    layout: &Layout,
    checkpoint: Option<&Checkpoint>,
    report: &mut RecoveryReport,
) -> Result<Vec<ListedLogFile>> {
    let is_aligned = |base: &u64| checkpoint.is_none_or(|checkpoint| base.is_multiple_of(checkpoint.log_file_len));
    let has_expired = |base: u64| checkpoint.is_some_and(|checkpoint| base < checkpoint.log_start);
    let mut files = Vec::new();
    for dir in layout.log_dirs() {
        for name in disk.list(dir)? {
            let path = dir.join(&name);
            let base = parse_offset_name(&name).filter(is_aligned);
            let len = disk.file_len(&path)?;
            match (base, len) {
                // Retention will delete an expired file.
                (Some(base), _) if has_expired(base) => {}
                (Some(base), Some(len)) => files.push(ListedLogFile { base, len }),
                _ if is_unfinished_copy(&name) => {}
                _ => report.notes.push(format!(
                    "{} is no log file, and keeps RocketMQ from opening the store",
                    path.display()
                )),
            }
        }
    }
    files.sort_unstable();
    Ok(files)
}

impl Listing {
    /// Adds the files that have records, but have lost their name in the log's directories.
    ///
    /// RocketMQ, started on a running store, unlinks the empty next log file before it fails on the lock. The store
    /// goes on to write to that file, which still has its hard link in the staging directory.
    fn rescue_staged_files(
        &mut self,
        disk: &Disk,
        layout: &Layout,
        log_start: u64,
        report: &mut RecoveryReport,
    ) -> Result<()> {
        let staging_dir = layout.staging_dir();
        for name in disk.list(&staging_dir)? {
            let path = staging_dir.join(&name);
            let Some(len) = disk.file_len(&path)? else { continue };
            let Some(base) = parse_offset_name(&name) else { continue };
            let is_listed = self.files.iter().any(|file| file.base == base);
            if base < log_start || is_listed {
                continue;
            }
            let first_head = disk.read_prefix(&path, HEAD_LEN as u64)?;
            let is_unwritten = first_head.iter().all(|&byte| byte == 0);
            // A running store may have begun the file since the log's directories were listed.
            if is_unwritten || layout.has_log_file(disk, base) {
                continue;
            }
            report.notes.push(format!(
                "log file {name} had been removed, and is put back from {}",
                path.display()
            ));
            self.files.push(ListedLogFile { base, len });
            self.rescued.push(base);
        }
        self.files.sort_unstable();
        Ok(())
    }
}

/// Whether `name` is the temporary copy of a log file, which a crash in
/// [`LogFiles::detach_readers`](crate::commit_log::LogFiles::detach_readers) leaves behind.
pub(super) fn is_unfinished_copy(name: &str) -> bool {
    name.split_once('.')
        .is_some_and(|(stem, extension)| extension == Disk::TEMP_EXTENSION && parse_offset_name(stem).is_some())
}
