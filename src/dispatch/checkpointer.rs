//! Writing out queue and index entries behind the flushed mark, and recording how far that got.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::hooks::HookMarks;
use crate::checkpoint::{self, CheckpointFiles};
use crate::commit_log::flush::FLUSH_STEP;
use crate::consume_queue::{Queue, QueueWriter, table};
use crate::error::{Error, Result};
use crate::format::checkpoint::{Checkpoint, JavaCheckpoint, RecordId, TableState};
use crate::index::{Snapshot, survey};
use crate::parts::Parts;
use crate::wait::after;

/// A checkpoint follows this much flushed log even if its interval has not passed, to bound recovery.
const CHECKPOINT_BYTES: u64 = 256 << 20;
/// Publishing rewrites up to all the slots, so the index follows less closely.
const INDEX_CHECKPOINT_BYTES: u64 = 512 << 20;
/// How often the thread looks again while there is work that it cannot yet do.
const BUSY_PERIOD: Duration = Duration::from_millis(20);
const RETRY_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The index is included when it is due.
    Routine,
    WithIndex,
}

pub(crate) struct Checkpointer {
    parts: Arc<Parts>,
    state: Mutex<State>,
    pub hook_marks: HookMarks,
    /// Why entries cannot be written, while the disk is full.
    shortage: Mutex<Option<Error>>,
}

struct State {
    files: CheckpointFiles,
    /// The last checkpoint written.
    current: Checkpoint,
    queue_writer: QueueWriter,
    /// A record boundary that the log has been flushed past.
    boundary: u64,
    /// The dispatched mark at an earlier look, which becomes such a boundary once the flush passes it.
    sample: u64,
    snapshot: Option<Snapshot>,
    /// The end time of the newest full index file that is durable.
    index_full_until: i64,
    last_checkpoint: Instant,
    last_snapshot: Instant,
}

impl State {
    fn write_both_slots(&mut self) -> Result<()> {
        self.files.write_java(java_times(&self.current, self.index_full_until))?;
        self.files.write(&mut self.current)?;
        self.files.write(&mut self.current)
    }
}

impl Checkpointer {
    /// Goes on from `start`, and durably makes that the store's checkpoint.
    pub fn start(parts: Arc<Parts>, start: Checkpoint) -> Result<Self> {
        let state = State {
            files: CheckpointFiles::prepare(&parts.config.disk, &parts.layout)?,
            queue_writer: QueueWriter::default(),
            boundary: 0,
            sample: 0,
            snapshot: None,
            index_full_until: parts.index.as_ref().map_or(0, |index| survey::full_until(&index.dir, &index.files())),
            last_checkpoint: Instant::now(),
            last_snapshot: Instant::now(),
            current: start,
        };
        let checkpointer = Self {
            parts,
            hook_marks: HookMarks::new(state.current.hook_mark),
            state: Mutex::new(state),
            shortage: Mutex::default(),
        };
        checkpointer.amend(|_| ())?;
        Ok(checkpointer)
    }

    /// Changes the checkpoint in both slots, so that damage to one cannot bring the old state back.
    pub fn amend(&self, change: impl FnOnce(&mut Checkpoint)) -> Result<()> {
        let state = &mut *self.state.lock();
        change(&mut state.current);
        state.write_both_slots()
    }

    /// Gives the whole log up in one step, for one that starts at `log_start`. The store must be opened afresh.
    pub fn skip_to(&self, log_start: u64) -> Result<()> {
        self.amend(|checkpoint| {
            (checkpoint.log_start, checkpoint.log_mark, checkpoint.queue_mark) = (log_start, log_start, log_start);
            checkpoint.last_record = None;
        })
    }

    /// For an empty log: has the queues give up their entries, so that each can go on from any offset.
    pub fn free_queues(&self) -> Result<()> {
        let queues = self.parts.queues.all().into_iter().filter(|queue| queue.give_up_below(u64::MAX));
        self.record_queues(&queues.collect::<Vec<_>>())
    }

    pub fn table(&self) -> TableState {
        self.state.lock().current.table
    }

    /// The queues on disk cover the log up to here. No recovery needs more of what lies below than its keys, which expire with it.
    pub fn queue_mark(&self) -> u64 {
        self.state.lock().current.queue_mark
    }

    /// Durably gives up the index files that have only expired keys, and returns their paths.
    pub fn give_up_index_files(&self, log_start: u64) -> Result<Vec<PathBuf>> {
        let Ok(index) = &self.parts.index else { return Ok(Vec::new()) };
        let state = &mut *self.state.lock();
        let names = index.give_up_below(log_start, state.current.index.last_name);
        if !names.is_empty() {
            let files = index.files();
            survey::restate(&mut state.current.index, &files);
            state.snapshot.iter_mut().for_each(|snapshot| survey::restate(&mut snapshot.state, &files));
            state.write_both_slots().map_err(|error| self.parts.marks.fail(error))?;
        }
        Ok(names.into_iter().map(|name| index.dir.path(name)).collect())
    }

