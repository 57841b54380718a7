//! The message that a producer puts, and the receipt and message id that the put returns.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use crate::error::Error;
use crate::inline_vec::InlineVec;

// The names of the properties that the store interprets.
pub(crate) const TAGS: &str = "TAGS";
pub(crate) const KEYS: &str = "KEYS";
pub(crate) const UNIQUE_KEY: &str = "UNIQ_KEY";
pub(crate) const DEDUP_ID: &str = "MQS_DEDUP_ID";
pub(crate) const RECORD_CRC: &str = "__CRC32#";

/// The bits of the system flag that have the [`Transaction`] state.
const TRANSACTION_MASK: i32 = 0xC;
/// About the bytes of a record's fixed fields, and of the names of the properties that the store adds.
const APPROXIMATE_OVERHEAD: usize = 128;
const LOCALHOST: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// A message to put. It borrows its parts, and allocates nothing for up to two keys and four
/// properties.
///
/// ```
/// let message = mqstore::Message::new("orders", b"paid").queue(3).tag("eu").key("order-7");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Message<'a> {
    pub(crate) topic: &'a str,
    pub(crate) body: &'a [u8],
    pub(crate) tag: &'a str,
    /// A ready-made `KEYS` value, in which spaces separate keys.
    pub(crate) key_list: &'a str,
    /// The keys that were added one by one. They are stored after those of `key_list`.
    pub(crate) keys: InlineVec<&'a str, 2>,
    /// The names and values of all properties but `TAGS`, `KEYS` and `__CRC32#`.
    pub(crate) properties: InlineVec<(&'a str, &'a str), 7>,
    pub(crate) dedup_id: Option<&'a str>,
    pub(crate) fields: Fields,
}

/// The parts of a message that borrow nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fields {
    pub queue_id: u32,
    /// Whether `queue_id` was chosen, and is not just the default.
    pub is_queue_chosen: bool,
    pub flag: i32,
    pub sys_flag: i32,
    /// `None` stands for the store time.
    pub born_timestamp: Option<i64>,
    pub born_host: SocketAddr,
    /// `None` stands for the store host in the configuration.
    pub store_host: Option<SocketAddr>,
    pub reconsume_times: i32,
    pub prepared_transaction_offset: i64,
    /// Whether the put waits for the disk and for replicas, where the store's mode calls for that.
    pub wait: bool,
    /// The put fails unless the queue ends at this offset.
    pub expected_offset: Option<u64>,
    /// The codec with which the put has yet to compress the body.
    pub compression: Option<Compression>,
}

impl<'a> Message<'a> {
    /// A message for queue 0 of `topic`.
    ///
    /// A topic has 1 to 127 of the characters `a-z A-Z 0-9 _ - % |`, or up to 255 if it starts
    /// with `%RETRY%`.
    #[inline]
    pub fn new<B: AsRef<[u8]> + ?Sized>(topic: &'a str, body: &'a B) -> Self {
        Self {
            topic,
            body: body.as_ref(),
            tag: "",
            key_list: "",
            keys: InlineVec::default(),
            properties: InlineVec::default(),
            dedup_id: None,
            fields: Fields {
                queue_id: 0,
                is_queue_chosen: false,
                flag: 0,
                sys_flag: 0,
                born_timestamp: None,
                born_host: LOCALHOST,
                store_host: None,
                reconsume_times: 0,
                prepared_transaction_offset: 0,
                wait: true,
                expected_offset: None,
                compression: None,
            },
        }
    }

    /// Chooses another topic, as for a message that was made from a [`Record`](crate::Record).
    pub fn topic(mut self, topic: &'a str) -> Self {
        self.topic = topic;
        self
    }

    /// Chooses the queue, from 0 to `i32::MAX`. A queue is created by its first message.
    #[inline]
    pub fn queue(mut self, queue_id: u32) -> Self {
        self.fields.queue_id = queue_id;
        self.fields.is_queue_chosen = true;
        self
    }

