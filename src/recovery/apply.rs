//! Carrying out a plan, for a writable open. Any step may be interrupted, and the next open then plans afresh.

use super::assemble::{Opened, assemble};
use super::intent::Intent;
use super::listing::is_unfinished_copy;
use super::log_dirs;
use super::plan::Plan;
use super::report::Shutdown;
use super::state::StoreState;
use crate::ack_policy::AckPolicy;
use crate::checkpoint;
use crate::commit_log::flush::SYNC_GROUP_CAP;
use crate::commit_log::{LogFiles, Truncation};
use crate::config::Config;
use crate::consume_queue::table;
use crate::disk::{DirLock, Disk};
use crate::dispatch::{Checkpointed, Checkpointer, Depth};
use crate::error::Result;
use crate::format::checkpoint::Checkpoint;
use crate::format::parse_offset_name;
use crate::index::survey as index_survey;
use crate::layout::Layout;
use crate::progress::ProgressReporter;

/// On a full disk, a replay fails once its backlog has reached this many bytes.
const MAX_REPLAY_BACKLOG: u64 = 1 << 30;
/// A replay writes index entries to their files once they take more than this many bytes of memory.
const MAX_INDEX_BACKLOG: u64 = 1 << 20;
/// A replay takes a checkpoint once more than this many full index files have their slots in memory.
const MAX_UNPUBLISHED_INDEX_FILES: usize = 2;

