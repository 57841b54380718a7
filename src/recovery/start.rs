//! Where recovery starts: how far the log, the queues and the index are known to be durable.

use crate::commit_log::{Check, Cursor, LogFiles, Step};
use crate::consume_queue::{QueueFiles, survey, table};
use crate::error::Result;
use crate::format::checkpoint::{Checkpoint, JavaCheckpoint, RecordId};
use crate::format::index::Header;
use crate::format::queue_entry::Entry;
use crate::format::queue_table::Row;
use crate::format::record::Record;
use crate::index::IndexDir;
use crate::index::survey::{self as index_survey, KeptFiles, ListedIndexFile};
use crate::removals::Removals;

/// Java itself allows this much for its checkpoint's times being taken a little early.
const JAVA_TIME_MARGIN_MS: i64 = 3000;

/// An entry that points more files than this past the last is taken for junk.
const MAX_LOST_FILES: u64 = 1024;

pub(super) struct QueueStart {
    pub rows: Vec<Row>,
    /// The rows describe the queues as they were at this log offset.
    pub mark: u64,
    /// Why the queues must be built again from the whole log, if they must.
    pub rebuild_reason: Option<String>,
    /// The rows and mark as they were first found, if they have been set back since.
    pub as_found: Option<(Vec<Row>, u64)>,
}

impl QueueStart {
    /// Empties every queue. One that the log has no record of any more keeps its next offset.
    pub fn rebuild(&mut self, files: &LogFiles, reason: String) {
        self.as_found.get_or_insert_with(|| (self.rows.clone(), self.mark));
        for row in &mut self.rows {
            // Nothing has expired from a log that starts at 0, so it alone says where each queue ends.
            row.end = if files.start() == 0 { 0 } else { row.end };
            row.first = row.end;
        }
        (self.mark, self.rebuild_reason) = (files.start(), Some(reason));
    }

    /// Only its last entry says that a deleted queue has been put to since. If that has expired, the log cannot give it back.
    pub fn keep_signs_of_life(&mut self, files: &LogFiles, queues: &QueueFiles, removals: &Removals) -> Result<()> {
        for row in self.rows.iter_mut().filter(|row| row.end > 0) {
            let deleted_at = removals.of(&row.topic).deleted_at;
            let is_sign = |last: Entry| last.is_present() && (deleted_at..files.start()).contains(&last.log_offset);
            if deleted_at > 0 && survey::last_entry(queues, row)?.is_some_and(is_sign) {
                row.first = row.end - 1;
            }
        }
        Ok(())
    }
}

/// The queues as our checkpoint left them. The second value is false if its table is lost.
pub(super) fn queues_of_checkpoint(
    files: &LogFiles,
    queue_files: &QueueFiles,
    checkpoint: &Checkpoint,
) -> Result<(QueueStart, bool)> {
    let Some(rows) = table::load(files.disk(), files.layout(), checkpoint.table)? else {
        let rows = survey::all(queue_files, u64::MAX)?
            .into_iter()
            .map(|found| found.row)
            .collect();
        let mut start = QueueStart {
            rows,
            mark: checkpoint.queue_mark,
            rebuild_reason: None,
            as_found: None,
        };
        start.rebuild(
            files,
            format!(
                "{} is damaged",
                files.layout().queue_table(checkpoint.table.file).display()
            ),
        );
        return Ok((start, false));
    };
    let lost = survey::first_lost_path(queue_files, &rows)?;
    let mut start = QueueStart {
        rows,
        mark: checkpoint.queue_mark,
        rebuild_reason: None,
        as_found: None,
    };
    if let Some(path) = lost {
        start.rebuild(files, format!("{} is missing or has the wrong length", path.display()));
    }
    Ok((start, true))
}

/// What another writer's files say of its log.
pub(super) struct Foreign {
    pub queues: QueueStart,
    /// The log must reach this far.
    pub log_mark: u64,
    /// The newest record that a queue entry vouches for, and its end.
    pub last_record: Option<(RecordId, u64)>,
}

/// The queues as their files have them: whole after a clean stop, and after a crash as far as
/// Java's checkpoint vouches for them.
pub(super) fn foreign(
    files: &LogFiles,
    queue_files: &QueueFiles,
    bases: &[u64],
    crashed_at: Option<&JavaCheckpoint>,
) -> Result<Foreign> {
    let limit = crashed_at.map_or(Ok(u64::MAX), |times| durable_by_time(files, bases, times))?;
    let (mut rows, mut rebuild_reason, mut last_record, mut suspects) = (Vec::new(), None, None, Vec::new());
    let mut replay_from = u64::MAX;
    for survey::SurveyedQueue { row, last, is_whole } in survey::all(queue_files, limit)? {
        let last = last.filter(|entry| *entry != Entry::FILLER && entry.log_offset >= files.start());
        let mut is_sound = is_whole && (row.first == 0 || files.start() > 0);
        if let Some(entry) = last {
            let time_if_right = |record: &Record<'_>| {
                (is_last_of(record, &row) && record.end() == entry.end()).then(|| record.store_timestamp())
            };
            match files.with_record(entry.log_offset, u64::MAX, time_if_right)? {
                Ok(Some(store_timestamp)) if last_record.is_none_or(|(_, end)| end < entry.end()) => {
                    last_record = Some((
                        RecordId {
                            log_offset: entry.log_offset,
                            store_timestamp,
                        },
                        entry.end(),
                    ));
                }
                Ok(Some(_)) => {}
                _ => {
                    is_sound = false;
                    suspects.push((row.clone(), entry));
                }
            }
        }
        // A queue that ends exactly with a file may have lost the next, and only the log can tell.
        if row.end > 0 && queue_files.position(row.end) == 0 {
            replay_from = replay_from.min(last.map_or(files.start(), |entry| entry.end()));
        }
        if !is_sound {
            rebuild_reason = Some(format!(
                "{} does not match the log",
                queue_files.queue_dir(&row.topic, row.queue_id).display()
            ));
        }
        rows.push(row);
    }
    let log_mark = match crashed_at {
        // A crash may have torn any entry, but with no log at all, the entries are what shows that it is lost.
        Some(_) if !bases.is_empty() => limit,
        _ => last_record
            .map_or(files.start(), |(_, end)| end)
            .max(end_of_lost_records(files, bases, suspects)?),
    };
    let mut queues = QueueStart {
        rows,
        mark: log_mark,
        rebuild_reason: None,
        as_found: None,
    };
    if let Some(reason) = rebuild_reason {
        queues.rebuild(files, reason);
    } else if replay_from < log_mark {
        queues.as_found = Some((std::mem::take(&mut queues.rows), log_mark));
        queues.rows = survey::all(queue_files, replay_from)?
            .into_iter()
            .map(|found| found.row)
            .collect();
        queues.mark = replay_from;
    }
    Ok(Foreign {
        queues,
        log_mark,
        last_record,
    })
}