    /// Sets the tag that gets can filter on.
    #[inline]
    pub fn tag(mut self, tag: &'a str) -> Self {
        self.tag = tag;
        self
    }

    /// Adds a key that queries find the message by. A key may not contain a space. An empty key is ignored.
    #[inline]
    pub fn key(mut self, key: &'a str) -> Self {
        if !key.is_empty() {
            self.keys.push(key);
        }
        self
    }

    /// Adds a property. Neither name nor value may contain the bytes 1 or 2, which separate properties on disk.
    ///
    /// `TAGS` sets the tag, `KEYS` gives keys separated by spaces, and `UNIQ_KEY` is indexed as a
    /// key. `__CRC32#` and `MQS_DEDUP_ID` are dropped, since the store writes its own.
    #[inline]
    pub fn property(mut self, name: &'a str, value: &'a str) -> Self {
        self.add_property(name, value);
        self
    }

    #[inline]
    pub(crate) fn add_property(&mut self, name: &'a str, value: &'a str) {
        match name {
            TAGS => self.tag = value,
            KEYS => self.key_list = value,
            RECORD_CRC | DEDUP_ID => {}
            _ => self.properties.push((name, value)),
        }
    }

    /// Sets the application's own flag, which the store saves but does not interpret.
    pub fn flag(mut self, flag: i32) -> Self {
        self.fields.flag = flag;
        self
    }

    /// Sets RocketMQ's system flag, transaction bits included. The store sets the two bits that
    /// mark IPv6 hosts.
    pub fn sys_flag(mut self, sys_flag: i32) -> Self {
        self.fields.sys_flag = sys_flag;
        self
    }

    /// Sets the transaction bits of the system flag.
    pub fn transaction(mut self, state: Transaction) -> Self {
        self.fields.sys_flag = (self.fields.sys_flag & !TRANSACTION_MASK) | state as i32;
        self
    }

    /// Sets when the producer made the message, in Unix milliseconds. The default is the store time.
    pub fn born_timestamp(mut self, unix_ms: i64) -> Self {
        self.fields.born_timestamp = Some(unix_ms);
        self
    }

    /// Sets the producer's address. The default is `127.0.0.1:0`.
    pub fn born_host(mut self, host: SocketAddr) -> Self {
        self.fields.born_host = host;
        self
    }

    /// Sets the broker's address, in place of [`Config::store_host`](crate::Config::store_host).
    pub fn store_host(mut self, host: SocketAddr) -> Self {
        self.fields.store_host = Some(host);
        self
    }

    /// Sets how often the message has been delivered again.
    pub fn reconsume_times(mut self, times: i32) -> Self {
        self.fields.reconsume_times = times;
        self
    }

    /// Sets the log offset of the prepared message that this one commits or rolls back.
    pub fn prepared_transaction_offset(mut self, log_offset: i64) -> Self {
        self.fields.prepared_transaction_offset = log_offset;
        self
    }

    /// Makes the put compress the body and flag it, so that RocketMQ's clients decompress it. A body that is empty, or
    /// that the system flag already marks as compressed, is stored as it is. This needs the `compression` feature.
    #[cfg(feature = "compression")]
    pub fn compress(mut self, codec: Compression) -> Self {
        self.fields.compression = Some(codec);
        self
    }

    /// With `false`, a put that would wait for the disk or for replicas returns [`PutStatus::Accepted`]
    /// at once. A batch waits if any of its messages does.
    pub fn wait(mut self, wait: bool) -> Self {
        self.fields.wait = wait;
        self
    }

