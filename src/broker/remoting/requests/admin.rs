//! Reading and changing the settings of topics and groups, and the tables that replicas copy.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::context::Context;
use crate::broker::core::acl::Caller;
use crate::broker::core::admin::{AttributeChange, TopicChange};
use crate::broker::core::budget::Charge;
use crate::broker::core::error::BrokerError;
use crate::broker::core::names::{SELF_TEST_TOPIC, is_system_topic};
use crate::broker::core::topics::TOPIC_TABLE;
use crate::broker::remoting::wire::codes::response;
use crate::broker::remoting::wire::{Frame, Outcome, Refusal, Request};
use crate::broker::remoting::{OPERATION, Remoting};
use crate::{GroupOptions, MetadataFile};

const GROUP_TABLE: &str = "subscriptionGroupTable";
/// The most bytes in a group's settings as JSON, and in the attributes of one request.
const MAX_SETTINGS_LEN: usize = 16 << 10;
/// A group's settings and their copies take up to this many bytes for each byte of JSON that is all tiny objects.
const SETTINGS_GROWTH: usize = 400;
/// Exporting a table takes about this many times the table's memory.
const EXPORT_GROWTH: usize = 2;
/// An operation's arguments take about this many times their text, once they are decoded.
const ARGUMENTS_GROWTH: usize = 4;

pub fn set_topic(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let attributes = request.field("attributes").unwrap_or_default();
    check_settings_len(attributes.len())?;
    let attributes = attributes
        .split(',')
        .filter(|text| !text.is_empty())
        .map(decode_attribute);
    let change = TopicChange {
        name: request.text("topic")?,
        read_queues: request.number("readQueueNums")?,
        write_queues: request.number("writeQueueNums")?,
        permission: request.number("perm")?,
        is_ordered: request.is_set("order"),
        attributes: attributes.collect::<Result<_, _>>()?,
    };
    remoting.core.admin.set_topic(caller, &change)?;
    Ok(Frame::ok())
}

/// Sets the topics in their order, and stops at the first that is refused.
pub fn set_topics(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct CreateTopicListRequestBody {
        topic_config_list: Vec<TopicConfig>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct TopicConfig {
        topic_name: String,
        read_queue_nums: u32,
        write_queue_nums: u32,
        perm: u8,
        #[serde(default)]
        order: bool,
        /// The values by `+name` or `-name`.
        #[serde(default)]
        attributes: BTreeMap<String, String>,
    }
    let _scratch = remoting.traffic.charge_scratch(request.json_memory())?;
    let body: CreateTopicListRequestBody = request.json()?;
    for topic in &body.topic_config_list {
        let attributes = topic.attributes.iter().map(|(key, value)| match key.strip_prefix('-') {
            Some(name) => AttributeChange { name, value: None },
            None => AttributeChange {
                name: key.trim_start_matches('+'),
                value: Some(value),
            },
        });
        let change = TopicChange {
            name: &topic.topic_name,
            read_queues: topic.read_queue_nums,
            write_queues: topic.write_queue_nums,
            permission: topic.perm,
            is_ordered: topic.order,
            attributes: attributes.collect(),
        };
        remoting.core.admin.set_topic(caller, &change)?;
    }
    Ok(Frame::ok())
}

pub fn system_topics(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    let mut names = remoting.core.topics.names()?;
    names.retain(|name| is_system_topic(name));
    names.extend([&remoting.names.cluster, &remoting.names.broker, SELF_TEST_TOPIC].map(str::to_owned));
    Ok(Frame::ok().json(&json!({"topicList": names})))
}

pub fn delete_expired_files(remoting: &Remoting, caller: &Caller, _: &Request<'_>) -> Outcome {
    remoting.core.admin.delete_expired_files(caller)?;
    Ok(Frame::ok())
}

/// A queue's files go with their log files or with their topic, so the broker never has any left to clean up.
pub fn clean_queues(_: &Context<'_>, _: &Caller, _: &Request<'_>) -> Outcome {
    Ok(Frame::ok())
}

pub fn run_operation(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let _scratch = remoting.traffic.charge_scratch(ARGUMENTS_GROWTH * request.body.len())?;
    let output = remoting
        .operations
        .run_by_name(caller, request.text(OPERATION)?, &request.body)?;
    Ok(Frame::ok().bytes(output))
}

fn check_settings_len(len: usize) -> Result<(), Refusal> {
    if len > MAX_SETTINGS_LEN {
        return Err(Refusal::error(format!(
            "the settings have {len} bytes, over the limit of {MAX_SETTINGS_LEN}"
        )));
    }
    Ok(())
}

/// Decodes `+name=value` or `-name`.
fn decode_attribute(text: &str) -> Result<AttributeChange<'_>, Refusal> {
    if let Some(name) = text.strip_prefix('-') {
        return Ok(AttributeChange { name, value: None });
    }
    match text.strip_prefix('+').and_then(|pair| pair.split_once('=')) {
        Some((name, value)) => Ok(AttributeChange {
            name,
            value: Some(value),
        }),
        None => Err(Refusal::error(format!(
            "attribute {text:?} is not +name=value or -name"
        ))),
    }
}

