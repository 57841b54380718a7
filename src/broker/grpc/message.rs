//! A stored message in gRPC's form, and the properties in which a record keeps gRPC's fields.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use bytes::Bytes;
use md5::{Digest as _, Md5};

use super::schema::{
    DeadLetterQueue, Digest, DigestType, Encoding, Message, MessageType, Resource, SystemProperties, timestamp,
};
use crate::broker::core::names::{self, MESSAGE_GROUP, PRIORITY, RETRY_TOPIC, TIMER_DELIVER_MS};
use crate::{Record, Transaction};

pub const BORN_HOST: &str = "__BORNHOST";
pub const BORN_TIMESTAMP: &str = "BORN_TIMESTAMP";
pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The properties that mean something to RocketMQ's clients or brokers, or to this broker, beside those with a prefix.
const SYSTEM_PROPERTIES: &str = "\
    1ST_POP_TIME ARRIVE_TIME BORN_TIMESTAMP BUYER_ID CHECK_IMMUNITY_TIME_IN_SECONDS CLUSTER CONSUME_START_TIME \
    CORRECTION_FLAG CORRELATION_ID DELAY DLQ_ORIGIN_MESSAGE_ID DLQ_ORIGIN_TOPIC DUP_INFO EXTEND_UNIQ_INFO \
    INNER_MULTI_QUEUE_OFFSET INSTANCE_ID KEYS MAX_OFFSET MAX_RECONSUME_TIMES MIN_OFFSET MQ2_FLAG MSG_REGION MSG_TYPE \
    ORIGIN_GROUP ORIGIN_MESSAGE_ID PGROUP POP_CK POP_CK_OFFSET PUSH_REPLY_TIME REAL_QID REAL_TOPIC RECONSUME_TIME \
    REPLY_TO_CLIENT RETRY_TOPIC TAGS TIMER_DELAY_LEVEL TIMER_DELAY_MS TIMER_DELAY_SEC TIMER_DELIVER_MS \
    TIMER_DEL_UNIQKEY TIMER_DEQUEUE_MS TIMER_ENQUEUE_MS TIMER_OUT_MS TIMER_ROLL_TIMES TRACE_CONTEXT TRACE_ON \
    TRANSACTION_CHECK_TIMES TRANSFER_FLAG TRAN_MSG TRAN_PREPARED_QUEUE_OFFSET TTL UNIQ_KEY WAIT _SYS_MSG_PRIORITY_ \
    __BORNHOST __CRC32# __LITE_TOPIC __SHARDINGKEY __transactionId__";

/// Whether a property of this name is neither taken from a client nor shown to one as a user's.
pub fn is_system_property(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| SYSTEM_PROPERTIES.split_whitespace().collect());
    NAMES.contains(name) || name.starts_with("MQS_")
}

/// The record as a message of `topic`. A body that Remoting's clients have compressed is expanded up to `max_body_len`,
/// since no SDK reads all of their codecs.
pub fn from_record(record: &Record<'_>, topic: Resource, max_body_len: usize) -> Message {
    let is_gzip = record.is_compressed() && record.body().starts_with(&GZIP_MAGIC);
    let (body, encoding) = match record.decompressed_body(max_body_len) {
        Ok(body) if !is_gzip => (body, Encoding::Identity),
        _ => (Cow::Borrowed(record.body()), Encoding::Gzip),
    };
    let mut system = SystemProperties {
        message_id: names::shown_id(record),
        tag: record.tag().map(str::to_owned),
        keys: record.keys().map(str::to_owned).collect(),
        // The SDKs disagree on how a CRC32 is written, and agree on this.
        body_digest: Some(Digest {
            r#type: DigestType::Md5.into(),
            checksum: hex::encode_upper(Md5::digest(&body)),
        }),
        body_encoding: encoding.into(),
        born_timestamp: Some(timestamp(record.born_timestamp())),
        store_timestamp: Some(timestamp(record.store_timestamp())),
        store_host: record.store_host().to_string(),
        queue_id: record.queue_id() as i32,
        queue_offset: Some(record.queue_offset() as i64),
        ..SystemProperties::default()
    };
    let mut user_properties = BTreeMap::new();
    for (name, value) in record.properties() {
        match name {
            BORN_HOST => system.born_host = value.to_owned(),
            MESSAGE_GROUP => system.message_group = Some(value.to_owned()),
            TRACE_CONTEXT => system.trace_context = Some(value.to_owned()),
            PRIORITY => system.priority = value.parse().ok(),
            TIMER_DELIVER_MS => system.delivery_timestamp = value.parse().ok().map(timestamp),
            _ if is_system_property(name) => {}
            _ => _ = user_properties.insert(name.to_owned(), value.to_owned()),
        }
    }
    if system.born_host.is_empty() {
        system.born_host = record.born_host().ip().to_string();
    }
    system.message_type = type_of(record, &system).into();
    if topic.name.starts_with(names::DEAD_LETTER_PREFIX) {
        system.dead_letter_queue = record.property(RETRY_TOPIC).map(|first_topic| DeadLetterQueue {
            topic: first_topic.to_owned(),
            message_id: system.message_id.clone(),
        });
    }
    Message {
        topic: Some(topic),
        user_properties,
        system_properties: Some(system),
        body: Bytes::from(body.into_owned()),
    }
}

fn type_of(record: &Record<'_>, system: &SystemProperties) -> MessageType {
    if record.transaction() == Transaction::Commit || record.topic() == names::HALF_TOPIC {
        MessageType::Transaction
    } else if system.delivery_timestamp.is_some() {
        MessageType::Delay
    } else if system.message_group.is_some() {
        MessageType::Fifo
    } else if system.priority.is_some() {
        MessageType::Priority
    } else {
        MessageType::Normal
    }
}

/// Where a half message is. A producer has this as its transaction's id, so the broker keeps nothing for that.
pub struct TransactionId {
    pub queue_offset: u64,
    pub log_offset: u64,
}

impl TransactionId {
    pub fn encode(&self) -> String {
        format!("{}-{}", self.queue_offset, self.log_offset)
    }

    pub fn decode(text: &str) -> Option<Self> {
        let (queue_offset, log_offset) = text.split_once('-')?;
        Some(Self {
            queue_offset: queue_offset.parse().ok()?,
            log_offset: log_offset.parse().ok()?,
        })
    }
}
