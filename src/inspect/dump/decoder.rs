//! Builds a dump's items from bytes, one field at a time, and locates the byte that breaks a checksum.

use std::ops::Range;

use super::item::{DumpFault, DumpField, DumpItem, DumpValue};

/// The Unix milliseconds that are plausible as a store time: from 2001, for about a thousand years.
pub(super) const PLAUSIBLE_TIMES: Range<i64> = 1_000_000_000_000..32_000_000_000_000;

/// Builds one item. Each of the methods that take a field's name decodes the next field and adds it to the item.
/// Once the bytes run out, no more fields are decoded, and the finished item has a fault.
pub(super) struct Decoder {
    item: DumpItem,
    /// The position of the next field in the item's bytes.
    at: usize,
    is_incomplete: bool,
}

impl Decoder {
    /// Starts an item at the file position `position`. `bytes` may reach beyond the item's end.
    pub fn new(name: &'static str, number: Option<u64>, position: u64, bytes: impl Into<Vec<u8>>) -> Self {
        let item = DumpItem {
            name,
            number,
            file_offset: position,
            bytes: bytes.into(),
            fields: Vec::new(),
            fault: None,
        };
        Self {
            item,
            at: 0,
            is_incomplete: false,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.item.bytes
    }

    /// The position of the next field in the item's bytes.
    pub fn at(&self) -> usize {
        self.at
    }

    /// Whether the bytes ran out before the end of some field.
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    /// Continues decoding at position `at`, even if the bytes ran out for an earlier field.
    pub fn resume_at(&mut self, at: usize) {
        self.at = at;
        self.is_incomplete = false;
    }

    pub fn set_name(&mut self, name: &'static str) {
        self.item.name = name;
    }

    /// Decodes a field of `len` bytes with `decode`. Returns the field's range, which is empty if the bytes ran out.
    pub fn field(&mut self, name: &'static str, len: usize, decode: impl FnOnce(&[u8]) -> DumpValue) -> Range<usize> {
        let range = self.at..self.at.saturating_add(len);
        if self.is_incomplete || range.end > self.item.bytes.len() {
            self.is_incomplete = true;
            return self.at..self.at;
        }
        let value = decode(&self.item.bytes[range.clone()]);
        self.item.fields.push(DumpField {
            name,
            range: range.clone(),
            value,
        });
        self.at = range.end;
        range
    }

    /// Decodes an integer as [`read_int`] does. Returns the integer, or 0 if the bytes ran out.
    pub fn number(&mut self, name: &'static str, len: usize) -> i64 {
        let range = self.field(name, len, |bytes| DumpValue::Number(read_int(bytes)));
        read_int(&self.item.bytes[range])
    }

    /// Decodes a time in Unix milliseconds. Returns the time, or 0 if the bytes ran out.
    pub fn time(&mut self, name: &'static str) -> i64 {
        let range = self.field(name, 8, |bytes| DumpValue::Time(read_int(bytes)));
        read_int(&self.item.bytes[range])
    }

    /// Decodes a store time, and reports a fault if it is impossible. This is for items that have no checksum.
    pub fn store_time(&mut self, name: &'static str) {
        let at = self.at;
        let time = self.time(name);
        if !(0..PLAUSIBLE_TIMES.end).contains(&time) {
            self.fault(at, "this is no time at which a message can have been stored");
        }
    }

    /// Decodes the magic and the version that mqstore's own files start with. Returns the version.
    pub fn magic_and_version(&mut self) -> i64 {
        self.field("magic", 8, |bytes| {
            DumpValue::Text(String::from_utf8_lossy(bytes).trim_end().to_owned())
        });
        self.number("version", 4)
    }

    pub fn text(&mut self, name: &'static str, len: usize) {
        self.field(name, len, |bytes| {
            DumpValue::Text(String::from_utf8_lossy(bytes).into_owned())
        });
    }

    /// Decodes a field that is shown in hexadecimal, such as a magic number or a checksum.
    pub fn hex(&mut self, name: &'static str, len: usize) {
        self.field(name, len, |bytes| {
            DumpValue::Text(bytes.iter().map(|byte| format!("{byte:02X}")).collect())
        });
    }

    /// Adds a field that has no bytes of its own.
    pub fn derived(&mut self, name: &'static str, value: DumpValue) {
        self.item.fields.push(DumpField {
            name,
            range: self.at..self.at,
            value,
        });
    }

    /// Reports a fault at position `at` in the item's bytes. An item keeps only the first fault that is reported.
    pub fn fault(&mut self, at: usize, reason: impl Into<String>) {
        if self.item.fault.is_none() {
            let file_offset = self.item.file_offset + at as u64;
            self.item.fault = Some(DumpFault {
                file_offset,
                reason: reason.into(),
            });
        }
    }

    /// Reports a fault if the CRC-32 of the `covered` bytes differs from `stated` in the bits of `mask`.
    /// The fault is at the one changed byte that explains the difference, if there is one, or else at `stated_at`.
    pub fn check_crc(&mut self, covered: Range<usize>, stated: u32, mask: u32, stated_at: usize) {
        let Some(bytes) = self.item.bytes.get(covered.clone()) else {
            return;
        };
        let difference = (crc32fast::hash(bytes) ^ stated) & mask;
        if difference == 0 {
            return;
        }
        match find_changed_byte(bytes, difference, mask) {
            Some(ChangedByte { at, original }) => {
                let reason = format!("the checksum fails, and would hold if this byte were {original:02x}");
                self.fault(covered.start + at, reason);
            }
            None => self.fault(stated_at, "this checksum does not match what it covers"),
        }
    }

    pub fn has_fault(&self) -> bool {
        self.item.fault.is_some()
    }

    /// Drops the bytes that come after both the last decoded field and the faulty byte.
    pub fn drop_unused_bytes(&mut self) {
        let fault_end = match &self.item.fault {
            Some(fault) => (fault.file_offset - self.item.file_offset) as usize + 1,
            None => 0,
        };
        self.item.bytes.truncate(self.at.max(fault_end));
    }

    pub fn finish(mut self) -> DumpItem {
        if self.is_incomplete {
            self.fault(self.item.bytes.len(), "the file ends here");
        } else {
            self.drop_unused_bytes();
        }
        self.item
    }
}

/// Reads a big-endian integer. It is unsigned if it has one or two bytes, and signed, as in Java, with four or eight.
pub(super) fn read_int(bytes: &[u8]) -> i64 {
    let unsigned = bytes
        .iter()
        .fold(0, |number: i64, &byte| (number << 8) | i64::from(byte));
    if bytes.len() == 4 {
        i64::from(unsigned as i32)
    } else {
        unsigned
    }
}

/// The first position at which `found` differs from `expected`, or 0 if one is a prefix of the other.
pub(super) fn first_difference(found: &[u8], expected: &[u8]) -> usize {
    found
        .iter()
        .zip(expected)
        .position(|(found, expected)| found != expected)
        .unwrap_or(0)
}

/// A single damaged byte.
pub(super) struct ChangedByte {
    pub at: usize,
    /// The value with which the checksum would match.
    pub original: u8,
}

/// Finds the one byte whose change explains `difference`, the XOR of the actual and the stated CRC under `mask`.
fn find_changed_byte(bytes: &[u8], difference: u32, mask: u32) -> Option<ChangedByte> {
    /// In longer data, a single byte would too often explain other damage by chance.
    const MAX_SEARCHED_LEN: usize = 128 << 10;
    if bytes.len() > MAX_SEARCHED_LEN {
        return None;
    }
    // `mask` hides at most the top bit of the difference, so both values of that bit are tried.
    run_crc_backwards(bytes, difference).or_else(|| run_crc_backwards(bytes, difference | !mask))
}

/// A CRC is linear. So when it is run backwards from the `difference` that one changed byte causes, its state shrinks
/// to a single byte exactly at the changed byte's position, and that state is the bits that were flipped.
fn run_crc_backwards(bytes: &[u8], difference: u32) -> Option<ChangedByte> {
    const POLYNOMIAL: u32 = 0xEDB8_8320;
    let mut state = difference;
    for (at, byte) in bytes.iter().enumerate().rev() {
        for _ in 0..8 {
            state = if state >> 31 == 1 {
                ((state ^ POLYNOMIAL) << 1) | 1
            } else {
                state << 1
            };
        }
        if let Ok(flipped_bits) = u8::try_from(state) {
            return Some(ChangedByte {
                at,
                original: byte ^ flipped_bits,
            });
        }
    }
    None
}
