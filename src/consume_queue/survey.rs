//! Learning about the queues from their files, where there is no table to trust.

use std::path::{Path, PathBuf};

use super::{QueueFiles, partition_point};
use crate::disk::{Access, Disk};
use crate::error::Result;
use crate::format::parse_offset_name;
use crate::format::queue_entry::{ENTRY_LEN, Entry};
use crate::format::queue_table::Row;
use crate::layout::queue_names;

/// With more queues than this, a start looks only for their topics' directories. A get that
/// then meets a lost file finds its entries in the log.
const MAX_QUEUES_CHECKED: usize = 10_000;

/// What one queue's files say of it.
pub(crate) struct Found {
    pub row: Row,
    /// The entry before `row.end`, unless there is none.
    pub last: Option<Entry>,
    /// No file is missing, misnamed or of the wrong length.
    pub is_whole: bool,
}

/// The paths and lengths of some queue files, from which their size setting can be told.
pub(crate) fn sample_files(disk: &Disk, dir: &Path) -> Result<Vec<(PathBuf, u64)>> {
    let mut sample = Vec::new();
    for (topic, queue_id) in queue_names(disk, dir)?.into_iter().take(32) {
        let dir = dir.join(topic).join(queue_id.to_string());
        for name in disk.list(&dir)?.iter().filter(|name| parse_offset_name(name).is_some()).take(4) {
            sample.extend(disk.file_len(&dir.join(name))?.map(|len| (dir.join(name), len)));
        }
    }
    Ok(sample)
}

/// Every queue, as far as its entries point below the log offset `limit`.
pub(crate) fn all(files: &QueueFiles, limit: u64) -> Result<Vec<Found>> {
    queue_names(&files.disk, &files.dir)?
        .into_iter()
        .map(|(topic, queue_id)| one(files, topic, queue_id, limit))
        .collect()
}

fn one(files: &QueueFiles, topic: String, queue_id: u32, limit: u64) -> Result<Found> {
    let listed = files.list(&topic, queue_id)?;
    let first = listed.first().map_or(0, |(name, _)| files.file_start(name / ENTRY_LEN as u64));
    let mut found = Found { row: Row { topic, queue_id, first, end: first }, last: None, is_whole: true };
    for (index, (name, path)) in listed.iter().enumerate().rev() {
        let file = files.disk.open(path, Access::Read)?;
        let entry = |number: u64| {
            let mut raw = [0; ENTRY_LEN];
            file.read(number * ENTRY_LEN as u64, &mut raw).map(|_| Entry::decode(&raw))
        };
        let counts = |number| entry(number).map(|entry| entry.is_present() && entry.log_offset < limit);
        if found.last.is_none() && counts(0)? {
            let count = partition_point(0..files.entries_per_file(), counts)?;
            found.row.end = name / ENTRY_LEN as u64 + count;
            found.last = Some(entry(count.saturating_sub(1))?);
        }
        // A crash may have interrupted the creation of a file, but not of one with entries below the limit.
        if found.last.is_some() || limit == u64::MAX {
            found.is_whole &=
                file.len()? == files.file_len && *name == first * ENTRY_LEN as u64 + index as u64 * files.file_len;
        }
    }
    Ok(found)
}

/// The entry before `row.end`, if its file is whole.
pub(crate) fn last_entry(files: &QueueFiles, row: &Row) -> Result<Option<Entry>> {
    let (path, mut raw) = (files.path(&row.topic, row.queue_id, row.end - 1), [0; ENTRY_LEN]);
    if files.disk.file_len(&path)? != Some(files.file_len) {
        return Ok(None);
    }
    files.disk.open(&path, Access::Read)?.read(files.position(row.end - 1), &mut raw)?;
    Ok(Some(Entry::decode(&raw)))
}

/// The first file or directory that `rows` call for and that is missing or has the wrong length.
pub(crate) fn first_lost(files: &QueueFiles, rows: &[Row]) -> Result<Option<PathBuf>> {
    let mut checked_topic = "";
    for row in rows.iter().filter(|row| row.first < row.end) {
        if rows.len() <= MAX_QUEUES_CHECKED {
            for start in (files.file_start(row.first)..row.end).step_by(files.entries_per_file() as usize) {
                let path = files.path(&row.topic, row.queue_id, start);
                if files.disk.file_len(&path)? != Some(files.file_len) {
                    return Ok(Some(path));
                }
            }
        } else if std::mem::replace(&mut checked_topic, &row.topic) != row.topic
            && !files.disk.exists(&files.dir.join(&row.topic))?
        {
            return Ok(Some(files.dir.join(&row.topic)));
        }
    }
    Ok(None)
}
