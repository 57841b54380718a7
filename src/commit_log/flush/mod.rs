//! Committing records from the transient pool to the page cache, and flushing the page cache to the disk.

mod commit;
pub(crate) mod commit_real_time;
pub(crate) mod flush_real_time;
mod gathering;
pub(crate) mod group_commit;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::CommitLog;
use crate::ack_policy::AckPolicy;
use crate::config::Config;
use crate::disk::{Access, File};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::last_error::{Change, LastError};
use crate::metrics::Timed;
use crate::wait::Mark;
use commit::Committer;
use gathering::Gathering;

/// In sync mode no more bytes than this are ever in the page cache but not synced. Recovery relies on it: a bad record
/// had been on disk if the good records after it reach further than this, or into a later file.
pub(crate) const SYNC_GROUP_CAP: u64 = 1 << 20;
/// A long flush moves the flushed position in steps of this many bytes, so that checkpoints can follow it.
pub(crate) const FLUSH_STEP: u64 = 32 << 20;
/// How often a flush service tries again after a transient error.
const RETRY_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Flusher {
    /// The commit lock. Whoever has it leads a group commit.
    committer: Mutex<Committer>,
    gathering: Gathering,
    /// The flush lock.
    flush_lock: Mutex<()>,
    /// The log's end at the open. The unflushed log below it is written again before it is synced, since after a
    /// failed sync Linux takes such pages for clean.
    recovered_end: u64,
    /// Someone wants the log committed up to here. GroupCommit and CommitRealTime wait on this mark.
    commit_wanted: Arc<Mark>,
    /// A put asks for a commit once this many bytes are in the pool; `usize::MAX` outside pool mode.
    eager_commit_len: usize,
    /// The last commit took longer than `slow_commit`, so a put that led the next could miss its timeout.
    is_disk_slow: AtomicBool,
    slow_commit: Duration,
    /// Why the last commit failed, while a transient error lasts. A filesystem that copies on write can be full even
    /// for a write to a prepared file.
    commit_error: LastError,
    /// Whether there is a `commit_error`, for puts to check without its lock.
    is_commit_failing: AtomicBool,
}

impl Flusher {
    pub fn new(config: &Config, policy: AckPolicy, health: &Health, log_end: u64) -> Result<Self> {
        Ok(Self {
            committer: Mutex::new(Committer::new(config, policy)?),
            gathering: Gathering::default(),
            flush_lock: Mutex::new(()),
            recovered_end: log_end,
            commit_wanted: health.new_mark(0),
            eager_commit_len: if policy.commits_in_background() {
                commit_real_time::eager_len(config)
            } else {
                usize::MAX
            },
            is_disk_slow: AtomicBool::new(false),
            slow_commit: config.sync_flush_timeout / 4,
            commit_error: LastError::default(),
            is_commit_failing: AtomicBool::new(false),
        })
    }

    pub fn recovered_end(&self) -> u64 {
        self.recovered_end
    }

    /// Whether the `appended` bytes have just taken the pool, which now has `pooled`, over the size for a commit.
    #[inline]
    pub fn is_worth_committing(&self, pooled: usize, appended: usize) -> bool {
        pooled >= self.eager_commit_len && pooled - appended < self.eager_commit_len
    }
}

impl CommitLog {
    /// Has a flush service commit the log up to `end`, without waiting for that.
    pub fn request_commit(&self, end: u64) {
        self.flusher.commit_wanted.raise(end);
    }

    /// Commits all that has been written, on this thread. In sync mode, that flushes it too.
    pub fn commit(&self) -> Result<()> {
        let target = self.positions.written().get();
        if self.positions.committed().get() >= target {
            return Ok(());
        }
        self.flusher.committer.lock().commit_to(self, target)
    }

    /// Whether the records in the transient pool cannot be committed for now, so that no more may be placed.
    #[inline]
    pub fn is_commit_failing(&self) -> bool {
        self.flusher.is_commit_failing.load(SeqCst)
    }

