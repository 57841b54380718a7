//! Opening a store for reading or for writing, and closing it.

use std::time::Instant;

use super::StoreState;
use super::apply::apply;
use super::assemble::{Opened, assemble};
use super::plan::{self, Intent};
use super::report::{RecoveryReport, in_log_order};
use super::{features, reconcile};
use crate::ack_policy::AckPolicy;
use crate::checkpoint;
use crate::commit_log::{Allocator, Limits};
use crate::config::Config;
use crate::disk::DirLock;
use crate::dispatch::{Checkpointer, Depth};
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::progress::ProgressReporter;

const READ_ONLY_TRIES: usize = 20;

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
        let is_sound = |Opened {
                            report,
                            queue_rebuild_reason,
                            ..
                        }: &Opened| {
            report.damage.is_empty()
                && queue_rebuild_reason.is_none()
                && !report.index_rebuilt
                && report.log_end >= log_start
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
    let plan = plan::plan(config, layout, intent, &mut ProgressReporter::new(None))?;
    let (mut opened, start, _) = assemble(config, layout, plan, AckPolicy::READ_ONLY, intent)?;
    let end = opened.report.log_end;
    while !intent.is_for_repair() && opened.builder.step(end)? < end {}
    opened.state.log.positions().dispatched().raise(end);
    let report = &mut opened.report;
    if !intent.is_for_repair() {
        reconcile::run(&opened.state, report)?;
    }
    report.damage.extend_from_slice(opened.builder.damage());
    in_log_order(&mut report.damage);
    if opened.builder.saw_gap() && start.queue_mark > start.log_start && report.damage.is_empty() {
        let trouble = opened.queue_rebuild_reason.insert(plan::GAP_REASON.to_owned());
        report
            .notes
            .push(format!("the queues must be built again from the log: {trouble}"));
    }
    (report.replayed_records, report.elapsed) = (opened.builder.records(), began.elapsed());
    opened.state.log.files().follow_expiry();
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
    if !disk.exists(layout.root())? {
        super::sizes::geometry(config, layout, None, &[])?;
    }
    if !disk.exists(&layout.checkpoint())? {
        features::refuse_strangers_files(disk, layout)?;
        disk.create_dir_durably(layout.root())?;
    }
    let mut lock = DirLock::acquire(disk, &layout.lock())?;
    lock.lock_dirs(disk, layout.log_dirs())?;
    Ok(lock)
}

pub(crate) fn open_writable(
    config: &Config,
    layout: &Layout,
    mut lock: DirLock,
    mut intent: Intent,
    meter: &mut ProgressReporter<'_>,
) -> Result<(Opened, Writable)> {
    let began = Instant::now();
    let mut first_report: Option<RecoveryReport> = None;
    loop {
        let plan = plan::plan(config, layout, intent, meter)?;
        let (mut opened, checkpointer, pending_truncation, is_whole) =
            apply(config, layout, plan, intent, &lock, meter)?;
        if !is_whole {
            (intent, first_report) = (Intent::FillGap, Some(opened.report));
            continue;
        }
        if let Some(first) = first_report {
            opened.report = RecoveryReport {
                queues_rebuilt: true,
                notes: opened.report.notes,
                ..first
            };
        }
        lock.lock_dirs(&config.disk, layout.log_dirs())?;
        reconcile::run(&opened.state, &mut opened.report)?;
        let mut allocator = Allocator::new(&opened.state.log, Limits::of(config), pending_truncation)?;
        allocator.work(&opened.state.log)?;
        (opened.report.replayed_records, opened.report.elapsed) = (opened.builder.records(), began.elapsed());
        return Ok((
            opened,
            Writable {
                lock,
                checkpointer,
                allocator,
            },
        ));
    }
}

/// Ends a clean stop, once everything is dispatched and no thread runs. `abort` is removed only
/// when every record is durable in log, queues and index.
pub(crate) fn close(state: &StoreState, checkpointer: &Checkpointer, allocator: &mut Allocator) -> Result<()> {
    let saved = state.metadata.close();
    state.log.flush()?;
    checkpointer.checkpoint(Depth::WithIndex)?;
    if allocator.has_pending_truncation() {
        return Err(Error::disk_full(state.layout().saved_dir()));
    }
    allocator.finish(&state.log)?;
    checkpointer.amend(|checkpoint| checkpoint.clean = true)?;
    checkpoint::mark_stopped(&state.config.disk, state.layout()).and(saved)
}

fn require_store(config: &Config, layout: &Layout) -> Result<()> {
    features::refuse_unsupported(&config.disk, layout)?;
    if plan::holds_a_store(&config.disk, layout)? {
        Ok(())
    } else {
        Err(Error::NotAStore {
            path: layout.root().to_owned(),
        })
    }
}
