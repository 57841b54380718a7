//! Scheduled messages: those with a delay level, and timers.
//!
//! They wait in RocketMQ's own topics, and the [`Scheduler`] copies each to its real topic when it is due.

mod delays;
mod delivered;
mod delivery;
mod handover;
mod levels;
mod operator;
mod progress;
mod progress_file;
mod recalls;
mod timer_heap;
mod timers;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex};

pub use delays::Delays;
pub use delivered::{due_time, looks_rounded};
pub use operator::{for_each_waiting, no_longer_waits};
pub use progress::{ScheduledWatch, pull_back_file};
pub use progress_file::with_timer_checkpoint;
pub use recalls::RECALLED_KEY;

use super::error::{BrokerError, Result};
use super::leadership::{Leadership, PerTerm, Term};
use super::own_writes::{OwnWrites, sum_carried};
use super::reserve::{Loads, WaitingKind};
use crate::{Clock, Store};
use levels::Level;
use progress::Progress;
use progress_file::{ProgressFile, TimerCheckpoint};
use timers::Timers;

pub struct Scheduler {
    store: Store,
    dir: PathBuf,
    clock: Clock,
    leadership: Arc<Leadership>,
    own_writes: Arc<OwnWrites>,
    state: PerTerm<State>,
    /// The timers that RocketMQ, as this master's replica, may take for delivered.
    durable_timers: Mutex<Option<TimerCheckpoint>>,
}

struct State {
    /// By queue id.
    levels: Vec<Level>,
    timers: Timers,
    saved: ProgressFile,
    /// How often this term has carried timers forward.
    timer_carry_count: u64,
}

/// What one round of work came to. A part that fails, such as one delay level, neither stops nor slows the others.
#[derive(Default)]
pub struct Round {
    /// Whether another round should follow at once.
    pub has_more: bool,
    pub first_error: Option<BrokerError>,
}

impl Round {
    pub(super) fn failed(error: BrokerError) -> Self {
        Self {
            has_more: false,
            first_error: Some(error),
        }
    }

    pub(super) fn add(&mut self, has_more: Result<bool>) {
        match has_more {
            Ok(has_more) => self.has_more |= has_more,
            Err(error) => _ = self.first_error.get_or_insert(error),
        }
    }
}

impl Scheduler {
    pub fn new(
        store: &Store,
        dir: &Path,
        clock: &Clock,
        leadership: &Arc<Leadership>,
        own_writes: &Arc<OwnWrites>,
    ) -> Result<Self> {
        // A file that cannot be read must stop the start, or the messages that it covers would be delivered again.
        ProgressFile::load(store)?;
        handover::withdraw_checkpoint(dir)?;
        Ok(Self {
            store: store.clone(),
            dir: dir.to_owned(),
            clock: clock.clone(),
            leadership: leadership.clone(),
            own_writes: own_writes.clone(),
            state: PerTerm::default(),
            durable_timers: Mutex::new(None),
        })
    }

    /// Delivers one batch of each level, and one of the timers.
    pub(super) fn deliver_due(&self, term: &Term<'_>) -> Result<Round> {
        let mut state = self.lock_state(term)?;
        let now = self.clock.now_ms();
        let mut round = Round::default();
        for level in &mut state.levels {
            round.add(level.deliver_due(&self.store, &self.own_writes, term, now));
        }
        round.add(state.timers.deliver_due(&self.store, &self.own_writes, term, now));
        Ok(round)
    }

    /// Has one batch of each level follow a clock that has been set back.
    pub(super) fn follow_clock(&self, term: &Term<'_>) -> Result<bool> {
        let mut state = self.lock_state(term)?;
        let now = self.clock.now_ms();
        let mut has_more = false;
        for level in &mut state.levels {
            has_more |= level.follow_clock(&self.store, &self.own_writes, term, now)?;
        }
        Ok(has_more)
    }

