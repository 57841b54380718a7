//! Checking a whole store, and saying what is wrong.

use std::ops::Range;

use super::index_check::IndexCheck;
use super::queue_check::QueueChecks;
use super::{Found, Mismatch, walk_log};
use crate::compaction;
use crate::error::{Damage, Result};
use crate::format::control::Control;
use crate::progress::ProgressReporter;
use crate::recovery::{Opened, Shutdown, TornTail, in_log_order};

/// What [`verify`](crate::verify) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Verification {
    /// How the store had been left.
    pub shutdown: Shutdown,
    /// The good records in the log.
    pub records: u64,
    /// How many of them stand in for messages that a repair found lost.
    pub placeholders: u64,
    /// The good records in compacted topics' own files.
    pub compacted_records: u64,
    /// The log offsets that were checked.
    pub log_range: Range<u64>,
    /// What lies beyond them after a crash, which recovery will cut. That is no damage.
    pub torn_tail: Option<TornTail>,
    /// Damage in the log or in compacted data, which [`repair`](crate::repair) mends.
    pub damage: Vec<Damage>,
    /// Where queues or index disagree with the log, which [`rebuild`](crate::rebuild) mends. Each
    /// queue, and the index, is listed at most once.
    pub mismatches: Vec<Mismatch>,
    /// The store is a backup whose last run did not finish, and may lack messages.
    pub is_unfinished_backup: bool,
}

impl Verification {
    /// Whether nothing is wrong.
    pub fn is_clean(&self) -> bool {
        self.damage.is_empty() && self.mismatches.is_empty() && !self.is_unfinished_backup
    }
}

pub(super) fn run(opened: &Opened, meter: &mut ProgressReporter<'_>) -> Result<Verification> {
    let Opened { state, report, .. } = opened;
    let mut result = Verification {
        shutdown: report.shutdown,
        records: 0,
        placeholders: 0,
        compacted_records: 0,
        log_range: state.log().files().start()..report.log_end,
        torn_tail: report.torn_tail.clone(),
        damage: report.damage.clone(),
        mismatches: Vec::new(),
        is_unfinished_backup: false,
    };
    let mut queues = QueueChecks::new(state)?;
    let mut index = IndexCheck::new(opened)?;
    let mut holes = Vec::new();
    walk_log(state, meter, |found| match found {
        Found::Record(record) => {
            result.records += 1;
            result.placeholders += u64::from(record.is_placeholder());
            if let Some(control) =
                Control::of(&record).filter(|control| state.removals().of(control.topic()).floor < record.end())
            {
                let reason = format!(
                    "it lacks the removal of topic {:?} at log offset {}",
                    control.topic(),
                    record.log_offset()
                );
                result.mismatches.push(Mismatch {
                    path: state.layout().removals(),
                    reason,
                });
            }
            queues.check(&record, &holes)?;
            index.check(&record, &holes)
        }
        Found::Hole(hole, damage) => {
            holes.push(hole);
            result.damage.push(damage);
            Ok(())
        }
    })?;
    for queue in state.compacted().all() {
        let compaction::Checked { good, damage, .. } =
            compaction::Segments::new(state.compacted(), state.log().health(), &queue).check()?;
        result.compacted_records += good;
        result.damage.extend(damage);
    }
    in_log_order(&mut result.damage);
    result.is_unfinished_backup = state.config().disk.exists(&state.layout().backup_marker())?;
    if let Some(reason) = &opened.queue_rebuild_reason {
        result.mismatches.push(Mismatch {
            path: state.layout().queue_dir(),
            reason: reason.clone(),
        });
    }
    result.mismatches.extend(queues.finish(&holes)?);
    result.mismatches.extend(index.finish(&holes)?);
    Ok(result)
}
