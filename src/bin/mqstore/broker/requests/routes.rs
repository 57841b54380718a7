//! The requests that a NameServer would answer, for a cluster of one.

use serde_json::{Value, json};

use super::Context;
use crate::broker::wire::codes::response;
use crate::broker::wire::{Frame, Outcome, Refusal, Request};

fn broker_data(context: &Context<'_>) -> Result<Value, Refusal> {
    let (settings, id) = (&context.broker.settings, context.broker.cluster.require_role()?);
    let addresses = json!({id.to_string(): *context.peer.broker.text});
    Ok(json!({"cluster": settings.cluster_name, "brokerName": settings.broker_name, "brokerAddrs": addresses}))
}

pub fn route(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    let broker_data = broker_data(context)?;
    let topic = context.broker.catalog.route(request.text("topic")?)?;
    let queues = json!({
        "brokerName": context.broker.settings.broker_name, "perm": topic.permission, "topicSysFlag": 0,
        "readQueueNums": topic.read_queues, "writeQueueNums": topic.write_queues,
    });
    Ok(Frame::ok().json(&json!({"brokerDatas": [broker_data], "queueDatas": [queues], "filterServerTable": {}})))
}

pub fn cluster(context: &Context<'_>, _: &Request<'_>) -> Outcome {
    let (cluster, name) = (
        &context.broker.settings.cluster_name,
        &context.broker.settings.broker_name,
    );
    Ok(Frame::ok()
        .json(&json!({"brokerAddrTable": {name: broker_data(context)?}, "clusterAddrTable": {cluster: [name]}})))
}

pub fn topic_names(context: &Context<'_>, _: &Request<'_>) -> Outcome {
    Ok(Frame::ok().json(&json!({"topicList": context.broker.catalog.topic_names()})))
}

pub fn key_value(_: &Context<'_>, _: &Request<'_>) -> Outcome {
    Err(Refusal::new(
        response::NOT_FOUND,
        "mqstore keeps no key-value configuration",
    ))
}

/// A route goes with its topic, which tools delete first.
pub fn delete_route(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    match context.broker.catalog.existing_topic(request.text("topic")?) {
        Ok(_) => Err(Refusal::error("the topic still exists on the broker; delete it there")),
        Err(_) => Ok(Frame::ok()),
    }
}
