//! What an operator sees of a group's messages in flight, and the resending of its dead letters.

use super::Pop;
use super::carry::Carried;
use super::lease::InFlight;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::leadership::Term;
use crate::broker::core::resets::GroupQueue;
use crate::{Message, Record};

/// The state of one message in flight.
#[derive(Clone, Copy)]
pub struct Attempt {
    /// How often the message has been received.
    pub count: u32,
    /// When it can be received again, in Unix milliseconds.
    pub visible_at: i64,
}

/// What a group has done with a message of a queue from which it receives.
pub enum Fate {
    InFlight(Attempt),
    Settled,
}

impl Pop {
    /// `None` if the group has nothing in flight in the queue, or has yet to receive the message at `offset`.
    pub fn fate_of(&self, queue: GroupQueue<'_>, offset: u64) -> Option<Fate> {
        let fate = self.in_session(queue.group, queue.topic, |session| {
            let is_passed = session.ledger.next_offset(queue.queue_id) > Some(offset);
            Ok(match session.ledger.lease(queue.queue_id, offset) {
                Some(lease) => Some(Fate::InFlight(Attempt {
                    count: lease.attempt,
                    visible_at: lease.visible_at,
                })),
                None => is_passed.then_some(Fate::Settled),
            })
        });
        fate.ok().flatten()
    }

    /// Puts a copy of a dead letter in flight, visible at once, in one write with `note`.
    pub(in crate::broker::core) fn resend(
        &self,
        term: &Term<'_>,
        group: &str,
        topic: &str,
        letter: &Record<'_>,
        note: &Message<'_>,
    ) -> Result<()> {
        if self.reserve.room_for_leases().count == 0 {
            return Err(BrokerError::busy("too many messages are in flight"));
        }
        self.in_session_of(term, group, topic, |session| {
            session.forget_moved_queues()?;
            let Some((queue_id, offset)) = session.free_offset()? else {
                return Err(BrokerError::invalid_request(format!(
                    "group {group:?} has been reset in topic {topic:?}, or that has been deleted; \
                     let the group consume it again first"
                )));
            };
            let mut lease = session.visible_lease(offset, letter, 0);
            // A group without order gets first what has been visible longest.
            lease.visible_at = lease.visible_at.min(letter.store_timestamp());
            let carried = Carried {
                in_flight: InFlight { queue_id, lease },
                message: (*letter).into(),
            };
            session.write_copies_with(&[carried], Some(note))
        })
    }
}
