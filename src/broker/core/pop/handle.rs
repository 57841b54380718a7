//! A received message, and the handle by which it is acknowledged.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use super::lease::Lease;
use crate::broker::core::error::BrokerError;
use crate::broker::core::members::check_name_len;
use crate::broker::core::resets::GroupQueue;
use crate::{OwnedRecord, Record};

const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;
/// A handle with this attempt names its delivery by the time alone.
const ANY_ATTEMPT: u32 = 0;

/// A message that a worker has received. No other worker of its group gets it until its invisible time is over.
#[derive(Clone, Debug)]
pub struct Delivery {
    message: OwnedRecord,
    handle: ReceiptHandle,
    /// The body after decompression, from its first use on; `None` if it is as stored.
    decompressed: OnceLock<Option<Vec<u8>>>,
}

impl Delivery {
    pub(super) fn new(message: OwnedRecord, handle: ReceiptHandle) -> Self {
        Self {
            message,
            handle,
            decompressed: OnceLock::new(),
        }
    }

    /// The message's body, as its producer made it. RocketMQ's clients compress a body over 4 KiB, and this undoes that.
    /// A body that is damaged, or would exceed 64 MiB, comes as it is stored; see [`Record::decompressed_body`].
    pub fn body(&self) -> &[u8] {
        let record = self.message.record();
        let decompressed = self
            .decompressed
            .get_or_init(|| match record.decompressed_body(MAX_DECOMPRESSED_BYTES) {
                Ok(Cow::Owned(body)) => Some(body),
                Ok(Cow::Borrowed(_)) | Err(_) => None,
            });
        decompressed.as_deref().unwrap_or(record.body())
    }

    /// The topic from which the message was received.
    pub fn topic(&self) -> &str {
        &self.handle.topic
    }

    /// The whole message, with its tag, keys and properties. If the message has stayed in flight for longer than its
    /// log file was kept, this is a copy in another topic.
    pub fn record(&self) -> Record<'_> {
        self.message.record()
    }

    /// How often the group has received the message, counting this time.
    pub fn attempt(&self) -> u32 {
        self.handle.attempt
    }

    /// The handle that stands for this delivery in a call such as [`Broker::ack`](crate::broker::Broker::ack).
    pub fn handle(&self) -> &ReceiptHandle {
        &self.handle
    }
}

/// Names one delivery of one message. A handle stays valid across restarts and failovers, and can be kept as text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReceiptHandle {
    pub(crate) group: String,
    pub(crate) topic: String,
    pub(crate) queue_id: u32,
    pub(crate) offset: u64,
    attempt: u32,
    /// In Unix milliseconds.
    pub(crate) received_at: i64,
}

impl ReceiptHandle {
    pub(super) fn new(group: &str, topic: &str, queue_id: u32, lease: &Lease) -> Self {
        Self {
            group: group.to_owned(),
            topic: topic.to_owned(),
            queue_id,
            offset: lease.offset,
            attempt: lease.attempt,
            received_at: lease.received_at,
        }
    }

    /// The handle of whichever attempt was received at this time. Remoting's clients know no more of a delivery.
    pub(crate) fn by_time(queue: GroupQueue<'_>, offset: u64, received_at: i64) -> Self {
        Self {
            group: queue.group.to_owned(),
            topic: queue.topic.to_owned(),
            queue_id: queue.queue_id,
            offset,
            attempt: ANY_ATTEMPT,
            received_at,
        }
    }

    /// Refuses names that are longer than those of any group and topic.
    pub(crate) fn check_names(&self) -> Result<(), BrokerError> {
        check_name_len("a group's name", &self.group)?;
        check_name_len("a topic's name", &self.topic)
    }

    /// A handle that stays valid when the delivery stops counting as an attempt.
    pub(crate) fn for_any_attempt(self) -> Self {
        Self {
            attempt: ANY_ATTEMPT,
            ..self
        }
    }

    /// Whether `lease` is from the delivery that this handle names, and not from a later one.
    pub(super) fn matches(&self, lease: &Lease) -> bool {
        [lease.attempt, ANY_ATTEMPT].contains(&self.attempt) && self.received_at == lease.received_at
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        let handle = Self {
            group: parts.next()?.to_owned(),
            topic: parts.next()?.to_owned(),
            queue_id: parts.next()?.parse().ok()?,
            offset: parts.next()?.parse().ok()?,
            attempt: parts.next()?.parse().ok()?,
            received_at: parts.next()?.parse().ok()?,
        };
        parts.next().is_none().then_some(handle)
    }
}

impl fmt::Display for ReceiptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            group,
            topic,
            queue_id,
            offset,
            attempt,
            received_at,
        } = self;
        write!(f, "{group}:{topic}:{queue_id}:{offset}:{attempt}:{received_at}")
    }
}

impl FromStr for ReceiptHandle {
    type Err = BrokerError;

    fn from_str(text: &str) -> Result<Self, BrokerError> {
        Self::parse(text.trim())
            .ok_or_else(|| BrokerError::invalid_request(format!("{text:.80?} is no receipt handle")))
    }
}

impl AsRef<ReceiptHandle> for ReceiptHandle {
    fn as_ref(&self) -> &ReceiptHandle {
        self
    }
}

impl AsRef<ReceiptHandle> for Delivery {
    fn as_ref(&self) -> &ReceiptHandle {
        &self.handle
    }
}