    /// Durably records that `queues` have given up their oldest entries.
    pub fn record_queues(&self, queues: &[Arc<Queue>]) -> Result<()> {
        if queues.is_empty() {
            return Ok(());
        }
        let state = &mut *self.state.lock();
        queues.iter().for_each(|queue| state.queue_writer.note_change(queue));
        self.take(state, Depth::Routine).map_err(|error| self.parts.marks.fail_unless_disk_full(error))
    }

    pub fn remove_files_if_empty(&self, queue: &Queue) -> Result<()> {
        let state = &mut *self.state.lock();
        state.queue_writer.sync(&self.parts.queues.files).map_err(|error| self.parts.marks.fail(error))?;
        self.parts.queues.files.remove_if_empty(queue)
    }

    pub fn shortage(&self) -> Option<Error> {
        self.shortage.lock().clone()
    }

    pub fn run(&self) -> Result<()> {
        let (parts, marks) = (&self.parts, &self.parts.marks);
        let interval = parts.config.checkpoint_interval;
        let is_pressed = || parts.backlog() > parts.backlog_cap() / 2;
        while !marks.is_halted() {
            let seen = marks.dispatched.get();
            let result = self.work(is_pressed());
            let shortage = match result {
                Err(error) if !error.is_disk_full() => return Err(error),
                result => result.err(),
            };
            let before = std::mem::replace(&mut *self.shortage.lock(), shortage.clone());
            marks.drains.raise(marks.drains.get() + 1);
            if let Some(error) = shortage {
                if before.is_none() {
                    log::warn!("{error}; queue and index entries are kept in memory until there is room");
                }
                marks.dispatched.wait(u64::MAX, after(RETRY_PERIOD), || marks.is_halted());
            } else if !is_pressed() {
                let behind = seen.saturating_sub(self.queue_mark()) >= CHECKPOINT_BYTES;
                let due = self.state.lock().last_checkpoint + if behind { Duration::ZERO } else { interval };
                let due = due.max(Instant::now() + BUSY_PERIOD.min(interval));
                // No record gives more than its own size in entries, so this much log cannot overshoot the cap.
                let stride = (parts.backlog_cap() / 2).min(FLUSH_STEP);
                marks.dispatched.wait(seen + stride, Some(due), || marks.is_halted() || parts.is_congested());
            }
        }
        Ok(())
    }

    fn work(&self, is_pressed: bool) -> Result<()> {
        let (parts, marks) = (&self.parts, &self.parts.marks);
        let state = &mut *self.state.lock();
        let spill = || parts.index.as_ref().map_or(Ok(()), |index| index.spill());
        // Retention cannot pass the queues, so on a small disk they must get ahead while there is room for them.
        let (dispatched, room) = (marks.dispatched.get(), parts.config.disk.space(&parts.layout.root)?.free);
        if dispatched.saturating_sub(state.current.queue_mark) > room / 2 {
            parts.log.flush_to(dispatched)?;
            return self.take(state, Depth::Routine).and_then(|()| spill());
        }
        if is_pressed {
            spill()?;
            self.drain(state)?;
            if parts.backlog() > parts.backlog_cap() / 2 {
                parts.log.flush_to(marks.dispatched.get().min(marks.flushed.get() + FLUSH_STEP / 4))?;
                self.drain(state)?;
            }
            marks.drains.raise(marks.drains.get() + 1);
        } else if parts.queues.has_long_tails() {
            self.drain(state)?;
        }
        let behind = marks.flushed.get().min(marks.dispatched.get()).saturating_sub(state.current.queue_mark);
        let full_index_files = parts.index.as_ref().map_or(0, |index| index.unpublished_full_files());
        if behind >= CHECKPOINT_BYTES
            || full_index_files > 1
            || state.last_checkpoint.elapsed() >= parts.config.checkpoint_interval
        {
            self.take(state, Depth::Routine)?;
        }
        Ok(())
    }

    /// Takes a checkpoint of what is flushed and dispatched.
    pub fn checkpoint(&self, depth: Depth) -> Result<()> {
        self.take(&mut self.state.lock(), depth).map_err(|error| self.parts.marks.fail_unless_disk_full(error))
    }

    /// Writes out the queue entries that the flushed mark has passed. On success the files cover
    /// the log up to `state.boundary`.
    fn drain(&self, state: &mut State) -> Result<()> {
        let marks = &self.parts.marks;
        let (flushed, dispatched) = (marks.flushed.get(), marks.dispatched.get());
        if flushed >= state.sample {
            state.boundary = state.boundary.max(if flushed >= dispatched { dispatched } else { state.sample });
            state.sample = dispatched;
        }
        let drained = state.queue_writer.drain(&self.parts.queues, flushed.min(dispatched));
        state.boundary = state.boundary.max(state.queue_writer.newest().map_or(0, |newest| newest.end()));
        drained
    }

