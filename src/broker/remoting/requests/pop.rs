//! POP consumption. A client names a delivery by its queue, its offset and the time of its pop.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use serde::Deserialize;

use super::context::{Answer, Answered, Context};
use crate::broker::core::acl::Caller;
use crate::broker::core::error::BrokerError;
use crate::broker::core::filter::Expression;
use crate::broker::core::names::{RETRY_PREFIX, retry_topic};
use crate::broker::core::pop::{Decision, Delivery, ReceiptHandle, ReceiveRequest, Settlement};
use crate::broker::core::resets::GroupQueue;
use crate::broker::core::settings::millis;
use crate::broker::net::stamps::POP_RECEIPT;
use crate::broker::remoting::wire::codes::response;
use crate::broker::remoting::wire::{Frame, Readdressed, Refusal, Request};

const MAX_POP_COUNT: usize = 32;
const MAX_BATCH_ACK_COUNT: usize = 4096;
/// About what a decision takes while it waits.
const DECISION_BYTES: usize = 512;
const INIT_MODE_MAX: i32 = 1;
/// Clients know by this revive queue that a pop has kept order.
const FIFO_REVIVE_QUEUE: i64 = 999;
/// The places of two numbers among the words of `extraInfo`, which is the handle that a client makes.
const POP_TIME_WORD: usize = 1;
const REVIVE_QUEUE_WORD: usize = 3;

pub fn pop(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let receive = decode_pop(request)?;
    let max_wait = period(request.optional("pollTime")?.unwrap_or(0));
    context.core().pop.check(caller, &receive)?;
    let held = context.charge_to_hold_pull(receive.filter.memory);
    let held = held.map_err(|error| Refusal::new(response::POLLING_FULL, error.to_string()))?;

    let remoting = context.remoting.clone();
    let caller = caller.clone();
    let memory = context.session.unread.shared.clone();
    let poll = async move {
        let _held = held;
        let leased = remoting.receivers.receive(&caller, &receive, max_wait, &memory).await?;
        Ok::<_, Refusal>((pop_reply(&receive, &leased.deliveries), leased.charge))
    };
    // A connection whose client reads nothing polls no request, and this one may have its group's turn to watch.
    let (task, outcome) = poll.remote_handle();
    tokio::spawn(task);
    Ok(Answer::Later(Box::pin(async move {
        let (frame, _charge) = outcome.await?;
        Ok(frame)
    })))
}

fn decode_pop(request: &Request<'_>) -> Result<ReceiveRequest, Refusal> {
    let max_count = request.number("maxMsgNums")?;
    if !(1..=MAX_POP_COUNT).contains(&max_count) {
        let remark = format!("a pop takes 1 to {MAX_POP_COUNT} messages");
        return Err(Refusal::new(response::INVALID_PARAMETER, remark));
    }
    let group = request.text("consumerGroup")?;
    let invisible_for = period(request.number("invisibleTime")?);
    let filter = match request.field("exp").unwrap_or_default() {
        "" => Expression::Tags("*"),
        text => Expression::new(request.field("expType"), text),
    };
    Ok(ReceiveRequest {
        filter: filter.compile()?,
        queue_id: request.number::<i32>("queueId")?.try_into().ok(),
        is_fifo: request.is_set("order"),
        skips_history: request.optional("initMode")? == Some(INIT_MODE_MAX),
        ..ReceiveRequest::new(group, request.text("topic")?, max_count, invisible_for)
    })
}