/// A store after its plan has been carried out.
pub(super) struct Applied {
    pub opened: Opened,
    pub checkpointer: Checkpointer,
    /// The truncation of a torn tail that the disk was too full to save. The allocator tries it again.
    pub pending_truncation: Option<Truncation>,
    pub outcome: ReplayOutcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplayOutcome {
    /// Queues and index cover the whole log.
    Complete,
    /// The replay stopped at a gap in a queue, which only a replay of the whole log can fill.
    FoundGap,
}

pub(super) fn apply(
    config: &Config,
    layout: &Layout,
    mut plan: Plan,
    intent: Intent,
    lock: &DirLock,
    progress: &mut ProgressReporter<'_>,
) -> Result<Applied> {
    let has_trusted_checkpoint = !plan.report.adopted && plan.report.shutdown != Shutdown::New;
    match checkpoint::mark_running(&config.disk, layout) {
        // Our checkpoint will also say that the store is running, and each later checkpoint tries `abort` again.
        Err(error) if error.is_disk_full() && has_trusted_checkpoint => {}
        result => result?,
    }
    prepare_directories(&plan.files)?;
    if plan.report.adopted {
        sync_adopted_files(&config.disk, layout)?;
    }
    let mut pending_truncation = None;
    if let Some(truncation) = plan.truncation.take() {
        match truncation.apply(&plan.files) {
            Err(error) if error.is_disk_full() && has_trusted_checkpoint => pending_truncation = Some(truncation),
            result => result?,
        }
    }

    let policy = choose_ack_policy(config, layout)?;
    let mut start = plan.start.clone();
    let table_is_current = plan.table_is_current;
    let mut opened = assemble(config, layout, plan, policy, intent)?;
    let state = &opened.state;
    let log_end = opened.report.log_end;
    // In sync mode readers see only what is flushed, and that must include the recovered tail.
    if policy.flushes_each_commit() {
        state.log.flush_to(log_end)?;
    }
    // The plan has fitted the hooks' positions to this log, and an open that trusts the new checkpoint will not.
    state.holds.file().save_if_possible()?;
    if !table_is_current {
        start.table = table::rewrite(&state.queues, layout, start.table)?;
    }

    start.clean = false;
    start.crc_from = if config.record_crc {
        start.crc_from.min(log_end)
    } else {
        u64::MAX
    };
    // While a torn tail is still in the log, a good record in it must not count as evidence of damage.
    start.sync_group_cap = if policy.flushes_each_commit() && pending_truncation.is_none() {
        SYNC_GROUP_CAP
    } else {
        0
    };
    state.log.files().require_crc_from(start.crc_from);
    let checkpointer = start_checkpointer(state, start.clone())?;
    // The token is what makes the next open trust the checkpoint that has just been written.
    if !has_trusted_checkpoint {
        lock.write_token(start.token)?;
    }

    if let Some(index) = state.index.get() {
        index_survey::remove_files_except(index.dir(), &index.files())?;
        index.resume()?;
    }
    let outcome = replay(&mut opened, &checkpointer, &start, progress)?;
    Ok(Applied {
        opened,
        checkpointer,
        pending_truncation,
        outcome,
    })
}

/// Creates the store's directories, puts rescued log files back, and removes what a crash has left behind.
fn prepare_directories(files: &LogFiles) -> Result<()> {
    let disk = files.disk();
    let layout = files.layout();
    for dir in layout.log_dirs() {
        if !disk.exists(dir)? {
            disk.create_dir_durably(dir)?;
        }
        for name in disk.list(dir)? {
            if is_unfinished_copy(&name) {
                disk.remove(&dir.join(name))?;
            }
        }
    }
    disk.create_dir(&layout.queue_dir())?;
    disk.create_dir(&layout.index_dir())?;
    disk.create_dir(&layout.staging_dir())?;
    files.restore_rescued()?;
    match log_dirs::record(disk, layout) {
        Err(error) if error.is_disk_full() => {}
        result => result?,
    }

    // A killed process may have created names that are not yet on disk.
    for dir in layout.log_dirs() {
        disk.sync_dir(dir)?;
    }
    disk.sync_dir(&layout.mqstore_dir())?;
    disk.sync_dir(layout.root())?;
    // A staged name may go only once the file's name in the log is durable.
    remove_staged_files(disk, layout)
}

fn remove_staged_files(disk: &Disk, layout: &Layout) -> Result<()> {
    let staging_dir = layout.staging_dir();
    for name in disk.list(&staging_dir)? {
        if parse_offset_name(&name).is_some() {
            disk.remove(&staging_dir.join(name))?;
        }
    }
    disk.sync_dir(&staging_dir)
}

/// Syncs the filesystems of an adopted store. Another program, or a copy, may have left its files unsynced, and our
/// checkpoint is about to say that they are durable.
fn sync_adopted_files(disk: &Disk, layout: &Layout) -> Result<()> {
    disk.sync_filesystem(layout.root())?;
    for dir in layout.log_dirs() {
        disk.sync_filesystem(dir)?;
    }
    Ok(())
}

fn choose_ack_policy(config: &Config, layout: &Layout) -> Result<AckPolicy> {
    let can_map = can_write_through_mapping(config, layout)?;
    let acks = config.replication.as_ref().map(|replication| replication.acks);
    Ok(AckPolicy::choose(config.mode(), can_map, acks))
}

/// Whether the settings, and the filesystem of every writable log directory, allow writing the log through a mapping.
fn can_write_through_mapping(config: &Config, layout: &Layout) -> Result<bool> {
    if config.write_without_mmap {
        return Ok(false);
    }
    if config.mmap_on_any_filesystem {
        return Ok(true);
    }
    for dir in layout.writable_log_dirs() {
        if !config.disk.honours_reservations(dir)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Durably makes `start` the store's checkpoint, and returns the checkpointer that goes on from it.
fn start_checkpointer(state: &StoreState, start: Checkpoint) -> Result<Checkpointer> {
    let checkpointed = Checkpointed {
        queues: state.queues.clone(),
        index: state.index.clone(),
        backlog: state.backlog.clone(),
        removals: state.removals.clone(),
        holds: state.holds.clone(),
        logged_state: state.logged_state.clone(),
    };
    Checkpointer::start(state.config.clone(), state.log.clone(), checkpointed, start)
}

/// Dispatches the log from the marks in `start` to its end.
///
/// A long replay takes checkpoints, so that its memory is bounded and a crash does not send it back to the beginning.
fn replay(
    opened: &mut Opened,
    checkpointer: &Checkpointer,
    start: &Checkpoint,
    progress: &mut ProgressReporter<'_>,
) -> Result<ReplayOutcome> {
    let state = &opened.state;
    let log_end = state.log.positions().written().get();
    let mut max_backlog = 2 * state
        .config
        .max_backlog_size
        .unwrap_or(state.config.max_default_backlog());
    progress.begin("dispatching", opened.builder.position()..log_end);
    while opened.builder.position() < log_end {
        let position = opened.builder.step(log_end)?;
        if opened.has_fillable_gap() {
            return Ok(ReplayOutcome::FoundGap);
        }
        state.log.positions().dispatched().raise(position);
        progress.reach(position);
        match write_backlog_if_due(state, checkpointer, position, max_backlog) {
            // On a full disk the entries stay in memory, and the next checkpoint waits until their size has doubled.
            Err(error) if error.is_disk_full() && state.backlog.bytes() < MAX_REPLAY_BACKLOG => {
                max_backlog = max_backlog.max(2 * state.backlog.bytes());
            }
            result => result?,
        }
    }
    // Queue files that contain more than the queue table says must be trimmed before RocketMQ, or a put, meets them.
    if start.untrimmed || opened.builder.restarted_a_queue() {
        flush_and_checkpoint(state, checkpointer, log_end)?;
        checkpointer.amend(|checkpoint| checkpoint.untrimmed = false)?;
    }
    Ok(ReplayOutcome::Complete)
}

/// Writes out the entries that a replay has in memory, if they have become too many. The replay is at `position`.
fn write_backlog_if_due(
    state: &StoreState,
    checkpointer: &Checkpointer,
    position: u64,
    max_backlog: u64,
) -> Result<()> {
    let spill_result = if state.index.backlog() > MAX_INDEX_BACKLOG {
        state.index.spill()
    } else {
        Ok(())
    };
    let is_checkpoint_due =
        state.backlog.bytes() > max_backlog || state.index.unpublished_full_files() > MAX_UNPUBLISHED_INDEX_FILES;
    // A checkpoint that is due is taken even if the spill has failed, and its result then replaces the spill's.
    if is_checkpoint_due {
        flush_and_checkpoint(state, checkpointer, position)
    } else {
        spill_result
    }
}

/// Makes log, queues and index durable up to `log_offset`, which has been dispatched.
fn flush_and_checkpoint(state: &StoreState, checkpointer: &Checkpointer, log_offset: u64) -> Result<()> {
    state.log.flush_to(log_offset)?;
    checkpointer.checkpoint(Depth::WithIndex)
}
