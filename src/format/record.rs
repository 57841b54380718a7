//! Decodes and verifies the records of the commit log. `store-layout/commitlog.md` has the byte layout.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::properties::{self, CRC_LEN, Routing};
use super::{Reader, field, topic};
use crate::message::{KEYS, MessageId, TAGS, Transaction};

/// The magic of a record whose topic length takes one byte.
pub(crate) const MAGIC_V1: u32 = 0xDAA3_20A7;
/// The magic of a record whose topic length takes two bytes.
pub(crate) const MAGIC_V2: u32 = 0xDAA3_20AB;
/// The magic of a blank, which stands for the unused rest of a log file.
pub(crate) const MAGIC_BLANK: u32 = 0xCBD4_3194;
/// The length of the head: the size and magic that start a record. A blank has only a head.
pub(crate) const HEAD_LEN: usize = 8;
/// The length of a V1 record with IPv4 hosts and no body, topic or properties.
pub(crate) const FIXED_LEN: usize = 91;
/// [`peek`] needs at most this many bytes of a record.
pub(crate) const PEEK_LEN: usize = 112;
/// The bit of the system flag that marks an IPv6 born host.
pub(crate) const BORN_HOST_V6: i32 = 0x10;
/// The bit of the system flag that marks an IPv6 store host.
pub(crate) const STORE_HOST_V6: i32 = 0x20;
/// How much longer an IPv6 host is than an IPv4 one.
pub(crate) const V6_EXTRA_LEN: usize = 12;

/// The prepared-transaction offset of a placeholder, which `repair` writes for a lost message.
/// Puts refuse negative values, so no user's message has this one.
pub(crate) const PLACEHOLDER_MARKER: i64 = i64::from_be_bytes(*b"\xFFMQSLOST");
/// The prepared-transaction offset of a control record. Puts refuse negative values, so no user's message has this one.
pub(super) const CONTROL_MARKER: i64 = i64::from_be_bytes(*b"\xFFMQSCTRL");

// The positions of the fields that are at the same place in every record. `HostLayout` locates the later fields.
const SIZE_AT: usize = 0;
pub(crate) const MAGIC_AT: usize = 4;
pub(crate) const BODY_CRC_AT: usize = 8;
const QUEUE_ID_AT: usize = 12;
const FLAG_AT: usize = 16;
pub(crate) const QUEUE_OFFSET_AT: usize = 20;
pub(crate) const LOG_OFFSET_AT: usize = 28;
const SYS_FLAG_AT: usize = 36;
const BORN_TIMESTAMP_AT: usize = 40;
const BORN_HOST_AT: usize = 48;

/// The body is followed by the topic's length, the topic, the properties' length and the properties.
const MIN_LEN_AFTER_BODY: u64 = 1 + 1 + 2;
const MAX_LEN_AFTER_BODY: u64 = 2 + 255 + 2 + properties::MAX_LEN as u64;

/// RocketMQ stores a CRC-32 without its top bit.
pub(crate) const CRC_MASK: u32 = 0x7FFF_FFFF;

/// Why some bytes are not a valid record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
// With a one-byte discriminant, a `Result<Record, Flaw>` would be copied at odd offsets, which stalls the CPU.
#[repr(usize)]
pub(crate) enum Flaw {
    #[error("there are only zeros")]
    Zeros,
    #[error("the file is missing or ends early")]
    Missing,
    #[error("no record starts here")]
    Magic,
    #[error("the record's lengths do not add up")]
    Lengths,
    #[error("the record belongs at another offset")]
    Misplaced,
    #[error("the record's topic or queue is impossible")]
    Address,
    #[error("the record's properties are zeroed")]
    Properties,
    #[error("the body's checksum does not match")]
    BodyCrc,
    #[error("the record's checksum does not match")]
    RecordCrc,
    #[error("the record's checksum is gone")]
    NoRecordCrc,
}

/// What starts at a position in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Record {
        size: usize,
    },
    /// The unused rest of a file.
    Blank,
}

/// Converts a CRC-32 to the form that RocketMQ stores.
#[inline]
pub(crate) fn mask_crc(crc: u32) -> u32 {
    crc & CRC_MASK
}

/// Encodes the head of a record or blank.
#[inline]
pub(super) fn encode_head(size: u32, magic: u32) -> [u8; HEAD_LEN] {
    ((u64::from(size) << 32) | u64::from(magic)).to_be_bytes()
}

