//! Holding the index against the log. Both are in log order, so they are walked side by side.

use std::io::ErrorKind::NotFound;
use std::ops::Range;

use super::{Mismatch, is_in_hole};
use crate::error::Result;
use crate::format::hash::JavaHash;
use crate::format::index::{Entry, Header, Key};
use crate::format::record::Record;
use crate::index::{EntryReader, Index, Slots};
use crate::message::Transaction;
use crate::recovery::Opened;

/// It stops at the first thing that is wrong, since the cure is the same for all.
pub(super) struct IndexCheck<'a> {
    index: Option<&'a Index>,
    log_start: u64,
    /// The files must have the keys of every record below this.
    covered_to: u64,
    files: std::vec::IntoIter<(u64, Header)>,
    current: Option<FileCheck>,
    /// The hash of each key of the record at hand, and whether an entry has been found for it.
    keys: Vec<(u32, bool)>,
    mismatch: Option<Mismatch>,
}

struct FileCheck {
    name: u64,
    header: Header,
    entries: EntryReader,
    next: u32,
    /// The slots as the entries so far would have left them.
    slots: Slots,
}

impl<'a> IndexCheck<'a> {
    pub fn new(opened: &'a Opened) -> Result<Self> {
        let Opened { state, report, .. } = opened;
        let index = match state.index().require() {
            Err(error) if opened.index_enabled => return Err(error),
            index => index.ok(),
        };
        // After Java's crash it is normal for files to be dropped; under our checkpoint it is not.
        let is_damaged = report.index_rebuilt && !report.adopted;
        let reason = "files are missing, or are not what the checkpoint says".to_owned();
        Ok(Self {
            index,
            log_start: state.log().files().start(),
            covered_to: opened.index_replay.map_or(0, |replay| replay.index_from),
            files: index.map(Index::files).unwrap_or_default().into_iter(),
            current: None,
            keys: Vec::new(),
            mismatch: is_damaged.then(|| Mismatch {
                path: state.layout().index_dir(),
                reason,
            }),
        })
    }

    pub fn check(&mut self, record: &Record<'_>, holes: &[Range<u64>]) -> Result<()> {
        let (log_offset, store_timestamp) = (record.log_offset(), record.store_timestamp());
        if self.index.is_none() || self.mismatch.is_some() {
            return Ok(());
        }
        let (topic, routing) = (JavaHash::of_topic(record.topic_bytes()), record.routing());
        self.keys.clear();
        if record.transaction() != Transaction::Rollback {
            routing.for_each_key(|key| self.keys.push((topic.key(key), false)));
            // Whether tags are indexed depends on who wrote the entry, so that one is not required.
            self.keys
                .extend((!routing.tag.is_empty()).then(|| (topic.tag_key(routing.tag), true)));
        }
        self.keys.sort_unstable();
        self.keys.dedup_by_key(|key| key.0);
        while let Some((number, entry, mut header)) = self.take_up_to(log_offset)? {
            if entry.log_offset < log_offset {
                self.expect_no_record(number, &entry, holes);
                continue;
            }
            let has_right_time = match number {
                1 => header.begin_time == store_timestamp,
                _ => {
                    header
                        .admit(
                            &Key {
                                hash: 0,
                                log_offset,
                                store_timestamp,
                            },
                            0,
                        )
                        .seconds
                        == entry.seconds
                }
            };
            match self.keys.binary_search_by_key(&entry.key_hash, |key| key.0) {
                Ok(at) if has_right_time => self.keys[at].1 = true,
                _ => self.fail(format!(
                    "entry {number} does not match the record at log offset {log_offset}"
                )),
            }
        }
        if log_offset < self.covered_to && self.keys.iter().any(|(_, is_found)| !is_found) {
            self.fail(format!("a key of the record at log offset {log_offset} has no entry"));
        }
        Ok(())
    }

    pub fn finish(mut self, holes: &[Range<u64>]) -> Result<Option<Mismatch>> {
        while let Some((number, entry, _)) = self.take_up_to(u64::MAX)? {
            self.expect_no_record(number, &entry, holes);
        }
        Ok(self.mismatch)
    }

    fn expect_no_record(&mut self, number: u32, entry: &Entry, holes: &[Range<u64>]) {
        if entry.log_offset >= self.log_start && !is_in_hole(holes, entry.log_offset) {
            self.fail(format!(
                "entry {number} points at log offset {}, where no record starts",
                entry.log_offset
            ));
        }
    }

    /// The next entry with its number and its file's header, if it points at or below `log_offset`.
    fn take_up_to(&mut self, log_offset: u64) -> Result<Option<(u32, Entry, Header)>> {
        let Some(index) = self.index else { return Ok(None) };
        let geometry = index.dir().geometry;
        while self.mismatch.is_none() {
            let Some(file) = &mut self.current else {
                let Some((name, header)) = self.files.next() else { break };
                let entries = match index.open_readable(name) {
                    // It may have expired since the open, and the rest of the check still counts.
                    Err(error) if error.is_io(NotFound) => {
                        self.mismatch = Some(Mismatch {
                            path: index.dir().path(name),
                            reason: "it is missing".into(),
                        });
                        break;
                    }
                    file => EntryReader::for_scan(file?, geometry),
                };
                self.current = Some(FileCheck {
                    name,
                    header,
                    entries,
                    next: 1,
                    slots: Slots::new(geometry)?,
                });
                continue;
            };
            if file.next >= file.header.count {
                if !index.has_slots(file.name, &file.slots)? {
                    self.fail("the hash slots do not lead to the entries".to_owned());
                }
                self.current = None;
                continue;
            }
            let (number, entry, header) = (file.next, file.entries.get(file.next)?, file.header);
            if entry.log_offset > log_offset {
                break;
            }
            file.next += 1;
            if file.slots.replace(geometry.slot_of(entry.key_hash), number) != entry.previous {
                self.fail(format!("entry {number} breaks its slot's chain"));
            }
            return Ok(Some((number, entry, header)));
        }
        Ok(None)
    }

    fn fail(&mut self, reason: String) {
        if let Some(index) = self.index {
            let path = self
                .current
                .as_ref()
                .map_or_else(|| index.dir().dir.clone(), |file| index.dir().path(file.name));
            self.mismatch.get_or_insert(Mismatch { path, reason });
        }
    }
}
