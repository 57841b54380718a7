//! Reading a log record.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::properties::{self, CRC_LEN, Routing};
use super::{Reader, field, topic};
use crate::message::{KEYS, MessageId, TAGS, Transaction};

pub(crate) const MAGIC_V1: u32 = 0xDAA3_20A7;
pub(crate) const MAGIC_V2: u32 = 0xDAA3_20AB;
pub(crate) const MAGIC_BLANK: u32 = 0xCBD4_3194;
/// The size and magic that open a record, and are all there is of a blank.
pub(crate) const HEAD_LEN: usize = 8;
/// A V1 record with IPv4 hosts and no body, topic or properties.
pub(crate) const FIXED_LEN: usize = 91;
/// Enough of any record for [`peek`].
pub(crate) const PEEK_LEN: usize = 112;
pub(crate) const BORN_HOST_V6: i32 = 0x10;
pub(crate) const STORE_HOST_V6: i32 = 0x20;
/// How much longer an IPv6 host is than an IPv4 one.
pub(crate) const V6_EXTRA_LEN: usize = 12;
/// In the prepared-transaction field, marks a stand-in for a lost message. Puts refuse negative values.
pub(crate) const PLACEHOLDER_MARK: i64 = i64::from_be_bytes(*b"\xFFMQSLOST");

const BORN_HOST_AT: usize = 48;
const MAX_AFTER_BODY: usize = 2 + 255 + 2 + properties::MAX_LEN;

/// Why some bytes are not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
// A byte-sized tag would make results with a `Record` be copied at odd offsets, which stalls the CPU.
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

/// The CRC-32 as RocketMQ keeps it, without its top bit.
#[inline]
pub(crate) fn masked(crc: u32) -> u32 {
    crc & 0x7FFF_FFFF
}

#[inline]
pub(crate) fn head(size: u32, magic: u32) -> [u8; HEAD_LEN] {
    (u64::from(size) << 32 | u64::from(magic)).to_be_bytes()
}

/// The blank that closes a file with `left` bytes unused.
pub(crate) fn blank(left: u64) -> [u8; HEAD_LEN] {
    head(left as u32, MAGIC_BLANK)
}

/// Judges the first [`PEEK_LEN`] bytes at `log_offset`, with `left` bytes to the end of the file.
/// A size is believed only if the body length agrees with it, so a flipped bit cannot cause a huge read.
#[inline(always)]
pub(crate) fn peek(prefix: &[u8], log_offset: u64, left: u64) -> Result<Frame, Flaw> {
    if prefix.len() < HEAD_LEN {
        return Err(Flaw::Missing);
    }
    let size = u32::from_be_bytes(field(prefix, 0));
    match u32::from_be_bytes(field(prefix, 4)) {
        MAGIC_V1 | MAGIC_V2 => {}
        MAGIC_BLANK if u64::from(size) == left => return Ok(Frame::Blank),
        MAGIC_BLANK => return Err(Flaw::Lengths),
        0 if size == 0 => return Err(Flaw::Zeros),
        _ => return Err(Flaw::Magic),
    }
    if u64::from_be_bytes(field(prefix, 28)) != log_offset {
        return Err(Flaw::Misplaced);
    }
    let body_at = Hosts::of(prefix).body_at();
    let body_end = body_at as u64 + u64::from(u32::from_be_bytes(field(prefix, body_at - 4)));
    let after_body = u64::from(size).wrapping_sub(body_end);
    if !(4..=MAX_AFTER_BODY as u64).contains(&after_body) || u64::from(size) + HEAD_LEN as u64 > left {
        return Err(Flaw::Lengths);
    }
    Ok(Frame::Record { size: size as usize })
}

/// Which hosts are IPv6, which moves every later field.
#[derive(Clone, Copy)]
struct Hosts {
    born_v6: bool,
    store_v6: bool,
}

impl Hosts {
    #[inline]
    fn of(bytes: &[u8]) -> Self {
        let sys_flag = i32::from_be_bytes(field(bytes, 36));
        Self { born_v6: sys_flag & BORN_HOST_V6 != 0, store_v6: sys_flag & STORE_HOST_V6 != 0 }
    }

    #[inline]
    fn store_time_at(self) -> usize {
        56 + usize::from(self.born_v6) * V6_EXTRA_LEN
    }

    #[inline]
    fn body_at(self) -> usize {
        self.store_time_at() + 32 + usize::from(self.store_v6) * V6_EXTRA_LEN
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
    /// Finds the parts of the record that is exactly `bytes`. Checksums are left to [`Self::verify`].
    #[inline(always)]
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Flaw> {
        Self::split(bytes).ok_or(Flaw::Lengths)
    }

    #[inline(always)]
    fn split(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes.get(Hosts::of(bytes).body_at() - 4..)?);
        let body_len = reader.u32()?;
        let body = reader.bytes(body_len as usize)?;
        let topic_len = match u32::from_be_bytes(field(bytes, 4)) {
            MAGIC_V1 => usize::from(reader.u8()?),
            _ => usize::from(reader.u16()?),
        };
        let topic = reader.bytes(topic_len)?;
        let properties_len = reader.u16()?;
        (usize::from(properties_len) == reader.0.len()).then_some(Self { bytes, body, topic, properties: reader.0 })
    }

    /// Checks the whole-record CRC, or where there is none, the body's and whatever else can be told.
    #[inline(always)]
    pub(crate) fn verify(&self, crc_required: bool) -> Result<(), Flaw> {
        match properties::crc_digits(self.properties) {
            Some(digits) => {
                let crc = masked(crc32fast::hash(&self.bytes[..self.bytes.len() - CRC_LEN]));
                if properties::crc_of_digits(digits) == Some(crc.into()) { Ok(()) } else { Err(Flaw::RecordCrc) }
            }
            None if crc_required => Err(Flaw::NoRecordCrc),
            None => self.verify_without_record_crc(),
        }
    }

