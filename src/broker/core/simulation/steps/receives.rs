//! POP workers: they receive messages, and then settle them, settle them too late or twice, or abandon them.

use std::time::Duration;

use crate::TagFilter;
use crate::broker::core::error::BrokerError;
use crate::broker::core::names::dead_letter_topic;
use crate::broker::core::pop::{Delivery, ReceiveRequest, Received, Settlement};
use crate::broker::core::settings::millis;
use crate::broker::core::simulation::checks::queues_of;
use crate::broker::core::simulation::model::{
    Delay, Hidden, Lease, MessageId, POP_GROUPS, PopGroup, QueueName, ReaderName, Receipt, TOPICS,
};
use crate::broker::core::simulation::node::{RETENTION, is_refusal, is_unconfirmed};
use crate::broker::core::simulation::trace::Event;
use crate::broker::core::simulation::world::{ADMIN, World, delay_of_level};

/// With log files as small as the simulation's, the broker gives no more messages at once than this.
pub const MAX_RECEIVE_COUNT: usize = 8;

impl World {
    pub(super) fn receive_some(&mut self) {
        let group = self.pick(&POP_GROUPS);
        let topic = self.pick(&TOPICS);
        let max_count = self.random.usize(1..=MAX_RECEIVE_COUNT);
        let invisible_for = self.pick_period();
        for receipt in self.receive(group, topic, max_count, invisible_for) {
            match self.random.u32(0..10) {
                0 => self.trace.count(Event::Abandonment),
                1..6 => self.model.receipts.push(receipt),
                _ => self.settle(&receipt, Settlement::Acknowledge),
            }
        }
        // No review has seen the new leases yet, on the master or on its replica.
        if self.one_in(6) {
            if self.limits.fails_over_after_receives && self.random.bool() {
                // This finds out whether the replica has the settlements above.
                self.check_queues();
                self.fail_over();
            }
            self.clean_master();
        }
    }

    pub fn receive(&mut self, group: PopGroup, topic: &str, max_count: usize, invisible_for: Duration) -> Vec<Receipt> {
        let name = group.name;
        self.log(format_args!(
            "{name} receives {max_count} of {topic} for {invisible_for:?}"
        ));
        let request = ReceiveRequest {
            filter: TagFilter::parse(group.tag.unwrap_or("*")).into(),
            ..ReceiveRequest::new(name, topic, max_count, invisible_for)
        };
        self.check_queues();
        let was_behind = self.is_replica_behind;
        let had_room = self.has_room_for_receives();
        let result = self.core().pop.receive(ADMIN, &request);
        // The receive may have made dead letters, which unblock a FIFO group.
        self.check_queues();
        let Some(Received { deliveries, .. }) = self.unless_refused(result) else {
            return Vec::new();
        };
        assert!(deliveries.len() <= max_count);
        let has_seen_all = !was_behind && !self.is_replica_behind;
        if group.is_fifo && has_seen_all {
            self.check_fifo(group, &deliveries);
        }
        let hidden = Hidden::new(self.now(), millis(invisible_for));
        let accept = |delivery| self.accept(group, delivery, hidden, has_seen_all);
        let receipts: Vec<Receipt> = deliveries.iter().map(accept).collect();
        if receipts.len() < max_count && has_seen_all && had_room && self.has_room_for_receives() {
            self.check_nothing_is_withheld(group, topic);
        }
        receipts
    }

    /// Whether the limits on what may be in flight are too far off to cut a receive short.
    fn has_room_for_receives(&self) -> bool {
        let room = self.core().reserve.room_for_leases();
        let is_ample = room.count >= MAX_RECEIVE_COUNT as u64 && !self.cluster.master().disk.is_filled();
        is_ample || !self.limits.has_faults
    }

