//! Dispatch: building queue and index entries from the log, as RocketMQ's `ReputMessageService` does, and making
//! them durable.

mod builder;
mod checkpointer;
mod hooks;
mod keys;
mod queue_entries;
mod requests;
mod run;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use builder::{Builder, Replay};
pub(crate) use checkpointer::{Checkpointed, Checkpointer, Depth};
pub(crate) use hooks::HookRunner;

use crate::backlog::Backlog;
use crate::commit_log::CommitLog;
use crate::error::{Error, Result};
use crate::format::draft::Draft;
use crate::health::Health;
use crate::index::IndexHandle;
use crate::last_error::{Change, LastError};
use crate::message::PutReceipt;
use crate::wait::{Mark, after};
use builder::RECORDS_PER_STEP;
use keys::KeyRules;
use requests::{MIN_LIST_LEN, RequestList, WaitingLists};

/// Puts wait when the dispatcher is more bytes of log behind than this, which also bounds a get's wait.
pub(crate) const MAX_LAG: u64 = 16 << 20;
/// While no reader waits for a message, the thread works in rounds this far apart, so that no put has to wake it.
const IDLE_PERIOD: Duration = Duration::from_millis(1);
/// The thread writes index entries to their file once this many bytes of them are in memory.
const INDEX_SPILL_LEN: u64 = 512 << 10;
/// How long the thread pauses before it tries again after a transient error.
const RETRY_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Dispatcher {
    log: Arc<CommitLog>,
    index: IndexHandle,
    backlog: Arc<Backlog>,
    /// Any thread that needs the dispatched position further on may take this lock and do the work itself.
    builder: Mutex<Builder>,
    /// The builder's lists and key rules, which puts need without its lock.
    waiting_lists: Arc<WaitingLists>,
    key_rules: KeyRules,
    waiting_readers: AtomicUsize,
    /// Counts the times that a first reader began to wait, which ends the thread's idle period.
    wake_ups: Mark,
    last_error: LastError,
}

/// While one of these exists, each put is dispatched at once.
pub(crate) struct WaitingReader<'a>(&'a Dispatcher);

impl Drop for WaitingReader<'_> {
    fn drop(&mut self) {
        self.0.waiting_readers.fetch_sub(1, SeqCst);
    }
}

impl Dispatcher {
    pub fn new(log: Arc<CommitLog>, index: IndexHandle, backlog: Arc<Backlog>, builder: Builder) -> Self {
        Self {
            log,
            index,
            backlog,
            waiting_lists: builder.waiting_lists().clone(),
            key_rules: builder.key_rules(),
            builder: Mutex::new(builder),
            waiting_readers: 0.into(),
            wake_ups: Mark::new(0),
            last_error: LastError::default(),
        }
    }

    pub fn backlog(&self) -> &Arc<Backlog> {
        &self.backlog
    }

