//! Reading and writing a compacted queue's *key lookup*, which leads from a key's hash to its records' offsets.
//!
//! A lookup names queue offsets and not file positions, so it still serves while a merge rewrites the segments.

use std::cmp::Reverse;
use std::ops::Range;

use crate::disk::File;
use crate::error::{Damage, Error, Result};
use crate::format::key_lookup::{self, BUCKET_LEN, ENTRY_LEN, Entry, HEAD_LEN, Head};

/// A search reads this many entries at once. Only a key with many records makes a bucket larger.
const SEARCH_ENTRIES: u64 = 128;
/// A pass over a whole lookup reads this many entries at once.
const SCAN_ENTRIES: u64 = 8192;
/// A writer writes a buffer out once the buffer contains this many bytes.
const WRITE_LEN: usize = 256 << 10;

/// A lookup that is open for reading.
pub(crate) struct OpenLookup {
    file: File,
    head: Head,
}

impl OpenLookup {
    /// Reads the head from `file`. Returns `None` if it is damaged, or has another format version.
    pub(super) fn new(file: File) -> Result<Option<Self>> {
        let head = Head::decode(&file.read_vec(0, HEAD_LEN)?);
        Ok(head.map(|head| Self { file, head }))
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    /// The entries that have `key_hash` and a log offset below `before`, newest first.
    pub(super) fn find(&self, key_hash: u64, before: u64) -> Result<impl Iterator<Item = Result<Entry>>> {
        let last_unwanted = Entry {
            key_hash,
            log_offset: Reverse(before),
            queue_offset: u64::MAX,
        };
        let bucket = self.read_bucket(self.head.bucket_of(key_hash))?;
        // The first wanted entry is in this range, or just after it.
        let mut candidates = bucket.clone();
        while candidates.end - candidates.start > SEARCH_ENTRIES {
            let middle = candidates.start.midpoint(candidates.end);
            let probed = self.entries(middle..middle + 1, 1).next().transpose()?;
            if probed.is_some_and(|entry| entry <= last_unwanted) {
                candidates.start = middle + 1;
            } else {
                candidates.end = middle;
            }
        }
        Ok(self
            .entries(candidates.start..bucket.end, SEARCH_ENTRIES)
            .skip_while(move |entry| entry.as_ref().is_ok_and(|entry| *entry <= last_unwanted))
            .take_while(move |entry| !entry.as_ref().is_ok_and(|entry| entry.key_hash != key_hash)))
    }

    /// Every entry, in order.
    pub fn all_entries(&self) -> Entries<'_> {
        self.entries(0..self.head.entries, SCAN_ENTRIES)
    }

    /// Fails at the first damaged bucket or entry.
    pub fn check(&self) -> Result<()> {
        let buckets = self.head.buckets();
        for first in (0..buckets).step_by(SCAN_ENTRIES as usize) {
            let start = self.head.bucket_position(first);
            let mut raw_buckets = vec![[0; BUCKET_LEN]; SCAN_ENTRIES.min(buckets - first) as usize];
            self.file.read(start, raw_buckets.as_flattened_mut())?;
            for (position, raw) in (start..).step_by(BUCKET_LEN).zip(&raw_buckets) {
                self.decode_bucket(position, raw)?;
            }
        }
        self.all_entries().try_for_each(|entry| entry.map(drop))
    }

    fn read_bucket(&self, number: u64) -> Result<Range<u64>> {
        let position = self.head.bucket_position(number);
        self.decode_bucket(position, &self.file.read_vec(position, BUCKET_LEN)?)
    }

    fn decode_bucket(&self, position: u64, raw: &[u8]) -> Result<Range<u64>> {
        key_lookup::decode_bucket(position, raw)
            .filter(|entries| entries.start <= entries.end && entries.end <= self.head.entries)
            .ok_or_else(|| checksum_error(&self.file, position))
    }

