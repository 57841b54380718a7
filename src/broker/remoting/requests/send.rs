//! Producers' messages, the ends of their transactions, and their recalls.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::context::{Answer, Answered, Context};
use crate::broker::core::acl::Caller;
use crate::broker::core::budget::Charge;
use crate::broker::core::envelope::Envelope;
use crate::broker::core::names::{RETRY_PREFIX, UNIQUE_KEY};
use crate::broker::core::produce::{QueueChoice, SendRequest, SendStatus, Sending, Sent};
use crate::broker::core::recall::{RecallHandle, cannot_recall};
use crate::broker::core::transactions::{EndTransaction, Verdict};
use crate::broker::net::traffic::OWN_REPLY_BYTES;
use crate::broker::remoting::Remoting;
use crate::broker::remoting::wire::codes::{request as code, response};
use crate::broker::remoting::wire::{Cursor, Frame, Outcome, Refusal, Request, Stamps};
use crate::{Message, PutReceipt};

/// Each message of a batch takes some hundred bytes here, and an id in the reply's header.
const MAX_BATCH_COUNT: usize = 65_536;
/// A message of a batch starts with its size, magic and checksum, which clients do not fill in alike.
const BATCH_ITEM_PREFIX_LEN: usize = 12;
/// What each message of a batch takes until it is in the log: its envelope, and the store's two forms of it.
const BATCH_ITEM_BYTES: usize = 2 * size_of::<Envelope<'_>>() + 2 * size_of::<Message<'_>>();
/// What each property takes in those.
const PROPERTY_BYTES: usize = 128;
/// A record's properties have at most 32 KiB. A send may have more, since the empty ones are dropped.
pub(super) const MAX_PROPERTIES_LEN: usize = 64 << 10;
/// A message's id in a reply, with its comma.
const ID_LEN: usize = 33;
pub(super) const WAIT: &str = "WAIT";
const TRANSACTION_COMMIT_TYPE: i32 = 8;
const TRANSACTION_ROLLBACK_TYPE: i32 = 12;

/// The names of a send's header fields.
pub(super) struct FieldNames {
    pub topic: &'static str,
    pub asked_queues: &'static str,
    pub queue_id: &'static str,
    pub sys_flag: &'static str,
    pub born_timestamp: &'static str,
    pub flag: &'static str,
    pub properties: &'static str,
    pub reconsume_times: &'static str,
    pub max_retries: &'static str,
    pub is_batch: &'static str,
}

pub(super) const LONG_NAMES: FieldNames = FieldNames {
    topic: "topic",
    asked_queues: "defaultTopicQueueNums",
    queue_id: "queueId",
    sys_flag: "sysFlag",
    born_timestamp: "bornTimestamp",
    flag: "flag",
    properties: "properties",
    reconsume_times: "reconsumeTimes",
    max_retries: "maxReconsumeTimes",
    is_batch: "batch",
};

pub(super) const SHORT_NAMES: FieldNames = FieldNames {
    topic: "b",
    asked_queues: "d",
    queue_id: "e",
    sys_flag: "f",
    born_timestamp: "g",
    flag: "h",
    properties: "i",
    reconsume_times: "j",
    max_retries: "l",
    is_batch: "m",
};

impl FieldNames {
    pub fn of(request: &Request<'_>) -> &'static Self {
        match request.code {
            code::SEND_MESSAGE | code::SEND_REPLY_MESSAGE => &LONG_NAMES,
            _ => &SHORT_NAMES,
        }
    }
}

/// The hosts and the properties that the broker adds to each message of one connection.
#[derive(Clone, Copy)]
pub(super) struct SendOrigin<'a> {
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub stamps: Stamps<'a>,
}

impl<'a> SendOrigin<'a> {
    pub fn of(context: &Context<'a>) -> Self {
        Self {
            born_host: context.session.peer.address(),
            store_host: context.session.broker_address.store_host,
            stamps: context.remoting.stamps(),
        }
    }
}

/// What all the messages of a send share.
struct SharedFields<'a> {
    topic: &'a str,
    sys_flag: i32,
    born_timestamp: i64,
    reconsume_times: i32,
    origin: SendOrigin<'a>,
}

pub(super) struct DecodedSend<'a> {
    shared: SharedFields<'a>,
    /// The message, or in a batch the bytes of all messages.
    pub whole: Envelope<'a>,
    pub is_batch: bool,
    pub waits: bool,
    pub queue_id: i32,
    asked_queues: u32,
    max_retries: Option<i32>,
}

/// What the reply to a send repeats of it.
struct Echo {
    unique_key: Option<String>,
    /// `None` if the send cannot be recalled.
    topic: Option<String>,
}

type Envelopes<'a> = SmallVec<[Envelope<'a>; 1]>;

