//! Checking a producer's message, and making it an envelope for the store.

use std::net::SocketAddr;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::Message;
use crate::broker::core::envelope::Envelope;
use crate::broker::core::names::{
    FIRST_CHECK_SECONDS, IS_TRANSACTION, MESSAGE_GROUP, PRIORITY, PRODUCER_GROUP, TIMER_DELIVER_MS, UNIQUE_KEY,
};
use crate::broker::core::topics::MessageType;
use crate::broker::grpc::message::{BORN_HOST, BORN_TIMESTAMP, TRACE_CONTEXT, is_system_property};
use crate::broker::grpc::refusal::{Refusal, Result};
use crate::broker::grpc::schema::{self, Code, Encoding, SystemProperties, name_of, unix_ms};
use crate::broker::net::stamps::Stamps;
use crate::cli_support::COMPRESSED;

pub const MAX_BATCH_COUNT: usize = 1024;
/// The most bytes of one message beside its body, as it is encoded.
pub const MAX_FIELDS_LEN: usize = 32 << 10;
const MAX_USER_PROPERTIES: usize = 128;
/// The most bytes in a message's user properties, tag and keys.
const MAX_PROPERTIES_LEN: usize = 16 << 10;
const MAX_MESSAGE_GROUP_LEN: usize = 63;
const MAX_MESSAGE_ID_LEN: usize = 128;
const MESSAGES_FIELD: u32 = 1;
const BODY_FIELD: u32 = 4;

/// What a `SendMessageRequest` will take once it is decoded.
#[derive(Default)]
pub struct SendSize {
    pub count: usize,
    /// The encoded bytes of all messages, less their bodies.
    pub fields_len: usize,
}

impl SendSize {
    /// Checks the limits on an encoded request, without allocating. Decoding finds any other fault.
    pub fn measure(request: &[u8]) -> Result<Self> {
        let mut size = Self::default();
        for message in values_of(MESSAGES_FIELD, request) {
            let fields_len = message.len() - values_of(BODY_FIELD, message).map(<[u8]>::len).sum::<usize>();
            if fields_len > MAX_FIELDS_LEN {
                return Err(properties_too_large());
            }
            size.fields_len += fields_len;
            size.count += 1;
            if size.count > MAX_BATCH_COUNT {
                return Err(Refusal::bad_request(format!(
                    "a batch has at most {MAX_BATCH_COUNT} messages"
                )));
            }
        }
        Ok(size)
    }
}

/// The values of one field of an encoded message, up to the first fault.
fn values_of(field: u32, mut encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        while !encoded.is_empty() {
            let (number, wire_type) = decode_key(&mut encoded).ok()?;
            if number == field && wire_type == WireType::LengthDelimited {
                let len = decode_varint(&mut encoded).ok()?;
                return encoded.split_off(..len.try_into().ok()?);
            }
            skip_field(wire_type, number, &mut encoded, DecodeContext::default()).ok()?;
        }
        None
    })
}

fn properties_too_large() -> Refusal {
    let text = format!(
        "a message has at most {MAX_USER_PROPERTIES} properties, and {MAX_PROPERTIES_LEN} bytes in them, its tag and its keys"
    );
    Refusal::new(Code::MessagePropertiesTooLarge, text)
}

/// What the broker adds to each message of one call.
pub struct SendOrigin<'a> {
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub stamps: Stamps<'a>,
    pub now: i64,
}

/// A producer's message that has passed the checks.
pub struct Outgoing<'a> {
    message: &'a schema::Message,
    pub system: &'a SystemProperties,
    pub topic: &'a str,
    pub kind: MessageType,
}

impl<'a> Outgoing<'a> {
    pub fn check(message: &'a schema::Message, max_body_len: usize) -> Result<Self> {
        let Some(system) = &message.system_properties else {
            return Err(Refusal::bad_request("a message has no system properties"));
        };
        let outgoing = Self {
            message,
            system,
            topic: name_of(&message.topic),
            kind: type_of(system)?,
        };
        outgoing.check_body(max_body_len)?;
        outgoing.check_names()?;
        outgoing.check_properties()?;
        Ok(outgoing)
    }

    fn check_body(&self, max_len: usize) -> Result<()> {
        match self.message.body.len() {
            0 => Err(Refusal::new(Code::MessageBodyEmpty, "a message's body is empty")),
            len if len > max_len => {
                let text = format!("a body has {len} bytes, over the limit of {max_len} (maxMessageSize)");
                Err(Refusal::new(Code::MessageBodyTooLarge, text))
            }
            _ => Ok(()),
        }
    }

