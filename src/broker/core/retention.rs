//! Keeping retention from deleting a message that waits, and keeping such messages from holding retention up.
//!
//! The broker holds the log from its oldest waiting message. When retention wants a file that is held, a master
//! *carries forward* what still waits in it, and then moves its hold. A replica moves its hold when those copies arrive.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::carry_lap::CarryLap;
use super::counts::Counts;
use super::error::Result;
use super::gaps::Gaps;
use super::leadership::Term;
use super::log_hold::LogHold;
use super::own_writes::{OwnWrites, sum_carried};
use super::pop::Pop;
use super::reserve::{Reserve, WaitingKind};
use super::scheduled::Scheduler;
use super::transactions::Transactions;
use super::waiting::{Need, WaitingWatch};
use crate::{Clock, Role, Store};

pub struct Retention {
    pub(super) store: Store,
    pub(super) dir: PathBuf,
    pub(super) log_file_size: u64,
    pub(super) own_writes: Arc<OwnWrites>,
    pub(super) log_hold: Arc<LogHold>,
    pub(super) reserve: Arc<Reserve>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) transactions: Arc<Transactions>,
    pub(super) pop: Arc<Pop>,
    pub(super) counts: Arc<Counts>,
    pub(super) gaps: Gaps,
    pub(super) clock: Clock,
    pub(super) lap: Mutex<CarryLap>,
    pub(super) watch: Mutex<WaitingWatch>,
    pub(super) oldest_need: Mutex<Option<Need>>,
}

impl Retention {
    /// Whether the broker's hold keeps a file that retention would delete.
    pub(super) fn is_held_up(&self) -> bool {
        self.log_hold.kept_from() < self.store.wanted_log_start()
            && self.store.wanted_log_start() > self.store.status().log_start
    }

    /// The waiting messages that keep a file which retention would delete, if they are to be carried forward.
    pub fn holder(&self) -> Option<Need> {
        let oldest_need = *self.oldest_need.lock();
        let is_due_to_move = self.is_held_up() && !self.is_log_mostly_waiting();
        oldest_need.filter(|need| is_due_to_move && need.log_offset < self.store.wanted_log_start())
    }

    /// Whether this broker, as a replica, has dropped messages that still wait.
    pub(super) fn is_incomplete(&self) -> Result<bool> {
        Ok(!self.gaps.kinds()?.is_empty())
    }

    /// Forgets what was known of the log, which another master may have truncated and rewritten.
    pub(super) fn forget_log(&self) {
        *self.watch.lock() = WaitingWatch::default();
        *self.lap.lock() = CarryLap::default();
    }

    /// Holds the whole log until the next review. A new master needs that, because its last review as a replica
    /// has not seen the old messages that consumers have received since.
    pub(super) fn hold_whole_log(&self) {
        self.log_hold.suspend_release();
    }

    /// Gives up the messages that this broker has dropped, since an operator makes it the master without them.
    pub(super) fn accept_gaps(&self) -> Result<()> {
        if self.is_incomplete()? {
            log::error!(
                "this broker becomes the master without some held messages, which it dropped when its disk was full"
            );
            self.gaps.shrink_to(&[])?;
        }
        Ok(())
    }

    /// Carries a round of messages out of the files that retention wants, and returns whether there were any.
    /// A kind of message that cannot be carried stops no other.
    pub(super) fn carry_forward(&self, term: &Term<'_>) -> Result<bool> {
        let Some(horizon) = self.carry_horizon() else {
            return Ok(false);
        };
        let log_end = self.store.status().written;
        let horizon = self.lap.lock().horizon(horizon, log_end, self.clock.elapsed());
        let results = [
            self.scheduler.carry(term, horizon),
            self.transactions.carry(term, horizon),
            self.pop.carry(term, horizon),
        ];
        let growth = self.store.status().written.saturating_sub(log_end);
        let max_bytes = 2 * self.reserve.loads().total().cost();
        self.lap.lock().note_copies(growth, max_bytes, self.clock.elapsed());
        let count = sum_carried(results)?;
        self.counts.carried.fetch_add(count as u64, Relaxed);
        Ok(count > 0)
    }

    /// Whether so much of the log waits that carrying it forward would free next to nothing.
    fn is_log_mostly_waiting(&self) -> bool {
        let status = self.store.status();
        self.reserve.loads().total().bytes > (status.written - status.log_start) / 4 * 3
    }

