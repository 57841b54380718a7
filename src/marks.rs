//! The log offsets that say how far each stage has come, and whether the store still works.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::config::{Acks, Replication};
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

/// Whether the store's role lets it take puts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Open,
    NotMaster,
    TooFew { in_sync: usize, least: usize },
}

/// A mark moves only after the call that earns it has succeeded.
pub(crate) struct Marks {
    pub path: WritePath,
    pub waits_for_replicas: bool,
    /// Records have their places in the log up to here.
    pub written: Mark,
    committed: Mark,
    /// The log is on disk up to here. In async and pool modes this may lie inside a record.
    pub flushed: Mark,
    /// Where puts wait for replicas: the watermark, or the log's end at the open if that is higher.
    confirmed: Mark,
    /// While the watermark is below that end, readers could see what will be cut, and so see nothing. Otherwise 0.
    unconfirmed_end: AtomicU64,
    /// Enough replicas have the log up to here, as it was written while this store was the master.
    pub replicated: Mark,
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
    admission: Mutex<Admission>,
    /// Spares puts that lock.
    is_open: AtomicBool,
    failure: OnceLock<Arc<Error>>,
    log_failed: AtomicBool,
    stopped: AtomicBool,
}

impl Marks {
    pub fn new(
        path: WritePath,
        log_end: u64,
        flushed: u64,
        dispatched: u64,
        replication: Option<&Replication>,
    ) -> Self {
        let waits_for_replicas = replication.is_some_and(|options| options.acks == Acks::InSync);
        Self {
            path,
            waits_for_replicas,
            confirmed: Mark::new(log_end),
            unconfirmed_end: if waits_for_replicas { log_end } else { 0 }.into(),
            replicated: Mark::new(0),
            admission: Mutex::new(if replication.is_some() { Admission::NotMaster } else { Admission::Open }),
            is_open: replication.is_none().into(),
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

    /// Readers and the dispatcher would stop here, but for the replicas.
    #[inline]
    pub fn local(&self) -> &Mark {
        if self.path == WritePath::Sync { &self.flushed } else { self.committed() }
    }

    /// Readers and the dispatcher stop here.
    #[inline]
    pub fn visible(&self) -> &Mark {
        if self.waits_for_replicas { &self.confirmed } else { self.local() }
    }

    /// No put is acknowledged beyond here.
    #[inline]
    pub fn acknowledged(&self) -> &Mark {
        if self.path == WritePath::Pool && !self.waits_for_replicas { &self.written } else { self.visible() }
    }

    /// The whole in-sync set has the log up to `watermark`, which is a record's end.
    pub fn confirm(&self, watermark: u64) {
        self.confirmed.raise(watermark);
        _ = self.unconfirmed_end.fetch_update(SeqCst, SeqCst, |end| (1..=watermark).contains(&end).then_some(0));
    }

    /// For a close, whose queues must cover the whole log: makes it visible to the dispatcher alone.
    pub fn dispatch_unconfirmed(&self) {
        if self.waits_for_replicas {
            self.unconfirmed_end.store(u64::MAX, SeqCst);
            self.confirmed.raise(self.local().get());
        }
    }

    /// Comes after a read, to say whether its records may be shown.
    #[inline]
    pub fn check_confirmed(&self) -> Result<()> {
        match self.unconfirmed_end.load(SeqCst) {
            0 => Ok(()),
            u64::MAX => Err(Error::Closed),
            _ => Err(Error::CatchingUp),
        }
    }

    pub fn admit(&self, admission: Admission) {
        let mut current = self.admission.lock();
        if std::mem::replace(&mut *current, admission) != admission {
            self.is_open.store(admission == Admission::Open, SeqCst);
            drop(current);
            self.replicated.interrupt();
        }
    }

    #[inline]
    pub fn check_admitted(&self) -> Result<()> {
        if self.is_open.load(SeqCst) {
            return Ok(());
        }
        match *self.admission.lock() {
            Admission::Open => Ok(()),
            Admission::NotMaster => Err(Error::NotMaster),
            Admission::TooFew { in_sync, least } => Err(Error::TooFewInSync { in_sync, min_in_sync: least }),
        }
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

    pub fn interrupt(&self) {
        let log = [&self.written, &self.committed, &self.flushed, &self.dispatched, &self.prepared];
        let signals = [&self.commit_wanted, &self.drains, &self.deferred, &self.deferred_done];
        log.into_iter().chain([&self.confirmed, &self.replicated]).chain(signals).for_each(Mark::interrupt);
    }
}
