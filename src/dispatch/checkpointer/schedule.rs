//! The `checkpoint` thread: when to drain the backlog, and when to take a checkpoint.

use std::time::{Duration, Instant};

use super::{Checkpointer, Depth, State};
use crate::commit_log::flush::FLUSH_STEP;
use crate::error::Result;
use crate::health::Health;
use crate::last_error::Change;

/// A checkpoint follows this much flushed log even if its interval has not passed, which bounds recovery.
const CHECKPOINT_BYTES: u64 = 256 << 20;
/// How often the thread looks again while a checkpoint is due but the log is not yet flushed.
const BUSY_PERIOD: Duration = Duration::from_millis(20);
/// How often the thread tries again after a transient error.
const RETRY_PERIOD: Duration = Duration::from_millis(100);

impl Checkpointer {
    pub fn run(&self) -> Result<()> {
        let health = self.log.health();
        while !health.is_halted() {
            let dispatched = self.log.positions().dispatched().get();
            let error = match self.do_due_work() {
                Ok(()) => None,
                Err(error) if error.is_transient() => Some(error),
                Err(error) => return Err(error),
            };
            let has_failed = error.is_some();
            let change = self.backlog.record_drain_error(error);
            self.backlog.count_drain();
            if let Change::BeganFailing(error) = change {
                log::warn!("{error}; queue and index entries are kept in memory until they can be written");
            }
            if has_failed {
                health.sleep(RETRY_PERIOD, Health::is_halted);
            } else if !self.backlog.is_over_half_cap() {
                self.wait_for_work(dispatched);
            }
        }
        Ok(())
    }

    /// Waits until a checkpoint is due, or the backlog may have grown much since the log offset `dispatched`.
    fn wait_for_work(&self, dispatched: u64) {
        let interval = self.config.checkpoint_interval;
        let is_far_behind = dispatched.saturating_sub(self.queue_mark()) >= CHECKPOINT_BYTES;
        let last_checkpoint_at = self.state.lock().last_checkpoint_at;
        let due = if is_far_behind {
            last_checkpoint_at
        } else {
            last_checkpoint_at + interval
        };
        let deadline = due.max(Instant::now() + BUSY_PERIOD.min(interval));
        // No record's entries take more bytes than the record, so this much log cannot take the backlog over its cap.
        let stride = (self.backlog.cap() / 2).min(FLUSH_STEP);
        let is_cancelled = || self.log.health().is_halted() || self.backlog.is_over_cap();
        self.log
            .positions()
            .dispatched()
            .wait(dispatched + stride, Some(deadline), is_cancelled);
    }

    fn do_due_work(&self) -> Result<()> {
        let must_drain = self.backlog.is_over_half_cap();
        let state = &mut *self.state.lock();

        // Retention cannot pass the queue mark, so on a small disk the queues must advance while there is room for them.
        let dispatched = self.log.positions().dispatched().get();
        let free_bytes = self.config.disk.space(self.log.files().layout().root())?.free;
        if dispatched.saturating_sub(state.current.queue_mark) > free_bytes / 2 {
            self.log.flush_to(dispatched)?;
            self.take(state, Depth::Routine)?;
            return self.index.spill();
        }

        if must_drain {
            self.relieve(state)?;
        } else if self.queues.has_long_pending_runs() {
            self.drain_queues(state)?;
        }
        // Only a checkpoint that succeeds shows that the error of the last round has passed.
        let is_retry = self.backlog.drain_error().is_some();
        if is_retry || self.is_checkpoint_due(state) {
            self.take(state, Depth::Routine)?;
        }
        Ok(())
    }

    /// Shrinks the backlog. Queue entries wait for the log's flush, so this flushes some more of the log if it must.
    fn relieve(&self, state: &mut State) -> Result<()> {
        let positions = self.log.positions();
        self.index.spill()?;
        self.drain_queues(state)?;
        if self.backlog.is_over_half_cap() {
            let flush_target = positions
                .dispatched()
                .get()
                .min(positions.flushed().get() + FLUSH_STEP / 4);
            self.log.flush_to(flush_target)?;
            self.drain_queues(state)?;
        }
        self.backlog.count_drain();
        Ok(())
    }

    fn is_checkpoint_due(&self, state: &State) -> bool {
        let positions = self.log.positions();
        let reachable = positions.flushed().get().min(positions.dispatched().get());
        reachable.saturating_sub(state.current.queue_mark) >= CHECKPOINT_BYTES
            || self.index.unpublished_full_files() > 1
            || state.last_checkpoint_at.elapsed() >= self.config.checkpoint_interval
    }
}
