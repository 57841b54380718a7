//! Walking the log record by record, and finding the next good one after damage.

use std::ops::Range;

use super::{LogFiles, View};
use crate::disk::Access;
use crate::error::Result;
use crate::format::record::{self, Flaw, Frame, HEAD_LEN, MAGIC_V1, PEEK_LEN, Record};

/// Where records are copied and not mapped, a walk reads more and more at once, up to this.
const MAX_READ_AHEAD: usize = 1 << 20;

/// How far ahead records are fetched. Without checksums each takes less time, so it takes more of them to hide the wait.
const CHECKED_AHEAD: usize = 4;
const FRAMES_AHEAD: usize = 16;
const MAX_FETCHED: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    /// Lengths and position: enough for what this process has just written.
    Frame,
    Checksums,
}

pub(crate) enum Step<'a> {
    Record(Record<'a>),
    /// The limit is reached.
    End,
    /// No good record is at the cursor, which stays where it is.
    Invalid(Flaw),
}

pub(crate) struct Cursor {
    position: u64,
    /// The end of the file that holds `position`, or anything lower if that is yet to be worked out.
    file_end: u64,
    view: Option<View>,
    read_ahead: usize,
}

impl Cursor {
    pub fn at(position: u64) -> Self {
        Self {
            position,
            file_end: 0,
            view: None,
            read_ahead: 1024,
        }
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Steps over blanks to the next record below `limit`, which is a record boundary or `u64::MAX`.
    #[inline(always)]
    pub fn next(&mut self, files: &LogFiles, limit: u64, check: Check) -> Result<Step<'_>> {
        let size = loop {
            let offset = self.position;
            if offset >= limit {
                return Ok(Step::End);
            }
            if offset >= self.file_end {
                self.file_end = files.base_of(offset).saturating_add(files.file_len());
            }
            let left = self.file_end - offset;
            let prefix_len = left.min(limit - offset).min(PEEK_LEN as u64) as usize;
            let prefix = match self.load(files, prefix_len)? {
                true => self.bytes(prefix_len),
                // A file cut short may still hold a blank.
                false => self.bytes(HEAD_LEN.min(prefix_len)),
            };
            match record::peek(prefix, offset, left) {
                Ok(Frame::Record { size }) if size as u64 <= limit - offset => break size,
                Ok(Frame::Record { .. }) => return Ok(Step::Invalid(Flaw::Lengths)),
                // A cursor that rests here must not keep an expired file's space from being freed.
                Ok(Frame::Blank) => (self.position, self.view) = (self.file_end, None),
                Err(flaw) => return Ok(Step::Invalid(flaw)),
            }
        };
        self.load(files, size)?;
        if let Some(view) = &self.view {
            // Neighbours tend to be of one size. Without checksums, a walk reads only where one ends and the next begins.
            let (ahead, len) = match check {
                Check::Checksums => (CHECKED_AHEAD, size.min(MAX_FETCHED)),
                Check::Frame => (FRAMES_AHEAD, 2 * PEEK_LEN - 32),
            };
            let at = self.position + (ahead * size - PEEK_LEN / 2) as u64;
            // Beyond the limit they would be taken from under the writer.
            if at < limit {
                view.prefetch(at, len);
            }
        }
        let Some(bytes) = self.view.as_ref().and_then(|view| view.bytes(self.position, size)) else {
            return Ok(Step::Invalid(Flaw::Missing));
        };
        let Ok(record) = Record::parse(bytes) else {
            return Ok(Step::Invalid(Flaw::Lengths));
        };
        if check == Check::Checksums
            && let Err(flaw) = record.verify(files.requires_crc(self.position))
        {
            return Ok(Step::Invalid(flaw));
        }
        self.position += size as u64;
        Ok(Step::Record(record))
    }

    /// Moves from a bad spot to the next good record, or to `limit`. Returns the stretch passed over.
    pub fn skip_damage(&mut self, files: &LogFiles, limit: u64) -> Result<Range<u64>> {
        let from = self.position;
        *self = Self::at(files.next_good_record(from + 1, limit)?.unwrap_or(limit));
        Ok(from..self.position)
    }

