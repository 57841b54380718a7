//! The features of RocketMQ that a store's topics, groups and files show to be in use, and that this broker lacks.

use std::path::Path;

use serde_json::Value;

use super::finding::Finding;
use crate::broker::core::error::Result;
use crate::broker::core::filter::Expression;
use crate::broker::core::names::MESSAGE_TYPE_ATTRIBUTE;
use crate::broker::core::topics::MessageType;
use crate::cli_support::parse_loose_json;
use crate::{MetadataFile, Store};

pub fn check_topic(store: &Store, name: &str, findings: &mut Vec<Finding>) -> Result<()> {
    let Some(settings) = store.topic_settings(name)? else {
        return Ok(());
    };
    let subject = format!("topic {name}");
    if settings.attribute(MESSAGE_TYPE_ATTRIBUTE) == Some(MessageType::Lite.name()) {
        findings.push(Finding::breaks(subject, "lite topics are not served"));
    }
    Ok(())
}

pub fn check_groups(store: &Store, findings: &mut Vec<Finding>) -> Result<()> {
    let file: Value = serde_json::from_str(&store.export_metadata(MetadataFile::Groups)?).unwrap_or_default();
    for (name, group) in members(&file["subscriptionGroupTable"]) {
        let mut differs = |detail: &str| findings.push(Finding::differs(format!("group {name}"), detail));
        if group["retryQueueNums"] == 0 {
            differs("the messages that it fails are retried, where retryQueueNums=0 has RocketMQ drop them");
        }
        if group["notifyConsumerIdsChangedEnable"] == false {
            differs("its consumers are told when members join or leave");
        }
    }
    for (name, topics) in members(&file["forbiddenTable"]) {
        for (topic, _) in members(topics) {
            let detail = format!("it can read topic {topic}, which RocketMQ forbids it");
            findings.push(Finding::breaks(format!("group {name}"), detail));
        }
    }
    Ok(())
}

/// Checks the files of `config/` that only RocketMQ reads.
pub fn check_files(dir: &Path, findings: &mut Vec<Finding>) {
    let mut load = |name: &str| {
        read_rocketmq_file(&dir.join("config").join(name)).unwrap_or_else(|reason| {
            findings.push(Finding::differs(
                format!("config/{name}"),
                format!("it was not checked: {reason}"),
            ));
            Value::Null
        })
    };
    let mappings = load("topicQueueMapping.json");
    let filters = load("consumerFilter.json");

    for (topic, _) in members(&mappings["topicQueueMappingInfoMap"]) {
        findings.push(Finding::breaks(
            format!("topic {topic}"),
            "static topics are not served",
        ));
    }
    for (topic, by_topic) in members(&filters["filterDataByTopic"]) {
        for (group, filter) in members(&by_topic["groupFilterData"]) {
            let expression = filter["expression"].as_str().unwrap_or_default();
            if let Err(error) = Expression::Sql92(expression).compile() {
                findings.push(Finding::breaks(
                    format!("group {group}"),
                    format!("on topic {topic}, {error}"),
                ));
            }
        }
    }
    if dir.join("config/users").exists() {
        findings.push(Finding::differs(
            "users",
            "those that RocketMQ may keep in config/users are not read",
        ));
    }
}

/// The file's JSON, or null if there is no such file.
fn read_rocketmq_file(path: &Path) -> Result<Value, String> {
    if !path.exists() {
        return Ok(Value::Null);
    }
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    parse_loose_json(&bytes)
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
