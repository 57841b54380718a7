//! The cursor, which walks the log record by record.

mod search;

use std::ops::Range;

use super::{LogFiles, View};
use crate::error::Result;
use crate::format::record::{self, Flaw, Frame, HEAD_LEN, PEEK_LEN, Record};

/// Where the log is not mapped, a cursor's first read is this long. Later reads grow, up to the maximum.
const MIN_READ_LEN: usize = 1024;
const MAX_READ_LEN: usize = 1 << 20;

/// How many records ahead a cursor prefetches into the CPU's cache. A record takes less time when only its frame is
/// checked, so more records are needed to hide the wait for memory.
const PREFETCH_DISTANCE_FOR_CHECKSUMS: usize = 4;
const PREFETCH_DISTANCE_FOR_FRAMES: usize = 16;
/// The most bytes of one record that a cursor prefetches.
const MAX_PREFETCH_LEN: usize = 2048;

/// How thoroughly a cursor checks each record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    /// Only the record's lengths and log offset, which is enough for what this process has just written.
    Lengths,
    /// The frame and the record's checksums.
    Checksums,
}

/// What [`Cursor::next`] has found.
pub(crate) enum Step<'a> {
    Record(Record<'a>),
    /// The cursor has reached the limit.
    End,
    /// No valid record is at the cursor, which stays where it is.
    Invalid(Flaw),
}

pub(crate) struct Cursor {
    position: u64,
    /// The end of the file that contains `position`. A value at or below `position` means that it is not known yet.
    file_end: u64,
    /// The bytes that were loaded last.
    view: Option<View>,
    /// The next load asks for at least this many bytes.
    read_len: usize,
}

impl Cursor {
    pub fn at(log_offset: u64) -> Self {
        Self {
            position: log_offset,
            file_end: 0,
            view: None,
            read_len: MIN_READ_LEN,
        }
    }

    /// The log offset at which the next step starts.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Returns the next record below `limit`, stepping over blanks. `limit` is a record boundary or `u64::MAX`.
    #[inline(always)]
    pub fn next(&mut self, files: &LogFiles, limit: u64, check: Check) -> Result<Step<'_>> {
        let size = loop {
            let log_offset = self.position;
            if log_offset >= limit {
                return Ok(Step::End);
            }
            if log_offset >= self.file_end {
                self.file_end = files.base_of(log_offset).saturating_add(files.file_len());
            }
            let left_in_file = self.file_end - log_offset;
            let left_to_limit = limit - log_offset;
            let prefix_len = left_in_file.min(left_to_limit).min(PEEK_LEN as u64) as usize;
            let prefix = self.load_prefix(files, prefix_len)?;
            match record::peek(prefix, log_offset, left_in_file) {
                Ok(Frame::Record { size }) if size as u64 <= left_to_limit => break size,
                Ok(Frame::Record { .. }) => return Ok(Step::Invalid(Flaw::Lengths)),
                Ok(Frame::Blank) => {
                    self.position = self.file_end;
                    // A cursor that rests here must not keep the file open, or its expiry would free no space.
                    self.view = None;
                }
                Err(flaw) => return Ok(Step::Invalid(flaw)),
            }
        };

        self.load(files, size)?;
        let Some(bytes) = self.view.as_ref().and_then(|view| view.bytes(self.position, size)) else {
            return Ok(Step::Invalid(Flaw::Missing));
        };
        let Ok(record) = Record::parse(bytes) else {
            return Ok(Step::Invalid(Flaw::Lengths));
        };
        self.prefetch(&record, limit, check);
        if check == Check::Checksums
            && let Err(flaw) = record.verify(files.requires_crc(self.position))
        {
            return Ok(Step::Invalid(flaw));
        }
        self.position += size as u64;
        Ok(Step::Record(record))
    }

    /// Moves forward to `log_offset`, where a record of the same file ends, without reading the records before it.
    #[inline]
    pub fn skip_to(&mut self, log_offset: u64) {
        self.position = log_offset;
    }

    /// Moves from an invalid record to the next valid one, or to `limit`. Returns the log offsets that were skipped.
    pub fn skip_damage(&mut self, files: &LogFiles, limit: u64) -> Result<Range<u64>> {
        let start = self.position;
        let end = files.next_good_record(start + 1, limit)?.unwrap_or(limit);
        *self = Self::at(end);
        Ok(start..end)
    }

    /// Parses again the record that [`Self::next`] has just returned, which has `size` bytes.
    pub fn last_record(&self, size: usize) -> Option<Record<'_>> {
        let bytes = self.view.as_ref()?.bytes(self.position - size as u64, size)?;
        Record::parse(bytes).ok()
    }

    /// The view that contains the record that [`Self::next`] has just returned.
    pub fn into_view(self) -> Option<View> {
        self.view
    }

    /// Returns the `len` bytes at the cursor. A file that ends before them may still contain a blank, so in that case
    /// it returns only the head, or no bytes if the file lacks that too.
    #[inline(always)]
    fn load_prefix(&mut self, files: &LogFiles, len: usize) -> Result<&[u8]> {
        let is_loaded = self.load(files, len)?;
        if is_loaded {
            Ok(self.loaded_bytes(len))
        } else {
            Ok(self.loaded_bytes(HEAD_LEN.min(len)))
        }
    }

    /// Prefetches a later record. Neighbours tend to be of one shape, so `record`, which is at the cursor, predicts
    /// where the later one is.
    #[inline(always)]
    fn prefetch(&self, record: &Record<'_>, limit: u64, check: Check) {
        let Some(view) = &self.view else { return };
        let size = record.as_bytes().len();
        let tail_len = record.len_after_body();
        let (distance, len) = match check {
            Check::Checksums => (PREFETCH_DISTANCE_FOR_CHECKSUMS, size),
            // Without checksums, only the bytes between two bodies are read.
            Check::Lengths => (PREFETCH_DISTANCE_FOR_FRAMES, size - record.body().len()),
        };
        let log_offset = self.position + (distance * size - tail_len) as u64;
        // A prefetch beyond the limit would take cache lines away from the writer.
        if log_offset < limit {
            view.prefetch(log_offset, len.min(MAX_PREFETCH_LEN));
        }
    }

    /// Makes the view cover the `len` bytes at the cursor, and returns whether the file has them.
    #[inline(always)]
    fn load(&mut self, files: &LogFiles, len: usize) -> Result<bool> {
        if self.is_loaded(len) {
            Ok(true)
        } else {
            self.load_new_view(files, len)
        }
    }

    #[cold]
    fn load_new_view(&mut self, files: &LogFiles, len: usize) -> Result<bool> {
        self.view = files.view(self.position, len.max(self.read_len))?;
        self.read_len = MAX_READ_LEN.min(self.read_len * 4);
        Ok(self.is_loaded(len))
    }

    #[inline(always)]
    fn is_loaded(&self, len: usize) -> bool {
        self.view.as_ref().is_some_and(|view| view.covers(self.position, len))
    }

    /// The `len` bytes at the cursor, or no bytes if the view does not cover them.
    #[inline]
    fn loaded_bytes(&self, len: usize) -> &[u8] {
        self.view
            .as_ref()
            .and_then(|view| view.bytes(self.position, len))
            .unwrap_or_default()
    }
}
