//! The calls that the embedding application makes with no socket. They only translate to the core's, and wait.

mod options;

use std::time::{Duration, Instant};

pub use options::{ReceiveOptions, SendOptions};

use super::Broker;
use super::core::acl::Caller;
use super::core::admin::{OffsetReset, ResetTarget};
use super::core::envelope::Envelope;
use super::core::error::{BrokerError, Result};
use super::core::names::{MESSAGE_GROUP, TIMER_DELAY_MS, TIMER_DELIVER_MS};
use super::core::pop::{Delivery, Idle, ReceiptHandle, ReceiveRequest, Received, Settlement};
use super::core::produce::{QueueChoice, SendRequest};
use super::core::settings::millis;
use crate::{Error, Message, PutReceipt};
use options::Schedule;

/// A waiting receive looks this often whether an invisible time is over. A new message wakes it at once.
const EXPIRY_CHECK_PERIOD: Duration = Duration::from_millis(50);
/// Each look reads every queue, so the period is stretched for every so many queues, up to [`MAX_SLOWDOWN`] times.
const QUEUES_PER_PERIOD: usize = 32;
const MAX_SLOWDOWN: usize = 20;

impl Broker {
    /// Sends a message as a producer would, and waits for its acknowledgement as [`Store::put`](crate::Store::put) does.
    ///
    /// A topic's first message creates it. Unless the message names a queue or `options` a message group, the topic's
    /// queues take turns. The receipt of a delayed message is about the place where it waits, and so is an
    /// [expected offset](Message::expect_offset). Only `options` can delay a message: a property such as `DELAY` does not.
    ///
    /// # Errors
    /// [`BrokerError::NotMaster`], [`BrokerError::InvalidName`], [`BrokerError::UnknownTopic`],
    /// [`BrokerError::UnknownQueue`], [`BrokerError::Denied`], [`BrokerError::Busy`],
    /// [`BrokerError::InvalidMessage`] for too long a delay, [`BrokerError::NoRoom`], [`BrokerError::Stopped`], or
    /// whatever the put fails with.
    pub fn send(&self, message: &Message<'_>, options: &SendOptions) -> Result<PutReceipt> {
        let mut envelope = Envelope::new(message.clone());
        match options.schedule {
            Some(Schedule::After(delay)) => envelope.push(TIMER_DELAY_MS, millis(delay).to_string()),
            Some(Schedule::At { unix_ms }) => envelope.push(TIMER_DELIVER_MS, unix_ms.to_string()),
            None => {}
        }
        if let Some(name) = &options.message_group {
            envelope.push(MESSAGE_GROUP, name.as_str());
        }
        let queue = match (message.chosen_queue(), &options.message_group) {
            (Some(queue_id), _) => QueueChoice::Given(queue_id),
            (None, Some(name)) => QueueChoice::of_message_group(name),
            (None, None) => QueueChoice::InTurn,
        };
        let mut messages = [envelope];
        let request = SendRequest {
            waits: message.waits(),
            ..SendRequest::new(&mut messages, queue)
        };
        let sending = self.explained(self.0.core.producers.send(&Caller::APPLICATION, request))?;
        let sent = self.explained(pollster::block_on(sending.outcome()))?;
        Ok(sent.receipts[0])
    }

    /// Receives messages of `topic` as one of the workers of `group`. Any number of workers can share a topic,
    /// whatever its number of queues. A new group starts at the oldest message that is kept.
    ///
    /// Each message is invisible to the group for a time. Unless it is [acknowledged](Broker::ack) by then, it is
    /// delivered again, and after the group's [last retry](crate::GroupOptions::max_retries) it goes to the topic
    /// `%DLQ%group`. What is in flight survives the same kills and failovers as an acknowledged send.
    ///
    /// The result is empty if there is no message within the [wait](ReceiveOptions::wait).
    ///
    /// # Errors
    /// [`BrokerError::NotMaster`], [`BrokerError::UnknownTopic`], [`BrokerError::UnknownGroup`],
    /// [`BrokerError::Denied`], [`BrokerError::InvalidRequest`], [`BrokerError::Stopped`], or an error of the store,
    /// which records each receive.
    pub fn receive(&self, group: &str, topic: &str, options: &ReceiveOptions) -> Result<Vec<Delivery>> {
        let request = ReceiveRequest {
            filter: options.tags.clone().into(),
            ..ReceiveRequest::new(group, topic, options.max_count, options.invisible_for)
        };
        let received = if options.wait.is_zero() {
            self.0.core.pop.receive(&Caller::APPLICATION, &request)
        } else {
            self.receive_within(&request, options.wait)
        };
        Ok(self.explained(received)?.deliveries)
    }

    fn receive_within(&self, request: &ReceiveRequest, max_wait: Duration) -> Result<Received> {
        let started = Instant::now();
        let time_left = || max_wait.saturating_sub(started.elapsed());
        let mut received = self.receive_unless_catching_up(request)?;
        if !received.deliveries.is_empty() {
            return Ok(received);
        }
        let turn = self.0.watchers.of(request);
        let Some(_watching) = turn.try_lock_for(time_left()) else {
            return self.0.core.pop.receive(&Caller::APPLICATION, request);
        };
        while !time_left().is_zero() {
            received = self.receive_unless_catching_up(request)?;
            if !received.deliveries.is_empty() {
                return Ok(received);
            }
            let queue_count = received.idle.as_ref().map_or(0, Idle::watched_queue_count);
            let slowdown = (queue_count / QUEUES_PER_PERIOD).clamp(1, MAX_SLOWDOWN);
            let pause = time_left().min(EXPIRY_CHECK_PERIOD * slowdown as u32);
            match received.idle.as_mut().filter(|_| queue_count > 0) {
                Some(idle) => pollster::block_on(self.0.core.pop.news(&request.topic, idle, pause)),
                None => std::thread::sleep(pause),
            }
        }
        self.0.core.pop.receive(&Caller::APPLICATION, request)
    }

