//! Messages as JSON. What `get` and `query` print is valid input for `put`, so a pipe copies a topic.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use mqstore::Record;
use mqstore::broker::operations::NewMessage;
use mqstore::cli_support::{COMPRESSION_BITS, MAX_PROPERTIES_LEN};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

/// A parse error may quote the input, so only its start and its end, which says what was expected, are repeated.
const ECHOED_START_CHARS: usize = 100;
const ECHOED_END_CHARS: usize = 500;

/// A stored message as it is printed. It has `body` if the body is text, and `body_base64` if not.
#[derive(Serialize)]
pub struct OutputMessage<'a> {
    topic: &'a str,
    queue_id: u32,
    queue_offset: u64,
    physical_offset: u64,
    size: usize,
    sys_flag: i32,
    flag: i32,
    born_timestamp: i64,
    born_host: SocketAddr,
    store_timestamp: i64,
    store_host: SocketAddr,
    reconsume_times: i32,
    prepared_transaction_offset: i64,
    body_crc: u32,
    msg_id: String,
    properties: BTreeMap<&'a str, &'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl<'a> OutputMessage<'a> {
    /// If a `decompressed` body is given, it replaces the record's, and the compression bits of `sys_flag` are cleared.
    pub fn new(record: &Record<'a>, decompressed: Option<&'a [u8]>) -> Self {
        let body_bytes = decompressed.unwrap_or(record.body());
        let is_still_compressed = record.is_compressed() && decompressed.is_none();
        let body = if is_still_compressed {
            None
        } else {
            str::from_utf8(body_bytes).ok()
        };
        let mut sys_flag = record.sys_flag();
        if decompressed.is_some() {
            sys_flag &= !COMPRESSION_BITS;
        }
        Self {
            topic: record.topic(),
            queue_id: record.queue_id(),
            queue_offset: record.queue_offset(),
            physical_offset: record.log_offset(),
            size: record.as_bytes().len(),
            sys_flag,
            flag: record.flag(),
            born_timestamp: record.born_timestamp(),
            born_host: record.born_host(),
            store_timestamp: record.store_timestamp(),
            store_host: record.store_host(),
            reconsume_times: record.reconsume_times(),
            prepared_transaction_offset: record.prepared_transaction_offset(),
            body_crc: record.body_crc(),
            msg_id: record.message_id().to_string(),
            properties: record.properties().collect(),
            body,
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(body_bytes)),
        }
    }
}

/// One line of `put --input jsonl`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    topic: Option<String>,
    body: Option<String>,
    body_base64: Option<String>,
    queue_id: Option<i64>,
    tag: Option<String>,
    keys: Option<Keys>,
    properties: Option<Properties>,
    flag: Option<i32>,
    sys_flag: Option<i32>,
    born_timestamp: Option<i64>,
    born_host: Option<SocketAddr>,
    store_host: Option<SocketAddr>,
    reconsume_times: Option<i32>,
    prepared_transaction_offset: Option<i64>,
    expect_offset: Option<u64>,
    dedup_id: Option<String>,

    // These members are accepted and ignored, because the store assigns them anew.
    #[serde(default, rename = "type")]
    _type: IgnoredAny,
    #[serde(default, rename = "queue_offset")]
    _queue_offset: IgnoredAny,
    #[serde(default, rename = "physical_offset")]
    _physical_offset: IgnoredAny,
    #[serde(default, rename = "size")]
    _size: IgnoredAny,
    #[serde(default, rename = "store_timestamp")]
    _store_timestamp: IgnoredAny,
    #[serde(default, rename = "body_crc")]
    _body_crc: IgnoredAny,
    #[serde(default, rename = "msg_id")]
    _msg_id: IgnoredAny,
    #[serde(default, rename = "duplicate")]
    _duplicate: IgnoredAny,

    // `query` adds these members, which are ignored too.
    #[serde(default, rename = "consumed_by")]
    _consumed_by: IgnoredAny,
    #[serde(default, rename = "not_consumed_by")]
    _not_consumed_by: IgnoredAny,
    #[serde(default, rename = "in_torn_tail")]
    _in_torn_tail: IgnoredAny,

    /// The body, taken from `body` or decoded from `body_base64`.
    #[serde(skip)]
    body_bytes: Vec<u8>,
}

