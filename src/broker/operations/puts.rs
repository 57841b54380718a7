//! Putting messages straight into the store. No property of such a message delays it, or makes it a transaction.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Operation, Operations};
use crate::broker::core::Core;
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::admin::check_queue_count;
use crate::broker::core::counts::Amount;
use crate::broker::core::error::{BrokerError, Result};
use crate::{Compression, Message, PutReceipt, PutStatus, Write};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Codec {
    Zlib,
    Lz4,
    Zstd,
}

/// A message that owns its fields. Each is as the method of [`Message`] with its name takes it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NewMessage {
    pub topic: String,
    pub queue_id: u32,
    #[serde(with = "in_base64")]
    pub body: Vec<u8>,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_timestamp: Option<i64>,
    pub born_host: Option<SocketAddr>,
    pub store_host: Option<SocketAddr>,
    pub reconsume_times: i32,
    pub prepared_transaction_offset: i64,
    pub expect_offset: Option<u64>,
    pub dedup_id: Option<String>,
    pub compress: Option<Codec>,
}

mod in_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text).map_err(de::Error::custom)
    }
}

impl NewMessage {
    /// The message to put, which waits for no disk and no replica.
    pub fn message(&self) -> Message<'_> {
        let mut message = Message::new(&self.topic, &self.body)
            .queue(self.queue_id)
            .flag(self.flag)
            .sys_flag(self.sys_flag)
            .reconsume_times(self.reconsume_times)
            .prepared_transaction_offset(self.prepared_transaction_offset)
            .wait(false);
        for (name, value) in &self.properties {
            message = message.property(name, value);
        }
        for key in &self.keys {
            message = message.key(key);
        }
        if let Some(tag) = &self.tag {
            message = message.tag(tag);
        }
        if let Some(timestamp) = self.born_timestamp {
            message = message.born_timestamp(timestamp);
        }
        if let Some(host) = self.born_host {
            message = message.born_host(host);
        }
        if let Some(host) = self.store_host {
            message = message.store_host(host);
        }
        if let Some(queue_offset) = self.expect_offset {
            message = message.expect_offset(queue_offset);
        }
        if let Some(id) = &self.dedup_id {
            message = message.dedup_id(id);
        }
        match self.compress {
            Some(Codec::Zlib) => message.compress(Compression::Zlib),
            Some(Codec::Lz4) => message.compress(Compression::Lz4),
            Some(Codec::Zstd) => message.compress(Compression::Zstd),
            None => message,
        }
    }
}

/// Stores one message, or several as one atomic write.
#[derive(Serialize, Deserialize)]
pub enum Put {
    One(Box<NewMessage>),
    Atomic(Vec<NewMessage>),
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub receipts: Vec<Receipt>,
    /// Whether the messages are acknowledged only after a [`Flush`].
    pub needs_flush: bool,
}

/// What `put --json` prints. The optional members are null for a message that was dropped because another message of its
/// write is a duplicate.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub topic: String,
    pub queue_id: u32,
    pub queue_offset: Option<u64>,
    pub physical_offset: Option<u64>,
    pub size: Option<u32>,
    pub store_timestamp: Option<i64>,
    pub msg_id: Option<String>,
    pub duplicate: bool,
}

impl Put {
    fn messages(&self) -> &[NewMessage] {
        match self {
            Self::One(message) => std::slice::from_ref(message),
            Self::Atomic(messages) => messages,
        }
    }

    /// Such a put can create any queue of any topic, and so takes the right to change that topic too.
    fn admit(&self, core: &Core, caller: &Caller) -> Result<()> {
        if self.messages().is_empty() {
            return Err(BrokerError::invalid_message("a write has no message"));
        }
        for NewMessage { topic, queue_id, .. } in self.messages() {
            caller.authorize(Action::Send { topic })?;
            caller.authorize(Action::ChangeTopic { topic })?;
            check_queue_count(queue_id.saturating_add(1))?;
        }
        core.leadership.require_master()
    }

    fn count(&self, core: &Core, receipts: &[Receipt]) {
        for receipt in receipts.iter().filter(|receipt| !receipt.duplicate) {
            let amount = Amount {
                count: 1,
                bytes: receipt.size.unwrap_or(0).into(),
            };
            core.counts.received.add(amount);
            if let Some(meter) = core.counts.by_topic.start_received(&receipt.topic) {
                meter.add(amount);
            }
            if receipt.queue_offset == Some(0) {
                core.topics.route_changes.announce();
            }
        }
    }
}

impl Operation for Put {
    const NAME: &str = "Put";
    type Output = Stored;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<Stored> {
        if let Some(core) = on.core() {
            self.admit(core, caller)?;
        }
        let (status, receipts) = match self {
            Self::One(message) => {
                let receipt = on.store.put(&message.message())?;
                (receipt.status, vec![on.describe_put(message, Some(receipt))])
            }
            Self::Atomic(messages) => {
                let write: Write<'_> = messages.iter().map(NewMessage::message).collect();
                let written = on.store.write(&write)?;
                let describe = |(index, message)| on.describe_put(message, written.receipt(index));
                (written.status, messages.iter().enumerate().map(describe).collect())
            }
        };
        if let Some(core) = on.core() {
            self.count(core, &receipts);
        }
        Ok(Stored {
            receipts,
            needs_flush: status != PutStatus::Acknowledged,
        })
    }
}

impl Operations {
    fn describe_put(&self, message: &NewMessage, receipt: Option<PutReceipt>) -> Receipt {
        // A duplicate's receipt is about the first put, which may have gone to another queue.
        let duplicate = receipt.filter(|receipt| receipt.duplicate);
        let first = duplicate.and_then(|receipt| self.store.get_at(receipt.log_offset).ok()?);
        Receipt {
            topic: message.topic.clone(),
            queue_id: first.map_or(message.queue_id, |first| first.record().queue_id()),
            queue_offset: receipt.map(|receipt| receipt.queue_offset),
            physical_offset: receipt.map(|receipt| receipt.log_offset),
            size: receipt.map(|receipt| receipt.size),
            store_timestamp: receipt.map(|receipt| receipt.store_timestamp),
            msg_id: receipt.map(|receipt| receipt.message_id().to_string()),
            duplicate: receipt.is_none_or(|receipt| receipt.duplicate),
        }
    }
}

/// Waits until the puts so far are on disk, and on the replicas if sends wait for those.
#[derive(Serialize, Deserialize)]
pub struct Flush {}

impl Operation for Flush {
    const NAME: &str = "Flush";
    type Output = ();

    fn run(&self, on: &Operations, caller: &Caller) -> Result<()> {
        caller.require_some_right_to_change()?;
        on.store.flush()?;
        on.core().map_or(Ok(()), |core| core.pop.await_acknowledgement())
    }
}

/// The limits that a sender must know before it reads its input.
#[derive(Serialize, Deserialize)]
pub struct DescribeLog {}

#[derive(Serialize, Deserialize)]
pub struct LogLimits {
    pub max_message_size: u64,
    pub log_file_size: u64,
}

impl Operation for DescribeLog {
    const NAME: &str = "DescribeLog";
    type Output = LogLimits;

    fn run(&self, on: &Operations, caller: &Caller) -> Result<LogLimits> {
        caller.require_some_right_to_change()?;
        let status = on.store.status();
        Ok(LogLimits {
            max_message_size: status.max_message_size,
            log_file_size: status.log_file_size,
        })
    }
}
