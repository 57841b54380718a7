//! Control records: what the store tells its own recovery, and its replicas, through the log.
//!
//! They carry the rollback flag, so Java ignores them.

use super::record::Record;
use super::topic;
use crate::message::{Message, Transaction};

/// In the prepared-transaction field. Puts refuse negative values, so no user's message has it.
pub(crate) const MARK: i64 = i64::from_be_bytes(*b"\xFFMQSCTRL");

#[derive(Clone, Copy, Debug)]
pub(crate) enum Control<'a> {
    /// The topic's earlier messages are gone.
    Purge(&'a str),
    /// And so are its queues, until they are put to again.
    Delete(&'a str),
}

impl<'a> Control<'a> {
    pub fn of(record: &Record<'a>) -> Option<Self> {
        if record.prepared_transaction_offset() != MARK || record.topic_bytes() != topic::CONTROL.as_bytes() {
            return None;
        }
        match str::from_utf8(record.body())
            .ok()?
            .split_once(' ')
            .filter(|(_, name)| topic::is_path_safe(name.as_bytes()))?
        {
            ("purge", topic) => Some(Self::Purge(topic)),
            ("delete", topic) => Some(Self::Delete(topic)),
            _ => None,
        }
    }

    pub fn topic(self) -> &'a str {
        let (Self::Purge(topic) | Self::Delete(topic)) = self;
        topic
    }

    pub fn body(self) -> String {
        format!("{} {}", if matches!(self, Self::Purge(_)) { "purge" } else { "delete" }, self.topic())
    }

    pub fn message(body: &str) -> Message<'_> {
        Message::new(topic::CONTROL, body).transaction(Transaction::Rollback).prepared_transaction_offset(MARK)
    }
}
