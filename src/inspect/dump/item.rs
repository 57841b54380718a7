//! What a dump yields, and a way to take it off the front of some bytes.

use std::ops::Range;

/// Any time since 2001, for a thousand years.
pub(super) const TIMES: Range<i64> = 1_000_000_000_000..32_000_000_000_000;

/// A record, an entry, a header or the like. Items and fields follow the file formats, and later releases may add some.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DumpItem {
    /// What it is, such as `record`.
    pub name: &'static str,
    /// Its log offset, queue offset or number, if it has one.
    pub number: Option<u64>,
    /// Where it starts in the file.
    pub file_offset: u64,
    /// Its bytes, as far as the file has them.
    pub bytes: Vec<u8>,
    /// Its fields, as far as they can be told.
    pub fields: Vec<DumpField>,
    /// The first thing that is wrong with it.
    pub fault: Option<DumpFault>,
}

/// What is wrong with an item.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DumpFault {
    /// The first byte in the file that is known to be bad.
    pub file_offset: u64,
    /// What is wrong there, for people to read.
    pub reason: String,
}

/// One field of an item.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DumpField {
    /// Its name, as in `store-layout/`.
    pub name: &'static str,
    /// Its place in the item's bytes. That is empty for a value that is worked out from others.
    pub range: Range<usize>,
    /// What it says.
    pub value: DumpValue,
}

/// What a field says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DumpValue {
    /// A number.
    Number(i64),
    /// Unix milliseconds.
    Time(i64),
    /// Text, such as a topic or an address.
    Text(String),
    /// The names and values of a record's properties.
    Properties(Vec<(String, String)>),
    /// Just its bytes.
    Bytes,
}

/// Builds an item a field at a time. Once the bytes run out, it takes no more and has a fault.
pub(super) struct Decoder {
    pub item: DumpItem,
    pub at: usize,
    pub is_cut_short: bool,
}

impl Decoder {
    pub fn new(name: &'static str, number: Option<u64>, position: u64, bytes: impl Into<Vec<u8>>) -> Self {
        let item =
            DumpItem { name, number, file_offset: position, bytes: bytes.into(), fields: Vec::new(), fault: None };
        Self { item, at: 0, is_cut_short: false }
    }

    /// Returns where the field is, which is empty if it is not there.
    pub fn field(&mut self, name: &'static str, len: usize, value: impl FnOnce(&[u8]) -> DumpValue) -> Range<usize> {
        let range = self.at..self.at.saturating_add(len);
        let Some(bytes) = self.item.bytes.get(range.clone()).filter(|_| !self.is_cut_short) else {
            self.is_cut_short = true;
            return self.at..self.at;
        };
        self.item.fields.push(DumpField { name, range: range.clone(), value: value(bytes) });
        self.at = range.end;
        range
    }

    /// Of one or two bytes it is unsigned, and of four or eight signed, as in Java.
    pub fn number(&mut self, name: &'static str, len: usize) -> i64 {
        let range = self.field(name, len, |bytes| DumpValue::Number(number(bytes)));
        number(&self.item.bytes[range])
    }

    pub fn time(&mut self, name: &'static str) -> i64 {
        let range = self.field(name, 8, |bytes| DumpValue::Time(number(bytes)));
        number(&self.item.bytes[range])
    }

    /// A time that the store set, in an item that has no checksum.
    pub fn store_time(&mut self, name: &'static str) {
        let (at, time) = (self.at, self.time(name));
        if !(0..TIMES.end).contains(&time) {
            self.fault(at, "this is no time at which a message can have been stored");
        }
    }

    /// The magic and the version that our own files start with.
    pub fn head(&mut self) {
        self.field("magic", 8, |bytes| DumpValue::Text(String::from_utf8_lossy(bytes).trim_end().to_owned()));
        self.number("version", 4);
    }

    pub fn text(&mut self, name: &'static str, len: usize) {
        self.field(name, len, |bytes| DumpValue::Text(String::from_utf8_lossy(bytes).into_owned()));
    }

    /// A magic number or a checksum.
    pub fn hex(&mut self, name: &'static str, len: usize) {
        self.field(name, len, |bytes| DumpValue::Text(bytes.iter().map(|byte| format!("{byte:02X}")).collect()));
    }

    pub fn derived(&mut self, name: &'static str, value: DumpValue) {
        self.item.fields.push(DumpField { name, range: self.at..self.at, value });
    }

    /// Notes a fault at a place in the item's bytes, unless it has one.
    pub fn fault(&mut self, at: usize, reason: impl Into<String>) {
        self.item
            .fault
            .get_or_insert_with(|| DumpFault { file_offset: self.item.file_offset + at as u64, reason: reason.into() });
    }

    /// Notes a fault if `covered` does not have the CRC-32 `stated`, of which `mask` is known.
    pub fn check_crc(&mut self, covered: Range<usize>, stated: u32, mask: u32, stated_at: usize) {
        let Some(bytes) = self.item.bytes.get(covered.clone()) else { return };
        let difference = (crc32fast::hash(bytes) ^ stated) & mask;
        match changed_byte(bytes, difference, mask) {
            _ if difference == 0 => {}
            Some((at, was)) => self
                .fault(covered.start + at, format!("the checksum fails, and would hold if this byte were {was:02x}")),
            None => self.fault(stated_at, "this checksum does not match what it covers"),
        }
    }

    pub fn finish(mut self) -> DumpItem {
        if self.is_cut_short {
            self.fault(self.item.bytes.len(), "the file ends here");
        } else {
            let shown =
                self.item.fault.as_ref().map_or(0, |fault| (fault.file_offset - self.item.file_offset) as usize + 1);
            self.item.bytes.truncate(self.at.max(shown));
        }
        self.item
    }
}

pub(super) fn number(bytes: &[u8]) -> i64 {
    let unsigned = bytes.iter().fold(0, |number: i64, &byte| number << 8 | i64::from(byte));
    if bytes.len() == 4 { i64::from(unsigned as i32) } else { unsigned }
}

/// An item that says no more than what is wrong at `position`.
pub(super) fn complaint(name: &'static str, position: u64, reason: impl Into<String>) -> DumpItem {
    DumpItem {
        fault: Some(DumpFault { file_offset: position, reason: reason.into() }),
        ..Decoder::new(name, None, position, []).item
    }
}

pub(super) fn first_difference(found: &[u8], expected: &[u8]) -> usize {
    found.iter().zip(expected).position(|(found, expected)| found != expected).unwrap_or(0)
}

/// The one byte whose change explains a CRC's `difference`, and its value before. The CRC is linear,
/// so run backwards from the difference it comes to a lone byte exactly where that byte was.
fn changed_byte(bytes: &[u8], difference: u32, mask: u32) -> Option<(usize, u8)> {
    const POLYNOMIAL: u32 = 0xEDB8_8320;
    /// In more than this, one byte would too often explain other damage by chance.
    const MAX_SEARCHED: usize = 128 << 10;
    let step_back = |state: u32, _| if state >> 31 == 1 { (state ^ POLYNOMIAL) << 1 | 1 } else { state << 1 };
    let search = |mut state: u32| {
        (0..bytes.len()).rev().find_map(|at| {
            state = (0..8).fold(state, step_back);
            Some((at, bytes[at] ^ u8::try_from(state).ok()?))
        })
    };
    (difference != 0 && bytes.len() <= MAX_SEARCHED)
        .then(|| search(difference).or_else(|| search(difference | !mask)))?
}
