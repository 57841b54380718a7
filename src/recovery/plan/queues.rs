//! Planning the queues: how far they cover the log, and whether they must be rebuilt.

use super::queue_start::{QueueStart, rows_from_files};
use super::{Planner, adopt};
use crate::consume_queue::{QueueFiles, survey, table};
use crate::error::Result;
use crate::format::checkpoint::Checkpoint;
use crate::recovery::intent::Intent;
use crate::removals::Removals;

/// The reason for rebuilding the queues after a replay has found a gap in one.
pub(in crate::recovery) const GAP_REASON: &str = "they do not lead up to the log's tail";

pub(super) struct QueuePlan {
    pub start: QueueStart,
    /// The log offset from which the log's records must be checked.
    pub checked_from: u64,
    /// Whether the checkpoint's queue table contains exactly the rows of `start`.
    pub table_is_current: bool,
}

impl Planner<'_> {
    pub(super) fn plan_queues(&mut self, queue_files: &QueueFiles, removals: &Removals) -> Result<QueuePlan> {
        let files = self.files;
        let mut plan = match self.trusted {
            Some(checkpoint) => {
                files.require_crc_from(checkpoint.crc_from);
                self.queues_from_checkpoint(queue_files, checkpoint)?
            }
            None => self.queues_from_files(queue_files)?,
        };
        self.decide_on_rebuild(&mut plan.start, removals);

        let is_rebuild = plan.start.rebuild_reason.is_some();
        if is_rebuild {
            self.report.queues_rebuilt = true;
            self.start.untrimmed = true;
            plan.table_is_current = false;
            if !removals.was_lost() {
                plan.start
                    .keep_entries_of_recreated_queues(files, queue_files, removals)?;
            }
        }
        // A rebuild forgets where the queues end, which a repair would need to know. The whole log is therefore
        // checked first, so that any damage shows before the rebuild begins.
        if is_rebuild || self.root.is_being_repaired {
            plan.checked_from = files.start();
            self.start.last_record = None;
        }
        if self.intent.is_for_repair() {
            plan.start.restore_original();
        }
        Ok(plan)
    }

    /// The queues as our checkpoint left them. They must be rebuilt if the queue table or a queue file is lost.
    fn queues_from_checkpoint(&self, queue_files: &QueueFiles, checkpoint: &Checkpoint) -> Result<QueuePlan> {
        let files = self.files;
        let table_rows = table::load(files.disk(), files.layout(), checkpoint.table)?;
        let table_is_current = table_rows.is_some();
        let mut start;
        if let Some(rows) = table_rows {
            start = QueueStart::new(rows, checkpoint.queue_mark);
            if let Some(path) = survey::first_lost_path(queue_files, &start.rows)? {
                start.require_rebuild(files, format!("{} is missing or has the wrong length", path.display()));
            }
        } else {
            start = QueueStart::new(rows_from_files(queue_files, u64::MAX)?, checkpoint.queue_mark);
            let table_path = files.layout().queue_table(checkpoint.table.file);
            start.require_rebuild(files, format!("{} is damaged", table_path.display()));
        }
        let checked_from = checkpoint
            .last_record
            .map_or(checkpoint.log_mark, |record| record.log_offset);
        Ok(QueuePlan {
            start,
            checked_from: checked_from.max(files.start()),
            table_is_current,
        })
    }

    /// The queues as their files have them, in a store that is new or is being adopted.
    fn queues_from_files(&mut self, queue_files: &QueueFiles) -> Result<QueuePlan> {
        let files = self.files;
        let has_log = !self.bases.is_empty();
        let adopted = adopt::survey_queues(files, queue_files, &self.bases, self.crash_times())?;
        self.start.log_mark = adopted.log_mark;
        self.start.last_record = adopted.last_record.map(|record| record.id);
        self.start.untrimmed = self.crashed;
        let checked_from = if self.crashed && has_log {
            adopted.log_mark
        } else {
            adopted.last_record.map_or(files.start(), |record| record.end)
        };

        let mut start = adopted.queues;
        // Without our checkpoint, the loss of a whole queue that mqstore wrote would go unnoticed.
        if self.root.was_last_written_by_mqstore() && has_log {
            let reason = format!(
                "{} or {} is missing or damaged",
                files.layout().checkpoint().display(),
                files.layout().lock().display()
            );
            start.require_rebuild(files, reason);
        }
        Ok(QueuePlan {
            start,
            checked_from,
            table_is_current: false,
        })
    }

    /// Adds the reasons for a rebuild that lie outside the queues' own files. A rebuild gets a note in the report,
    /// unless the caller has asked for it.
    fn decide_on_rebuild(&mut self, queues: &mut QueueStart, removals: &Removals) {
        let files = self.files;
        // Only a replay of the whole log restores lost removals.
        if removals.was_lost() {
            let reason = format!("{} is missing or damaged", files.layout().removals().display());
            queues.require_rebuild(files, reason);
        }
        if self.intent == Intent::FillGap {
            queues.require_rebuild(files, GAP_REASON.to_owned());
        }
        if self.intent.rebuilds_all() {
            queues.require_rebuild(files, String::new());
        } else if let Some(reason) = &queues.rebuild_reason {
            self.report.note_queue_rebuild(reason);
        }
    }
}