/// Encodes the blank that closes a log file with `bytes_left` bytes unused.
pub(crate) fn blank(bytes_left: u64) -> [u8; HEAD_LEN] {
    encode_head(bytes_left as u32, MAGIC_BLANK)
}

/// The log offset that the record at the start of `bytes` claims to have. Nothing is validated.
#[inline(always)]
pub(super) fn stated_log_offset(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(field(bytes, LOG_OFFSET_AT))
}

/// Tells what starts at `log_offset`, from the first [`PEEK_LEN`] bytes there. `bytes_left` is the distance to the end
/// of the file.
///
/// A record's size is accepted only if its body length agrees, so that a flipped bit cannot cause a huge read.
#[inline(always)]
pub(crate) fn peek(prefix: &[u8], log_offset: u64, bytes_left: u64) -> Result<Frame, Flaw> {
    if prefix.len() < HEAD_LEN {
        return Err(Flaw::Missing);
    }
    let size = u32::from_be_bytes(field(prefix, SIZE_AT));
    match u32::from_be_bytes(field(prefix, MAGIC_AT)) {
        MAGIC_V1 | MAGIC_V2 => {}
        MAGIC_BLANK if u64::from(size) == bytes_left => return Ok(Frame::Blank),
        MAGIC_BLANK => return Err(Flaw::Lengths),
        0 if size == 0 => return Err(Flaw::Zeros),
        _ => return Err(Flaw::Magic),
    }
    if stated_log_offset(prefix) != log_offset {
        return Err(Flaw::Misplaced);
    }
    let layout = HostLayout::from_record(prefix);
    let body_len = u32::from_be_bytes(field(prefix, layout.body_len_at()));
    let body_end = layout.body_at() as u64 + u64::from(body_len);
    let len_after_body = u64::from(size).wrapping_sub(body_end);
    if !(MIN_LEN_AFTER_BODY..=MAX_LEN_AFTER_BODY).contains(&len_after_body) {
        return Err(Flaw::Lengths);
    }
    // A record always leaves room in its file for a blank.
    if u64::from(size) + HEAD_LEN as u64 > bytes_left {
        return Err(Flaw::Lengths);
    }
    Ok(Frame::Record { size: size as usize })
}

/// Locates the fields after the born host, whose positions depend on which of a record's two hosts are IPv6.
#[derive(Clone, Copy)]
struct HostLayout {
    born_v6: bool,
    store_v6: bool,
}

impl HostLayout {
    #[inline]
    fn from_record(bytes: &[u8]) -> Self {
        let sys_flag = i32::from_be_bytes(field(bytes, SYS_FLAG_AT));
        Self {
            born_v6: sys_flag & BORN_HOST_V6 != 0,
            store_v6: sys_flag & STORE_HOST_V6 != 0,
        }
    }

    #[inline]
    fn store_timestamp_at(self) -> usize {
        BORN_HOST_AT + 8 + usize::from(self.born_v6) * V6_EXTRA_LEN
    }

    #[inline]
    fn store_host_at(self) -> usize {
        self.store_timestamp_at() + 8
    }

    #[inline]
    fn reconsume_times_at(self) -> usize {
        self.store_host_at() + 8 + usize::from(self.store_v6) * V6_EXTRA_LEN
    }

    #[inline]
    fn prepared_transaction_offset_at(self) -> usize {
        self.reconsume_times_at() + 4
    }

    #[inline]
    fn body_len_at(self) -> usize {
        self.prepared_transaction_offset_at() + 8
    }

    #[inline]
    fn body_at(self) -> usize {
        self.body_len_at() + 4
    }
}

/// A stored message, borrowed from the log.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    bytes: &'a [u8],
    body: &'a [u8],
    topic: &'a [u8],
    properties: &'a [u8],
}

impl<'a> Record<'a> {
    /// Locates the body, topic and properties in `bytes`, which must be exactly one record.
    /// Checksums are left to [`Self::verify`].
    #[inline(always)]
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Flaw> {
        Self::split(bytes).ok_or(Flaw::Lengths)
    }