    fn entries(&self, numbers: Range<u64>, entries_per_read: u64) -> Entries<'_> {
        let positions = self.head.entry_position(numbers.start)..self.head.entry_position(numbers.end);
        Entries::new(&self.file, positions, entries_per_read)
    }
}

/// An iterator over consecutive entries in a file, which checks each.
pub(crate) struct Entries<'a> {
    file: &'a File,
    /// The file positions of the entries that have yet to be yielded.
    positions: Range<u64>,
    entries_per_read: u64,
    /// The first of those entries, as far as they have been read.
    buffered: std::vec::IntoIter<[u8; ENTRY_LEN]>,
}

impl<'a> Entries<'a> {
    pub fn new(file: &'a File, positions: Range<u64>, entries_per_read: u64) -> Self {
        Self {
            file,
            positions,
            entries_per_read,
            buffered: Vec::new().into_iter(),
        }
    }

    fn read_next(&mut self) -> Result<Entry> {
        let position = self.positions.start;
        self.positions.start += ENTRY_LEN as u64;
        if self.buffered.len() == 0 {
            let remaining = (self.positions.end - position) / ENTRY_LEN as u64;
            let mut raw_entries = vec![[0; ENTRY_LEN]; remaining.min(self.entries_per_read) as usize];
            self.file.read(position, raw_entries.as_flattened_mut())?;
            self.buffered = raw_entries.into_iter();
        }
        let entry = self.buffered.next().and_then(|raw| Entry::decode(position, &raw));
        entry.ok_or_else(|| checksum_error(self.file, position))
    }
}

impl Iterator for Entries<'_> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        (!self.positions.is_empty()).then(|| self.read_next())
    }
}

fn checksum_error(file: &File, position: u64) -> Error {
    Damage::outside_log(file.path().to_owned(), position, "the key lookup fails its checksum").into()
}

/// Writes a lookup to `file`. `entries` must be sorted, and as many as `head` says.
pub(super) fn write(file: &File, head: &Head, entries: impl Iterator<Item = Result<Entry>>) -> Result<()> {
    let mut bucket_writer = BufferedWriter::new(file, 0);
    bucket_writer.push(&head.encode())?;
    let mut entry_writer = BufferedWriter::new(file, head.entry_position(0));
    let mut entries = entries.peekable();
    let mut written_count = 0;
    for bucket in 0..head.buckets() {
        let first_number = written_count;
        let is_in_later_bucket = |entry: &Entry| head.bucket_of(entry.key_hash) > bucket;
        while let Some(entry) = entries.next_if(|entry| !entry.as_ref().is_ok_and(is_in_later_bucket)) {
            entry_writer.push(&entry?.encode(entry_writer.position()))?;
            written_count += 1;
        }
        let raw_bucket = key_lookup::encode_bucket(bucket_writer.position(), first_number..written_count);
        bucket_writer.push(&raw_bucket)?;
    }
    bucket_writer.flush()?;
    entry_writer.flush()
}

/// Writes consecutive bytes to a file, in large pieces.
pub(crate) struct BufferedWriter<'a> {
    file: &'a File,
    buffer: Vec<u8>,
    /// The file position at which `buffer` belongs.
    buffer_position: u64,
}

impl<'a> BufferedWriter<'a> {
    pub fn new(file: &'a File, position: u64) -> Self {
        Self {
            file,
            buffer: Vec::new(),
            buffer_position: position,
        }
    }

    /// The file position of the next byte.
    pub fn position(&self) -> u64 {
        self.buffer_position + self.buffer.len() as u64
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend(bytes);
        if self.buffer.len() >= WRITE_LEN {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        self.file.write(self.buffer_position, &self.buffer)?;
        // A file that goes to the disk while it is being built delays no sync of the log for long.
        self.file.start_writeback(self.buffer_position..self.position());
        self.buffer_position = self.position();
        self.buffer.clear();
        Ok(())
    }
}
