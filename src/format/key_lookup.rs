//! The format of a compacted queue's key lookup: a head, a table of buckets, and entries that are sorted by key hash.
//!
//! The head, each bucket and each entry have a CRC of their own, so a search checks exactly what it reads.

use std::cmp::Reverse;
use std::hash::Hasher;
use std::ops::Range;

use super::Reader;
use super::compacted::{Manifest, compaction_key};
use super::record::Record;

/// The first bytes of a lookup: its magic, and format version 1.
pub(crate) const MAGIC_AND_VERSION: [u8; 12] = *b"MQSCKEY\n\0\0\0\x01";
pub(crate) const HEAD_LEN: usize = 64;
pub(crate) const BUCKET_LEN: usize = 20;
pub(crate) const ENTRY_LEN: usize = 28;
/// How many entries a bucket has on average.
const ENTRIES_PER_BUCKET: u64 = 32;
/// A head that states more entries than this is refused, so that no file position overflows.
const MAX_ENTRIES: u64 = 1 << 56;

/// The state of the queue for which a lookup was built, and the lookup's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    /// The [`queue_hash`] of the queue.
    pub queue_hash: u64,
    /// The manifest's field of that name, as are the next two.
    pub start: u64,
    pub end: u64,
    pub log_end: u64,
    /// The number of records that the segments had.
    pub records: u64,
    pub entries: u64,
}

impl Head {
    pub fn encode(&self) -> Vec<u8> {
        let numbers = [
            self.queue_hash,
            self.start,
            self.end,
            self.log_end,
            self.records,
            self.entries,
        ];
        let mut bytes = MAGIC_AND_VERSION.to_vec();
        bytes.extend(numbers.map(u64::to_be_bytes).as_flattened());
        bytes.extend(crc_at(0, &bytes).to_be_bytes());
        bytes
    }

    /// Returns `None` if the head is damaged, or has another format version.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(checked(0, bytes)?.strip_prefix(&MAGIC_AND_VERSION)?);
        Some(Self {
            queue_hash: reader.u64()?,
            start: reader.u64()?,
            end: reader.u64()?,
            log_end: reader.u64()?,
            records: reader.u64()?,
            entries: reader.u64().filter(|&entries| entries <= MAX_ENTRIES)?,
        })
    }

    /// Whether the lookup has the keys of every record that `manifest` has below the lookup's end.
    ///
    /// A compacted queue only gains records at its end and loses others, so that is so for the manifest that the lookup
    /// was built for and for every later one. An earlier one may have records that a merge has dropped since.
    pub fn serves(&self, manifest: &Manifest) -> bool {
        let has_grown = self.end < manifest.end && self.log_end <= manifest.log_end;
        let has_same_end = self.end == manifest.end && self.log_end == manifest.log_end;
        self.start == manifest.start && (has_grown || (has_same_end && self.records >= manifest.records()))
    }

    /// Whether the lookup has the keys of all the records of `manifest`, and no others.
    pub fn is_current(&self, manifest: &Manifest) -> bool {
        let has_later_segment = manifest.segments.last().is_some_and(|last| last.end > self.end);
        self.serves(manifest) && !has_later_segment && self.records == manifest.records()
    }

    pub fn buckets(&self) -> u64 {
        self.entries / ENTRIES_PER_BUCKET + 1
    }

    /// The buckets divide the range of hashes evenly, and in order.
    pub fn bucket_of(&self, key_hash: u64) -> u64 {
        ((u128::from(key_hash) * u128::from(self.buckets())) >> 64) as u64
    }

    pub fn bucket_position(&self, number: u64) -> u64 {
        HEAD_LEN as u64 + number * BUCKET_LEN as u64
    }

    pub fn entry_position(&self, number: u64) -> u64 {
        self.bucket_position(self.buckets()) + number * ENTRY_LEN as u64
    }

    pub fn file_len(&self) -> u64 {
        self.entry_position(self.entries)
    }
}

/// One key of one record. Entries are ordered by hash, and then newest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub key_hash: u64,
    pub log_offset: Reverse<u64>,
    pub queue_offset: u64,
}

impl Entry {
    /// Encodes the entry for the file position `position`.
    pub fn encode(&self, position: u64) -> [u8; ENTRY_LEN] {
        encode_numbers(position, &[self.key_hash, self.log_offset.0, self.queue_offset])
    }

