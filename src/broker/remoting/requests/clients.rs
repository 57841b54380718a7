//! What tools ask about the connected clients, and what they ask of a consumer through the broker.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::context::{Answer, Answered, Context};
use crate::MessageId;
use crate::broker::core::acl::Caller;
use crate::broker::core::budget::Charge;
use crate::broker::core::members::{ClientLibrary, OnlineGroup, Producer, Subscription};
use crate::broker::core::peer::Peer;
use crate::broker::remoting::Remoting;
use crate::broker::remoting::wire::codes::response;
use crate::broker::remoting::wire::{Frame, Outcome, Refusal, Request};
use crate::cli_support::tag_code;

/// A description of clients takes about this many times the memory that the broker keeps for them.
const DESCRIPTION_GROWTH: usize = 3;

pub fn consumers(context: &Context<'_>, _: &Caller, request: &Request<'_>) -> Outcome {
    let name = request.text("consumerGroup")?;
    let describe = |group: &OnlineGroup| {
        let _scratch = charge_to_describe(context.remoting, group.memory())?;
        Ok(Frame::ok().json(&describe_group(group)))
    };
    match context.core().members.with_group(name, describe) {
        Some(outcome) => outcome,
        None => Err(Refusal::new(
            response::CONSUMER_NOT_ONLINE,
            format!("the consumer group[{name}] not online"),
        )),
    }
}

fn charge_to_describe(remoting: &Remoting, memory: usize) -> Result<Option<Charge>, Refusal> {
    Ok(remoting.traffic.charge_to_report(DESCRIPTION_GROWTH * memory)?)
}

fn describe_group(group: &OnlineGroup) -> Value {
    let mut body = json!({"subscriptionTable": {}});
    let mut connections = Vec::new();
    for (client_id, member) in &group.members {
        let profile = &member.profile;
        connections.push(describe_connection(client_id, &member.peer, &profile.library));
        body["consumeType"] = profile.consume_type.into();
        body["messageModel"] = profile.message_model.into();
        body["consumeFromWhere"] = profile.consume_from_where.into();
        for (topic, subscription) in &member.subscriptions {
            body["subscriptionTable"][topic] = describe_subscription(topic, subscription);
        }
    }
    body["connectionSet"] = connections.into();
    body
}

fn describe_connection(client_id: &str, peer: &Peer, library: &ClientLibrary) -> Value {
    json!({
        "clientId": client_id,
        "clientAddr": peer.address().to_string(),
        "language": library.language,
        "version": library.version,
    })
}

fn describe_subscription(topic: &str, subscription: &Subscription) -> Value {
    let words = subscription.expression.split("||").map(str::trim);
    let has_tags = !subscription.is_sql && subscription.filter.is_ok();
    let tags: Vec<&str> = words.filter(|tag| has_tags && !matches!(*tag, "" | "*")).collect();
    let tag_codes: Vec<i64> = tags.iter().map(|tag| tag_code(tag)).collect();
    json!({
        "topic": topic,
        "classFilterMode": false,
        "codeSet": tag_codes,
        "subString": subscription.expression,
        "subVersion": subscription.version,
        "expressionType": if subscription.is_sql { "SQL92" } else { "TAG" },
        "tagsSet": tags,
    })
}

/// A group's newest subscription to a topic, or null.
pub fn subscription_of(remoting: &Remoting, group: &str, topic: &str) -> Value {
    let describe = |group: &OnlineGroup| Some(describe_subscription(topic, group.subscription(topic)?));
    remoting.core.members.with_group(group, describe).flatten().into()
}

pub fn subscription(remoting: &Remoting, _: &Caller, request: &Request<'_>) -> Outcome {
    let group = request.text("group")?;
    let topic = request.text("topic")?;
    let data = subscription_of(remoting, group, topic);
    Ok(Frame::ok().json(&json!({"group": group, "topic": topic, "subscriptionData": data})))
}

