//! The ledgers of all groups and topics: loading them from the journal, locking one, and keeping the journal short.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex};

use super::journal::JournalWatch;
use super::ledger::Ledger;
use super::session::{Habits, Session};
use super::{Pop, journal};
use crate::broker::core::error::Result;
use crate::broker::core::leadership::Term;
use crate::broker::core::own_writes::sum_carried;
use crate::broker::core::reserve::Load;

/// The journal is stated again after this time at the earliest, plus a millisecond for each lease.
const MIN_RESTATEMENT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct SubscriptionKey {
    group: String,
    topic: String,
}

#[derive(Default)]
struct Subscription {
    ledger: Ledger,
    habits: Habits,
}

impl Subscription {
    fn is_unused(&self) -> bool {
        self.ledger.is_empty() && self.habits.changes.receiver_count() == 0
    }
}

pub struct Subscriptions {
    by_key: BTreeMap<SubscriptionKey, Arc<Mutex<Subscription>>>,
    /// When the journal was last stated again, by the clock's elapsed time, and where it ended after that.
    restated_at: Duration,
    end_after_restatement: u64,
    log_end_after_restatement: u64,
    /// The replay start that the last restatement allows, until it has been committed.
    next_replay_start: Option<u64>,
    watch: JournalWatch,
}

impl Pop {
    /// Frees the ledgers that are empty or whose topic or group is gone, and keeps the journal's replay short.
    pub(in crate::broker::core) fn review(&self, term: &Term<'_>) -> Result<()> {
        self.commit_replay_start(term)?;
        // Whatever the journal has up to here is in the ledgers by the time that each is locked below.
        let journal_end = journal::end(&self.store)?;
        let mut lease_count = 0;
        self.for_each_session(term, |session| {
            session.forget_moved_queues()?;
            session.follow_clock()?;
            lease_count += session.ledger.len();
            Ok(())
        })?;

        let mut subscriptions = self.lock_subscriptions(term)?;
        let is_in_use = |shared: &Arc<Mutex<Subscription>>| Arc::strong_count(shared) > 1 || !shared.lock().is_unused();
        subscriptions.by_key.retain(|_, shared| is_in_use(shared));
        let interval = MIN_RESTATEMENT_INTERVAL + Duration::from_millis(lease_count as u64);
        let is_due = lease_count == 0 || self.clock.elapsed() >= subscriptions.restated_at + interval;
        let has_news = journal_end > subscriptions.end_after_restatement;
        let is_last_committed = subscriptions.next_replay_start.is_none();
        drop(subscriptions);
        // Short of room, the journal is stated again only when that frees a log file.
        let has_room = lease_count == 0 || self.reserve.check_room_for_renewal().is_ok();
        if is_due && has_news && is_last_committed && has_room {
            self.restate_journal(term, journal_end)?;
        }
        self.commit_replay_start(term)
    }

    /// Carries forward one batch of each ledger from below the log offset `horizon`, and returns how many messages that
    /// were. Once there are none, it frees those files of the journal too.
    pub(in crate::broker::core) fn carry(&self, term: &Term<'_>, horizon: u64) -> Result<usize> {
        let mut results = Vec::new();
        self.for_each_session(term, |session| {
            results.push(session.carry(horizon));
            Ok(())
        })?;
        let count = sum_carried(results)?;
        if count > 0 {
            return Ok(count);
        }
        self.commit_replay_start(term)?;
        let mut subscriptions = self.lock_subscriptions(term)?;
        let is_last_committed = subscriptions.next_replay_start.is_none();
        let oldest_needed = subscriptions.watch.oldest_log_offset(&self.store)?;
        drop(subscriptions);
        if is_last_committed && oldest_needed.is_some_and(|log_offset| log_offset < horizon) {
            self.restate_journal(term, journal::end(&self.store)?)?;
        }
        Ok(0)
    }

    /// States every lease again, so that a start need not replay the journal below `replay_start`.
    fn restate_journal(&self, term: &Term<'_>, replay_start: u64) -> Result<()> {
        let mut entry_count = 0;
        self.for_each_session(term, |session| {
            entry_count += session.restate()?;
            Ok(())
        })?;
        let mut subscriptions = self.lock_subscriptions(term)?;
        subscriptions.restated_at = self.clock.elapsed();
        subscriptions.end_after_restatement = replay_start + entry_count;
        subscriptions.log_end_after_restatement = if entry_count > 0 {
            self.store.status().written
        } else {
            0
        };
        subscriptions.next_replay_start = Some(replay_start);
        Ok(())
    }

