//! The entry points: locking a store, opening it for reading or for writing, and closing it.

use std::time::Instant;

use super::apply::{Applied, ReplayOutcome, apply};
use super::assemble::{Opened, assemble};
use super::intent::Intent;
use super::plan::{self, GAP_REASON};
use super::report::{RecoveryReport, sort_and_dedup_damage};
use super::state::StoreState;
use super::{preflight, reconcile, sizes};
use crate::ack_policy::AckPolicy;
use crate::checkpoint;
use crate::commit_log::{Allocator, Limits};
use crate::config::Config;
use crate::disk::DirLock;
use crate::dispatch::{Builder, Checkpointer, Depth};
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::progress::ProgressReporter;

const MAX_READ_ONLY_ATTEMPTS: usize = 20;

/// The parts that only a writable store has.
pub(crate) struct Writable {
    pub lock: DirLock,
    pub checkpointer: Checkpointer,
    pub allocator: Allocator,
}

/// The fields of the checkpoint that show whether a writer in another process has moved on.
#[derive(Default, PartialEq, Eq)]
struct WriterProgress {
    sequence: u64,
    log_start: u64,
}

impl WriterProgress {
    /// Both fields are 0 if there is no checkpoint that can be read.
    fn read(config: &Config, layout: &Layout) -> Self {
        match checkpoint::read(&config.disk, layout) {
            Ok(Some(checkpoint)) => Self {
                sequence: checkpoint.sequence,
                log_start: checkpoint.log_start,
            },
            Ok(None) | Err(_) => Self::default(),
        }
    }
}

/// Opens a store without changing any file.
///
/// A running writer's retention may delete a file that the plan is about to read, which looks like damage. An attempt
/// that finds a fault is therefore repeated if the writer has written a checkpoint meanwhile.
pub(crate) fn open_read_only(config: &Config, layout: &Layout, intent: Intent) -> Result<Opened> {
    for _ in 1..MAX_READ_ONLY_ATTEMPTS {
        let before = WriterProgress::read(config, layout);
        let attempt = open_read_only_once(config, layout, intent);
        let after = WriterProgress::read(config, layout);
        let is_sound = attempt
            .as_ref()
            .is_ok_and(|opened| shows_no_fault(opened, after.log_start));
        if after == before || is_sound {
            return attempt;
        }
    }
    open_read_only_once(config, layout, intent)
}

/// Whether a read-only open found nothing wrong. `log_start` is where the writer's log starts by now.
fn shows_no_fault(opened: &Opened, log_start: u64) -> bool {
    let report = &opened.report;
    let needs_rebuild = opened.queue_rebuild_reason.is_some() || report.index_rebuilt;
    // Beyond the checkpoint, a file that retention has deleted looks like the end of the log, and not like damage.
    let ends_at_expired_file = report.log_end < log_start;
    report.damage.is_empty() && !needs_rebuild && !ends_at_expired_file
}

fn open_read_only_once(config: &Config, layout: &Layout, intent: Intent) -> Result<Opened> {
    let began = Instant::now();
    preflight::require_store(&config.disk, layout)?;
    let plan = plan::plan(config, layout, intent, &mut ProgressReporter::new(None))?;
    let mut opened = assemble(config, layout, plan, AckPolicy::READ_ONLY, intent)?;

    let log_end = opened.report.log_end;
    if !intent.is_for_repair() {
        replay_in_memory(&mut opened.builder, log_end)?;
    }
    opened.state.log.positions().dispatched().raise(log_end);
    if !intent.is_for_repair() {
        reconcile::run(&opened.state, &mut opened.report)?;
    }

    opened.report.damage.extend_from_slice(opened.builder.damage());
    sort_and_dedup_damage(&mut opened.report.damage);
    if opened.has_fillable_gap() && opened.report.damage.is_empty() {
        opened.queue_rebuild_reason = Some(GAP_REASON.to_owned());
        opened.report.note_queue_rebuild(GAP_REASON);
    }
    opened.report.replayed_records = opened.builder.records();
    opened.report.elapsed = began.elapsed();
    opened.state.log.files().follow_expiry();
    Ok(opened)
}

