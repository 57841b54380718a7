//! The items that a dump yields.

use std::ops::Range;

/// One part of a file: a record, an entry, a header or the like. Items and fields follow the file formats, and later
/// releases may add some.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DumpItem {
    /// The kind of item, such as `record`.
    pub name: &'static str,
    /// The item's log offset, queue offset or number, if it has one.
    pub number: Option<u64>,
    /// The position at which the item starts in the file.
    pub file_offset: u64,
    /// The item's bytes, as far as the file has them.
    pub bytes: Vec<u8>,
    /// The item's fields, as far as they can be decoded.
    pub fields: Vec<DumpField>,
    /// The first thing that is wrong with the item.
    pub fault: Option<DumpFault>,
}

impl DumpItem {
    /// An item without bytes or fields, which only reports a fault at the file position `position`.
    pub(super) fn fault_only(name: &'static str, position: u64, reason: impl Into<String>) -> Self {
        let fault = Some(DumpFault {
            file_offset: position,
            reason: reason.into(),
        });
        Self {
            name,
            number: None,
            file_offset: position,
            bytes: Vec::new(),
            fields: Vec::new(),
            fault,
        }
    }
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
    /// The field's name, as in `store-layout/`.
    pub name: &'static str,
    /// The field's place in the item's bytes. The range is empty for a value that is derived from other fields.
    pub range: Range<usize>,
    /// The decoded value.
    pub value: DumpValue,
}

/// The decoded value of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DumpValue {
    /// A number.
    Number(i64),
    /// A time in Unix milliseconds.
    Time(i64),
    /// Text, such as a topic or an address.
    Text(String),
    /// The names and values of a record's properties.
    Properties(Vec<(String, String)>),
    /// Raw bytes, such as a body. They are at the field's range in the item's bytes.
    Bytes,
}
