//! The format of a ConsumeQueue entry, which has 20 bytes.

use super::properties::Routing;
use super::record::{FIXED_LEN, Record};
use super::{Writer, field, hash, topic};

pub(crate) const ENTRY_LEN: usize = 20;

/// An entry as it is on disk.
pub(crate) type RawEntry = [u8; ENTRY_LEN];

/// A queue entry, which points to one record in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub log_offset: u64,
    pub size: u32,
    /// Usually the hash of the record's tag: see [`Self::has_tag_hash`].
    pub tag_code: i64,
}

impl Entry {
    /// The entry that pads a queue file up to the first message, in a queue that starts above queue offset 0.
    pub const FILLER: Self = Self {
        log_offset: 0,
        size: i32::MAX as u32,
        tag_code: 0,
    };

    /// Builds the entry for `record`. The entry of a delayed message has the due time in place of the tag's hash.
    #[inline(always)]
    pub fn of(record: &Record<'_>, routing: &Routing<'_>, delay_levels_ms: &[i64]) -> Self {
        let mut tag_code = hash::tag_code(routing.tag);
        if !routing.delay_level.is_empty() && record.topic_bytes() == topic::SCHEDULE.as_bytes() {
            let level = str::from_utf8(routing.delay_level)
                .ok()
                .and_then(|text| text.parse::<usize>().ok());
            // Levels count from 1. A level above the highest is treated as the highest, and level 0 as no delay.
            let index = level.and_then(|level| level.min(delay_levels_ms.len()).checked_sub(1));
            if let Some(index) = index {
                tag_code = record.store_timestamp().saturating_add(delay_levels_ms[index]);
            }
        }
        Self {
            log_offset: record.log_offset(),
            size: record.as_bytes().len() as u32,
            tag_code,
        }
    }

    #[inline]
    pub fn decode(raw: &RawEntry) -> Self {
        Self {
            log_offset: u64::from_be_bytes(field(raw, 0)),
            size: u32::from_be_bytes(field(raw, 8)),
            tag_code: i64::from_be_bytes(field(raw, 12)),
        }
    }

    #[inline]
    pub fn encode(&self) -> RawEntry {
        let mut raw = [0; ENTRY_LEN];
        let mut writer = Writer(&mut raw);
        writer.put(&self.log_offset.to_be_bytes());
        writer.put(&self.size.to_be_bytes());
        writer.put(&self.tag_code.to_be_bytes());
        raw
    }

    /// Whether this could be a record's entry or a filler, as opposed to unwritten space or garbage.
    #[inline]
    pub fn is_present(&self) -> bool {
        self.log_offset <= i64::MAX as u64 && (FIXED_LEN as u32..=i32::MAX as u32).contains(&self.size)
    }

    /// The log offset just past the entry's record.
    #[inline]
    pub fn end(&self) -> u64 {
        self.log_offset.saturating_add(u64::from(self.size))
    }

    /// Whether `tag_code` is a tag's hash, and not a due time or an address in `consumequeue_ext`.
    #[inline]
    pub fn has_tag_hash(&self) -> bool {
        i32::try_from(self.tag_code).is_ok()
    }
}
