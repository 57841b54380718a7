//! The collection of records that a read returns, which refers to the log's bytes and keeps them readable.

use std::fmt;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use smallvec::SmallVec;

use crate::commit_log::{LogFiles, View};
use crate::error::Result;
use crate::format::record::Record;

/// Some records. They keep the files that they lie in open and mapped, so they stay valid after the store is closed.
#[derive(Clone, Default)]
pub struct Records {
    /// The views that contain the records. The last one may have been loaded for a record that was not added.
    views: SmallVec<[View; 1]>,
    locations: Vec<Location>,
}

/// Where one of the records is.
#[derive(Clone, Copy)]
struct Location {
    log_offset: u64,
    size: u32,
    /// The index in [`Records::views`] of the view that contains the record.
    view_index: u32,
}

/// Where a record is in a view that has yet to be added to a [`Records`].
pub(super) struct RecordSpan {
    pub log_offset: u64,
    pub size: u32,
}

/// Where some consecutive records lie in a log file, for `sendfile`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileRange<'a> {
    /// The log file, or a compacted topic's file.
    pub file: BorrowedFd<'a>,
    /// The positions of the records' bytes in that file.
    pub range: Range<u64>,
}

impl Records {
    /// How many records there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.locations.len()
    }

    /// Whether there are no records.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.locations.is_empty()
    }

    /// The records, in log order.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        Iter {
            views: &self.views,
            locations: self.locations.iter(),
        }
    }

    /// The bytes of each record, which is not parsed for that.
    #[inline]
    #[cfg(feature = "broker")]
    pub(crate) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.locations.iter().filter_map(|location| {
            let view = self.views.get(location.view_index as usize)?;
            view.bytes(location.log_offset, location.size as usize)
        })
    }

    /// The ranges of files that contain the records, with the same bytes as [`Record::as_bytes`] gives.
    pub fn file_ranges(&self) -> impl Iterator<Item = FileRange<'_>> {
        let view_of = |location: &Location| &self.views[location.view_index as usize];
        let are_adjacent = move |one: &Location, next: &Location| {
            one.log_offset + u64::from(one.size) == next.log_offset && view_of(one).base() == view_of(next).base()
        };
        self.locations.chunk_by(are_adjacent).map(move |run| {
            let view = view_of(&run[0]);
            let start = run[0].log_offset - view.base();
            let len: u64 = run.iter().map(|location| u64::from(location.size)).sum();
            FileRange {
                file: view.file().descriptor(),
                range: start..start + len,
            }
        })
    }

    /// The sum of the records' sizes in bytes.
    #[inline]
    pub(crate) fn total_size(&self) -> usize {
        self.locations.iter().map(|location| location.size as usize).sum()
    }

    /// The records' log offsets. The records from a compacted topic's files have made-up ones, beyond any log.
    pub(super) fn log_offsets(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.locations.iter().map(|location| location.log_offset)
    }

    /// The bytes of memory that the records keep allocated. Mapped records take none but for their locations.
    #[inline]
    #[cfg(feature = "broker")]
    pub(crate) fn memory(&self) -> usize {
        let copied: usize = self.views.iter().map(View::copied_len).sum();
        copied + self.views.capacity() * size_of::<View>() + self.locations.capacity() * size_of::<Location>()
    }

    pub(super) fn reserve(&mut self, count: usize) {
        self.locations.reserve(count);
    }

    /// Returns the `size` bytes at `log_offset`, or `None` if the log lacks them.
    /// It leaves them in the last view, so that [`Self::push_loaded`] can add them as a record.
    #[inline(always)]
    pub(super) fn load(&mut self, files: &LogFiles, log_offset: u64, size: u32) -> Result<Option<&[u8]>> {
        let len = size as usize;
        let is_loaded = self.views.last().is_some_and(|view| view.covers(log_offset, len));
        if !is_loaded {
            let views_in_use = self.locations.last().map_or(0, |last| last.view_index as usize + 1);
            self.views.truncate(views_in_use);
            let Some(view) = files.view(log_offset, len)? else {
                return Ok(None);
            };
            self.views.push(view);
        }
        Ok(self.views.last().and_then(|view| view.bytes(log_offset, len)))
    }

    /// Adds a record that lies in the last view.
    #[inline]
    pub(super) fn push_loaded(&mut self, log_offset: u64, size: u32) {
        self.locations.push(Location {
            log_offset,
            size,
            view_index: self.views.len() as u32 - 1,
        });
    }

    /// Adds `view`, and the records that lie at `spans` in it.
    pub(super) fn push_view(&mut self, view: View, spans: &[RecordSpan]) {
        self.views.push(view);
        for span in spans {
            self.push_loaded(span.log_offset, span.size);
        }
    }

    /// Starts loading the `len` bytes at `log_offset` into the CPU's cache, if the last view maps them.
    #[inline]
    pub(super) fn prefetch(&self, log_offset: u64, len: usize) {
        if let Some(view) = self.views.last() {
            view.prefetch(log_offset, len);
        }
    }

    pub(super) fn reverse(&mut self) {
        self.locations.reverse();
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = Record<'a>;
    type IntoIter = Iter<'a>;

    #[inline]
    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

/// An iterator over [`Records`].
#[derive(Clone)]
pub struct Iter<'a> {
    views: &'a [View],
    locations: std::slice::Iter<'a, Location>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let location = self.locations.next()?;
        let view = self.views.get(location.view_index as usize)?;
        let bytes = view.bytes(location.log_offset, location.size as usize)?;
        Record::parse(bytes).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.locations.size_hint()
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
