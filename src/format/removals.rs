//! The format of `mqstore/removals`, which records for each topic the log offset below which its messages are removed.

use std::collections::BTreeMap;

use super::Reader;

pub(crate) const MAGIC: [u8; 8] = *b"MQSGONE\n";

/// What has been removed from one topic, although the log may still contain the records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Removal {
    /// The topic's records below this log offset are removed.
    pub floor: u64,
    /// The log offset at which the topic was deleted, or 0 if it never was.
    /// The topic's queues that have no record from this offset on are removed.
    pub deleted_at: u64,
}

pub(crate) type RemovalsByTopic = BTreeMap<String, Removal>;

pub(crate) fn encode(removals: &RemovalsByTopic) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (topic, removal) in removals {
        bytes.push(topic.len() as u8);
        bytes.extend(topic.as_bytes());
        bytes.extend(removal.floor.to_be_bytes());
        bytes.extend(removal.deleted_at.to_be_bytes());
    }
    bytes
}

/// Decodes every topic's row. Returns `None` if one is malformed.
pub(crate) fn decode(bytes: &[u8]) -> Option<RemovalsByTopic> {
    let mut reader = Reader(bytes);
    let mut removals = RemovalsByTopic::new();
    while let Some(topic_len) = reader.u8() {
        let topic = str::from_utf8(reader.bytes(usize::from(topic_len))?).ok()?;
        let removal = Removal {
            floor: reader.u64()?,
            deleted_at: reader.u64()?,
        };
        removals.insert(topic.to_owned(), removal);
    }
    Some(removals)
}
