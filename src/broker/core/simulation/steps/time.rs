//! The clock, and the work that a real broker does as time passes: deliveries, reviews and retention.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::broker::core::error::Result;
use crate::broker::core::scheduled::Round;
use crate::broker::core::settings::millis;
use crate::broker::core::simulation::model::Due;
use crate::broker::core::simulation::node::{LOG_FILE_SIZE, is_unconfirmed};
use crate::broker::core::simulation::producer::PRODUCER_GROUP_NAME;
use crate::broker::core::simulation::progress::STUCK;
use crate::broker::core::simulation::trace::Event;
use crate::broker::core::simulation::world::World;

const HOUR_MS: u64 = 3_600_000;
/// The longest invisible time or move of the clock.
const MAX_PERIOD_MS: u64 = 6 * HOUR_MS;
/// The longest delay, which outlasts most runs.
pub const FAR_PERIOD: Duration = Duration::from_millis(60 * HOUR_MS);
/// A broker that needs more rounds than this to deliver what is due makes no progress.
const MAX_ROUNDS: usize = 1000;
/// A log that still loses files after this many cleanings at one time is being carried round in circles.
const MAX_CLEANINGS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Done,
    HasMore,
    HeldUp,
}

impl World {
    /// A period from a millisecond to several times the retention.
    pub(super) fn pick_period(&mut self) -> Duration {
        let max_ms = self.pick(&[5, 1000, 20_000, 20_000, 300_000, HOUR_MS, MAX_PERIOD_MS]);
        Duration::from_millis(self.random.u64(1..=max_ms))
    }

    pub(super) fn advance_some(&mut self) {
        let period = self.pick_period();
        self.advance(period);
    }

    /// Advances to within a millisecond of the next time at which a message is due or visible.
    pub(super) fn advance_to_deadline(&mut self) {
        let now = self.now();
        let due_times = self.model.owed.iter().filter_map(|owed| match owed.due {
            Due::AtOnce => None,
            Due::Between { earliest, .. } => Some(earliest),
        });
        let deadlines = due_times.chain(self.model.leases().map(|lease| lease.hidden.latest_end));
        if let Some(deadline) = deadlines.filter(|deadline| *deadline > now).min()
            && deadline - now <= MAX_PERIOD_MS as i64
        {
            let target = deadline + self.random.i64(-1..=1);
            self.advance(Duration::from_millis((target - now) as u64));
            self.deliver_due();
        }
    }

    pub fn advance(&mut self, period: Duration) {
        self.log(format_args!("advance by {period:?}"));
        self.clock.advance(period);
    }

    pub(super) fn step_clock(&mut self) {
        let step_ms = millis(self.pick_period()) * self.pick(&[-1, 1]);
        self.log(format_args!("step the clock by {step_ms} ms"));
        if self.is_replica_behind {
            self.model.allow_all_due_at(self.now());
        }
        self.time_before_step = self.highest_time();
        self.stepped_forward_ms += step_ms.max(0);
        self.clock.step_to(self.now() + step_ms);
        if step_ms < 0 {
            self.model.note_step_back(-step_ms);
        }
        // A restart can measure the deduplication window only by the wall clock.
        self.model.repeatable.clear();
        self.trace.count(if step_ms < 0 {
            Event::ClockStepBack
        } else {
            Event::ClockStepForward
        });
    }

    /// Delivers all that is due, or sometimes only a round of it, so that a kill can come between two rounds.
    pub(super) fn deliver_due(&mut self) {
        if self.one_in(3) {
            self.deliver_round();
        } else {
            self.deliver_all();
        }
    }

    /// Whether upkeep has succeeded. Only a fault may make it fail.
    #[track_caller]
    pub(super) fn unless_failed(&mut self, result: Result<()>) -> bool {
        match result {
            Err(error) if self.limits.has_faults && is_unconfirmed(&error) => false,
            result => self.unless_refused(result).is_some(),
        }
    }

    fn finish_round(&mut self, round: Round) -> Outcome {
        let has_succeeded = self.unless_failed(round.first_error.map_or(Ok(()), Err));
        self.check_queues();
        if round.has_more {
            Outcome::HasMore
        } else if has_succeeded && !self.is_replica_behind {
            Outcome::Done
        } else {
            Outcome::HeldUp
        }
    }

    fn deliver_round(&mut self) -> Outcome {
        self.log("deliver a round");
        self.check_queues();
        let was_behind = self.is_replica_behind;
        let round = self.core().upkeep.deliver_due();
        match self.finish_round(round) {
            Outcome::Done if was_behind => Outcome::HasMore,
            outcome => outcome,
        }
    }

    fn repeat_rounds(&mut self, round: fn(&mut Self) -> Outcome) -> Outcome {
        let mut outcomes = (0..MAX_ROUNDS).map(|_| round(self));
        let last = outcomes.find(|outcome| *outcome != Outcome::HasMore);
        last.unwrap_or_else(|| panic!("{STUCK}: the rounds never end\n{}", self.cluster))
    }