    /// While a queue has messages in flight, a FIFO group gets only the oldest of them, and only if none is invisible.
    fn check_fifo(&mut self, group: PopGroup, deliveries: &[Delivery]) {
        for delivery in deliveries {
            self.trace.count(Event::FifoReceive);
            let Some(receiver) = self.model.receivers.get(&reader_of(group, delivery)) else {
                continue;
            };
            let id = MessageId::of(delivery.body());
            let is_first = receiver.leases.first().is_none_or(|first| first.id == id);
            let is_blocked = receiver
                .leases
                .iter()
                .any(|lease| lease.hidden.earliest_end > self.now());
            assert!(is_first && !is_blocked, "{id:?} is out of order: {receiver:?}");
        }
    }

    /// Checks that the group may have this delivery now, and notes its lease.
    fn accept(&mut self, group: PopGroup, delivery: &Delivery, hidden: Hidden, has_seen_all: bool) -> Receipt {
        let now = self.now();
        let forward_ms = self.forward_ms();
        let id = MessageId::of(delivery.body());
        let reader = reader_of(group, delivery);
        let mut lease = Lease {
            id,
            attempt: delivery.attempt(),
            hidden,
            may_be_missing_on_replica: false,
            handle: delivery.handle().clone(),
        };
        self.log(format_args!("  got {id:?} as {}", lease.handle));
        assert!(lease.attempt <= group.max_attempts && id.passes(group.tag));
        let queue = &self.model.queues[&reader.queue];
        let Some((&offset, stored)) = queue.messages.iter().rfind(|(_, stored)| stored.id == id) else {
            panic!("{id:?} has been deleted from {reader:?}");
        };
        let receiver = self.model.receivers.entry(reader.clone()).or_default();
        if let Some(earlier) = receiver.leases.iter_mut().find(|earlier| earlier.id == id) {
            assert!(earlier.hidden.earliest_end <= now, "early at {now}: {earlier:?}");
            assert_eq!(lease.attempt, earlier.attempt + 1);
            lease.may_be_missing_on_replica = earlier.may_be_missing_on_replica;
            *earlier = lease;
            let is_old = forward_ms - stored.stored_at > millis(RETENTION);
            self.trace.count(if is_old {
                Event::RedeliveryAfterRetention
            } else {
                Event::Redelivery
            });
        } else {
            assert!(offset >= receiver.next, "{id:?} is done, but has come again");
            let first = queue.first_kept(receiver.next, group.tag);
            assert!(first.is_none_or(|first| first >= offset), "skipped {first:?}");
            assert_eq!(lease.attempt, 1);
            lease.may_be_missing_on_replica = self.cluster.replica().is_some_and(|replica| {
                let kept = replica.store.queue_range(&reader.queue.topic, reader.queue.queue_id);
                offset < kept.unwrap().start || !has_seen_all
            });
            receiver.next = offset + 1;
            receiver.leases.push(lease);
            self.trace.count(if group.tag.is_some() {
                Event::FilteredReceive
            } else {
                Event::Receive
            });
        }
        Receipt {
            group,
            reader,
            id,
            handle: delivery.handle().clone(),
        }
    }

    /// A receive that had room for more must have left nothing that the group could have.
    fn check_nothing_is_withheld(&mut self, group: PopGroup, topic: &str) {
        let now = self.now();
        for queue in queues_of(topic) {
            let reader = ReaderName {
                group: group.name,
                queue,
            };
            let receiver = self.model.receivers.entry(reader.clone()).or_default();
            if group.is_fifo && receiver.leases.iter().any(|lease| lease.hidden.latest_end > now) {
                continue;
            }
            let visible = receiver.leases.iter().find(|lease| lease.hidden.latest_end <= now);
            assert!(visible.is_none(), "{reader:?} did not get {visible:?} again");
            let queue = self.model.queues.get(&reader.queue);
            let new = queue.and_then(|queue| queue.first_kept(receiver.next, group.tag));
            assert!(new.is_none(), "{reader:?} did not get the message at {new:?}");
        }
    }

    pub(super) fn settle_some(&mut self) {
        let count = self.model.receipts.len();
        if count == 0 {
            return;
        }
        let oldest = if self.one_in(5) { 0 } else { count.saturating_sub(6) };
        let receipt = self.model.receipts.remove(self.random.usize(oldest..count));
        let settlement = match self.random.u32(0..10) {
            0..4 => Settlement::Acknowledge,
            4..7 => Settlement::Retry,
            7..9 => Settlement::ChangeInvisibleTime(self.pick_period()),
            _ => Settlement::DeadLetter,
        };
        self.settle(&receipt, settlement);
        if self.one_in(4) {
            self.model.receipts.push(receipt);
        }
    }

