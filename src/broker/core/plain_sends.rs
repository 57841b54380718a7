//! Placing several sends in the log at once, which shares the cost of a put among them.
//!
//! A send is *plain* if the broker only has to store it: one message that waits for nothing, for a given queue of an
//! existing topic that is neither deduplicated nor a group's. [`Producers::send`] would store the same record.

use std::sync::Arc;

use super::acl::{Action, Caller};
use super::names::{DELAY_LEVEL, IS_TRANSACTION, PRIORITY, TIMER_DELAY_MS, TIMER_DELAY_SEC, TIMER_DELIVER_MS};
use super::produce::{Producers, Sending};
use crate::{Message, Transaction};

pub struct PlainSends<'p, 'a> {
    producers: &'p Arc<Producers>,
    caller: &'p Caller,
    messages: Vec<Message<'a>>,
    /// The topic of the last message.
    last_topic: Option<PlainTopic<'a>>,
}

#[derive(Clone, Copy)]
struct PlainTopic<'a> {
    name: &'a str,
    queue_count: u32,
}

impl<'p, 'a> PlainSends<'p, 'a> {
    /// An empty list with room for `capacity` sends.
    pub fn new(producers: &'p Arc<Producers>, caller: &'p Caller, capacity: usize) -> Self {
        Self {
            producers,
            caller,
            messages: Vec::with_capacity(capacity),
            last_topic: None,
        }
    }

    /// Whether a plain send may have a property of this name.
    #[inline]
    pub fn allow_property(name: &str) -> bool {
        !matches!(
            name,
            DELAY_LEVEL | TIMER_DELAY_SEC | TIMER_DELAY_MS | TIMER_DELIVER_MS | IS_TRANSACTION | PRIORITY
        )
    }

    /// Adds the send of `message`, whose properties are allowed. Returns false if that send is not plain.
    #[inline]
    pub fn add(&mut self, message: Message<'a>) -> bool {
        let name = message.topic_name();
        if self.last_topic.is_none_or(|topic| topic.name != name) {
            self.last_topic = self.find_plain_topic(name);
        }
        let (Some(topic), Some(queue_id)) = (self.last_topic, message.chosen_queue()) else {
            return false;
        };
        if queue_id >= topic.queue_count {
            return false;
        }
        self.messages.push(message.transaction(Transaction::None));
        true
    }

    fn find_plain_topic(&self, name: &'a str) -> Option<PlainTopic<'a>> {
        let action = Action::Send { topic: name };
        // A send that lacks the right is served alone, and only then is its refusal logged.
        if !self.caller.may(action) {
            return None;
        }
        self.caller.authorize(action).ok()?;
        let topic = self.producers.topics.find(name).ok()??;
        self.producers.check_writable(self.caller, name, topic).ok()?;
        let is_plain = !name.starts_with('%') && !topic.is_deduplicated;
        is_plain.then_some(PlainTopic {
            name,
            queue_count: topic.all_queues(),
        })
    }

    /// Places the messages, and never blocks. Returns `None` if they are refused together, which one of them may have
    /// caused. None is then stored, and each must be sent alone to get its own answer.
    pub fn send(self) -> Option<Sending> {
        self.producers.send_plain(&self.messages).ok()
    }
}
