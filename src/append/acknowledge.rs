//! What a put that has its place waits for: the disk, and the replicas.

use std::time::Instant;

use super::Appender;
use crate::commit_log::flush::group_commit;
use crate::error::{Error, Result};
use crate::marks::WritePath;
use crate::message::{PutReceipt, PutStatus};
use crate::wait::{after, block_on};

impl Appender {
    #[inline]
    pub(super) fn acknowledges_at_once(&self) -> bool {
        self.is_safe_here_at_once() && !self.parts.marks.waits_for_replicas
    }

    #[inline]
    fn is_safe_here_at_once(&self) -> bool {
        matches!(self.parts.marks.path, WritePath::Mapped | WritePath::Pool)
    }

    pub(super) fn request_commit(&self, receipts: &[PutReceipt]) {
        if let Some(last) = receipts.last().filter(|_| !self.acknowledges_at_once()) {
            self.parts.marks.commit_wanted.raise(last.end());
        }
    }

    #[inline]
    pub(super) fn acknowledge(&self, end: u64, wait: bool) -> Result<PutStatus> {
        if self.acknowledges_at_once() {
            return Ok(PutStatus::Acknowledged);
        }
        let marks = &self.parts.marks;
        let is_safe_here = if !self.is_safe_here_at_once() && (wait || marks.path == WritePath::Direct) {
            group_commit::lead_or_follow(&self.parts.log, end, self.parts.config.sync_flush_timeout)?
        } else {
            marks.commit_wanted.raise(end);
            self.is_safe_here_at_once()
        };
        Ok(status(is_safe_here && (!marks.waits_for_replicas || wait && self.wait_for_replicas(end))))
    }

    /// The same for a future, whose commit has been requested.
    pub(super) async fn acknowledged(&self, end: u64, wait: bool, deadline: Option<Instant>) -> Result<PutStatus> {
        let (marks, timer) = (&self.parts.marks, &self.parts.timer);
        let is_safe_here = self.is_safe_here_at_once()
            || (wait || marks.path == WritePath::Direct)
                && timer.until(deadline, marks.local().reached(end, || marks.is_log_halted())).await == Some(true);
        if !is_safe_here {
            return marks.check_log_not_failed().map(|()| PutStatus::Accepted);
        }
        Ok(status(
            !marks.waits_for_replicas
                || wait && timer.until(self.ack_deadline(), self.replicated(end)).await == Some(true),
        ))
    }

    pub fn await_replicas(&self) -> Result<()> {
        let marks = &self.parts.marks;
        self.await_deferred()?;
        let end = marks.written.get();
        self.parts.log.commit()?;
        if marks.waits_for_replicas && !self.wait_for_replicas(end) {
            marks.check_not_halted().and_then(|()| marks.check_admitted())?;
            return Err(Error::replication("the in-sync set", "it does not acknowledge in time (slaveTimeout)"));
        }
        marks.check_admitted().or_else(|error| if matches!(error, Error::NotMaster) { Err(error) } else { Ok(()) })
    }

    fn wait_for_replicas(&self, end: u64) -> bool {
        let deadline = self.ack_deadline();
        self.replica_spinner.spin_until(|| self.parts.marks.replicated.get() >= end);
        block_on(self.replicated(end), deadline) == Some(true)
    }

    fn replicated(&self, end: u64) -> impl Future<Output = bool> {
        let marks = &self.parts.marks;
        marks.replicated.reached(end, || marks.is_halted() || marks.check_admitted().is_err())
    }

    fn ack_deadline(&self) -> Option<Instant> {
        after(self.parts.config.replication.as_ref()?.ack_timeout)
    }
}

fn status(is_acknowledged: bool) -> PutStatus {
    if is_acknowledged { PutStatus::Acknowledged } else { PutStatus::Accepted }
}