    fn check_names(&self) -> Result<()> {
        let system = self.system;
        let is_word = |text: &str| !text.trim().is_empty() && !text.contains(|c: char| c.is_ascii_control());
        let id = &system.message_id;
        if !is_word(id) || id.contains(' ') || id.len() > MAX_MESSAGE_ID_LEN {
            let text = format!("a message's id is 1 to {MAX_MESSAGE_ID_LEN} bytes without spaces");
            return Err(Refusal::new(Code::IllegalMessageId, text));
        }
        if given(&system.tag).is_some_and(|tag| !is_word(tag) || tag.contains('|')) {
            return Err(Refusal::new(
                Code::IllegalMessageTag,
                "a tag is not blank, and has no | or control character",
            ));
        }
        if !system.keys.iter().all(|key| is_word(key)) {
            return Err(Refusal::new(
                Code::IllegalMessageKey,
                "a key is not blank, and has no control character",
            ));
        }
        if self
            .message_group()
            .is_some_and(|group| !is_word(group) || group.len() > MAX_MESSAGE_GROUP_LEN)
        {
            let text = format!("a message group has at most {MAX_MESSAGE_GROUP_LEN} bytes, and no control character");
            return Err(Refusal::new(Code::IllegalMessageGroup, text));
        }
        if system.priority.is_some_and(i32::is_negative) {
            return Err(Refusal::bad_request("a priority is negative"));
        }
        Ok(())
    }

    fn check_properties(&self) -> Result<()> {
        let properties = &self.message.user_properties;
        let texts = properties
            .keys()
            .chain(properties.values())
            .chain(&self.system.keys)
            .chain(&self.system.tag);
        if properties.len() > MAX_USER_PROPERTIES || texts.map(String::len).sum::<usize>() > MAX_PROPERTIES_LEN {
            return Err(properties_too_large());
        }
        for (name, value) in properties {
            // A record has these two characters between its properties.
            let fault = if [name, value].iter().any(|text| text.contains(['\u{1}', '\u{2}'])) {
                "has the character U+0001 or U+0002"
            } else if name.is_empty() || is_system_property(name) {
                "has a name that is reserved"
            } else {
                continue;
            };
            return Err(Refusal::new(
                Code::IllegalMessagePropertyKey,
                format!("the property {name:.100?} {fault}"),
            ));
        }
        Ok(())
    }

    pub fn message_group(&self) -> Option<&'a str> {
        given(&self.system.message_group)
    }

    /// In Unix milliseconds.
    pub fn delivery_time(&self) -> Option<i64> {
        self.system.delivery_timestamp.map(unix_ms)
    }

    pub fn envelope(&self, origin: &SendOrigin<'a>) -> Envelope<'a> {
        let system = self.system;
        let born_at = system.born_timestamp.map_or(origin.now, unix_ms);
        let is_compressed = system.body_encoding() == Encoding::Gzip;
        let mut content = Message::new(self.topic, &self.message.body)
            .sys_flag(if is_compressed { COMPRESSED } else { 0 })
            .born_timestamp(born_at)
            .born_host(origin.born_host)
            .store_host(origin.store_host);
        if let Some(tag) = given(&system.tag) {
            content = content.tag(tag);
        }
        for key in system
            .keys
            .iter()
            .flat_map(|key| key.split(' '))
            .filter(|key| !key.is_empty())
        {
            content = content.key(key);
        }

        let mut envelope = Envelope::new(content);
        envelope.push(UNIQUE_KEY, system.message_id.as_str());
        envelope.push(BORN_TIMESTAMP, born_at.to_string());
        // The producers of a topic answer for its transactions.
        envelope.push(PRODUCER_GROUP, self.topic);
        let optional = [
            (BORN_HOST, system.born_host.as_str()),
            (TRACE_CONTEXT, system.trace_context()),
            (MESSAGE_GROUP, system.message_group()),
        ];
        let of_user = self
            .message
            .user_properties
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        // As in RocketMQ, an empty property counts as absent.
        for (name, value) in optional.into_iter().chain(of_user).chain(origin.stamps.properties()) {
            if !value.is_empty() {
                envelope.push(name, value);
            }
        }
        self.add_numbers(&mut envelope);
        envelope
    }

    fn add_numbers(&self, envelope: &mut Envelope<'a>) {
        if let Some(time) = self.delivery_time() {
            envelope.push(TIMER_DELIVER_MS, time.to_string());
        }
        if let Some(priority) = self.system.priority {
            envelope.push(PRIORITY, priority.to_string());
        }
        if self.kind == MessageType::Transaction {
            envelope.push(IS_TRANSACTION, "true");
            if let Some(duration) = self.system.orphaned_transaction_recovery_duration {
                envelope.push(FIRST_CHECK_SECONDS, duration.seconds.to_string());
            }
        }
    }
}

/// An empty text counts as absent.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// A message's fields decide its type. Only a transaction has no field of its own.
fn type_of(system: &SystemProperties) -> Result<MessageType> {
    if given(&system.lite_topic).is_some() || system.message_type() == schema::MessageType::Lite {
        return Err(Refusal::lite_topics());
    }
    let signs = [
        (system.message_type() == schema::MessageType::Transaction).then_some(MessageType::Transaction),
        given(&system.message_group).map(|_| MessageType::Fifo),
        system.delivery_timestamp.map(|_| MessageType::Delay),
        system.priority.map(|_| MessageType::Priority),
    ];
    let mut kinds = signs.into_iter().flatten();
    match (kinds.next(), kinds.next()) {
        (Some(one), Some(other)) => {
            let text = format!("a message cannot be both {} and {}", one.name(), other.name());
            Err(Refusal::new(Code::MessagePropertyConflictWithType, text))
        }
        (kind, _) => Ok(kind.unwrap_or(MessageType::Normal)),
    }
}