    /// Acknowledges all that is in flight, so that the next review can move the hold past old messages.
    pub(super) fn acknowledge_in_flight(&mut self) {
        let mut receipts = Vec::new();
        for group in POP_GROUPS {
            let receivers = self.model.receivers.iter();
            for (reader, receiver) in receivers.filter(|(reader, _)| reader.group == group.name) {
                receipts.extend(receiver.leases.iter().map(|lease| Receipt {
                    group,
                    reader: reader.clone(),
                    id: lease.id,
                    handle: lease.handle.clone(),
                }));
            }
        }
        for receipt in receipts {
            self.settle(&receipt, Settlement::Acknowledge);
        }
        self.run_upkeep();
    }

    pub fn settle(&mut self, receipt: &Receipt, settlement: Settlement) {
        self.log(format_args!("{settlement:?} {:?} as {}", receipt.id, receipt.handle));
        // A message that is visible may have become a dead letter that the model has yet to see.
        let now = self.now();
        if self.is_replica_behind
            && self
                .leases_of(receipt)
                .iter()
                .any(|lease| lease.hidden.earliest_end <= now)
        {
            return;
        }
        let result = match self.core().pop.settle(ADMIN, &receipt.handle, settlement) {
            Err(error) if is_refusal(&error) => {
                self.unless_refused::<()>(Err(error));
                return;
            }
            Err(error) if self.limits.has_faults && is_unconfirmed(&error) => Ok(()),
            result => result,
        };
        let leases = self.leases_of(receipt);
        match leases.iter().position(|lease| lease.id == receipt.id) {
            Some(index) if leases[index].handle == receipt.handle => {
                result.unwrap();
                self.note_settlement(receipt, index, settlement);
            }
            // After a reset or a deletion the handle is stale instead, since its message may come again.
            None if matches!(settlement, Settlement::Acknowledge) && result.is_ok() => {
                self.trace.count(Event::RepeatedAcknowledgement);
            }
            _ => {
                assert!(matches!(result, Err(BrokerError::StaleHandle)), "{result:?}");
                self.trace.count(Event::StaleHandle);
            }
        }
    }

    fn note_settlement(&mut self, receipt: &Receipt, index: usize, settlement: Settlement) {
        let now = self.now();
        let leases = self.leases_of(receipt);
        let attempt = leases[index].attempt;
        let event = match settlement {
            Settlement::Acknowledge => {
                leases.remove(index);
                Event::Acknowledgement
            }
            Settlement::Suspend(_) => unreachable!("no step suspends a message"),
            Settlement::ChangeInvisibleTime(period) => {
                leases[index].hidden = Hidden::new(now, millis(period));
                Event::InvisibleTimeChange
            }
            Settlement::Retry if attempt < receipt.group.max_attempts => {
                leases[index].hidden = Hidden::new(now, delay_of_level(attempt as usize + 2));
                Event::Retry
            }
            Settlement::Retry | Settlement::DeadLetter => {
                leases.remove(index);
                let queue = QueueName::new(&dead_letter_topic(receipt.group.name), 0);
                self.owe(receipt.id, queue, Delay::None, attempt as i32);
                Event::DeadLetterByWorker
            }
        };
        self.trace.count(event);
    }

    fn leases_of(&mut self, receipt: &Receipt) -> &mut Vec<Lease> {
        &mut self.model.receivers.entry(receipt.reader.clone()).or_default().leases
    }
}

fn reader_of(group: PopGroup, delivery: &Delivery) -> ReaderName {
    // The record may be a carried copy in another queue. A handle's text is its group, topic and queue, and more.
    let handle = delivery.handle().to_string();
    let queue_id = handle.split(':').nth(2).unwrap().parse().unwrap();
    ReaderName {
        group: group.name,
        queue: QueueName::new(delivery.topic(), queue_id),
    }
}
