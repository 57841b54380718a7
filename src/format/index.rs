//! The format of RocketMQ's IndexFile: a header, a table of hash slots, and entries that are chained from the slots.

use super::{Writer, field};

pub(crate) const HEADER_LEN: usize = 40;
pub(crate) const SLOT_LEN: usize = 4;
pub(crate) const ENTRY_LEN: usize = 20;
/// The length of an index file's name, which is its creation time as `yyyyMMddHHmmssSSS`.
pub(crate) const NAME_DIGITS: usize = 17;

/// The numbers of slots and entries in each index file. The file itself records neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub slots: u32,
    /// Entry 0 is never used, so a file has room for `entries - 1` keys.
    pub entries: u32,
}

impl Geometry {
    pub const DEFAULT: Self = Self {
        slots: 5_000_000,
        entries: 20_000_000,
    };

    /// Whether such a file has room for a key, and is small enough for RocketMQ to map.
    pub fn is_usable(self) -> bool {
        self.slots >= 1 && self.entries >= 2 && self.file_len() <= i32::MAX as u64
    }

    /// Infers the geometry of a full file from its length and header. Returns `None` if no usable geometry fits.
    pub fn of_full_file(file_len: u64, header: &Header) -> Option<Self> {
        let entries_len = ENTRY_LEN as u64 * u64::from(header.count);
        let slots_len = file_len.checked_sub(HEADER_LEN as u64 + entries_len)?;
        let slots = u32::try_from(slots_len / SLOT_LEN as u64).ok()?;
        let geometry = Self {
            slots,
            entries: header.count,
        };
        (geometry.is_usable() && geometry.file_len() == file_len).then_some(geometry)
    }

    pub fn file_len(self) -> u64 {
        self.entry_position(self.entries)
    }

    pub fn slot_position(self, slot: u32) -> u64 {
        HEADER_LEN as u64 + SLOT_LEN as u64 * u64::from(slot)
    }

    pub fn entry_position(self, number: u32) -> u64 {
        self.slot_position(self.slots) + ENTRY_LEN as u64 * u64::from(number)
    }

    #[inline]
    pub fn slot_of(self, key_hash: u32) -> u32 {
        key_hash % self.slots
    }
}

/// An index file's header. The times and offsets are the store times and log offsets of its first and last records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub begin_time: i64,
    pub end_time: i64,
    pub begin_offset: u64,
    pub end_offset: u64,
    pub used_slots: u32,
    /// The number of the next entry; 1 in an empty file.
    pub count: u32,
}

impl Header {
    /// The header of a new file, which begins at the time and log offset where the `previous` file ends.
    pub fn after(previous: &Self) -> Self {
        let Self {
            end_time, end_offset, ..
        } = *previous;
        Self {
            begin_time: end_time,
            end_time,
            begin_offset: end_offset,
            end_offset,
            used_slots: 0,
            count: 1,
        }
    }

    pub fn decode(raw: &[u8; HEADER_LEN]) -> Self {
        Self {
            begin_time: i64::from_be_bytes(field(raw, 0)),
            end_time: i64::from_be_bytes(field(raw, 8)),
            begin_offset: u64::from_be_bytes(field(raw, 16)),
            end_offset: u64::from_be_bytes(field(raw, 24)),
            used_slots: u32::from_be_bytes(field(raw, 32)),
            count: u32::from_be_bytes(field(raw, 36)).max(1),
        }
    }

    pub fn encode(&self) -> [u8; HEADER_LEN] {
        let mut raw = [0; HEADER_LEN];
        let mut writer = Writer(&mut raw);
        writer.put(&self.begin_time.to_be_bytes());
        writer.put(&self.end_time.to_be_bytes());
        writer.put(&self.begin_offset.to_be_bytes());
        writer.put(&self.end_offset.to_be_bytes());
        writer.put(&self.used_slots.to_be_bytes());
        writer.put(&self.count.to_be_bytes());
        raw
    }

    /// Updates the header for one more key, and returns the key's entry.
    /// `previous` is the number of the newest entry in the key's slot, or 0 if the slot is empty.
    #[inline]
    pub fn admit(&mut self, key: &Key, previous: u32) -> Entry {
        let seconds = match self.begin_time {
            ..=0 => 0,
            begin => (key.store_timestamp.saturating_sub(begin) / 1000).clamp(0, i64::from(i32::MAX)) as u32,
        };
        if self.count == 1 {
            self.begin_time = key.store_timestamp;
            self.begin_offset = key.log_offset;
        }
        self.end_time = key.store_timestamp;
        self.end_offset = key.log_offset;
        self.used_slots = self.used_slots.wrapping_add(u32::from(previous == 0));
        self.count += 1;
        Entry {
            key_hash: key.hash,
            log_offset: key.log_offset,
            seconds,
            previous,
        }
    }

    /// Whether the record of entry `number` may have a store time in `begin..=end`.
    pub fn may_be_within(&self, number: u32, entry: &Entry, begin: i64, end: i64) -> bool {
        // Entry 1 counts its seconds from the end of the previous file. The seconds are also clamped, so 0 stands for
        // any earlier time too, and `i32::MAX` for any later time.
        let is_time_known = number > 1 && self.begin_time > 0 && (1..i32::MAX as u32).contains(&entry.seconds);
        if !is_time_known {
            return true;
        }
        let earliest = self.begin_time.saturating_add(1000 * i64::from(entry.seconds));
        let latest = earliest.saturating_add(999);
        earliest <= end && latest >= begin
    }
}

/// One key of one record that is to be added to the index.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub hash: u32,
    pub log_offset: u64,
    pub store_timestamp: i64,
}

/// An entry of an index file, which maps a key's hash to one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub key_hash: u32,
    pub log_offset: u64,
    /// Whole seconds from the header's begin time to the store time.
    pub seconds: u32,
    /// The number of the next older entry in the same slot, or 0.
    pub previous: u32,
}

impl Entry {
    pub fn decode(raw: &[u8; ENTRY_LEN]) -> Self {
        Self {
            key_hash: u32::from_be_bytes(field(raw, 0)),
            log_offset: u64::from_be_bytes(field(raw, 4)),
            seconds: u32::from_be_bytes(field(raw, 12)),
            previous: u32::from_be_bytes(field(raw, 16)),
        }
    }

    #[inline]
    pub fn encode(&self) -> [u8; ENTRY_LEN] {
        let mut raw = [0; ENTRY_LEN];
        let mut writer = Writer(&mut raw);
        writer.put(&self.key_hash.to_be_bytes());
        writer.put(&self.log_offset.to_be_bytes());
        writer.put(&self.seconds.to_be_bytes());
        writer.put(&self.previous.to_be_bytes());
        raw
    }
}
