//! One receive: first the messages whose invisible time is over, and then new ones from the queues in turn.

use std::collections::BTreeMap;

use super::handle::{Delivery, ReceiptHandle};
use super::lease::{InFlight, Lease, QueueChange};
use super::session::Session;
use super::{Idle, QueueEnd, ReceiveRequest, Received};
use crate::broker::core::error::Result;
use crate::broker::core::names::PRIORITY;
use crate::broker::core::offsets::recent_start;
use crate::broker::core::own_writes::is_about_message;
use crate::broker::core::records::{MAX_SCAN_COUNT, QueueCursor};
use crate::broker::core::reserve::Load;
use crate::broker::core::topics::{MessageType, TopicInfo};
use crate::{GetOptions, OwnedRecord, Record};

/// A group with this many messages in flight in a topic gets no new ones of that topic.
const MAX_IN_FLIGHT: usize = 1_000_000;
/// A message that cannot become a dead letter is tried again after this time.
const BURIAL_RETRY_MS: i64 = 60_000;
/// A group that gets nothing for a lack of room asks again after this time.
const ROOM_RETRY_MS: i64 = 250;

/// A request, as the settings of its group and the limits have shaped it.
pub struct Terms<'a> {
    pub request: &'a ReceiveRequest,
    pub topic: TopicInfo,
    pub now: i64,
    pub visible_at: i64,
    pub max_count: usize,
    pub is_fifo: bool,
    pub max_attempts: u32,
}

/// What a receive has gathered, and has yet to write to the journal.
#[derive(Default)]
struct Gathered {
    deliveries: Vec<Delivery>,
    bytes: usize,
    max_count: usize,
    max_bytes: usize,
    changes: BTreeMap<u32, QueueChange>,
    queue_ends: Vec<QueueEnd>,
    /// Whether the receive has left messages that the next one could have.
    has_more: bool,
    /// Whether the receive has left messages for a lack of room.
    lacks_room: bool,
}

impl Gathered {
    fn change_of(&mut self, queue_id: u32) -> &mut QueueChange {
        self.changes
            .entry(queue_id)
            .or_insert_with(|| QueueChange::of(queue_id))
    }

    /// How many more messages the receive may return. Each changed queue takes room in the journal's entry too.
    fn room(&self, max_changes: usize) -> usize {
        if self.bytes >= self.max_bytes || self.changes.len() >= max_changes {
            return 0;
        }
        self.max_count.saturating_sub(self.deliveries.len())
    }

    fn has_priorities(&self) -> bool {
        let mut deliveries = self.deliveries.iter();
        deliveries.any(|delivery| delivery.record().property(PRIORITY).is_some())
    }
}

