//! Working out how far the queues and the log are durable in a store that has no trusted checkpoint, such as one that
//! RocketMQ left.
//!
//! After a clean stop every queue entry counts. After a crash, the entries count only as far as the times in
//! RocketMQ's checkpoint show them to be durable.

use super::queue_start::{QueueStart, rows_from_files};
use crate::commit_log::{Check, Cursor, LogFiles, Step};
use crate::consume_queue::QueueFiles;
use crate::consume_queue::survey::{self, SurveyedQueue};
use crate::error::Result;
use crate::format::checkpoint::{JavaCheckpoint, RecordId};
use crate::format::queue_entry::Entry;
use crate::format::queue_table::Row;
use crate::format::record::Record;

/// The margin that RocketMQ's own recovery allows for the times in its checkpoint being inexact.
const JAVA_TIME_MARGIN_MS: i64 = 3000;

/// A queue entry that points more than this many files past the last log file is taken to be damaged itself.
const MAX_LOST_FILES: u64 = 1024;

/// What the queue files of an adopted store say about the queues and the log.
pub(super) struct AdoptedQueues {
    pub queues: QueueStart,
    /// The log offset that the log must reach. A bad record below it is damage.
    pub log_mark: u64,
    /// The newest record that a queue's last entry points at.
    pub last_record: Option<QueuedRecord>,
}

/// A good record that matches its queue entry.
#[derive(Clone, Copy)]
pub(super) struct QueuedRecord {
    pub id: RecordId,
    /// The log offset at which the record ends.
    pub end: u64,
}

/// A queue's last entry that does not lead to its record. Either the entry or the log is damaged.
struct DanglingEntry {
    row: Row,
    entry: Entry,
}

/// Reads the queues from their files, and checks each one's last entry against the log.
/// `crash_times` is RocketMQ's checkpoint if the store has crashed.
pub(super) fn survey_queues(
    files: &LogFiles,
    queue_files: &QueueFiles,
    bases: &[u64],
    crash_times: Option<&JavaCheckpoint>,
) -> Result<AdoptedQueues> {
    let durable_end = match crash_times {
        Some(times) => durable_end_by_time(files, bases, times)?,
        None => u64::MAX,
    };
    let mut findings = Findings::new();
    for queue in survey::all(queue_files, durable_end)? {
        findings.check_queue(files, queue_files, queue)?;
    }

    // A crash may have torn any entry, so the entries then say nothing about the log's length. With no log file at
    // all, however, only the entries show that the log is lost.
    let log_mark = if crash_times.is_some() && !bases.is_empty() {
        durable_end
    } else {
        let last_record_end = findings.last_record.map_or(files.start(), |record| record.end);
        let lost_records_end = end_of_lost_records(files, bases, findings.dangling)?;
        last_record_end.max(lost_records_end)
    };

    let mut queues = QueueStart::new(findings.rows, log_mark);
    if let Some(reason) = findings.rebuild_reason {
        queues.require_rebuild(files, reason);
    } else if findings.replay_from < log_mark {
        let earlier_rows = rows_from_files(queue_files, findings.replay_from)?;
        queues.set_back(earlier_rows, findings.replay_from);
    }
    Ok(AdoptedQueues {
        queues,
        log_mark,
        last_record: findings.last_record,
    })
}

/// What the queues that have been checked so far show.
struct Findings {
    rows: Vec<Row>,
    /// Why the queues must be rebuilt, if some queue does not match the log.
    rebuild_reason: Option<String>,
    last_record: Option<QueuedRecord>,
    dangling: Vec<DanglingEntry>,
    /// The lowest log offset from which some queue may have lost entries, or `u64::MAX`.
    replay_from: u64,
}

impl Findings {
    fn new() -> Self {
        Self {
            rows: Vec::new(),
            rebuild_reason: None,
            last_record: None,
            dangling: Vec::new(),
            replay_from: u64::MAX,
        }
    }

