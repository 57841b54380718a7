//! Preparing log files before the writer needs them, so that a roll never waits for the disk.
//!
//! A file is made in the staging directory and linked into the log shortly before its turn. The
//! staging name stays while the file is written: Java, started on a live store, unlinks a file
//! that it finds empty before it fails on the lock, and the second name lets us put it back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::{CommitLog, Limits, Truncation};
use crate::disk::{Access, File, WriteMap};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::last_error::{Change, LastError};
use crate::metrics::Event;
use crate::wait::{Mark, after};

const RETRY_PERIOD: Duration = Duration::from_millis(100);
const LINK_CHECK_PERIOD: Duration = Duration::from_secs(1);

/// A durable log file with all its blocks reserved.
pub(crate) struct WritableFile {
    pub base: u64,
    pub file: File,
    pub map: WriteMap,
}

/// The files that are being written or are about to be.
pub(super) struct WritableFiles {
    /// Log files exist, durably and with their blocks reserved, up to here.
    pub(super) prepared: Arc<Mark>,
    files: Mutex<VecDeque<Arc<WritableFile>>>,
    /// Why the last attempt at a file failed, while the disk is full.
    disk_full_error: LastError,
    /// A disk limit is exceeded as it is, so even the prepared files take no puts.
    over_limit: AtomicBool,
    /// A put is waiting for the prepared mark to reach this.
    demand: AtomicU64,
}

impl WritableFiles {
    pub fn new(health: &Health) -> Self {
        Self {
            prepared: health.new_mark(0),
            files: Mutex::default(),
            disk_full_error: LastError::default(),
            over_limit: false.into(),
            demand: 0.into(),
        }
    }

    pub fn file(&self, base: u64) -> Option<Arc<WritableFile>> {
        self.files.lock().iter().find(|file| file.base == base).cloned()
    }

    pub fn disk_full_error(&self) -> Option<Error> {
        self.disk_full_error.get()
    }

    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.over_limit.load(SeqCst)
    }

    pub fn release_below(&self, start: u64) {
        let expired: Vec<_> = {
            let mut files = self.files.lock();
            let count = files.partition_point(|file| file.base < start);
            files.drain(..count).collect()
        };
        drop(expired);
    }

    pub(super) fn release(&self) {
        self.files.lock().clear();
    }

    /// Waits until files are prepared up to `end`.
    pub fn wait_for(&self, log: &CommitLog, end: u64) -> Result<()> {
        self.demand.fetch_max(end, SeqCst);
        log.positions.written().interrupt();
        if log
            .writable_files
            .prepared
            .wait(end, None, || log.health.is_halted() || self.disk_full_error().is_some())
        {
            return Ok(());
        }
        log.health.check_not_halted()?;
        self.disk_full_error().map_or(Ok(()), Err)
    }
}

pub(crate) struct Allocator {
    /// The base of the next file to prepare.
    next: u64,
    staged: Option<File>,
    limits: Limits,
    /// False where a link cannot lead from staging to the log, and files are made in place.
    can_stage: bool,
    /// A cut that could not be saved for lack of room. No put may come before it.
    pending_truncation: Option<Truncation>,
}

impl Allocator {
    pub fn new(log: &CommitLog, limits: Limits, pending_truncation: Option<Truncation>) -> Result<Self> {
        let files = &log.files;
        files.trust_staging();
        let mut can_stage = true;
        for dir in files.layout().writable_log_dirs() {
            can_stage &= files.disk().on_same_device(&files.layout().staging_dir(), dir)?;
        }
        Ok(Self {
            next: files.base_of(log.positions.written().get()),
            staged: None,
            limits,
            can_stage,
            pending_truncation,
        })
    }

    pub fn has_pending_truncation(&self) -> bool {
        self.pending_truncation.is_some()
    }

    pub fn run(&mut self, log: &CommitLog) -> Result<()> {
        while !log.health.is_halted() {
            log.give_back_mappings();
            if self.work(log)? {
                let (stage_at, link_at) = self.thresholds(log);
                let roll_at = log.files.base_of(log.positions.written().get()) + log.files.file_len();
                let wake_at = roll_at.min(if self.staged.is_none() && self.can_stage {
                    stage_at
                } else {
                    link_at
                });
                let wanted = || log.health.is_halted() || log.writable_files.demand.load(SeqCst) > self.next;
                log.positions.written().wait(wake_at, after(LINK_CHECK_PERIOD), wanted);
            } else {
                log.health.sleep(RETRY_PERIOD, Health::is_halted);
            }
        }
        Ok(())
    }