    /// Returns false if a fault has held the deliveries up.
    pub fn deliver_all(&mut self) -> bool {
        if self.repeat_rounds(Self::deliver_round) == Outcome::HeldUp {
            return false;
        }
        self.check_nothing_is_overdue();
        if !self.limits.has_faults {
            self.model.limit_levels(self.now());
        }
        true
    }

    /// Does one round of making room, so that a kill or a client can come between two rounds.
    pub(super) fn make_some_room(&mut self) {
        self.make_room_round();
    }

    fn make_room_round(&mut self) -> Outcome {
        let carried = |world: &Self| world.core().counts.carried.load(Relaxed);
        let carried_before = carried(self);
        let round = self.check_release(|| self.core().upkeep.make_room());
        let count = carried(self) - carried_before;
        self.log(format_args!("make room: {count} carried"));
        if count > 0 || round.first_error.is_some() {
            self.model.note_carry();
            self.trace.count(Event::Carry);
        }
        self.finish_round(round)
    }

    /// Runs `step`. If that lets retention delete a file, a power cut must not be able to take that file's copies.
    fn check_release<T>(&self, step: impl FnOnce() -> T) -> T {
        let store = &self.cluster.master().store;
        let first_held_file = || self.core().retention.log_hold.kept_from() / LOG_FILE_SIZE;
        let held_before = first_held_file();
        let written_before = store.status().written;
        let outcome = step();
        if first_held_file() > held_before {
            assert!(
                store.status().flushed >= written_before,
                "a file is released before the log is flushed"
            );
        }
        outcome
    }

    pub fn run_upkeep(&mut self) {
        self.deliver_all();
        self.repeat_rounds(Self::make_room_round);
        self.review();
    }

    /// Does what the brokers' threads do within a few seconds, until that deletes no more files.
    pub fn free_room(&mut self) {
        let state_of = |world: &Self| -> Vec<Range<u64>> {
            let stores = world.cluster.nodes().map(|node| &node.store);
            stores
                .map(|store| store.status().log_start..store.wanted_log_start())
                .collect()
        };
        let mut quiet_rounds = 0;
        for _ in 0..MAX_CLEANINGS {
            let before = state_of(self);
            self.run_upkeep();
            self.save_offsets();
            self.clean_all();
            let after = state_of(self);
            quiet_rounds = if after == before { quiet_rounds + 1 } else { 0 };
            // A hold may need a second review to move.
            if quiet_rounds == 2 || (quiet_rounds == 1 && after.iter().all(Range::is_empty)) {
                return;
            }
        }
        panic!("{STUCK}: the log turns over without end\n{}", self.cluster);
    }

    fn review(&mut self) {
        self.log("review");
        let was_behind = self.is_replica_behind;
        let is_connected = self.core().members.next_producer(PRODUCER_GROUP_NAME, "any").is_some();
        let result = self.check_release(|| self.core().upkeep.review());
        let has_succeeded = self.unless_failed(result) && !was_behind;
        self.core().tidy();
        self.check_queues();
        self.review_replica();
        self.answer_checks();
        self.check_queues();
        if has_succeeded {
            self.model.limit_leases(self.now());
            self.check_no_check_is_overdue(is_connected);
        }
    }

    fn review_replica(&mut self) {
        if let Some(replica) = self.cluster.replica() {
            let made_room = replica.core.upkeep.make_room().first_error.map_or(Ok(()), Err);
            let reviewed = replica.core.upkeep.review();
            let can_be_elected = replica.core.upkeep.can_be_elected().unwrap();
            self.unless_failed(made_room.and(reviewed));
            if !can_be_elected {
                assert!(self.limits.has_faults, "a replica with room has dropped messages");
                self.log("the replica cannot be elected");
                self.trace.count(Event::ElectionRefused);
                self.was_replica_incomplete = true;
            }
        }
    }

    /// Runs retention under whatever hold the master has, however old that is.
    pub(super) fn clean_master(&mut self) {
        self.check_queues();
        let result = self.store().clean();
        self.unless_failed(result.map(drop).map_err(Into::into));
        let status = self.store().status();
        self.log(format_args!(
            "the master has cleaned: {}..{}",
            status.log_start, status.written
        ));
        self.check_queues();
    }

    /// The replica cleans only after a review. It could otherwise expire a message that has only just been received.
    pub fn clean_all(&mut self) {
        self.review();
        self.clean_master();
        if let Some(replica) = self.cluster.replica() {
            let result = replica.store.clean();
            let status = replica.store.status();
            let held_back = result.as_ref().ok().and_then(|cleaning| cleaning.held_back.clone());
            self.unless_failed(result.map(drop).map_err(Into::into));
            self.log(format_args!(
                "the replica has cleaned: {}..{}, held back by {held_back:?}",
                status.log_start, status.written
            ));
        }
        self.check_queues();
    }
}