    /// Carries forward one batch of each level, and one of the timers, from below the log offset `horizon`.
    /// Returns how many records that has dealt with.
    pub(super) fn carry(&self, term: &Term<'_>, horizon: u64) -> Result<usize> {
        let mut state = self.lock_state(term)?;
        let now = self.clock.now_ms();
        let mut results = vec![state.timers.carry(&self.store, &self.own_writes, term, horizon)];
        if !matches!(results[0], Ok(0)) {
            state.timer_carry_count += 1;
        }
        for level in &mut state.levels {
            results.push(level.carry(&self.store, &self.own_writes, term, horizon, now));
        }
        sum_carried(results)
    }

    /// A number that changes whenever timers are carried forward. It waits for a carry that is under way.
    pub(super) fn timer_carry_count(&self, term: &Term<'_>) -> Result<u64> {
        Ok(self.lock_state(term)?.timer_carry_count)
    }

    /// The delayed messages and the timers that wait.
    pub(super) fn loads(&self, term: &Term<'_>) -> Result<Loads> {
        let mut state = self.lock_state(term)?;
        let mut loads = Loads::default();
        for level in &mut state.levels {
            *loads.of_mut(WaitingKind::Delay) += level.load(&self.store)?;
        }
        *loads.of_mut(WaitingKind::Timer) = state.timers.load(&self.store)?;
        Ok(loads)
    }

    /// A queue offset below which no timer waits.
    pub(super) fn oldest_timer(&self, term: &Term<'_>) -> Result<u64> {
        Ok(self.lock_state(term)?.timers.checkpoint(self.clock.now_ms()).oldest)
    }

    pub(super) fn note_progress(&self, term: &Term<'_>) -> Result<()> {
        let timers = &mut self.lock_state(term)?.timers;
        timers.note_progress(&self.own_writes, term, self.clock.now_ms())
    }

    /// Writes `delayOffset.json`, for RocketMQ and for replicas of an earlier release, once the deliveries are durable.
    pub(super) fn save_progress_file(&self, term: &Term<'_>) -> Result<()> {
        let mut state = self.lock_state(term)?;
        let now = self.clock.now_ms();
        let next_offsets = (1..).zip(state.levels.iter().map(Level::next));
        let file = ProgressFile {
            levels: next_offsets.filter(|(_, next)| *next > 0).collect(),
            timers: state.timers.checkpoint(now),
            masters_timers: TimerCheckpoint::default(),
            is_in_log: true,
        };
        let has_nothing_to_say = file.is_empty() && state.saved.is_empty();
        if file != state.saved && !has_nothing_to_say {
            self.own_writes.await_durable()?;
            file.save(&self.store)?;
        }
        let through = state.timers.quiet_until(now);
        *self.durable_timers.lock() = Some(TimerCheckpoint { through, ..file.timers });
        state.saved = file;
        Ok(())
    }

    /// The content of RocketMQ's `timercheck` for a replica of this master, or `None` if this broker delivers no timers.
    pub fn timer_checkpoint(&self) -> Option<Vec<u8>> {
        let checkpoint = self.durable_timers.lock().filter(|_| self.leadership.is_master())?;
        Some(checkpoint.encode_for_rocketmq())
    }

    /// Forgets what the last term has told its replicas, since the log may have changed under another master.
    pub(super) fn forget_timer_checkpoint(&self) {
        *self.durable_timers.lock() = None;
    }

    pub(super) fn free_unless_master(&self) {
        self.state.clear_unless_master(&self.leadership);
    }

    fn lock_state(&self, term: &Term<'_>) -> Result<MappedMutexGuard<'_, State>> {
        self.state.lock(term, || {
            let progress = Progress::load_and_log(&self.store, &self.dir, &self.own_writes, term)?;
            let delays = self.store.status().delay_levels;
            let level_of = |(queue_id, next): (u32, u64)| Level::new(queue_id, next, &delays);
            Ok(State {
                levels: (0..).zip(progress.levels).map(level_of).collect(),
                timers: Timers::new(progress.timers),
                saved: ProgressFile::load(&self.store)?,
                timer_carry_count: 0,
            })
        })
    }
}
