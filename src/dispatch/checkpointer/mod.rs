//! Checkpoints: writing out the queue and index entries that the flushed position has passed, and recording how far
//! that got. Recovery replays the log from there.

mod schedule;
mod take;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::backlog::Backlog;
use crate::checkpoint::CheckpointFiles;
use crate::commit_log::CommitLog;
use crate::config::Config;
use crate::consume_queue::{Queue, QueueWriter, Queues};
use crate::error::Result;
use crate::format::checkpoint::{Checkpoint, JavaCheckpoint, TableState};
use crate::holds::LogHolds;
use crate::index::{IndexHandle, Snapshot, survey};
use crate::logged_state::LoggedState;
use crate::removals::Removals;

/// What a checkpoint makes durable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The queues, and the index only if that is due.
    Routine,
    /// The queues and the index.
    WithIndex,
}

/// The components whose progress a checkpoint records.
pub(crate) struct Checkpointed {
    pub queues: Arc<Queues>,
    pub index: IndexHandle,
    pub backlog: Arc<Backlog>,
    pub removals: Arc<Removals>,
    pub holds: Arc<LogHolds>,
    pub logged_state: LoggedState,
}

pub(crate) struct Checkpointer {
    config: Arc<Config>,
    log: Arc<CommitLog>,
    queues: Arc<Queues>,
    index: IndexHandle,
    backlog: Arc<Backlog>,
    removals: Arc<Removals>,
    holds: Arc<LogHolds>,
    logged_state: LoggedState,
    /// The checkpoint lock. Queue files and the checkpoint files are written only under it.
    state: Mutex<State>,
}

struct State {
    files: CheckpointFiles,
    /// The last checkpoint that was taken.
    current: Checkpoint,
    /// How many checkpoint slots `current` has yet to be written to. It is 0 except after a transient error.
    stale_slots: u8,
    queue_writer: QueueWriter,
    /// A log offset inside no record and no atomic write, below which the log is flushed and dispatched.
    /// A drain writes out the queue entries up to here.
    boundary: u64,
    /// A snapshot of the index that is yet to be published. No header names it before the log is flushed past it.
    index_snapshot: Option<Snapshot>,
    /// The end time of the newest full index file that is durable.
    index_full_until: i64,
    last_checkpoint_at: Instant,
    last_index_snapshot_at: Instant,
}

impl Checkpointer {
    /// Goes on from `start`, and durably makes that the store's checkpoint.
    pub fn start(
        config: Arc<Config>,
        log: Arc<CommitLog>,
        checkpointed: Checkpointed,
        start: Checkpoint,
    ) -> Result<Self> {
        let Checkpointed {
            queues,
            index,
            backlog,
            removals,
            holds,
            logged_state,
        } = checkpointed;
        let mut state = State {
            files: CheckpointFiles::prepare(&config.disk, log.files().layout())?,
            current: start,
            stale_slots: 0,
            queue_writer: QueueWriter::default(),
            boundary: 0,
            index_snapshot: None,
            index_full_until: index
                .get()
                .map_or(0, |index| survey::last_full_end_time(index.dir(), &index.files())),
            last_checkpoint_at: Instant::now(),
            last_index_snapshot_at: Instant::now(),
        };
        state.write_both_slots()?;
        Ok(Self {
            config,
            log,
            queues,
            index,
            backlog,
            removals,
            holds,
            logged_state,
            state: Mutex::new(state),
        })
    }

    /// Takes a checkpoint of what is flushed and dispatched.
    pub fn checkpoint(&self, depth: Depth) -> Result<()> {
        let state = &mut *self.state.lock();
        self.take(state, depth)
            .map_err(|error| self.log.health().fail_unless_transient(error))
    }

    /// Durably changes the checkpoint in both of its slots, so that damage to one cannot bring the old state back.
    /// After an error, later checkpoints do not have the change.
    pub fn amend(&self, change: impl FnOnce(&mut Checkpoint)) -> Result<()> {
        self.state.lock().amend(change)
    }

    /// Expires the whole log in one step, for an empty one that starts at `log_start`. The store must then be reopened.
    pub fn skip_to(&self, log_start: u64) -> Result<()> {
        self.amend(|checkpoint| {
            checkpoint.log_start = log_start;
            checkpoint.log_mark = log_start;
            checkpoint.queue_mark = log_start;
            checkpoint.last_record = None;
        })
    }

    /// Durably expires every entry of every queue, so that each can go on from any offset. The log must be empty.
    pub fn empty_all_queues(&self) -> Result<()> {
        let mut emptied = self.queues.all();
        emptied.retain(|queue| queue.expire_below(u64::MAX));
        self.record_expired_entries(&emptied)
    }

    /// The queue table that the checkpoint names.
    pub fn table(&self) -> TableState {
        self.state.lock().current.table
    }