pub(super) fn decode<'a>(request: &'a Request<'_>, origin: SendOrigin<'a>) -> Result<DecodedSend<'a>, Refusal> {
    let names = FieldNames::of(request);
    let shared = SharedFields {
        topic: request.text(names.topic)?,
        sys_flag: request.optional(names.sys_flag)?.unwrap_or(0),
        born_timestamp: request.number(names.born_timestamp)?,
        reconsume_times: request.optional(names.reconsume_times)?.unwrap_or(0),
        origin,
    };
    let flag = request.optional(names.flag)?.unwrap_or(0);
    let mut whole = envelope(&shared, flag, &request.body);
    let properties = request.field(names.properties).unwrap_or_default();
    if properties.len() > MAX_PROPERTIES_LEN {
        let remark = format!(
            "the properties take {} bytes, over the limit of {}",
            properties.len(),
            i16::MAX
        );
        return Err(Refusal::new(response::MESSAGE_ILLEGAL, remark));
    }
    let waits = add_properties(&mut whole, properties);
    for (name, value) in origin.stamps.properties() {
        whole.push(name, value);
    }
    Ok(DecodedSend {
        shared,
        whole,
        is_batch: request.is_set(names.is_batch),
        waits,
        queue_id: request.number(names.queue_id)?,
        asked_queues: request.optional(names.asked_queues)?.unwrap_or(0),
        max_retries: request.optional(names.max_retries)?,
    })
}

pub fn send(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let decoded = decode(request, SendOrigin::of(context))?;
    let topic = decoded.shared.topic;
    let echo = Echo {
        unique_key: decoded.whole.get(UNIQUE_KEY).map(str::to_owned),
        topic: (!decoded.is_batch && !topic.starts_with(RETRY_PREFIX)).then(|| topic.to_owned()),
    };
    let _scratch;
    let mut messages: Envelopes<'_> = if decoded.is_batch {
        if decoded.shared.topic.starts_with(RETRY_PREFIX) {
            return Err(Refusal::new(response::MESSAGE_ILLEGAL, "a retry topic takes no batch"));
        }
        let size = measure_batch(&request.body)?;
        _scratch = charge_for_batch(context, &size)?;
        split_batch(&decoded.shared, &request.body, size.count)?
    } else {
        smallvec![decoded.whole]
    };
    let charge = context
        .charge_to_send(messages.len() * size_of::<PutReceipt>() + echo.unique_key.as_ref().map_or(0, String::len))?;
    let send_request = SendRequest {
        messages: &mut messages,
        queue: decoded
            .queue_id
            .try_into()
            .map_or(QueueChoice::InTurn, QueueChoice::Given),
        asked_queues: decoded.asked_queues,
        max_retries: decoded.max_retries,
        waits: decoded.waits,
    };
    match context.core().producers.send(caller, send_request)? {
        Sending::Done(sent) if !sent.receipts[0].duplicate => Ok(Answer::Now(reply(context.remoting, &sent, echo))),
        sending => {
            let remoting = context.remoting.clone();
            Ok(Answer::Later(Box::pin(async move {
                let _charge = charge;
                finish(remoting, sending, echo).await
            })))
        }
    }
}

#[inline]
fn envelope<'a>(shared: &SharedFields<'a>, flag: i32, body: &'a [u8]) -> Envelope<'a> {
    let content = Message::new(shared.topic, body)
        .flag(flag)
        .sys_flag(shared.sys_flag)
        .born_timestamp(shared.born_timestamp)
        .born_host(shared.origin.born_host)
        .store_host(shared.origin.store_host);
    let mut envelope = Envelope::new(content);
    envelope.reconsume_times = shared.reconsume_times;
    envelope
}

/// Adds the properties in `text`, and returns whether the send waits for the disk and the replicas.
/// As in RocketMQ, an empty property counts as absent.
#[inline]
fn add_properties<'a>(envelope: &mut Envelope<'a>, text: &'a str) -> bool {
    let mut waits = true;
    for (name, value) in text.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}')) {
        if name == WAIT {
            waits = value != "false";
        } else if !name.is_empty() && !value.is_empty() && !Stamps::is_reserved(name) {
            envelope.push(name, value);
        }
    }
    waits
}

/// One message of a batch.
struct BatchItem<'a> {
    flag: i32,
    body: &'a [u8],
    properties: &'a [u8],
}

impl<'a> BatchItem<'a> {
    fn take(rest: &mut Cursor<'a>) -> Option<Self> {
        rest.bytes(BATCH_ITEM_PREFIX_LEN)?;
        Some(Self {
            flag: rest.i32()?,
            body: rest.after_i32_len()?,
            properties: rest.after_u16_len()?,
        })
    }
}

#[derive(Default)]
struct BatchSize {
    count: usize,
    property_count: usize,
}