    /// A replica goes by a new replay start as soon as it has it, so the restatement must be confirmed by then.
    /// The dispatcher's position shows that without a wait, since the dispatcher sees only what is confirmed.
    fn commit_replay_start(&self, term: &Term<'_>) -> Result<()> {
        // Any read lets the dispatcher catch up.
        journal::end(&self.store)?;
        let mut subscriptions = self.lock_subscriptions(term)?;
        if let Some(replay_start) = subscriptions.next_replay_start
            && self.store.status().dispatched >= subscriptions.log_end_after_restatement
        {
            journal::commit_replay_start(&self.store, replay_start)?;
            subscriptions.next_replay_start = None;
        }
        Ok(())
    }

    /// The log offset of the oldest message in flight, even if its lease is too new to be read from the journal.
    pub(in crate::broker::core) fn oldest_log_offset(&self, term: &Term<'_>) -> Result<Option<u64>> {
        let mut oldest = None;
        self.for_each_session(term, |session| {
            let first = session.ledger.below(u64::MAX).next();
            let log_offsets = first.map(|first| first.lease.log_offset).into_iter();
            oldest = log_offsets.chain(oldest).min();
            Ok(())
        })?;
        Ok(oldest)
    }

    /// Replays the journal if this term has yet to, which tells the reserve what is in flight.
    pub(in crate::broker::core) fn load_ledgers(&self, term: &Term<'_>) -> Result<()> {
        self.lock_subscriptions(term).map(drop)
    }

    pub(in crate::broker::core) fn free_unless_master(&self) {
        self.subscriptions.clear_unless_master(&self.leadership);
        self.adoption.clear_unless_master(&self.leadership);
    }

    /// Runs `work` with the group's ledger for the topic locked.
    pub(super) fn in_session<T>(
        &self,
        group: &str,
        topic: &str,
        work: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        self.in_session_of(&self.leadership.enter_term()?, group, topic, work)
    }

    /// Like [`Self::in_session`], for a caller that has entered the term.
    pub(super) fn in_session_of<T>(
        &self,
        term: &Term<'_>,
        group: &str,
        topic: &str,
        work: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        let key = SubscriptionKey {
            group: group.to_owned(),
            topic: topic.to_owned(),
        };
        let shared = self.lock_subscriptions(term)?.by_key.entry(key).or_default().clone();
        work(&mut self.session(term, group, topic, &mut shared.lock()))
    }

    fn for_each_session(&self, term: &Term<'_>, mut work: impl FnMut(&mut Session<'_>) -> Result<()>) -> Result<()> {
        let by_key = self.lock_subscriptions(term)?.by_key.clone();
        for (key, shared) in by_key {
            work(&mut self.session(term, &key.group, &key.topic, &mut shared.lock()))?;
        }
        Ok(())
    }

    fn session<'a>(
        &'a self,
        term: &'a Term<'a>,
        group: &'a str,
        topic: &'a str,
        subscription: &'a mut Subscription,
    ) -> Session<'a> {
        Session {
            pop: self,
            term,
            group,
            topic,
            ledger: &mut subscription.ledger,
            habits: &mut subscription.habits,
        }
    }

    fn lock_subscriptions(&self, term: &Term<'_>) -> Result<MappedMutexGuard<'_, Subscriptions>> {
        self.subscriptions.lock(term, || self.replay_journal())
    }

    fn replay_journal(&self) -> Result<Subscriptions> {
        let replay_start = journal::replay_start(&self.store)?;
        let mut by_key: BTreeMap<SubscriptionKey, Arc<Mutex<Subscription>>> = BTreeMap::new();
        journal::read(&self.store, replay_start, |entry| {
            let key = SubscriptionKey {
                group: entry.group.into_owned(),
                topic: entry.topic.into_owned(),
            };
            let mut subscription = by_key.entry(key).or_default().lock();
            for change in entry.changes.iter() {
                subscription.ledger.apply(change);
            }
        })?;
        for subscription in by_key.values() {
            self.reserve
                .change_in_flight(Load::default(), subscription.lock().ledger.load());
        }
        Ok(Subscriptions {
            by_key,
            restated_at: self.clock.elapsed(),
            end_after_restatement: replay_start,
            log_end_after_restatement: 0,
            next_replay_start: None,
            watch: JournalWatch::default(),
        })
    }
}
