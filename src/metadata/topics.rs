//! The topics and their settings, in RocketMQ's `topics.json`.
//!
//! mqstore's own settings are topic attributes whose names start with `mqstore.`. RocketMQ keeps and ignores them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::json::{Object, ensure_object, whole_number};
use super::table::Row;
use super::{Edit, Metadata, footprint};
use crate::error::{Error, Result};
use crate::format::changes::{Change, TableId};

const RETENTION_ATTRIBUTE: &str = "mqstore.retention.ms";
/// The attribute that turns compaction on or off. Setting RocketMQ's `cleanup.policy` instead would make RocketMQ start
/// compacted files of its own.
const COMPACT_ATTRIBUTE: &str = "mqstore.compact";
/// The highest number of queues, which RocketMQ keeps in a signed 32-bit integer.
const MAX_QUEUES: u32 = i32::MAX as u32;
/// A topic's footprint counts no more queues than a request to a broker can give it.
const MAX_COUNTED_QUEUES: u32 = 65_536;
/// The `perm` bits that let clients read and write.
const DEFAULT_PERMISSION: u8 = 6;

/// The changes that [`Store::set_topic`](crate::Store::set_topic) makes. A setting that is not named stays as it is.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TopicOptions {
    queues: Option<u32>,
    /// `Some(None)` removes the topic's own retention, and `None` leaves it as it is.
    retention: Option<Option<Duration>>,
    compact: Option<bool>,
    /// The members of RocketMQ's topic object to set, by name.
    members: Vec<(&'static str, Value)>,
    /// The attributes to set, by name. A value of `None` removes the attribute.
    attributes: Vec<(String, Option<String>)>,
}

impl TopicOptions {
    /// Sets how many queues a broker offers its clients. A new topic has 8. The store takes puts to any queue id.
    pub fn queues(mut self, count: u32) -> Self {
        self.queues = Some(count);
        self
    }

    /// Keeps the topic's messages for a shorter time than the log does, or with `None` for as long as the log does.
    /// Messages older than `period` can no longer be read, but their space is freed only when their log files expire.
    pub fn retention(mut self, period: impl Into<Option<Duration>>) -> Self {
        self.retention = Some(period.into());
        self
    }

    /// Keeps the newest message of each key in each queue for ever. A message with an empty body removes its key.
    /// A compacted topic cannot have a retention of its own. Turning compaction off deletes the messages that have
    /// outlived the log.
    pub fn compact(mut self, compact: bool) -> Self {
        self.compact = Some(compact);
        self
    }

    /// Sets how many of the topic's queues a broker offers to producers, where that is not all of them.
    pub fn write_queues(self, count: u32) -> Self {
        self.member("writeQueueNums", count.min(MAX_QUEUES))
    }

    /// Sets RocketMQ's `perm` bits, which a broker enforces: 4 lets clients read, and 2 lets them write.
    /// A new topic has 6.
    pub fn permission(self, bits: u8) -> Self {
        self.member("perm", bits)
    }

    /// Sets RocketMQ's `order` flag, which the store keeps but does not use.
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

    /// Makes the changes in a topic's JSON object.
    fn apply_to(&self, topic: &mut Object) {
        if let Some(count) = self.queues {
            topic.insert("readQueueNums".to_owned(), json!(count));
            topic.insert("writeQueueNums".to_owned(), json!(count));
        }
        for (name, value) in &self.members {
            topic.insert((*name).to_owned(), value.clone());
        }

        let attributes = ensure_object(topic, "attributes");
        for (name, value) in &self.attributes {
            set_attribute(attributes, name, value.clone());
        }
        if let Some(retention) = self.retention {
            let millis = retention.map(|period| u64::try_from(period.as_millis()).unwrap_or(u64::MAX));
            set_attribute(attributes, RETENTION_ATTRIBUTE, millis.map(|millis| millis.to_string()));
        }
        if let Some(compact) = self.compact {
            set_attribute(attributes, COMPACT_ATTRIBUTE, Some(compact.to_string()));
        }
    }
}

/// Sets the attribute `name`, or with `None` removes it.
fn set_attribute(attributes: &mut Object, name: &str, value: Option<String>) {
    match value {
        Some(text) => attributes.insert(name.to_owned(), Value::String(text)),
        None => attributes.remove(name),
    };
}

/// A topic's row in `topics.json`, as [`Store::topic_settings`](crate::Store::topic_settings) found it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicSettings {
    /// How many queues a broker offers to consumers: `readQueueNums`, or else `writeQueueNums`.
    pub read_queues: u32,
    /// How many queues a broker offers to producers: `writeQueueNums`, or else `readQueueNums`.
    pub write_queues: u32,
    /// RocketMQ's `perm` bits: 4 lets clients read, and 2 lets them write. A row without them has 6.
    pub permission: u8,
    /// RocketMQ's `order` flag.
    pub ordered: bool,
    /// The topic's own retention, if it has one.
    pub(crate) retention: Option<Duration>,
    /// Whether the topic is compacted, or `None` where the file does not say.
    pub(crate) compact: Option<bool>,
    /// The topic as its file has it, with the members that only brokers use.
    json: Value,
}

