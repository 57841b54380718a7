//! Back-pressure: what makes a put wait before it is placed, and how it waits. All of it is outside the append lock.

use std::sync::Arc;

use super::deferred::DeferredPuts;
use super::unit::Lane;
use crate::backlog::Backlog;
use crate::commit_log::{CommitLog, NeedsRoom};
use crate::dispatch::{Dispatcher, MAX_LAG};
use crate::error::Result;

/// Why records cannot be placed yet.
pub(super) enum Stall {
    /// Puts keep their call order, so the first `count` deferred puts of `lane` must be placed first.
    DeferredPuts { lane: Lane, count: u64 },
    /// A disk limit is exceeded. The put fails rather than waits.
    DiskLimit,
    /// The transient pool cannot be written to the log. The put fails rather than waits.
    CommitFailing,
    /// The dispatcher is more than [`MAX_LAG`] behind.
    DispatchLag,
    /// Too many queue and index entries are only in memory.
    Backlog,
    /// More of the log is not flushed than `maxLogCacheBytes` has room for.
    Unflushed,
    /// The log needs its next file, or room in the transient pool.
    Log(NeedsRoom),
}

impl Stall {
    /// The end of the line that a slow put logs.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::DeferredPuts { .. } => ", waiting for earlier puts",
            Self::DiskLimit | Self::Log(NeedsRoom::File(_)) => ", waiting for the next log file",
            Self::DispatchLag => ", waiting for the dispatcher",
            Self::Backlog | Self::Unflushed => ", waiting for the disk to catch up",
            Self::CommitFailing | Self::Log(NeedsRoom::Pool) => ", waiting for room in the pool",
        }
    }
}

/// Where records come from, which decides the stalls that apply to them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A put on its caller's thread. It goes behind all deferred puts of its lane.
    Caller(Lane),
    /// The oldest deferred put of its lane.
    Deferred(Lane),
    /// Records that a replica copies from its master.
    Master,
    /// One of the store's own control records, which no disk limit stops.
    Control,
}

impl Origin {
    #[inline]
    pub fn is_privileged(self) -> bool {
        matches!(self, Self::Caller(Lane::Privileged) | Self::Deferred(Lane::Privileged))
    }

    /// Whether the records may use the reserve, and the prepared files while a disk limit is exceeded.
    #[inline]
    pub fn may_use_last_room(self) -> bool {
        self == Self::Control || self.is_privileged()
    }
}

pub(super) struct Backpressure {
    log: Arc<CommitLog>,
    backlog: Arc<Backlog>,
    dispatcher: Arc<Dispatcher>,
    deferred_ordinary: DeferredPuts,
    deferred_privileged: DeferredPuts,
}

impl Backpressure {
    pub fn new(log: Arc<CommitLog>, dispatcher: Arc<Dispatcher>, max_deferred_bytes: usize) -> Self {
        Self {
            deferred_ordinary: DeferredPuts::new(log.health().clone(), max_deferred_bytes),
            deferred_privileged: DeferredPuts::new(log.health().clone(), max_deferred_bytes),
            log,
            backlog: dispatcher.backlog().clone(),
            dispatcher,
        }
    }

    #[inline]
    pub(super) fn deferred(&self, lane: Lane) -> &DeferredPuts {
        match lane {
            Lane::Ordinary => &self.deferred_ordinary,
            Lane::Privileged => &self.deferred_privileged,
        }
    }

    /// What records from `origin` must wait for before they may take the append lock.
    #[inline]
    pub(super) fn stall(&self, origin: Origin) -> Option<Stall> {
        let positions = self.log.positions();
        if let Origin::Caller(lane) = origin {
            let deferred = self.deferred(lane);
            let count = deferred.pushed();
            if deferred.placed() < count {
                return Some(Stall::DeferredPuts { lane, count });
            }
        }
        if self.log.is_over_disk_limit() && !origin.may_use_last_room() {
            Some(Stall::DiskLimit)
        } else if self.log.is_commit_failing() {
            Some(Stall::CommitFailing)
        } else if positions.visible().get() > positions.dispatched().get() + MAX_LAG {
            Some(Stall::DispatchLag)
        } else if self.backlog.is_over_cap() {
            Some(Stall::Backlog)
        } else if self.log.has_too_much_unflushed() {
            Some(Stall::Unflushed)
        } else {
            None
        }
    }

    /// Fails with `DiskFull` or `OutOfResources` if the stall will last for as long as that error does.
    pub(super) fn check_disk_has_room(&self, stall: &Stall) -> Result<()> {
        let error = match stall {
            Stall::Log(NeedsRoom::File(_)) | Stall::DiskLimit => self.log.allocation_error(),
            Stall::CommitFailing => self.log.commit_error(),
            Stall::Backlog => self.backlog.drain_error(),
            Stall::DeferredPuts { .. } | Stall::Unflushed | Stall::DispatchLag | Stall::Log(NeedsRoom::Pool) => None,
        };
        error.map_or(Ok(()), Err)
    }

    /// Waits for the stall to pass, or does the work that ends it. The caller then tries to place its records again.
    #[cold]
    pub(super) fn wait(&self, stall: Stall) -> Result<()> {
        let positions = self.log.positions();
        let drains_before = self.backlog.drains().get();
        self.check_disk_has_room(&stall)?;
        match stall {
            Stall::DeferredPuts { lane, count } => self.deferred(lane).wait_until_placed(count),
            // The check above found no error, so the stall has passed, or its error is about to be recorded.
            Stall::DiskLimit | Stall::CommitFailing => {}
            Stall::DispatchLag => self
                .dispatcher
                .dispatch_to(positions.visible().get().saturating_sub(MAX_LAG / 2))?,
            Stall::Backlog => {
                // The checkpoint thread waits on the dispatched position, and drains when it is woken over the cap.
                positions.dispatched().interrupt();
                let is_cancelled = || self.log.health().is_halted() || !self.backlog.is_over_cap();
                self.backlog.drains().wait(drains_before + 1, None, is_cancelled);
            }
            Stall::Unflushed => self.log.flush_excess()?,
            Stall::Log(NeedsRoom::File(end)) => {
                // A log file stays open until it is committed, so rolls must not outrun commits.
                self.log.commit()?;
                self.log.wait_for_files(end)?;
            }
            Stall::Log(NeedsRoom::Pool) => self.log.commit()?,
        }
        Ok(())
    }
}
