//! Carrying out a plan. Every step can be interrupted, and the next start plans afresh.

use std::sync::Arc;
use std::time::Instant;

use super::plan::{self, Intent, Plan};
use super::report::{RecoveryReport, Shutdown, in_log_order};
use super::{features, log_dirs, reconcile};
use crate::checkpoint;
use crate::commit_log::flush::SYNC_GROUP_CAP;
use crate::commit_log::{Allocator, CommitLog, Cut, Limits, LogFiles};
use crate::compacted::Compacted;
use crate::config::{Config, FlushMode};
use crate::consume_queue::{Queues, table};
use crate::disk::DirLock;
use crate::dispatch::{Builder, Checkpointer, Depth, Replay};
use crate::error::{Error, Result};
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

const READ_ONLY_TRIES: usize = 20;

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

pub(crate) struct Writable {
    pub lock: DirLock,
    pub checkpointer: Checkpointer,
    pub allocator: Allocator,
}

/// A writer's retention may delete what a plan is about to read, which looks like damage until the next try.
pub(crate) fn open_read_only(config: &Config, layout: &Layout, intent: Intent) -> Result<Opened> {
    let progress = || {
        let checkpoint = checkpoint::read(&config.disk, layout).ok().flatten();
        checkpoint.map_or((0, 0), |checkpoint| (checkpoint.sequence, checkpoint.log_start))
    };
    for _ in 1..READ_ONLY_TRIES {
        let (before, opened) = (progress(), open_as_it_is(config, layout, intent));
        let after @ (_, log_start) = progress();
        // Beyond the checkpoint, a file that has vanished looks like the end of the log.
        let is_sound = |Opened { report, queue_trouble, .. }: &Opened| {
            report.damage.is_empty() && queue_trouble.is_none() && !report.index_rebuilt && report.log_end >= log_start
        };
        if after == before || opened.as_ref().is_ok_and(is_sound) {
            return opened;
        }
    }
    open_as_it_is(config, layout, intent)
}

fn open_as_it_is(config: &Config, layout: &Layout, intent: Intent) -> Result<Opened> {
    let began = Instant::now();
    require_store(config, layout)?;
    let plan = plan::plan(config, layout, intent, &mut Meter::new(None))?;
    let (mut opened, start, _) = assemble(config, layout, plan, WritePath::Mapped, intent)?;
    let end = opened.report.log_end;
    while !intent.is_for_repair() && opened.builder.step(&opened.parts, end)? < end {}
    opened.parts.marks.dispatched.raise(end);
    let report = &mut opened.report;
    if !intent.is_for_repair() {
        reconcile::run(&opened.parts, report)?;
    }
    report.damage.extend_from_slice(opened.builder.damage());
    in_log_order(&mut report.damage);
    if opened.builder.saw_gap() && start.queue_mark > start.log_start && report.damage.is_empty() {
        let trouble = opened.queue_trouble.insert(plan::GAP_REASON.to_owned());
        report.notes.push(format!("the queues must be built again from the log: {trouble}"));
    }
    (report.replayed_records, report.elapsed) = (opened.builder.records(), began.elapsed());
    opened.parts.log.files.follow_expiry();
    Ok(opened)
}

/// Takes the directory's lock, creating the directory if it may.
pub(crate) fn lock(config: &Config, layout: &Layout) -> Result<DirLock> {
    let disk = &config.disk;
    if !config.create_if_missing {
        require_store(config, layout)?;
    }
    // Even the lock file is a change, so this comes first.
    features::refuse_unsupported(disk, layout)?;
    if !disk.exists(&layout.root)? {
        super::sizes::geometry(config, layout, None, &[])?;
    }
    if !disk.exists(&layout.checkpoint())? {
        features::refuse_strangers_files(disk, layout)?;
        disk.create_dir_durably(&layout.root)?;
    }
    let mut lock = DirLock::acquire(disk, &layout.lock())?;
    lock.extend_to(disk, &layout.log_dirs)?;
    Ok(lock)
}

pub(crate) fn open_writable(
    config: &Config,
    layout: &Layout,
    mut lock: DirLock,
    mut intent: Intent,
    meter: &mut Meter<'_>,
) -> Result<(Opened, Writable)> {
    let began = Instant::now();
    let mut first_report: Option<RecoveryReport> = None;
    loop {
        let plan = plan::plan(config, layout, intent, meter)?;
        let (mut opened, checkpointer, pending_cut, is_whole) = apply(config, layout, plan, intent, &lock, meter)?;
        if !is_whole {
            (intent, first_report) = (Intent::FillGap, Some(opened.report));
            continue;
        }
        if let Some(first) = first_report {
            opened.report = RecoveryReport { queues_rebuilt: true, notes: opened.report.notes, ..first };
        }
        lock.extend_to(&config.disk, &layout.log_dirs)?;
        reconcile::run(&opened.parts, &mut opened.report)?;
        let mut allocator = Allocator::new(&opened.parts.log, Limits::of(config), pending_cut)?;
        allocator.work(&opened.parts.log)?;
        (opened.report.replayed_records, opened.report.elapsed) = (opened.builder.records(), began.elapsed());
        return Ok((opened, Writable { lock, checkpointer, allocator }));
    }
}

/// Ends a clean stop, once everything is dispatched and no thread runs. `abort` is removed only
/// when every record is durable in log, queues and index.
pub(crate) fn close(parts: &Parts, checkpointer: &Checkpointer, allocator: &mut Allocator) -> Result<()> {
    let saved = parts.metadata.close();
    parts.log.flush()?;
    checkpointer.checkpoint(Depth::WithIndex)?;
    if allocator.has_pending_cut() {
        return Err(Error::disk_full(parts.layout.saved_dir()));
    }
    allocator.finish(&parts.log)?;
    checkpointer.amend(|checkpoint| checkpoint.clean = true)?;
    checkpoint::mark_stopped(&parts.config.disk, &parts.layout).and(saved)
}

fn require_store(config: &Config, layout: &Layout) -> Result<()> {
    features::refuse_unsupported(&config.disk, layout)?;
    if plan::holds_a_store(&config.disk, layout)? {
        Ok(())
    } else {
        Err(Error::NotAStore { path: layout.root.clone() })
    }
}

/// The last value is false if the queues turned out to have a gap that only the whole log can fill.
fn apply(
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

fn assemble(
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
    let marks = Arc::new(Marks::new(path, end, flushed, replay.queues_from.min(replay.index_from)));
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
