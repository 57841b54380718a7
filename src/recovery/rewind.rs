//! Changing where a closed replica's log ends or starts.
//!
//! The checkpoint is moved first. It then describes a store that has crashed, and the next open trims queues and
//! index as after any crash. If this is interrupted, the replica finds the same divergence again.

use super::StoreState;
use super::open::{Writable, close, lock, open_writable};
use super::plan::Intent;
use crate::checkpoint;
use crate::commit_log::{Check, Cursor, Step, Truncation};
use crate::config::Config;
use crate::consume_queue::{partition_point, table};
use crate::dispatch::Checkpointer;
use crate::error::{Error, Result};
use crate::format::control::Control;
use crate::index::survey;
use crate::layout::Layout;
use crate::progress::ProgressReporter;

#[derive(Clone, Copy)]
pub(crate) enum Rewind {
    /// Takes everything from this record on out of log, queues and index.
    TruncateAt(u64),
    /// Gives the whole log up, for an empty one that starts with the file at this offset.
    StartAt(u64),
}

pub(crate) fn rewind(config: &Config, layout: &Layout, rewind: Rewind) -> Result<()> {
    let (opened, writable) = open_writable(
        config,
        layout,
        lock(config, layout)?,
        Intent::Write,
        &mut ProgressReporter::new(None),
    )?;
    let (
        state,
        Writable {
            lock: _lock,
            checkpointer,
            mut allocator,
        },
    ) = (&opened.state, writable);
    close(state, &checkpointer, &mut allocator)?;
    match rewind {
        Rewind::TruncateAt(offset) => truncate_at(state, &checkpointer, offset),
        Rewind::StartAt(offset) => {
            log::info!("the log starts afresh at offset {offset}, which is the oldest that the master has");
            checkpointer.skip_to(offset)?;
            let files = state.log.files();
            files
                .bases_on_disk()?
                .into_iter()
                .try_for_each(|base| config.disk.remove_durably(&files.path(base)))
        }
    }
}

fn truncate_at(state: &StoreState, checkpointer: &Checkpointer, offset: u64) -> Result<()> {
    let (files, queues) = (state.log.files(), &state.queues);
    if offset < files.start()
        || matches!(
            Cursor::at(offset).next(files, state.log.positions().written().get(), Check::Frame)?,
            Step::Invalid(_)
        )
    {
        return Err(Error::invalid_request(format!(
            "the log has diverged at offset {offset}, where it has no record"
        )));
    }
    files.detach_readers(offset, state.log.positions().written().get())?;
    for queue in queues.all() {
        let is_kept = |at| queue.entry(queues.files(), at).map(|entry| entry.log_offset < offset);
        let entries = queue.entries();
        if !entries.is_empty() && !is_kept(entries.end - 1)? {
            queue.restart_at(queues, partition_point(entries, is_kept)?);
        }
    }
    undo_removals(state, offset)?;
    let index = state
        .index
        .get()
        .map(|index| survey::checkpoint_state_before(index.dir(), index.files(), offset))
        .transpose()?;
    let table = table::rewrite(queues, state.layout(), checkpointer.table())?;
    checkpoint::mark_running(&state.config.disk, state.layout())?;
    checkpointer.amend(|checkpoint| {
        (checkpoint.clean, checkpoint.untrimmed, checkpoint.table) = (false, true, table);
        (checkpoint.log_mark, checkpoint.queue_mark, checkpoint.last_record) = (offset, offset, None);
        (checkpoint.hook_mark, checkpoint.sync_group_cap) = (checkpoint.hook_mark.min(offset), 0);
        // Where it cannot be taken back, it is built again.
        checkpoint.index = index.flatten().unwrap_or_default();
    })?;
    let cut = Truncation::survey(files, offset, &files.bases()?)?;
    cut.apply(files)?;
    let (len, saved_to) = (state.log.positions().written().get() - offset, cut.saved_to.display());
    log::warn!("cut {len} bytes at log offset {offset} that the master does not have; they are saved in {saved_to}");
    Ok(())
}

/// A purge that is cut must not go on hiding messages that the master still has.
fn undo_removals(state: &StoreState, offset: u64) -> Result<()> {
    if !state.removals.forget_beyond(offset) {
        return Ok(());
    }
    let mut cursor = Cursor::at(state.log.files().start());
    while let Step::Record(record) = cursor.next(state.log.files(), offset, Check::Frame)? {
        Control::of(&record)
            .into_iter()
            .for_each(|control| state.removals.apply(control, record.end()));
    }
    state.save_removals()
}