    fn take(&self, state: &mut State, depth: Depth) -> Result<()> {
        self.parts.marks.check_not_failed()?;
        state.last_checkpoint = Instant::now();
        let mut next = state.current.clone();
        // A full disk holds back queues and index, but not the record of how far the log is durable.
        let settled = self.settle_queues(state, &mut next).and_then(|()| self.settle_index(state, &mut next, depth));
        if settled.as_ref().is_err_and(|error| !error.is_disk_full()) {
            return settled;
        }
        next.log_mark = next.log_mark.max(state.boundary);
        next.hook_mark = self.hook_marks.durable().min(next.log_mark);
        if next != state.current {
            state.current = next;
            state.files.write(&mut state.current)?;
            state.files.write_java(java_times(&state.current, state.index_full_until))?;
        }
        settled?;
        checkpoint::mark_running(&self.parts.config.disk, &self.parts.layout)
    }

    fn settle_queues(&self, state: &mut State, next: &mut Checkpoint) -> Result<()> {
        let parts = &self.parts;
        self.drain(state)?;
        let has_removals = parts.removals.has_any();
        parts.save_removals()?;
        next.has_removals |= has_removals;
        state.queue_writer.sync(&parts.queues.files)?;
        next.table = table::update(&parts.queues, &parts.layout, next.table, &state.queue_writer.changed())?;
        state.queue_writer.forget_changes();
        next.queue_mark = next.queue_mark.max(state.boundary);

        let is_newer = |log_offset| next.last_record.is_none_or(|last| last.log_offset < log_offset);
        if let Some(log_offset) =
            state.queue_writer.newest().map(|newest| newest.log_offset).filter(|&offset| is_newer(offset))
        {
            let time = parts.log.files.with_record(log_offset, state.boundary, |record| record.store_timestamp())?;
            let store_timestamp = time.map_err(|flaw| parts.log.files.damage(log_offset, flaw))?;
            next.last_record = Some(RecordId { log_offset, store_timestamp });
        }
        Ok(())
    }

    fn settle_index(&self, state: &mut State, next: &mut Checkpoint, depth: Depth) -> Result<()> {
        let (parts, marks) = (&self.parts, &self.parts.marks);
        let Ok(index) = &parts.index else { return Ok(()) };
        index.restore_unlinked()?;
        let behind = marks.dispatched.get().saturating_sub(next.index.mark);
        let is_due = behind >= INDEX_CHECKPOINT_BYTES
            || behind > 0 && state.last_snapshot.elapsed() >= parts.config.index_checkpoint_interval
            || index.unpublished_full_files() > 0;
        let had_snapshot = state.snapshot.is_some();
        if !had_snapshot && (is_due || depth == Depth::WithIndex) {
            (state.snapshot, state.last_snapshot) = (Some(index.snapshot()), Instant::now());
        }
        let Some(snapshot) = &state.snapshot else { return Ok(()) };
        // Each full file holds a table of slots in memory, so they may not pile up behind a lazy flush.
        if depth == Depth::WithIndex || index.unpublished_full_files() > 1 {
            parts.log.flush_to(snapshot.state.mark)?;
        }
        if marks.flushed.get() < snapshot.state.mark {
            return Ok(());
        }
        index.publish(snapshot)?;
        (next.index, state.index_full_until) = (snapshot.state, snapshot.full_until);
        next.log_mark = next.log_mark.max(snapshot.state.mark);
        state.snapshot = None;
        if had_snapshot && depth == Depth::WithIndex { self.settle_index(state, next, depth) } else { Ok(()) }
    }
}

/// After a crash Java deletes the index files that end after `index_time`, and indexes only what
/// it scans. So the time that it scans from is held at the start of the first such file.
fn java_times(checkpoint: &Checkpoint, index_time: i64) -> JavaCheckpoint {
    let log_time = checkpoint.last_record.map_or(0, |record| record.store_timestamp);
    let last = &checkpoint.index.last_header;
    let unindexed_from = match checkpoint.index_enabled {
        true if last.count >= checkpoint.geometry.entries => last.end_time,
        true => last.begin_time,
        false => i64::MAX,
    };
    // 5.5 starts at the last file that begins at or before this time, and one may begin later in the same millisecond.
    let queue_time = if checkpoint.untrimmed { 0 } else { log_time.min(unindexed_from).saturating_sub(1).max(0) };
    JavaCheckpoint { log_time, queue_time, index_time }
}
