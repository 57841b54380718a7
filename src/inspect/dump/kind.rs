//! Telling what kind of file something is.

use super::item::{TIMES, number};
use super::{log, number_in_name};
use crate::disk::File;
use crate::error::Result;
use crate::format::checkpoint::{self, JAVA_LEN, SLOT_LEN};
use crate::format::queue_entry::{ENTRY_LEN, Entry};
use crate::format::{compacted, index, parse_number_name, queue_table, removals};

/// A kind of file in a store. `store-layout/` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileKind {
    /// A file of the log, or bytes that were saved from one.
    CommitLog,
    /// A file of a queue.
    ConsumeQueue,
    /// A file of the key index.
    Index,
    /// RocketMQ's `checkpoint`.
    RocketMqCheckpoint,
    /// `mqstore.checkpoint`.
    Checkpoint,
    /// `mqstore/queues.0` or `.1`.
    QueueTable,
    /// `mqstore/removals`.
    Removals,
    /// A compacted queue's `manifest`.
    Manifest,
    /// One of its segments.
    Segment,
    /// A backup's `mqstore/backup`.
    BackupOrigin,
    /// `lock`, `abort`, the epochs, the broker's id, or a JSON file.
    Text,
}

pub(super) fn of(file: &File, len: u64) -> Result<Option<FileKind>> {
    let start = file.read_vec(0, 2 * SLOT_LEN)?;
    let half = file.read_vec(len / 2, 8)?;
    let magics = [
        (checkpoint::MAGIC, FileKind::Checkpoint),
        (removals::MAGIC, FileKind::Removals),
        (compacted::MANIFEST_MAGIC, FileKind::Manifest),
        (crate::format::backup_origin::MAGIC, FileKind::BackupOrigin),
    ];
    // Each of these is there twice.
    if let Some((_, kind)) = magics.iter().find(|(magic, _)| start.starts_with(magic) || half == *magic) {
        return Ok(Some(*kind));
    }
    let time_at = |at: usize| start.get(at..at + 8).map_or(0, number);
    let is_time_or_none = |at: usize| time_at(at) == 0 || TIMES.contains(&time_at(at));
    let is_blank_from = |at: usize| start.iter().skip(at).all(|&byte| byte == 0);
    let name = file.path().file_name().unwrap_or_default().to_string_lossy();
    let entries = start.as_chunks::<ENTRY_LEN>().0.iter().map(Entry::decode).take(8).filter(|entry| entry.size != 0);
    let is_entry = |entry: Entry| {
        entry == Entry::FILLER || entry.is_present() && entry.log_offset < 1 << 56 && entry.size < 1 << 30
    };
    let is_text = str::from_utf8(&start[..start.len().min(4)]).is_ok() && start.iter().all(|&byte| byte >= 9);
    Ok(Some(match () {
        () if start.starts_with(&compacted::SEGMENT_HEAD[..8]) => FileKind::Segment,
        () if log::has_magic(&start) => FileKind::CommitLog,
        () if name == "checkpoint" => FileKind::RocketMqCheckpoint,
        () if name.starts_with("queues.") => FileKind::QueueTable,
        () if parse_number_name(&name, index::NAME_DIGITS).is_some() => FileKind::Index,
        () if is_text
            && (name == "lock"
                || name == "log-dirs"
                || ["abort", "epochFileCheckpoint", "brokerIdentity", "mqstore.leading"]
                    .iter()
                    .any(|known| name.starts_with(known))
                || name.contains(".json")
                || start.trim_ascii().starts_with(b"{")) =>
        {
            FileKind::Text
        }
        () if len == JAVA_LEN as u64
            && TIMES.contains(&time_at(0))
            && is_time_or_none(8)
            && is_time_or_none(16)
            && is_blank_from(40) =>
        {
            FileKind::RocketMqCheckpoint
        }
        () if TIMES.contains(&time_at(0)) && TIMES.contains(&time_at(8)) => FileKind::Index,
        () if entries.clone().filter(|entry| is_entry(*entry)).count() * 2 > entries.count() => FileKind::ConsumeQueue,
        () if log::first_record(file, 0, len, None)?.is_some() => FileKind::CommitLog,
        () if start.len() as u64 == len && queue_table::decode(&start).is_some_and(|rows| !rows.is_empty()) => {
            FileKind::QueueTable
        }
        () if number_in_name(file).is_none() => return Ok(None),
        () if file.path().components().any(|part| part.as_os_str() == "consumequeue") => FileKind::ConsumeQueue,
        () if len.is_multiple_of(ENTRY_LEN as u64) && !len.is_multiple_of(1024) => FileKind::ConsumeQueue,
        () => FileKind::CommitLog,
    }))
}
