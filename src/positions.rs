//! The log offsets that say how far each stage has come.
//!
//! A record is *written*, then *committed*, then *flushed*. It is *dispatched* once it is visible.
//! In sync mode a commit includes the sync, so a record counts as committed, and goes to replicas, only once it is
//! flushed. Each position moves only after the call that earns it has succeeded, and never moves back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;

use crate::ack_policy::AckPolicy;
use crate::error::{Error, Result};
use crate::health::Health;
use crate::wait::Mark;

/// The value of `Positions::reads_blocked_below` while reads are served.
const READS_OPEN: u64 = 0;
/// The value of `Positions::reads_blocked_below` once a close has made unconfirmed records visible.
const READS_CLOSED: u64 = u64::MAX;

/// Where the positions stand when a store is opened.
#[derive(Clone, Copy)]
pub(crate) struct StartPositions {
    pub log_end: u64,
    pub flushed: u64,
    pub dispatched: u64,
}

/// Some of these fields share one mark, as the [`AckPolicy`] has it. Their accessors say what each means.
pub(crate) struct Positions {
    written: Arc<Mark>,
    committed: Arc<Mark>,
    flushed: Arc<Mark>,
    locally_visible: Arc<Mark>,
    visible: Arc<Mark>,
    ack_limit: Arc<Mark>,
    replicated: Arc<Mark>,
    dispatched: Arc<Mark>,
    /// The high watermark as far as it has been confirmed since the open.
    confirmed: Arc<Mark>,
    /// The ends of the dispatcher's steps that the flushed position has yet to pass, oldest first.
    step_ends: Mutex<VecDeque<u64>>,
    waits_for_replicas: bool,
    /// Recovery dispatches the whole log, though a new master may truncate its tail. Where puts wait for replicas,
    /// reads are therefore refused until the high watermark has reached this offset, the log's end at the open.
    reads_blocked_below: AtomicU64,
}

impl Positions {
    pub fn new(health: &Health, policy: AckPolicy, start: StartPositions) -> Self {
        let waits_for_replicas = policy.waits_for_replicas();
        let written = health.new_mark(start.log_end);
        let committed = if policy.uses_pool() {
            health.new_mark(start.log_end)
        } else {
            written.clone()
        };
        let flushed = health.new_mark(start.flushed);
        let locally_visible = if policy.flushes_each_commit() {
            flushed.clone()
        } else {
            committed.clone()
        };
        let visible = if waits_for_replicas {
            health.new_mark(start.log_end)
        } else {
            locally_visible.clone()
        };
        let ack_limit = if policy.is_immediate() {
            written.clone()
        } else {
            visible.clone()
        };
        Self {
            written,
            committed,
            flushed,
            locally_visible,
            visible,
            ack_limit,
            replicated: health.new_mark(0),
            dispatched: health.new_mark(start.dispatched),
            confirmed: health.new_mark(0),
            step_ends: Mutex::default(),
            waits_for_replicas,
            reads_blocked_below: AtomicU64::new(if waits_for_replicas { start.log_end } else { READS_OPEN }),
        }
    }

    /// Records have their offsets in the log up to here.
    #[inline]
    pub fn written(&self) -> &Mark {
        &self.written
    }

    /// The log is in the page cache up to here.
    #[inline]
    pub fn committed(&self) -> &Mark {
        &self.committed
    }

    /// The log is on disk up to here. In async and pool modes this may lie inside a record.
    #[inline]
    pub fn flushed(&self) -> &Mark {
        &self.flushed
    }

    /// Where [`Self::visible`] would be without replicas: at `flushed` in sync mode, and otherwise at `committed`.
    #[inline]
    pub fn locally_visible(&self) -> &Mark {
        &self.locally_visible
    }

    /// Readers and the dispatcher stop here. Where puts wait for replicas, this is the high watermark, or the log's
    /// end at the open if that is higher. Otherwise it is [`Self::locally_visible`].
    #[inline]
    pub fn visible(&self) -> &Mark {
        &self.visible
    }

    /// No put is acknowledged beyond here. Only in pool mode is this ahead of [`Self::visible`].
    #[inline]
    pub fn ack_limit(&self) -> &Mark {
        &self.ack_limit
    }

    /// Puts wait for this position: the high watermark, as far as it was reached while this store was the master and
    /// had `minInSyncReplicas` in its in-sync set.
    #[inline]
    pub fn replicated(&self) -> &Mark {
        &self.replicated
    }

