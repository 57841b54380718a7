//! The state of the queues that a replay of the log starts from, and setting that state back for a rebuild.

use crate::commit_log::LogFiles;
use crate::consume_queue::{QueueFiles, survey};
use crate::error::Result;
use crate::format::queue_table::Row;
use crate::removals::Removals;

pub(super) struct QueueStart {
    /// Each queue's range of queue offsets.
    pub rows: Vec<Row>,
    /// The log offset up to which `rows` cover the log, and from which it is replayed.
    pub mark: u64,
    /// Why the queues must be rebuilt from the whole log, if they must.
    pub rebuild_reason: Option<String>,
    /// What the open first found, if `rows` and `mark` have been set back since.
    original: Option<OriginalQueues>,
}

/// The rows and the mark of a [`QueueStart`] before they were set back.
struct OriginalQueues {
    rows: Vec<Row>,
    mark: u64,
}

impl QueueStart {
    pub fn new(rows: Vec<Row>, mark: u64) -> Self {
        Self {
            rows,
            mark,
            rebuild_reason: None,
            original: None,
        }
    }

    /// Empties every queue, so that the whole log is replayed. A queue whose records have all expired keeps its next
    /// queue offset.
    pub fn require_rebuild(&mut self, files: &LogFiles, reason: String) {
        self.remember_original();
        for row in &mut self.rows {
            // Nothing has expired from a log that starts at 0, so the log alone says where each queue ends.
            if files.start() == 0 {
                row.end = 0;
            }
            row.first = row.end;
        }
        self.mark = files.start();
        self.rebuild_reason = Some(reason);
    }

    /// Sets the queues back to `rows`, which cover the log only up to the earlier log offset `mark`.
    pub fn set_back(&mut self, rows: Vec<Row>, mark: u64) {
        self.remember_original();
        self.rows = rows;
        self.mark = mark;
    }

    fn remember_original(&mut self) {
        if self.original.is_none() {
            self.original = Some(OriginalQueues {
                rows: self.rows.clone(),
                mark: self.mark,
            });
        }
    }

    /// Returns to the rows and the mark that the open first found. The reason for a rebuild stays.
    pub fn restore_original(&mut self) {
        if let Some(original) = self.original.take() {
            self.rows = original.rows;
            self.mark = original.mark;
        }
    }

    /// Keeps, through a rebuild, the last entry of each queue that has been put to since its topic was deleted.
    ///
    /// Only that entry shows that the queue exists again. If its record has expired, the log cannot bring it back.
    pub fn keep_entries_of_recreated_queues(
        &mut self,
        files: &LogFiles,
        queue_files: &QueueFiles,
        removals: &Removals,
    ) -> Result<()> {
        for row in self.rows.iter_mut().filter(|row| row.end > 0) {
            let deleted_at = removals.of(&row.topic).deleted_at;
            if deleted_at == 0 {
                continue;
            }
            let Some(last) = survey::last_entry(queue_files, row)? else {
                continue;
            };
            let expired_since_deletion = deleted_at..files.start();
            if last.is_present() && expired_since_deletion.contains(&last.log_offset) {
                row.first = row.end - 1;
            }
        }
        Ok(())
    }
}

/// Reads each queue's range from its files, counting only the entries that point below the log offset `log_limit`.
pub(super) fn rows_from_files(queue_files: &QueueFiles, log_limit: u64) -> Result<Vec<Row>> {
    let surveyed = survey::all(queue_files, log_limit)?;
    Ok(surveyed.into_iter().map(|queue| queue.row).collect())
}
