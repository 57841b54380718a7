//! Committing staged records to the page cache, and flushing the page cache to the disk.

pub(crate) mod commit_real_time;
pub(crate) mod flush_real_time;
pub(crate) mod group_commit;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::CommitLog;
use super::stage::Stage;
use crate::config::Config;
use crate::disk::{Access, File};
use crate::error::{Error, Result};
use crate::format::record::HEAD_LEN;
use crate::marks::{Marks, WritePath};
use crate::metrics::Timed;

/// In sync mode no more than this is ever written but not synced. Recovery relies on it: a good
/// record further than this past a bad one proves that the bad one had been on disk.
pub(crate) const SYNC_GROUP_CAP: u64 = 1 << 20;
/// A long flush moves the mark in steps of this, so that checkpoints can follow it.
pub(crate) const FLUSH_STEP: u64 = 32 << 20;
/// The first write to a reserved block costs a metadata update at the next sync. While sync
/// groups are small, zeros written this far ahead pay that once for many groups.
const ZERO_AHEAD: u64 = 512 << 10;
const SMALL_GROUP: usize = 16 << 10;
const RETRY_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Flusher {
    committer: Mutex<Committer>,
    /// Held during a flush. Below the offset inside lies a recovered tail, to be written again
    /// before it is synced: after a failed sync, Linux takes such pages for clean.
    rewrite_to: Mutex<u64>,
    /// The last commit took so long that a caller who led the next could miss its timeout.
    slow: AtomicBool,
    slow_after: Duration,
}

struct Committer {
    stage: Option<Stage>,
    zeroed_to: u64,
}

impl Flusher {
    pub fn new(marks: &Marks, config: &Config) -> Result<Self> {
        let stage = (marks.path != WritePath::Mapped).then(|| Stage::half_of(config.pool_size)).transpose()?;
        Ok(Self {
            committer: Mutex::new(Committer { stage, zeroed_to: 0 }),
            rewrite_to: Mutex::new(marks.written.get()),
            slow: AtomicBool::new(false),
            slow_after: config.sync_flush_timeout / 4,
        })
    }
}

impl CommitLog {
    /// Commits all that has been written; in sync mode, that flushes it too.
    pub fn commit(&self) -> Result<()> {
        let target = self.marks.written.get();
        if self.marks.committed().get() >= target {
            return Ok(());
        }
        self.commit_to(&mut self.flusher.committer.lock(), target)
    }

    /// Makes all that has been written durable.
    pub fn flush(&self) -> Result<()> {
        self.marks.check_log_not_failed()?;
        let target = self.marks.written.get();
        self.commit()?;
        self.flush_to(target)
    }

    /// Makes the log durable up to `target`, which must be committed.
    pub fn flush_to(&self, target: u64) -> Result<()> {
        while self.marks.flushed.get() < target {
            let rewrite_to = self.flusher.rewrite_to.lock();
            self.marks.check_log_not_failed()?;
            let from = self.marks.flushed.get();
            if from < target {
                let watch = self.meters.watch();
                let to = self
                    .flush_step(from, target, *rewrite_to)
                    .map_err(|error| self.marks.fail_log_unless_disk_full(error))?;
                self.meters.stop(watch, Timed::Sync);
                self.marks.flushed.raise(to);
            }
        }
        Ok(())
    }

    fn flush_step(&self, from: u64, target: u64, rewrite_to: u64) -> Result<u64> {
        let base = self.files.base_of(from);
        let (start, limit) = (from - base, self.files.file_len.min(target - base));
        let end = limit.min(start / FLUSH_STEP * FLUSH_STEP + FLUSH_STEP);
        self.with_writable(base, |file| {
            if from < rewrite_to {
                file.copy_to(start..end.min(rewrite_to - base), file, start)?;
            } else if end < limit {
                file.start_writeback(start..limit.min(end + FLUSH_STEP));
            }
            file.sync_range(start..end)
        })?;
        Ok(base + end)
    }

    fn commit_to(&self, committer: &mut Committer, target: u64) -> Result<()> {
        let Committer { stage: Some(stage), zeroed_to } = committer else { return Ok(()) };
        while self.marks.committed().get() < target {
            self.marks.check_log_not_failed()?;
            // Records that a full disk held back come first.
            if stage.len() == 0
                && let Some(filled) = &mut self.writer.lock().stage
            {
                std::mem::swap(stage, filled);
            }
            let started = Instant::now();
            stage
                .runs()
                .try_for_each(|(offset, bytes)| self.write_run(offset, bytes, zeroed_to))
                .map_err(|error| self.marks.fail_log_unless_disk_full(error))?;
            let took = started.elapsed();
            self.flusher.slow.store(took > self.flusher.slow_after, Relaxed);
            let timed = if self.marks.path == WritePath::Sync { Timed::Sync } else { Timed::Commit };
            self.meters.count_group(stage.records(), stage.len() as u64, took, timed);
            // Flushed first: whoever sees the records committed, and so skips the commit, must not sync them again.
            if self.marks.path == WritePath::Sync {
                self.marks.flushed.raise(stage.end());
            }
            self.marks.committed().raise(stage.end());
            stage.clear();
        }
        Ok(())
    }

    fn write_run(&self, offset: u64, bytes: &[u8], zeroed_to: &mut u64) -> Result<()> {
        let base = self.files.base_of(offset);
        let (start, end) = (offset - base, offset - base + bytes.len() as u64);
        self.with_writable(base, |file| {
            if self.marks.path != WritePath::Sync {
                return write_head_last(file, start, bytes);
            }
            if bytes.len() < SMALL_GROUP && base + end > *zeroed_to {
                let ahead = self.files.file_len.min((end + ZERO_AHEAD).next_multiple_of(4096));
                file.write_zeros(end..ahead)?;
                *zeroed_to = base + ahead;
            }
            if bytes.len() as u64 <= SYNC_GROUP_CAP {
                return write_head_last(file, start, bytes).and_then(|()| file.sync());
            }
            let mut pieces = (start..).step_by(SYNC_GROUP_CAP as usize).zip(bytes.chunks(SYNC_GROUP_CAP as usize));
            pieces.try_for_each(|(position, piece)| file.write(position, piece).and_then(|()| file.sync()))
        })
    }

    fn with_writable(&self, base: u64, work: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        match self.supply.file(base) {
            Some(writable) => work(&writable.file),
            None => work(&self.files.disk.open(&self.files.path(base), Access::Write)?),
        }
    }

    /// For the threads: a full disk is waited out, and any other error has been recorded already.
    fn ride_out(&self, result: Result<()>) {
        if result.as_ref().is_err_and(Error::is_disk_full) {
            self.marks.flushed.wait(u64::MAX, crate::wait::after(RETRY_PERIOD), || self.marks.is_log_halted());
        }
    }
}

/// A kill can stop a write half way. Without its first head, none of it counts, even for Java.
fn write_head_last(file: &File, position: u64, bytes: &[u8]) -> Result<()> {
    let (head, rest) = bytes.split_at(HEAD_LEN);
    file.write(position + HEAD_LEN as u64, rest)?;
    file.write(position, head)
}
