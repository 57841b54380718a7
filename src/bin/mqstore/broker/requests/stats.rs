//! What `mqadmin` shows of the broker, its topics and its groups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::Context;
use crate::broker::Broker;
use crate::broker::clients::ConsumerGroup;
use crate::broker::names;
use crate::broker::records::first_from;
use crate::broker::wire::codes::response;
use crate::broker::wire::{Frame, Outcome, Refusal, Request, VERSION, queue_table};
use crate::time;

pub fn broker(broker: &Broker, _: &Request<'_>) -> Outcome {
    let (metrics, counts) = (broker.store.metrics()?, &broker.counts);
    let earliest = broker
        .store
        .scan(metrics.log_start)
        .next_record()
        .ok()
        .flatten()
        .map(|record| record.store_timestamp());
    let disk_used = metrics.disk.filesystem_used as f64
        / (metrics.disk.filesystem_used + metrics.disk.filesystem_free).max(1) as f64;
    let delivery_rate = format!("{:.2}", counts.delivered.rate());
    let table = BTreeMap::from([
        ("brokerVersion", VERSION.0.to_string()),
        ("brokerVersionDesc", VERSION.1.to_owned()),
        ("mqstoreVersion", env!("CARGO_PKG_VERSION").to_owned()),
        (names::LOGS_METADATA, true.to_string()),
        ("brokerActive", broker.cluster.is_master().to_string()),
        ("bootTimestamp", broker.started.to_string()),
        ("runtime", time::rough(time::between(broker.started, time::now()))),
        ("putTps", format!("{:.2}", counts.received.rate())),
        ("getTransferredTps", delivery_rate.clone()),
        // As 4.9 spells it.
        ("getTransferedTps", delivery_rate),
        ("putMessageTimesTotal", counts.received.total().to_string()),
        ("putMessageSizeTotal", metrics.put_bytes.to_string()),
        (
            "putLatency99",
            format!("{:.2}", metrics.put_latency.quantile(0.99) as f64 / 1e6),
        ),
        ("commitLogMinOffset", metrics.log_start.to_string()),
        ("commitLogMaxOffset", metrics.written.to_string()),
        ("commitLogDiskRatio", format!("{disk_used:.4}")),
        ("dispatchBehindBytes", metrics.dispatch_lag.bytes.to_string()),
        ("remainHowManyDataToFlush", metrics.flush_lag.bytes.to_string()),
        (
            "earliestMessageTimeStamp",
            earliest.unwrap_or_else(time::now).to_string(),
        ),
        ("timerCongestNum", broker.held.pending_timers.load(Relaxed).to_string()),
        ("connections", broker.connections.used().to_string()),
        ("heldPulls", broker.held_pulls.used().to_string()),
    ]);
    // Tools print these queues' lengths and waits. Here a request is handled by the thread that reads it.
    let no_queues = ["sendThreadPoolQueue", "pullThreadPoolQueue"]
        .into_iter()
        .flat_map(|queue| [format!("{queue}Size"), format!("{queue}HeadWaitTimeMills")])
        .chain(["pageCacheLockTimeMills".to_owned()]);
    let mut table = json!(table);
    no_queues.for_each(|name| table[name] = "0".into());
    Ok(Frame::ok().json(&json!({"table": table})))
}

/// The store time of the message before `offset`, or 0.
fn time_before(broker: &Broker, topic: &str, queue_id: u32, offset: u64) -> mqstore::Result<i64> {
    let Some(last) = offset.checked_sub(1) else {
        return Ok(0);
    };
    let time = first_from(&broker.store, topic, queue_id, last, |record| {
        (record.queue_offset(), record.store_timestamp())
    })?;
    Ok(time.filter(|(found, _)| *found == last).map_or(0, |(_, time)| time))
}

pub fn topic(broker: &Broker, request: &Request<'_>) -> Outcome {
    let name = request.text("topic")?;
    let (topic, mut rows) = (broker.catalog.existing_topic(name)?, Vec::new());
    for queue_id in 0..topic.read_queues.max(topic.write_queues) {
        let held = broker.store.queue_range(name, queue_id)?;
        let time = time_before(broker, name, queue_id, held.end)?;
        rows.push((
            name,
            queue_id,
            json!({"minOffset": held.start, "maxOffset": held.end, "lastUpdateTimestamp": time}),
        ));
    }
    Ok(Frame::ok().bytes(format!(
        r#"{{"offsetTable":{}}}"#,
        queue_table(&broker.settings.broker_name, rows)
    )))
}