fn is_last_of(record: &Record<'_>, row: &Row) -> bool {
    let address = (record.topic(), record.queue_id(), record.queue_offset().wrapping_add(1));
    address == (&row.topic, row.queue_id, row.end) && record.transaction().is_queued()
}

/// `suspects` are queues' last entries that lead to no record. Where the log has the record
/// elsewhere, or the entry is absurd, the entry is what is damaged. The others show how far the log once went.
fn end_of_lost_records(files: &LogFiles, bases: &[u64], mut suspects: Vec<(Row, Entry)>) -> Result<u64> {
    let horizon = bases
        .last()
        .map_or(u64::MAX, |last| last.saturating_add(MAX_LOST_FILES * files.file_len()));
    suspects.retain(|(_, entry)| entry.end() <= horizon && u64::from(entry.size) < files.file_len());
    let mut cursor = Cursor::at(files.start());
    while !suspects.is_empty()
        && let Step::Record(record) = cursor.next(files, u64::MAX, Check::Frame)?
    {
        suspects.retain(|(row, _)| !is_last_of(&record, row));
    }
    Ok(suspects.iter().map(|(_, entry)| entry.end()).max().unwrap_or(0))
}

/// The start of the newest file whose first record is older than Java's checkpoint.
fn durable_by_time(files: &LogFiles, bases: &[u64], times: &JavaCheckpoint) -> Result<u64> {
    let durable_until = times.log_time.min(times.queue_time).saturating_sub(JAVA_TIME_MARGIN_MS);
    for &base in bases.iter().rev() {
        if files
            .with_record(base, u64::MAX, |record| record.store_timestamp())?
            .is_ok_and(|time| time <= durable_until)
        {
            return Ok(base);
        }
    }
    Ok(if bases.is_empty() { u64::MAX } else { files.start() })
}

pub(super) struct IndexStart {
    pub kept: KeptFiles,
    pub mark: u64,
    pub is_rebuilt: bool,
}

impl IndexStart {
    pub fn from_nothing(files: &LogFiles) -> Self {
        Self {
            kept: KeptFiles::default(),
            mark: files.start(),
            is_rebuilt: true,
        }
    }

    /// Goes on from the last record in the files kept. That one is indexed again, since its keys
    /// may have run on into a file that is not kept.
    fn after(files: &LogFiles, kept: KeptFiles) -> Result<Self> {
        match kept.files.last().map(|(_, header)| header.end_offset) {
            Some(mark) if mark < files.start() => Ok(Self {
                kept,
                mark: files.start(),
                is_rebuilt: true,
            }),
            Some(mark) if files.with_record(mark, u64::MAX, |_| ())?.is_ok() => Ok(Self {
                kept,
                mark,
                is_rebuilt: true,
            }),
            _ => Ok(Self::from_nothing(files)),
        }
    }

    pub fn of_checkpoint(
        files: &LogFiles,
        dir: &IndexDir,
        listed: &[ListedIndexFile],
        checkpoint: &Checkpoint,
    ) -> Result<Self> {
        match index_survey::keep_checkpointed_files(dir, listed, &checkpoint.index)? {
            (kept, true) => Ok(Self {
                kept,
                mark: checkpoint.index.mark.max(files.start()),
                is_rebuilt: false,
            }),
            (kept, false) => Self::after(files, kept),
        }
    }

    /// After a clean stop the files cover what the queues do, which ends at `queues_end`.
    pub fn foreign(
        files: &LogFiles,
        dir: &IndexDir,
        listed: &[ListedIndexFile],
        crashed_at: Option<&JavaCheckpoint>,
        queues_end: u64,
        log_end: u64,
    ) -> Result<Self> {
        let was_flushed =
            |header: &Header| crashed_at.is_none_or(|times| dir.is_full(header) && header.end_time <= times.index_time);
        let kept = index_survey::keep_adopted_files(dir, listed, |header| {
            was_flushed(header) && header.end_offset < log_end.max(1)
        })?;
        let Some((_, last)) = kept
            .files
            .last()
            .filter(|_| crashed_at.is_none() && kept.files.len() == listed.len())
        else {
            return Self::after(files, kept);
        };
        let has_keys = last.end_time != 0;
        let last_end = files
            .with_record(last.end_offset, log_end, |record| record.end())?
            .ok()
            .filter(|_| has_keys);
        Ok(Self {
            kept,
            mark: queues_end.max(last_end.unwrap_or(0)),
            is_rebuilt: false,
        })
    }
}