/// A line's `keys`. Parsing stops as soon as they cannot fit in a record.
struct Keys(Vec<String>);

/// A line's `properties`. Parsing stops as soon as they cannot fit in a record.
struct Properties(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let mut len = 0;
        while let Some(key) = items.next_element::<String>()? {
            len += key.len() + 1;
            check_properties_len("keys", len)?;
            self.0.push(key);
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> Visitor<'de> for Properties {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        let mut len = 0;
        while let Some((name, value)) = members.next_entry::<String, String>()? {
            len += name.len() + value.len() + 1;
            check_properties_len("properties", len)?;
            self.0.insert(name, value);
        }
        Ok(self)
    }
}

fn check_properties_len<E: de::Error>(member: &str, len: usize) -> Result<(), E> {
    if len > MAX_PROPERTIES_LEN {
        return Err(E::custom(format_args!(
            "`{member}` is over the limit of {MAX_PROPERTIES_LEN} bytes for a message's properties"
        )));
    }
    Ok(())
}

impl Input {
    pub fn parse(line: &[u8]) -> Result<Self> {
        if !line.trim_ascii_start().starts_with(b"{") {
            bail!("expected one JSON object on each line");
        }
        let mut input: Self = serde_json::from_slice(line).map_err(without_line_number)?;
        input.body_bytes = match (input.body.take(), &input.body_base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).context("body_base64 is not Base64")?,
            _ => bail!("give exactly one of `body` and `body_base64`"),
        };
        Ok(input)
    }

    pub fn topic(&self) -> Result<&str> {
        self.topic.as_deref().context("missing field `topic`")
    }

    pub fn queue_id(&self) -> Result<u32> {
        checked_queue_id(self.queue_id.unwrap_or(0)).map_err(anyhow::Error::msg)
    }

    /// The message to put into this queue.
    pub fn into_message(self, topic: String, queue_id: u32) -> NewMessage {
        NewMessage {
            topic,
            queue_id,
            body: self.body_bytes,
            tag: self.tag,
            keys: self.keys.map(|Keys(keys)| keys).unwrap_or_default(),
            properties: self
                .properties
                .map(|Properties(properties)| properties)
                .unwrap_or_default(),
            flag: self.flag.unwrap_or(0),
            sys_flag: self.sys_flag.unwrap_or(0),
            born_timestamp: self.born_timestamp,
            born_host: self.born_host,
            store_host: self.store_host,
            reconsume_times: self.reconsume_times.unwrap_or(0),
            prepared_transaction_offset: self.prepared_transaction_offset.unwrap_or(0),
            expect_offset: self.expect_offset,
            dedup_id: self.dedup_id,
            compress: None,
        }
    }
}

/// Rewords a parse error to give only the column. The caller names the line, so the parser's "line 1" would mislead.
fn without_line_number(error: serde_json::Error) -> anyhow::Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    anyhow!("{} (column {})", without_middle(cause), error.column())
}

fn without_middle(cause: &str) -> String {
    let Some(skipped) = cause.chars().count().checked_sub(ECHOED_START_CHARS + ECHOED_END_CHARS) else {
        return cause.to_owned();
    };
    let start: String = cause.chars().take(ECHOED_START_CHARS).collect();
    let end: String = cause.chars().skip(ECHOED_START_CHARS + skipped).collect();
    format!("{start}...{end}")
}

/// Checks that `number` is a valid queue id, which RocketMQ stores as a signed 32-bit number.
pub fn checked_queue_id(number: i64) -> Result<u32, String> {
    if (0..=i64::from(i32::MAX)).contains(&number) {
        Ok(number as u32)
    } else {
        Err(format!("queue id {number} is outside 0..={}", i32::MAX))
    }
}
