//! Checking the index against the log. Index entries are in log order, so the two are walked side by side.

use std::io::ErrorKind::NotFound;
use std::ops::Range;

use super::Mismatch;
use super::log_walk::is_in_hole;
use crate::error::Result;
use crate::format::hash::JavaHash;
use crate::format::index::{Entry, Header, Key};
use crate::format::record::Record;
use crate::index::{EntryReader, Index, Slots};
use crate::message::Transaction;

/// The check of the whole index. It stops at the first mismatch, since one rebuild corrects them all.
pub(super) struct IndexCheck<'a> {
    index: &'a Index,
    log_start: u64,
    /// The index files must have the keys of every record below this log offset.
    indexed_to: u64,
    /// The name and header of each file that has yet to be opened, oldest first.
    remaining_files: std::vec::IntoIter<(u64, Header)>,
    current_file: Option<FileCheck>,
    /// The keys of the record that is being checked, sorted by hash.
    keys: Vec<ExpectedKey>,
    mismatch: Option<Mismatch>,
}

/// How far the check has come in one index file.
struct FileCheck {
    name: u64,
    header: Header,
    entries: EntryReader,
    /// The number of the next entry to check.
    next_number: u32,
    /// The hash slots as the entries checked so far would have left them.
    slots: Slots,
}

/// A key that an entry for the current record may have. Of two keys with one hash, an unsatisfied one sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ExpectedKey {
    hash: u32,
    /// Whether the key's entry has been found, or the key does not need one.
    is_satisfied: bool,
}

/// An index entry, with its number in its file and that file's header.
struct NumberedEntry {
    number: u32,
    entry: Entry,
    header: Header,
}

impl<'a> IndexCheck<'a> {
    pub fn new(index: &'a Index, log_start: u64, indexed_to: u64) -> Self {
        Self {
            index,
            log_start,
            indexed_to,
            remaining_files: index.files().into_iter(),
            current_file: None,
            keys: Vec::new(),
            mismatch: None,
        }
    }

    /// Checks the entries up to and including those of `record`. Records must be given in log order.
    pub fn check_record(&mut self, record: &Record<'_>, holes: &[Range<u64>]) -> Result<()> {
        if self.mismatch.is_some() {
            return Ok(());
        }
        let log_offset = record.log_offset();
        self.load_keys(record);
        while let Some(found) = self.next_entry_up_to(log_offset)? {
            if found.entry.log_offset < log_offset {
                self.check_entry_without_record(&found, holes);
            } else {
                self.check_entry_of_record(&found, record);
            }
        }
        if log_offset < self.indexed_to && self.keys.iter().any(|key| !key.is_satisfied) {
            self.report(format!("a key of the record at log offset {log_offset} has no entry"));
        }
        Ok(())
    }

    /// Checks the entries that follow the last record's, and returns the first mismatch of the whole check.
    pub fn finish(mut self, holes: &[Range<u64>]) -> Result<Option<Mismatch>> {
        while let Some(found) = self.next_entry_up_to(u64::MAX)? {
            self.check_entry_without_record(&found, holes);
        }
        Ok(self.mismatch)
    }

    /// Sets `self.keys` to the keys of `record`, with each hash once.
    fn load_keys(&mut self, record: &Record<'_>) {
        self.keys.clear();
        if record.transaction() == Transaction::Rollback {
            return;
        }
        let topic_hash = JavaHash::of_topic(record.topic_bytes());
        let routing = record.routing();
        routing.for_each_key(|key| {
            self.keys.push(ExpectedKey {
                hash: topic_hash.key(key),
                is_satisfied: false,
            });
        });
        // Whether tags are indexed depends on who wrote the index, so an entry for the tag is optional.
        if !routing.tag.is_empty() {
            self.keys.push(ExpectedKey {
                hash: topic_hash.tag_key(routing.tag),
                is_satisfied: true,
            });
        }
        self.keys.sort_unstable();
        self.keys.dedup_by_key(|key| key.hash);
    }

