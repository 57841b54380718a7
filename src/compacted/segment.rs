//! Reading and writing one segment of a compacted queue.
//!
//! A segment's records are grouped into *blocks*, and a read takes one block at a time. The *block list*, at the end of
//! the file, has each block's first queue offset and file position.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::{Access, Disk, File};
use crate::error::{Damage, Result};
use crate::format::compacted::{self, BLOCK_ENTRY_LEN, SEGMENT_HEAD, Segment};
use crate::format::record::{Flaw, Record};

/// A block ends with the record that brings it to this many bytes.
const BLOCK_LEN: u64 = 16 << 10;
/// A writer writes its buffer out once the buffer contains this many bytes.
const WRITE_LEN: usize = 256 << 10;

/// A segment that is open for reading.
pub(crate) struct OpenSegment {
    pub file: Arc<File>,
    /// What the manifest says about the segment.
    pub segment: Segment,
    block_list: Vec<BlockStart>,
    /// Whether the block list in the file is damaged. The records can still be read then, as one block.
    pub has_damaged_block_list: bool,
}

/// The queue offset and file position of a block's first record.
struct BlockStart {
    queue_offset: u64,
    position: u64,
}

/// A block that has been read from a segment.
pub(crate) struct Block {
    /// The block's records. The bytes are fewer than `range` says if the file is too short.
    pub bytes: Vec<u8>,
    /// The file positions that the block should fill.
    pub range: Range<u64>,
    /// Every record in the block has a queue offset below this one.
    pub end: u64,
}

impl Block {
    /// Yields the file position of each record, with the record or with the flaw that is found in its place.
    /// If the file ends before the block does, the last item is [`Flaw::Missing`].
    pub fn records(&self) -> impl Iterator<Item = (u64, Result<Record<'_>, Flaw>)> {
        let start = self.range.start;
        let records = compacted::records(&self.bytes).map(move |(within, record)| (start + within as u64, record));
        let read_end = start + self.bytes.len() as u64;
        let missing_rest = (read_end < self.range.end).then_some((read_end, Err(Flaw::Missing)));
        records.chain(missing_rest)
    }
}

impl OpenSegment {
    /// Reads the segment's block list from `file`.
    pub(super) fn new(file: File, segment: Segment) -> Result<Self> {
        let list_bytes = file.read_vec(segment.records_end.into(), segment.blocks as usize * BLOCK_ENTRY_LEN)?;
        let has_damaged_block_list = crc32fast::hash(&list_bytes) != segment.blocks_crc;
        let block_list = if has_damaged_block_list {
            vec![BlockStart {
                queue_offset: 0,
                position: SEGMENT_HEAD.len() as u64,
            }]
        } else {
            let decoded = compacted::decode_blocks(&list_bytes);
            decoded
                .into_iter()
                .map(|(queue_offset, position)| BlockStart { queue_offset, position })
                .collect()
        };
        Ok(Self {
            file: Arc::new(file),
            segment,
            block_list,
            has_damaged_block_list,
        })
    }

    /// The numbers of the blocks that may contain records at or after `queue_offset`.
    pub fn blocks_from(&self, queue_offset: u64) -> Range<usize> {
        let first_later_block = self
            .block_list
            .partition_point(|block| block.queue_offset <= queue_offset);
        first_later_block.saturating_sub(1)..self.block_list.len()
    }

    /// The numbers of the blocks that may contain records with one of `queue_offsets`.
    pub(super) fn blocks_within(&self, queue_offsets: &Range<u64>) -> Range<usize> {
        let end = self
            .block_list
            .partition_point(|block| block.queue_offset < queue_offsets.end);
        self.blocks_from(queue_offsets.start).start..end
    }

    /// The file positions of the block `number`.
    pub fn block_range(&self, number: usize) -> Range<u64> {
        let start = self.block_list[number].position;
        let end = self
            .block_list
            .get(number + 1)
            .map_or(self.segment.records_end.into(), |next| next.position);
        start..end
    }

