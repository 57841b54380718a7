//! CommitRealTime: in pool mode, moves records from the transient pool to the page cache.

use std::time::Instant;

use crate::commit_log::CommitLog;
use crate::config::{Config, PAGE_LEN};
use crate::wait::after;

/// A put asks for a commit once this much is staged: enough for an efficient write, and little
/// enough to be still in the CPU's cache.
pub(crate) fn eager_len(config: &Config) -> usize {
    (config.pool_size / 4).min(1 << 20) as usize
}

pub(crate) fn run(log: &CommitLog, config: &Config) {
    let marks = &log.marks;
    let least = u64::from(config.commit_least_pages) * PAGE_LEN;
    let mut last_thorough = Instant::now();
    while !marks.is_log_halted() {
        let wanted = marks
            .commit_wanted
            .wait(marks.committed().get() + 1, after(config.commit_interval), || marks.is_log_halted());
        let thorough = last_thorough.elapsed() >= config.commit_thorough_interval;
        if thorough {
            last_thorough = Instant::now();
        }
        if wanted || thorough || marks.written.get() >= marks.committed().get() + least {
            log.ride_out(log.commit());
        }
    }
}
