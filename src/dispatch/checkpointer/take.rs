//! Taking one checkpoint: first the queues and the index are made durable, and then the checkpoint says so.

use std::time::Instant;

use super::{Checkpointer, Depth, State};
use crate::checkpoint;
use crate::commit_log::flush::FLUSH_STEP;
use crate::consume_queue::table;
use crate::error::Result;
use crate::format::checkpoint::{Checkpoint, RecordId};
use crate::index::{Index, Turn};

/// The index is published after this much log. That rewrites up to all of its slots, so it is rarer than a checkpoint.
const INDEX_CHECKPOINT_BYTES: u64 = 512 << 20;

impl Checkpointer {
    pub(super) fn take(&self, state: &mut State, depth: Depth) -> Result<()> {
        self.log.health().check_not_failed()?;
        state.last_checkpoint_at = Instant::now();
        // The steps below may overwrite or remove files that the checkpoint on disk still names.
        state.write_stale_slots()?;
        let mut next = state.current.clone();
        let synced = self
            .sync_queues(state, &mut next)
            .and_then(|()| self.sync_dedup_ids(state.boundary, &mut next))
            .and_then(|()| self.sync_index(state, &mut next, depth));
        // A transient error stops queues and index, but the checkpoint can still record how far the log is durable.
        if synced.as_ref().is_err_and(|error| !error.is_transient()) {
            return synced;
        }
        self.record(state, &mut next)?;
        self.holds.save_hook_positions(state.current.log_mark)?;
        synced?;
        // The open may have had no room for the `abort` file.
        checkpoint::mark_running(&self.config.disk, self.log.files().layout())
    }

    /// Durably makes `next` the store's checkpoint, once it has the marks that follow from the flushed log.
    fn record(&self, state: &mut State, next: &mut Checkpoint) -> Result<()> {
        next.log_mark = next.log_mark.max(state.boundary);
        next.hook_mark = self.holds.hooks_flushed().min(next.log_mark);
        let first_unsaved = self.logged_state.metadata().first_unsaved().unwrap_or(u64::MAX);
        next.metadata_mark = next.metadata_mark.max(first_unsaved.min(state.boundary));
        next.owns_log |= self.config.replication.is_none() && self.log.has_grown_since_open();
        // An earlier call for the same checkpoint may have moved the sequence on.
        next.sequence = state.current.sequence;
        if *next != state.current {
            state.current = next.clone();
            state.stale_slots = 1;
        }
        state.write_stale_slots()?;
        state.write_java_checkpoint()
    }

    /// Writes out the queue entries that the flushed position has passed. On success the queue files cover the log up
    /// to `state.boundary`, though they are yet to be synced.
    pub(super) fn drain_queues(&self, state: &mut State) -> Result<()> {
        if let Some(boundary) = self.log.positions().take_flushed_boundary() {
            state.boundary = state.boundary.max(boundary);
        }
        state.queue_writer.drain(&self.queues, state.boundary)
    }

    /// Drains the queues in the middle of a checkpoint, if puts wait for that or soon will. On a busy disk the syncs of
    /// a checkpoint take a second, in which the log's flush gets far ahead.
    fn drain_for_waiting_puts(&self, state: &mut State) -> Result<()> {
        if self.backlog.is_over_half_cap() {
            self.drain_queues(state)?;
            self.backlog.count_drain();
        }
        Ok(())
    }

    /// Flushes the log up to `target`, in steps between which waiting puts are served.
    fn flush_and_drain(&self, state: &mut State, target: u64) -> Result<()> {
        let flushed = self.log.positions().flushed();
        while flushed.get() < target {
            self.log.flush_to(target.min(flushed.get() + 2 * FLUSH_STEP))?;
            self.drain_for_waiting_puts(state)?;
        }
        Ok(())
    }

    /// Writes the new deduplication ids to their journal, and enters that in `next`.
    fn sync_dedup_ids(&self, boundary: u64, next: &mut Checkpoint) -> Result<()> {
        let new_log = next.dedup_mark..next.dedup_mark.max(boundary);
        let layout = self.log.files().layout();
        next.dedup_journal =
            self.logged_state
                .dedup_ids()
                .update_journal(layout, next.dedup_journal, new_log.clone())?;
        next.dedup_mark = new_log.end;
        Ok(())
    }