    /// The log offset below which messages are to be carried now, if carrying frees room.
    fn carry_horizon(&self) -> Option<u64> {
        // The hold cannot move until the replicas have the copies, which would meanwhile expire and be copied again.
        self.own_writes.require_enough_in_sync().ok()?;
        if self.is_log_mostly_waiting() {
            return None;
        }
        let wanted = self.store.wanted_log_start();
        if self.reserve.can_carry_everything() {
            Some(wanted)
        } else {
            // The reserve covers the copies of one file, and is whole again once that file is deleted.
            Some(wanted.min(self.store.status().log_start + self.log_file_size))
        }
    }

    pub(super) fn move_hold_as_master(&self, term: &Term<'_>) -> Result<()> {
        let oldest_timer = self.scheduler.oldest_timer(term)?;
        self.watch.lock().scheduled.skip_timers_below(oldest_timer);
        self.log_hold.begin_review();
        let oldest_in_flight = self.pop.oldest_log_offset(term)?;
        let needed = self.find_needs()?.kept_from.min(oldest_in_flight.unwrap_or(u64::MAX));
        // A message may go only once the write that says that it is done, or that copies it, cannot be lost.
        if self.log_hold.would_free_file(needed) {
            self.store.flush()?;
        }
        self.log_hold.resume_release(needed);
        if self.log_hold.would_free_file(needed) {
            self.own_writes.await_durable()?;
        }
        self.log_hold.finish_review(needed);
        Ok(())
    }

    /// A replica holds the log too, since it may be the next to deliver.
    pub(super) fn move_hold_as_replica(&self) -> Result<()> {
        self.log_hold.begin_review();
        let Needs { by_kind, mut kept_from } = self.find_needs()?;
        let log_start = self.store.status().log_start;
        let second_file = log_start + self.log_file_size;
        if kept_from < second_file && self.is_stuck_as_replica(log_start) {
            kept_from = second_file;
        }
        self.update_gaps(&by_kind, kept_from)?;
        if self.log_hold.would_free_file(kept_from) {
            self.store.flush()?;
        }
        self.log_hold.finish_review(kept_from);
        Ok(())
    }

    /// Whether the master has more for this replica, which has no room until its oldest file has expired.
    fn is_stuck_as_replica(&self, log_start: u64) -> bool {
        let is_out_of_room = matches!(
            self.store.role(),
            Role::Replica {
                is_out_of_room: true,
                ..
            }
        );
        is_out_of_room && self.store.wanted_log_start() > log_start
    }

    /// Records which kinds of waiting message are missing once the log is dropped below `kept_from`.
    /// This must precede every drop, since the only note that shows a gap to be closed may be in the dropped file.
    fn update_gaps(&self, needs: &[Need], kept_from: u64) -> Result<()> {
        let known = self.gaps.kinds()?;
        let mut kinds = Vec::new();
        for kind in WaitingKind::ALL {
            let is_needed_below = |end: u64| needs.iter().any(|need| need.kind == kind && need.log_offset < end);
            // Retention may be about to delete a file that the hold has let go of.
            let stays_open = known.contains(&kind)
                && (is_needed_below(self.log_hold.highest_kept_from())
                    || self.watch.lock().has_lost(kind, &self.store, &self.dir)?);
            if stays_open || is_needed_below(kept_from) {
                kinds.push(kind);
            }
        }
        if kinds == known {
            return Ok(());
        }
        // What has closed a gap must be as durable as the removal of the record of that gap.
        self.store.flush()?;
        if kinds.iter().all(|kind| known.contains(kind)) {
            self.gaps.shrink_to(&kinds)?;
        } else {
            self.gaps.set(&kinds)?;
            log::warn!(
                "this replica's disk is full, so it drops its oldest log file although held messages are in it. \
                 It cannot be elected until it has their copies or deliveries, when {} is removed",
                self.gaps.path().display()
            );
        }
        if kinds.is_empty() {
            log::warn!("this replica has every held message again, and can be elected");
        }
        Ok(())
    }

    fn find_needs(&self) -> Result<Needs> {
        // A message that the search cannot see yet lies beyond where the dispatcher was before the search.
        let dispatched = self.store.status().dispatched;
        let by_kind = self.watch.lock().needs(&self.store, &self.dir)?;
        let oldest = by_kind.first().copied();
        *self.oldest_need.lock() = oldest;
        Ok(Needs {
            kept_from: oldest.map_or(dispatched, |oldest| oldest.log_offset.min(dispatched)),
            by_kind,
        })
    }
}

struct Needs {
    by_kind: Vec<Need>,
    /// The log offset from which the log must be kept for all of them.
    kept_from: u64,
}
