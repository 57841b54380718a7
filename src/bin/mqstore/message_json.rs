//! Messages as JSON. What is printed is valid input, so a pipe copies a topic.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use mqstore::{Message, Record};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

/// The bits of the system flag that say how a body is compressed.
const COMPRESSION_BITS: i32 = 0x701;

#[derive(Serialize)]
pub struct Printed<'a> {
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

impl<'a> Printed<'a> {
    /// With a `decompressed` body, the flag no longer says that it is compressed.
    pub fn of(record: &Record<'a>, decompressed: Option<&'a [u8]>) -> Self {
        let bytes = decompressed.unwrap_or(record.body());
        let body = str::from_utf8(bytes).ok().filter(|_| decompressed.is_some() || !record.is_compressed());
        Self {
            topic: record.topic(),
            queue_id: record.queue_id(),
            queue_offset: record.queue_offset(),
            physical_offset: record.log_offset(),
            size: record.as_bytes().len(),
            sys_flag: record.sys_flag() & if decompressed.is_some() { !COMPRESSION_BITS } else { -1 },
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
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(bytes)),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    topic: Option<String>,
    body: Option<String>,
    body_base64: Option<String>,
    queue_id: Option<i64>,
    tag: Option<String>,
    keys: Option<Vec<String>>,
    properties: Option<BTreeMap<String, String>>,
    flag: Option<i32>,
    sys_flag: Option<i32>,
    born_timestamp: Option<i64>,
    born_host: Option<SocketAddr>,
    store_host: Option<SocketAddr>,
    reconsume_times: Option<i32>,
    prepared_transaction_offset: Option<i64>,

    // The store assigns these anew.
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

    #[serde(default, rename = "consumed_by")]
    _consumed_by: IgnoredAny,
    #[serde(default, rename = "not_consumed_by")]
    _not_consumed_by: IgnoredAny,
    #[serde(default, rename = "in_torn_tail")]
    _in_torn_tail: IgnoredAny,
    #[serde(skip)]
    body_bytes: Vec<u8>,
}

impl Input {
    pub fn parse(line: &[u8]) -> Result<Self> {
        if !line.trim_ascii_start().starts_with(b"{") {
            bail!("expected one JSON object on each line");
        }
        let mut input: Self = serde_json::from_slice(line).map_err(|error| {
            // The caller names the line, so the parser's own "line 1" would mislead.
            let text = error.to_string();
            anyhow!(
                "{} (column {})",
                text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause),
                error.column()
            )
        })?;
        input.body_bytes = match (input.body.take(), &input.body_base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).context("body_base64 is not Base64")?,
            _ => bail!("give exactly one of `body` and `body_base64`"),
        };
        Ok(input)
    }

    /// The topic: `instead`, if that is given.
    pub fn topic<'a>(&'a self, instead: Option<&'a str>) -> Result<&'a str> {
        instead.or(self.topic.as_deref()).context("missing field `topic`")
    }

    pub fn queue_id(&self) -> Result<u32> {
        queue_id(self.queue_id.unwrap_or(0)).map_err(anyhow::Error::msg)
    }

    pub fn message<'a>(&'a self, topic: &'a str) -> Message<'a> {
        let mut message = Message::new(topic, &self.body_bytes)
            .flag(self.flag.unwrap_or(0))
            .sys_flag(self.sys_flag.unwrap_or(0))
            .reconsume_times(self.reconsume_times.unwrap_or(0))
            .prepared_transaction_offset(self.prepared_transaction_offset.unwrap_or(0));
        message =
            self.properties.iter().flatten().fold(message, |message, (name, value)| message.property(name, value));
        message = self.keys.iter().flatten().fold(message, |message, key| message.key(key));
        message = self.tag.iter().fold(message, |message, tag| message.tag(tag));
        message = self.born_timestamp.into_iter().fold(message, Message::born_timestamp);
        message = self.born_host.into_iter().fold(message, Message::born_host);
        self.store_host.into_iter().fold(message, Message::store_host)
    }
}

pub fn queue_id(number: i64) -> Result<u32, String> {
    let id = i32::try_from(number).ok().and_then(|id| u32::try_from(id).ok());
    id.ok_or_else(|| format!("queue id {number} is outside 0..={}", i32::MAX))
}
