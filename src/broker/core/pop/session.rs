//! One call's hold on a ledger, and the writes that change that ledger.

use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

use super::Pop;
use super::journal::{self, Entry};
use super::lease::{InFlight, QueueChange};
use super::ledger::Ledger;
use crate::broker::core::error::Result;
use crate::broker::core::leadership::Term;
use crate::broker::core::names::{self, FIRST_POP_TIME};
use crate::broker::core::records::waiting_message;
use crate::broker::core::retry::copy_for;
use crate::broker::core::settings::MAX_CLOCK_JITTER_MS;
use crate::{Message, OwnedRecord};

pub struct Session<'a> {
    pub pop: &'a Pop,
    pub term: &'a Term<'a>,
    pub group: &'a str,
    pub topic: &'a str,
    pub ledger: &'a mut Ledger,
    pub habits: &'a mut Habits,
}

/// What is known of how a group receives from a topic. None of it is in the journal.
#[derive(Default)]
pub struct Habits {
    /// The queue at which the next receive starts, so that the queues take turns.
    pub queue_turn: u32,
    /// When a worker last asked for messages in this term, in Unix milliseconds, or 0.
    pub received_at: i64,
    /// Whether the last receive kept the order of each queue.
    pub is_fifo: bool,
    /// Whether the higher queues come first: the topic is one of priorities, or the last receive has met a priority.
    pub has_priorities: bool,
    /// Tells the receives that wait of a change which may give them a message sooner.
    pub changes: watch::Sender<()>,
}

