//! Encoding the core's notices as one-way requests to a client.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::Remoting;
use super::wire::codes::request;
use super::wire::{Frame, Readdressed};
use crate::Record;
use crate::broker::core::budget::{Budget, Charge};
use crate::broker::core::names::{REAL_QUEUE, REAL_TOPIC, TRANSACTION_CHECK_TIMES, UNIQUE_KEY};
use crate::broker::core::peer::{Notice, NoticeSink};

/// A connection may have this many notices that are yet to be written.
const MAX_UNSENT: usize = 1024;
/// About what a notice takes, beside its group's name or its message.
const NOTICE_BYTES: usize = 512;

pub struct EncodedNotice {
    pub frame: Frame,
    /// The number by which the client answers, unless the request is one-way.
    pub opaque: Option<i32>,
    pub _charge: Charge,
}

/// Passes notices to the task of one connection.
pub struct NoticeEncoder {
    /// The channel allocates room for many notices at once, so they are boxed.
    unsent: mpsc::Sender<Box<EncodedNotice>>,
    notice_bytes: Budget,
    reply_bytes: Budget,
    broker_name: String,
}

impl NoticeEncoder {
    /// Returns the encoder, and the end from which the connection takes the frames.
    pub fn new(remoting: &Arc<Remoting>) -> (Self, mpsc::Receiver<Box<EncodedNotice>>) {
        let (unsent, receiver) = mpsc::channel(MAX_UNSENT);
        let encoder = Self {
            unsent,
            notice_bytes: remoting.traffic.notice_bytes.clone(),
            reply_bytes: remoting.traffic.reply_bytes.clone(),
            broker_name: remoting.names.broker.clone(),
        };
        (encoder, receiver)
    }

    /// Another way into the same channel.
    pub fn sender(&self) -> mpsc::Sender<Box<EncodedNotice>> {
        self.unsent.clone()
    }

    fn encode(&self, notice: Notice<'_>) -> Option<EncodedNotice> {
        match notice {
            Notice::MembersChanged { group } => Some(EncodedNotice {
                opaque: None,
                _charge: self.notice_bytes.charge(NOTICE_BYTES + group.len())?,
                frame: Frame::new(request::NOTIFY_CONSUMER_IDS_CHANGED).with("consumerGroup", group),
            }),
            Notice::CheckTransaction { half, check_count } => Some(EncodedNotice {
                opaque: None,
                _charge: self.charge_for_check(half)?,
                frame: self.transaction_check(half, check_count)?,
            }),
        }
    }

    /// A check takes the memory of replies first, so that large messages leave room for the notices about groups.
    fn charge_for_check(&self, half: &Record<'_>) -> Option<Charge> {
        let bytes = 2 * NOTICE_BYTES + half.as_bytes().len();
        self.reply_bytes
            .charge(bytes)
            .or_else(|| self.notice_bytes.charge(bytes))
    }

    fn transaction_check(&self, half: &Record<'_>, check_count: u32) -> Option<Frame> {
        let offset_id = half.message_id().to_string();
        let id = half.property(UNIQUE_KEY).unwrap_or(&offset_id);
        let frame = Frame::new(request::CHECK_TRANSACTION_STATE)
            .with("commitLogOffset", half.log_offset())
            .with("tranStateTableOffset", half.queue_offset())
            .with("msgId", id)
            .with("transactionId", id)
            .with("offsetMsgId", &offset_id)
            .with("topic", half.property(REAL_TOPIC)?)
            .with("bname", &self.broker_name);
        Some(frame.bytes(record_in_real_queue(half, check_count)?))
    }
}

impl NoticeSink for NoticeEncoder {
    fn send(&self, notice: Notice<'_>) -> bool {
        self.encode(notice)
            .is_some_and(|encoded| self.unsent.try_send(Box::new(encoded)).is_ok())
    }
}

/// The bytes of a half message's record, as they would be in its real queue.
fn record_in_real_queue(half: &Record<'_>, check_count: u32) -> Option<Vec<u8>> {
    let readdressed = Readdressed {
        topic: half.property(REAL_TOPIC)?,
        queue_id: half.property(REAL_QUEUE)?.parse().ok()?,
        queue_offset: half.queue_offset(),
        reconsume_times: half.reconsume_times(),
    };
    let check_count = check_count.to_string();
    let properties = half
        .properties()
        .filter(|(name, _)| *name != TRANSACTION_CHECK_TIMES)
        .chain([(TRANSACTION_CHECK_TIMES, check_count.as_str())]);
    let mut bytes = Vec::new();
    readdressed.write(half, properties, &mut bytes)?;
    Some(bytes)
}