/// Checks a batch's lengths, and counts what it has, without allocating.
fn measure_batch(body: &[u8]) -> Result<BatchSize, Refusal> {
    let mut rest = Cursor(body);
    let mut size = BatchSize::default();
    while !rest.is_empty() || size.count == 0 {
        if size.count == MAX_BATCH_COUNT {
            let remark = format!("a batch has at most {MAX_BATCH_COUNT} messages");
            return Err(Refusal::new(response::MESSAGE_ILLEGAL, remark));
        }
        let item = BatchItem::take(&mut rest).ok_or_else(|| malformed_item(size.count))?;
        size.count += 1;
        size.property_count += memchr::memchr_iter(1, item.properties).count();
    }
    Ok(size)
}

fn malformed_item(index: usize) -> Refusal {
    Refusal::new(
        response::MESSAGE_ILLEGAL,
        format!("message {index} of the batch is malformed"),
    )
}

/// Once a batch is stored, its reply cannot be refused. So there must be room for that before.
fn charge_for_batch(context: &Context<'_>, size: &BatchSize) -> Result<Option<Charge>, Refusal> {
    let traffic = &context.remoting.traffic;
    let reply_len = ID_LEN * size.count;
    if reply_len > OWN_REPLY_BYTES && !traffic.bytes_in_flight.has_room_for(reply_len) {
        return Err(Refusal::too_many_replies());
    }
    Ok(traffic.charge_scratch(size.count * BATCH_ITEM_BYTES + size.property_count * PROPERTY_BYTES)?)
}

/// As in RocketMQ, the messages of a batch get no stamps.
fn split_batch<'a>(shared: &SharedFields<'a>, body: &'a [u8], count: usize) -> Result<Envelopes<'a>, Refusal> {
    let mut rest = Cursor(body);
    let mut envelopes = Envelopes::with_capacity(count);
    while let Some(item) = BatchItem::take(&mut rest) {
        let properties = str::from_utf8(item.properties).map_err(|_| malformed_item(envelopes.len()))?;
        let mut message = envelope(shared, item.flag, item.body);
        add_properties(&mut message, properties);
        envelopes.push(message);
    }
    Ok(envelopes)
}

async fn finish(remoting: Arc<Remoting>, sending: Sending, echo: Echo) -> Outcome {
    let sent = sending.outcome().await?;
    let sent = remoting
        .lanes
        .answer_if_duplicate(&remoting.core.producers, sent)
        .await?;
    Ok(reply(&remoting, &sent, echo))
}

fn reply(remoting: &Remoting, sent: &Sent, echo: Echo) -> Frame {
    let mut ids = String::with_capacity(ID_LEN * sent.receipts.len());
    for receipt in &sent.receipts {
        _ = write!(ids, "{},", receipt.message_id());
    }
    ids.pop();
    let mut frame = Frame::new(code_of(sent.status));
    frame.fields.push(("msgId", ids));
    frame = frame
        .with("queueId", sent.queue_id)
        .with("queueOffset", sent.receipts[0].queue_offset);
    for (name, value) in remoting.stamps().reply_fields() {
        frame = frame.with(name, value);
    }
    if let (Some(due_at), Some(topic), Some(unique_key)) = (sent.due_at, echo.topic, &echo.unique_key) {
        let handle = RecallHandle {
            topic,
            broker_name: remoting.names.broker.clone(),
            due_at,
            unique_key: unique_key.clone(),
        };
        frame = frame.with("recallHandle", handle.encode());
    }
    frame.fields.extend(echo.unique_key.map(|key| ("transactionId", key)));
    frame
}

pub(super) fn code_of(status: SendStatus) -> i32 {
    match status {
        SendStatus::Stored => response::SUCCESS,
        SendStatus::FlushTimeout => response::FLUSH_DISK_TIMEOUT,
        SendStatus::ReplicaTimeout => response::FLUSH_SLAVE_TIMEOUT,
    }
}

pub fn end_transaction(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let verdict = match request.number("commitOrRollback")? {
        TRANSACTION_COMMIT_TYPE => Verdict::Commit,
        TRANSACTION_ROLLBACK_TYPE => Verdict::RollBack,
        // The producer cannot tell yet, and will be asked again.
        _ => {
            remoting.core.leadership.require_master()?;
            return Ok(Frame::ok());
        }
    };
    let end = EndTransaction {
        producer_group: request.text("producerGroup")?,
        log_offset: request.number("commitLogOffset")?,
        queue_offset: request.number("tranStateTableOffset")?,
        verdict,
    };
    remoting.core.transactions.end(caller, &end)?;
    Ok(Frame::ok())
}

pub fn recall(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let handle = RecallHandle::parse(request.text("recallHandle")?, request.text("topic")?)?;
    if handle.broker_name != remoting.names.broker {
        return Err(cannot_recall("the handle is of another broker").into());
    }
    remoting.core.recall.recall(caller, &handle)?;
    Ok(Frame::ok().with("msgId", handle.unique_key))
}
