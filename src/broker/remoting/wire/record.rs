//! A stored record's bytes, changed to what a client should see of it.

use crate::Record;
use crate::broker::core::names::RECORD_CRC;

const QUEUE_ID_POSITION: usize = 12;
const QUEUE_OFFSET_POSITION: usize = 20;
/// The count of retries lies this far before the body: it, the offset of a transaction, and the body's length.
const RECONSUME_TIMES_DISTANCE: usize = 4 + 8 + 4;

/// The fields that a record is shown with in place of its own.
pub struct Readdressed<'a> {
    pub topic: &'a str,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub reconsume_times: i32,
}

impl Readdressed<'_> {
    /// Appends `record` with these fields and with `properties` to `out`. Returns `None`, and appends nothing, if they
    /// are too long.
    pub fn write<'p>(
        &self,
        record: &Record<'_>,
        properties: impl Iterator<Item = (&'p str, &'p str)>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let properties: String = properties
            .filter(|(name, _)| *name != RECORD_CRC)
            .flat_map(|(name, value)| [name, "\u{1}", value, "\u{2}"])
            .collect();
        let topic_len = i8::try_from(self.topic.len()).ok()?;
        let properties_len = i16::try_from(properties.len()).ok()?;

        // A record has its topic and its properties behind its body.
        let body_start = record.body().as_ptr().addr() - record.as_bytes().as_ptr().addr();
        let start = out.len();
        out.extend(&record.as_bytes()[..body_start + record.body().len()]);
        out.extend(topic_len.to_be_bytes());
        out.extend(self.topic.as_bytes());
        out.extend(properties_len.to_be_bytes());
        out.extend(properties.as_bytes());

        let written = &mut out[start..];
        let size = written.len() as u32;
        let mut set = |position: usize, bytes: &[u8]| written[position..][..bytes.len()].copy_from_slice(bytes);
        set(0, &size.to_be_bytes());
        set(QUEUE_ID_POSITION, &self.queue_id.to_be_bytes());
        set(QUEUE_OFFSET_POSITION, &self.queue_offset.to_be_bytes());
        set(
            body_start - RECONSUME_TIMES_DISTANCE,
            &self.reconsume_times.to_be_bytes(),
        );
        Some(())
    }
}
