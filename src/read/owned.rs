//! A single record that borrows nothing.

use std::fmt;

use super::Records;
use crate::format::record::Record;

/// One record that borrows nothing.
///
/// One that a lookup returns keeps the file that it lies in open and mapped. One that is made from a [`Record`] is a
/// copy of its bytes, so it can be kept for any time without keeping a deleted log file's space in use.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
/// # store.put(&mqstore::Message::new("orders", "paid"))?;
/// use mqstore::{GetOptions, OwnedRecord};
///
/// let batch = store.get("orders", 0, 0, &GetOptions::default())?;
/// let kept: Vec<OwnedRecord> = batch.iter().map(OwnedRecord::from).collect();
/// drop(batch);
/// assert_eq!(kept[0].record().body(), b"paid");
/// # Ok::<(), mqstore::Error>(())
/// ```
#[derive(Clone)]
pub struct OwnedRecord(Storage);

#[derive(Clone)]
enum Storage {
    /// A collection of exactly one record.
    InFile(Records),
    Copied(Box<[u8]>),
}

impl OwnedRecord {
    /// Wraps the only record of `records`, without a copy.
    pub(super) fn in_file(records: Records) -> Self {
        Self(Storage::InFile(records))
    }

    /// The record.
    ///
    /// # Panics
    /// If another program has overwritten the record's lengths since it was read.
    pub fn record(&self) -> Record<'_> {
        let record = match &self.0 {
            Storage::InFile(records) => records.iter().next(),
            Storage::Copied(bytes) => Record::parse(bytes).ok(),
        };
        record.expect("the record was checked when it was read")
    }
}

/// Copies the record's bytes.
impl From<&Record<'_>> for OwnedRecord {
    fn from(record: &Record<'_>) -> Self {
        Self(Storage::Copied(record.as_bytes().into()))
    }
}

/// Copies the record's bytes.
impl From<Record<'_>> for OwnedRecord {
    fn from(record: Record<'_>) -> Self {
        Self::from(&record)
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedRecord").field(&self.record()).finish()
    }
}
