//! Planning a repair: finding the damage and the lost messages, and how to fill the holes. Planning changes nothing.

use std::ops::Range;
use std::path::PathBuf;

use super::log_walk::{LogItem, walk_log};
use super::losses::{self, GapFinder, LostMessages};
use super::partial_writes::{PartialWrite, PartialWriteFinder};
use super::placeholders::{FillPlan, HoleToFill};
use crate::commit_log::{CommitLog, LogFiles};
use crate::compacted::Compacted;
use crate::compaction::{Checked, Segments};
use crate::consume_queue::Queues;
use crate::error::{Damage, Result};
use crate::format::offset_name;
use crate::health::Health;
use crate::progress::ProgressReporter;
use crate::recovery::{Opened, TornTail, sort_and_dedup_damage};

/// What [`repair`](crate::repair) did, or [`plan_repair`](crate::plan_repair) found that it would do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Repair {
    /// Everything that is wrong with the log, or with compacted data. If there is nothing, a repair changes nothing.
    pub damage: Vec<Damage>,
    /// The stretches of log that are filled.
    pub holes: Vec<Hole>,
    /// The messages that are lost, sorted. Prepared and rolled-back ones have no queue offset, and are not listed.
    /// In compacted data, a range may include offsets that compaction had removed.
    pub lost: Vec<LostMessages>,
    /// The atomic writes that have lost some of their parts and keep others, in log order. A write whose header is
    /// damaged beyond parsing is not listed.
    pub partial_writes: Vec<PartialWrite>,
    /// The bytes that a crash has left beyond the last whole record, none of which are known to have been durable.
    /// Like any open, a repair saves them and truncates the log.
    pub torn_tail: Option<TornTail>,
    /// The number of good records before the torn tail, which all stay where they are.
    pub intact_records: u64,
}

impl Repair {
    /// A line for each piece of damage, and then for each range of lost messages.
    pub(super) fn describe_faults(&self) -> Vec<String> {
        let mut faults: Vec<String> = self.damage.iter().map(Damage::to_string).collect();
        for lost in &self.lost {
            faults.push(format!(
                "offsets {:?} of queue {} of {:?} are lost",
                lost.offsets, lost.queue_id, lost.topic
            ));
        }
        faults
    }
}

/// A stretch of log without a good record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hole {
    /// The hole's log offsets.
    pub log_range: Range<u64>,
    /// The file that the hole's bytes are saved to, unless they are all zeros or gone.
    pub saved_to: Option<PathBuf>,
}

pub(super) struct RepairPlan {
    /// The report for the caller.
    pub repair: Repair,
    pub fill: FillPlan,
}

/// A hole as the walk over the log finds it.
struct FoundHole {
    log_range: Range<u64>,
    /// The store time of the good record before the hole, or else of the one after it. The records that fill the hole
    /// get this time, so that store times stay in order.
    neighbour_timestamp: Option<i64>,
}

/// Plans the repair of a store that has been opened read-only, with its queues as they were found.
pub(super) fn plan(opened: &Opened, reporter: &mut ProgressReporter<'_>) -> Result<RepairPlan> {
    let Opened { state, report, .. } = opened;
    let files = state.log().files();
    let was_interrupted = files.disk().exists(&files.layout().repair_marker())?;
    let mut repair = Repair {
        damage: report.damage.clone(),
        holes: Vec::new(),
        lost: lost_before_log_start(state.queues(), &report.damage, files.start())?,
        partial_writes: Vec::new(),
        torn_tail: report.torn_tail.clone(),
        intact_records: 0,
    };
    let mut gap_finder = GapFinder::new(files, state.queues(), opened.queue_mark)?;
    let mut found_holes = check_log(state.log(), was_interrupted, &mut gap_finder, &mut repair, reporter)?;
    check_compacted(state.compacted(), state.log().health(), &mut repair)?;
    sort_and_dedup_damage(&mut repair.damage);

    // In an adopted store, only a queue entry says that the log went on beyond its files, and that entry may itself
    // be the damaged one. A hole is therefore believed only if it ends within one file of the last file there is.
    let files_end = end_of_last_file(files)?;
    if report.adopted {
        found_holes.retain(|hole| hole.log_range.end <= files_end + files.file_len());
    }
    let now_ms = files.disk().now_ms();
    let mut holes_to_fill = Vec::new();
    for hole in found_holes {
        repair.holes.push(describe_hole(files, hole.log_range.clone(), now_ms)?);
        holes_to_fill.push(HoleToFill {
            log_range: hole.log_range,
            store_timestamp: hole.neighbour_timestamp.unwrap_or(now_ms),
        });
    }

    let gaps = gap_finder.finish();
    repair.lost.extend(gaps.iter().map(|gap| gap.messages.clone()));
    losses::sort_and_merge(&mut repair.lost);
    let fill = FillPlan::new(files, state.queues(), &holes_to_fill, gaps)?;
    Ok(RepairPlan { repair, fill })
}

