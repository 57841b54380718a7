//! One index file's hash slots, in private memory and in the file's own byte order.

use std::ops::Range;

use crate::disk::{Buffer, File, prefetch};
use crate::error::Result;
use crate::format::index::{Geometry, HEADER_LEN, SLOT_LEN};

const PAGE_LEN: usize = 4096;
/// How many bytes of slots a publish copies and writes at a time. Each batch costs one sync, but a copy of all the
/// slots would double the store's memory.
const BATCH_LEN: usize = 4 << 20;

/// A table of hash slots. Each slot contains the number of the newest entry in its chain, or 0 if it is empty.
pub(crate) struct Slots {
    /// An image of the start of the file. The header's bytes are unused, so that pages line up with the file's.
    image: Buffer,
    /// For each page of `image`, whether it has changed since it was last copied out for writing.
    dirty_pages: Vec<bool>,
}

impl Slots {
    /// A table in which every slot is empty.
    pub fn new(geometry: Geometry) -> Result<Self> {
        let image = Buffer::new(geometry.slot_position(geometry.slots) as usize)?;
        image.prefer_huge_pages();
        let dirty_pages = vec![false; image.len().div_ceil(PAGE_LEN)];
        Ok(Self { image, dirty_pages })
    }

    /// Reads the slots of `file`, skipping the holes in the file.
    pub fn load(file: &File, geometry: Geometry) -> Result<Self> {
        let mut slots = Self::new(geometry)?;
        for piece in file.data_pieces(HEADER_LEN as u64..slots.image.len() as u64)? {
            file.read(piece.start, &mut slots.image[piece.start as usize..piece.end as usize])?;
        }
        Ok(slots)
    }

    /// The position of `slot`, both in the file and in the image.
    #[inline]
    fn position(slot: u32) -> usize {
        HEADER_LEN + SLOT_LEN * slot as usize
    }

    #[inline]
    pub fn get(&self, slot: u32) -> u32 {
        self.image[Self::position(slot)..]
            .first_chunk()
            .map_or(0, |raw| u32::from_be_bytes(*raw))
    }

    /// Points `slot` at the entry `number`, and returns the entry number that the slot contained before.
    #[inline]
    pub fn replace(&mut self, slot: u32, number: u32) -> u32 {
        let previous = self.get(slot);
        let position = Self::position(slot);
        self.image[position..position + SLOT_LEN].copy_from_slice(&number.to_be_bytes());
        self.dirty_pages[position / PAGE_LEN] = true;
        previous
    }

    #[inline]
    pub(super) fn prefetch(&self, slot: u32) {
        prefetch(self.image.as_ptr().wrapping_add(Self::position(slot)));
    }

    /// The entry number in each slot, in slot order.
    pub fn values(&self) -> impl Iterator<Item = u32> {
        self.image[HEADER_LEN..]
            .as_chunks()
            .0
            .iter()
            .map(|raw| u32::from_be_bytes(*raw))
    }

    /// How many slots are not empty.
    pub(super) fn used_count(&self) -> u32 {
        self.values().map(|number| u32::from(number != 0)).sum()
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.dirty_pages.contains(&true)
    }

    /// Refills `batch` with as many dirty pages from `first_page` on as fit, and counts those pages as clean.
    /// Returns the page at which the next batch starts.
    pub(super) fn take_dirty(&mut self, first_page: usize, batch: &mut PageBatch) -> usize {
        batch.runs.clear();
        let mut filled = 0;
        for (page, is_dirty) in self.dirty_pages.iter_mut().enumerate().skip(first_page) {
            if !*is_dirty {
                continue;
            }
            let start = (page * PAGE_LEN).max(HEADER_LEN);
            let end = ((page + 1) * PAGE_LEN).min(self.image.len());
            let len = end - start;
            let Some(copy) = batch.bytes.get_mut(filled..filled + len) else {
                return page;
            };
            copy.copy_from_slice(&self.image[start..end]);
            filled += len;
            *is_dirty = false;
            match batch.runs.last_mut() {
                Some(run) if run.end == start => run.end = end,
                _ => batch.runs.push(start..end),
            }
        }
        self.dirty_pages.len()
    }

    /// Counts the pages of `batch` as dirty again, after they could not be written.
    pub(super) fn restore_dirty(&mut self, batch: &PageBatch) {
        for run in &batch.runs {
            self.dirty_pages[run.start / PAGE_LEN..run.end.div_ceil(PAGE_LEN)].fill(true);
        }
    }
}

/// Copies of some dirty pages of slots, which can be written to the file while the index is unlocked.
pub(super) struct PageBatch {
    /// The bytes of all the runs, back to back.
    bytes: Buffer,
    /// The file positions of each run of adjacent pages.
    runs: Vec<Range<usize>>,
}

impl PageBatch {
    pub fn new() -> Result<Self> {
        Ok(Self {
            bytes: Buffer::new(BATCH_LEN)?,
            runs: Vec::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn write_to(&self, file: &File) -> Result<()> {
        let mut written = 0;
        for run in &self.runs {
            file.write(run.start as u64, &self.bytes[written..written + run.len()])?;
            written += run.len();
        }
        Ok(())
    }
}