    /// Leaves [requests](requests) for `drafts`, which have just been placed together. Each has its receipt in `receipts`.
    #[inline]
    pub fn request(&self, drafts: &[Draft<'_>], receipts: &[PutReceipt]) {
        if drafts.len() >= MIN_LIST_LEN {
            self.add_request_lists(drafts, receipts);
        }
    }

    fn add_request_lists(&self, drafts: &[Draft<'_>], mut later_receipts: &[PutReceipt]) {
        let runs_of_one_topic = drafts.chunk_by(|one, next| one.message.topic == next.message.topic);
        for run in runs_of_one_topic.flat_map(|run| run.chunks(RECORDS_PER_STEP)) {
            let (receipts, rest) = later_receipts.split_at(run.len());
            later_receipts = rest;
            let is_wanted = self.log.positions().dispatched().get() <= receipts[0].log_offset;
            if is_wanted && let Some(list) = RequestList::of(run, receipts, self.key_rules) {
                self.waiting_lists.add(list);
            }
        }
    }

    /// The `dispatch` thread: follows the visible position until the store stops.
    pub fn run(&self) -> Result<()> {
        let health = self.log.health();
        let visible = self.log.positions().visible();
        let dispatched = self.log.positions().dispatched();
        while !health.is_stopped() {
            let has_work = visible.wait(dispatched.get() + 1, None, || health.is_stopped());
            if !has_work {
                continue;
            }
            let wake_ups_before = self.wake_ups.get();
            let target = visible.get();
            self.dispatch_with_retries(target)?;
            let is_nearly_caught_up = visible.get() - target < MAX_LAG / 16;
            if is_nearly_caught_up && self.waiting_readers.load(SeqCst) == 0 {
                self.wake_ups.wait(wake_ups_before + 1, after(IDLE_PERIOD), || false);
            }
        }
        Ok(())
    }

    /// Dispatches up to the log offset `target`, and tries again after each transient error until the store stops.
    fn dispatch_with_retries(&self, target: u64) -> Result<()> {
        let health = self.log.health();
        while self.log.positions().dispatched().get() < target && !health.is_stopped() {
            match self.step(target) {
                Ok(()) => self.spill_index(),
                Err(error) if error.is_transient() => {
                    if let Change::BeganFailing(error) = self.last_error.record(Some(error)) {
                        log::warn!("{error}; new messages cannot be read for now");
                    }
                    health.sleep(RETRY_PERIOD, Health::is_stopped);
                }
                Err(error) => return Err(error),
            }
        }
        self.last_error.record(None);
        Ok(())
    }

    /// Why the thread cannot dispatch, while a transient error lasts.
    pub fn last_error(&self) -> Option<Error> {
        self.last_error.get()
    }

    /// Dispatches some of the records below `limit`, and moves the dispatched position past them.
    fn step(&self, limit: u64) -> Result<()> {
        let dispatched = self.log.positions().dispatched();
        let mut builder = self.builder.lock();
        let position_before = builder.position();
        let records_before = builder.records();
        let position = builder.step(limit)?;
        if builder.records() > records_before {
            self.backlog
                .fit_default_cap(builder.records() - records_before, position - position_before);
        }
        dispatched.set(position);
        drop(builder);
        dispatched.notify(position);
        Ok(())
    }

    fn spill_index(&self) {
        let Some(index) = self.index.get() else { return };
        let health = self.log.health();
        if index.backlog() < INDEX_SPILL_LEN || health.is_halted() {
            return;
        }
        if let Err(error) = index.try_spill() {
            // After a transient error the entries stay in memory, and count towards the backlog.
            health.fail_unless_transient(error);
        }
    }

    /// Dispatches on this thread up to the log offset `target`, which must be visible.
    pub fn dispatch_to(&self, target: u64) -> Result<()> {
        let positions = self.log.positions();
        while positions.dispatched().get() < target {
            self.step(positions.visible().get())?;
        }
        Ok(())
    }

    /// Dispatches on this thread, if a reader waits and there is little to do. That wakes the reader at once, where
    /// the dispatcher's thread would have to be scheduled first.
    #[cfg(feature = "broker")]
    #[inline]
    pub fn serve_waiting_readers(&self) {
        const MAX_HELPED_LAG: u64 = 8 << 10;
        if self.waiting_readers.load(SeqCst) == 0 {
            return;
        }
        let positions = self.log.positions();
        let visible = positions.visible().get();
        let lag = visible.saturating_sub(positions.dispatched().get());
        if (1..=MAX_HELPED_LAG).contains(&lag) && !self.builder.is_locked() {
            // The dispatcher's thread meets the same error, and deals with it.
            _ = self.step(visible);
        }
    }

    /// Whether every acknowledged message is readable.
    #[inline]
    pub fn is_caught_up(&self) -> bool {
        let positions = self.log.positions();
        positions.dispatched().get() >= positions.ack_limit().get()
    }

    /// Makes every acknowledged message readable, working on this thread. A failed store makes as many as it can.
    pub fn catch_up(&self) -> Result<()> {
        let positions = self.log.positions();
        let target = positions.ack_limit().get();
        if positions.dispatched().get() >= target {
            return Ok(());
        }
        let is_still_in_pool = positions.visible().get() < target;
        if is_still_in_pool && let Err(error) = self.log.commit() {
            log::debug!("reading without the records in the pool: {error}");
        }
        match self.dispatch_to(target.min(positions.visible().get())) {
            Err(_) if self.log.health().is_halted() => Ok(()),
            result => result,
        }
    }

    /// Resolves once every message that is acknowledged now is readable. The background threads do the work.
    pub async fn caught_up(&self) {
        let positions = self.log.positions();
        let target = positions.ack_limit().get();
        if positions.dispatched().get() >= target {
            return;
        }
        if self.log.policy().commits_in_background() {
            self.log.request_commit(target);
        }
        let _waiting = self.register_waiting_reader();
        positions
            .dispatched()
            .reached(target, || self.log.health().is_log_halted())
            .await;
    }

    /// Closes the log file that the dispatcher was reading.
    pub fn release(&self) {
        self.builder.lock().release();
    }

    pub fn register_waiting_reader(&self) -> WaitingReader<'_> {
        let is_first = self.waiting_readers.fetch_add(1, SeqCst) == 0;
        if is_first {
            self.wake_ups.raise(self.wake_ups.get() + 1);
        }
        WaitingReader(self)
    }
}
