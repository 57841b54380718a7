//! The formats of a compacted queue's files: segments of records, and the manifest that lists the current segments.
//!
//! A segment has a head, records as they were in the log, and a block list. A block is about 16 KiB of records, and
//! the list gives the queue offset and file position of each block's first record.

use super::record::{self, Flaw, Frame, HEAD_LEN, Record};
use super::{Reader, field};
use crate::message::KEYS;

pub(crate) const MANIFEST_MAGIC: [u8; 8] = *b"MQSCMAN\n";
/// The first bytes of a segment: its magic, and format version 1.
pub(crate) const SEGMENT_HEAD: [u8; 12] = *b"MQSCSEG\n\0\0\0\x01";
/// The length of one entry in a segment's block list.
pub(crate) const BLOCK_ENTRY_LEN: usize = 16;

/// The state of one compacted queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Manifest {
    /// The first queue offset that the segments cover.
    pub start: u64,
    /// The queue offset after the last one that the segments cover. From here on, the queue is read from the log.
    pub end: u64,
    /// The log offset at which the last record that the segments cover ended.
    pub log_end: u64,
    /// Below this queue offset, no key occurs twice.
    pub clean_end: u64,
    /// Pairs of a queue offset and a time: the tombstones below the offset had been applied by that time.
    pub tombstones: Vec<(u64, i64)>,
    /// The segments, in queue order.
    pub segments: Vec<Segment>,
}

/// The manifest's description of one segment file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    /// The number that is the file's name.
    pub id: u64,
    /// The queue offset after the segment's last record.
    pub end: u64,
    /// The number of records.
    pub records: u64,
    /// The file position at which the records end and the block list starts.
    pub records_end: u32,
    /// The number of entries in the block list.
    pub blocks: u32,
    /// The CRC of the block list.
    pub blocks_crc: u32,
}

impl Segment {
    /// The total size of the segment's records, in bytes.
    pub fn records_len(&self) -> u64 {
        u64::from(self.records_end).saturating_sub(SEGMENT_HEAD.len() as u64)
    }

    pub fn file_len(&self) -> u64 {
        u64::from(self.records_end) + u64::from(self.blocks) * BLOCK_ENTRY_LEN as u64
    }
}

impl Manifest {
    /// The number of records in all the segments.
    pub fn records(&self) -> u64 {
        self.segments.iter().map(|segment| segment.records).sum()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [self.start, self.end, self.log_end, self.clean_end]
            .map(u64::to_be_bytes)
            .concat();
        bytes.push(self.tombstones.len() as u8);
        for (offset, time) in &self.tombstones {
            bytes.extend(offset.to_be_bytes());
            bytes.extend(time.to_be_bytes());
        }
        for segment in &self.segments {
            bytes.extend(segment.id.to_be_bytes());
            bytes.extend(segment.end.to_be_bytes());
            bytes.extend(segment.records.to_be_bytes());
            bytes.extend(segment.records_end.to_be_bytes());
            bytes.extend(segment.blocks.to_be_bytes());
            bytes.extend(segment.blocks_crc.to_be_bytes());
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let start = reader.u64()?;
        let end = reader.u64()?;
        let log_end = reader.u64()?;
        let clean_end = reader.u64()?;
        let tombstone_count = reader.u8()?;
        let mut tombstones = Vec::new();
        for _ in 0..tombstone_count {
            let offset = reader.u64()?;
            let time = reader.i64()?;
            tombstones.push((offset, time));
        }
        let mut segments = Vec::new();
        while !reader.remaining().is_empty() {
            segments.push(Segment {
                id: reader.u64()?,
                end: reader.u64()?,
                records: reader.u64()?,
                records_end: reader.u32()?,
                blocks: reader.u32()?,
                blocks_crc: reader.u32()?,
            });
        }
        (start <= end).then_some(Self {
            start,
            end,
            log_end,
            clean_end,
            tombstones,
            segments,
        })
    }
}

/// Decodes a block list into the queue offset and the file position of each block's first record.
pub(crate) fn decode_blocks(bytes: &[u8]) -> Vec<(u64, u64)> {
    let entry = |raw: &[u8; BLOCK_ENTRY_LEN]| (u64::from_be_bytes(field(raw, 0)), u64::from_be_bytes(field(raw, 8)));
    let (entries, _) = bytes.as_chunks();
    entries.iter().map(entry).collect()
}

/// Verifies the records in a block, and yields each result with its position in the block.
/// The iteration continues after a bad record only if that record's lengths are consistent.
pub(crate) fn records(block: &[u8]) -> impl Iterator<Item = (usize, Result<Record<'_>, Flaw>)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        if next >= block.len() {
            return None;
        }
        let at = next;
        let result = read_record(&block[at..]);
        // Only a bad record's own size may lead past it: a search could find a record that is quoted in its body.
        next = match result {
            Ok(_) | Err(Flaw::RecordCrc | Flaw::BodyCrc | Flaw::Properties) => {
                let size = u32::from_be_bytes(field(block, at));
                at.saturating_add(size as usize)
            }
            Err(_) => block.len(),
        };
        Some((at, result))
    })
}

/// Parses and verifies the record at the start of `bytes`.
fn read_record(bytes: &[u8]) -> Result<Record<'_>, Flaw> {
    // A record's log offset says nothing about its place in a segment, so any log offset is accepted.
    let log_offset = record::stated_log_offset(bytes);
    // `peek` expects room for a blank after the record, which a segment does not have.
    let bytes_left = (bytes.len() + HEAD_LEN) as u64;
    let Frame::Record { size } = record::peek(bytes, log_offset, bytes_left)? else {
        return Err(Flaw::Magic);
    };
    let record = Record::parse(&bytes[..size])?;
    record.verify(false)?;
    Ok(record)
}

/// The key by which a record is compacted. As in RocketMQ's compaction, it is the whole `KEYS` property.
pub(crate) fn compaction_key<'a>(record: &Record<'a>) -> Option<&'a str> {
    record.property(KEYS)
}
