//! Changing where a replica's log ends or starts, while its store is closed.
//!
//! A truncation lowers the checkpoint before it erases any of the log. The checkpoint then describes a store that has
//! crashed at that log offset, and the next open trims queues and index as it does after any crash.
//!
//! | Step | Why an interruption is safe |
//! |---|---|
//! | 1. Open the store and close it cleanly, keeping the lock | This is an ordinary open and close |
//! | 2. If readers have the file open, replace it with a copy | The next open removes an unfinished copy |
//! | 3. Truncate the queues | This changes only memory |
//! | 4. Undo the removals beyond the offset; lower holds and hooks to it | Their files are replaced atomically, and no record is lost |
//! | 5. Work out the index's earlier state | This only reads |
//! | 6. Write the shorter queue table | It goes to the file that the checkpoint does not name |
//! | 7. Create `abort`, and lower the checkpoint | The log is whole, so the next open replays the tail again |
//! | 8. Save the tail, and erase it | The first bad record beyond the checkpoint starts a torn tail |
//!
//! Whatever an interruption leaves of the tail, the replica finds the same divergence when it next follows its master,
//! and truncates again.
//!
//! To start afresh, a replica takes step 1, raises the log's start in the checkpoint, and then deletes the old log
//! files. An open ignores the files below that start, so an interruption only leaves them for retention to delete.

use super::intent::Intent;
use super::open::{self, Writable};
use super::state::StoreState;
use crate::checkpoint;
use crate::commit_log::{Check, Cursor, LogFiles, Step, Truncation};
use crate::config::Config;
use crate::consume_queue::{Queues, partition_point, table};
use crate::dispatch::Checkpointer;
use crate::error::{Error, Result};
use crate::format::checkpoint::IndexState;
use crate::format::control::Control;
use crate::index::survey;
use crate::layout::Layout;
use crate::progress::ProgressReporter;

/// What a replica must do to its log before it can follow its master.
#[derive(Clone, Copy)]
pub(crate) enum Rewind {
    /// Remove the record at this log offset, and every later one, from log, queues and index.
    TruncateAt(u64),
    /// Expire the whole log, for an empty one whose first file starts at this log offset.
    StartAt(u64),
}

/// Carries out `rewind` on a closed store. The caller then opens the store again.
pub(crate) fn rewind(config: &Config, layout: &Layout, rewind: Rewind) -> Result<()> {
    let lock = open::lock(config, layout)?;
    let (opened, writable) =
        open::open_writable(config, layout, lock, Intent::Write, &mut ProgressReporter::new(None))?;
    // The store stays locked until this function returns.
    let Writable {
        lock: _lock,
        checkpointer,
        mut allocator,
    } = writable;
    let state = &opened.state;
    // The snapshots must not get changes that are about to be truncated. The next open replays those that stay.
    state.metadata.suspend_snapshots();
    open::close(state, &checkpointer, &mut allocator)?;
    match rewind {
        Rewind::TruncateAt(offset) => truncate_at(state, &checkpointer, offset),
        Rewind::StartAt(offset) => start_at(state, &checkpointer, offset),
    }
}

fn start_at(state: &StoreState, checkpointer: &Checkpointer, offset: u64) -> Result<()> {
    log::info!("the log starts afresh at offset {offset}, which is the oldest that the master has");
    checkpointer.skip_to(offset)?;
    let files = state.log.files();
    for base in files.bases_on_disk()? {
        files.disk().remove_durably(&files.path(base))?;
    }
    Ok(())
}

/// Truncates the log at the log offset `offset`: steps 2 to 8 of this file's header.
fn truncate_at(state: &StoreState, checkpointer: &Checkpointer, offset: u64) -> Result<()> {
    let files = state.log.files();
    let log_end = state.log.positions().written().get();
    if !can_truncate_at(files, offset, log_end)? {
        return Err(Error::invalid_request(format!(
            "the log has diverged at offset {offset}, where it has no record"
        )));
    }
    files.detach_readers(offset, log_end)?;
    truncate_queues(&state.queues, offset)?;
    undo_removals(state, offset)?;
    state.holds.file().lower_to(offset)?;
    let index = index_state_before(state, offset)?;
    let table = table::rewrite(&state.queues, state.layout(), checkpointer.table())?;

    checkpoint::mark_running(&state.config.disk, state.layout())?;
    checkpointer.amend(|checkpoint| {
        checkpoint.clean = false;
        checkpoint.untrimmed = true;
        checkpoint.table = table;
        checkpoint.log_mark = offset;
        checkpoint.queue_mark = offset;
        checkpoint.last_record = None;
        checkpoint.metadata_mark = checkpoint.metadata_mark.min(offset);
        checkpoint.dedup_mark = checkpoint.dedup_mark.min(offset);
        checkpoint.hook_mark = checkpoint.hook_mark.min(offset);
        // Good records that an interrupted erasure leaves behind must not count as evidence of damage.
        checkpoint.sync_group_cap = 0;
        checkpoint.index = index;
    })?;

    let truncation = Truncation::survey(files, offset, &files.bases()?)?;
    truncation.apply(files)?;
    let len = log_end - offset;
    let saved_to = truncation.saved_to.display();
    log::warn!("cut {len} bytes at log offset {offset} that the master does not have; they are saved in {saved_to}");
    Ok(())
}

/// Whether `offset` is a record boundary that has not expired. An offset at or beyond `log_end` passes too.
fn can_truncate_at(files: &LogFiles, offset: u64, log_end: u64) -> Result<bool> {
    if offset < files.start() {
        return Ok(false);
    }
    let mut cursor = Cursor::at(offset);
    let step = cursor.next(files, log_end, Check::Lengths)?;
    Ok(!matches!(step, Step::Invalid(_)))
}

/// Ends each queue, in memory, before its first entry that points at or beyond `log_offset`.
fn truncate_queues(queues: &Queues, log_offset: u64) -> Result<()> {
    for queue in queues.all() {
        let is_kept = |queue_offset| -> Result<bool> {
            let entry = queue.entry(queues.files(), queue_offset)?;
            Ok(entry.log_offset < log_offset)
        };
        let entries = queue.entries();
        if entries.is_empty() || is_kept(entries.end - 1)? {
            continue;
        }
        let new_end = partition_point(entries, is_kept)?;
        queue.restart_at(queues, new_end);
    }
    Ok(())
}

/// Durably undoes the purges and deletions beyond `log_offset`, which must not go on hiding messages that the master
/// still has.
fn undo_removals(state: &StoreState, log_offset: u64) -> Result<()> {
    let forgot_any = state.removals.forget_beyond(log_offset);
    if !forgot_any {
        return Ok(());
    }
    // A topic's earlier purges and deletions were forgotten with its last, so the log's control records restore them.
    let files = state.log.files();
    let mut cursor = Cursor::at(files.start());
    while let Step::Record(record) = cursor.next(files, log_offset, Check::Lengths)? {
        if let Some(control) = Control::of(&record) {
            state.removals.apply(control, record.end());
        }
    }
    state.save_removals()
}

/// What a checkpoint would have recorded of the index just before `log_offset`. If the index is turned off, or cannot
/// be rolled back that far, this is the empty state, from which an open rebuilds it.
fn index_state_before(state: &StoreState, log_offset: u64) -> Result<IndexState> {
    let Some(index) = state.index.get() else {
        return Ok(IndexState::default());
    };
    let rolled_back = survey::checkpoint_state_before(index.dir(), index.files(), log_offset)?;
    Ok(rolled_back.unwrap_or_default())
}