impl Session<'_> {
    /// Writes `changes`, which are for different queues, to the journal, and then makes them in the ledger.
    pub fn change(&mut self, changes: &[QueueChange]) -> Result<()> {
        self.change_with(changes, &[])
    }

    /// The same write has the group's new committed offsets, and `copies`. It creates the topic of the first.
    pub fn change_with(&mut self, changes: &[QueueChange], copies: &[Message<'_>]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let entry = self.encode(changes);
        let leases = changes.iter().flat_map(|change| &change.leased);
        if let Some(oldest) = leases.map(|lease| lease.log_offset).min() {
            self.pop.log_hold.lower_to(oldest);
        }
        self.pop.own_writes.write(self.term, copies, |write| {
            write.put(journal::message(&entry));
            for change in changes {
                if let Some(offset) = self.ledger.committed_offset_after(change) {
                    write.commit_offset(self.group, self.topic, change.queue_id, offset);
                }
            }
            if let Some(copy) = copies.first() {
                write.create_topic(copy.topic_name(), 1);
            }
        })?;
        let load_before = self.ledger.load();
        let visible_before = self.ledger.next_visible_at(false).unwrap_or(i64::MAX);
        for change in changes {
            self.ledger.apply(change);
        }
        self.pop.reserve.change_in_flight(load_before, self.ledger.load());
        let is_visible_sooner = self.ledger.next_visible_at(false).is_some_and(|at| at < visible_before);
        if is_visible_sooner || self.habits.is_fifo || changes.iter().any(|change| change.clears) {
            self.habits.changes.send_replace(());
        }
        Ok(())
    }

    fn encode(&self, changes: &[QueueChange]) -> Vec<u8> {
        let entry = Entry {
            group: self.group.into(),
            topic: self.topic.into(),
            changes: changes.into(),
        };
        entry.encode()
    }

    /// Writes every lease to the journal again, and returns how many entries that took.
    /// It commits no offset, and so undoes no one's reset.
    pub fn restate(&self) -> Result<u64> {
        let mut entry_count = 0;
        for change in self.ledger.restatement(self.pop.max_leases_in_entry()) {
            entry_count += 1;
            let entry = self.encode(&[change]);
            self.pop
                .own_writes
                .write(self.term, &[], |write| _ = write.put(journal::message(&entry)))?;
        }
        Ok(entry_count)
    }

    /// Forgets what is in flight in each queue whose committed offset someone else has moved or deleted.
    /// The deletion of the topic or the group does that, and so does a pull consumer or a tool that works on the store.
    pub fn forget_moved_queues(&mut self) -> Result<()> {
        let queue_ids: Vec<u32> = self.ledger.firsts().map(|first| first.queue_id).collect();
        queue_ids.into_iter().try_for_each(|id| self.forget_if_moved(id))
    }

    pub fn forget_if_moved(&mut self, queue_id: u32) -> Result<()> {
        let Some(first) = self.ledger.first_of(queue_id) else {
            return Ok(());
        };
        if self.committed_offset(queue_id)? != Some(first.lease.offset) {
            self.change(&[QueueChange::clearing(queue_id)])?;
        }
        Ok(())
    }

    /// The offset of the queue's first message that the group has never received.
    pub fn next_offset(&self, queue_id: u32) -> Result<u64> {
        match self.ledger.next_offset(queue_id) {
            Some(next) => Ok(next),
            None => Ok(self.committed_offset(queue_id)?.unwrap_or(0)),
        }
    }

    pub fn committed_offset(&self, queue_id: u32) -> Result<Option<u64>> {
        Ok(self.pop.store.committed_offset(self.group, self.topic, queue_id)?)
    }

    /// A message that is in flight, unless it is gone or damaged.
    pub fn read(&self, in_flight: InFlight) -> Result<Option<OwnedRecord>> {
        let store = &self.pop.store;
        match in_flight.lease.copy {
            Some(offset) => waiting_message(store, &names::pop_retry_topic(self.group, self.topic), 0, offset),
            None => waiting_message(store, self.topic, in_flight.queue_id, in_flight.lease.offset),
        }
    }

    pub fn finish(&mut self, in_flight: InFlight) -> Result<()> {
        self.change(&[QueueChange::finishing(in_flight.queue_id, in_flight.lease.offset)])
    }

    /// Keeps a message invisible for this long from now. Its handle stays valid.
    pub fn hide_for(&mut self, mut in_flight: InFlight, time_ms: i64) -> Result<()> {
        in_flight.lease.hidden_at = self.pop.clock.now_ms();
        in_flight.lease.visible_at = in_flight.lease.hidden_at.saturating_add(time_ms);
        self.change(&[QueueChange::leasing(in_flight.queue_id, in_flight.lease)])
    }

    /// Starts anew the invisible times that were set before the clock stepped back, and would be longer by that step.
    pub fn follow_clock(&mut self) -> Result<()> {
        let latest_sane_time = self.pop.clock.now_ms().saturating_add(MAX_CLOCK_JITTER_MS);
        let ahead: Vec<InFlight> = self.ledger.hidden_after(latest_sane_time).collect();
        for in_flight in ahead {
            let lease = in_flight.lease;
            self.hide_for(in_flight, lease.visible_at.saturating_sub(lease.hidden_at))?;
        }
        Ok(())
    }

    /// Moves a message to the group's dead-letter topic, in the same write that ends its lease.
    pub fn bury(&mut self, in_flight: InFlight) -> Result<()> {
        let Some(message) = self.read(in_flight)? else {
            return self.finish(in_flight);
        };
        let topic = names::dead_letter_topic(self.group);
        let is_new_topic = self.pop.topics.find(&topic)?.is_none();
        let attempts = in_flight.lease.attempt.try_into().unwrap_or(i32::MAX);
        let record = message.record();
        let mut copy = copy_for(topic, &record, attempts);
        if copy.has_room_for_bookkeeping() {
            copy.set(FIRST_POP_TIME, in_flight.lease.received_at.to_string());
        }
        let finishing = QueueChange::finishing(in_flight.queue_id, in_flight.lease.offset);
        self.change_with(&[finishing], &[copy.message()])?;
        self.pop.counts.dead_letters.fetch_add(1, Relaxed);
        self.pop
            .events
            .dead_letter(self.group, self.topic, &names::shown_id(&record));
        if is_new_topic {
            self.pop.topics.announce_change();
        }
        Ok(())
    }
}
