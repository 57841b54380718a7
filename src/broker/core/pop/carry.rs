//! Carrying messages in flight forward.
//!
//! The copy goes to the topic that RocketMQ uses for the group's POP retries, so that no other group sees it. The lease
//! keeps its place in its queue and only points to the copy, so handles, attempts and the order of a FIFO group hold.

use std::collections::{BTreeMap, HashMap};

use super::lease::{InFlight, QueueChange};
use super::session::Session;
use crate::broker::core::envelope::Envelope;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::names::{self, DEAD_LETTER_PREFIX, FIRST_POP_TIME, RETRY_TOPIC};
use crate::broker::core::records::READ_COUNT;
use crate::broker::core::retry::copy_for;
use crate::{Error, Message, OwnedRecord, Record};

/// A lease, and the message of which it gets a new copy.
pub struct Carried {
    pub in_flight: InFlight,
    pub message: OwnedRecord,
}

impl Session<'_> {
    /// Deals with one batch of the messages in flight below the log offset `horizon`, and returns how many that were.
    pub fn carry(&mut self, horizon: u64) -> Result<usize> {
        self.forget_moved_queues()?;
        let max_count = READ_COUNT.min(self.pop.max_leases_in_entry());
        let old: Vec<InFlight> = self.ledger.below(horizon).take(max_count).collect();
        let mut last_visible_at = HashMap::new();
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut count = 0;
        for in_flight in old {
            bytes += in_flight.lease.size as usize;
            if bytes > self.pop.own_writes.max_batch_bytes() / 2 && count > 0 {
                break;
            }
            count += 1;
            match self.read(in_flight)? {
                None => self.finish(in_flight)?,
                // A lease may name the end of an expired file, when its fresh copy has gone into the next one.
                Some(message)
                    if message.record().log_offset() < horizon
                        && self.is_abandoned(in_flight, &message, &mut last_visible_at) =>
                {
                    self.bury(in_flight)?
                }
                Some(message) => batch.push(Carried { in_flight, message }),
            }
        }
        match self.write_copies(&batch) {
            Err(BrokerError::Store(Error::DiskFull { .. })) if batch.len() > 1 => self.write_copies(&batch[..1])?,
            result => result?,
        }
        Ok(count)
    }

    /// Whether the message has been carried before, and no worker has come for its queue in all the time since.
    /// It would have expired by now if it had never been received, and must not be carried for ever.
    fn is_abandoned(
        &self,
        in_flight: InFlight,
        message: &OwnedRecord,
        last_visible_at: &mut HashMap<u32, i64>,
    ) -> bool {
        let carried_at = message.record().store_timestamp();
        let queue_id = in_flight.queue_id;
        let of_queue = || self.ledger.last_visible_at(queue_id);
        // A copy from before a step back of the clock seems younger than every lease, and is carried once more.
        in_flight.lease.copy.is_some()
            && carried_at <= self.pop.clock.now_ms()
            && self.habits.received_at <= carried_at
            && in_flight.lease.visible_at <= carried_at
            && *last_visible_at.entry(queue_id).or_insert_with(of_queue) <= carried_at
    }

    pub fn write_copies(&mut self, batch: &[Carried]) -> Result<()> {
        self.write_copies_with(batch, None)
    }

    /// The leases must name their copies' offsets, so the write holds only if no one else has put to that queue.
    pub fn write_copies_with(&mut self, batch: &[Carried], note: Option<&Message<'_>>) -> Result<()> {
        let topic = names::pop_retry_topic(self.group, self.topic);
        let mut first_offset = self.pop.store.queue_range(&topic, 0)?.end;
        loop {
            match self.write_copies_at(&topic, first_offset, batch, note) {
                Err(BrokerError::Store(Error::QueueEndMismatch { actual, .. })) => first_offset = actual,
                result => return result,
            }
        }
    }

    fn copy_of<'a>(&self, record: &Record<'a>, retry_topic: &str) -> Envelope<'a> {
        let mut copy = copy_for(retry_topic.to_owned(), record, record.reconsume_times());
        let is_resent = record.topic().starts_with(DEAD_LETTER_PREFIX) && record.topic() != self.topic;
        if is_resent || record.property(FIRST_POP_TIME).is_some() {
            // The lease of a resent dead letter, or of a retry that was adopted from RocketMQ, has its count.
            // The copy must not be adopted too.
            copy.reconsume_times = 0;
            copy.remove(&[FIRST_POP_TIME]);
            copy.set(RETRY_TOPIC, self.topic.to_owned());
        }
        copy
    }

    fn write_copies_at(
        &mut self,
        topic: &str,
        first_offset: u64,
        batch: &[Carried],
        note: Option<&Message<'_>>,
    ) -> Result<()> {
        // The copies will lie at or beyond the log's present end.
        let log_offset = self.pop.store.status().written;
        let mut copies: Vec<Envelope<'_>> = Vec::new();
        let mut changes: BTreeMap<u32, QueueChange> = BTreeMap::new();
        for (offset, carried) in (first_offset..).zip(batch) {
            let record = carried.message.record();
            copies.push(self.copy_of(&record, topic));
            let InFlight { queue_id, mut lease } = carried.in_flight;
            lease.copy = Some(offset);
            lease.log_offset = log_offset;
            let change = changes.entry(queue_id).or_insert_with(|| QueueChange::of(queue_id));
            change.leased.push(lease);
            change.next = Some(self.next_offset(queue_id)?);
        }
        let numbered = (first_offset..).zip(&copies);
        let messages: Vec<Message<'_>> = numbered
            .map(|(offset, copy)| copy.message().expect_offset(offset))
            .chain(note.cloned())
            .collect();
        self.change_with(&Vec::from_iter(changes.into_values()), &messages)
    }
}
