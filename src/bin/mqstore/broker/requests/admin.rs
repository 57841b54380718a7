//! Reading and changing the settings of topics and groups.

use mqstore::{MetadataFile, TopicOptions};
use serde_json::Value;

use super::Context;
use crate::broker::Broker;
use crate::broker::catalog::{GROUP_TABLE, TOPIC_TABLE, Topic};
use crate::broker::names;
use crate::broker::wire::codes::{request as code, response};
use crate::broker::wire::{Frame, Outcome, Refusal, Request};

/// Tools and clients make a request, or an object, for each.
const MOST_QUEUES: u32 = 65_536;

fn users_topic<'a>(request: &'a Request<'_>) -> Result<&'a str, Refusal> {
    match request.text("topic")? {
        name if names::is_internal(name) => Err(Refusal::new(
            response::DENIED,
            format!("topic {name:?} is the broker's own"),
        )),
        name => Ok(name),
    }
}

pub fn set_topic(broker: &Broker, request: &Request<'_>) -> Outcome {
    broker.cluster.require_master()?;
    let (name, permission) = (users_topic(request)?, request.number::<u8>("perm")?);
    let (read_queues, write_queues): (u32, u32) = (request.number("readQueueNums")?, request.number("writeQueueNums")?);
    if read_queues.max(write_queues) > MOST_QUEUES {
        return Err(Refusal::error(format!("a topic has at most {MOST_QUEUES} queues")));
    }
    let topic = Topic {
        read_queues,
        write_queues,
        permission,
        exists: true,
    };
    let mut changes = request
        .field("attributes")
        .unwrap_or_default()
        .split(',')
        .filter(|change| !change.is_empty());
    let options = changes.try_fold(TopicOptions::default().ordered(request.is_set("order")), with_attribute)?;
    broker.catalog.set_topic(name, topic, options)?;
    Ok(Frame::ok())
}

/// `change` is `+name=value` or `-name`.
fn with_attribute(options: TopicOptions, change: &str) -> Result<TopicOptions, Refusal> {
    match (
        change.strip_prefix('+').and_then(|change| change.split_once('=')),
        change.strip_prefix('-'),
    ) {
        (Some(("queue.type", kind)), _) if kind != "SimpleCQ" => Err(Refusal::new(
            response::NOT_SERVED,
            format!("mqstore does not serve queue.type {kind}"),
        )),
        // Under its own name, it would have RocketMQ start files that we cannot serve.
        (Some(("cleanup.policy", policy)), _) => Ok(options.compact(policy == "COMPACTION")),
        (Some((name, value)), _) => Ok(options.attribute(name, Some(value))),
        (None, Some(name)) => Ok(options.attribute(name, None)),
        (None, None) => Err(Refusal::error(format!(
            "attribute {change:?} is not +name=value or -name"
        ))),
    }
}

pub fn get_topic(broker: &Broker, request: &Request<'_>) -> Outcome {
    let name = request.text("topic")?;
    broker.catalog.existing_topic(name)?;
    Ok(Frame::ok().json(&broker.catalog.topics_json()?[TOPIC_TABLE][name]))
}

/// Tools ask replicas too, which get the deletion from their master.
pub fn delete_topic(broker: &Broker, request: &Request<'_>) -> Outcome {
    if broker.cluster.require_role()? == 0 {
        broker.catalog.delete_topic(users_topic(request)?)?;
    }
    Ok(Frame::ok())
}

pub fn set_group(broker: &Broker, request: &Request<'_>) -> Outcome {
    broker.cluster.require_master()?;
    let settings: Value = request.json()?;
    let name = settings["groupName"]
        .as_str()
        .ok_or_else(|| Refusal::error("the body has no groupName"))?;
    broker.catalog.set_group(name, settings.clone())?;
    Ok(Frame::ok())
}

pub fn delete_group(broker: &Broker, request: &Request<'_>) -> Outcome {
    match request.text("groupName")? {
        names::TRANSACTION_GROUP => Err(Refusal::new(response::DENIED, "that group is the broker's own")),
        name => Ok(broker
            .catalog
            .change(|store| store.delete_group(name))
            .map(|()| Frame::ok())?),
    }
}

pub fn export(broker: &Broker, request: &Request<'_>) -> Outcome {
    // Newer clients ask page after page, until they have as many as the reply says that there are.
    let whole = |file: Value, table: &str, total| {
        Ok(Frame::ok()
            .with(total, file[table].as_object().map_or(0, serde_json::Map::len))
            .json(&file))
    };
    let file = match request.code {
        code::ALL_TOPICS => return whole(broker.catalog.topics_json()?, TOPIC_TABLE, "totalTopicNum"),
        code::ALL_GROUPS => {
            return whole(
                broker.catalog.exported(MetadataFile::Groups)?,
                GROUP_TABLE,
                "totalGroupNum",
            );
        }
        code::ALL_OFFSETS => MetadataFile::ConsumerOffsets,
        _ => MetadataFile::DelayOffsets,
    };
    Ok(Frame::ok().bytes(broker.store.export_metadata(file)?))
}

pub fn timer_checkpoint(context: &Context<'_>, _: &Request<'_>) -> Outcome {
    let checkpoint = context.broker.held.timer_checkpoint();
    Ok(Frame::ok()
        .bytes(checkpoint.ok_or_else(|| Refusal::new(response::UNAVAILABLE, "this broker delivers no timers"))?))
}

pub fn role_changed(context: &Context<'_>, _: &Request<'_>) -> Outcome {
    context.broker.cluster.role_has_changed.notify_one();
    Ok(Frame::ok())
}