    /// Queues and index, in memory or on disk, cover the log up to here.
    #[inline]
    pub fn dispatched(&self) -> &Mark {
        &self.dispatched
    }

    /// Records that the whole in-sync set has the log up to `high_watermark`, which is a record's end.
    pub fn confirm(&self, high_watermark: u64) {
        if !self.waits_for_replicas {
            return;
        }
        self.visible.raise(high_watermark);
        self.confirmed.raise(high_watermark);
        let unblock = |blocked_below| (1..=high_watermark).contains(&blocked_below).then_some(READS_OPEN);
        _ = self.reads_blocked_below.fetch_update(SeqCst, SeqCst, unblock);
    }

    /// Waits until the in-sync set has the log up to `end`, if puts wait for replicas. Returns whether it has.
    pub fn wait_until_confirmed(&self, end: u64, deadline: Option<Instant>, is_cancelled: impl Fn() -> bool) -> bool {
        !self.waits_for_replicas || self.confirmed.wait(end, deadline, is_cancelled)
    }

    /// Has all who wait for the replicas check again whether the store is still a master.
    pub fn interrupt_waits_for_replicas(&self) {
        self.replicated.interrupt();
        self.confirmed.interrupt();
    }

    /// Records that the dispatcher has ended a step at `log_offset`, which it never does inside an atomic write.
    pub fn note_step_end(&self, log_offset: u64) {
        self.step_ends.lock().push_back(log_offset);
    }

    /// The furthest log offset that is flushed, dispatched, and inside no record or atomic write. It is `None` if the
    /// flushed position has passed no new one since the last call.
    pub fn take_flushed_boundary(&self) -> Option<u64> {
        let flushed = self.flushed.get();
        let dispatched = self.dispatched.get();
        let mut step_ends = self.step_ends.lock();
        let passed_count = step_ends.partition_point(|&end| end <= flushed.min(dispatched));
        let last_passed = step_ends.drain(..passed_count).next_back();
        if flushed >= dispatched {
            Some(dispatched)
        } else {
            last_passed
        }
    }

    /// Lets the dispatcher pass the high watermark, since a close must leave queues that cover the whole log.
    /// Reads are refused from now on, so that no reader sees an unconfirmed record.
    pub fn release_unconfirmed_for_close(&self) {
        if self.waits_for_replicas {
            self.reads_blocked_below.store(READS_CLOSED, SeqCst);
            self.visible.raise(self.locally_visible.get());
        }
    }

    /// Fails if a read may have seen records that the in-sync set has not confirmed. A read calls this last.
    #[inline]
    pub fn check_confirmed(&self) -> Result<()> {
        match self.reads_blocked_below.load(SeqCst) {
            READS_OPEN => Ok(()),
            READS_CLOSED => Err(Error::Closed),
            _ => Err(Error::CatchingUp),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Acks, FlushMode};

    fn opened_at_100(mode: FlushMode, acks: Option<Acks>) -> Positions {
        let start = StartPositions {
            log_end: 100,
            flushed: 100,
            dispatched: 100,
        };
        Positions::new(&Health::default(), AckPolicy::choose(mode, true, acks), start)
    }

    #[test]
    fn each_mode_shows_and_acknowledges_its_own_stage() {
        for (mode, visible, acknowledged) in [
            (FlushMode::Async, 400, 400),
            (FlushMode::Pool, 300, 400),
            (FlushMode::Sync, 200, 200),
        ] {
            let positions = opened_at_100(mode, None);
            positions.written().raise(400);
            positions.committed().raise(300);
            positions.flushed().raise(200);
            assert_eq!(
                (positions.visible().get(), positions.ack_limit().get()),
                (visible, acknowledged)
            );
        }
    }

    #[test]
    fn reads_wait_until_the_recovered_tail_is_confirmed() {
        let positions = opened_at_100(FlushMode::Async, Some(Acks::InSync));
        positions.written().raise(400);
        positions.confirm(99);
        assert!(matches!(positions.check_confirmed(), Err(Error::CatchingUp)));
        positions.confirm(150);
        assert!(positions.check_confirmed().is_ok());
        assert_eq!(positions.visible().get(), 150);
        positions.release_unconfirmed_for_close();
        positions.confirm(400);
        assert!(matches!(positions.check_confirmed(), Err(Error::Closed)));
    }
}