impl TopicSettings {
    /// One of RocketMQ's attributes, such as `message.type`, if the topic has it as a string.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.json["attributes"][name].as_str()
    }

    /// The row as `topics.json` has it, which is RocketMQ's `TopicConfig`.
    #[doc(hidden)]
    pub fn to_json(&self) -> String {
        self.json.to_string()
    }

    /// The larger of the numbers of read queues and write queues.
    pub(crate) fn queues(&self) -> u32 {
        self.read_queues.max(self.write_queues)
    }

    /// Reads the settings from a topic's JSON object. A value that makes no sense counts as absent.
    fn from_json(topic: Value) -> Self {
        let queue_count = |name: &str| whole_number(&topic[name]).and_then(|count| u32::try_from(count).ok());
        let read_queues = queue_count("readQueueNums");
        let write_queues = queue_count("writeQueueNums");
        let permission = whole_number(&topic["perm"]).and_then(|bits| u8::try_from(bits).ok());
        let attribute_text = |name: &str| match &topic["attributes"][name] {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        // RocketMQ's cleanup policy counts only where mqstore's own attribute does not say.
        let own_compact = attribute_text(COMPACT_ATTRIBUTE)
            .trim()
            .to_ascii_lowercase()
            .parse::<bool>()
            .ok();
        let rocketmq_compact = (attribute_text("cleanup.policy") == "COMPACTION").then_some(true);
        Self {
            read_queues: read_queues.or(write_queues).unwrap_or(0),
            write_queues: write_queues.or(read_queues).unwrap_or(0),
            permission: permission.unwrap_or(DEFAULT_PERMISSION),
            ordered: topic["order"] == true,
            retention: crate::config::period(attribute_text(RETENTION_ATTRIBUTE).trim()).ok(),
            compact: own_compact.or(rocketmq_compact),
            json: topic,
        }
    }
}

impl Row for Arc<TopicSettings> {
    fn from_json(json: Value) -> Self {
        Arc::new(TopicSettings::from_json(json))
    }

    fn to_value(&self) -> Value {
        self.json.clone()
    }

    fn footprint(&self) -> usize {
        let queues = self.queues().min(MAX_COUNTED_QUEUES) as usize;
        footprint::of_row(&self.json) + queues * footprint::QUEUE_BYTES
    }
}

impl Metadata {
    pub fn topics(&self) -> Result<BTreeMap<String, Arc<TopicSettings>>> {
        Ok(self.tables.lock().topics.rows()?.clone())
    }

    pub fn topic(&self, name: &str) -> Result<Option<Arc<TopicSettings>>> {
        Ok(self.tables.lock().topics.rows()?.get(name).cloned())
    }

    /// Appends to `changes` the change that gives a topic its row, unless the topic has one.
    pub fn encode_topic_creation(&self, name: &str, queues: u32, changes: &mut Vec<u8>) -> Result<()> {
        if self.topic(name)?.is_none() {
            let json = default_topic(name, queues).to_string();
            let change = Change::Put {
                table: TableId::Topics,
                key: name,
                json: json.as_bytes(),
            };
            change.encode(changes);
        }
        Ok(())
    }

    /// The edits that create or change a topic. A new topic gets `default_queues` unless `options` says otherwise.
    pub fn edits_to_set_topic(&self, name: &str, options: &TopicOptions, default_queues: u32) -> Result<Vec<Edit>> {
        if let Some(count) = options.queues {
            check_queue_count(count)?;
        }
        let old_json = self.tables.lock().topics.rows()?.get(name).map(Row::to_value);
        let mut topic = match old_json.clone().unwrap_or_else(|| default_topic(name, default_queues)) {
            Value::Object(members) => members,
            _ => Object::new(),
        };
        options.apply_to(&mut topic);
        let new_json = Value::Object(topic);
        let settings = TopicSettings::from_json(new_json.clone());
        if settings.retention.is_some() && settings.compact == Some(true) {
            return Err(Error::invalid_request(format!(
                "topic {name:?} cannot both be compacted, which keeps each key for ever, and have a retention of its own"
            )));
        }
        if old_json.as_ref() == Some(&new_json) {
            return Ok(Vec::new());
        }
        Ok(vec![Edit::put(TableId::Topics, name, new_json)])
    }

    /// The edits that remove a topic's consumer offsets, and then its settings.
    pub fn edits_to_delete_topic(&self, name: &str) -> Result<Vec<Edit>> {
        let mut edits = self.edits_to_forget_offsets(|_, topic| topic == name)?;
        if self.topic(name)?.is_some() {
            edits.push(Edit::remove(TableId::Topics, name));
        }
        Ok(edits)
    }
}

/// Checks the number of queues that a topic is to get.
pub(crate) fn check_queue_count(count: u32) -> Result<()> {
    if (1..=MAX_QUEUES).contains(&count) {
        return Ok(());
    }
    Err(Error::invalid_request(format!(
        "a topic has 1 to {MAX_QUEUES} queues, not {count}"
    )))
}

fn default_topic(name: &str, queues: u32) -> Value {
    json!({
        "topicName": name,
        "readQueueNums": queues,
        "writeQueueNums": queues,
        "perm": DEFAULT_PERMISSION,
        "order": false,
        "topicFilterType": "SINGLE_TAG",
        "topicSysFlag": 0,
        "attributes": {},
    })
}
