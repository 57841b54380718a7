//! The reply to a send of one message, written from a template. It has the same bytes as its [`Frame`](super::Frame).

use super::binary;
use super::header::{Form, RESPONSE_FLAG, ReturnAddress, VERSION};
use super::prefix::Prefix;
use crate::MessageId;
use crate::broker::net::stamps::Stamps;
use crate::cli_support::message_id_text;

/// None of the text has a character that JSON escapes.
pub struct SendReply<'a> {
    pub code: i32,
    pub message_id: MessageId,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub stamps: Stamps<'a>,
    /// The message's `UNIQ_KEY`, which is empty if it has none.
    pub unique_key: &'a [u8],
}

impl SendReply<'_> {
    #[inline]
    pub fn write(&self, to: ReturnAddress, out: &mut Vec<u8>) {
        Prefix::write_with_header(to.form, 0, out, |out| match to.form {
            Form::Json => self.write_json(to.opaque, out),
            Form::Binary => self.write_binary(to.opaque, out),
        });
    }

    #[inline]
    fn write_json(&self, opaque: i32, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        out.extend_from_slice(br#"{"code":"#);
        out.extend_from_slice(digits.format(self.code).as_bytes());
        out.extend_from_slice(br#","language":"OTHER","version":"#);
        out.extend_from_slice(digits.format(VERSION).as_bytes());
        out.extend_from_slice(br#","opaque":"#);
        out.extend_from_slice(digits.format(opaque).as_bytes());
        out.extend_from_slice(br#","flag":1,"extFields":{"msgId":""#);
        out.extend_from_slice(message_id_text(&self.message_id).as_bytes());
        out.extend_from_slice(br#"","queueId":""#);
        out.extend_from_slice(digits.format(self.queue_id).as_bytes());
        out.extend_from_slice(br#"","queueOffset":""#);
        out.extend_from_slice(digits.format(self.queue_offset).as_bytes());
        for (name, value) in self.stamps.reply_fields() {
            out.extend_from_slice(br#"",""#);
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(br#"":""#);
            out.extend_from_slice(value.as_bytes());
        }
        if !self.unique_key.is_empty() {
            out.extend_from_slice(br#"","transactionId":""#);
            out.extend_from_slice(self.unique_key);
        }
        out.extend_from_slice(br#""}}"#);
    }

    #[inline]
    fn write_binary(&self, opaque: i32, out: &mut Vec<u8>) {
        let message_id = message_id_text(&self.message_id);
        let mut queue_id = itoa::Buffer::new();
        let mut queue_offset = itoa::Buffer::new();
        let fields = [
            ("msgId", message_id.as_bytes()),
            ("queueId", queue_id.format(self.queue_id).as_bytes()),
            ("queueOffset", queue_offset.format(self.queue_offset).as_bytes()),
        ];
        binary::write_start(self.code, opaque, RESPONSE_FLAG, "", out);
        let stamps = self.stamps.reply_fields().map(|(name, value)| (name, value.as_bytes()));
        let transaction_id = (!self.unique_key.is_empty()).then_some(("transactionId", self.unique_key));
        binary::write_fields(fields.into_iter().chain(stamps).chain(transaction_id), out);
    }
}

#[cfg(test)]
mod tests {
    use super::super::Frame;
    use super::*;

    #[test]
    fn the_template_gives_the_bytes_of_the_general_encoder() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let store_host = random.choice(["10.1.2.3:10911", "[2001:db8::7]:1"]).unwrap();
            let reply = SendReply {
                code: random.i32(0..20),
                message_id: MessageId {
                    store_host: store_host.parse().unwrap(),
                    log_offset: random.u64(..) >> random.u32(0..64),
                },
                queue_id: random.u32(..) >> random.u32(0..32),
                queue_offset: random.u64(..) >> random.u32(0..64),
                stamps: Stamps {
                    cluster: "c",
                    region: "région-1",
                    allows_traces: random.bool(),
                },
                unique_key: random.choice([&b""[..], b"7F000001"]).unwrap(),
            };
            let to = ReturnAddress {
                opaque: random.i32(..),
                form: random.choice([Form::Json, Form::Binary]).unwrap(),
            };
            let mut frame = Frame::new(reply.code)
                .with("msgId", reply.message_id)
                .with("queueId", reply.queue_id)
                .with("queueOffset", reply.queue_offset)
                .with("MSG_REGION", reply.stamps.region)
                .with("TRACE_ON", reply.stamps.allows_traces);
            if !reply.unique_key.is_empty() {
                frame = frame.with("transactionId", "7F000001");
            }
            let (mut from_template, mut general) = (Vec::new(), Vec::new());
            reply.write(to, &mut from_template);
            frame.write_head(Some(to), 0, &mut general);
            assert_eq!(from_template, general);
        }
    }
}