    /// Reads the block `number`.
    pub fn read(&self, number: usize) -> Result<Block> {
        let range = self.block_range(number);
        let end = self
            .block_list
            .get(number + 1)
            .map_or(self.segment.end, |next| next.queue_offset);
        let bytes = self
            .file
            .read_vec(range.start, range.end.saturating_sub(range.start) as usize)?;
        Ok(Block { bytes, range, end })
    }

    /// Describes damage at a file position in this segment.
    pub fn damage(&self, position: u64, reason: impl ToString) -> Damage {
        Damage::outside_log(self.file.path().to_owned(), position, reason)
    }
}

/// A segment that is being built. A writer that is dropped before it has finished removes its file.
pub(crate) struct SegmentWriter {
    disk: Disk,
    /// The file, until the segment is finished.
    file: Option<File>,
    /// What the manifest will say about the segment, as far as that is known yet.
    segment: Segment,
    /// The bytes that have yet to be written.
    buffer: Vec<u8>,
    /// The file position at which `buffer` belongs.
    buffer_position: u64,
    /// The block list so far, encoded.
    block_list: Vec<u8>,
    /// The first record at or after this file position starts a new block.
    next_block_position: u64,
}

impl SegmentWriter {
    /// Creates the file at `path`, replacing any file that is there.
    pub(super) fn new(disk: &Disk, path: PathBuf, id: u64) -> Result<Self> {
        disk.remove(&path)?;
        let file = disk.open(&path, Access::Create)?;
        Ok(Self {
            disk: disk.clone(),
            file: Some(file),
            segment: Segment {
                id,
                end: 0,
                records: 0,
                records_end: 0,
                blocks: 0,
                blocks_crc: 0,
            },
            buffer: SEGMENT_HEAD.to_vec(),
            buffer_position: 0,
            block_list: Vec::new(),
            next_block_position: 0,
        })
    }

    /// The segment's length in bytes so far, including the bytes that are still buffered.
    pub fn len(&self) -> u64 {
        self.buffer_position + self.buffer.len() as u64
    }

    /// Appends `record`. Records must be pushed in the order of their queue offsets.
    pub fn push(&mut self, record: &Record<'_>) -> Result<()> {
        let position = self.len();
        if position >= self.next_block_position {
            self.block_list.extend(record.queue_offset().to_be_bytes());
            self.block_list.extend(position.to_be_bytes());
            self.next_block_position = position + BLOCK_LEN;
        }
        self.buffer.extend(record.as_bytes());
        self.segment.end = record.queue_offset() + 1;
        self.segment.records += 1;
        if self.buffer.len() >= WRITE_LEN {
            self.write_buffer()?;
        }
        Ok(())
    }

    /// Appends the block list and syncs the file. The file's name is synced when a manifest is committed.
    pub fn finish(mut self) -> Result<Segment> {
        self.segment.records_end = self.len() as u32;
        self.segment.blocks = (self.block_list.len() / BLOCK_ENTRY_LEN) as u32;
        self.segment.blocks_crc = crc32fast::hash(&self.block_list);
        self.buffer.extend(&self.block_list);
        self.write_buffer()?;
        if let Some(file) = &self.file {
            file.sync()?;
        }
        self.file = None;
        Ok(self.segment)
    }

    fn write_buffer(&mut self) -> Result<()> {
        if let Some(file) = &self.file {
            file.write(self.buffer_position, &self.buffer)?;
            // A segment that goes to the disk while it is being built delays no sync of the log for long.
            file.start_writeback(self.buffer_position..self.len());
        }
        self.buffer_position = self.len();
        self.buffer.clear();
        Ok(())
    }
}

impl Drop for SegmentWriter {
    fn drop(&mut self) {
        let Some(unfinished) = &self.file else { return };
        if let Err(error) = self.disk.remove(unfinished.path()) {
            log::debug!("{error}");
        }
    }
}
