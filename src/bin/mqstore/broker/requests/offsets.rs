//! Where queues begin and end, and how far groups have come in them.

use mqstore::TimeBound;
use serde_json::json;

use super::Context;
use crate::broker::Broker;
use crate::broker::names::{self, TRANSACTION_GROUP};
use crate::broker::records::first_from;
use crate::broker::wire::codes::{request as code, response};
use crate::broker::wire::{Frame, Outcome, Refusal, Request, queue_table};

fn queue_of<'a>(request: &'a Request<'_>) -> Result<(&'a str, u32), Refusal> {
    Ok((request.text("topic")?, request.number("queueId")?))
}

pub fn commit(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    let (broker, group, (name, queue_id)) = (context.broker, request.text("consumerGroup")?, queue_of(request)?);
    let (topic, offset) = (broker.catalog.topic(name)?, request.number("commitOffset")?);
    broker.catalog.group(group)?;
    if group == TRANSACTION_GROUP {
        return Err(Refusal::new(
            response::DENIED,
            format!("group {group} is the broker's own"),
        ));
    } else if queue_id >= topic.read_queues.max(topic.write_queues) {
        return Err(Refusal::error(format!("topic {name:?} has no queue {queue_id}")));
    }
    // A consumer that has yet to hear of a reset would undo it.
    if topic.exists && !broker.resets.has(group, name, queue_id) {
        broker.store.commit_offset(group, name, queue_id, offset)?;
    }
    Ok(Frame::ok())
}

/// As in RocketMQ, a new group starts at 0 while the queue's first message is recent, whatever its client would choose.
pub fn committed(broker: &Broker, request: &Request<'_>) -> Outcome {
    let (group, (topic, queue_id)) = (request.text("consumerGroup")?, queue_of(request)?);
    broker.resets.take(group, topic, queue_id);
    if let Some(offset) = broker.store.committed_offset(group, topic, queue_id)? {
        return Ok(Frame::ok().with("offset", offset));
    }
    let (status, start) = (broker.store.status(), broker.store.queue_range(topic, queue_id)?.start);
    let is_young = match first_from(&broker.store, topic, queue_id, start, |record| record.log_offset())? {
        Some(log_offset) => start == 0 && status.written.saturating_sub(log_offset) <= status.max_mapped_size,
        // Left to ask for the queue's end, the client would skip a message that came in between.
        None => true,
    };
    if is_young && request.field("setZeroIfNotFound") != Some("false") {
        return Ok(Frame::ok().with("offset", start));
    }
    Err(Refusal::new(
        response::NOT_FOUND,
        "the group has no offset for this queue",
    ))
}

pub fn bound(broker: &Broker, request: &Request<'_>) -> Outcome {
    let (topic, queue_id) = queue_of(request)?;
    let held = broker.store.queue_range(topic, queue_id)?;
    Ok(Frame::ok().with(
        "offset",
        if request.code == code::MIN_OFFSET {
            held.start
        } else {
            held.end
        },
    ))
}

pub fn by_time(broker: &Broker, request: &Request<'_>) -> Outcome {
    let (topic, queue_id) = queue_of(request)?;
    let is_upper = request
        .field("boundaryType")
        .is_some_and(|bound| bound.eq_ignore_ascii_case("upper"));
    let bound = if is_upper { TimeBound::Upper } else { TimeBound::Lower };
    Ok(Frame::ok().with(
        "offset",
        broker
            .store
            .offset_by_time(topic, queue_id, request.number("timestamp")?, bound)?,
    ))
}

pub fn earliest_time(broker: &Broker, request: &Request<'_>) -> Outcome {
    let (topic, queue_id) = queue_of(request)?;
    let time = first_from(&broker.store, topic, queue_id, 0, |record| record.store_timestamp())?;
    Ok(Frame::ok().with("timestamp", time.unwrap_or(-1)))
}

pub fn reset(broker: &Broker, request: &Request<'_>) -> Outcome {
    broker.cluster.require_master()?;
    let (store, group, topic) = (&broker.store, request.text("group")?, request.text("topic")?);
    let queues = broker.catalog.existing_topic(topic)?.read_queues;
    if names::is_internal(topic) {
        return Err(Refusal::new(
            response::DENIED,
            format!("topic {topic:?} is the broker's own"),
        ));
    }
    broker.catalog.group(group)?;
    let time = Some(request.number("timestamp")?)
        .filter(|time| *time != -1)
        .unwrap_or(i64::MAX);
    let only = request
        .optional::<i32>("queueId")?
        .and_then(|queue_id| u32::try_from(queue_id).ok());
    let given = request
        .optional::<i64>("offset")?
        .and_then(|offset| u64::try_from(offset).ok())
        .filter(|_| only.is_some());
    let (is_running, mut rows) = (broker.clients.with_group(group, |_| ()).is_some(), Vec::new());
    for queue_id in (0..queues).filter(|queue_id| only.is_none_or(|only| only == *queue_id)) {
        let mut offset = given.map_or_else(|| store.offset_by_time(topic, queue_id, time, TimeBound::Lower), Ok)?;
        if !request.is_set("isForce") && given.is_none() {
            offset = offset.min(store.committed_offset(group, topic, queue_id)?.unwrap_or(offset));
        }
        store.commit_offset(group, topic, queue_id, offset)?;
        if is_running {
            broker.resets.add(group, topic, queue_id, offset);
        }
        rows.push((topic, queue_id, json!(offset)));
    }
    broker.wake_pulls.notify_waiters();
    store.flush_offsets()?;
    Ok(Frame::ok().bytes(format!(
        r#"{{"offsetTable":{}}}"#,
        queue_table(&broker.settings.broker_name, rows)
    )))
}
