//! Holding a store against what Java's store said of the same directory.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use mqstore::{GetOptions, QueryOptions, Record, Store, TimeBound};
use serde_json::{Value, json};

fn assert_same(record: Record<'_>, line: &Value, name: &str) {
    let mut expected = line.clone();
    for host in ["born_host", "store_host"] {
        expected[host] = json!(line[host].as_str().unwrap().parse::<SocketAddr>().unwrap());
    }
    let actual = json!({
        "type": line["type"], "topic": record.topic(), "queue_id": record.queue_id(), "queue_offset": record.queue_offset(),
        "physical_offset": record.log_offset(), "size": record.as_bytes().len(), "sys_flag": record.sys_flag(), "flag": record.flag(),
        "born_timestamp": record.born_timestamp(), "born_host": record.born_host(), "store_timestamp": record.store_timestamp(),
        "store_host": record.store_host(), "reconsume_times": record.reconsume_times(),
        "prepared_transaction_offset": record.prepared_transaction_offset(), "body_crc": record.body_crc(),
        "msg_id": record.message_id().to_string(), "properties": record.properties().collect::<BTreeMap<_, _>>(),
        "body_base64": BASE64_STANDARD.encode(record.body()),
    });
    assert_eq!(actual, expected, "{name}");
}

pub fn has_key(line: &Value, topic: &str, key: &str) -> bool {
    let property = |name| line["properties"][name].as_str().unwrap_or_default();
    line["topic"] == topic
        && line["sys_flag"].as_i64().unwrap() & 0xC != 0xC
        && (property("UNIQ_KEY") == key || property("KEYS").split(' ').any(|k| k == key))
}

/// `expected` has Java's answers, one to a line. Its hash collisions and duplicates are left out of account.
pub fn assert_answers(store: &Store, expected: &[Value], name: &str) {
    let records: BTreeMap<u64, &Value> = expected
        .iter()
        .filter_map(|line| Some((line["physical_offset"].as_u64()?, line)))
        .collect();
    let mut queues = BTreeSet::new();
    for line in expected {
        let (number, topic) = (
            |member: &str| line[member].as_u64().unwrap(),
            line["topic"].as_str().unwrap_or_default(),
        );
        let queue_id = line["queue_id"].as_u64().unwrap_or(0) as u32;
        match line["type"].as_str().unwrap() {
            "store" => assert_eq!(
                (store.status().log_start, store.status().written),
                (number("min_physical_offset"), number("max_physical_offset")),
                "{name}"
            ),
            "queue" => {
                assert_eq!(
                    store.queue_range(topic, queue_id).unwrap(),
                    number("min_offset")..number("max_offset"),
                    "{name}: {line}"
                );
                queues.insert((topic.to_owned(), queue_id));
            }
            "message" => {
                let batch = store
                    .get(
                        topic,
                        queue_id,
                        number("queue_offset"),
                        &GetOptions::default().max_count(1),
                    )
                    .unwrap();
                assert_same(batch.iter().next().unwrap(), line, name);
            }
            "unqueued" => assert_same(
                store
                    .get_by_id(&line["msg_id"].as_str().unwrap().parse().unwrap())
                    .unwrap()
                    .unwrap()
                    .record(),
                line,
                name,
            ),
            "query" => {
                let (key, begin, end) = (
                    line["key"].as_str().unwrap(),
                    line["begin"].as_i64().unwrap(),
                    line["end"].as_i64().unwrap(),
                );
                let is_hit = |record: &Value| {
                    has_key(record, topic, key) && (begin..=end).contains(&record["store_timestamp"].as_i64().unwrap())
                };
                let all: Vec<u64> = records
                    .iter()
                    .filter(|(_, record)| is_hit(record))
                    .map(|(offset, _)| *offset)
                    .collect();
                let hits = store
                    .query(
                        topic,
                        key,
                        &QueryOptions::default()
                            .max_count(number("max_num") as usize)
                            .begin(begin)
                            .end(end),
                    )
                    .unwrap();
                let ours: Vec<u64> = hits.iter().map(|record| record.log_offset()).collect();
                assert_eq!(
                    ours,
                    all[all.len().saturating_sub(number("max_num") as usize)..],
                    "{name}: {line}"
                );
                // Java's answer also has collisions, duplicates, and times that are right only to the second.
                let javas = line["physical_offsets"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|offset| offset.as_u64().unwrap());
                let missed: Vec<_> = javas
                    .filter(|offset| {
                        is_hit(records[offset]) && !ours.contains(offset) && !(hits.has_more() && *offset < ours[0])
                    })
                    .collect();
                assert_eq!(missed, [0; 0], "{name}: {line}");
            }
            "offset_by_time" => {
                let at = |bound| {
                    store
                        .offset_by_time(topic, queue_id, line["timestamp"].as_i64().unwrap(), bound)
                        .unwrap()
                };
                assert_eq!(
                    (at(TimeBound::Lower), at(TimeBound::Upper)),
                    (number("lower"), number("upper")),
                    "{name}: {line}"
                );
            }
            other => panic!("unknown line type {other}"),
        }
    }
    assert_eq!(
        store
            .queues()
            .unwrap()
            .into_iter()
            .map(|queue| (queue.topic, queue.queue_id))
            .collect::<BTreeSet<_>>(),
        queues,
        "{name}"
    );
}
