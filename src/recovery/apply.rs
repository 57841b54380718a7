//! Carrying out a plan. Every step can be interrupted, and the next start plans afresh.

use super::StoreState;
use super::assemble::{Opened, assemble};
use super::listing::is_unfinished_copy;
use super::log_dirs;
use super::plan::{Intent, Plan};
use super::report::Shutdown;
use crate::ack_policy::AckPolicy;
use crate::checkpoint;
use crate::commit_log::flush::SYNC_GROUP_CAP;
use crate::commit_log::{LogFiles, Truncation};
use crate::config::Config;
use crate::consume_queue::table;
use crate::disk::DirLock;
use crate::dispatch::{Builder, Checkpointer, Depth};
use crate::error::Result;
use crate::format::checkpoint::Checkpoint;
use crate::index::survey as index_survey;
use crate::layout::Layout;
use crate::progress::ProgressReporter;

/// More than puts are allowed by default, so that the replay of their tail needs no checkpoint.
const REPLAY_BACKLOG: u64 = 48 << 20;
/// On a full disk, a replay gives up when its entries take this much memory.
const MAX_REPLAY_BACKLOG: u64 = 1 << 30;

/// The last value is false if the queues turned out to have a gap that only the whole log can fill.
pub(super) fn apply(
    config: &Config,
    layout: &Layout,
    mut plan: Plan,
    intent: Intent,
    lock: &DirLock,
    meter: &mut ProgressReporter<'_>,
) -> Result<(Opened, Checkpointer, Option<Truncation>, bool)> {
    let disk = &config.disk;
    let is_ours = !plan.report.adopted && plan.report.shutdown != Shutdown::New;
    prepare_directories(&plan.files, is_ours)?;
    if plan.report.adopted {
        // We are about to vouch for files that another program, or a copy, may have left unsynced.
        disk.sync_filesystem(layout.root())?;
        layout
            .log_dirs()
            .iter()
            .try_for_each(|dir| disk.sync_filesystem(dir).map(drop))?;
    }
    let pending_truncation = match plan.cut.take().map(|cut| (cut.apply(&plan.files), cut)) {
        Some((Err(error), cut)) if error.is_disk_full() && is_ours => Some(cut),
        Some((result, _)) => result.map(|()| None)?,
        None => None,
    };

    let mut can_map = !config.write_without_mmap;
    for dir in layout.writable_log_dirs() {
        can_map = can_map && disk.honours_reservations(dir)?;
    }
    let policy = AckPolicy::choose(
        config.mode(),
        can_map,
        config.replication.as_ref().map(|options| options.acks),
    );
    let (mut opened, mut start, table_is_current) = assemble(config, layout, plan, policy, intent)?;
    let (state, end) = (&opened.state, opened.report.log_end);
    if policy.flushes_each_commit() {
        state.log.flush_to(end)?;
    }
    if !table_is_current {
        start.table = table::rewrite(&state.queues, layout, start.table)?;
    }
    start.clean = false;
    start.crc_from = if config.record_crc {
        start.crc_from.min(end)
    } else {
        u64::MAX
    };
    start.sync_group_cap = if policy.flushes_each_commit() && pending_truncation.is_none() {
        SYNC_GROUP_CAP
    } else {
        0
    };
    state.log.files().require_crc_from(start.crc_from);
    let checkpointer = Checkpointer::start(
        state.config.clone(),
        state.log.clone(),
        state.queues.clone(),
        state.index.clone(),
        state.removals.clone(),
        state.holds.clone(),
        start.clone(),
    )?;
    if !is_ours {
        lock.write_token(start.token)?;
    }
    if let Some(index) = state.index.get() {
        index_survey::remove_files_except(index.dir(), &index.files())?;
        index.resume()?;
    }
    let is_whole = replay(state, &mut opened.builder, &checkpointer, &start, meter)?;
    Ok((opened, checkpointer, pending_truncation, is_whole))
}

fn prepare_directories(files: &LogFiles, is_ours: bool) -> Result<()> {
    let (disk, layout) = (files.disk(), files.layout());
    match checkpoint::mark_running(disk, layout) {
        // Our checkpoint says the same, and each later one tries again.
        Err(error) if error.is_disk_full() && is_ours => {}
        result => result?,
    }
    for dir in layout.log_dirs() {
        if !disk.exists(dir)? {
            disk.create_dir_durably(dir)?;
        }
        disk.list(dir)?
            .iter()
            .filter(|name| is_unfinished_copy(name))
            .try_for_each(|name| disk.remove(&dir.join(name)))?;
    }
    [layout.queue_dir(), layout.index_dir(), layout.staging_dir()]
        .iter()
        .try_for_each(|dir| disk.create_dir(dir))?;
    files.restore_rescued()?;
    log_dirs::note(disk, layout).or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })?;
    // A killed process may have made names that are not yet on disk.
    layout
        .log_dirs()
        .iter()
        .map(|dir| dir.as_path())
        .chain([&*layout.mqstore_dir(), layout.root()])
        .try_for_each(|dir| disk.sync_dir(dir))?;
    let staged: Vec<_> = disk
        .list(&layout.staging_dir())?
        .into_iter()
        .filter(|name| crate::format::parse_offset_name(name).is_some())
        .collect();
    staged
        .iter()
        .try_for_each(|name| disk.remove(&layout.staging_dir().join(name)))?;
    disk.sync_dir(&layout.staging_dir())
}

/// Dispatches the log from the marks on. A long replay takes checkpoints, so that its memory is
/// bounded and a crash does not send it back to the start.
fn replay(
    state: &StoreState,
    builder: &mut Builder,
    checkpointer: &Checkpointer,
    start: &Checkpoint,
    meter: &mut ProgressReporter<'_>,
) -> Result<bool> {
    let end = state.log.positions().written().get();
    let settle = |position, depth| {
        state
            .log
            .flush_to(position)
            .and_then(|()| checkpointer.checkpoint(depth))
    };
    let mut settle_above = 2 * state.config.max_backlog_size.unwrap_or(REPLAY_BACKLOG);
    meter.begin("dispatching", builder.position()..end);
    while builder.position() < end {
        let position = builder.step(end)?;
        if builder.saw_gap() && start.queue_mark > start.log_start {
            return Ok(false);
        }
        state.log.positions().dispatched().raise(position);
        meter.reach(position);
        let mut settled = Ok(());
        if let Some(index) = state.index.get()
            && index.backlog() > 1 << 20
        {
            settled = index.spill();
        }
        if state.backlog.bytes() > settle_above || state.index.unpublished_full_files() > 2 {
            settled = settle(position, Depth::WithIndex);
        }
        match settled {
            Err(error) if error.is_disk_full() && state.backlog.bytes() < MAX_REPLAY_BACKLOG => {
                settle_above = settle_above.max(2 * state.backlog.bytes())
            }
            result => result?,
        }
    }
    // Files that hold more than the table says must be trimmed before Java, or a put, can meet them.
    if start.untrimmed || builder.restarted_a_queue() {
        settle(end, Depth::WithIndex)?;
        checkpointer.amend(|checkpoint| checkpoint.untrimmed = false)?;
    }
    Ok(true)
}
