//! Examining the queue files when a store is opened: to check them against the queue table, or to learn about the
//! queues where there is no table to trust.

use std::path::{Path, PathBuf};

use super::{QueueFiles, partition_point};
use crate::disk::{Access, Disk, File};
use crate::error::Result;
use crate::format::parse_offset_name;
use crate::format::queue_entry::{ENTRY_LEN, Entry};
use crate::format::queue_table::Row;
use crate::layout::queue_names;

/// With more queues than this, an open looks only for their topics' directories, and not for each file.
/// A get that then meets a lost file rebuilds its entries from the log.
const MAX_QUEUES_CHECKED: usize = 10_000;
const MAX_SAMPLED_QUEUES: usize = 32;
const MAX_SAMPLED_FILES_PER_QUEUE: usize = 4;

/// What one queue's files say about the queue.
pub(crate) struct SurveyedQueue {
    pub row: Row,
    /// The entry before `row.end`, if the queue has any entry.
    pub last: Option<Entry>,
    /// Whether no file is missing, misnamed or of the wrong length.
    pub is_whole: bool,
}

/// The paths and lengths of a few queue files, which show the file size that the store was written with.
pub(crate) fn sample_files(disk: &Disk, dir: &Path) -> Result<Vec<(PathBuf, u64)>> {
    let mut sample = Vec::new();
    for (topic, queue_id) in queue_names(disk, dir)?.into_iter().take(MAX_SAMPLED_QUEUES) {
        let queue_dir = dir.join(topic).join(queue_id.to_string());
        let names = disk.list(&queue_dir)?;
        let queue_file_names = names.iter().filter(|name| parse_offset_name(name).is_some());
        for name in queue_file_names.take(MAX_SAMPLED_FILES_PER_QUEUE) {
            let path = queue_dir.join(name);
            if let Some(len) = disk.file_len(&path)? {
                sample.push((path, len));
            }
        }
    }
    Ok(sample)
}

/// Surveys every queue, counting only the entries that point below the log offset `log_limit`.
pub(crate) fn all(files: &QueueFiles, log_limit: u64) -> Result<Vec<SurveyedQueue>> {
    let names = queue_names(files.disk(), &files.dir)?;
    names
        .into_iter()
        .map(|(topic, queue_id)| survey_queue(files, topic, queue_id, log_limit))
        .collect()
}

/// Surveys one queue, from its newest file to its oldest.
fn survey_queue(files: &QueueFiles, topic: String, queue_id: u32, log_limit: u64) -> Result<SurveyedQueue> {
    let listed = files.list(&topic, queue_id)?;
    let first = listed
        .first()
        .map_or(0, |(byte_offset, _)| files.file_start(byte_offset / ENTRY_LEN as u64));
    let mut found = SurveyedQueue {
        row: Row {
            topic,
            queue_id,
            first,
            end: first,
        },
        last: None,
        is_whole: true,
    };
    for (index, (byte_offset, path)) in listed.iter().enumerate().rev() {
        let file = files.disk().open(path, Access::Read)?;
        let is_below_limit = |number: u64| {
            let entry = read_entry(&file, number * ENTRY_LEN as u64)?;
            Ok(entry.is_present() && entry.log_offset < log_limit)
        };
        if found.last.is_none() && is_below_limit(0)? {
            let count = partition_point(0..files.entries_per_file(), is_below_limit)?;
            found.row.end = byte_offset / ENTRY_LEN as u64 + count;
            found.last = Some(read_entry(&file, count.saturating_sub(1) * ENTRY_LEN as u64)?);
        }
        // A crash may have interrupted the creation of a file, but not of a file with entries below the limit.
        let must_be_complete = found.last.is_some() || log_limit == u64::MAX;
        if must_be_complete {
            let is_complete = file.len()? == files.file_len()
                && *byte_offset == first * ENTRY_LEN as u64 + index as u64 * files.file_len();
            found.is_whole &= is_complete;
        }
    }
    Ok(found)
}

/// Reads the entry before `row.end`. Returns `None` if its file is missing or has the wrong length.
pub(crate) fn last_entry(files: &QueueFiles, row: &Row) -> Result<Option<Entry>> {
    let last_offset = row.end - 1;
    let path = files.path(&row.topic, row.queue_id, last_offset);
    if !exists_with_right_len(files, &path)? {
        return Ok(None);
    }
    let file = files.disk().open(&path, Access::Read)?;
    let entry = read_entry(&file, files.position(last_offset))?;
    Ok(Some(entry))
}

/// The first file or directory that `rows` call for, and that is missing or has the wrong length.
pub(crate) fn first_lost_path(files: &QueueFiles, rows: &[Row]) -> Result<Option<PathBuf>> {
    if rows.len() <= MAX_QUEUES_CHECKED {
        first_lost_file(files, rows)
    } else {
        first_lost_topic_dir(files, rows)
    }
}

fn first_lost_file(files: &QueueFiles, rows: &[Row]) -> Result<Option<PathBuf>> {
    for row in rows.iter().filter(|row| row.first < row.end) {
        let file_starts = (files.file_start(row.first)..row.end).step_by(files.entries_per_file() as usize);
        for start in file_starts {
            let path = files.path(&row.topic, row.queue_id, start);
            if !exists_with_right_len(files, &path)? {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}

fn first_lost_topic_dir(files: &QueueFiles, rows: &[Row]) -> Result<Option<PathBuf>> {
    let mut checked_topic = "";
    for row in rows.iter().filter(|row| row.first < row.end) {
        if row.topic == checked_topic {
            continue;
        }
        checked_topic = &row.topic;
        let topic_dir = files.dir.join(&row.topic);
        if !files.disk().exists(&topic_dir)? {
            return Ok(Some(topic_dir));
        }
    }
    Ok(None)
}

fn exists_with_right_len(files: &QueueFiles, path: &Path) -> Result<bool> {
    Ok(files.disk().file_len(path)? == Some(files.file_len()))
}

fn read_entry(file: &File, position: u64) -> Result<Entry> {
    let mut raw = [0; ENTRY_LEN];
    file.read(position, &mut raw)?;
    Ok(Entry::decode(&raw))
}
