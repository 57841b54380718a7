//! A message on its way into the store, while the broker may still send it elsewhere.

use std::borrow::Cow;
use std::net::SocketAddr;

use mqstore::{Message, Record, Transaction};
use smallvec::SmallVec;

use super::names::{REAL_QUEUE, REAL_TOPIC};

#[derive(Clone)]
pub struct Envelope<'a> {
    pub topic: Cow<'a, str>,
    pub queue_id: u32,
    pub body: &'a [u8],
    pub properties: SmallVec<[(&'a str, Cow<'a, str>); 8]>,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
}

impl<'a> Envelope<'a> {
    /// A copy of a stored message.
    pub fn of(record: &Record<'a>) -> Self {
        Self {
            topic: record.topic().into(),
            queue_id: record.queue_id(),
            body: record.body(),
            properties: record.properties().map(|(name, value)| (name, value.into())).collect(),
            flag: record.flag(),
            sys_flag: record.sys_flag(),
            born_timestamp: record.born_timestamp(),
            born_host: record.born_host(),
            store_host: record.store_host(),
            reconsume_times: record.reconsume_times(),
        }
    }

    /// A copy of a held message, addressed to where it was first sent; `None` if it does not say.
    pub fn released(record: &Record<'a>) -> Option<Self> {
        let (topic, queue_id) = (
            record.property(REAL_TOPIC)?.into(),
            record.property(REAL_QUEUE)?.parse().ok()?,
        );
        let mut envelope = Self {
            topic,
            queue_id,
            ..Self::of(record)
        };
        envelope.remove(&[REAL_TOPIC, REAL_QUEUE]);
        Some(envelope)
    }

    /// Adds properties in their form on the wire. As in RocketMQ, an empty one counts as absent.
    pub fn add_properties(&mut self, text: &'a str) {
        let pairs = text.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
        let pairs = pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty());
        self.properties.extend(pairs.map(|(name, value)| (name, value.into())));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties
            .iter()
            .rfind(|(other, _)| *other == name)
            .map(|(_, value)| &**value)
    }

    pub fn set(&mut self, name: &'a str, value: impl Into<Cow<'a, str>>) {
        self.remove(&[name]);
        self.properties.push((name, value.into()));
    }

    pub fn remove(&mut self, names: &[&str]) {
        self.properties.retain(|(name, _)| !names.contains(name));
    }

    /// Sends the message to a queue that holds it, and notes where it was meant to go.
    pub fn divert(&mut self, topic: &'static str, queue_id: u32) {
        let real_topic = std::mem::replace(&mut self.topic, topic.into());
        let real_queue = std::mem::replace(&mut self.queue_id, queue_id);
        self.set(REAL_TOPIC, real_topic);
        self.set(REAL_QUEUE, real_queue.to_string());
    }

    /// Whatever its flags say, it goes into a queue: a prepared record would never be delivered.
    pub fn message(&self) -> Message<'_> {
        let message = Message::new(&self.topic, self.body)
            .queue(self.queue_id)
            .flag(self.flag)
            .sys_flag(self.sys_flag)
            .transaction(Transaction::None)
            .born_timestamp(self.born_timestamp)
            .born_host(self.born_host)
            .store_host(self.store_host)
            .reconsume_times(self.reconsume_times);
        self.properties
            .iter()
            .fold(message, |message, (name, value)| message.property(name, value))
    }
}