    fn verify_without_record_crc(&self) -> Result<(), Flaw> {
        const SECTOR: [u8; 512] = [0; 512];
        if masked(crc32fast::hash(self.body)) != self.body_crc() {
            return Err(Flaw::BodyCrc);
        }
        self.check_address()?;
        let zeroed = self.properties.first() == Some(&0)
            || self.properties.last() == Some(&0)
            || self.properties.len() > SECTOR.len() && memchr::memmem::find(self.properties, &SECTOR).is_some();
        if zeroed { Err(Flaw::Properties) } else { Ok(()) }
    }

    /// Checks the fields that become a path and a file position.
    pub(crate) fn check_address(&self) -> Result<(), Flaw> {
        let possible =
            topic::is_path_safe(self.topic) && self.queue_id() <= i32::MAX as u32 && self.queue_offset() < 1 << 56;
        if possible { Ok(()) } else { Err(Flaw::Address) }
    }

    #[inline]
    pub(crate) fn topic_bytes(&self) -> &'a [u8] {
        self.topic
    }

    #[inline]
    pub(crate) fn routing(&self) -> Routing<'a> {
        Routing::of(self.properties)
    }

    pub(crate) fn has_record_crc(&self) -> bool {
        properties::crc_digits(self.properties).is_some()
    }

    /// Whether `repair` wrote this record in the place of a lost message.
    #[inline]
    pub(crate) fn is_placeholder(&self) -> bool {
        self.prepared_transaction_offset() == PLACEHOLDER_MARK
    }

    /// Whether the record is no user's message: a repair's, or a control record.
    #[inline]
    pub(crate) fn is_own(&self) -> bool {
        matches!(self.prepared_transaction_offset(), PLACEHOLDER_MARK | super::control::MARK)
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

    /// The body as stored. If the producer compressed it, so it stays: see [`Self::decompressed_body`].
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
        self.property(KEYS).unwrap_or_default().split(' ').filter(|key| !key.is_empty())
    }

    /// The value of a property. As in RocketMQ, an empty value counts as absent.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        let (_, value) = properties::pairs(self.properties).filter(|pair| pair.0 == name.as_bytes()).last()?;
        str::from_utf8(value).ok()
    }

    /// Every property's name and value, `TAGS`, `KEYS` and `__CRC32#` included.
    pub fn properties(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        properties::pairs(self.properties)
            .filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, str::from_utf8(value).ok()?)))
    }

    /// The CRC-32 of the body, without its top bit.
    pub fn body_crc(&self) -> u32 {
        u32::from_be_bytes(field(self.bytes, 8))
    }

    /// The queue.
    #[inline]
    pub fn queue_id(&self) -> u32 {
        u32::from_be_bytes(field(self.bytes, 12))
    }

    /// The application's own flag.
    pub fn flag(&self) -> i32 {
        i32::from_be_bytes(field(self.bytes, 16))
    }

    /// The position in the queue; 0 for prepared and rolled-back messages, which are in none.
    #[inline]
    pub fn queue_offset(&self) -> u64 {
        u64::from_be_bytes(field(self.bytes, 20))
    }

    /// The position in the log, which RocketMQ calls the physical offset.
    #[inline]
    pub fn log_offset(&self) -> u64 {
        u64::from_be_bytes(field(self.bytes, 28))
    }

    /// RocketMQ's system flag: compression, transaction and IPv6 bits.
    #[inline]
    pub fn sys_flag(&self) -> i32 {
        i32::from_be_bytes(field(self.bytes, 36))
    }

    /// The message's part in a transaction.
    #[inline]
    pub fn transaction(&self) -> Transaction {
        Transaction::of(self.sys_flag())
    }

    /// When the producer made the message, in Unix milliseconds.
    pub fn born_timestamp(&self) -> i64 {
        i64::from_be_bytes(field(self.bytes, 40))
    }

    /// The producer's address.
    pub fn born_host(&self) -> SocketAddr {
        self.host(BORN_HOST_AT, Hosts::of(self.bytes).born_v6)
    }

    /// When the store took the message, in Unix milliseconds.
    #[inline]
    pub fn store_timestamp(&self) -> i64 {
        i64::from_be_bytes(field(self.bytes, Hosts::of(self.bytes).store_time_at()))
    }

    /// The broker's address.
    pub fn store_host(&self) -> SocketAddr {
        let hosts = Hosts::of(self.bytes);
        self.host(hosts.store_time_at() + 8, hosts.store_v6)
    }

    /// How often the message had been delivered before it was put back.
    pub fn reconsume_times(&self) -> i32 {
        i32::from_be_bytes(field(self.bytes, Hosts::of(self.bytes).body_at() - 16))
    }

    /// The log offset of the prepared message that this one commits or rolls back.
    #[inline]
    pub fn prepared_transaction_offset(&self) -> i64 {
        i64::from_be_bytes(field(self.bytes, Hosts::of(self.bytes).body_at() - 12))
    }

    /// The id by which [`Store::get_by_id`](crate::Store::get_by_id) finds the message.
    pub fn message_id(&self) -> MessageId {
        MessageId { store_host: self.store_host(), log_offset: self.log_offset() }
    }

    fn host(&self, at: usize, v6: bool) -> SocketAddr {
        let (ip, port_at) = match v6 {
            true => (IpAddr::from(field::<16>(self.bytes, at)), at + 16),
            false => (IpAddr::from(field::<4>(self.bytes, at)), at + 4),
        };
        SocketAddr::new(ip, u32::from_be_bytes(field(self.bytes, port_at)) as u16)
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
