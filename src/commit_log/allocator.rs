//! The allocator, which prepares log files before the writer needs them, so that a roll never waits for the disk.
//!
//! A file is first *staged*: created in the staging directory. Shortly before its turn it is hard-linked into the log.
//! The staging name stays while the file is being written. RocketMQ, if it is started on a live store, unlinks a log
//! file that it finds empty before it fails on the lock, and the staging name lets the allocator put that file back.

use std::path::Path;
use std::time::Duration;

use super::page_cache::CacheTrimmer;
use super::writable_files::WritableFile;
use super::{CommitLog, Limits, LogFiles, Truncation};
use crate::config::Config;
use crate::disk::{Access, File, WriteMap};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::last_error::Change;
use crate::metrics::Event;
use crate::wait::after;

/// How long the allocator pauses before it tries again after a transient error.
const RETRY_PERIOD: Duration = Duration::from_millis(100);
/// How often an idle allocator checks that no other process has unlinked a writable file.
const LINK_CHECK_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Allocator {
    /// The log offset at which the next file to prepare starts.
    next_base: u64,
    /// The next file, from when it is staged until it is linked into the log.
    staged: Option<File>,
    limits: Limits,
    /// Whether a hard link can lead from the staging directory to the log. If not, files are created in place.
    can_stage: bool,
    /// A truncation whose bytes could not be saved because the disk was full. No put may come before it is applied.
    pending_truncation: Option<Truncation>,
}

/// What one round of the allocator's work has found out about the disk.
pub(crate) enum DiskState {
    HasRoom,
    /// The disk is full or at a limit, or the process is out of resources.
    Full,
    /// A deletion has freed room during the round, so the round's findings are out of date.
    Changed,
}

/// The written positions at which the next file is staged and linked: a quarter and half of the way through the file
/// before it. A store that is nearly empty thus takes only one file's space.
struct Thresholds {
    stage_at: u64,
    link_at: u64,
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
            next_base: files.base_of(log.positions.written().get()),
            staged: None,
            limits,
            can_stage,
            pending_truncation,
        })
    }

    pub fn has_pending_truncation(&self) -> bool {
        self.pending_truncation.is_some()
    }

    /// The allocator thread's loop, which runs until the store halts. It also trims the page cache.
    pub fn run(&mut self, log: &CommitLog, config: &Config) -> Result<()> {
        let mut trimmer = CacheTrimmer::new(config);
        while !log.health.is_halted() {
            trimmer.trim(log);
            match self.run_once(log)? {
                DiskState::HasRoom => self.wait_for_work(log, trimmer.next_step_at(log)),
                DiskState::Full => log.health.sleep(RETRY_PERIOD, Health::is_halted),
                DiskState::Changed => {}
            }
        }
        Ok(())
    }

    /// Waits until the writer reaches `trim_at` or the next threshold or rolls, a put asks for a file, or a link check is due.
    fn wait_for_work(&self, log: &CommitLog, trim_at: u64) {
        let Thresholds { stage_at, link_at } = self.thresholds(&log.files);
        let roll_at = active_file_end(log);
        let needs_staging = self.staged.is_none() && self.can_stage;
        let next_step_at = if needs_staging { stage_at } else { link_at };
        let wake_at = roll_at.min(next_step_at).min(trim_at);
        let is_cancelled = || log.health.is_halted() || log.writable_files.is_requested(self.next_base);
        let written = log.positions.written();
        let is_at_reserve = log.room.is_refusing(written.get());
        let period = if is_at_reserve { RETRY_PERIOD } else { LINK_CHECK_PERIOD };
        written.wait(wake_at, after(period), is_cancelled);
    }

    /// Does one round of whatever is due, and tells the puts whether the disk has room.
    pub fn run_once(&mut self, log: &CommitLog) -> Result<DiskState> {
        let earlier_deletions = *log.freeing_deletions.lock();
        let allocation_error = match self.update_files(log) {
            Ok(()) => None,
            Err(error) if error.is_transient() => Some(error),
            Err(error) => return Err(error),
        };
        let limit_error = match self.limits.exceeded_limit(&log.files, active_file_end(log)) {
            Err(error) if error.is_transient() => Some(error),
            result => result?,
        };
        // The room is measured last, so that a refusal is never published beside an older, larger figure.
        self.publish_room(log);

        let deletions = log.freeing_deletions.lock();
        if *deletions != earlier_deletions {
            return Ok(DiskState::Changed);
        }
        log.writable_files.set_over_limit(limit_error.is_some());
        let error = limit_error.or(allocation_error);
        let state = match error {
            Some(_) => DiskState::Full,
            None => DiskState::HasRoom,
        };
        publish_allocation_error(log, error);
        Ok(state)
    }

    fn publish_room(&self, log: &CommitLog) {
        let files = &log.files;
        // A crash can leave the next file in the log before its turn.
        let has_next_file = self.staged.is_some() || files.disk().exists(&files.path(self.next_base)).unwrap_or(false);
        let next_file_len = if has_next_file { files.file_len() } else { 0 };
        log.room.set_allocated_end(self.next_base + next_file_len);
        log.room.measure(files);
    }

    /// Does the steps of a round that need room on the disk.
    fn update_files(&mut self, log: &CommitLog) -> Result<()> {
        maintain_writable_files(log)?;
        if let Some(truncation) = &self.pending_truncation {
            truncation.apply(&log.files)?;
            self.pending_truncation = None;
        }
        self.prepare_next_file(log)
    }

    fn thresholds(&self, files: &LogFiles) -> Thresholds {
        let quarter = files.file_len() / 4;
        Thresholds {
            stage_at: self.next_base.saturating_sub(3 * quarter),
            link_at: self.next_base.saturating_sub(2 * quarter),
        }
    }

    /// Stages the next file if that is due. If linking it is due too, makes the file available to the writer.
    fn prepare_next_file(&mut self, log: &CommitLog) -> Result<()> {
        let files = &*log.files;
        let base = self.next_base;
        let Thresholds { stage_at, link_at } = self.thresholds(files);
        let written = log.positions.written().get();
        // Over a limit, a put fails rather than asks for a file, so the staged one must be ready for those that may use it.
        let is_last_file = self.staged.is_some() && log.writable_files.is_over_limit();
        let is_link_due = written >= link_at || log.writable_files.is_requested(base) || is_last_file;
        let mut path = files.path(base);
        if !is_link_due && written < stage_at {
            return Ok(());
        }

        if self.staged.is_none() && !files.disk().exists(&path)? {
            path = self.limits.for_reserve(log.room.reserved()).choose_path(files, base)?;
            if self.can_stage {
                self.staged = Some(create_file(files, &files.staging_path(base))?);
            }
        }
        if !is_link_due {
            return Ok(());
        }

        self.link_staged_file(files, &path)?;
        let file = open_or_create_file(files, &path)?;
        files.disk().sync_parent(&path)?;
        let map = if log.policy.uses_pool() {
            WriteMap::read_only(&file)?
        } else {
            WriteMap::new(&file)?
        };
        self.next_base += files.file_len();
        log.writable_files
            .push(WritableFile { base, file, map }, self.next_base);
        Ok(())
    }

    /// Links the staged file, if there is one, into the log at `path`.
    /// If that fails with an error that is not transient, the allocator stops staging files.
    fn link_staged_file(&mut self, files: &LogFiles, path: &Path) -> Result<()> {
        let Some(staged) = &self.staged else {
            return Ok(());
        };
        match files.disk().link(staged.path(), path) {
            Ok(()) => {}
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                log::info!("{error}; log files will be created in place");
                self.can_stage = false;
                files.disk().remove(staged.path())?;
            }
        }
        self.staged = None;
        Ok(())
    }

    /// Cleans up at a clean stop: removes the files that lie beyond the log's end, and all staging names.
    pub fn finish(&mut self, log: &CommitLog) -> Result<()> {
        maintain_writable_files(log)?;
        let files = &log.files;
        if let Some(staged) = self.staged.take() {
            files.disk().remove(staged.path())?;
        }
        for writable in log.writable_files.take_all() {
            files.disk().remove(&files.staging_path(writable.base))?;
            if writable.base > log.positions.written().get() {
                files.disk().remove_durably(&files.path(writable.base))?;
            }
        }
        Ok(())
    }
}