fn period(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

fn pop_reply(request: &ReceiveRequest, deliveries: &[Delivery]) -> Frame {
    let Some(first) = deliveries.first() else {
        return with_times(Frame::new(response::POLLING_TIMEOUT), 0, 0, request.is_fifo).with("restNum", 0);
    };
    let mut records = Vec::new();
    let mut offsets_by_queue: BTreeMap<u32, Vec<String>> = BTreeMap::new();
    for delivery in deliveries {
        write_record(delivery, &mut records);
        let handle = delivery.handle();
        offsets_by_queue
            .entry(handle.queue_id)
            .or_default()
            .push(handle.offset.to_string());
    }
    // Clients mark each queue of a retry topic with a 1.
    let retry_mark = u8::from(request.topic.starts_with(RETRY_PREFIX));
    let by_queue = |describe: fn(&[String]) -> String| {
        let rows = offsets_by_queue.iter();
        Vec::from_iter(rows.map(|(queue_id, offsets)| format!("{retry_mark} {queue_id} {}", describe(offsets))))
            .join(";")
    };
    with_times(
        Frame::ok(),
        first.handle().received_at,
        millis(request.invisible_for),
        request.is_fifo,
    )
    .with("restNum", 0)
    .with("startOffsetInfo", by_queue(|offsets| offsets[0].clone()))
    .with("msgOffsetInfo", by_queue(|offsets| offsets.join(",")))
    .bytes(records)
}

fn with_times(frame: Frame, popped_at: i64, invisible_ms: i64, is_fifo: bool) -> Frame {
    frame
        .with("popTime", popped_at)
        .with("invisibleTime", invisible_ms)
        .with("reviveQid", if is_fifo { FIFO_REVIVE_QUEUE } else { 0 })
}

/// Appends the record as it is in its queue, with its earlier attempts counted as retries.
fn write_record(delivery: &Delivery, out: &mut Vec<u8>) {
    let record = delivery.record();
    let handle = delivery.handle();
    let is_as_stored =
        delivery.attempt() == 1 && record.topic() == handle.topic && record.property(POP_RECEIPT).is_none();
    let readdressed = Readdressed {
        topic: &handle.topic,
        queue_id: handle.queue_id,
        queue_offset: handle.offset,
        reconsume_times: record.reconsume_times().saturating_add_unsigned(delivery.attempt() - 1),
    };
    let properties = record.properties().filter(|(name, _)| *name != POP_RECEIPT);
    if is_as_stored || readdressed.write(&record, properties, out).is_none() {
        out.extend(record.as_bytes());
    }
}

fn extra_info_number(request: &Request<'_>, word: usize) -> Result<i64, Refusal> {
    let extra_info = request.text("extraInfo")?;
    let number = extra_info.split(' ').nth(word).and_then(|text| text.parse().ok());
    number.ok_or_else(|| Refusal::error(format!("extraInfo cannot be {extra_info:.80?}")))
}

/// The delivery that an acknowledgement or a change of invisible time names.
fn decode_handle(request: &Request<'_>) -> Result<ReceiptHandle, Refusal> {
    let popped_at = extra_info_number(request, POP_TIME_WORD)?;
    let group = request.text("consumerGroup")?;
    let topic = request.text("topic")?;
    // A client that pops a retry topic takes each message for a retry of that, and names the retry topic's retry topic.
    let popped_retry_topic = topic
        .strip_prefix(&format!("{}_", retry_topic(group)))
        .filter(|rest| rest.starts_with(RETRY_PREFIX));
    let topic = popped_retry_topic.unwrap_or(topic);
    let queue_id: i32 = request.number("queueId")?;
    let queue = GroupQueue {
        group,
        topic,
        queue_id: queue_id.try_into().map_err(|_| no_such_queue(topic, queue_id.into()))?,
    };
    Ok(ReceiptHandle::by_time(queue, request.number("offset")?, popped_at))
}

fn no_such_queue(topic: &str, queue_id: i64) -> Refusal {
    Refusal::new(
        response::MESSAGE_ILLEGAL,
        format!("topic {topic:.127?} has no queue {queue_id}"),
    )
}

enum Settled {
    Done,
    /// The handle was out of date, so nothing has changed.
    Stale,
}

/// Carries out the decision about one message.
fn settle(
    context: &Context<'_>,
    caller: &Caller,
    handle: ReceiptHandle,
    settlement: Settlement,
) -> Result<impl Future<Output = Result<Settled, Refusal>> + use<>, Refusal> {
    let (topic, queue_id) = (handle.topic.clone(), handle.queue_id);
    let decision = Decision::new(caller, handle, settlement)?;
    let charge = context.charge_to_wait(DECISION_BYTES)?;
    let results = context.remoting.receivers.settle(vec![decision]);
    let topics = context.core().topics.clone();
    Ok(async move {
        let _charge = charge;
        match results.await?.remove(0) {
            Ok(()) => Ok(Settled::Done),
            // Only now is the queue checked, so that a message can be settled after its topic has lost that queue.
            Err(BrokerError::StaleHandle) if queue_id < topics.existing(&topic)?.readable_queues() => {
                Ok(Settled::Stale)
            }
            Err(BrokerError::StaleHandle) => Err(no_such_queue(&topic, queue_id.into())),
            Err(error) => Err(error.into()),
        }
    })
}

/// As in RocketMQ, a handle that is out of date succeeds without effect. Apache's proxy would have it sent for ever.
pub fn acknowledge(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let settled = settle(context, caller, decode_handle(request)?, Settlement::Acknowledge)?;
    Ok(Answer::Later(Box::pin(async move {
        settled.await?;
        Ok(Frame::ok())
    })))
}

/// RocketMQ's `BatchAck`: some messages of one pop of one queue.
#[derive(Deserialize)]
struct BatchAck {
    #[serde(rename = "c", alias = "consumerGroup")]
    group: String,
    #[serde(rename = "t", alias = "topic")]
    topic: String,
    #[serde(rename = "q", alias = "queueId")]
    queue_id: u32,
    #[serde(rename = "pt", alias = "popTime")]
    popped_at: i64,
    #[serde(rename = "so", alias = "startOffset")]
    start_offset: u64,
    /// In Base64. Bit `n`, counted from the lowest of the first byte, stands for the offset `start_offset + n`.
    #[serde(rename = "b", alias = "bitSet")]
    bits: String,
}

pub fn acknowledge_batch(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    #[derive(Deserialize)]
    struct BatchAckMessageRequestBody {
        acks: Vec<BatchAck>,
    }
    let _scratch = context.charge_to_parse(request)?;
    let body: BatchAckMessageRequestBody = request.json()?;
    if body.acks.is_empty() {
        return Err(Refusal::new(response::NO_MESSAGE, "the batch is empty"));
    }
    let mut handles = Vec::new();
    for ack in &body.acks {
        let queue = GroupQueue {
            group: &ack.group,
            topic: &ack.topic,
            queue_id: ack.queue_id,
        };
        let bits = BASE64_STANDARD
            .decode(&ack.bits)
            .map_err(|_| Refusal::error("a bit set is not in Base64"))?;
        for index in (0..8 * bits.len()).filter(|index| bits[index / 8] >> (index % 8) & 1 == 1) {
            if handles.len() == MAX_BATCH_ACK_COUNT {
                return Err(Refusal::error(format!(
                    "a batch acknowledges at most {MAX_BATCH_ACK_COUNT} messages"
                )));
            }
            let handle = ReceiptHandle::by_time(queue, ack.start_offset.saturating_add(index as u64), ack.popped_at);
            handle.check_names()?;
            handles.push(handle);
        }
    }
    acknowledge_all(context, caller, handles)
}

/// A handle that is out of date, or names no queue, has no effect.
fn acknowledge_all(context: &Context<'_>, caller: &Caller, handles: Vec<ReceiptHandle>) -> Answered {
    let charge = context.charge_to_wait(DECISION_BYTES * handles.len())?;
    let decide = |handle| Decision::new(caller, handle, Settlement::Acknowledge);
    let decisions = handles.into_iter().map(decide).collect::<Result<_, _>>()?;
    let results = context.remoting.receivers.settle(decisions);
    Ok(Answer::Later(Box::pin(async move {
        let _charge = charge;
        for result in results.await? {
            if !matches!(result, Err(BrokerError::StaleHandle)) {
                result?;
            }
        }
        Ok(Frame::ok())
    })))
}

/// The client makes its new handle from the reply. That has the time of the pop again, so the handle stays the same,
/// and an invisible time that counts from then.
pub fn change_invisible_time(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let handle = decode_handle(request)?;
    let popped_at = handle.received_at;
    let invisible_for = period(request.number("invisibleTime")?);
    let visible_at = context.core().clock.now_ms().saturating_add(millis(invisible_for));
    let settlement = if request.is_set("suspend") {
        Settlement::Suspend(invisible_for)
    } else {
        Settlement::ChangeInvisibleTime(invisible_for)
    };
    let is_fifo = extra_info_number(request, REVIVE_QUEUE_WORD)? == FIFO_REVIVE_QUEUE;
    let settled = settle(context, caller, handle, settlement)?;
    Ok(Answer::Later(Box::pin(async move {
        if let Settled::Stale = settled.await? {
            return Err(BrokerError::StaleHandle.into());
        }
        Ok(with_times(
            Frame::ok(),
            popped_at,
            visible_at.saturating_sub(popped_at),
            is_fifo,
        ))
    })))
}
