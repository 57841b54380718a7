//! The work that no call asks for: deliveries, transaction checks, and making room.
//!
//! The core keeps no time of its own, so its owner decides how often each step runs.

use std::sync::Arc;

use super::error::Result;
use super::groups::Groups;
use super::leadership::{Leadership, Term};
use super::pop::Pop;
use super::reserve::{Reserve, WaitingKind};
use super::retention::Retention;
use super::scheduled::{Round, Scheduler, pull_back_file};
use super::transactions::Transactions;
use crate::{Error, Store};

pub struct Upkeep {
    pub(super) store: Store,
    pub(super) leadership: Arc<Leadership>,
    pub(super) reserve: Arc<Reserve>,
    pub(super) retention: Arc<Retention>,
    pub(super) groups: Arc<Groups>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) transactions: Arc<Transactions>,
    pub(super) pop: Arc<Pop>,
}

impl Upkeep {
    /// Makes this broker the master, once `lead` has made its store one.
    pub fn promote(&self, lead: impl FnOnce() -> Result<()>) -> Result<()> {
        self.leadership.promote(|| {
            self.retention.hold_whole_log();
            lead()?;
            self.retention.forget_log();
            self.retention.accept_gaps()?;
            self.reserve.begin_term();
            self.scheduler.forget_timer_checkpoint();
            pull_back_file(&self.store)?;
            self.groups.find_unlisted()
        })?;
        // This fails while the replicas have yet to confirm the log, and each round of deliveries then tries again.
        _ = self.leadership.enter_term().and_then(|term| self.measure(&term));
        Ok(())
    }

    /// Makes this broker a replica with this id in routes, or with `None` leaves it without a role.
    pub fn step_down(&self, replica_id: Option<u64>) {
        self.leadership.step_down(replica_id);
        self.store.stand_by();
        self.retention.forget_log();
    }

    /// Whether this broker has every message that waits, and so may be elected.
    pub fn can_be_elected(&self) -> Result<bool> {
        Ok(!self.retention.is_incomplete()?)
    }

    /// Delivers a round of the scheduled messages that are due, if this broker is the master.
    pub fn deliver_due(&self) -> Round {
        let deliver = || {
            let term = self.leadership.enter_term()?;
            let mut round = self.scheduler.deliver_due(&term)?;
            // This makes copies that free no file, so it must leave the reserve alone.
            if self.reserve.check_room_for_renewal().is_ok() {
                round.add(self.scheduler.follow_clock(&term));
            }
            if round.has_more || self.reserve.has_unmeasured_messages() {
                round.add(self.measure(&term).map(|()| false));
            }
            Ok(round)
        };
        deliver().unwrap_or_else(Round::failed)
    }

    /// Does a round of what lets retention delete the files that the broker holds, if it wants any.
    pub fn make_room(&self) -> Round {
        if !self.retention.is_held_up() {
            return Round::default();
        }
        let mut round = Round::default();
        if self.leadership.is_master() {
            self.make_room_as_master(&mut round)
                .unwrap_or_else(|error| round.add(Err(error)));
        } else {
            round.add(self.move_hold_as_replica().map(|()| false));
        }
        round
    }

    fn make_room_as_master(&self, round: &mut Round) -> Result<()> {
        let term = self.leadership.enter_term()?;
        self.measure(&term)?;
        round.add(self.retention.carry_forward(&term));
        if round.has_more {
            return Ok(());
        }
        self.transactions.review(&term)?;
        self.pop.review(&term)?;
        self.retention.move_hold_as_master(&term)
    }

    /// Checks transactions, saves progress, and moves the hold on the log. A step that fails stops no other.
    pub fn review(&self) -> Result<()> {
        if !self.leadership.is_master() {
            return self.review_as_replica();
        }
        let term = self.leadership.enter_term()?;
        let results = [
            self.transactions.check_overdue(&term),
            self.transactions.review(&term),
            self.pop.adopt(&term),
            self.pop.review(&term),
            self.measure(&term),
            self.note_progress_if_there_is_room(&term),
            self.retention.move_hold_as_master(&term),
            self.scheduler.save_progress_file(&term),
        ];
        results.into_iter().collect()
    }

    fn review_as_replica(&self) -> Result<()> {
        self.scheduler.free_unless_master();
        self.transactions.free_unless_master();
        self.pop.free_unless_master();
        self.leadership.unless_master(|| self.reserve.clear());
        self.move_hold_as_replica()
    }

    /// A replica's review must not overlap a promotion, or it could release the log that the promotion holds.
    fn move_hold_as_replica(&self) -> Result<()> {
        let result = self.leadership.unless_master(|| self.retention.move_hold_as_replica());
        result.unwrap_or(Ok(()))
    }

    /// Saves what RocketMQ needs to go on from this store, and what spares the next start some reading.
    pub fn save_for_stop(&self) -> Result<()> {
        if !self.leadership.is_master() {
            return Ok(());
        }
        let term = self.leadership.enter_term()?;
        let has_room = self.measure(&term).is_ok() && self.reserve.can_carry_everything();
        let results = [
            self.scheduler.hand_over_timers(&term, has_room),
            self.note_progress_if_there_is_room(&term),
            self.scheduler.save_progress_file(&term),
            self.transactions.review(&term),
            self.pop.review(&term),
        ];
        results.into_iter().collect()
    }

    /// The note only spares a start some reading, and must not take the room of the deliveries.
    fn note_progress_if_there_is_room(&self, term: &Term<'_>) -> Result<()> {
        if self.reserve.check_room_for_renewal().is_err() {
            return Ok(());
        }
        self.scheduler.note_progress(term)
    }

    /// Has the reserve follow what waits now.
    fn measure(&self, term: &Term<'_>) -> Result<()> {
        // The copies that have been carried forward since the replicas were lost cannot be read, and would not count.
        if matches!(self.store.check_puts(), Err(Error::TooFewInSync { .. })) {
            return Ok(());
        }
        self.reserve.measure(|| {
            self.pop.load_ledgers(term)?;
            let mut loads = self.scheduler.loads(term)?;
            *loads.of_mut(WaitingKind::Transaction) = self.transactions.load(term)?;
            Ok(loads)
        })
    }
}
