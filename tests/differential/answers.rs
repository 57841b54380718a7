//! A reply as JSON that two brokers can agree on: without its times, ids, addresses, rates and wording.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use serde_json::{Map, Value, json};

use super::pop_steps::HOUR_MS;
use super::steps::Step;
use crate::client::{Frame, Received};

const QUEUE_OFFSETS: [&str; 8] = [
    "queueOffset",
    "offset",
    "nextBeginOffset",
    "minOffset",
    "maxOffset",
    "brokerOffset",
    "consumerOffset",
    "pullOffset",
];
const TIMES: [&str; 3] = ["timestamp", "lastUpdateTimestamp", "lastTimestamp"];
const LEFT_OUT: [&str; 6] = [
    "indexLastUpdateTimestamp",
    "indexLastUpdatePhyoffset",
    "clientAddr",
    "brokerAddr",
    "consumeTps",
    "topicPutTps",
];

/// By topic and queue id, the offset that counts as 0.
pub struct QueueStarts(pub BTreeMap<(String, u64), u64>);

impl QueueStarts {
    fn of(&self, topic: &str, queue_id: u64) -> u64 {
        self.0.get(&(topic.to_owned(), queue_id)).copied().unwrap_or(0)
    }

    pub fn of_request(&self, step: &Step) -> u64 {
        let field = |long: &str, short: &str| step.fields.get(long).unwrap_or(&step.fields[short]).clone();
        let topic = field("topic", "b");
        self.of(
            topic.as_str().unwrap_or(""),
            field("queueId", "e").as_u64().unwrap_or(u64::MAX),
        )
    }
}

pub fn answer_of(step: &Step, reply: &Frame, starts: &QueueStarts) -> Value {
    let mut fields = reply.header["extFields"].as_object().cloned().unwrap_or_default();
    if let Some(ids) = fields.get_mut("msgId").filter(|_| step.code != 370) {
        *ids = ids.as_str().unwrap().split(',').count().into();
    }
    if let Some(handle) = fields.get_mut("recallHandle") {
        *handle = recall_handle_without_time(handle.as_str().unwrap()).into();
    }
    let is_held = ["delay level", "transaction"]
        .iter()
        .any(|word| step.case.ends_with(word))
        || step.case == "send a timer";
    if is_held {
        // The offset is that in a queue which all episodes share.
        fields.remove("queueOffset");
    }
    let mut fields = Value::Object(fields);
    level(&mut fields, starts.of_request(step), starts);
    let mut answer = json!({"code": reply.code(), "fields": fields});
    if step.code == 200_050 {
        answer["records"] = popped_records(reply)
            .iter()
            .map(|record| describe(record, starts))
            .collect();
    } else if matches!(step.code, 11 | 12 | 33 | 361) {
        answer["records"] = reply.records().iter().map(|record| describe(record, starts)).collect();
    } else if !reply.body.is_empty() {
        answer["body"] = serde_json::from_str(&with_plain_keys(&reply.body)).unwrap();
        level(&mut answer["body"], 0, starts);
    }
    if matches!(step.code, 200_050 | 200_053) {
        level_pop_fields(&mut answer["fields"]);
    }
    answer
}

/// The words are a version, the topic, the broker, the time and the unique key. Ours may add one about the time.
fn recall_handle_without_time(handle: &str) -> String {
    let text = String::from_utf8(BASE64_URL_SAFE.decode(handle).unwrap()).unwrap();
    let words: Vec<&str> = text.split(' ').collect();
    [words[0], words[1], words[2], words[4]].join(" ")
}

/// The records by queue, since Apache's broker starts with a random one, and with the retries that a client reads
/// from `orderCountInfo`.
pub fn popped_records(reply: &Frame) -> Vec<Received> {
    let counts = reply.header["extFields"]["orderCountInfo"].as_str().unwrap_or_default();
    let mut records = reply.records();
    for record in &mut records {
        let row_start = format!("0 qo{}%{} ", record.queue_id, record.queue_offset);
        if let Some(count) = counts.split(';').find_map(|row| row.strip_prefix(&row_start)) {
            record.reconsume_times = count.parse().unwrap();
        }
    }
    records.sort_by_key(|record| record.queue_id);
    records
}

fn level_pop_fields(fields: &mut Value) {
    let fields = fields.as_object_mut().unwrap();
    fields.remove("orderCountInfo");
    for (name, value) in fields {
        let text = value.as_str().unwrap();
        *value = match name.as_str() {
            "startOffsetInfo" | "msgOffsetInfo" => json!(BTreeSet::from_iter(text.split(';'))),
            "popTime" if text != "0" => "a time".into(),
            // After a change, the invisible time may count from the pop.
            "invisibleTime" => format!("{} hours", text.parse::<u64>().unwrap() / HOUR_MS).into(),
            // Apache's broker takes its revive queues in turn.
            "reviveQid" if text != "999" => "any".into(),
            _ => continue,
        };
    }
}

fn describe(record: &Received, starts: &QueueStarts) -> Value {
    let mut properties = json!(record.properties);
    if let Some(id) = properties.get_mut("ORIGIN_MESSAGE_ID") {
        *id = "an id".into();
    }
    level(&mut properties, 0, starts);
    json!({
        "topic": record.topic,
        "queueId": record.queue_id,
        "queueOffset": record.queue_offset as i64 - starts.of(&record.topic, record.queue_id) as i64,
        "flag": record.flag,
        "sysFlag": record.sys_flag,
        "reconsumeTimes": record.reconsume_times,
        "body": format!("{:.20} of {}", record.body, record.body.len()),
        "properties": properties,
    })
}

/// Turns each key that is an object, and names a queue, into `TOPIC/QUEUE`.
fn with_plain_keys(body: &[u8]) -> String {
    let mut text = String::from_utf8(body.to_vec()).unwrap();
    while let Some(end) = text.find("}:") {
        let start = text[..end].rfind('{').unwrap();
        let queue: Value = serde_json::from_str(&text[start..=end]).unwrap();
        let key = format!("\"{}/{}\"", queue["topic"].as_str().unwrap(), queue["queueId"]);
        text.replace_range(start..=end, &key);
    }
    text
}

/// Takes out of `value` what no two brokers share, counts queue offsets from `start`, and sorts lists.
fn level(value: &mut Value, start: u64, starts: &QueueStarts) {
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| level(item, start, starts));
            items.sort_by_key(Value::to_string);
        }
        Value::Object(members) => level_members(members, start, starts),
        _ => {}
    }
}

fn level_members(members: &mut Map<String, Value>, start: u64, starts: &QueueStarts) {
    members.retain(|name, value| !LEFT_OUT.contains(&name.as_str()) && !value.is_null());
    for (name, value) in members {
        let queue = name
            .split_once('/')
            .map(|(topic, id)| starts.of(topic, id.parse().unwrap()));
        let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
        match (name.as_str(), number) {
            (name, Some(offset)) if queue.is_some() || QUEUE_OFFSETS.contains(&name) => {
                *value = (offset - (queue.unwrap_or(start) as i64).min(offset.max(0))).into();
            }
            (name, Some(1..)) if TIMES.contains(&name) => *value = "a time".into(),
            ("UNIQ_KEY" | "transactionId", _) if !value.as_str().unwrap().starts_with('U') => *value = "made up".into(),
            _ => level(value, queue.unwrap_or(start), starts),
        }
    }
}