    /// Why commits fail, while [`Self::is_commit_failing`].
    pub fn commit_error(&self) -> Option<Error> {
        self.flusher.commit_error.get()
    }

    /// Whether a put should stop waiting for its commit, which will come late or never.
    pub fn is_commit_held_up(&self) -> bool {
        self.health.is_log_halted() || self.is_commit_failing()
    }

    /// Records a commit's transient error, or `None` for a success. The caller must have the commit lock.
    fn record_commit_error(&self, error: Option<Error>) {
        let is_failing = error.is_some();
        // The flag is set first and cleared last, so that a put that starts while the status shows the error is refused.
        self.flusher.is_commit_failing.fetch_or(is_failing, SeqCst);
        let change = self.flusher.commit_error.record(error);
        self.flusher.is_commit_failing.store(is_failing, SeqCst);
        match change {
            Change::BeganFailing(error) => {
                log::warn!("{error}; puts are refused until the log can be written");
                self.positions.locally_visible().interrupt();
            }
            Change::Recovered => log::info!("the log can be written again"),
            Change::None => {}
        }
    }

    /// Makes all that has been written durable.
    pub fn flush(&self) -> Result<()> {
        self.health.check_log_not_failed()?;
        let target = self.positions.written().get();
        self.commit()?;
        self.flush_to(target)
    }

    /// Makes the log durable up to `target`. If it is already, this succeeds even after a failure.
    pub fn ensure_flushed(&self, target: u64) -> Result<()> {
        if self.positions.flushed().get() < target {
            // The tables learn a write's end under the append lock, before the written position moves. A commit would
            // leave such a write in the pool, and the flush would then pass over it.
            if self.positions.written().get() < target {
                drop(self.lock_writer());
            }
            self.commit()?;
            self.flush_to(target)?;
        }
        Ok(())
    }

    /// Makes the log durable up to `target`, which must be committed.
    pub fn flush_to(&self, target: u64) -> Result<()> {
        let flushed = self.positions.flushed();
        while flushed.get() < target {
            let _flushing = self.flusher.flush_lock.lock();
            self.health.check_log_not_failed()?;
            let from = flushed.get();
            if from < target {
                let watch = self.meters.watch();
                let end = self
                    .flush_step(from, target)
                    .map_err(|error| self.health.fail_log_unless_transient(error))?;
                self.meters.stop(watch, Timed::Sync);
                flushed.raise(end);
            }
        }
        Ok(())
    }

    /// Syncs the log from `from` towards `target`, within one file and one [`FLUSH_STEP`]. Returns how far that got.
    fn flush_step(&self, from: u64, target: u64) -> Result<u64> {
        let base = self.files.base_of(from);
        let start = from - base;
        let limit = self.files.file_len().min(target - base);
        let end = limit.min(start / FLUSH_STEP * FLUSH_STEP + FLUSH_STEP);
        let recovered_end = self.flusher.recovered_end;
        self.with_writable_file(base, |file| {
            if from < recovered_end {
                file.copy_to(start..end.min(recovered_end - base), file, start)?;
            } else if end < limit {
                // The disk starts on the next step while this one is being synced.
                file.start_writeback(start..limit.min(end + FLUSH_STEP));
            }
            file.sync_range(start..end)
        })?;
        Ok(base + end)
    }

    fn with_writable_file(&self, base: u64, work: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        match self.writable_files.file(base) {
            Some(writable) => work(&writable.file),
            None => work(&self.files.disk().open(&self.files.path(base), Access::Write)?),
        }
    }

    /// Has a flush service pause before it tries again after a transient error. Any other error has failed the log already.
    fn back_off_if_transient(&self, result: Result<()>) {
        if result.as_ref().is_err_and(Error::is_transient) {
            self.health.sleep(RETRY_PERIOD, Health::is_log_halted);
        }
    }
}
