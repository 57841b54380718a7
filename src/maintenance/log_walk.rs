//! Walking the whole log, with every checksum verified, and going on past damage.

use std::ops::Range;

use crate::commit_log::{Check, CommitLog, Cursor, Step};
use crate::error::{Damage, Result};
use crate::format::record::Record;
use crate::progress::ProgressReporter;
use crate::recovery::Sequence;

/// What a walk finds at one place in the log.
pub(super) enum LogItem<'a> {
    Record(Record<'a>),
    Hole {
        log_range: Range<u64>,
        /// What is wrong at the hole's start.
        damage: Damage,
    },
}

/// Offers `visit` each good record and each hole, in log order.
pub(super) fn walk_log(
    log: &CommitLog,
    reporter: &mut ProgressReporter<'_>,
    mut visit: impl FnMut(LogItem<'_>) -> Result<()>,
) -> Result<()> {
    let files = log.files();
    let log_end = log.positions().written().get();
    let mut cursor = Cursor::at(files.start());
    let mut sequence = Sequence::default();
    reporter.begin("checking", files.start()..log_end);
    loop {
        reporter.reach(cursor.position());
        let item = match cursor.next(files, log_end, Check::Checksums)? {
            Step::Record(record) => match sequence.check(files, &record)? {
                None => LogItem::Record(record),
                Some(damage) => LogItem::Hole {
                    log_range: record.log_offset()..record.end(),
                    damage,
                },
            },
            Step::Invalid(flaw) => {
                sequence.forget();
                let log_range = cursor.skip_damage(files, log_end)?;
                let damage = files.damage(log_range.start, flaw);
                LogItem::Hole { log_range, damage }
            }
            Step::End => return Ok(()),
        };
        visit(item)?;
    }
}

/// Whether `log_offset` lies in one of `holes`, which are in log order.
pub(super) fn is_in_hole(holes: &[Range<u64>], log_offset: u64) -> bool {
    let holes_before = holes.partition_point(|hole| hole.end <= log_offset);
    holes.get(holes_before).is_some_and(|hole| hole.contains(&log_offset))
}
