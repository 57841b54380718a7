//! `topics.json`. Our own settings are attributes under names of our own, which RocketMQ keeps and ignores.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::document::{Document, object_at, whole_number};
use crate::error::{Error, Result};

const RETENTION: &str = "mqstore.retention.ms";
/// Not RocketMQ's `cleanup.policy`, on which it would start compacted files of its own.
const COMPACT: &str = "mqstore.compact";

/// The changes that [`Store::set_topic`](crate::Store::set_topic) makes. What is not named stays as it is.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TopicOptions {
    queues: Option<u32>,
    retention: Option<Option<Duration>>,
    compact: Option<bool>,
    /// RocketMQ's own members.
    members: Vec<(&'static str, Value)>,
    attributes: Vec<(String, Option<String>)>,
}

impl TopicOptions {
    /// How many queues a broker offers its clients; 8 for a new topic. The store takes puts to any.
    pub fn queues(mut self, count: u32) -> Self {
        self.queues = Some(count);
        self
    }

    /// Keeps the topic's messages for less long than the log does, or with `None` just as long.
    /// They can no longer be read after it, but their space returns only with their log files.
    pub fn retention(mut self, period: impl Into<Option<Duration>>) -> Self {
        self.retention = Some(period.into());
        self
    }

    /// Keeps the newest message of each key in each queue for ever; one with an empty body removes its key.
    /// This rules out a retention of the topic's own. Turned off, what has outlived the log is deleted.
    pub fn compact(mut self, compact: bool) -> Self {
        self.compact = Some(compact);
        self
    }

    /// How many of its queues a broker offers to producers, where that is not all of them.
    pub fn write_queues(self, count: u32) -> Self {
        self.member("writeQueueNums", count.min(i32::MAX as u32))
    }

    /// RocketMQ's `perm`, for a broker to enforce: 4 lets clients read, and 2 write. It is 6 for a new topic.
    pub fn permission(self, bits: u8) -> Self {
        self.member("perm", bits)
    }

    /// RocketMQ's `order` flag, which the store only keeps.
    pub fn ordered(self, ordered: bool) -> Self {
        self.member("order", ordered)
    }

    /// Sets one of RocketMQ's attributes, such as `message.type`, or with `None` removes it.
    pub fn attribute(mut self, name: &str, value: Option<&str>) -> Self {
        self.attributes.push((name.to_owned(), value.map(str::to_owned)));
        self
    }

    fn member(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.members.push((name, value.into()));
        self
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TopicSettings {
    pub queues: u32,
    pub retention: Option<Duration>,
    /// `None` where the file does not say.
    pub compact: Option<bool>,
}

impl TopicSettings {
    fn of(topic: &Value) -> Self {
        let count = |name: &str| whole_number(&topic[name]).and_then(|count| u32::try_from(count).ok()).unwrap_or(0);
        let attribute = |name: &str| match &topic["attributes"][name] {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let javas = (attribute("cleanup.policy") == "COMPACTION").then_some(true);
        Self {
            queues: count("readQueueNums").max(count("writeQueueNums")),
            retention: crate::config::period(attribute(RETENTION).trim()).ok(),
            compact: attribute(COMPACT).trim().to_ascii_lowercase().parse().ok().or(javas),
        }
    }
}

pub(crate) struct Topics(pub(super) Document);

impl Topics {
    pub fn all(&self) -> Result<BTreeMap<String, TopicSettings>> {
        self.0.read(|table| table.iter().map(|(name, topic)| (name.clone(), TopicSettings::of(topic))).collect())
    }

    pub fn get(&self, name: &str) -> Result<Option<TopicSettings>> {
        self.0.read(|table| table.get(name).map(TopicSettings::of))
    }

    /// A topic that is new here gets `usual_queues` unless the options say otherwise.
    pub fn set(&self, name: &str, options: &TopicOptions, usual_queues: u32) -> Result<()> {
        if let Some(count) = options.queues.filter(|count| !(1..=i32::MAX as u32).contains(count)) {
            return Err(Error::invalid_request(format!("a topic has 1 to {} queues, not {count}", i32::MAX)));
        }
        self.0.change_durably(|table| {
            table.entry(name).or_insert_with(|| {
                json!({
                    "topicName": name, "readQueueNums": usual_queues, "writeQueueNums": usual_queues, "perm": 6,
                    "order": false, "topicFilterType": "SINGLE_TAG", "topicSysFlag": 0,
                })
            });
            let topic = object_at(table, name);
            if let Some(count) = options.queues {
                topic.extend(["readQueueNums", "writeQueueNums"].map(|member| (member.to_owned(), json!(count))));
            }
            topic.extend(options.members.iter().map(|(member, value)| ((*member).to_owned(), value.clone())));
            let attributes = object_at(topic, "attributes");
            for (name, value) in &options.attributes {
                match value {
                    Some(value) => attributes.insert(name.clone(), json!(value)),
                    None => attributes.remove(name),
                };
            }
            match options.retention {
                Some(Some(period)) => {
                    let ms = u64::try_from(period.as_millis()).unwrap_or(u64::MAX);
                    attributes.insert(RETENTION.to_owned(), json!(ms.to_string()));
                }
                Some(None) => drop(attributes.remove(RETENTION)),
                None => {}
            }
            attributes.extend(options.compact.map(|compact| (COMPACT.to_owned(), json!(compact.to_string()))));
            match TopicSettings::of(&table[name]) {
                TopicSettings { retention: Some(_), compact: Some(true), .. } => Err(Error::invalid_request(format!(
                    "topic {name:?} cannot both be compacted, which keeps each key for ever, and have a retention of its own"
                ))),
                _ => Ok(()),
            }
        })
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.0.change_durably(|table| {
            table.remove(name);
            Ok(())
        })
    }
}