    /// A master that has just started has nothing to give until its replicas have confirmed its log.
    fn receive_unless_catching_up(&self, request: &ReceiveRequest) -> Result<Received> {
        if self.0.supervisor.is_stopping() {
            return Err(BrokerError::Stopped);
        }
        match self.0.core.pop.receive(&Caller::APPLICATION, request) {
            Err(BrokerError::Store(Error::CatchingUp)) => Ok(Received::default()),
            received => received,
        }
    }

    /// Acknowledges a message, so that its group never gets it again. This waits as a send does, and can be repeated.
    /// It still counts after the invisible time, as long as no worker has received the message again.
    ///
    /// # Errors
    /// [`BrokerError::StaleHandle`] if the message has been received again, or will be, as after a reset;
    /// [`BrokerError::NotConfirmed`]; [`BrokerError::NotMaster`]; [`BrokerError::Stopped`]; or an error of the store.
    pub fn ack(&self, handle: impl AsRef<ReceiptHandle>) -> Result<()> {
        self.settle(handle.as_ref(), Settlement::Acknowledge)
    }

    /// Returns a message that could not be handled. It comes again after a backoff, which is the store's third
    /// [delay level](crate::Config::delay_levels), 10 seconds by default, and the next level for each further attempt.
    /// After the group's last retry it becomes a dead letter at once.
    ///
    /// # Errors
    /// As for [`Broker::change_invisible_time`].
    pub fn retry(&self, handle: impl AsRef<ReceiptHandle>) -> Result<()> {
        self.settle(handle.as_ref(), Settlement::Retry)
    }

    /// Keeps a message invisible for this long from now: to have more time for it, to return it with a backoff of
    /// one's own, or with zero to return it at once. The handle stays valid until the message is received again.
    ///
    /// # Errors
    /// [`BrokerError::StaleHandle`] if the message has been received again, or is no longer in flight;
    /// [`BrokerError::InvalidRequest`] for more than 12 hours; and otherwise as for [`Broker::ack`].
    pub fn change_invisible_time(&self, handle: impl AsRef<ReceiptHandle>, invisible_for: Duration) -> Result<()> {
        self.settle(handle.as_ref(), Settlement::ChangeInvisibleTime(invisible_for))
    }

    /// Moves a message to the topic `%DLQ%group` without further retries.
    ///
    /// # Errors
    /// As for [`Broker::change_invisible_time`].
    pub fn dead_letter(&self, handle: impl AsRef<ReceiptHandle>) -> Result<()> {
        self.settle(handle.as_ref(), Settlement::DeadLetter)
    }

    fn settle(&self, handle: &ReceiptHandle, settlement: Settlement) -> Result<()> {
        self.explained(self.0.core.pop.settle(&Caller::APPLICATION, handle, settlement))
    }

    /// Deletes a topic with its messages, including those that are scheduled, in open transactions or in flight.
    /// Unlike [`Store::delete_topic`](crate::Store::delete_topic), this cannot cross a delivery to the topic.
    ///
    /// # Errors
    /// [`BrokerError::NotMaster`], [`BrokerError::Denied`] for one of the broker's own topics,
    /// [`BrokerError::Stopped`], or an error of the store. A topic that does not exist is no error.
    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        self.explained(self.0.core.leadership.require_master())?;
        self.explained(self.0.core.admin.delete_topic(&Caller::APPLICATION, topic))
    }

    /// Deletes a group with its offsets and with what it has in flight, even while its workers receive.
    ///
    /// # Errors
    /// As for [`Broker::delete_topic`].
    pub fn delete_group(&self, group: &str) -> Result<()> {
        self.explained(self.0.core.leadership.require_master())?;
        self.explained(self.0.core.admin.delete_group(&Caller::APPLICATION, group))
    }

    /// Moves a group, in each queue of `topic`, to the first message stored at or after a time in Unix milliseconds,
    /// even while its workers receive. `i64::MIN` is the start and `i64::MAX` the end. What is in flight is forgotten.
    ///
    /// # Errors
    /// [`BrokerError::UnknownTopic`], [`BrokerError::UnknownGroup`], and otherwise as for [`Broker::delete_topic`].
    pub fn reset_offsets(&self, group: &str, topic: &str, unix_ms: i64) -> Result<()> {
        let reset = OffsetReset {
            group,
            topic,
            queue_id: None,
            target: ResetTarget::Time {
                unix_ms,
                may_skip_ahead: true,
            },
        };
        self.explained(self.0.core.admin.reset_offsets(&Caller::APPLICATION, &reset))?;
        Ok(())
    }

    /// Replaces the errors that only follow from a stop with what caused that stop.
    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            BrokerError::Stopped | BrokerError::Store(Error::Closed) if self.0.supervisor.is_stopping() => {
                self.0.supervisor.failure().unwrap_or(BrokerError::Stopped)
            }
            error => error,
        })
    }
}
