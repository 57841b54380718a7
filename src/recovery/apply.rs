//! Carrying out a plan. Every step can be interrupted, and the next start plans afresh.

use std::sync::Arc;

use super::log_dirs;
use super::plan::{Intent, Plan};
use super::report::{RecoveryReport, Shutdown};
use crate::checkpoint;
use crate::commit_log::flush::SYNC_GROUP_CAP;
use crate::commit_log::{CommitLog, Cut, LogFiles};
use crate::compacted::Compacted;
use crate::config::{Config, FlushMode};
use crate::consume_queue::{Queues, table};
use crate::disk::DirLock;
use crate::dispatch::{Builder, Checkpointer, Depth, Replay};
use crate::error::Result;
use crate::format::checkpoint::{Checkpoint, RecordId};
use crate::index::{Index, survey as index_survey};
use crate::layout::Layout;
use crate::marks::{Marks, WritePath};
use crate::metadata::Metadata;
use crate::parts::Parts;
use crate::progress::Meter;
use crate::wait::Timer;

/// Another writer's unsynced pages fit in memory, so no more than this is written again after its crash.
const MOST_FOREIGN_REWRITE: u64 = 4 << 30;
/// More than puts are allowed by default, so that the replay of their tail needs no checkpoint.
const REPLAY_BACKLOG: u64 = 48 << 20;
/// On a full disk, a replay gives up when its entries take this much memory.
const MOST_REPLAY_BACKLOG: u64 = 1 << 30;

/// A recovered store whose threads have yet to be started.
pub(crate) struct Opened {
    pub parts: Arc<Parts>,
    pub builder: Builder,
    pub report: RecoveryReport,
    /// For a read-only store: what its index lacks.
    pub index_replay: Option<Replay>,
    pub index_enabled: bool,
    /// The queues were known to cover the log up to here.
    pub queue_mark: u64,
    /// What is wrong with the queues' files, if they cannot be used.
    pub queue_trouble: Option<String>,
    /// As the open found them.
    pub log_start: u64,
    pub token: [u8; 4],
    pub last_record: Option<RecordId>,
}

/// The last value is false if the queues turned out to have a gap that only the whole log can fill.
pub(super) fn apply(
    config: &Config,
    layout: &Layout,
    mut plan: Plan,
    intent: Intent,
    lock: &DirLock,
    meter: &mut Meter<'_>,
) -> Result<(Opened, Checkpointer, Option<Cut>, bool)> {
    let disk = &config.disk;
    let is_ours = !plan.report.adopted && plan.report.shutdown != Shutdown::New;
    prepare_directories(&plan.files, is_ours)?;
    if plan.report.adopted {
        // We are about to vouch for files that another program, or a copy, may have left unsynced.
        disk.sync_filesystem(&layout.root)?;
        layout.log_dirs.iter().try_for_each(|dir| disk.sync_filesystem(dir).map(drop))?;
    }
    let pending_cut = match plan.cut.take().map(|cut| (cut.apply(&plan.files), cut)) {
        Some((Err(error), cut)) if error.is_disk_full() && is_ours => Some(cut),
        Some((result, _)) => result.map(|()| None)?,
        None => None,
    };

    let mut can_map = !config.write_without_mmap;
    for dir in layout.writable_log_dirs() {
        can_map = can_map && disk.honours_reservations(dir)?;
    }
    let path = match config.mode() {
        FlushMode::Sync => WritePath::Sync,
        FlushMode::Pool => WritePath::Pool,
        FlushMode::Async if can_map => WritePath::Mapped,
        FlushMode::Async => WritePath::Direct,
    };
    let (mut opened, mut start, table_is_current) = assemble(config, layout, plan, path, intent)?;
    let (parts, end) = (opened.parts.clone(), opened.report.log_end);
    if path == WritePath::Sync {
        parts.log.flush_to(end)?;
    }
    if !table_is_current {
        start.table = table::rewrite(&parts.queues, layout, start.table)?;
    }
    start.clean = false;
    start.crc_from = if config.record_crc { start.crc_from.min(end) } else { u64::MAX };
    start.sync_group_cap = if path == WritePath::Sync && pending_cut.is_none() { SYNC_GROUP_CAP } else { 0 };
    parts.log.files.require_crc_from(start.crc_from);
    let checkpointer = Checkpointer::start(parts.clone(), start.clone())?;
    if !is_ours {
        lock.write_token(start.token)?;
    }
    if let Ok(index) = &parts.index {
        index_survey::remove_others(&index.dir, &index.files())?;
        index.write_back_rolled_slots()?;
    }
    let is_whole = replay(&parts, &mut opened.builder, &checkpointer, &start, meter)?;
    Ok((opened, checkpointer, pending_cut, is_whole))
}

