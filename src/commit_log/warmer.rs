//! The warmer thread, which takes page faults ahead of the writer, and pins the file that is being written.
//!
//! Writeback write-protects a page again, so a page does not stay warm for long. By default the warmer therefore covers
//! only a *window* just ahead of the writer, whose length follows the writer's speed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::CommitLog;
use super::writable_files::WritableFile;
use crate::ack_policy::AckPolicy;
use crate::config::Config;
use crate::disk::{Limit, WarmupMode};

const HUGE_PAGE_LEN: u64 = 2 << 20;
const MIN_WINDOW_LEN: u64 = 256 << 10;
const MAX_WINDOW_LEN: u64 = 32 << 20;
/// The window is sized so that the writer takes about this long to fill it.
const WINDOW_TIME: Duration = Duration::from_millis(250);

/// Whether the warmer thread has anything to do under these settings.
pub(crate) fn is_needed(policy: AckPolicy, config: &Config) -> bool {
    let wants_window = !policy.uses_pool() && !config.saves_threads;
    wants_window || config.warm_whole_file || config.mlock
}

/// The warmer thread's loop, which runs until the store halts.
pub(crate) fn run(log: &CommitLog, config: &Config) {
    let file_len = log.files.file_len();
    let prepared = log.writable_files.prepared();
    let is_halted = || log.health.is_halted();
    let mut pinner = Pinner {
        is_enabled: config.mlock,
        pinned: None,
    };
    let mut warmer = Warmer::new(log, config);
    while !is_halted() {
        let written = log.positions.written().get();
        let base = log.files.base_of(written);
        let file_end = base + file_len;
        let is_prepared = prepared.wait(file_end, None, is_halted);
        if !is_prepared {
            return;
        }
        pinner.move_to(log.writable_files.file(base));
        warmer.warm_or_wait(written, file_end);
    }
}

struct Warmer<'a> {
    log: &'a CommitLog,
    /// Whether all prepared files are warmed, and not just a window.
    warms_whole_files: bool,
    /// Whether puts write through the mapping. If they use the transient pool instead, they need no window.
    writes_to_mapping: bool,
    window: Window,
    /// The log is warm up to this log offset.
    warmed_to: u64,
    /// The base of the file whose page size was chosen last, and the mode for which it was chosen.
    last_advice: Option<(u64, WarmupMode)>,
}

impl<'a> Warmer<'a> {
    fn new(log: &'a CommitLog, config: &Config) -> Self {
        Self {
            log,
            warms_whole_files: config.warm_whole_file,
            writes_to_mapping: !log.policy.uses_pool(),
            window: Window::new(log.positions.written().get()),
            warmed_to: 0,
            last_advice: None,
        }
    }

    /// Warms one step of the log, or waits if it is warm far enough ahead of `written`.
    /// `file_end` is the end of the file that is being written.
    fn warm_or_wait(&mut self, written: u64, file_end: u64) {
        let log = self.log;
        let file_len = log.files.file_len();
        let window_len = if self.warms_whole_files {
            file_len
        } else {
            self.window.resize(written)
        };
        let mode = self.choose_mode(window_len);
        let writer_step_start = written - (written % file_len) % step_len(mode);
        self.warmed_to = self.warmed_to.max(writer_step_start);

        let prepared = log.writable_files.prepared();
        let prepared_end = prepared.get();
        let goal = if self.warms_whole_files {
            prepared_end
        } else if self.writes_to_mapping {
            prepared_end.min(written + window_len)
        } else {
            0
        };
        if self.warmed_to < goal {
            self.warm_one_step(mode);
            return;
        }

        let is_halted = || log.health.is_halted();
        let needs_next_file = goal == file_end && prepared_end == file_end;
        if needs_next_file {
            prepared.wait(prepared_end + 1, None, is_halted);
            return;
        }
        let has_window = goal > 0 && !self.warms_whole_files;
        let refill_at = if has_window { written + window_len / 4 } else { file_end };
        log.positions.written().wait(refill_at.min(file_end), None, is_halted);
    }