impl Session<'_> {
    pub fn receive(&mut self, terms: &Terms<'_>) -> Result<Received> {
        self.habits.received_at = terms.now;
        self.habits.is_fifo = terms.is_fifo;
        self.habits.has_priorities |= terms.topic.message_type == Some(MessageType::Priority);
        self.forget_moved_queues()?;
        if terms.request.skips_history && terms.topic.exists {
            self.place_if_new(terms.topic.readable_queues())?;
        }
        self.bury_exhausted(terms)?;
        let mut gathered = self.gather_all(terms)?;
        if terms.topic.message_type.is_none() && !gathered.deliveries.is_empty() {
            let had_priorities = self.habits.has_priorities;
            if !had_priorities && gathered.has_priorities() {
                self.habits.has_priorities = true;
                gathered = self.gather_all(terms)?;
            }
            // Messages without a priority are in every queue, so taking them from the highest first would starve the lowest.
            self.habits.has_priorities = gathered.has_priorities();
        }
        self.change(&Vec::from_iter(gathered.changes.into_values()))?;

        let next_visible_at = self.ledger.next_visible_at(terms.is_fifo);
        // What is visible already has been left to another queue's worker, or has been left with `has_more`.
        let is_overdue =
            next_visible_at.is_some_and(|visible_at| visible_at <= terms.now) && gathered.deliveries.is_empty();
        let idle = Idle {
            queue_ends: gathered.queue_ends,
            until: if gathered.lacks_room || is_overdue {
                let later = next_visible_at.filter(|visible_at| *visible_at > terms.now);
                Some(later.unwrap_or(i64::MAX).min(terms.now + ROOM_RETRY_MS))
            } else {
                next_visible_at
            },
            ledger_changes: self.habits.changes.subscribe(),
        };
        Ok(Received {
            deliveries: gathered.deliveries,
            idle: (!gathered.has_more).then_some(idle),
        })
    }

    /// Gives a group that has no offset in the topic one in every queue, so that it is new only once.
    fn place_if_new(&mut self, queue_count: u32) -> Result<()> {
        for queue_id in 0..queue_count {
            if self.committed_offset(queue_id)?.is_some() {
                return Ok(());
            }
        }
        let store = &self.pop.store;
        let mut changes = Vec::new();
        for queue_id in 0..queue_count {
            let end = store.queue_range(self.topic, queue_id)?.end;
            changes.push(QueueChange {
                next: Some(recent_start(store, self.topic, queue_id)?.unwrap_or(end)),
                ..QueueChange::of(queue_id)
            });
        }
        let mut entries = changes.chunks(self.pop.max_leases_in_entry());
        entries.try_for_each(|changes| self.change(changes))
    }

    /// Gathers what the receive returns. That changes nothing but the queues' turn.
    fn gather_all(&mut self, terms: &Terms<'_>) -> Result<Gathered> {
        let mut gathered = Gathered {
            max_count: terms.max_count,
            max_bytes: terms.request.max_bytes,
            ..Gathered::default()
        };
        if self.pop.reserve.check_room_for_renewal().is_ok() {
            self.gather_visible(terms, &mut gathered)?;
        }
        let mut allowed = self.pop.reserve.room_for_leases();
        allowed.count = allowed
            .count
            .min(MAX_IN_FLIGHT.saturating_sub(self.ledger.len()) as u64);
        if allowed.count > 0 {
            self.gather_new(terms, &mut gathered, allowed)?;
        } else {
            gathered.lacks_room = true;
            self.pop.warnings.warn(format_args!(
                "group {} gets no new messages of {} for now: too much is in flight, or the disk is full",
                self.group, self.topic
            ));
        }
        Ok(gathered)
    }

    /// Gathers the messages that have become visible again.
    fn gather_visible(&mut self, terms: &Terms<'_>, gathered: &mut Gathered) -> Result<()> {
        for in_flight in self.select_visible(terms) {
            if gathered.bytes >= gathered.max_bytes {
                break;
            }
            match self.read(in_flight)? {
                Some(message) => self.gather(terms, gathered, message, in_flight),
                None => gathered
                    .change_of(in_flight.queue_id)
                    .finished
                    .push(in_flight.lease.offset),
            }
        }
        Ok(())
    }

    /// Turns the visible messages that have had all their attempts into dead letters, until none of them would be selected.
    fn bury_exhausted(&mut self, terms: &Terms<'_>) -> Result<()> {
        loop {
            let mut exhausted = self.select_visible(terms);
            exhausted.retain(|in_flight| in_flight.lease.attempt >= terms.max_attempts);
            if exhausted.is_empty() {
                return Ok(());
            }
            for in_flight in exhausted {
                self.bury_or_put_off(in_flight)?;
            }
        }
    }

    fn select_visible(&self, terms: &Terms<'_>) -> Vec<InFlight> {
        if terms.is_fifo {
            let is_asked = |first: &InFlight| terms.request.queue_id.is_none_or(|only| only == first.queue_id);
            let visible = self.ledger.visible_in_order(terms.now).filter(is_asked);
            visible.take(terms.max_count).collect()
        } else {
            self.ledger.visible(terms.now).take(terms.max_count).collect()
        }
    }

    /// A message that cannot be copied, as when its properties are at their limit, must not stop every receive.
    fn bury_or_put_off(&mut self, in_flight: InFlight) -> Result<()> {
        match self.bury(in_flight) {
            Err(error) if is_about_message(&error) => {
                self.pop.warnings.warn(format_args!(
                    "the message at log offset {} cannot become a dead letter of group {}, and stays in flight: {error}",
                    in_flight.lease.log_offset, self.group
                ));
                self.hide_for(in_flight, BURIAL_RETRY_MS)
            }
            result => result,
        }
    }

    /// Gathers messages that the group has never received, up to about `allowed`.
    fn gather_new(&mut self, terms: &Terms<'_>, gathered: &mut Gathered, allowed: Load) -> Result<()> {
        gathered.max_count = gathered
            .max_count
            .min(gathered.deliveries.len() + allowed.count as usize);
        gathered.max_bytes = gathered.max_bytes.min(gathered.bytes + allowed.bytes.max(1) as usize);
        let max_changes = self.pop.max_leases_in_entry();
        let queue_count = terms.topic.readable_queues();
        let step_count = terms.request.queue_id.map_or(queue_count, |_| 1);
        for step in 0..step_count {
            let room = gathered.room(max_changes);
            if room == 0 {
                gathered.has_more = true;
                break;
            }
            let queue_id = match terms.request.queue_id {
                Some(only) => only,
                None if self.habits.has_priorities => queue_count - 1 - step,
                None => self.take_turn(queue_count),
            };
            let is_blocked = terms.is_fifo && self.ledger.first_of(queue_id).is_some();
            if !is_blocked {
                self.gather_from_queue(terms, gathered, queue_id, room)?;
            }
        }
        Ok(())
    }

    fn take_turn(&mut self, queue_count: u32) -> u32 {
        let queue_id = self.habits.queue_turn % queue_count;
        self.habits.queue_turn = queue_id + 1;
        queue_id
    }

    fn gather_from_queue(&self, terms: &Terms<'_>, gathered: &mut Gathered, queue_id: u32, room: usize) -> Result<()> {
        let store = &self.pop.store;
        let start = self.next_offset(queue_id)?;
        let options = GetOptions::default()
            .max_count(room)
            .max_bytes(gathered.max_bytes - gathered.bytes);
        let options = terms.request.filter.restrict(options);
        let mut cursor = QueueCursor::new(self.topic, queue_id, start);
        let end = match cursor.peek_within(store, &options, MAX_SCAN_COUNT)? {
            Some(batch) => {
                for record in &batch {
                    self.gather(terms, gathered, record.into(), never_received(&record));
                }
                cursor.next = batch.next_offset();
                gathered.change_of(queue_id).next = Some(cursor.next);
                if terms.is_fifo {
                    return Ok(());
                }
                batch.queue_range().end
            }
            None => {
                let kept = store.queue_range(self.topic, queue_id)?;
                // Moving past what has expired or was deleted is left for later, so that an idle group writes nothing.
                if cursor.next > start.max(kept.start) {
                    gathered.change_of(queue_id).next = Some(cursor.next);
                }
                kept.end
            }
        };
        gathered.has_more |= cursor.next < end;
        // A get from beyond the end would not wait.
        let offset = cursor.next.min(end);
        gathered.queue_ends.push(QueueEnd { queue_id, offset });
        Ok(())
    }

    /// Adds a message to the receive, with the lease that follows the one in `in_flight`.
    fn gather(&self, terms: &Terms<'_>, gathered: &mut Gathered, message: OwnedRecord, in_flight: InFlight) {
        let queue_id = in_flight.queue_id;
        let lease = Lease {
            attempt: in_flight.lease.attempt + 1,
            received_at: terms.now,
            hidden_at: terms.now,
            visible_at: terms.visible_at,
            ..in_flight.lease
        };
        gathered.bytes += lease.size as usize;
        gathered.change_of(queue_id).leased.push(lease);
        let handle = ReceiptHandle::new(self.group, self.topic, queue_id, &lease);
        gathered.deliveries.push(Delivery::new(message, handle));
    }
}

/// A message's place, as a lease that has had no attempt.
fn never_received(record: &Record<'_>) -> InFlight {
    InFlight {
        queue_id: record.queue_id(),
        lease: Lease {
            offset: record.queue_offset(),
            log_offset: record.log_offset(),
            size: record.as_bytes().len() as u32,
            ..Lease::default()
        },
    }
}