    fn check_queue(&mut self, files: &LogFiles, queue_files: &QueueFiles, queue: SurveyedQueue) -> Result<()> {
        let SurveyedQueue { row, last, is_whole } = queue;
        // A filler or an expired entry has no record that it could be checked against.
        let last_entry = last.filter(|entry| *entry != Entry::FILLER && entry.log_offset >= files.start());
        // A queue's oldest entries cannot have expired while the log still starts at 0.
        let has_lost_oldest = row.first > 0 && files.start() == 0;
        let mut matches_log = is_whole && !has_lost_oldest;

        if let Some(entry) = last_entry {
            if let Some(record) = record_of_last_entry(files, &row, entry)? {
                if self.last_record.is_none_or(|newest| newest.end < record.end) {
                    self.last_record = Some(record);
                }
            } else {
                matches_log = false;
                self.dangling.push(DanglingEntry {
                    row: row.clone(),
                    entry,
                });
            }
        }
        // A queue whose last file is exactly full may have lost the next file, and only a replay of the log can tell.
        let ends_with_full_file = row.end > 0 && queue_files.position(row.end) == 0;
        if ends_with_full_file {
            let covered_to = last_entry.map_or(files.start(), |entry| entry.end());
            self.replay_from = self.replay_from.min(covered_to);
        }
        if !matches_log {
            let queue_dir = queue_files.queue_dir(&row.topic, row.queue_id);
            self.rebuild_reason = Some(format!("{} does not match the log", queue_dir.display()));
        }
        self.rows.push(row);
        Ok(())
    }
}

/// The record that `entry`, the last entry of the queue `row`, points at. Returns `None` if the record there is bad,
/// or is not that entry's.
fn record_of_last_entry(files: &LogFiles, row: &Row, entry: Entry) -> Result<Option<QueuedRecord>> {
    let found = files.with_record(entry.log_offset, u64::MAX, |record| {
        let matches_entry = is_last_of_queue(record, row) && record.end() == entry.end();
        matches_entry.then(|| QueuedRecord {
            id: RecordId {
                log_offset: entry.log_offset,
                store_timestamp: record.store_timestamp(),
            },
            end: entry.end(),
        })
    })?;
    Ok(found.ok().flatten())
}

/// Whether `record` has the last queue offset of the queue `row`.
fn is_last_of_queue(record: &Record<'_>, row: &Row) -> bool {
    record.topic() == row.topic
        && record.queue_id() == row.queue_id
        && record.queue_offset().wrapping_add(1) == row.end
        && record.transaction().is_queued()
}

/// How far the log once went according to the `dangling` entries, or 0 if none of them shows a lost record.
///
/// An entry is itself the damaged one, and does not count, if its values are implausible or if the log has its record
/// in another place.
fn end_of_lost_records(files: &LogFiles, bases: &[u64], mut dangling: Vec<DanglingEntry>) -> Result<u64> {
    let max_plausible_end = bases
        .last()
        .map_or(u64::MAX, |last| last.saturating_add(MAX_LOST_FILES * files.file_len()));
    let is_plausible = |entry: Entry| entry.end() <= max_plausible_end && u64::from(entry.size) < files.file_len();
    dangling.retain(|suspect| is_plausible(suspect.entry));

    let mut cursor = Cursor::at(files.start());
    while !dangling.is_empty() {
        let Step::Record(record) = cursor.next(files, u64::MAX, Check::Lengths)? else {
            break;
        };
        dangling.retain(|suspect| !is_last_of_queue(&record, &suspect.row));
    }
    Ok(dangling.iter().map(|suspect| suspect.entry.end()).max().unwrap_or(0))
}

/// The log offset below which log and queues survived a crash: the start of the newest log file whose first record is
/// older than RocketMQ's checkpoint. Without any log file it is `u64::MAX`, so that every queue entry counts.
fn durable_end_by_time(files: &LogFiles, bases: &[u64], times: &JavaCheckpoint) -> Result<u64> {
    if bases.is_empty() {
        return Ok(u64::MAX);
    }
    let durable_until = times.log_time.min(times.queue_time).saturating_sub(JAVA_TIME_MARGIN_MS);
    for &base in bases.iter().rev() {
        let first_store_time = files.with_record(base, u64::MAX, |record| record.store_timestamp())?;
        if first_store_time.is_ok_and(|time| time <= durable_until) {
            return Ok(base);
        }
    }
    Ok(files.start())
}
