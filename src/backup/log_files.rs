//! Copying the log, record by record, from a store whose retention may be deleting it.

use std::io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
use std::ops::Range;
use std::path::Path;

use super::Outcome::{self, Done, Overtaken};
use crate::commit_log::{Check, Cursor, LogFiles, Step};
use crate::disk::{Access, Disk, File};
use crate::error::Result;
use crate::format::{offset_name, record};
use crate::layout::Layout;
use crate::progress::ProgressReporter;

/// Records are gathered into writes of at least this many bytes.
const WRITE_LEN: usize = 1 << 20;

/// Opens up to `max_files` of the oldest files in `log_range`, which the source's retention would delete first.
/// They stay open in the cache of `source`, and so stay readable after they are deleted.
pub(super) fn open_oldest(source: &LogFiles, log_range: Range<u64>, max_files: usize) -> Result<Outcome<()>> {
    for base in log_range.step_by(source.file_len() as usize).take(max_files) {
        let is_missing = source.view(base, 0)?.is_none();
        if is_missing && source.start() > base {
            return Ok(Overtaken);
        }
    }
    Ok(Done(()))
}

/// Copies the records in `log_range`, checking each. Returns how many bytes it wrote.
pub(super) fn copy(
    source: &LogFiles,
    log_range: Range<u64>,
    dest: &Layout,
    reporter: &mut ProgressReporter<'_>,
) -> Result<Outcome<u64>> {
    let disk = source.disk();
    let file_len = source.file_len();
    let mut buffer = Vec::new();
    let mut copied_bytes = 0;
    reporter.begin("copying", log_range.clone());
    // The file in which the log ends is created even if it gets no record.
    for base in (source.base_of(log_range.start)..=log_range.end).step_by(file_len as usize) {
        let path = dest.log_dirs()[0].join(offset_name(base));
        if disk.file_len(&path)? != Some(file_len) {
            create_log_file(disk, dest, &path, file_len)?;
        }
        let dest_file = disk.open(&path, Access::Write)?;
        let range_in_file = log_range.start.max(base)..log_range.end.min(base + file_len);
        if !range_in_file.is_empty() {
            // A backup must not have records that a power cut could still take from the source.
            if let Some(source_file) = source.open_unmapped(base)? {
                sync_if_supported(&source_file)?;
            }
            let Done(bytes) = copy_records(source, range_in_file, &dest_file, &mut buffer, reporter)? else {
                return Ok(Overtaken);
            };
            copied_bytes += bytes;
        }
        dest_file.sync()?;
    }
    Ok(Done(copied_bytes))
}

/// Creates a log file of full length at `path`. The file is prepared outside the log directory, in which a crash must
/// leave neither a stray name nor a short file.
fn create_log_file(disk: &Disk, dest: &Layout, path: &Path, file_len: u64) -> Result<()> {
    let temp = dest.mqstore_dir().join("next-log-file");
    disk.write_and_rename(&temp, path, |file| file.set_len(file_len))?;
    disk.sync_parent(path)
}

/// Copies the records in `log_range`, which lies in one log file, through the empty `buffer`.
/// Returns how many bytes it wrote.
fn copy_records(
    source: &LogFiles,
    log_range: Range<u64>,
    dest_file: &File,
    buffer: &mut Vec<u8>,
    reporter: &mut ProgressReporter<'_>,
) -> Result<Outcome<u64>> {
    let base = source.base_of(log_range.start);
    let file_end = base + source.file_len();
    let mut cursor = Cursor::at(log_range.start);
    // This is the log offset of the buffer's first byte.
    let mut buffer_start = log_range.start;
    let mut copied_bytes = 0;
    while buffer_start < log_range.end {
        match cursor.next(source, log_range.end, Check::Checksums)? {
            Step::Record(record) => buffer.extend(record.as_bytes()),
            // The cursor has stepped over the blank that closes the file, and the copy needs that blank too.
            Step::End if log_range.end == file_end => {
                let records_end = buffer_start + buffer.len() as u64;
                buffer.extend(record::blank(file_end - records_end));
            }
            Step::End => {}
            Step::Invalid(_) if source.start() > base => return Ok(Overtaken),
            Step::Invalid(flaw) => return Err(source.damage(cursor.position(), flaw).into()),
        }
        if buffer.len() >= WRITE_LEN || cursor.position() >= log_range.end {
            let file_position = buffer_start - base;
            let len = buffer.len() as u64;
            dest_file.write(file_position, buffer)?;
            dest_file.start_writeback(file_position..file_position + len);
            copied_bytes += len;
            buffer.clear();
            buffer_start = cursor.position();
            reporter.reach(buffer_start);
        }
    }
    Ok(Done(copied_bytes))
}

/// Syncs `file`, unless it is on one of the read-only filesystems that have no sync, and nothing that needs one.
fn sync_if_supported(file: &File) -> Result<()> {
    match file.sync() {
        Err(error) if error.is_io(InvalidInput) || error.is_io(ReadOnlyFilesystem) => Ok(()),
        result => result,
    }
}
