//! Messages that a consumer could not handle: they come again later, and in the end go to the dead-letter topic.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::acl::{Action, Caller};
use super::admission::Admission;
use super::counts::Counts;
use super::envelope::Envelope;
use super::error::{BrokerError, Result};
use super::event_log::EventLog;
use super::groups::Groups;
use super::leadership::Leadership;
use super::locks::QueueLocks;
use super::names::{self, DELAY_LEVEL, ORIGIN_MESSAGE_ID, RETRY_PREFIX, RETRY_TOPIC, UNIQUE_KEY};
use super::records::message_at;
use super::scheduled::Delays;
use super::settings::{CurrentSettings, WRITE};
use super::topics::Topics;
use crate::{PutStatus, Record, Store, Write};

/// The first retry waits for this delay level, which is 10 seconds by default. Each further retry takes the next level.
const FIRST_RETRY_LEVEL: i32 = 3;

/// The delay level for a message that has been retried `retry_count` times before.
pub(super) fn backoff_level(retry_count: i32) -> i32 {
    retry_count.saturating_add(FIRST_RETRY_LEVEL)
}

/// A copy of `record` for queue 0 of a retry topic or a dead-letter topic, which says where it first came from
/// if its properties have room for that.
pub(super) fn copy_for<'a>(topic: String, record: &Record<'a>, reconsume_times: i32) -> Envelope<'a> {
    let mut envelope = Envelope::copy_of(record);
    envelope.topic = topic.into();
    envelope.queue_id = 0;
    envelope.reconsume_times = reconsume_times;
    envelope.remove_delay();
    if !envelope.has_room_for_bookkeeping() {
        return envelope;
    }
    if envelope.get(RETRY_TOPIC).is_none() {
        envelope.push(RETRY_TOPIC, record.topic());
    }
    if envelope.get(ORIGIN_MESSAGE_ID).is_none() {
        envelope.push(ORIGIN_MESSAGE_ID, record.message_id().to_string());
    }
    envelope
}

pub struct SendBack<'a> {
    pub group: &'a str,
    pub log_offset: u64,
    pub next_step: NextStep,
    /// How many retries the consumer allows, in place of its group's setting.
    pub max_retries: Option<i32>,
}

/// What a consumer wants done with a message that it has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NextStep {
    RetryWithBackoff,
    RetryAtLevel(i32),
    DeadLetter,
}

pub struct Retries {
    pub(super) store: Store,
    pub(super) settings: Arc<CurrentSettings>,
    pub(super) leadership: Arc<Leadership>,
    pub(super) admission: Arc<Admission>,
    pub(super) topics: Arc<Topics>,
    pub(super) groups: Arc<Groups>,
    pub(super) locks: Arc<QueueLocks>,
    pub(super) delays: Arc<Delays>,
    pub(super) counts: Arc<Counts>,
    pub(super) events: Arc<EventLog>,
}

impl Retries {
    /// Stores a copy of a message that a pull consumer has failed. The call may wait for the disk, and the future that
    /// it returns waits for the copy's acknowledgement, after which the consumer moves on.
    pub fn send_back(
        &self,
        caller: &Caller,
        request: &SendBack<'_>,
    ) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        caller.authorize(Action::JoinGroup { group: request.group })?;
        self.leadership.require_master()?;
        caller.require_broker_permission(self.settings.get().permission, WRITE)?;
        let max_retries = self.max_retries(request.group, request.max_retries)?;
        let found = message_at(&self.store, request.log_offset)?;
        let record = found.record();
        caller.authorize(Action::consume_record(request.group, &record))?;
        let retry_count = record.reconsume_times().max(0);
        let delay_level = match request.next_step {
            _ if retry_count >= max_retries => None,
            NextStep::DeadLetter => None,
            NextStep::RetryAtLevel(level) => Some(level),
            NextStep::RetryWithBackoff => Some(backoff_level(retry_count)),
        };
        let topic = match delay_level {
            Some(_) => names::retry_topic(request.group),
            None => names::dead_letter_topic(request.group),
        };
        let mut copy = copy_for(topic.clone(), &record, retry_count.saturating_add(1));
        if let Some(level) = delay_level {
            copy.set(DELAY_LEVEL, level.to_string());
            self.delays.divert_if_delayed(&mut copy)?;
            self.admission.admit(std::slice::from_ref(&copy))?;
        }

        let is_new_topic = self.topics.find(&topic)?.is_none();
        let mut write = Write::new();
        write.put(copy.message());
        if is_new_topic {
            write.create_topic(&topic, 1);
        }
        let written = self.store.write_async(&write);
        let topics = self.topics.clone();
        let counts = self.counts.clone();
        let first_topic = record.property(RETRY_TOPIC).unwrap_or(record.topic());
        let group_meters = counts.by_topic.of_group(first_topic, request.group);
        if delay_level.is_none() {
            self.events
                .dead_letter(request.group, first_topic, &names::shown_id(&record));
        }
        Ok(async move {
            let receipt = written.await?;
            if is_new_topic {
                topics.announce_change();
            }
            if let Some(meters) = group_meters {
                meters.sent_back.add_one();
            }
            if delay_level.is_none() {
                counts.dead_letters.fetch_add(1, Relaxed);
            }
            match receipt.status {
                PutStatus::Acknowledged => Ok(()),
                _ => Err(BrokerError::NotConfirmed),
            }
        })
    }

    /// Addresses a message that a client itself sends to a retry topic to the dead-letter topic instead, if it has had
    /// its retries, and returns whether it did. A consumer that keeps order has done its retries in place.
    #[inline]
    pub(super) fn bury_if_exhausted(&self, envelope: &mut Envelope<'_>, max_retries: Option<i32>) -> Result<bool> {
        let Some(group) = envelope.topic.strip_prefix(RETRY_PREFIX) else {
            return Ok(false);
        };
        let is_exhausted =
            envelope.reconsume_times > self.max_retries(group, max_retries)? || self.locks.has_any(group);
        if is_exhausted {
            let topic = envelope.get(RETRY_TOPIC).unwrap_or_default();
            self.events
                .dead_letter(group, topic, &envelope.get(UNIQUE_KEY).unwrap_or_default());
            envelope.topic = names::dead_letter_topic(group).into();
            envelope.remove_delay();
        }
        Ok(is_exhausted)
    }

    fn max_retries(&self, group: &str, asked: Option<i32>) -> Result<i32> {
        let settings = self.groups.admit(group)?;
        // Some clients send -1 to ask for the group's setting.
        Ok(asked.filter(|asked| *asked >= 0).unwrap_or(settings.max_retries))
    }
}