    /// Has the put fail with [`Error::QueueEndMismatch`] unless the message would get this queue offset, that is,
    /// unless its queue ends there. Every earlier put counts, acknowledged or not, and so do the messages before this
    /// one in a batch or a write. If one message of those is refused, none is stored.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::{Error, Message};
    ///
    /// store.put(&Message::new("account-7", "opened").expect_offset(0))?;
    /// let late = store.put(&Message::new("account-7", "opened").expect_offset(0));
    /// assert!(matches!(late, Err(Error::QueueEndMismatch { actual: 1, .. })));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn expect_offset(mut self, queue_offset: u64) -> Self {
        self.fields.expected_offset = Some(queue_offset);
        self
    }

    /// Stores the message only if its topic has not had a put with this id within the
    /// [`dedup_window`](crate::Config::dedup_window). Otherwise the put gets the first one's receipt, with
    /// [`duplicate`](PutReceipt::duplicate) set. That holds across restarts and failovers, and comes before
    /// [`Message::expect_offset`] is checked. The id is kept as the property `MQS_DEDUP_ID`.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// let message = mqstore::Message::new("orders", "paid").dedup_id("payment-7");
    /// let (first, retry) = (store.put(&message)?, store.put(&message)?);
    /// assert!(retry.duplicate && retry.queue_offset == first.queue_offset);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    pub fn dedup_id(mut self, id: &'a str) -> Self {
        self.dedup_id = Some(id);
        self
    }

    /// The topic that the message is for.
    #[inline]
    #[doc(hidden)]
    pub fn topic_name(&self) -> &'a str {
        self.topic
    }

    /// The queue that [`Message::queue`] has chosen, or that of the [`Record`](crate::Record) which the message was
    /// made from. With `None`, a put goes to queue 0.
    #[inline]
    #[doc(hidden)]
    pub fn chosen_queue(&self) -> Option<u32> {
        self.fields.is_queue_chosen.then_some(self.fields.queue_id)
    }

    /// The id that [`Message::dedup_id`] has set.
    #[inline]
    #[doc(hidden)]
    pub fn deduplication_id(&self) -> Option<&'a str> {
        self.dedup_id
    }

    /// Whether a put waits for its acknowledgement, which it does unless [`Message::wait`] says otherwise.
    #[inline]
    #[doc(hidden)]
    pub fn waits(&self) -> bool {
        self.fields.wait
    }

    /// About how many bytes the message's record takes in the log, before any compression.
    #[doc(hidden)]
    pub fn approximate_size(&self) -> usize {
        APPROXIMATE_OVERHEAD + self.body.len() + self.topic.len() + self.approximate_properties_len()
    }

    /// The bytes of all properties, but for the names of those that the store writes.
    pub(crate) fn approximate_properties_len(&self) -> usize {
        let keys: usize = self.keys.as_slice().iter().map(|key| key.len() + 1).sum();
        let properties: usize = self
            .properties
            .as_slice()
            .iter()
            .map(|(name, value)| name.len() + value.len() + 2)
            .sum();
        self.tag.len() + self.key_list.len() + self.dedup_id.map_or(0, str::len) + keys + properties
    }

    /// Whether the message has a condition or an id, which must be judged before it is stored.
    #[inline]
    pub(crate) fn is_guarded(&self) -> bool {
        self.dedup_id.is_some() || self.fields.expected_offset.is_some()
    }
}

/// A compression codec that RocketMQ's clients support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// The default of RocketMQ's clients, and their only codec before release 4.9.4.
    Zlib,
    /// The LZ4 frame format.
    Lz4,
    /// Zstandard.
    Zstd,
}

/// A message's transaction state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transaction {
    /// A plain message.
    None = 0,
    /// Not yet decided: found by key and log offset, but in no queue.
    Prepared = 0x4,
    /// Committed: queued and indexed like a plain message.
    Commit = 0x8,
    /// Rolled back: found by log offset only.
    Rollback = 0xC,
}

impl Transaction {
    pub(crate) fn from_sys_flag(sys_flag: i32) -> Self {
        match sys_flag & TRANSACTION_MASK {
            0 => Self::None,
            0x4 => Self::Prepared,
            0x8 => Self::Commit,
            _ => Self::Rollback,
        }
    }

