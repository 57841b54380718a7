//! What reads return: records that stay valid for as long as they are held.

use std::fmt;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use smallvec::SmallVec;

use crate::commit_log::{LogFiles, View};
use crate::error::{Damage, Result};
use crate::format::record::Record;

/// Some records, and a hold on the mapped files that they lie in. They outlive the store's close.
#[derive(Clone, Default)]
pub struct Records {
    views: SmallVec<[View; 1]>,
    places: Vec<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    log_offset: u64,
    size: u32,
    view: u32,
}

/// Where some consecutive records lie in a log file, for `sendfile`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileRange<'a> {
    /// The log file, or a compacted topic's file.
    pub file: BorrowedFd<'a>,
    /// The records' bytes in it.
    pub range: Range<u64>,
}

impl Records {
    /// How many records there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// The records, in log order.
    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        Iter {
            views: &self.views,
            places: self.places.iter(),
        }
    }

    /// The same bytes as the records' [`Record::as_bytes`], as ranges of files.
    pub fn file_ranges(&self) -> impl Iterator<Item = FileRange<'_>> {
        let base = |place: &Place| self.views[place.view as usize].base();
        let adjoin = move |one: &Place, next: &Place| {
            one.log_offset + u64::from(one.size) == next.log_offset && base(one) == base(next)
        };
        self.places.chunk_by(adjoin).map(move |run| {
            let start = run[0].log_offset - base(&run[0]);
            let len: u64 = run.iter().map(|place| u64::from(place.size)).sum();
            FileRange {
                file: self.views[run[0].view as usize].file().descriptor(),
                range: start..start + len,
            }
        })
    }

    pub(super) fn reserve(&mut self, count: usize) {
        self.places.reserve(count);
    }

    /// The `size` bytes at `log_offset`, which [`Self::keep`] can then add; `None` if the file lacks them.
    #[inline(always)]
    pub(super) fn load(&mut self, files: &LogFiles, log_offset: u64, size: u32) -> Result<Option<&[u8]>> {
        if !self
            .views
            .last()
            .is_some_and(|view| view.covers(log_offset, size as usize))
        {
            self.views
                .truncate(self.places.last().map_or(0, |place| place.view as usize + 1));
            let Some(view) = files.view(log_offset, size as usize)? else {
                return Ok(None);
            };
            self.views.push(view);
        }
        Ok(self.views.last().and_then(|view| view.bytes(log_offset, size as usize)))
    }

    #[inline]
    pub(super) fn keep(&mut self, log_offset: u64, size: u32) {
        self.places.push(Place {
            log_offset,
            size,
            view: self.views.len() as u32 - 1,
        });
    }

    pub(super) fn bytes(&self) -> usize {
        self.places.iter().map(|place| place.size as usize).sum()
    }

    /// Adds the records that lie in `view` at these offsets, with these sizes.
    pub(super) fn keep_with(&mut self, view: View, places: &[(u64, u32)]) {
        self.views.push(view);
        places
            .iter()
            .for_each(|&(log_offset, size)| self.keep(log_offset, size));
    }

    #[inline]
    pub(super) fn prefetch(&self, log_offset: u64, len: usize) {
        if let Some(view) = self.views.last() {
            view.prefetch(log_offset, len);
        }
    }

    pub(super) fn sort(&mut self) {
        self.places.sort_by_key(|place| place.log_offset);
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

/// An iterator over [`Records`].
#[derive(Clone)]
pub struct Iter<'a> {
    views: &'a [View],
    places: std::slice::Iter<'a, Place>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let place = self.places.next()?;
        Record::parse(
            self.views
                .get(place.view as usize)?
                .bytes(place.log_offset, place.size as usize)?,
        )
        .ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.places.size_hint()
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// How a get went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GetStatus {
    /// There is at least one message.
    Found,
    /// The offset is the queue's end.
    NothingNew,
    /// Messages were passed over, and none was returned. There may be more after them.
    NothingMatched,
    /// The offset lies below the oldest message kept.
    Expired,
    /// The offset lies beyond the queue's end.
    BeyondEnd,
    /// The next message is not in the page cache, and the get was not to wait for the disk.
    NotCached,
}

/// The result of a get.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) records: Records,
    pub(super) status: GetStatus,
    pub(super) next_offset: u64,
    pub(super) queue_range: Range<u64>,
}

impl Batch {
    /// How the get went.
    pub fn status(&self) -> GetStatus {
        self.status
    }

    /// The queue offset to get from next, whatever the status.
    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }

    /// The offsets that the queue held at the time.
    pub fn queue_range(&self) -> Range<u64> {
        self.queue_range.clone()
    }
}

/// The result of a query by key.
#[derive(Clone, Debug)]
pub struct Hits {
    pub(super) records: Records,
    pub(super) has_more: bool,
    pub(super) damage: Vec<Damage>,
}

impl Hits {
    /// The places where the index has the key, but the log has no good record. They hide no other hit.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Whether older messages match too, beyond the count that was asked for.
    pub fn has_more(&self) -> bool {
        self.has_more
    }
}

macro_rules! holds_records {
    ($($type:ty),+) => {$(
        impl $type {
            /// The messages.
            pub fn records(&self) -> &Records {
                &self.records
            }

            /// How many messages there are.
            pub fn len(&self) -> usize {
                self.records.len()
            }

            /// Whether there are none.
            pub fn is_empty(&self) -> bool {
                self.records.is_empty()
            }

            /// The messages, in log order.
            #[inline]
            pub fn iter(&self) -> Iter<'_> {
                self.records.iter()
            }
        }
    )+};
}
holds_records!(Batch, Hits);

macro_rules! iterates {
    ($($type:ty),+) => {$(
        impl<'a> IntoIterator for &'a $type {
            type Item = Record<'a>;
            type IntoIter = Iter<'a>;

            #[inline]
            fn into_iter(self) -> Iter<'a> {
                self.iter()
            }
        }
    )+};
}
iterates!(Records, Batch, Hits);

/// One record, and a hold on the mapped file that it lies in.
#[derive(Clone, Debug)]
pub struct OwnedRecord(pub(super) Records);

impl OwnedRecord {
    /// The record.
    ///
    /// # Panics
    /// If another program has overwritten the record's lengths since it was read.
    pub fn record(&self) -> Record<'_> {
        self.0.iter().next().expect("the record was checked when it was read")
    }
}
