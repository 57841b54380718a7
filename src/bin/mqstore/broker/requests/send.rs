//! Producers' messages, and the ends of their transactions.

use std::fmt::Write;

use futures_util::FutureExt;
use mqstore::{Message, PutReceipt, PutStatus};
use smallvec::{SmallVec, smallvec};

use super::{Answer, Answered, Context, create_topic, retry};
use crate::broker::catalog::{TEMPLATE_QUEUES, WRITE};
use crate::broker::envelope::Envelope;
use crate::broker::names::{self, IS_TRANSACTION, PRODUCER_GROUP};
use crate::broker::wire::codes::{request as code, response};
use crate::broker::wire::{Cursor, Frame, Outcome, Refusal, Request};
use crate::broker::{Broker, held};

/// Each takes some hundred bytes here, and an id in the reply's header.
const MOST_IN_BATCH: usize = 65_536;
const WAIT: &str = "WAIT";
const COMMIT: i32 = 8;
const ROLL_BACK: i32 = 12;

type Envelopes<'a> = SmallVec<[Envelope<'a>; 1]>;

pub fn send(context: &Context<'_>, request: &Request<'_>) -> Answered {
    let broker = context.broker;
    broker
        .cluster
        .require_master()
        .and_then(|()| broker.held.check_room())?;
    let name = |long: &'static str, short: &'static str| if request.code == code::SEND_V1 { long } else { short };
    let mut envelope = Envelope {
        topic: request.text(name("topic", "b"))?.into(),
        queue_id: 0,
        body: &request.body,
        properties: SmallVec::new(),
        flag: request.optional(name("flag", "h"))?.unwrap_or(0),
        sys_flag: request.optional(name("sysFlag", "f"))?.unwrap_or(0),
        born_timestamp: request.number(name("bornTimestamp", "g"))?,
        born_host: context.peer.address,
        store_host: context.peer.broker.store_host,
        reconsume_times: request.optional(name("reconsumeTimes", "j"))?.unwrap_or(0),
    };
    envelope.add_properties(request.field(name("properties", "i")).unwrap_or_default());
    if envelope.get("REPLY_TO_CLIENT").is_some() {
        return Err(super::not_served(code::SEND_REPLY));
    }
    let waits = envelope.get(WAIT) != Some("false");
    let mut queue_id: i32 = request.number(name("queueId", "e"))?;
    if retry::gives_up_on(broker, &mut envelope, request.optional(name("maxReconsumeTimes", "l"))?)? {
        queue_id = 0;
    }
    let asked_queues = request.optional(name("defaultTopicQueueNums", "d"))?.unwrap_or(0);
    let to_create = choose_queue(broker, &mut envelope, queue_id, asked_queues)?;
    let queue_id = envelope.queue_id;

    let is_batch = request.is_set(name("batch", "m"));
    let mut envelopes = if is_batch {
        split_batch(&envelope)?
    } else {
        smallvec![envelope]
    };
    let charge = context.room_to_wait(envelopes.len() * size_of::<PutReceipt>())?;
    for envelope in &mut envelopes {
        envelope.remove(&[WAIT]);
        hold_if_asked(context, envelope)?;
    }
    let messages: SmallVec<[Message<'_>; 1]> = envelopes
        .iter()
        .map(|envelope| envelope.message().wait(waits))
        .collect();
    let mut put = Box::pin(broker.store.put_batch_async(&messages));
    let receipts = put.as_mut().now_or_never().transpose()?;
    if let (Some(receipts), None) = (&receipts, &to_create) {
        return Ok(Answer::Now(acknowledge(broker, receipts, queue_id, waits)));
    }
    // The message has its place before its topic is created, so that sends to a new topic keep their order.
    let created = to_create.map(|(topic, queues)| create_topic(broker, topic, queues));
    let broker = broker.clone();
    Ok(Answer::Later(Box::pin(async move {
        let _charge = charge;
        let receipts = if let Some(receipts) = receipts {
            receipts
        } else {
            put.await?
        };
        if let Some(created) = created {
            created.await?;
        }
        Ok(acknowledge(&broker, &receipts, queue_id, waits))
    })))
}

/// Returns the topic to create and its number of queues, if it is new.
fn choose_queue(
    broker: &Broker,
    envelope: &mut Envelope<'_>,
    queue_id: i32,
    asked_queues: u32,
) -> Result<Option<(String, u32)>, Refusal> {
    let name = &*envelope.topic;
    if names::is_internal(name) {
        return Err(Refusal::new(
            response::DENIED,
            format!("topic {name:?} is the broker's own"),
        ));
    }
    let topic = broker.catalog.topic(name)?;
    let queues = match topic.exists || name.starts_with('%') {
        true => topic.write_queues,
        false => topic.write_queues.max(asked_queues.min(TEMPLATE_QUEUES)),
    };
    if topic.permission & WRITE == 0 || queues == 0 {
        return Err(Refusal::new(
            response::DENIED,
            format!("topic {name:?} takes no messages: its perm forbids it"),
        ));
    }
    envelope.queue_id = match u32::try_from(queue_id) {
        Ok(queue_id) if queue_id < queues.max(topic.read_queues) => queue_id,
        Ok(_) => {
            return Err(Refusal::error(format!(
                "topic {name:?} has {queues} queues, so no queue {queue_id}"
            )));
        }
        Err(_) => (broker.counts.received.total() % u64::from(queues)) as u32,
    };
    Ok((!topic.exists).then(|| (name.to_owned(), queues)))
}

fn split_batch<'a>(batch: &Envelope<'a>) -> Result<Envelopes<'a>, Refusal> {
    let take_item = |rest: &mut Cursor<'a>| {
        // Its size, magic and checksum, which clients do not fill in alike.
        rest.bytes(12)?;
        let (flag, body) = (rest.i32()?, rest.after_i32_len()?);
        let mut item = Envelope {
            flag,
            body,
            properties: SmallVec::new(),
            topic: batch.topic.clone(),
            ..*batch
        };
        item.add_properties(str::from_utf8(rest.after_u16_len()?).ok()?);
        Some(item)
    };
    let (mut rest, mut items) = (Cursor(batch.body), Envelopes::new());
    while !rest.0.is_empty() || items.is_empty() {
        if items.len() == MOST_IN_BATCH {
            return Err(Refusal::new(
                response::BAD_MESSAGE,
                format!("a batch has at most {MOST_IN_BATCH} messages"),
            ));
        }
        let malformed = || {
            Refusal::new(
                response::BAD_MESSAGE,
                format!("message {} of the batch is malformed", items.len()),
            )
        };
        items.push(take_item(&mut rest).ok_or_else(malformed)?);
    }
    Ok(items)
}

