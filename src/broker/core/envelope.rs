//! A message on its way into the store, whose topic, queue and properties the broker may still change.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::names::{
    DELAY_LEVEL, REAL_QUEUE, REAL_TOPIC, TIMER_DELAY_MS, TIMER_DELAY_SEC, TIMER_DELIVER_MS, TIMER_IS_EXACT,
    TIMER_OUT_MS,
};
use crate::cli_support::{MAX_PROPERTIES_LEN, properties_len};
use crate::{Message, Record, Transaction};

/// The broker adds up to this many bytes of properties when it copies a message.
pub const BOOKKEEPING_LEN: usize = 512;

#[derive(Clone)]
pub struct Envelope<'a> {
    pub topic: Cow<'a, str>,
    pub queue_id: u32,
    pub reconsume_times: i32,
    pub dedup_id: Option<Cow<'a, str>>,
    /// The body, the flags and all else that the broker passes on without looking at it.
    content: Message<'a>,
    properties: SmallVec<[(&'a str, Cow<'a, str>); 8]>,
}

impl<'a> Envelope<'a> {
    /// An envelope for queue 0 of the topic of `content`. The broker does not interpret the properties of `content`.
    #[inline]
    pub fn new(content: Message<'a>) -> Self {
        Self {
            topic: content.topic_name().into(),
            queue_id: 0,
            reconsume_times: 0,
            dedup_id: content.deduplication_id().map(Cow::Borrowed),
            content,
            properties: SmallVec::new(),
        }
    }

    /// A copy of a stored message.
    pub fn copy_of(record: &Record<'a>) -> Self {
        let content = Message::new(record.topic(), record.body())
            .flag(record.flag())
            .sys_flag(record.sys_flag())
            .born_timestamp(record.born_timestamp())
            .born_host(record.born_host())
            .store_host(record.store_host());
        let mut envelope = Self::new(content);
        envelope.queue_id = record.queue_id();
        envelope.reconsume_times = record.reconsume_times();
        for (name, value) in record.properties() {
            envelope.push(name, value);
        }
        envelope
    }

    /// A copy of a message that was diverted, addressed to where it was first sent; `None` if it does not say where.
    pub fn released_from(record: &Record<'a>) -> Option<Self> {
        let mut envelope = Self::copy_of(record);
        envelope.topic = record.property(REAL_TOPIC)?.into();
        envelope.queue_id = record.property(REAL_QUEUE)?.parse().ok()?;
        envelope.remove(&[REAL_TOPIC, REAL_QUEUE]);
        Some(envelope)
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.properties.iter().rfind(|(other, _)| *other == name)?;
        Some(value)
    }

    /// Adds a property without looking for an earlier one of that name. The last one counts.
    #[inline]
    pub fn push(&mut self, name: &'a str, value: impl Into<Cow<'a, str>>) {
        self.properties.push((name, value.into()));
    }

    pub fn set(&mut self, name: &'a str, value: impl Into<Cow<'a, str>>) {
        self.remove(&[name]);
        self.push(name, value);
    }

    #[inline]
    pub fn remove(&mut self, names: &[&str]) {
        self.properties.retain(|(name, _)| !names.contains(name));
    }

    /// Whether the properties leave room for those that the broker adds when it copies the message.
    pub fn has_room_for_bookkeeping(&self) -> bool {
        properties_len(&self.message()) + BOOKKEEPING_LEN <= MAX_PROPERTIES_LEN
    }

    /// Removes the properties that ask for a delay.
    pub fn remove_delay(&mut self) {
        self.remove(&[
            DELAY_LEVEL,
            TIMER_DELAY_SEC,
            TIMER_DELAY_MS,
            TIMER_DELIVER_MS,
            TIMER_OUT_MS,
            TIMER_IS_EXACT,
        ]);
    }

    /// Addresses the message to a queue in which it waits, and notes where it was meant to go.
    pub fn divert(&mut self, topic: &'static str, queue_id: u32) {
        let real_topic = std::mem::replace(&mut self.topic, topic.into());
        let real_queue = std::mem::replace(&mut self.queue_id, queue_id);
        self.set(REAL_TOPIC, real_topic);
        self.set(REAL_QUEUE, real_queue.to_string());
    }

    /// The message to put. Its transaction bits are cleared, since a prepared record would go into no queue.
    #[inline]
    pub fn message(&self) -> Message<'_> {
        let content: Message<'_> = self.content.clone();
        let mut message = content
            .topic(&self.topic)
            .queue(self.queue_id)
            .reconsume_times(self.reconsume_times)
            .transaction(Transaction::None);
        for (name, value) in &self.properties {
            message = message.property(name, value);
        }
        match &self.dedup_id {
            Some(id) => message.dedup_id(id),
            None => message,
        }
    }
}