pub fn consumer_progress(broker: &Broker, request: &Request<'_>) -> Outcome {
    let (store, group) = (&broker.store, request.text("consumerGroup")?);
    let named = request
        .field("topic")
        .into_iter()
        .chain(request.field("topicList"))
        .flat_map(|list| list.split(';'));
    let mut topics: BTreeSet<String> = named.filter(|name| !name.is_empty()).map(str::to_owned).collect();
    if topics.is_empty() {
        topics.extend(
            store
                .consumer_offsets()?
                .into_iter()
                .filter(|found| found.group == group)
                .map(|found| found.topic),
        );
        let subscribed = |group: &ConsumerGroup| {
            group
                .members
                .values()
                .flat_map(|one| one.subscriptions.keys().cloned())
                .collect()
        };
        topics.append(&mut broker.clients.with_group(group, subscribed).unwrap_or_default());
    }
    let mut rows = Vec::new();
    for name in &topics {
        for queue_id in 0..broker.catalog.existing_topic(name).map_or(0, |topic| topic.read_queues) {
            let (end, offset) = (
                store.queue_range(name, queue_id)?.end,
                store.committed_offset(group, name, queue_id)?.unwrap_or(0),
            );
            let time = time_before(broker, name, queue_id, offset)?;
            let row =
                json!({"brokerOffset": end, "consumerOffset": offset, "pullOffset": offset, "lastTimestamp": time});
            rows.push((name.as_str(), queue_id, row));
        }
    }
    let rate = broker
        .clients
        .with_group(group, |group| group.delivered.rate())
        .unwrap_or(0.0);
    let table = queue_table(&broker.settings.broker_name, rows);
    Ok(Frame::ok().bytes(format!(r#"{{"consumeTps":{rate:.2},"offsetTable":{table}}}"#)))
}

pub fn groups_of_topic(broker: &Broker, request: &Request<'_>) -> Outcome {
    let topic = request.text("topic")?;
    let with_offsets = broker
        .store
        .consumer_offsets()?
        .into_iter()
        .filter(|found| found.topic == topic);
    let groups: BTreeSet<_> = with_offsets
        .map(|found| found.group)
        .chain(broker.clients.subscribers(topic))
        .collect();
    Ok(Frame::ok().json(&json!({"groupList": groups})))
}

pub fn consumer_connections(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    let name = request.text("consumerGroup")?;
    let offline = || {
        Refusal::new(
            response::CONSUMER_OFFLINE,
            format!("the consumer group[{name}] not online"),
        )
    };
    Ok(Frame::ok().json(&context.broker.clients.with_group(name, describe).ok_or_else(offline)?))
}

fn describe(group: &ConsumerGroup) -> Value {
    let mut described = json!({"subscriptionTable": {}});
    let mut connections = Vec::new();
    for (id, member) in &group.members {
        let (address, language) = (member.peer.address.to_string(), &member.language);
        connections
            .push(json!({"clientId": id, "clientAddr": address, "language": language, "version": member.version}));
        for (name, value) in ["consumeType", "messageModel", "consumeFromWhere"]
            .into_iter()
            .zip(member.manner)
        {
            described[name] = value.into();
        }
        for (topic, subscription) in &member.subscriptions {
            let (expression, kind) = (
                &subscription.expression,
                if subscription.filter.is_some() { "TAG" } else { "SQL92" },
            );
            let tags: Vec<_> = expression
                .split("||")
                .map(str::trim)
                .filter(|tag| !matches!(*tag, "" | "*"))
                .collect();
            described["subscriptionTable"][topic] = json!({
                "topic": topic, "subString": expression, "subVersion": subscription.version, "expressionType": kind, "tagsSet": tags,
            });
        }
    }
    described["connectionSet"] = connections.into();
    described
}