    /// Whether a message in this state gets a queue entry.
    pub(crate) fn is_queued(self) -> bool {
        matches!(self, Self::None | Self::Commit)
    }
}

/// Whether a put met the conditions of its flush mode, and of replication, before it returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PutStatus {
    /// The message is as safe as the [`FlushMode`](crate::FlushMode) promises, and readable.
    Acknowledged,
    /// The message has its place in the log, but a crash or a failover may remove it. The put chose not to wait or
    /// timed out, or its master stepped down or lost its replicas meanwhile.
    Accepted,
}

/// Where a put placed its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PutReceipt {
    /// Whether the message is acknowledged.
    pub status: PutStatus,
    /// The message's position in its queue; 0 for prepared and rolled-back messages, which are in no queue.
    pub queue_offset: u64,
    /// The position of the message's record in the log, which RocketMQ calls the physical offset.
    pub log_offset: u64,
    /// The record's size in bytes.
    pub size: u32,
    /// The store time, in Unix milliseconds.
    pub store_timestamp: i64,
    /// Whether nothing was stored, because an earlier put had the same [`Message::dedup_id`]. The other fields are
    /// then that put's.
    pub duplicate: bool,
    pub(crate) store_host: SocketAddr,
}

impl PutReceipt {
    /// The id by which [`Store::get_by_id`](crate::Store::get_by_id) finds the message.
    pub fn message_id(&self) -> MessageId {
        MessageId {
            store_host: self.store_host,
            log_offset: self.log_offset,
        }
    }

    /// The log offset just past the record.
    pub(crate) fn end(&self) -> u64 {
        self.log_offset + u64::from(self.size)
    }
}

/// RocketMQ's offset message id: the broker's address and a log offset, written in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MessageId {
    /// The broker that stored the message.
    pub store_host: SocketAddr,
    /// The position of the record in that broker's log.
    pub log_offset: u64,
}

/// The hexadecimal digits of a [`MessageId`].
#[derive(Debug)]
pub struct MessageIdText {
    digits: [u8; 56],
    len: usize,
}

impl MessageIdText {
    #[inline]
    pub(crate) fn of(id: &MessageId) -> Self {
        let mut text = Self {
            digits: [0; 56],
            len: 0,
        };
        match id.store_host.ip() {
            IpAddr::V4(ip) => text.push(ip.octets()),
            IpAddr::V6(ip) => text.push(ip.octets()),
        }
        text.push(u32::from(id.store_host.port()).to_be_bytes());
        text.push(id.log_offset.to_be_bytes());
        text
    }

    #[inline(always)]
    fn push<const N: usize>(&mut self, bytes: [u8; N]) {
        let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
        let pairs = bytes.map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        self.digits[self.len..][..2 * N].copy_from_slice(pairs.as_flattened());
        self.len += 2 * N;
    }

    /// The digits, in ASCII.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.digits[..self.len]
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(MessageIdText::of(self).as_bytes()))
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_message_id(text).ok_or_else(|| Error::InvalidMessageId {
            text: text.chars().take(80).collect(),
        })
    }
}

/// Parses the hexadecimal digits of an id: 8 for an IPv4 address or 32 for IPv6, 8 for the port, 16 for the log offset.
fn parse_message_id(text: &str) -> Option<MessageId> {
    if !matches!(text.len(), 32 | 56) || !text.bytes().all(|b| b.is_ascii_hexdigit()) {
        return None;
    }
    let (address, rest) = text.split_at(text.len() - 24);
    let (port, log_offset) = rest.split_at(8);
    let ip = match address.len() {
        8 => IpAddr::V4(u32::from_str_radix(address, 16).ok()?.into()),
        _ => IpAddr::V6(u128::from_str_radix(address, 16).ok()?.into()),
    };
    let port = u16::from_str_radix(port, 16).ok()?;
    let log_offset = u64::from_str_radix(log_offset, 16).ok()?;
    Some(MessageId {
        store_host: SocketAddr::new(ip, port),
        log_offset,
    })
}