pub fn topic(context: &Context<'_>, _: &Caller, request: &Request<'_>) -> Outcome {
    Ok(Frame::ok().bytes(context.core().topics.export_one(request.text("topic")?)?))
}

pub fn delete_topic(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    remoting.core.admin.delete_topic(caller, request.text("topic")?)?;
    Ok(Frame::ok())
}

pub fn group(remoting: &Remoting, _: &Caller, request: &Request<'_>) -> Outcome {
    let mut settings = remoting.core.queries.export_group(request.text("group")?)?;
    // A group that use has created has only the settings of RocketMQ 4.
    let newer_defaults = [
        ("attributes", json!({})),
        ("consumeMessageOrderly", json!(false)),
        ("consumeTimeoutMinute", json!(15)),
        ("groupRetryPolicy", json!({"type": "CUSTOMIZED"})),
        ("groupSysFlag", json!(0)),
    ];
    if let Some(members) = settings.as_object_mut() {
        for (name, default) in newer_defaults {
            members.entry(name).or_insert(default);
        }
    }
    Ok(Frame::ok().json(&settings))
}

pub fn set_group(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    set_group_from_json(remoting, caller, &request.body)?;
    Ok(Frame::ok())
}

/// Sets the groups in their order, and stops at the first that is refused.
pub fn set_groups(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct SubscriptionGroupList<'a> {
        #[serde(borrow)]
        group_config_list: Vec<&'a RawValue>,
    }
    let _scratch = remoting.traffic.charge_scratch(request.json_memory())?;
    let body: SubscriptionGroupList<'_> = request.json()?;
    for group in body.group_config_list {
        set_group_from_json(remoting, caller, group.get().as_bytes())?;
    }
    Ok(Frame::ok())
}

fn set_group_from_json(remoting: &Remoting, caller: &Caller, json: &[u8]) -> Result<(), Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct SubscriptionGroupConfig {
        group_name: Option<String>,
    }
    check_settings_len(json.len())?;
    let _scratch = remoting.traffic.charge_scratch(SETTINGS_GROWTH * json.len())?;
    let config: SubscriptionGroupConfig =
        serde_json::from_slice(json).map_err(|cause| Refusal::error(format!("the body cannot be read: {cause}")))?;
    let name = config
        .group_name
        .ok_or_else(|| Refusal::error("the body has no groupName"))?;
    let options = GroupOptions::from_json(json).map_err(BrokerError::from)?;
    Ok(remoting.core.admin.set_group(caller, &name, &options)?)
}

pub fn delete_group(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let group = request.text("groupName")?;
    if request.is_set("cleanOffset") {
        remoting.core.admin.delete_group(caller, group)?;
    } else {
        remoting.core.admin.delete_group_settings(caller, group)?;
    }
    Ok(Frame::ok())
}

pub fn all_topics(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    let _scratch = charge_to_export(remoting, MetadataFile::Topics)?;
    let file = remoting.core.topics.export_all()?;
    Ok(whole_table(&file, TOPIC_TABLE, "totalTopicNum"))
}

pub fn all_groups(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    let _scratch = charge_to_export(remoting, MetadataFile::Groups)?;
    let text = remoting.core.queries.export(MetadataFile::Groups)?;
    let file: Value = serde_json::from_str(&text).unwrap_or_default();
    Ok(whole_table(&file, GROUP_TABLE, "totalGroupNum"))
}

fn charge_to_export(remoting: &Remoting, file: MetadataFile) -> Result<Option<Charge>, BrokerError> {
    let estimate = EXPORT_GROWTH * remoting.core.queries.table_memory(file);
    remoting.traffic.charge_to_report(estimate)
}

/// Newer clients ask for page after page, until they have as many rows as the field `total_name` says that there are.
fn whole_table(file: &Value, table_name: &str, total_name: &'static str) -> Frame {
    let total = file[table_name].as_object().map_or(0, serde_json::Map::len);
    Frame::ok().with(total_name, total).json(file)
}

pub fn all_offsets(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    let _scratch = charge_to_export(remoting, MetadataFile::ConsumerOffsets)?;
    Ok(Frame::ok().bytes(remoting.core.queries.export(MetadataFile::ConsumerOffsets)?))
}

pub fn all_delay_offsets(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    Ok(Frame::ok().bytes(remoting.core.queries.export(MetadataFile::DelayOffsets)?))
}

pub fn timer_checkpoint(context: &Context<'_>, _: &Caller, _: &Request<'_>) -> Outcome {
    match context.core().scheduler.timer_checkpoint() {
        Some(checkpoint) => Ok(Frame::ok().bytes(checkpoint)),
        None => Err(Refusal::new(
            response::SERVICE_NOT_AVAILABLE,
            "this broker delivers no timers",
        )),
    }
}
