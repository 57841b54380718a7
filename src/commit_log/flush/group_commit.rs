//! GroupCommit: one write and one sync serve every put that is waiting.
//!
//! Two hand-offs between threads would cost a good part of a sync, so a blocking put leads its
//! own group when no commit is under way. The thread serves everyone else.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::commit_log::CommitLog;
use crate::error::Result;
use crate::wait::after;

pub(crate) fn run(log: &CommitLog) {
    let marks = &log.marks;
    while !marks.is_log_halted() {
        if marks.commit_wanted.wait(marks.committed().get() + 1, None, || marks.is_log_halted()) {
            let mut committer = log.flusher.committer.lock();
            let result = log.commit_to(&mut committer, marks.commit_wanted.get());
            drop(committer);
            log.ride_out(result);
        }
    }
}

/// Waits until the log is acknowledged up to `end`. Returns false if the time runs out first.
pub(crate) fn lead_or_follow(log: &CommitLog, end: u64, timeout: Duration) -> Result<bool> {
    let marks = &log.marks;
    let deadline = after(timeout);
    if !log.flusher.slow.load(Relaxed)
        && let Some(mut committer) = log.flusher.committer.try_lock()
        && log.commit_to(&mut committer, end).is_ok()
    {
        return Ok(true);
    }
    marks.commit_wanted.raise(end);
    if marks.local().wait(end, deadline, || marks.is_log_halted()) {
        return Ok(true);
    }
    marks.check_log_not_failed().map(|()| false)
}
