//! The format of the queue table: a journal of each queue's range of queue offsets, in which a queue's last row wins.

use super::{Reader, topic};

/// The length of a row without its topic's name.
pub(crate) const ROW_OVERHEAD: usize = 21;

/// A row of the table, which says that a queue's files contain the entries at the queue offsets `first..end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Row {
    pub topic: String,
    pub queue_id: u32,
    pub first: u64,
    pub end: u64,
}

/// Appends one row to `out`.
pub(crate) fn encode_row(out: &mut Vec<u8>, topic: &str, queue_id: u32, first: u64, end: u64) {
    out.push(topic.len() as u8);
    out.extend(topic.as_bytes());
    out.extend(queue_id.to_be_bytes());
    out.extend(first.to_be_bytes());
    out.extend(end.to_be_bytes());
}

/// Decodes every row. Returns `None` if one is malformed.
pub(crate) fn decode(bytes: &[u8]) -> Option<Vec<Row>> {
    let mut reader = Reader(bytes);
    let mut rows = Vec::new();
    while let Some(topic_len) = reader.u8() {
        let topic = reader.bytes(usize::from(topic_len))?;
        if !topic::is_path_safe(topic) {
            return None;
        }
        let topic = String::from_utf8_lossy(topic).into_owned();
        let row = Row {
            topic,
            queue_id: reader.u32()?,
            first: reader.u64()?,
            end: reader.u64()?,
        };
        if row.first > row.end {
            return None;
        }
        rows.push(row);
    }
    Some(rows)
}
