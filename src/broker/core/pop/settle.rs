//! What workers do with the messages that they have received.

use std::collections::BTreeMap;
use std::time::Duration;

use super::handle::ReceiptHandle;
use super::lease::{InFlight, QueueChange};
use super::session::Session;
use super::{Pop, check_invisible_time, max_attempts};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::retry::backoff_level;
use crate::broker::core::settings::millis;

#[derive(Clone, Copy, Debug)]
pub enum Settlement {
    Acknowledge,
    /// The message comes again after a backoff, or becomes a dead letter if it has had all its attempts.
    Retry,
    /// The message stays invisible for this long from now.
    ChangeInvisibleTime(Duration),
    /// Like `ChangeInvisibleTime`, and the delivery does not count as an attempt.
    Suspend(Duration),
    DeadLetter,
}

/// A worker's decision about one message, which the worker has the right to make.
pub struct Decision {
    handle: ReceiptHandle,
    settlement: Settlement,
}

impl Decision {
    pub fn new(caller: &Caller, handle: ReceiptHandle, settlement: Settlement) -> Result<Self> {
        handle.check_names()?;
        let ReceiptHandle { group, topic, .. } = &handle;
        caller.authorize(Action::Receive { group, topic })?;
        if let Settlement::ChangeInvisibleTime(invisible_for) | Settlement::Suspend(invisible_for) = settlement {
            check_invisible_time(invisible_for)?;
        }
        Ok(Self { handle, settlement })
    }

    fn subscription(&self) -> (&str, &str) {
        (&self.handle.group, &self.handle.topic)
    }

    fn is_acknowledgement(&self) -> bool {
        matches!(self.settlement, Settlement::Acknowledge)
    }
}

/// A decision, and the place for its result.
struct Slot<'a> {
    decision: &'a Decision,
    result: &'a mut Result<()>,
}

impl Pop {
    /// Carries out a worker's decision, and waits until that is as safe as an acknowledged send.
    pub fn settle(&self, caller: &Caller, handle: &ReceiptHandle, settlement: Settlement) -> Result<()> {
        let decision = Decision::new(caller, handle.clone(), settlement)?;
        self.record_decisions(&[decision]).remove(0)?;
        self.await_acknowledgement()
    }

    /// Carries out decisions, and returns the result of each. The acknowledgements of one group and topic share a write.
    /// A decision that has succeeded is safe after [`Self::await_acknowledgement`].
    pub fn record_decisions(&self, decisions: &[Decision]) -> Vec<Result<()>> {
        let mut results = vec![self.own_writes.require_enough_in_sync(); decisions.len()];
        let allowed = decisions.iter().zip(&mut results).filter(|(_, result)| result.is_ok());
        let mut slots: Vec<Slot<'_>> = allowed.map(|(decision, result)| Slot { decision, result }).collect();
        slots.sort_by_key(|slot| (slot.decision.subscription(), slot.decision.is_acknowledgement()));

        let share_write = |one: &Slot<'_>, next: &Slot<'_>| {
            one.decision.is_acknowledgement() && one.decision.subscription() == next.decision.subscription()
        };
        let runs = slots.chunk_by_mut(share_write);
        for run in runs.flat_map(|run| run.chunks_mut(self.max_leases_in_entry())) {
            let first = run[0].decision;
            let (group, topic) = first.subscription();
            let recorded = self.in_session(group, topic, |session| {
                if first.is_acknowledgement() {
                    return session.acknowledge(run);
                }
                let in_flight = session.find(&first.handle)?.ok_or(BrokerError::StaleHandle)?;
                session.carry_out(in_flight, first.settlement)
            });
            if recorded.is_err() {
                run.iter_mut().for_each(|slot| *slot.result = recorded.clone());
            }
        }
        results
    }

    fn backoff_after(&self, attempt: u32) -> Duration {
        let retry_count = attempt.saturating_sub(1);
        let backoffs = self.backoffs();
        let delay = backoffs.get(retry_count as usize).or(backoffs.last());
        delay.copied().unwrap_or_default()
    }

    /// How long a message waits for its first retry, its second, and so on. The last holds for all further ones.
    fn backoffs(&self) -> &[Duration] {
        let first = (backoff_level(0) as usize).min(self.delay_levels.len());
        &self.delay_levels[first.saturating_sub(1)..]
    }
}

impl Session<'_> {
    /// The lease that `handle` names, or `None` if its message is not in flight.
    fn find(&mut self, handle: &ReceiptHandle) -> Result<Option<InFlight>> {
        let queue_id = handle.queue_id;
        self.forget_if_moved(queue_id)?;
        match self.ledger.lease(queue_id, handle.offset) {
            Some(lease) if handle.matches(&lease) => Ok(Some(InFlight { queue_id, lease })),
            Some(_) => Err(BrokerError::StaleHandle),
            None => Ok(None),
        }
    }

    fn acknowledge(&mut self, slots: &mut [Slot<'_>]) -> Result<()> {
        let mut changes = BTreeMap::new();
        for slot in slots {
            let handle = &slot.decision.handle;
            let queue_id = handle.queue_id;
            match self.find(handle) {
                Ok(Some(_)) => {
                    let change = changes.entry(queue_id).or_insert_with(|| QueueChange::of(queue_id));
                    change.finished.push(handle.offset);
                }
                // An acknowledgement can be repeated, as after a timeout, unless its message is going to come again.
                Ok(None) if self.next_offset(queue_id).is_ok_and(|next| handle.offset < next) => {}
                Ok(None) => *slot.result = Err(BrokerError::StaleHandle),
                Err(error) => *slot.result = Err(error),
            }
        }
        self.change(&Vec::from_iter(changes.into_values()))
    }

    fn carry_out(&mut self, mut in_flight: InFlight, settlement: Settlement) -> Result<()> {
        let attempt = in_flight.lease.attempt;
        let invisible_for = match settlement {
            Settlement::Acknowledge => return self.finish(in_flight),
            Settlement::DeadLetter => return self.bury(in_flight),
            Settlement::Retry if attempt >= max_attempts(&*self.pop.groups.admit(self.group)?) => {
                return self.bury(in_flight);
            }
            Settlement::Retry => self.pop.backoff_after(attempt),
            Settlement::ChangeInvisibleTime(invisible_for) => invisible_for,
            Settlement::Suspend(invisible_for) => {
                in_flight.lease.attempt = attempt.saturating_sub(1);
                invisible_for
            }
        };
        self.pop.reserve.check_room_for_renewal()?;
        self.hide_for(in_flight, millis(invisible_for))
    }
}
