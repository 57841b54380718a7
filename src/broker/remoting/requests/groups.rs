//! The members of consumer groups, and their locks on queues.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::context::Context;
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::locks::QueueName;
use crate::broker::core::members::OnlineGroup;
use crate::broker::remoting::wire::{Frame, Outcome, Refusal, Request};

pub fn unregister(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Outcome {
    let members = &context.core().members;
    if let Some(group) = request.field("consumerGroup") {
        caller.authorize(Action::JoinGroup { group })?;
        members.leave(group, request.text("clientID")?);
    }
    if let Some(group) = request.field("producerGroup") {
        members.remove_producer(group, &context.session.peer);
    }
    Ok(Frame::ok())
}

/// An empty list would have a client give its queues up, where an error lets it go on until its next heartbeat.
pub fn members(context: &Context<'_>, _: &Caller, request: &Request<'_>) -> Outcome {
    let name = request.text("consumerGroup")?;
    let list_ids = |group: &OnlineGroup| json!({"consumerIdList": Vec::from_iter(group.members.keys())});
    match context.core().members.with_group(name, list_ids) {
        Some(body) => Ok(Frame::ok().json(&body)),
        None => Err(Refusal::error(format!("no consumer of group {name:?} is connected"))),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LockBatchRequestBody {
    consumer_group: String,
    client_id: String,
    mq_set: Option<Vec<MessageQueue>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct MessageQueue {
    broker_name: String,
    queue_id: u32,
    topic: String,
}

#[derive(Serialize)]
struct LockBatchResponseBody {
    #[serde(rename = "lockOKMQSet")]
    locked: Vec<MessageQueue>,
}

impl MessageQueue {
    fn name(&self) -> QueueName {
        QueueName {
            topic: self.topic.clone(),
            queue_id: self.queue_id,
        }
    }
}

pub fn lock(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Outcome {
    let _scratch = context.charge_to_parse(request)?;
    let body: LockBatchRequestBody = request.json()?;
    caller.authorize(Action::JoinGroup {
        group: &body.consumer_group,
    })?;
    let mut locked = body.mq_set.unwrap_or_default();
    let locks = &context.core().locks;
    locks.lock(&body.consumer_group, &body.client_id, &mut locked, MessageQueue::name)?;
    let response = LockBatchResponseBody { locked };
    Ok(Frame::ok().bytes(serde_json::to_string(&response).expect("text and numbers are JSON")))
}

pub fn unlock(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Outcome {
    let _scratch = context.charge_to_parse(request)?;
    let body: LockBatchRequestBody = request.json()?;
    caller.authorize(Action::JoinGroup {
        group: &body.consumer_group,
    })?;
    for queue in body.mq_set.iter().flatten() {
        context
            .core()
            .locks
            .unlock(&body.consumer_group, &body.client_id, &queue.name());
    }
    Ok(Frame::ok())
}
