//! The log offsets that say how far each stage has come, and whether the store still works.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use crate::error::{Error, Result};
use crate::wait::Mark;

/// The way a record takes from a put to the page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WritePath {
    /// Async mode: stored through a mapping, so that written means committed.
    Mapped,
    /// Async mode without a mapping: staged, and committed before the put returns.
    Direct,
    /// Pool mode: staged, and committed later.
    Pool,
    /// Sync mode: staged, then committed and flushed before the put returns.
    Sync,
}

/// A mark moves only after the call that earns it has succeeded.
pub(crate) struct Marks {
    pub path: WritePath,
    /// Records have their places in the log up to here.
    pub written: Mark,
    committed: Mark,
    /// The log is on disk up to here. In async and pool modes this may lie inside a record.
    pub flushed: Mark,
    /// Queues and index, in memory or on disk, cover the log up to here.
    pub dispatched: Mark,
    /// Log files exist, durably and with their blocks reserved, up to here.
    pub prepared: Mark,
    /// Someone wants the staged records committed up to here.
    pub commit_wanted: Mark,
    /// Counts the times that entries were moved from memory to their files.
    pub drains: Mark,
    /// Counts the puts that were set aside because they would have blocked a future.
    pub deferred: Mark,
    /// Counts those of them that have since been carried out.
    pub deferred_done: Mark,
    failure: OnceLock<Arc<Error>>,
    log_failed: AtomicBool,
    stopped: AtomicBool,
}

impl Marks {
    pub fn new(path: WritePath, log_end: u64, flushed: u64, dispatched: u64) -> Self {
        Self {
            path,
            written: Mark::new(log_end),
            committed: Mark::new(log_end),
            flushed: Mark::new(flushed),
            dispatched: Mark::new(dispatched),
            prepared: Mark::new(0),
            commit_wanted: Mark::new(0),
            drains: Mark::new(0),
            deferred: Mark::new(0),
            deferred_done: Mark::new(0),
            failure: OnceLock::new(),
            log_failed: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
        }
    }

    /// The log is in the page cache up to here.
    #[inline]
    pub fn committed(&self) -> &Mark {
        if self.path == WritePath::Mapped { &self.written } else { &self.committed }
    }

    /// Readers and the dispatcher stop here.
    #[inline]
    pub fn visible(&self) -> &Mark {
        if self.path == WritePath::Sync { &self.flushed } else { self.committed() }
    }

    /// Puts are acknowledged up to here.
    #[inline]
    pub fn acknowledged(&self) -> &Mark {
        if self.path == WritePath::Pool { &self.written } else { self.visible() }
    }

    /// Ends all writing, for good. Returns the error that writers get from now on.
    pub fn fail(&self, cause: Error) -> Error {
        if matches!(cause, Error::Failed { .. } | Error::Closed) {
            return cause;
        }
        let cause = self.failure.get_or_init(|| {
            log::error!("the store refuses writes until it is reopened: {cause}");
            Arc::new(cause)
        });
        self.interrupt();
        Error::Failed { cause: cause.clone() }
    }

    /// A full disk passes; any other error in the write path does not.
    pub fn fail_unless_disk_full(&self, cause: Error) -> Error {
        if cause.is_disk_full() { cause } else { self.fail(cause) }
    }

    /// For an error in writing or syncing the log itself. After any other failure, what has been
    /// acknowledged still goes to the disk.
    pub fn fail_log_unless_disk_full(&self, cause: Error) -> Error {
        let error = self.fail_unless_disk_full(cause);
        if !error.is_disk_full() {
            self.log_failed.store(true, SeqCst);
            self.interrupt();
        }
        error
    }

    pub fn check_log_not_failed(&self) -> Result<()> {
        if self.log_failed.load(SeqCst) { self.check_not_failed() } else { Ok(()) }
    }

    /// Whether nothing more will be committed or flushed by the threads.
    #[inline]
    pub fn is_log_halted(&self) -> bool {
        self.is_stopped() || self.log_failed.load(SeqCst)
    }

    /// Waits for `period`, and fails if the store stops or fails first.
    pub fn pause(&self, period: std::time::Duration) -> Result<()> {
        self.deferred.wait(u64::MAX, crate::wait::after(period), || self.is_halted());
        self.check_not_halted()
    }

    /// Tells the background threads to end, and all waiters to give up.
    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.interrupt();
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    /// Whether no more puts will be taken.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.is_stopped() || self.failure.get().is_some()
    }

    #[inline]
    pub fn check_not_failed(&self) -> Result<()> {
        match self.failure.get() {
            None => Ok(()),
            Some(cause) => Err(Error::Failed { cause: cause.clone() }),
        }
    }

    #[inline]
    pub fn check_not_halted(&self) -> Result<()> {
        self.check_not_failed()?;
        if self.is_stopped() { Err(Error::Closed) } else { Ok(()) }
    }

    fn interrupt(&self) {
        let log = [&self.written, &self.committed, &self.flushed, &self.dispatched, &self.prepared];
        let signals = [&self.commit_wanted, &self.drains, &self.deferred, &self.deferred_done];
        log.into_iter().chain(signals).for_each(Mark::interrupt);
    }
}
