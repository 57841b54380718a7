//! Taking a timed message back before it is due.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE, Engine};

use super::acl::{Action, Caller};
use super::envelope::Envelope;
use super::error::{BrokerError, Result};
use super::leadership::Leadership;
use super::names::TIMER_DELIVER_MS;
use super::produce::{Producers, QueueChoice, SendRequest};
use super::scheduled::{RECALLED_KEY, Scheduler, due_time, looks_rounded};
use super::topics::Topics;
use crate::{Clock, Message};

const RECALL_TAG: &str = "_RECALL_TAG_";
/// The last word of a handle whose time is round, and yet has not been rounded down as RocketMQ does.
const EXACT: &str = "exact";
const MAX_HANDLE_LEN: usize = 1024;
/// How often a recall is written at most, while timers are being carried forward.
const MAX_WRITES: usize = 8;

/// Names a timed message. Its text is RocketMQ's, so either broker takes the other's.
pub struct RecallHandle {
    pub topic: String,
    pub broker_name: String,
    /// In Unix milliseconds.
    pub due_at: i64,
    pub unique_key: String,
}

impl RecallHandle {
    pub fn encode(&self) -> String {
        // RocketMQ adds a millisecond, since it takes a round time for the step before.
        let time = self.due_at.saturating_add(1);
        let mut words = format!("v1 {} {} {time} {}", self.topic, self.broker_name, self.unique_key);
        if looks_rounded(self.due_at) {
            words = format!("{words} {EXACT}");
        }
        BASE64_URL_SAFE.encode(words)
    }

    fn decode(text: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE
            .decode(text.get(..text.len().min(MAX_HANDLE_LEN))?)
            .ok()?;
        let words: Vec<&str> = str::from_utf8(&bytes).ok()?.split(' ').collect();
        let ["v1", topic, broker_name, time, unique_key, rest @ ..] = words.as_slice() else {
            return None;
        };
        if !matches!(rest, [] | [EXACT]) {
            return None;
        }
        let stated_time = time.parse::<i64>().ok()?.checked_sub(1)?;
        Some(Self {
            topic: (*topic).to_owned(),
            broker_name: (*broker_name).to_owned(),
            due_at: due_time(stated_time, rest == [EXACT]),
            unique_key: (*unique_key).to_owned(),
        })
    }

    /// Decodes a handle, which must be of a message that was sent to `topic`.
    pub fn parse(text: &str, topic: &str) -> Result<Self> {
        let handle = Self::decode(text).ok_or(cannot_recall("the handle is malformed"))?;
        if handle.topic != topic {
            return Err(cannot_recall("the handle is of another topic"));
        }
        Ok(handle)
    }
}

pub fn cannot_recall(reason: &'static str) -> BrokerError {
    BrokerError::CannotRecall { reason }
}

pub struct Recall {
    pub(super) clock: Clock,
    pub(super) leadership: Arc<Leadership>,
    pub(super) topics: Arc<Topics>,
    pub(super) producers: Arc<Producers>,
    pub(super) scheduler: Arc<Scheduler>,
}

impl Recall {
    /// If this succeeds, the message is never delivered. The handle must name this broker. The call waits as a send does.
    pub fn recall(&self, caller: &Caller, handle: &RecallHandle) -> Result<()> {
        caller.authorize(Action::Send { topic: &handle.topic })?;
        self.topics.existing(&handle.topic)?;
        let carry_count = || self.scheduler.timer_carry_count(&self.leadership.enter_term()?);
        // A recall voids only the timers before it in the queue, and a carry that has yet to see it puts a copy behind it.
        for _ in 0..MAX_WRITES {
            let count_before = carry_count()?;
            self.require_not_due(handle, "its time has come")?;
            self.write(caller, handle)?;
            if carry_count()? == count_before {
                return self.require_not_due(handle, "its time has come meanwhile, so it may have been delivered");
            }
        }
        Err(BrokerError::busy("timers are being carried forward"))
    }

    fn require_not_due(&self, handle: &RecallHandle, reason: &'static str) -> Result<()> {
        if handle.due_at <= self.clock.now_ms() {
            return Err(cannot_recall(reason));
        }
        Ok(())
    }

    fn write(&self, caller: &Caller, handle: &RecallHandle) -> Result<()> {
        let mut envelope = Envelope::new(Message::new(&handle.topic, "0").tag(RECALL_TAG));
        envelope.push(RECALLED_KEY, format!("{}+{}", handle.topic, handle.unique_key));
        envelope.push(TIMER_DELIVER_MS, handle.due_at.to_string());
        let mut messages = [envelope];
        let request = SendRequest::new(&mut messages, QueueChoice::Given(0));
        let sending = match self.producers.send(caller, request) {
            Err(BrokerError::InvalidMessage { .. }) => {
                return Err(cannot_recall("no message can wait as its handle says"));
            }
            sending => sending?,
        };
        pollster::block_on(sending.outcome())?.require_confirmed()
    }
}