    /// Makes the queue files, the removals and the queue table durable, and enters that in `next`.
    fn sync_queues(&self, state: &mut State, next: &mut Checkpoint) -> Result<()> {
        self.drain_queues(state)?;
        let has_removals = self.removals.has_any();
        self.removals.save(|end| self.log.flush_to(end))?;
        next.has_removals |= has_removals;
        state.queue_writer.sync(self.queues.files())?;
        // Nothing may fail once the queue mark has moved, or retention could delete the record that is yet to be read.
        let mut last_record = next.last_record;
        // A backup gives its copy the last entry of some queues, even if that entry's record has expired.
        if let Some(newest) = state.queue_writer.newest()
            && newest.log_offset >= self.log.files().start()
            && last_record.is_none_or(|last| last.log_offset < newest.log_offset)
        {
            last_record = Some(self.identify_record(newest.log_offset, state.boundary)?);
        }
        let changed = state.queue_writer.changed();
        next.table = table::update(&self.queues, self.log.files().layout(), next.table, &changed)?;
        state.queue_writer.clear_changed();
        next.queue_mark = next.queue_mark.max(state.boundary);
        next.last_record = last_record;
        Ok(())
    }

    /// What recovery needs in order to recognise the record at `log_offset`, which ends at or below `limit`.
    fn identify_record(&self, log_offset: u64, limit: u64) -> Result<RecordId> {
        let files = self.log.files();
        match files.with_record(log_offset, limit, |record| record.store_timestamp())? {
            Ok(store_timestamp) => Ok(RecordId {
                log_offset,
                store_timestamp,
            }),
            Err(flaw) => Err(files.damage(log_offset, flaw).into()),
        }
    }

    /// Publishes a snapshot of the index if one is due, and enters that in `next`.
    fn sync_index(&self, state: &mut State, next: &mut Checkpoint, depth: Depth) -> Result<()> {
        let Some(index) = self.index.get() else { return Ok(()) };
        index.restore_unlinked()?;
        let has_older_snapshot = state.index_snapshot.is_some();
        if !has_older_snapshot && (depth == Depth::WithIndex || self.is_index_due(index, state, next)) {
            state.index_snapshot = Some(index.snapshot());
            state.last_index_snapshot_at = Instant::now();
        }
        let Some(snapshot) = state.index_snapshot.clone() else {
            return Ok(());
        };
        let mark = snapshot.state.mark;
        let unflushed_len = mark.saturating_sub(self.log.positions().flushed().get());
        // Each unpublished full file keeps its slots in memory, so they must not pile up behind a lazy flush.
        let is_urgent = depth == Depth::WithIndex || index.unpublished_full_files() > 1;
        // Under a long backlog the log is flushed at full speed. Writing the slots meanwhile shortens a restart.
        let is_soon_flushed = self.backlog.is_over_half_cap() && unflushed_len <= INDEX_CHECKPOINT_BYTES;
        if unflushed_len > 0 && !is_urgent {
            if !is_soon_flushed {
                return Ok(());
            }
            // The publish will be slow, and a restart need not repeat what the queues have by now.
            self.record(state, next)?;
        }
        index.publish(&snapshot, |turn| match turn {
            Turn::BeforeSlots => self.drain_for_waiting_puts(state),
            Turn::BeforeHeader => self.flush_and_drain(state, mark),
        })?;
        // A snapshot without live files has had no header to write.
        self.flush_and_drain(state, mark)?;
        next.index = snapshot.state;
        next.log_mark = next.log_mark.max(snapshot.state.mark);
        state.index_full_until = snapshot.last_full_end_time;
        state.index_snapshot = None;
        if has_older_snapshot && depth == Depth::WithIndex {
            // The caller wants the index as it is now, which takes another snapshot.
            return self.sync_index(state, next, depth);
        }
        Ok(())
    }

    fn is_index_due(&self, index: &Index, state: &State, next: &Checkpoint) -> bool {
        let lag = self.log.positions().dispatched().get().saturating_sub(next.index.mark);
        let has_interval_passed = state.last_index_snapshot_at.elapsed() >= self.config.index_checkpoint_interval;
        lag >= INDEX_CHECKPOINT_BYTES || (lag > 0 && has_interval_passed) || index.unpublished_full_files() > 0
    }
}
