//! FlushRealTime: in async and pool modes, moves the log from the page cache to the disk.

use std::time::Instant;

use super::FLUSH_STEP;
use crate::commit_log::CommitLog;
use crate::config::{Config, PAGE_LEN};
use crate::wait::after;

pub(crate) fn run(log: &CommitLog, config: &Config) {
    let marks = &log.marks;
    let least = (u64::from(config.flush_least_pages) * PAGE_LEN).max(1);
    // A busy log is flushed as it grows, so that the disk sees a stream and not a burst each interval.
    let eager = if config.flush_timed { least.max(2 * FLUSH_STEP) } else { least };
    let mut last_thorough = Instant::now();
    let mut due = after(config.flush_interval);
    while !marks.is_log_halted() {
        let busy = marks.committed().wait(marks.flushed.get() + eager, due, || marks.is_log_halted());
        if marks.is_log_halted() {
            return;
        }
        due = after(config.flush_interval);
        let (flushed, committed) = (marks.flushed.get(), marks.committed().get());
        let thorough = last_thorough.elapsed() >= config.flush_thorough_interval;
        if thorough {
            last_thorough = Instant::now();
        }
        let target = if busy && committed.saturating_sub(flushed) > FLUSH_STEP {
            // Stopping short of the page being written keeps it writable, and sends it to the disk once.
            committed - committed % log.files.file_len % FLUSH_STEP
        } else if thorough || committed >= flushed + least {
            committed
        } else {
            continue;
        };
        log.ride_out(log.flush_to(target));
    }
}