    #[inline(always)]
    fn split(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes.get(HostLayout::from_record(bytes).body_len_at()..)?);
        let body_len = reader.u32()?;
        let body = reader.bytes(body_len as usize)?;
        let topic_len = match u32::from_be_bytes(field(bytes, MAGIC_AT)) {
            MAGIC_V1 => usize::from(reader.u8()?),
            _ => usize::from(reader.u16()?),
        };
        let topic = reader.bytes(topic_len)?;
        let properties_len = reader.u16()?;
        let properties = reader.remaining();
        if properties.len() != usize::from(properties_len) {
            return None;
        }
        Some(Self {
            bytes,
            body,
            topic,
            properties,
        })
    }

    /// Checks the CRC of the whole record. A record without that CRC fails if `crc_required` is set, and otherwise
    /// gets the weaker checks of [`Self::verify_without_record_crc`].
    #[inline(always)]
    pub(crate) fn verify(&self, crc_required: bool) -> Result<(), Flaw> {
        match properties::crc_digits(self.properties) {
            Some(digits) => {
                let covered = &self.bytes[..self.bytes.len() - CRC_LEN];
                let actual = u64::from(mask_crc(crc32fast::hash(covered)));
                if properties::parse_crc_digits(digits) == Some(actual) {
                    Ok(())
                } else {
                    Err(Flaw::RecordCrc)
                }
            }
            None if crc_required => Err(Flaw::NoRecordCrc),
            None => self.verify_without_record_crc(),
        }
    }

    /// Checks the body's CRC, the topic and queue, and that a torn write has not left zeros in the properties.
    fn verify_without_record_crc(&self) -> Result<(), Flaw> {
        const ZERO_SECTOR: [u8; 512] = [0; 512];
        if mask_crc(crc32fast::hash(self.body)) != self.body_crc() {
            return Err(Flaw::BodyCrc);
        }
        self.check_topic_and_queue()?;
        if self.properties.first() == Some(&0) || self.properties.last() == Some(&0) {
            return Err(Flaw::Properties);
        }
        if self.properties.len() > ZERO_SECTOR.len() && memchr::memmem::find(self.properties, &ZERO_SECTOR).is_some() {
            return Err(Flaw::Properties);
        }
        Ok(())
    }

    /// Checks that the topic, queue id and queue offset are safe to turn into a path and a file position.
    pub(crate) fn check_topic_and_queue(&self) -> Result<(), Flaw> {
        let is_safe =
            topic::is_path_safe(self.topic) && self.queue_id() <= i32::MAX as u32 && self.queue_offset() < (1 << 56);
        if is_safe { Ok(()) } else { Err(Flaw::Address) }
    }

    #[inline]
    pub(crate) fn topic_bytes(&self) -> &'a [u8] {
        self.topic
    }

    /// The bytes behind the body: the topic and the properties, with their lengths.
    #[inline]
    pub(crate) fn len_after_body(&self) -> usize {
        self.bytes.len() - self.layout().body_at() - self.body.len()
    }

    /// The properties that the record's queue entry and index entries are built from.
    #[inline]
    pub(crate) fn routing(&self) -> Routing<'a> {
        Routing::parse(self.properties)
    }

    /// Whether the properties end with `__CRC32#`, the checksum of the whole record.
    pub(crate) fn has_record_crc(&self) -> bool {
        properties::crc_digits(self.properties).is_some()
    }

    /// Whether `repair` wrote this record in the place of a lost message.
    #[inline]
    pub(crate) fn is_placeholder(&self) -> bool {
        self.prepared_transaction_offset() == PLACEHOLDER_MARKER
    }

    /// Whether the store wrote the record for itself: a placeholder or padding from `repair`, or a control record.
    #[inline]
    pub(crate) fn is_internal(&self) -> bool {
        matches!(self.prepared_transaction_offset(), PLACEHOLDER_MARKER | CONTROL_MARKER)
    }

    /// Whether the record is a control record: a purge, a deletion, or the header of an atomic write.
    #[inline]
    pub(crate) fn is_control(&self) -> bool {
        self.prepared_transaction_offset() == CONTROL_MARKER && self.topic == topic::CONTROL.as_bytes()
    }

    /// The id under which the message was deduplicated, if it has one.
    #[inline]
    pub(crate) fn dedup_id(&self) -> Option<&'a [u8]> {
        properties::dedup_id(self.properties)
    }

    /// The log offset just past the record.
    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.log_offset() + self.bytes.len() as u64
    }

    /// The record as it is on disk, which is also how RocketMQ's clients receive it.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The body as stored. A compressed body is returned compressed: see [`Self::decompressed_body`].
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The topic.
    pub fn topic(&self) -> &'a str {
        str::from_utf8(self.topic).unwrap_or_default()
    }

    /// The tag, if there is one.
    pub fn tag(&self) -> Option<&'a str> {
        self.property(TAGS)
    }

    /// The keys in the `KEYS` property.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.property(KEYS)
            .unwrap_or_default()
            .split(' ')
            .filter(|key| !key.is_empty())
    }

    /// The value of a property. As in RocketMQ, an empty value counts as absent.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        let (_, value) = properties::pairs(self.properties)
            .filter(|(other, _)| *other == name.as_bytes())
            .last()?;
        str::from_utf8(value).ok()
    }

    /// Every property's name and value, `TAGS`, `KEYS` and `__CRC32#` included.
    pub fn properties(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        properties::pairs(self.properties)
            .filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, str::from_utf8(value).ok()?)))
    }

    /// The CRC-32 of the body, without its top bit.
    pub fn body_crc(&self) -> u32 {
        u32::from_be_bytes(field(self.bytes, BODY_CRC_AT))
    }

    /// The id of the message's queue within its topic.
    #[inline]
    pub fn queue_id(&self) -> u32 {
        u32::from_be_bytes(field(self.bytes, QUEUE_ID_AT))
    }

    /// The application's own flag.
    pub fn flag(&self) -> i32 {
        i32::from_be_bytes(field(self.bytes, FLAG_AT))
    }

    /// The position in the queue; 0 for prepared and rolled-back messages, which are in no queue.
    #[inline]
    pub fn queue_offset(&self) -> u64 {
        u64::from_be_bytes(field(self.bytes, QUEUE_OFFSET_AT))
    }

    /// The position in the log, which RocketMQ calls the physical offset.
    #[inline]
    pub fn log_offset(&self) -> u64 {
        stated_log_offset(self.bytes)
    }

    /// RocketMQ's system flag: compression, transaction and IPv6 bits.
    #[inline]
    pub fn sys_flag(&self) -> i32 {
        i32::from_be_bytes(field(self.bytes, SYS_FLAG_AT))
    }

    /// The message's transaction state.
    #[inline]
    pub fn transaction(&self) -> Transaction {
        Transaction::from_sys_flag(self.sys_flag())
    }

    /// When the producer made the message, in Unix milliseconds.
    pub fn born_timestamp(&self) -> i64 {
        i64::from_be_bytes(field(self.bytes, BORN_TIMESTAMP_AT))
    }

    /// The producer's address.
    pub fn born_host(&self) -> SocketAddr {
        self.host(BORN_HOST_AT, self.layout().born_v6)
    }

    /// When the store took the message, in Unix milliseconds.
    #[inline]
    pub fn store_timestamp(&self) -> i64 {
        i64::from_be_bytes(field(self.bytes, self.layout().store_timestamp_at()))
    }

    /// The broker's address.
    pub fn store_host(&self) -> SocketAddr {
        let layout = self.layout();
        self.host(layout.store_host_at(), layout.store_v6)
    }

    /// How often the message had been delivered before it was put back.
    pub fn reconsume_times(&self) -> i32 {
        i32::from_be_bytes(field(self.bytes, self.layout().reconsume_times_at()))
    }

    /// The log offset of the prepared message that this one commits or rolls back.
    #[inline]
    pub fn prepared_transaction_offset(&self) -> i64 {
        i64::from_be_bytes(field(self.bytes, self.layout().prepared_transaction_offset_at()))
    }

    /// The id by which [`Store::get_by_id`](crate::Store::get_by_id) finds the message.
    pub fn message_id(&self) -> MessageId {
        MessageId {
            store_host: self.store_host(),
            log_offset: self.log_offset(),
        }
    }

    #[inline(always)]
    fn layout(&self) -> HostLayout {
        HostLayout::from_record(self.bytes)
    }

    /// Decodes the host at position `at`: an IP address, and then a port in four bytes.
    fn host(&self, at: usize, is_v6: bool) -> SocketAddr {
        let (ip, port_at) = if is_v6 {
            (IpAddr::from(field::<16>(self.bytes, at)), at + 16)
        } else {
            (IpAddr::from(field::<4>(self.bytes, at)), at + 4)
        };
        let port = u32::from_be_bytes(field(self.bytes, port_at));
        SocketAddr::new(ip, port as u16)
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("topic", &self.topic())
            .field("queue_id", &self.queue_id())
            .field("queue_offset", &self.queue_offset())
            .field("log_offset", &self.log_offset())
            .field("size", &self.bytes.len())
            .finish_non_exhaustive()
    }
}
