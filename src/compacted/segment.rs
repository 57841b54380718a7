//! Reading and writing one segment.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{Access, Disk, File};
use crate::error::{Damage, Result};
use crate::format::compacted::{self, BLOCK_ENTRY_LEN, SEGMENT_HEAD, Segment};
use crate::format::record::{Flaw, Record};

const BLOCK_LEN: u64 = 16 << 10;
const WRITE_LEN: usize = 256 << 10;

pub(crate) struct OpenSegment {
    pub file: Arc<File>,
    pub segment: Segment,
    /// Each block's first queue offset and position.
    blocks: Vec<(u64, u64)>,
    /// The records can still be read then, as one block.
    pub has_damaged_blocks: bool,
}

/// Some whole records, as far as the file has them.
pub(crate) struct Block {
    pub bytes: Vec<u8>,
    pub range: Range<u64>,
    /// No record in it has this queue offset or a later one.
    pub end: u64,
}

impl Block {
    /// Each record with its position in the file, or the flaw that is there.
    pub fn records(&self) -> impl Iterator<Item = (u64, Result<Record<'_>, Flaw>)> {
        let found_end = self.range.start + self.bytes.len() as u64;
        let missing = (found_end < self.range.end).then_some((found_end, Err(Flaw::Missing)));
        compacted::records(&self.bytes).map(|(at, found)| (self.range.start + at as u64, found)).chain(missing)
    }
}

impl OpenSegment {
    pub(super) fn new(file: File, segment: Segment) -> Result<Self> {
        let list = file.read_vec(segment.records_end.into(), segment.blocks as usize * BLOCK_ENTRY_LEN)?;
        let has_damaged_blocks = crc32fast::hash(&list) != segment.blocks_crc;
        let blocks =
            if has_damaged_blocks { vec![(0, SEGMENT_HEAD.len() as u64)] } else { compacted::decode_blocks(&list) };
        Ok(Self { file: Arc::new(file), segment, blocks, has_damaged_blocks })
    }

    /// The numbers of the blocks that may have records at or after queue offset `from`.
    pub fn blocks_from(&self, from: u64) -> Range<usize> {
        self.blocks.partition_point(|&(first, _)| first <= from).saturating_sub(1)..self.blocks.len()
    }

    pub fn range_of(&self, number: usize) -> Range<u64> {
        self.blocks[number].1..self.blocks.get(number + 1).map_or(self.segment.records_end.into(), |next| next.1)
    }

    pub fn read(&self, number: usize) -> Result<Block> {
        let range = self.range_of(number);
        let end = self.blocks.get(number + 1).map_or(self.segment.end, |next| next.0);
        Ok(Block {
            bytes: self.file.read_vec(range.start, range.end.saturating_sub(range.start) as usize)?,
            range,
            end,
        })
    }

    pub fn damage(&self, position: u64, reason: impl ToString) -> Damage {
        Damage::outside_log(self.file.path().to_owned(), position, reason)
    }
}

/// A segment that is being built. Dropped unfinished, it removes its file.
pub(crate) struct SegmentWriter {
    disk: Disk,
    file: Option<File>,
    segment: Segment,
    /// What is yet to be written, and where.
    buffer: Vec<u8>,
    written: u64,
    blocks: Vec<u8>,
    block_full_at: u64,
}

impl SegmentWriter {
    pub(super) fn new(disk: &Disk, path: PathBuf, id: u64) -> Result<Self> {
        disk.remove(&path)?;
        Ok(Self {
            disk: disk.clone(),
            file: Some(disk.open(&path, Access::Create)?),
            segment: Segment { id, end: 0, records: 0, records_end: 0, blocks: 0, blocks_crc: 0 },
            buffer: SEGMENT_HEAD.to_vec(),
            written: 0,
            blocks: Vec::new(),
            block_full_at: 0,
        })
    }

    pub fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    pub fn push(&mut self, record: &Record<'_>) -> Result<()> {
        if self.len() >= self.block_full_at {
            self.blocks.extend([record.queue_offset(), self.len()].map(u64::to_be_bytes).as_flattened());
            self.block_full_at = self.len() + BLOCK_LEN;
        }
        self.buffer.extend(record.as_bytes());
        (self.segment.end, self.segment.records) = (record.queue_offset() + 1, self.segment.records + 1);
        if self.buffer.len() >= WRITE_LEN { self.write_out() } else { Ok(()) }
    }

    /// Syncs the file. Its name is synced when a manifest is committed.
    pub fn finish(mut self) -> Result<Segment> {
        let (records_end, blocks) = (self.len() as u32, (self.blocks.len() / BLOCK_ENTRY_LEN) as u32);
        self.buffer.extend(&self.blocks);
        self.write_out()?;
        self.file.iter().try_for_each(File::sync)?;
        self.file = None;
        Ok(Segment { records_end, blocks, blocks_crc: crc32fast::hash(&self.blocks), ..self.segment })
    }

    fn write_out(&mut self) -> Result<()> {
        if let Some(file) = &self.file {
            file.write(self.written, &self.buffer)?;
            // Sent on as it is made, a segment holds up no sync of the log for long.
            file.start_writeback(self.written..self.len());
        }
        self.written = self.len();
        self.buffer.clear();
        Ok(())
    }
}

impl Drop for SegmentWriter {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.file.as_ref().map(|file| self.disk.remove(file.path())) {
            log::debug!("{error}");
        }
    }
}