fn prepare_directories(files: &LogFiles, is_ours: bool) -> Result<()> {
    let (disk, layout) = (&files.disk, &files.layout);
    match checkpoint::mark_running(disk, layout) {
        // Our checkpoint says the same, and each later one tries again.
        Err(error) if error.is_disk_full() && is_ours => {}
        result => result?,
    }
    for dir in &layout.log_dirs {
        if !disk.exists(dir)? {
            disk.create_dir_durably(dir)?;
        }
    }
    [layout.queue_dir(), layout.index_dir(), layout.staging_dir()].iter().try_for_each(|dir| disk.create_dir(dir))?;
    files.restore_rescued()?;
    log_dirs::note(disk, layout).or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })?;
    // A killed process may have made names that are not yet on disk.
    layout.log_dirs.iter().chain([&layout.own_dir(), &layout.root]).try_for_each(|dir| disk.sync_dir(dir))?;
    let staged: Vec<_> = disk
        .list(&layout.staging_dir())?
        .into_iter()
        .filter(|name| crate::format::parse_number_name(name, 20).is_some())
        .collect();
    staged.iter().try_for_each(|name| disk.remove(&layout.staging_dir().join(name)))?;
    disk.sync_dir(&layout.staging_dir())
}

pub(super) fn assemble(
    config: &Config,
    layout: &Layout,
    plan: Plan,
    path: WritePath,
    intent: Intent,
) -> Result<(Opened, Checkpoint, bool)> {
    let Plan {
        files,
        queue_files,
        start,
        rows,
        table_is_current,
        index,
        checked_from,
        last_store_time,
        mut report,
        queue_trouble,
        removals,
        ..
    } = plan;
    let (compacted, read_only) = (Compacted::new(&config.disk, layout.compacted_dir()), intent.is_read_only());
    report.damage.extend(compacted.load()?);
    if let Some(damage) = report.damage.first().filter(|_| !read_only) {
        return Err(damage.clone().into());
    }
    removals.lower_to(report.log_end);
    let metadata = Metadata::load(&config.disk, layout, &mut report.notes);
    let end = report.log_end;
    let index_from = if index.is_ok() { start.index.mark } else { u64::MAX };
    let mut replay =
        Replay { queues_from: start.queue_mark, index_from, unchecked_to: checked_from, tolerate_damage: read_only };
    if read_only && !report.damage.is_empty() {
        replay.unchecked_to = end;
    }
    let index_replay = read_only.then_some(Replay { queues_from: u64::MAX, ..replay });
    if read_only {
        replay.index_from = u64::MAX;
    }
    let flushed = match intent {
        Intent::Backup => end,
        _ if report.adopted => start.log_mark.max(end.saturating_sub(MOST_FOREIGN_REWRITE)),
        _ => start.log_mark,
    };
    let replication = config.replication.as_ref().filter(|_| !read_only);
    let marks = Arc::new(Marks::new(path, end, flushed, replay.queues_from.min(replay.index_from), replication));
    let parts = Arc::new(Parts {
        config: config.clone(),
        layout: layout.clone(),
        log: CommitLog::new(files, marks.clone(), config, last_store_time)?,
        queues: Queues::new(queue_files, &rows, start.untrimmed),
        index: index.map(|(dir, kept)| Index::new(dir, kept, start.index.mark)),
        compacted,
        removals,
        metadata,
        timer: Timer::new(),
        usual_backlog_cap: 0.into(),
        kept_from: config.keep_from.unwrap_or(u64::MAX).into(),
        marks,
    });
    let builder = Builder::new(&parts, replay);
    let Checkpoint { index_enabled, queue_mark, log_start, token, last_record, .. } = start;
    Ok((
        Opened {
            builder,
            parts,
            report,
            index_replay,
            index_enabled,
            queue_mark,
            queue_trouble,
            log_start,
            token,
            last_record,
        },
        start,
        table_is_current,
    ))
}

/// Dispatches the log from the marks on. A long replay takes checkpoints, so that its memory is
/// bounded and a crash does not send it back to the start.
fn replay(
    parts: &Parts,
    builder: &mut Builder,
    checkpointer: &Checkpointer,
    start: &Checkpoint,
    meter: &mut Meter<'_>,
) -> Result<bool> {
    let end = parts.marks.written.get();
    let settle = |position, depth| parts.log.flush_to(position).and_then(|()| checkpointer.checkpoint(depth));
    let mut settle_above = 2 * parts.config.max_backlog_size.unwrap_or(REPLAY_BACKLOG);
    meter.begin("dispatching", builder.position()..end);
    while builder.position() < end {
        let position = builder.step(parts, end)?;
        if builder.saw_gap() && start.queue_mark > start.log_start {
            return Ok(false);
        }
        parts.marks.dispatched.raise(position);
        meter.reach(position);
        let mut settled = Ok(());
        if let Ok(index) = &parts.index
            && index.backlog() > 1 << 20
        {
            settled = index.spill();
        }
        if parts.backlog() > settle_above || parts.index.as_ref().is_ok_and(|index| index.unpublished_full_files() > 2)
        {
            settled = settle(position, Depth::WithIndex);
        }
        match settled {
            Err(error) if error.is_disk_full() && parts.backlog() < MOST_REPLAY_BACKLOG => {
                settle_above = settle_above.max(2 * parts.backlog())
            }
            result => result?,
        }
    }
    // Files that hold more than the table says must be trimmed before Java, or a put, can meet them.
    if start.untrimmed || builder.reshaped_a_queue() {
        settle(end, Depth::WithIndex)?;
        checkpointer.amend(|checkpoint| checkpoint.untrimmed = false)?;
    }
    Ok(true)
}