/// Dispatches the log up to `log_end`, and takes no checkpoint.
fn replay_in_memory(builder: &mut Builder, log_end: u64) -> Result<()> {
    loop {
        let position = builder.step(log_end)?;
        if position >= log_end {
            return Ok(());
        }
    }
}

/// Locks the store, and first creates its directory if that is missing and `config` allows it.
pub(crate) fn lock(config: &Config, layout: &Layout) -> Result<DirLock> {
    let disk = &config.disk;
    if !config.create_if_missing {
        preflight::require_store(disk, layout)?;
    }
    // Even creating the lock file changes the directory, so the refusals come first.
    preflight::refuse_unsupported(disk, layout)?;
    if !disk.exists(layout.root())? {
        // Unusable index settings are refused before a directory is created for them.
        sizes::index_geometry(config, layout, None, &[])?;
    }
    if !disk.exists(&layout.checkpoint())? {
        preflight::refuse_unrelated_files(disk, layout)?;
        disk.create_dir_durably(layout.root())?;
    }
    let mut lock = DirLock::acquire(disk, &layout.lock())?;
    lock.lock_dirs(disk, layout.log_dirs())?;
    Ok(lock)
}

/// Recovers a locked store for writing. If the replay finds a gap in a queue, the open starts over and rebuilds the
/// queues.
pub(crate) fn open_writable(
    config: &Config,
    layout: &Layout,
    mut lock: DirLock,
    mut intent: Intent,
    progress: &mut ProgressReporter<'_>,
) -> Result<(Opened, Writable)> {
    let began = Instant::now();
    let mut first_report: Option<RecoveryReport> = None;
    loop {
        let plan = plan::plan(config, layout, intent, progress)?;
        let Applied {
            mut opened,
            checkpointer,
            pending_truncation,
            outcome,
        } = apply(config, layout, plan, intent, &lock, progress)?;
        if outcome == ReplayOutcome::FoundGap {
            intent = Intent::FillGap;
            first_report = Some(opened.report);
            continue;
        }
        // Only the first attempt saw the store as its last writer left it.
        if let Some(first_report) = first_report {
            opened.report = RecoveryReport {
                queues_rebuilt: true,
                notes: opened.report.notes,
                ..first_report
            };
        }
        // Log directories that `apply` has created are not locked yet.
        lock.lock_dirs(&config.disk, layout.log_dirs())?;
        reconcile::run(&opened.state, &mut opened.report)?;
        reconcile::save(&opened.state, &checkpointer)?;
        let mut allocator = Allocator::new(&opened.state.log, Limits::from_config(config), pending_truncation)?;
        allocator.run_once(&opened.state.log)?;
        opened.report.replayed_records = opened.builder.records();
        opened.report.elapsed = began.elapsed();
        let writable = Writable {
            lock,
            checkpointer,
            allocator,
        };
        return Ok((opened, writable));
    }
}

/// Takes the last steps of a clean stop. The whole log must be dispatched, and the store's threads must have ended.
///
/// `abort` is removed only when every record is durable in log, queues and index.
pub(crate) fn close(state: &StoreState, checkpointer: &Checkpointer, allocator: &mut Allocator) -> Result<()> {
    // A failure to save the metadata does not make the stop unclean, so it is returned last.
    let metadata_result = state.close_metadata();
    state.log.flush()?;
    checkpointer.checkpoint(Depth::WithIndex)?;
    if allocator.has_pending_truncation() {
        return Err(Error::disk_full(state.layout().saved_dir()));
    }
    allocator.finish(&state.log)?;
    checkpointer.amend(|checkpoint| checkpoint.clean = true)?;
    checkpoint::mark_stopped(&state.config.disk, state.layout())?;
    metadata_result
}