pub fn producers_of_group(remoting: &Remoting, _: &Caller, request: &Request<'_>) -> Outcome {
    let name = request.text("producerGroup")?;
    let _scratch = charge_to_describe(remoting, remoting.core.members.memory())?;
    let mut connections = Vec::new();
    remoting.core.members.for_each_producer(|group, producer| {
        if let Some(profile) = producer.profile.as_ref().filter(|_| group == name) {
            connections.push(describe_connection(
                &profile.client_id,
                &producer.peer,
                &profile.library,
            ));
        }
    });
    if connections.is_empty() {
        return Err(Refusal::error(format!("the producer group[{name}] not exist")));
    }
    Ok(Frame::ok().json(&json!({"connectionSet": connections})))
}

pub fn all_producers(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    let _scratch = charge_to_describe(remoting, remoting.core.members.memory())?;
    let mut by_group: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    remoting.core.members.for_each_producer(|group, producer| {
        if let Some(description) = describe_producer(producer) {
            by_group.entry(group.to_owned()).or_default().push(description);
        }
    });
    Ok(Frame::ok().json(&json!({"data": by_group})))
}

fn describe_producer(producer: &Producer) -> Option<Value> {
    let profile = producer.profile.as_ref()?;
    Some(json!({
        "clientId": profile.client_id,
        "remoteIP": format!("/{}", producer.peer.address()),
        "language": profile.library.language,
        "version": profile.library.version,
        "lastUpdateTimestamp": profile.heard_at,
    }))
}

/// Has a consumer say which queues it has, how far it has come in them, and how fast.
pub fn running_info(context: &Context<'_>, _: &Caller, request: &Request<'_>) -> Answered {
    let mut call = ConsumerCall::new(context, request)?;
    call.request = call.request.with("jstackEnable", request.is_set("jstackEnable"));
    let remoting = context.remoting.clone();
    let memory = context.session.unread.shared.clone();
    Ok(Answer::Later(Box::pin(async move {
        let _charge = call.charge;
        remoting.client_calls.call(call.peer.id(), call.request, &memory).await
    })))
}

/// Has a consumer's listener take one stored message, whatever its group's offsets are.
pub fn consume_directly(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let mut call = ConsumerCall::new(context, request)?;
    let id: MessageId = request.number("msgId")?;
    call.request = call
        .request
        .with("msgId", id)
        .with("brokerName", &context.remoting.names.broker);
    let remoting = context.remoting.clone();
    let memory = context.session.unread.shared.clone();
    let core = remoting.core.clone();
    let caller = caller.clone();
    let unread = context.session.unread.clone();
    let read = remoting.lanes.reads.run(move || {
        let message = core.queries.message_at(&caller, id.log_offset)?;
        let frame = call.request.bytes(message.record().as_bytes());
        Ok::<_, Refusal>((unread.charge(&frame.body)?, frame))
    });
    Ok(Answer::Later(Box::pin(async move {
        let _charge = call.charge;
        let (message_charge, frame) = read.await?;
        drop(message_charge);
        remoting.client_calls.call(call.peer.id(), frame, &memory).await
    })))
}

/// A tool's request, on its way to the consumer that it names.
struct ConsumerCall {
    peer: Arc<Peer>,
    request: Frame,
    charge: Charge,
}

impl ConsumerCall {
    fn new(context: &Context<'_>, request: &Request<'_>) -> Result<Self, Refusal> {
        let group = request.text("consumerGroup")?;
        let client_id = request.text("clientId")?;
        let peer_of = |group: &OnlineGroup| Some(group.members.get(client_id)?.peer.clone());
        let Some(peer) = context.core().members.with_group(group, peer_of).flatten() else {
            return Err(Refusal::error(format!(
                "The Consumer <{group}> <{client_id}> not online"
            )));
        };
        Ok(Self {
            peer,
            request: Frame::new(request.code)
                .with("consumerGroup", group)
                .with("clientId", client_id),
            charge: context.charge_to_wait(request.size())?,
        })
    }
}
