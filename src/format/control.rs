//! Control records, which carry a topic's purge or deletion through the log to recovery and to replicas.
//!
//! A control record has the rollback flag, so RocketMQ ignores it. The header of an atomic write is one too.

use super::record::{CONTROL_MARKER, Record};
use super::topic;
use crate::message::{Message, Transaction};

/// The command in a control record, with the topic that the command applies to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Control<'a> {
    /// Removes the topic's earlier messages.
    Purge(&'a str),
    /// Removes the topic's earlier messages and its queues. A later put creates a queue again.
    Delete(&'a str),
}

impl<'a> Control<'a> {
    /// The command in `record`, or `None` if the record is not a well-formed control record.
    pub fn of(record: &Record<'a>) -> Option<Self> {
        if !record.is_control() {
            return None;
        }
        let body = str::from_utf8(record.body()).ok()?;
        let (command, topic) = body.split_once(' ')?;
        if !topic::is_path_safe(topic.as_bytes()) {
            return None;
        }
        match command {
            "purge" => Some(Self::Purge(topic)),
            "delete" => Some(Self::Delete(topic)),
            _ => None,
        }
    }

    pub fn topic(self) -> &'a str {
        match self {
            Self::Purge(topic) | Self::Delete(topic) => topic,
        }
    }

    /// Encodes the command as the body of a control record.
    pub fn body(self) -> String {
        match self {
            Self::Purge(topic) => format!("purge {topic}"),
            Self::Delete(topic) => format!("delete {topic}"),
        }
    }

    /// The control record for a `body` that [`Self::body`] returned, or for that of a write header.
    #[inline]
    pub fn message(body: &[u8]) -> Message<'_> {
        Message::new(topic::CONTROL, body)
            .transaction(Transaction::Rollback)
            .prepared_transaction_offset(CONTROL_MARKER)
    }
}
