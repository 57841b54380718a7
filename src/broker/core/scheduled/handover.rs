//! Leaving the timers, at a clean stop, so that RocketMQ would deliver those that wait and no others.
//!
//! RocketMQ reads the timer queue from one offset, which `timercheck` names, and delivers all that it finds. So the
//! timers that wait in front of a delivered one are carried forward first. RocketMQ's `timerwheel` and `timerlog` are
//! an index of that queue. They must go, or it would deliver what they list, and read on from their last entry.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Scheduler;
use super::progress_file::{TIMER_CHECKPOINT_FILE, TimerCheckpoint};
use super::timers::Timers;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::leadership::Term;
use crate::broker::core::names::TIMER_TOPIC;
use crate::broker::core::records::QueueCursor;
use crate::broker::core::reserve::Load;
use crate::cli_support::{create_dir, replace_file};

/// A stop carries nothing forward if more timers than this wait.
const MAX_WAITING: Load = Load {
    count: 50_000,
    bytes: 64 << 20,
};
/// A stop carries no more batches than this. Each has the waiting timers of a short stretch of the queue.
const MAX_BATCHES: usize = 512;
/// The time in our `timercheck` from which RocketMQ is to look for due timers. It declares no timer delivered, and
/// RocketMQ replaces it with a time of its own as it starts.
const NO_READ_TIME: i64 = 0;
const WHEEL_FILE: &str = "timerwheel";
const TIMER_LOG_DIR: &str = "timerlog";

impl Scheduler {
    /// Leaves `timercheck` for RocketMQ. If the timers cannot be carried forward, it may repeat some, but skips none.
    pub(in crate::broker::core) fn hand_over_timers(&self, term: &Term<'_>, has_room: bool) -> Result<()> {
        if self.store.queue_range(TIMER_TOPIC, 0)?.end == 0 {
            return Ok(());
        }
        let timers = &mut self.lock_state(term)?.timers;
        let separated = self.separate(timers, term, has_room);
        let oldest = timers.checkpoint(self.clock.now_ms()).oldest;
        let is_exact = matches!(separated, Ok(true));
        // Going back to `oldest` would have RocketMQ repeat its own deliveries too, which its own files spare it.
        let has_better_files = !is_exact && TimerCheckpoint::read_rocketmqs(&self.dir).scanned > oldest;
        if !has_better_files {
            // The log has all that RocketMQ's files say, since the start of the term.
            self.store.flush()?;
            replace_rocketmqs_files(&self.dir, oldest)?;
        }
        if !separated? {
            log::info!("the timers that wait could not all be carried forward, so RocketMQ may repeat delivered ones");
        }
        Ok(())
    }

    /// Carries forward the timers that wait in front of one that is done, and returns whether none is left there.
    fn separate(&self, timers: &mut Timers, term: &Term<'_>, has_room: bool) -> Result<bool> {
        let Some(done_end) = self.find_done_end(timers)? else {
            return Ok(false);
        };
        let now = self.clock.now_ms();
        let written = self.store.status().written;
        let first_to_stay = QueueCursor::new(TIMER_TOPIC, 0, done_end).log_offset(&self.store)?;
        let horizon = first_to_stay.unwrap_or(written);
        for _ in 0..MAX_BATCHES {
            if !has_room || timers.checkpoint(now).oldest >= done_end {
                break;
            }
            // The note lets the next batch begin at the oldest timer that waits.
            timers.note_progress(&self.own_writes, term, now)?;
            if timers.carry(&self.store, &self.own_writes, term, horizon)? == 0 {
                break;
            }
        }
        Ok(timers.checkpoint(now).oldest >= done_end)
    }

    /// The queue offset behind the last timer that is delivered or void, or `None` if too many timers wait.
    fn find_done_end(&self, timers: &mut Timers) -> Result<Option<u64>> {
        let Some(mut waiting) = timers.waiting_offsets(&self.store, MAX_WAITING)? else {
            return Ok(None);
        };
        waiting.sort_unstable();
        let scanned = timers.checkpoint(self.clock.now_ms()).scanned;
        let mut done_end = scanned;
        while waiting.pop().is_some_and(|offset| offset + 1 == done_end) {
            done_end -= 1;
        }
        // Only its record shows that a timer is void.
        let mut undelivered = QueueCursor::new(TIMER_TOPIC, 0, done_end);
        undelivered.read_below(&self.store, scanned, |record| {
            if timers.is_done(&self.own_writes, record) {
                done_end = record.queue_offset() + 1;
            }
        })?;
        Ok(Some(done_end))
    }
}

/// Removes the `timercheck` that a clean stop has left. It would be wrong once the log is truncated below its offset.
pub fn withdraw_checkpoint(dir: &Path) -> Result<()> {
    let path = dir.join(TIMER_CHECKPOINT_FILE);
    let is_ours = fs::read(&path).is_ok_and(|bytes| bytes.starts_with(&NO_READ_TIME.to_be_bytes()));
    if is_ours { remove_durably(&path) } else { Ok(()) }
}

/// Has RocketMQ read the timer queue from `offset`. After a crash between any two steps, it skips no timer.
fn replace_rocketmqs_files(dir: &Path, offset: u64) -> Result<()> {
    let timer_log_offset = 0;
    let numbers = [NO_READ_TIME, timer_log_offset, offset as i64, offset as i64];
    let content = numbers.map(i64::to_be_bytes).concat();
    let path = dir.join(TIMER_CHECKPOINT_FILE);
    let config_dir = parent_of(&path);
    create_dir(config_dir)?;
    replace_file(&path, &content)?;

    // The wheel and its snapshots point into the timer log, so they go first.
    let mut files = list_files(dir, is_wheel)?;
    files.extend(list_files(&dir.join(TIMER_LOG_DIR), is_number)?);
    files.iter().try_for_each(|path| remove_durably(path))
}

fn is_wheel(name: &str) -> bool {
    match name.split_once('.') {
        Some((stem, snapshot_offset)) => stem == WHEEL_FILE && is_number(snapshot_offset),
        None => name == WHEEL_FILE,
    }
}

fn is_number(name: &str) -> bool {
    name.parse::<u64>().is_ok()
}

/// The files in `dir` whose names are wanted, in the order of their names.
fn list_files(dir: &Path, is_wanted: fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|error| failure("list", dir, &error))?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let entry = entry.map_err(|error| failure("list", dir, &error))?;
        if entry.file_name().to_str().is_some_and(is_wanted) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn remove_durably(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|error| failure("remove", path, &error))?;
    let dir = parent_of(path);
    let synced = File::open(dir).and_then(|dir| dir.sync_all());
    synced.map_err(|error| failure("sync", dir, &error))
}

fn parent_of(file: &Path) -> &Path {
    file.parent().expect("the file is in the store's directory")
}

fn failure(action: &str, path: &Path, cause: &io::Error) -> BrokerError {
    BrokerError::failed(format!("cannot {action} {}: {cause}", path.display()))
}