    /// The record last returned, which had `size` bytes.
    pub fn last_record(&self, size: usize) -> Option<Record<'_>> {
        Record::parse(self.view.as_ref()?.bytes(self.position - size as u64, size)?).ok()
    }

    /// The view that holds the record last returned.
    pub fn into_view(self) -> Option<View> {
        self.view
    }

    #[inline(always)]
    fn load(&mut self, files: &LogFiles, len: usize) -> Result<bool> {
        if self.covers(len) {
            Ok(true)
        } else {
            self.load_more(files, len)
        }
    }

    #[cold]
    fn load_more(&mut self, files: &LogFiles, len: usize) -> Result<bool> {
        self.view = files.view(self.position, len.max(self.read_ahead))?;
        self.read_ahead = MAX_READ_AHEAD.min(self.read_ahead * 4);
        Ok(self.covers(len))
    }

    #[inline(always)]
    fn covers(&self, len: usize) -> bool {
        self.view.as_ref().is_some_and(|view| view.covers(self.position, len))
    }

    #[inline]
    fn bytes(&self, len: usize) -> &[u8] {
        self.view
            .as_ref()
            .and_then(|view| view.bytes(self.position, len))
            .unwrap_or_default()
    }
}

/// The offsets at which `bytes`, taken from log offset `start`, have a magic and that very offset where a record does.
fn starts_in(bytes: &[u8], start: u64) -> impl Iterator<Item = u64> {
    const COMMON_MAGIC: &[u8] = MAGIC_V1.to_be_bytes().split_at(3).0;
    memchr::memmem::find_iter(bytes, COMMON_MAGIC).filter_map(move |magic_at| {
        let offset = (start + magic_at as u64).checked_sub(4)?;
        (bytes.get(magic_at + 24..magic_at + 32)? == offset.to_be_bytes()).then_some(offset)
    })
}

impl LogFiles {
    /// What `inspect` makes of the good record that starts exactly at `offset`, or why there is none.
    pub fn with_record<T>(
        &self,
        offset: u64,
        limit: u64,
        inspect: impl FnOnce(&Record<'_>) -> T,
    ) -> Result<Result<T, Flaw>> {
        Ok(match Cursor::at(offset).next(self, limit, Check::Checksums)? {
            Step::Record(record) if record.log_offset() == offset => Ok(inspect(&record)),
            Step::Invalid(flaw) => Err(flaw),
            _ => Err(Flaw::Magic),
        })
    }

    /// Where the last record starts that does so at `offset`, or at most `reach` before it in its file.
    pub fn last_start_near(&self, offset: u64, reach: u64) -> Result<Option<u64>> {
        let (lowest, mut len) = (self.base_of(offset).max(offset.saturating_sub(reach)), 2048);
        let mut end = offset + 1;
        while end > lowest {
            let start = end.saturating_sub(len).max(lowest);
            let Some(file) = self.open_unmapped(self.base_of(offset))? else {
                break;
            };
            let bytes = file.read_vec(start - self.base_of(offset), (end - start) as usize + PEEK_LEN)?;
            let found = starts_in(&bytes, start).take_while(|&found| found < end).last();
            if found.is_some() {
                return Ok(found);
            }
            (end, len) = (start, len * 8);
        }
        Ok(None)
    }

    /// The first good record that starts in `from..limit`. Since a record names its own offset,
    /// one quoted inside a body is not mistaken for it.
    pub fn next_good_record(&self, from: u64, limit: u64) -> Result<Option<u64>> {
        for base in self
            .bases()?
            .into_iter()
            .filter(|base| (self.base_of(from)..limit).contains(base))
        {
            let Some(file) = self.open(base, Access::Read)? else {
                continue;
            };
            for piece in file.data_pieces(from.max(base) - base..self.file_len().min(limit - base))? {
                let bytes = file.read_vec(piece.start, (piece.end - piece.start) as usize + PEEK_LEN)?;
                for offset in starts_in(&bytes, base + piece.start) {
                    if (from..limit).contains(&offset) && self.with_record(offset, u64::MAX, |_| ())?.is_ok() {
                        return Ok(Some(offset));
                    }
                }
            }
        }
        Ok(None)
    }
}
