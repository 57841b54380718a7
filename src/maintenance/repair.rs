//! Planning and carrying out the mending of a damaged log.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use super::losses::{self, Losses, LostMessages};
use super::placeholders::Fill;
use super::{Found, walk_log};
use crate::commit_log::LogFiles;
use crate::config::Config;
use crate::disk::Access;
use crate::error::{Damage, Result};
use crate::format::offset_name;
use crate::layout::Layout;
use crate::progress::ProgressReporter;
use crate::recovery::StoreState;
use crate::recovery::{self, Intent, Opened, TornTail, in_log_order};
use crate::{compacted, compaction};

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
    /// What lies beyond the last whole record after a crash. Like any open, a repair saves it and
    /// cuts it; none of it is known to have been durable.
    pub torn_tail: Option<TornTail>,
    /// The good records before that, which all stay where they are.
    pub intact_records: u64,
}

/// A stretch of log without a good record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hole {
    /// Its log offsets.
    pub log_range: Range<u64>,
    /// The file that its bytes are saved to, unless they are all zeros or gone.
    pub saved_to: Option<PathBuf>,
}

pub(super) fn plan(opened: &Opened, meter: &mut ProgressReporter<'_>) -> Result<(Repair, Fill)> {
    let Opened { state, report, .. } = opened;
    let files = state.log().files();
    let was_interrupted = files.disk().exists(&state.layout().repair_marker())?;
    let mut repair = Repair {
        damage: report.damage.clone(),
        holes: Vec::new(),
        lost: lost_before_the_start(opened)?,
        torn_tail: report.torn_tail.clone(),
        intact_records: 0,
    };
    let mut losses = Losses::new(opened)?;
    // Each hole, and the time for its records: that of a neighbour, so that times stay in order.
    let (mut holes, mut last_time): (Vec<(Range<u64>, Option<i64>)>, _) = (Vec::new(), None);
    walk_log(state, meter, |found| match found {
        Found::Record(record) => {
            losses.see_record(&record);
            last_time = Some(record.store_timestamp());
            holes
                .iter_mut()
                .take(1)
                .for_each(|(_, time)| *time = time.or(last_time));
            repair.intact_records += u64::from(!record.is_placeholder());
            if was_interrupted && record.is_placeholder() && record.transaction().is_queued() {
                let offsets = record.queue_offset()..record.queue_offset() + 1;
                repair.lost.push(LostMessages {
                    topic: record.topic().to_owned(),
                    queue_id: record.queue_id(),
                    offsets,
                });
            }
            Ok(())
        }
        Found::Hole(hole, damage) => {
            repair.damage.push(damage);
            holes.push((hole.clone(), last_time));
            losses.see_hole(&hole)
        }
    })?;
    for queue in state.compacted().all() {
        let compaction::Checked { damage, lost, .. } =
            compaction::Segments::new(state.compacted(), state.log().health(), &queue).check()?;
        repair.damage.extend(damage);
        repair.lost.extend(lost.into_iter().map(|offsets| LostMessages {
            topic: queue.topic.clone(),
            queue_id: queue.queue_id,
            offsets,
        }));
    }
    in_log_order(&mut repair.damage);

    // In another writer's store only a queue entry says that the log went on, and that may be the damaged one.
    let files_end = files
        .bases()?
        .last()
        .map_or(files.start(), |base| base + files.file_len());
    holes.retain(|(hole, _)| !report.adopted || hole.end <= files_end + files.file_len());
    let now = files.disk().now_ms();
    for (hole, _) in &holes {
        let saved_to = state
            .layout()
            .saved_dir()
            .join(format!("{}-damaged-{now}", offset_name(hole.start)));
        repair.holes.push(Hole {
            log_range: hole.clone(),
            saved_to: (!files.nonzero_spans(hole.clone())?.is_empty()).then_some(saved_to),
        });
    }
    let gaps = losses.finish();
    repair.lost = losses::joined(
        repair
            .lost
            .into_iter()
            .chain(gaps.iter().map(|gap| gap.messages.clone()))
            .collect(),
    );
    let fill = Fill::plan(
        state,
        holes.into_iter().map(|(hole, time)| (hole, time.unwrap_or(now))),
        gaps,
    )?;
    Ok((repair, fill))
}

