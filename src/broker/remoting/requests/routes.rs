//! The requests that a NameServer would answer, for a cluster of one.

use serde_json::{Value, json};

use super::context::Context;
use crate::broker::core::acl::Caller;
use crate::broker::core::names::TEMPLATE_TOPIC;
use crate::broker::core::topics::TopicInfo;
use crate::broker::remoting::wire::codes::{request as code, response};
use crate::broker::remoting::wire::{Frame, Outcome, Refusal, Request};
use crate::broker::remoting::{GRPC_ADDRESS, Remoting, WANTS_HEALTH};

fn broker_data(context: &Context<'_>) -> Result<Value, Refusal> {
    let broker_id = context.core().leadership.require_role()?;
    let names = &context.remoting.names;
    Ok(json!({
        "cluster": names.cluster,
        "brokerName": names.broker,
        "brokerAddrs": {broker_id.to_string(): *context.session.broker_address.text},
    }))
}

pub fn is_ping(request: &Request<'_>) -> bool {
    let is_for_template = request.field("topic") == Some(TEMPLATE_TOPIC);
    request.code == code::GET_ROUTEINFO_BY_TOPIC && request.is_set(WANTS_HEALTH) && is_for_template
}

pub fn route(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    if request.is_set(GRPC_ADDRESS) {
        return Ok(Frame::ok().with(
            GRPC_ADDRESS,
            context.remoting.grpc_address.as_deref().unwrap_or_default(),
        ));
    }
    if request.is_set(WANTS_HEALTH)
        && let Some(fault) = context.core().health.fault()
    {
        // A stranger learns the cause, but no path and no figure.
        let is_trusted = context.is_open_to_all() || context.session.peer.address().ip().is_loopback();
        let remark = if is_trusted {
            fault.to_string()
        } else {
            fault.cause.label().to_owned()
        };
        return Err(Refusal::new(response::SERVICE_NOT_AVAILABLE, remark));
    }
    let broker_data = broker_data(context)?;
    let topic = routed_topic(context.remoting, request.text("topic")?)?;
    let queue_data = json!({
        "brokerName": context.remoting.names.broker,
        "perm": topic.permission,
        "topicSysFlag": 0,
        "readQueueNums": topic.read_queues,
        "writeQueueNums": topic.write_queues,
    });
    let body = json!({"brokerDatas": [broker_data], "queueDatas": [queue_data], "filterServerTable": {}});
    Ok(Frame::ok().json(&body))
}

fn routed_topic(remoting: &Remoting, name: &str) -> Result<TopicInfo, Refusal> {
    match remoting.core.topics.name_server_route(name) {
        // Tools find the brokers of a cluster by the route of its name.
        Err(_) if name == remoting.names.cluster || name == remoting.names.broker => Ok(TopicInfo::new(1, 0)),
        routed => Ok(routed?),
    }
}

pub fn cluster(context: &Context<'_>, _: &Caller, _: &Request<'_>) -> Outcome {
    let names = &context.remoting.names;
    Ok(Frame::ok().json(&json!({
        "brokerAddrTable": {&names.broker: broker_data(context)?},
        "clusterAddrTable": {&names.cluster: [names.broker]},
    })))
}

pub fn topic_names(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    Ok(Frame::ok().json(&json!({"topicList": remoting.core.topics.names()?})))
}

/// Tools take these names, and those that the broker at `brokerAddr` adds, for the topics that are not the users'.
pub fn system_topic_names(context: &Context<'_>, _: &Caller, _: &Request<'_>) -> Outcome {
    let names = &context.remoting.names;
    let address = &*context.session.broker_address.text;
    Ok(Frame::ok().json(&json!({"topicList": [names.cluster, names.broker], "brokerAddr": address})))
}

pub fn topics_of_cluster(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    if request.text("cluster")? != remoting.names.cluster {
        return Ok(Frame::ok().json(&json!({"topicList": []})));
    }
    topic_names(remoting, caller, request)
}

/// Takes writing out of every route, or puts it back. That lasts until the broker stops.
pub fn change_write_perm(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let wipes = request.code == code::WIPE_WRITE_PERM_OF_BROKER;
    let mut topic_count = 0;
    if request.text("brokerName")? == remoting.names.broker {
        remoting.core.topics.set_write_perm_wiped(wipes);
        let deed = if wipes {
            "took writing out of"
        } else {
            "put writing back into"
        };
        remoting.core.events.change(caller, format_args!("{deed} the routes"));
        topic_count = remoting.core.topics.names()?.len();
    }
    Ok(Frame::ok().with(if wipes { "wipeTopicCount" } else { "addTopicCount" }, topic_count))
}

pub fn delete_route(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Outcome {
    context.core().admin.delete_route(caller, request.text("topic")?)?;
    Ok(Frame::ok())
}
