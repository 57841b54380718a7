//! The content of `mqstore/removals`: for each topic, below which log offset its messages are gone.

use std::collections::BTreeMap;

use super::Reader;

pub(crate) const MAGIC: [u8; 8] = *b"MQSGONE\n";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Removal {
    /// The topic's records below this log offset are gone.
    pub floor: u64,
    /// Its queues that have no record from here on are gone too; 0 if it was never deleted.
    pub deleted_at: u64,
}

pub(crate) type ByTopic = BTreeMap<String, Removal>;

pub(crate) fn encode(removals: &ByTopic) -> Vec<u8> {
    let row = |(topic, removal): (&String, &Removal)| {
        [&[topic.len() as u8], topic.as_bytes(), &removal.floor.to_be_bytes(), &removal.deleted_at.to_be_bytes()]
            .concat()
    };
    removals.iter().flat_map(row).collect()
}

pub(crate) fn decode(bytes: &[u8]) -> Option<ByTopic> {
    let (mut reader, mut removals) = (Reader(bytes), ByTopic::new());
    while let Some(topic_len) = reader.u8() {
        let topic = str::from_utf8(reader.bytes(usize::from(topic_len))?).ok()?;
        removals.insert(topic.to_owned(), Removal { floor: reader.u64()?, deleted_at: reader.u64()? });
    }
    Some(removals)
}