/// Where the oldest files are gone, the log simply starts later.
fn lost_before_the_start(opened: &Opened) -> Result<Vec<LostMessages>> {
    let (queues, log_start) = (&opened.state.queues(), opened.state.log().files().start());
    let Some(old_start) = opened
        .report
        .damage
        .first()
        .and_then(|damage| damage.log_offset)
        .filter(|&offset| offset < log_start)
    else {
        return Ok(Vec::new());
    };
    let mut lost = Vec::new();
    for queue in queues.all() {
        let offsets = queue.range(queues.files(), old_start)?.start..queue.range(queues.files(), log_start)?.start;
        lost.extend((!offsets.is_empty()).then(|| LostMessages {
            topic: queue.topic().to_string(),
            queue_id: queue.id(),
            offsets,
        }));
    }
    Ok(lost)
}

pub(super) fn run(config: &Config, layout: &Layout, meter: &mut ProgressReporter<'_>) -> Result<Repair> {
    let disk = &config.disk;
    let lock = recovery::lock(config, layout)?;
    let examined = recovery::open_read_only(config, layout, Intent::Examine)?;
    let (mut repair, fill) = plan(&examined, meter)?;
    mend_compacted(&examined.state, &repair.damage)?;
    if repair.damage.iter().all(Damage::is_outside_log) {
        return Ok(repair);
    }
    let files = examined.state.log().files();
    for Hole { log_range, saved_to } in &repair.holes {
        if let Some(path) = saved_to {
            files.save(&files.nonzero_spans(log_range.clone())?, log_range.start, path)?;
        }
    }
    [&layout.mqstore_dir()]
        .into_iter()
        .chain(layout.log_dirs())
        .try_for_each(|dir| disk.create_dir_durably(dir))?;
    disk.create_durably(&layout.repair_marker())?;
    files.restore_rescued()?;
    set_lengths(files)?;
    fill.write(files, config)?;
    drop(examined);

    let (opened, mut writable) = recovery::open_writable(config, layout, lock, Intent::FinishRepair, meter)?;
    recovery::close(&opened.state, &writable.checkpointer, &mut writable.allocator)?;
    disk.remove_durably(&layout.repair_marker())?;
    repair.torn_tail = opened.report.torn_tail;
    Ok(repair)
}

/// Saves each damaged file of compacted data, and keeps the records that can still be read.
fn mend_compacted(state: &StoreState, damage: &[Damage]) -> Result<()> {
    let (disk, saved_dir) = (&state.config().disk, state.layout().saved_dir());
    let paths: BTreeSet<&PathBuf> = damage
        .iter()
        .filter(|damage| damage.is_outside_log())
        .map(|damage| &damage.path)
        .collect();
    for (number, path) in paths.iter().enumerate() {
        disk.create_dir_durably(&saved_dir)?;
        let saved = saved_dir.join(format!("compacted-{}-{number}", disk.now_ms()));
        match (path.parent(), disk.open_if_present(path, Access::Read)?) {
            // Without its manifest nothing says which segments count.
            (Some(dir), _) if path.ends_with(compacted::MANIFEST) => disk.move_durably(dir, &saved)?,
            (_, Some(file)) => disk.replace_with(&saved, |copy| file.copy_to(0..file.len()?, copy, 0))?,
            (_, None) => {}
        }
    }
    let mut damaged = state
        .compacted()
        .all()
        .into_iter()
        .filter(|queue| paths.iter().any(|path| path.starts_with(&queue.dir)));
    damaged.try_for_each(|queue| compaction::Segments::new(state.compacted(), state.log().health(), &queue).salvage())
}

/// Gives every file the log's file size, saving what lies beyond it.
fn set_lengths(files: &LogFiles) -> Result<()> {
    for base in files.bases()? {
        let Some(file) = files.open(base, Access::Write)? else {
            continue;
        };
        let len = file.len()?;
        if len > files.file_len() {
            files.disk().create_dir_durably(&files.layout().saved_dir())?;
            let saved = files.disk().open(
                &files.layout().saved_dir().join(format!("{}-excess", offset_name(base))),
                Access::Create,
            )?;
            file.copy_to(files.file_len()..len, &saved, 0)?;
            saved.sync()?;
            files.disk().sync_dir(&files.layout().saved_dir())?;
        }
        if len != files.file_len() {
            file.set_len(files.file_len())?;
            file.sync()?;
        }
    }
    Ok(())
}
