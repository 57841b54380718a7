//! A compacted queue's files: segments of records, and the manifest that says which of them count.
//!
//! A segment is a head, records as they were in the log, and a list of blocks: for about every
//! 16 KiB of records, the first one's queue offset and position.

use super::record::{self, Flaw, Frame, HEAD_LEN, Record};
use super::{Reader, field};

pub(crate) const MANIFEST_MAGIC: [u8; 8] = *b"MQSCMAN\n";
/// The magic, and format version 1.
pub(crate) const SEGMENT_HEAD: [u8; 12] = *b"MQSCSEG\n\0\0\0\x01";
pub(crate) const BLOCK_ENTRY_LEN: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Manifest {
    /// The queue offsets that the segments answer for.
    pub start: u64,
    pub end: u64,
    /// Where the last record that they stand for ended in the log.
    pub log_end: u64,
    /// Below this queue offset, no key occurs twice.
    pub clean_end: u64,
    /// The tombstones below each of these queue offsets had been applied at the time beside it.
    pub tombstones: Vec<(u64, i64)>,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    /// Its name.
    pub id: u64,
    /// The queue offset after its last record.
    pub end: u64,
    pub records: u64,
    /// Where the records end and the list of blocks starts.
    pub records_end: u32,
    pub blocks: u32,
    pub blocks_crc: u32,
}

impl Segment {
    pub fn records_len(&self) -> u64 {
        u64::from(self.records_end).saturating_sub(SEGMENT_HEAD.len() as u64)
    }

    pub fn file_len(&self) -> u64 {
        u64::from(self.records_end) + u64::from(self.blocks) * BLOCK_ENTRY_LEN as u64
    }
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [self.start, self.end, self.log_end, self.clean_end].map(u64::to_be_bytes).concat();
        bytes.push(self.tombstones.len() as u8);
        for (offset, time) in &self.tombstones {
            bytes.extend([offset.to_be_bytes(), time.to_be_bytes()].as_flattened());
        }
        for segment in &self.segments {
            bytes.extend([segment.id, segment.end, segment.records].map(u64::to_be_bytes).as_flattened());
            bytes
                .extend([segment.records_end, segment.blocks, segment.blocks_crc].map(u32::to_be_bytes).as_flattened());
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (start, end, log_end, clean_end) = (reader.u64()?, reader.u64()?, reader.u64()?, reader.u64()?);
        let tombstones = (0..reader.u8()?).map(|_| Some((reader.u64()?, reader.i64()?))).collect::<Option<_>>()?;
        let mut segments = Vec::new();
        while !reader.0.is_empty() {
            segments.push(Segment {
                id: reader.u64()?,
                end: reader.u64()?,
                records: reader.u64()?,
                records_end: reader.u32()?,
                blocks: reader.u32()?,
                blocks_crc: reader.u32()?,
            });
        }
        (start <= end).then_some(Self { start, end, log_end, clean_end, tombstones, segments })
    }
}

/// Each block's first queue offset and its position.
pub(crate) fn decode_blocks(bytes: &[u8]) -> Vec<(u64, u64)> {
    let entry = |raw: &[u8; BLOCK_ENTRY_LEN]| (u64::from_be_bytes(field(raw, 0)), u64::from_be_bytes(field(raw, 8)));
    bytes.as_chunks().0.iter().map(entry).collect()
}

/// The records in a block, checked, with their positions in it. It ends early where lengths are damaged.
pub(crate) fn records(block: &[u8]) -> impl Iterator<Item = (usize, Result<Record<'_>, Flaw>)> {
    let record_at = |at: usize| {
        let rest = &block[at..];
        // A record names its place in the log, which says nothing of its place here.
        let Frame::Record { size } =
            record::peek(rest, u64::from_be_bytes(field(rest, 28)), (rest.len() + HEAD_LEN) as u64)?
        else {
            return Err(Flaw::Magic);
        };
        Record::parse(&rest[..size]).and_then(|record| record.verify(false).map(|()| record))
    };
    let mut next = 0;
    std::iter::from_fn(move || {
        let at = Some(next).filter(|&at| at < block.len())?;
        let found = record_at(at);
        // Only its own length leads past a bad record: a search could find one that is quoted in its body.
        next = at.saturating_add(u32::from_be_bytes(field(block, at)) as usize);
        if matches!(found, Err(flaw) if !matches!(flaw, Flaw::RecordCrc | Flaw::BodyCrc | Flaw::Properties)) {
            next = block.len();
        }
        Some((at, found))
    })
}

/// As in RocketMQ's compaction, the key is all of the `KEYS` property.
pub(crate) fn key_of<'a>(record: &Record<'a>) -> Option<&'a str> {
    record.property(crate::message::KEYS)
}
