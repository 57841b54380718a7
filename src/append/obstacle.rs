//! What can hold a put up, and waiting for it to pass.

use super::Appender;
use crate::commit_log::Shortage;
use crate::dispatch::MAX_LAG;
use crate::error::Result;

/// What a put must wait for, outside the append lock, before it can be placed.
pub(super) enum Obstacle {
    /// Puts that were set aside earlier, up to this count.
    EarlierPuts(u64),
    DiskLimit,
    DispatchLag,
    Backlog,
    Log(Shortage),
}

impl Obstacle {
    pub(super) fn cause(&self) -> &'static str {
        match self {
            Self::EarlierPuts(_) => ", waiting for earlier puts",
            Self::DiskLimit | Self::Log(Shortage::File(_)) => ", waiting for the next log file",
            Self::DispatchLag => ", waiting for the dispatcher",
            Self::Backlog => ", waiting for the disk to catch up",
            Self::Log(Shortage::Pool) => ", waiting for room in the pool",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    /// Behind the puts that were set aside.
    InOrder,
    /// It is the oldest of those.
    Overdue,
    /// It is the store's own, which no disk limit holds back.
    Control,
}

impl Appender {
    #[inline]
    pub(super) fn obstacle(&self, turn: Turn) -> Option<Obstacle> {
        let marks = &self.parts.marks;
        let deferred = marks.deferred.get();
        if turn == Turn::InOrder && marks.deferred_done.get() < deferred {
            Some(Obstacle::EarlierPuts(deferred))
        } else if self.parts.log.supply.is_over_limit() && turn != Turn::Control {
            Some(Obstacle::DiskLimit)
        } else if marks.visible().get() > marks.dispatched.get() + MAX_LAG {
            Some(Obstacle::DispatchLag)
        } else {
            self.parts.is_congested().then_some(Obstacle::Backlog)
        }
    }

    /// Fails if the obstacle is one that only room on the disk can remove.
    pub(super) fn check_room(&self, obstacle: &Obstacle) -> Result<()> {
        let shortage = match obstacle {
            Obstacle::Log(Shortage::File(_)) | Obstacle::DiskLimit => self.parts.log.supply.shortage(),
            Obstacle::Backlog => self.checkpointer.shortage(),
            _ => None,
        };
        shortage.map_or(Ok(()), Err)
    }

    #[cold]
    pub(super) fn wait_out(&self, obstacle: Obstacle) -> Result<()> {
        let (log, marks) = (&self.parts.log, &self.parts.marks);
        let drains = marks.drains.get();
        self.check_room(&obstacle)?;
        match obstacle {
            Obstacle::EarlierPuts(count) => drop(marks.deferred_done.wait(count, None, || marks.is_halted())),
            Obstacle::DiskLimit => {}
            Obstacle::DispatchLag => self.dispatcher.work_to(marks.visible().get().saturating_sub(MAX_LAG / 2))?,
            Obstacle::Backlog => {
                marks.dispatched.interrupt();
                marks.drains.wait(drains + 1, None, || marks.is_halted() || !self.parts.is_congested());
            }
            Obstacle::Log(Shortage::File(end)) => {
                // A file stays open until it is committed, so rolls must not outrun commits.
                log.commit()?;
                log.supply.wait_for(marks, end)?;
            }
            Obstacle::Log(Shortage::Pool) => log.commit()?,
        }
        Ok(())
    }
}