    /// Checks that an entry which points at `record` has the record's store time and one of its keys.
    fn check_entry_of_record(&mut self, found: &NumberedEntry, record: &Record<'_>) {
        let has_right_time = found.has_time_of(record);
        match self.keys.binary_search_by_key(&found.entry.key_hash, |key| key.hash) {
            Ok(key_index) if has_right_time => self.keys[key_index].is_satisfied = true,
            _ => self.report(format!(
                "entry {} does not match the record at log offset {}",
                found.number,
                record.log_offset()
            )),
        }
    }

    /// Checks an entry that points at no good record, which is right only if the record has expired or is in a hole.
    fn check_entry_without_record(&mut self, found: &NumberedEntry, holes: &[Range<u64>]) {
        let log_offset = found.entry.log_offset;
        if log_offset >= self.log_start && !is_in_hole(holes, log_offset) {
            self.report(format!(
                "entry {} points at log offset {log_offset}, where no record starts",
                found.number
            ));
        }
    }

    /// Takes the next entry if it points at or below `log_offset`, and checks its place in its slot's chain.
    /// At the end of each file, this also checks that file's hash slots.
    fn next_entry_up_to(&mut self, log_offset: u64) -> Result<Option<NumberedEntry>> {
        while self.mismatch.is_none() {
            let Some(file) = &mut self.current_file else {
                let Some((name, header)) = self.remaining_files.next() else {
                    return Ok(None);
                };
                self.open_file(name, header)?;
                continue;
            };
            if file.next_number >= file.header.count {
                if !self.index.has_slots(file.name, &file.slots)? {
                    self.report("the hash slots do not lead to the entries".to_owned());
                }
                self.current_file = None;
                continue;
            }

            let number = file.next_number;
            let header = file.header;
            let entry = file.entries.get(number)?;
            if entry.log_offset > log_offset {
                return Ok(None);
            }
            file.next_number += 1;
            let slot = self.index.dir().geometry.slot_of(entry.key_hash);
            let previous_in_slot = file.slots.replace(slot, number);
            if entry.previous != previous_in_slot {
                self.report(format!("entry {number} breaks its slot's chain"));
            }
            return Ok(Some(NumberedEntry { number, entry, header }));
        }
        Ok(None)
    }

    /// Makes the file called `name` the current file, or records a mismatch if it is missing.
    fn open_file(&mut self, name: u64, header: Header) -> Result<()> {
        let dir = self.index.dir();
        let file = match self.index.open_readable(name) {
            Ok(file) => file,
            // The file may have expired since the open. An error would discard the results of the other checks.
            Err(error) if error.is_io(NotFound) => {
                self.mismatch = Some(Mismatch {
                    path: dir.path(name),
                    reason: "it is missing".to_owned(),
                });
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        self.current_file = Some(FileCheck {
            name,
            header,
            entries: EntryReader::for_scan(file, dir.geometry),
            next_number: 1,
            slots: Slots::new(dir.geometry)?,
        });
        Ok(())
    }

    /// Records a mismatch in the current file, or in the directory if no file is open. Only the first one is kept.
    fn report(&mut self, reason: String) {
        let dir = self.index.dir();
        let path = match &self.current_file {
            Some(file) => dir.path(file.name),
            None => dir.dir.clone(),
        };
        self.mismatch.get_or_insert(Mismatch { path, reason });
    }
}

impl NumberedEntry {
    /// Whether the index has the store time of `record` for this entry.
    fn has_time_of(&self, record: &Record<'_>) -> bool {
        // The time of a file's first entry is the header's begin time, from which the other entries count.
        if self.number == 1 {
            return self.header.begin_time == record.store_timestamp();
        }
        let key = Key {
            hash: 0,
            log_offset: record.log_offset(),
            store_timestamp: record.store_timestamp(),
        };
        let mut scratch_header = self.header;
        let expected = scratch_header.admit(&key, 0);
        expected.seconds == self.entry.seconds
    }
}