    fn choose_mode(&self, window_len: u64) -> WarmupMode {
        if !self.writes_to_mapping {
            WarmupMode::Cached
        } else if window_len >= 2 * HUGE_PAGE_LEN {
            WarmupMode::WritableHuge
        } else {
            WarmupMode::WritableSmall
        }
    }

    /// Warms the log from `warmed_to` to the next multiple of the step length in its file.
    fn warm_one_step(&mut self, mode: WarmupMode) {
        let files = &self.log.files;
        let step_len = step_len(mode);
        let base = files.base_of(self.warmed_to);
        let start = self.warmed_to - base;
        let end = (start / step_len * step_len + step_len).min(files.file_len());
        if let Some(file) = self.log.writable_files.file(base) {
            let advice = Some((base, mode));
            if self.last_advice != advice {
                file.map.advise_page_size(mode);
                self.last_advice = advice;
            }
            file.map.warm(start..end, mode);
        }
        self.warmed_to = base + end;
    }
}

/// How many bytes the warmer warms at once, before it looks at the writer's position again.
fn step_len(mode: WarmupMode) -> u64 {
    match mode {
        WarmupMode::WritableSmall => MIN_WINDOW_LEN / 2,
        WarmupMode::WritableHuge | WarmupMode::Cached => HUGE_PAGE_LEN,
    }
}

/// The window's length, and the measurement of the writer's speed that it follows.
struct Window {
    len: u64,
    /// When the current measurement began.
    measured_since: Instant,
    /// The written position when the current measurement began.
    measured_from: u64,
}

impl Window {
    fn new(written: u64) -> Self {
        Self {
            len: MIN_WINDOW_LEN,
            measured_since: Instant::now(),
            measured_from: written,
        }
    }

    /// Fits the window to the writer's speed, once the writer has used a quarter of it. Returns the window's length.
    fn resize(&mut self, written: u64) -> u64 {
        let bytes_written = written - self.measured_from;
        if bytes_written >= self.len / 4 {
            let seconds = self.measured_since.elapsed().as_secs_f64().max(1e-6);
            let ideal_len = bytes_written as f64 * WINDOW_TIME.as_secs_f64() / seconds;
            // The window grows in steps, so that one burst on a quiet store does not dirty many megabytes.
            let max_len = MAX_WINDOW_LEN.min(self.len * 4);
            self.len = (ideal_len as u64).clamp(MIN_WINDOW_LEN, max_len);
            self.measured_since = Instant::now();
            self.measured_from = written;
        }
        self.len
    }
}

/// Keeps the file that is being written locked in memory, for `mlockCommitLog`.
struct Pinner {
    /// Whether files are pinned. The first failure to pin one turns this off.
    is_enabled: bool,
    pinned: Option<Arc<WritableFile>>,
}

impl Pinner {
    /// Unpins the previous file and pins `active`, unless they are the same.
    fn move_to(&mut self, active: Option<Arc<WritableFile>>) {
        let base_of = |file: &Option<Arc<WritableFile>>| file.as_ref().map(|file| file.base);
        if !self.is_enabled || base_of(&active) == base_of(&self.pinned) {
            return;
        }
        if let Some(full) = self.pinned.take() {
            unpin(&full);
        }
        let Some(active) = active else { return };
        match active.map.pin() {
            Ok(()) => self.pinned = Some(active),
            Err(error) => {
                let path = active.file.path().display();
                let limit = Limit::LockedBytes.value();
                log::warn!(
                    "cannot lock {path} in memory: {error}; RLIMIT_MEMLOCK (ulimit -l) is {limit} bytes, \
                     and must cover a whole log file. Going on without mlockCommitLog"
                );
                self.is_enabled = false;
            }
        }
    }
}

fn unpin(full: &WritableFile) {
    if let Err(error) = full.map.unpin() {
        log::warn!("cannot unlock a full log file from memory: {error}");
    }
}