    /// The queue files cover the log up to this offset, so retention may delete the log below it. The index may lag
    /// further, but expired records need no keys.
    pub fn queue_mark(&self) -> u64 {
        self.state.lock().current.queue_mark
    }

    /// The snapshots of the metadata cover the log up to this offset, so retention may delete the log below it.
    pub fn metadata_mark(&self) -> u64 {
        self.state.lock().current.metadata_mark
    }

    /// Durably records that the snapshots of the metadata cover the flushed log up to `mark`.
    pub fn raise_metadata_mark(&self, mark: u64) -> Result<()> {
        let state = &mut *self.state.lock();
        let written = if state.current.metadata_mark >= mark {
            state.write_stale_slots()
        } else {
            state.amend(|checkpoint| checkpoint.metadata_mark = mark)
        };
        written.map_err(|error| self.log.health().fail_unless_transient(error))
    }

    /// Whether the log is known to be no copy of another store's.
    pub fn owns_log(&self) -> bool {
        self.state.lock().current.owns_log
    }

    /// Takes the index files whose keys all lie below `log_start` out of the checkpoint, and returns their paths.
    pub fn expire_index_files(&self, log_start: u64) -> Result<Vec<PathBuf>> {
        let Some(index) = self.index.get() else {
            return Ok(Vec::new());
        };
        let state = &mut *self.state.lock();
        let expired = index.expire_below(log_start, state.current.index.last_name);
        if !expired.is_empty() {
            let remaining = index.files();
            survey::remove_expired_from_state(&mut state.current.index, &remaining);
            if let Some(snapshot) = &mut state.index_snapshot {
                survey::remove_expired_from_state(&mut snapshot.state, &remaining);
            }
            state
                .write_both_slots()
                .map_err(|error| self.log.health().fail_unless_transient(error))?;
        }
        Ok(expired.into_iter().map(|name| index.dir().path(name)).collect())
    }

    /// Durably records that the oldest entries of `queues` have expired.
    pub fn record_expired_entries(&self, queues: &[Arc<Queue>]) -> Result<()> {
        if queues.is_empty() {
            return Ok(());
        }
        let state = &mut *self.state.lock();
        for queue in queues {
            state.queue_writer.add_changed(queue);
        }
        self.take(state, Depth::Routine)
            .map_err(|error| self.log.health().fail_unless_transient(error))
    }

    /// Removes the directory of a queue that has no entries, once none of its files awaits a sync.
    pub fn remove_files_if_empty(&self, queue: &Queue) -> Result<()> {
        let state = &mut *self.state.lock();
        state
            .queue_writer
            .sync(self.queues.files())
            .map_err(|error| self.log.health().fail_unless_transient(error))?;
        self.queues.files().remove_if_empty(queue)
    }
}

impl State {
    fn amend(&mut self, change: impl FnOnce(&mut Checkpoint)) -> Result<()> {
        let mut unchanged = self.current.clone();
        change(&mut self.current);
        let written = self.write_both_slots();
        if written.is_err() {
            // One slot may have the change, which the next write undoes.
            unchanged.sequence = self.current.sequence;
            self.current = unchanged;
            self.stale_slots = 2;
        }
        written
    }

    fn write_both_slots(&mut self) -> Result<()> {
        self.stale_slots = 2;
        self.write_java_checkpoint()?;
        self.write_stale_slots()
    }

    fn write_stale_slots(&mut self) -> Result<()> {
        while self.stale_slots > 0 {
            // Each write goes to the older slot.
            self.files.write(&mut self.current)?;
            self.stale_slots -= 1;
        }
        Ok(())
    }

    fn write_java_checkpoint(&mut self) -> Result<()> {
        self.files
            .write_java(java_checkpoint(&self.current, self.index_full_until))
    }
}

/// The times for RocketMQ's `checkpoint` file that match our `checkpoint`.
///
/// After a crash RocketMQ deletes the index files that end after `index_time`, and indexes only the log that it scans.
/// The time from which it scans is therefore kept at the start of the first such file.
fn java_checkpoint(checkpoint: &Checkpoint, index_time: i64) -> JavaCheckpoint {
    let log_time = checkpoint.last_record.map_or(0, |record| record.store_timestamp);
    let last_header = &checkpoint.index.last_header;
    let unindexed_from = if !checkpoint.index_enabled {
        i64::MAX
    } else if last_header.count >= checkpoint.geometry.entries {
        last_header.end_time
    } else {
        last_header.begin_time
    };
    // RocketMQ 5.5 scans from the last log file that begins at or before this time. A later file may begin in the
    // same millisecond, so the time is one less.
    let scan_from = log_time.min(unindexed_from).saturating_sub(1).max(0);
    let queue_time = if checkpoint.untrimmed { 0 } else { scan_from };
    JavaCheckpoint {
        log_time,
        queue_time,
        index_time,
    }
}