    /// Does whatever is due. Returns false if the disk is too full for it.
    pub fn work(&mut self, log: &CommitLog) -> Result<bool> {
        let shortage = match self.tend_files(log).and_then(|()| self.prepare(log)) {
            Err(error) if !error.is_disk_full() => return Err(error),
            result => result.err(),
        };
        let files = &log.files;
        let exceeded = self
            .limits
            .exceeded(files, files.base_of(log.positions.written().get()) + files.file_len())?;
        log.writable_files.over_limit.store(exceeded.is_some(), SeqCst);
        let shortage = exceeded.or(shortage);
        match log.writable_files.disk_full_error.record(shortage.clone()) {
            Change::BeganFailing(error) if log.writable_files.is_over_limit() => {
                log::warn!("{error}; puts are refused")
            }
            Change::BeganFailing(error) => log::warn!("{error}; puts will fail once the prepared files are full"),
            Change::Recovered => log::info!("the disk has room for the next log file again"),
            Change::None => {}
        }
        log.writable_files.prepared.interrupt();
        Ok(shortage.is_none())
    }

    /// The written marks at which the next file is staged and linked. A store that holds next to
    /// nothing thus takes one file's space.
    fn thresholds(&self, log: &CommitLog) -> (u64, u64) {
        let quarter = log.files.file_len() / 4;
        (
            self.next.saturating_sub(3 * quarter),
            self.next.saturating_sub(2 * quarter),
        )
    }

    fn prepare(&mut self, log: &CommitLog) -> Result<()> {
        let files = &log.files;
        if let Some(cut) = &self.pending_truncation {
            cut.apply(files)?;
            self.pending_truncation = None;
        }
        let (stage_at, link_at) = self.thresholds(log);
        let written = log.positions.written().get();
        let link_now = written >= link_at || log.writable_files.demand.load(SeqCst) > self.next;
        let mut path = files.path(self.next);
        if !link_now && written < stage_at {
            return Ok(());
        }
        if self.staged.is_none() && !files.disk().exists(&path)? {
            path = self.limits.place_file(files, self.next)?;
            self.staged = self
                .can_stage
                .then(|| create(log, &files.staging_path(self.next)))
                .transpose()?;
        }
        if !link_now {
            return Ok(());
        }
        if let Some(staged) = &self.staged {
            match files.disk().link(staged.path(), &path) {
                Err(error) if error.is_disk_full() => return Err(error),
                Err(error) => {
                    log::info!("{error}; log files will be created in place");
                    self.can_stage = false;
                    files.disk().remove(staged.path())?;
                }
                Ok(()) => {}
            }
            self.staged = None;
        }
        let file = match files.disk().open_if_present(&path, Access::Write)? {
            Some(file) if file.len()? < files.file_len() => {
                let file = reserve(log, file)?;
                // Recovery may have mapped it at its old length.
                files.release();
                file
            }
            Some(file) => reserve(log, file)?,
            None => create(log, &path)?,
        };
        files.disk().sync_parent(&path)?;
        let map = WriteMap::new(&file)?;
        log.writable_files.files.lock().push_back(Arc::new(WritableFile {
            base: self.next,
            file,
            map,
        }));
        self.next += files.file_len();
        log.writable_files.prepared.raise(self.next);
        Ok(())
    }

    /// Puts back any name that was taken from a file in use, and lets go of the files that are full.
    fn tend_files(&self, log: &CommitLog) -> Result<()> {
        let files = &log.files;
        let in_use = log.writable_files.files.lock().clone();
        for writable in in_use {
            let (path, staging_path) = (files.path(writable.base), files.staging_path(writable.base));
            let is_full = writable.base + files.file_len() <= log.positions.committed().get();
            if !files.disk().exists(&path)? && writable.base >= files.start() {
                log::warn!(
                    "{} was removed by another process, and is being put back",
                    path.display()
                );
                files.disk().link(&staging_path, &path)?;
                files.disk().sync_parent(&path)?;
            }
            if is_full {
                let next = writable.base + files.file_len();
                log.meters.log_event(
                    Event::Roll,
                    format_args!("{} is closed; the log goes on at offset {next}", path.display()),
                );
                files.disk().remove(&staging_path)?;
                log.writable_files
                    .files
                    .lock()
                    .retain(|other| other.base != writable.base);
            }
        }
        Ok(())
    }

    /// At a clean stop: removes the files that hold nothing, and the second names.
    pub fn finish(&mut self, log: &CommitLog) -> Result<()> {
        self.tend_files(log)?;
        let files = &log.files;
        if let Some(staged) = self.staged.take() {
            files.disk().remove(staged.path())?;
        }
        let in_use = std::mem::take(&mut *log.writable_files.files.lock());
        for writable in in_use {
            files.disk().remove(&files.staging_path(writable.base))?;
            if writable.base > log.positions.written().get() {
                files.disk().remove_durably(&files.path(writable.base))?;
            }
        }
        Ok(())
    }
}

fn create(log: &CommitLog, path: &std::path::Path) -> Result<File> {
    let disk = log.files.disk();
    let created = reserve(log, disk.open(path, Access::Create)?);
    if created.is_err() {
        disk.remove(path)?;
    }
    created
}

fn reserve(log: &CommitLog, file: File) -> Result<File> {
    file.reserve(log.files.file_len())?;
    // Any range makes the length and the blocks durable. The last byte's is the cheapest, since
    // a recovered file may have a long dirty tail that is left to the flush thread.
    file.sync_range(log.files.file_len() - 1..log.files.file_len())?;
    Ok(file)
}