/// The messages that were in the oldest log files, if the open's `damage` says that those files are missing.
/// Such files leave no hole to fill, since the log simply starts later.
fn lost_before_log_start(queues: &Queues, damage: &[Damage], log_start: u64) -> Result<Vec<LostMessages>> {
    let first_damaged_offset = damage.first().and_then(|damage| damage.log_offset);
    let Some(former_log_start) = first_damaged_offset.filter(|&log_offset| log_offset < log_start) else {
        return Ok(Vec::new());
    };
    let mut lost = Vec::new();
    for queue in queues.all() {
        let former_min_offset = queue.range(queues.files(), former_log_start)?.start;
        let min_offset = queue.range(queues.files(), log_start)?.start;
        if former_min_offset < min_offset {
            lost.push(LostMessages {
                topic: queue.topic().to_owned(),
                queue_id: queue.id(),
                offsets: former_min_offset..min_offset,
            });
        }
    }
    Ok(lost)
}

/// Walks the log, shows all of it to `gap_finder`, adds what it finds to `repair`, and returns its holes.
///
/// If an earlier repair `was_interrupted`, it has reported nothing, so each placeholder is listed as a lost message.
fn check_log(
    log: &CommitLog,
    was_interrupted: bool,
    gap_finder: &mut GapFinder<'_>,
    repair: &mut Repair,
    reporter: &mut ProgressReporter<'_>,
) -> Result<Vec<FoundHole>> {
    let mut holes: Vec<FoundHole> = Vec::new();
    let mut last_timestamp = None;
    let mut write_finder = PartialWriteFinder::default();
    walk_log(log, reporter, |item| {
        match item {
            LogItem::Record(record) => {
                gap_finder.add_record(&record);
                write_finder.add_record(&record);
                last_timestamp = Some(record.store_timestamp());
                // Only the first hole can be without a good record before it.
                if let Some(first_hole) = holes.first_mut() {
                    first_hole.neighbour_timestamp.get_or_insert(record.store_timestamp());
                }
                if !record.is_placeholder() {
                    repair.intact_records += 1;
                } else if was_interrupted && record.transaction().is_queued() {
                    write_finder.add_loss(record.log_offset());
                    repair.lost.push(LostMessages {
                        topic: record.topic().to_owned(),
                        queue_id: record.queue_id(),
                        offsets: record.queue_offset()..record.queue_offset() + 1,
                    });
                }
            }
            LogItem::Hole { log_range, damage } => {
                gap_finder.add_hole(&log_range)?;
                write_finder.add_hole(log.files(), &log_range)?;
                repair.damage.push(damage);
                holes.push(FoundHole {
                    log_range,
                    neighbour_timestamp: last_timestamp,
                });
            }
        }
        Ok(())
    })?;
    repair.partial_writes = write_finder.finish();
    Ok(holes)
}

/// Adds to `repair` the damage in every compacted queue, and the messages that are lost there.
fn check_compacted(compacted: &Compacted, health: &Health, repair: &mut Repair) -> Result<()> {
    for queue in compacted.all() {
        let Checked { damage, lost, .. } = Segments::new(compacted, health, &queue).check()?;
        repair.damage.extend(damage);
        for offsets in lost {
            repair.lost.push(LostMessages {
                topic: queue.topic.clone(),
                queue_id: queue.queue_id,
                offsets,
            });
        }
    }
    Ok(())
}

/// The log offset at which the last log file ends, or the log's start if there is no file.
fn end_of_last_file(files: &LogFiles) -> Result<u64> {
    match files.bases()?.last() {
        Some(base) => Ok(base + files.file_len()),
        None => Ok(files.start()),
    }
}

/// Describes a hole for the report, and names the file for its bytes if any of them are worth saving.
fn describe_hole(files: &LogFiles, log_range: Range<u64>, now_ms: i64) -> Result<Hole> {
    let mut saved_to = None;
    if !files.nonzero_spans(log_range.clone())?.is_empty() {
        let name = format!("{}-damaged-{now_ms}", offset_name(log_range.start));
        saved_to = Some(files.layout().saved_dir().join(name));
    }
    Ok(Hole { log_range, saved_to })
}