/// The log offset at which the file that is being written ends.
fn active_file_end(log: &CommitLog) -> u64 {
    log.files.base_of(log.positions.written().get()) + log.files.file_len()
}

/// Records a round's outcome, logs any change, and has the puts that wait for a file look at it.
pub(super) fn publish_allocation_error(log: &CommitLog, error: Option<Error>) {
    let writable_files = &log.writable_files;
    match writable_files.record_allocation_error(error) {
        Change::BeganFailing(error) if writable_files.is_over_limit() => log::warn!("{error}; puts are refused"),
        Change::BeganFailing(error) => log::warn!("{error}; puts will fail once the prepared files are full"),
        Change::Recovered => log::info!("the next log file can be prepared again"),
        Change::None => {}
    }
    writable_files.prepared().interrupt();
}

/// Puts back any writable file that another process has unlinked, and closes the writable files that are full.
fn maintain_writable_files(log: &CommitLog) -> Result<()> {
    let files = &log.files;
    for writable in log.writable_files.all() {
        let path = files.path(writable.base);
        let staging_path = files.staging_path(writable.base);
        let end = writable.base + files.file_len();
        let is_full = end <= log.positions.committed().get();
        let is_missing = !files.disk().exists(&path)?;
        if is_missing && writable.base >= files.start() {
            log::warn!(
                "{} was removed by another process, and is being put back",
                path.display()
            );
            files.disk().link_durably(&staging_path, &path)?;
        }
        if is_full {
            log.meters.log_event(
                Event::Roll,
                format_args!("{} is closed; the log goes on at offset {end}", path.display()),
            );
            files.disk().remove(&staging_path)?;
            log.writable_files.remove(writable.base);
        }
    }
    Ok(())
}

/// Opens the log file at `path` for writing, or creates it. Either way, all its blocks are reserved.
fn open_or_create_file(files: &LogFiles, path: &Path) -> Result<File> {
    let Some(file) = files.disk().open_if_present(path, Access::Write)? else {
        return create_file(files, path);
    };
    let was_short = file.len()? < files.file_len();
    let file = reserve_blocks(files, file)?;
    if was_short {
        // Recovery may have mapped the file at its old length.
        files.release();
    }
    Ok(file)
}

/// Creates a log file with all its blocks reserved. If they cannot be reserved, the file is removed again.
fn create_file(files: &LogFiles, path: &Path) -> Result<File> {
    let file = files.disk().open(path, Access::Create)?;
    let reserved = reserve_blocks(files, file);
    if reserved.is_err() {
        files.disk().remove(path)?;
    }
    reserved
}

/// Durably gives `file` the full length of a log file, with all its blocks.
fn reserve_blocks(files: &LogFiles, file: File) -> Result<File> {
    let file_len = files.file_len();
    file.reserve(file_len)?;
    // Syncing any range makes the length and the blocks durable. The last byte is the cheapest range, since a recovered
    // file may have a long dirty tail, which is left to the flush thread.
    file.sync_range(file_len - 1..file_len)?;
    Ok(file)
}