    /// Returns `None` if `raw` is not what was encoded for the file position `position`.
    pub fn decode(position: u64, raw: &[u8]) -> Option<Self> {
        let mut reader = Reader(checked(position, raw)?);
        Some(Self {
            key_hash: reader.u64()?,
            log_offset: Reverse(reader.u64()?),
            queue_offset: reader.u64()?,
        })
    }
}

/// Encodes a bucket, which is the numbers of its entries, for the file position `position`.
pub(crate) fn encode_bucket(position: u64, entries: Range<u64>) -> [u8; BUCKET_LEN] {
    encode_numbers(position, &[entries.start, entries.end])
}

/// Returns `None` if `raw` is not what was encoded for the file position `position`.
pub(crate) fn decode_bucket(position: u64, raw: &[u8]) -> Option<Range<u64>> {
    let mut reader = Reader(checked(position, raw)?);
    Some(reader.u64()?..reader.u64()?)
}

/// The hashes under which a lookup lists `record`: those of the keys that a query finds it by, and that of its
/// compaction key. A record without a compaction key lives only as long as its log file, and is not listed.
pub(crate) fn for_each_key_hash(record: &Record<'_>, mut visit: impl FnMut(u64)) {
    let Some(whole_key) = compaction_key(record) else {
        return;
    };
    record.routing().for_each_key(|key| visit(key_hash(key)));
    if whole_key.contains(' ') {
        visit(key_hash(whole_key.as_bytes()));
    }
}

/// SipHash-2-4, with a key of zeros.
#[expect(
    deprecated,
    reason = "std's other hashers may change their algorithm, and this hash is stored"
)]
pub(crate) fn key_hash(key: &[u8]) -> u64 {
    let mut hasher = std::hash::SipHasher::new();
    hasher.write(key);
    hasher.finish()
}

/// The hash that ties a lookup to its queue.
pub(crate) fn queue_hash(topic: &str, queue_id: u32) -> u64 {
    key_hash(format!("{topic}/{queue_id}").as_bytes())
}

/// What is added to a CRC, by XOR, at the file position `position`. Bytes that land in the wrong place thus fail.
pub(crate) fn crc_salt(position: u64) -> u32 {
    position as u32
}

fn crc_at(position: u64, covered: &[u8]) -> u32 {
    crc32fast::hash(covered) ^ crc_salt(position)
}

fn encode_numbers<const LEN: usize>(position: u64, numbers: &[u64]) -> [u8; LEN] {
    let mut raw = [0; LEN];
    let (covered, crc) = raw.split_at_mut(LEN - 4);
    for (field, number) in covered.chunks_exact_mut(8).zip(numbers) {
        field.copy_from_slice(&number.to_be_bytes());
    }
    crc.copy_from_slice(&crc_at(position, covered).to_be_bytes());
    raw
}

/// The bytes before the CRC that ends `raw`, if that CRC holds.
fn checked(position: u64, raw: &[u8]) -> Option<&[u8]> {
    let (covered, crc) = raw.split_last_chunk::<4>()?;
    (crc_at(position, covered).to_be_bytes() == *crc).then_some(covered)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::compacted::Segment;

    #[test]
    fn the_hash_is_siphash_2_4() {
        assert_eq!(key_hash(b""), 0x1E92_4B9D_7377_00D7);
    }

    #[test]
    fn a_lookup_serves_its_own_manifest_and_later_ones() {
        let manifest = |start, end, records| Manifest {
            start,
            end,
            log_end: 100 * end,
            segments: vec![Segment {
                id: 1,
                end,
                records,
                records_end: 0,
                blocks: 0,
                blocks_crc: 0,
            }],
            ..Manifest::default()
        };
        let head = Head {
            queue_hash: 0,
            start: 0,
            end: 10,
            log_end: 1000,
            records: 7,
            entries: 7,
        };
        let judge = |manifest| (head.serves(&manifest), head.is_current(&manifest));
        assert_eq!(judge(manifest(0, 10, 7)), (true, true));
        assert_eq!(judge(manifest(0, 10, 5)), (true, false));
        assert_eq!(judge(manifest(0, 12, 7)), (true, false));
        assert_eq!(judge(manifest(0, 10, 10)), (false, false));
        assert_eq!(judge(manifest(0, 7, 7)), (false, false));
        assert_eq!(judge(manifest(10, 17, 7)), (false, false));
    }
}
