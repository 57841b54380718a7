//! Taking page faults ahead of the writer, and pinning the file being written.
//!
//! Writeback write-protects a page again, so warmth does not keep: the default is a window just
//! ahead of the writer, sized by how fast the writer moves.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::CommitLog;
use super::allocator::WritableFile;
use crate::ack_policy::AckPolicy;
use crate::config::Config;
use crate::disk::{Limit, WarmupMode};

const HUGE_PAGE: u64 = 2 << 20;
const SMALLEST_WINDOW: u64 = 256 << 10;
const LARGEST_WINDOW: u64 = 32 << 20;
/// The window holds about this much of the writer's time.
const WINDOW_TIME: Duration = Duration::from_millis(250);

pub(crate) fn is_needed(policy: AckPolicy, config: &Config) -> bool {
    !policy.uses_pool() || config.warm_whole_file || config.mlock
}

pub(crate) fn run(log: &CommitLog, config: &Config) {
    let file_len = log.files.file_len();
    let writes_mapping = !log.policy.uses_pool();
    let mut pin = Pin {
        wanted: config.mlock,
        file: None,
    };
    let mut pace = Pace {
        since: Instant::now(),
        from: log.positions.written().get(),
        window: SMALLEST_WINDOW,
    };
    let (mut warm_to, mut chosen) = (0, None);
    while !log.health.is_halted() {
        let written = log.positions.written().get();
        let file_end = log.files.base_of(written) + file_len;
        if !log
            .writable_files
            .prepared
            .wait(file_end, None, || log.health.is_halted())
        {
            return;
        }
        pin.move_to(log.writable_files.file(file_end - file_len));

        let window = if config.warm_whole_file {
            file_len
        } else {
            pace.window(written)
        };
        let (warmth, step) = match writes_mapping {
            true if window >= 2 * HUGE_PAGE => (WarmupMode::WritableHuge, HUGE_PAGE),
            true => (WarmupMode::WritableSmall, SMALLEST_WINDOW / 2),
            _ => (WarmupMode::Cached, HUGE_PAGE),
        };
        warm_to = warm_to.max(written - written % file_len % step);
        let prepared = log.writable_files.prepared.get();
        let goal = match (config.warm_whole_file, writes_mapping) {
            (true, _) => prepared,
            (false, true) => prepared.min(written + window),
            (false, _) => 0,
        };
        if warm_to < goal {
            let base = log.files.base_of(warm_to);
            let end = ((warm_to - base) / step * step + step).min(file_len);
            if let Some(file) = log.writable_files.file(base) {
                if chosen.replace((base, warmth)) != Some((base, warmth)) {
                    file.map.advise_page_size(warmth);
                }
                file.map.warm(warm_to - base..end, warmth);
            }
            warm_to = base + end;
        } else if goal == file_end && prepared == file_end {
            log.writable_files
                .prepared
                .wait(prepared + 1, None, || log.health.is_halted());
        } else {
            let refill_at = if goal > 0 && !config.warm_whole_file {
                written + window / 4
            } else {
                file_end
            };
            log.positions
                .written()
                .wait(refill_at.min(file_end), None, || log.health.is_halted());
        }
    }
}

/// Sizes the window by the writer's speed.
struct Pace {
    since: Instant,
    from: u64,
    window: u64,
}

impl Pace {
    fn window(&mut self, written: u64) -> u64 {
        let moved = written - self.from;
        if moved >= self.window / 4 {
            let wanted = moved as f64 * WINDOW_TIME.as_secs_f64() / self.since.elapsed().as_secs_f64().max(1e-6);
            // It grows by steps, so that one burst on a quiet store does not dirty many megabytes.
            self.window = (wanted as u64).clamp(SMALLEST_WINDOW, LARGEST_WINDOW.min(self.window * 4));
            (self.since, self.from) = (Instant::now(), written);
        }
        self.window
    }
}

struct Pin {
    wanted: bool,
    file: Option<Arc<WritableFile>>,
}

impl Pin {
    fn move_to(&mut self, current: Option<Arc<WritableFile>>) {
        let base_of = |file: &Option<Arc<WritableFile>>| file.as_ref().map(|file| file.base);
        if !self.wanted || base_of(&current) == base_of(&self.file) {
            return;
        }
        if let Some(Err(error)) = self.file.take().map(|full| full.map.unpin()) {
            log::warn!("cannot unlock a full log file from memory: {error}");
        }
        let Some(current) = current else { return };
        match current.map.pin() {
            Ok(()) => self.file = Some(current),
            Err(error) => {
                let (path, limit) = (current.file.path().display(), Limit::LockedBytes.value());
                log::warn!(
                    "cannot lock {path} in memory: {error}; RLIMIT_MEMLOCK (ulimit -l) is {limit} bytes, \
                     and must cover a whole log file. Going on without mlockCommitLog"
                );
                self.wanted = false;
            }
        }
    }
}
