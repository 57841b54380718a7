//! The *write header*: the control record that comes before the records of an atomic write, its *members*.
//!
//! The header says how long the write is, has a fingerprint of each member, and carries the write's changes to topics,
//! groups and consumer offsets. A change of those alone is a write without members.

use std::ops::Range;

use smallvec::SmallVec;

use super::Reader;
use super::record::Record;

/// Starts a header's body. The last byte is the version. No text command of a control record starts with a zero.
const MAGIC: [u8; 4] = *b"\0WR\x01";
/// The magic, the members' length, and their count.
const FIXED_LEN: usize = 12;
const FINGERPRINT_LEN: usize = 4;

/// The body of a write header, which for most writes needs no allocation.
pub(crate) type HeaderBody = SmallVec<[u8; 256]>;

/// What a header records of one member. Members also share the header's store time.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub size: u32,
    pub body_crc: u32,
    pub queue_id: u32,
}

impl Member {
    #[inline]
    fn fingerprint(self) -> [u8; FINGERPRINT_LEN] {
        (self.body_crc ^ self.size.rotate_left(8) ^ self.queue_id.rotate_left(24)).to_be_bytes()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct WriteHeader<'a> {
    /// The log offset just past the write's last member.
    pub end: u64,
    fingerprints: &'a [[u8; FINGERPRINT_LEN]],
    /// The encoded [`Change`](super::changes::Change)s.
    pub changes: &'a [u8],
}

impl<'a> WriteHeader<'a> {
    /// The header that `record` is, if it is one.
    #[inline]
    pub fn of(record: &Record<'a>) -> Option<Self> {
        if record.is_control() {
            Self::decode(record)
        } else {
            None
        }
    }

    fn decode(record: &Record<'a>) -> Option<Self> {
        let mut reader = Reader(record.body().strip_prefix(&MAGIC)?);
        let members_len = reader.u32()?;
        let count = reader.u32()? as usize;
        let (fingerprints, _) = reader.bytes(count.checked_mul(FINGERPRINT_LEN)?)?.as_chunks();
        Some(Self {
            end: record.end().checked_add(members_len.into())?,
            fingerprints,
            changes: reader.remaining(),
        })
    }

    pub fn member_count(&self) -> usize {
        self.fingerprints.len()
    }

    /// The length of the body of a header with this many members and bytes of changes.
    pub fn body_len(member_count: usize, changes_len: usize) -> usize {
        FIXED_LEN + member_count * FINGERPRINT_LEN + changes_len
    }

    #[inline]
    pub fn encode(members: impl Iterator<Item = Member>, changes: &[u8]) -> HeaderBody {
        let mut body = HeaderBody::from_slice(&[0; FIXED_LEN]);
        let mut members_len = 0u32;
        let mut count = 0u32;
        for member in members {
            body.extend_from_slice(&member.fingerprint());
            members_len += member.size;
            count += 1;
        }
        body[..4].copy_from_slice(&MAGIC);
        body[4..8].copy_from_slice(&members_len.to_be_bytes());
        body[8..12].copy_from_slice(&count.to_be_bytes());
        body.extend_from_slice(changes);
        body
    }
}

/// Follows a log's records in order, and tells the writes that are whole from those that are not.
///
/// A write is *unfinished* while the log ends inside it, and *void* once any other record has interrupted it. That
/// happens where a program that knows no atomic writes has become the master with half of one.
#[derive(Default)]
pub(crate) struct WriteTracker {
    /// The header's log offset, while members are still to come.
    open_since: Option<u64>,
    next_offset: u64,
    store_timestamp: i64,
    /// The fingerprints of the members that are still to come, the next one last.
    awaited: Vec<[u8; FINGERPRINT_LEN]>,
    changes: Vec<u8>,
}

/// A write whose last record has just been seen.
pub(crate) struct WholeWrite<'a> {
    pub log_range: Range<u64>,
    pub store_timestamp: i64,
    pub changes: &'a [u8],
}

impl WriteTracker {
    /// Takes the next record, and returns the write that it completes, if there is one.
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>) -> Option<WholeWrite<'_>> {
        if self.open_since.is_none() && !record.is_control() {
            return None;
        }
        if self.is_next_member(record) {
            self.awaited.pop();
        } else {
            self.open_since = None;
            self.open(record, WriteHeader::of(record)?);
        }
        self.next_offset = record.end();
        if !self.awaited.is_empty() {
            return None;
        }
        let start = self.open_since.take()?;
        Some(WholeWrite {
            log_range: start..record.end(),
            store_timestamp: self.store_timestamp,
            changes: &self.changes,
        })
    }

    /// The log offset of the write that is unfinished if the log ends at `log_end`, after the last record observed.
    pub fn unfinished_at(&self, log_end: u64) -> Option<u64> {
        self.open_since.filter(|_| self.next_offset == log_end)
    }

    fn open(&mut self, record: &Record<'_>, header: WriteHeader<'_>) {
        self.open_since = Some(record.log_offset());
        self.store_timestamp = record.store_timestamp();
        self.awaited.clear();
        self.awaited.extend(header.fingerprints.iter().rev());
        self.changes.clear();
        self.changes.extend_from_slice(header.changes);
    }

    fn is_next_member(&self, record: &Record<'_>) -> bool {
        let member = Member {
            size: record.as_bytes().len() as u32,
            body_crc: record.body_crc(),
            queue_id: record.queue_id(),
        };
        self.open_since.is_some()
            && record.log_offset() == self.next_offset
            && record.store_timestamp() == self.store_timestamp
            && !record.is_internal()
            && self.awaited.last() == Some(&member.fingerprint())
    }
}
