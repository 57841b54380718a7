//! One index file's hash slots, in private memory and in the file's own byte order.

use crate::disk::{Buffer, File, prefetch};
use crate::error::Result;
use crate::format::index::{Geometry, HEADER_LEN, SLOT_LEN};

const PAGE: usize = 4096;
/// Each such piece costs a publish one sync, and a copy of all the slots would double the store's memory.
const COPIED_AT_ONCE: usize = 2 << 20;

pub(crate) struct Slots {
    /// The start of the file. The header's place is unused, so that pages line up with the file's.
    image: Buffer,
    dirty_pages: Vec<bool>,
}

/// Copies of some pages, on their way to the file.
pub(super) struct Pages {
    bytes: Buffer,
    /// The position in the file of each run of pages.
    runs: Vec<std::ops::Range<usize>>,
}

impl Slots {
    pub fn new(geometry: Geometry) -> Result<Self> {
        let image = Buffer::new(geometry.slot_position(geometry.slots) as usize)?;
        image.prefer_huge_pages();
        Ok(Self { dirty_pages: vec![false; image.len().div_ceil(PAGE)], image })
    }

    pub fn load(file: &File, geometry: Geometry) -> Result<Self> {
        let mut slots = Self::new(geometry)?;
        for piece in file.data_pieces(HEADER_LEN as u64..slots.image.len() as u64)? {
            file.read(piece.start, &mut slots.image[piece.start as usize..piece.end as usize])?;
        }
        Ok(slots)
    }

    #[inline]
    fn position(slot: u32) -> usize {
        HEADER_LEN + SLOT_LEN * slot as usize
    }

    #[inline]
    pub fn get(&self, slot: u32) -> u32 {
        self.image[Self::position(slot)..].first_chunk().map_or(0, |raw| u32::from_be_bytes(*raw))
    }

    #[inline]
    pub fn replace(&mut self, slot: u32, number: u32) -> u32 {
        let (previous, at) = (self.get(slot), Self::position(slot));
        self.image[at..at + SLOT_LEN].copy_from_slice(&number.to_be_bytes());
        self.dirty_pages[at / PAGE] = true;
        previous
    }

    #[inline]
    pub(super) fn prefetch(&self, slot: u32) {
        prefetch(self.image.as_ptr().wrapping_add(Self::position(slot)));
    }

    pub fn values(&self) -> impl Iterator<Item = u32> {
        self.image[HEADER_LEN..].as_chunks().0.iter().map(|raw| u32::from_be_bytes(*raw))
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.dirty_pages.contains(&true)
    }

    /// Fills `pages` with changed pages from `first_page` on. Returns the page to go on from.
    pub(super) fn take_dirty(&mut self, first_page: usize, pages: &mut Pages) -> usize {
        pages.runs.clear();
        let mut filled = 0;
        for (page, dirty) in self.dirty_pages.iter_mut().enumerate().skip(first_page).filter(|(_, dirty)| **dirty) {
            let (start, end) = ((page * PAGE).max(HEADER_LEN), self.image.len().min(page * PAGE + PAGE));
            let Some(copy) = pages.bytes.get_mut(filled..filled + (end - start)) else { return page };
            copy.copy_from_slice(&self.image[start..end]);
            (filled, *dirty) = (filled + copy.len(), false);
            match pages.runs.last_mut() {
                Some(run) if run.end == start => run.end = end,
                _ => pages.runs.push(start..end),
            }
        }
        self.dirty_pages.len()
    }

    /// Takes back pages that could not be written.
    pub(super) fn restore_dirty(&mut self, pages: &Pages) {
        pages.runs.iter().for_each(|run| self.dirty_pages[run.start / PAGE..run.end.div_ceil(PAGE)].fill(true));
    }
}

impl Pages {
    pub fn new() -> Result<Self> {
        Ok(Self { bytes: Buffer::new(COPIED_AT_ONCE)?, runs: Vec::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn write_to(&self, file: &File) -> Result<()> {
        let mut rest = &self.bytes[..];
        for run in &self.runs {
            let bytes;
            (bytes, rest) = rest.split_at(run.len());
            file.write(run.start as u64, bytes)?;
        }
        Ok(())
    }
}