fn hold_if_asked(context: &Context<'_>, envelope: &mut Envelope<'_>) -> Result<(), Refusal> {
    let broker = context.broker;
    // Old clients leave the mark on a message that they send back for a retry.
    let is_transaction = envelope
        .get(IS_TRANSACTION)
        .is_some_and(|mark| mark.eq_ignore_ascii_case("true"))
        && !envelope.topic.starts_with('%');
    if !is_transaction {
        return held::divert_if_delayed(broker, envelope);
    }
    let no_group = || {
        Refusal::new(
            response::BAD_MESSAGE,
            format!("a transaction's message has no {PRODUCER_GROUP}"),
        )
    };
    // A producer's first heartbeat may be half a minute away.
    super::groups::add_producer(context, envelope.get(PRODUCER_GROUP).ok_or_else(no_group)?);
    held::transactions::prepare(broker, envelope)
}

fn acknowledge(broker: &Broker, receipts: &[PutReceipt], queue_id: u32, waits: bool) -> Frame {
    broker.counts.received.add(receipts.len());
    let mut ids = String::with_capacity(33 * receipts.len());
    receipts
        .iter()
        .for_each(|receipt| _ = write!(ids, "{},", receipt.message_id()));
    ids.pop();
    let is_late = waits && receipts[0].status != PutStatus::Acknowledged;
    let late = if broker.cluster.waits_for_replicas {
        response::REPLICA_TIMEOUT
    } else {
        response::FLUSH_TIMEOUT
    };
    let mut frame = Frame::new(if is_late { late } else { response::OK });
    frame.fields.push(("msgId", ids));
    frame
        .with("queueId", queue_id)
        .with("queueOffset", receipts[0].queue_offset)
}

pub fn end_transaction(broker: &Broker, request: &Request<'_>) -> Outcome {
    broker.cluster.require_master()?;
    let verdict = request.number("commitOrRollback")?;
    if matches!(verdict, COMMIT | ROLL_BACK) {
        let (log_offset, queue_offset) = (
            request.number("commitLogOffset")?,
            request.number("tranStateTableOffset")?,
        );
        held::transactions::end(
            broker,
            request.text("producerGroup")?,
            log_offset,
            queue_offset,
            verdict == COMMIT,
        )?;
    }
    Ok(Frame::ok())
}
