//! Clients joining and leaving their groups, and locking queues.

use std::time::Instant;

use mqstore::TagFilter;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Answer, Answered, Context, changing};
use crate::broker::clients::{Member, Subscription};
use crate::broker::names;
use crate::broker::wire::codes::response;
use crate::broker::wire::{Frame, Outcome, Refusal, Request};

/// About what an entry takes in a table, beside its text.
const ENTRY_LEN: usize = 256;
/// A filter takes up to this many bytes for each of its expression.
const FILTER_GROWTH: usize = 16;

const MOST_TAGS: usize = 1000;
const MOST_CLIENT_ID_LEN: usize = 512;

const CONSUME_TYPES: &[&str] = &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY", "CONSUME_POP"];
const MESSAGE_MODELS: &[&str] = &["BROADCASTING", "CLUSTERING"];
const STARTS: &[&str] = &[
    "CONSUME_FROM_LAST_OFFSET",
    "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
    "CONSUME_FROM_MIN_OFFSET",
    "CONSUME_FROM_MAX_OFFSET",
    "CONSUME_FROM_FIRST_OFFSET",
    "CONSUME_FROM_TIMESTAMP",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heartbeat {
    #[serde(rename = "clientID")]
    client_id: String,
    producer_data_set: Option<Vec<Producer>>,
    consumer_data_set: Option<Vec<Consumer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Producer {
    group_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consumer {
    group_name: String,
    consume_type: Option<Loose>,
    message_model: Option<Loose>,
    consume_from_where: Option<Loose>,
    subscription_data_set: Option<Vec<Subscribed>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subscribed {
    topic: String,
    sub_string: Option<String>,
    expression_type: Option<String>,
    sub_version: Option<Loose>,
}

/// C++ clients send enums as numbers, and numbers as text.
#[derive(Deserialize)]
#[serde(untagged)]
enum Loose {
    Number(i64),
    Text(String),
}

fn one_of(names: &[&'static str], given: Option<&Loose>, usual: usize) -> &'static str {
    let found = given.and_then(|given| match given {
        Loose::Number(ordinal) => names.get(*ordinal as usize),
        Loose::Text(text) => names.iter().find(|name| name.eq_ignore_ascii_case(text)),
    });
    found.unwrap_or(&names[usual])
}

/// `None` for an expression that is not a list of tags, or so long that matching it would hold other clients up.
pub fn filter_of(expression_type: Option<&str>, expression: &str) -> Option<TagFilter> {
    let is_tags = matches!(expression_type, None | Some("" | "TAG")) && expression.split("||").nth(MOST_TAGS).is_none();
    is_tags.then(|| TagFilter::parse(expression))
}

pub fn no_sql() -> Refusal {
    Refusal::new(
        response::BAD_SUBSCRIPTION,
        format!("mqstore does not serve SQL92 filters; subscribe by up to {MOST_TAGS} tags"),
    )
}

pub fn check_subscription(_: &Context<'_>, request: &Request<'_>) -> Outcome {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Check {
        subscription_data: Subscribed,
    }
    let kind = request.json::<Check>()?.subscription_data.expression_type;
    filter_of(kind.as_deref(), "*").map(|_| Frame::ok()).ok_or_else(no_sql)
}

pub fn add_producer(context: &Context<'_>, group: &str) {
    let broker = context.broker;
    broker.clients.add_producer(group, context.peer, || {
        broker.client_memory.charge(ENTRY_LEN + group.len())
    });
}

pub fn heartbeat(context: &Context<'_>, request: &Request<'_>) -> Answered {
    let (broker, heartbeat) = (context.broker, request.json::<Heartbeat>()?);
    heartbeat
        .producer_data_set
        .iter()
        .flatten()
        .for_each(|producer| add_producer(context, &producer.group_name));
    let mut to_create = Vec::new();
    for consumer in heartbeat.consumer_data_set.into_iter().flatten() {
        // Its pulls will say why, and the client's other groups must not suffer.
        let Ok(group) = broker.catalog.group(&consumer.group_name) else {
            continue;
        };
        let (name, member) = member_of(context, request, heartbeat.client_id.len(), consumer)?;
        broker.clients.join(&name, &heartbeat.client_id, member);
        if !group.is_stored || broker.catalog.existing_topic(&names::retry_topic(&name)).is_err() {
            to_create.push(name);
        }
    }
    if to_create.is_empty() || !broker.cluster.is_master() {
        return Ok(Answer::Now(Frame::ok()));
    }
    Ok(Answer::Later(Box::pin(changing(
        broker,
        context.room_to_wait(request.size())?,
        move |broker| {
            // The broker may have become a replica meanwhile, and then has only its master's groups.
            for name in to_create.into_iter().take_while(|_| broker.cluster.is_master()) {
                broker.catalog.create_group(&name)?;
                broker.catalog.create_topic(&names::retry_topic(&name), 1)?;
            }
            Ok(Frame::ok())
        },
    ))))
}

fn member_of(
    context: &Context<'_>,
    request: &Request<'_>,
    id_len: usize,
    consumer: Consumer,
) -> Result<(String, Member), Refusal> {
    let subscribed = consumer.subscription_data_set.unwrap_or_default();
    let len_of =
        |one: &Subscribed| ENTRY_LEN + one.topic.len() + FILTER_GROWTH * one.sub_string.as_ref().map_or(0, String::len);
    let len = ENTRY_LEN + id_len + request.language.len() + subscribed.iter().map(len_of).sum::<usize>();
    let subscription = |Subscribed {
                            topic,
                            sub_string,
                            expression_type,
                            sub_version,
                        }| {
        let expression = sub_string.unwrap_or_default();
        let version = match sub_version {
            Some(Loose::Number(version)) => version,
            Some(Loose::Text(text)) => text.parse().unwrap_or(0),
            None => 0,
        };
        (
            topic,
            Subscription {
                filter: filter_of(expression_type.as_deref(), &expression),
                expression,
                version,
            },
        )
    };
    let member = Member {
        _charge: context
            .broker
            .client_memory
            .charge(len)
            .ok_or_else(|| Refusal::busy("there are too many subscriptions"))?,
        peer: context.peer.clone(),
        language: request.language.to_string(),
        version: request.version,
        manner: [
            one_of(CONSUME_TYPES, consumer.consume_type.as_ref(), 1),
            one_of(MESSAGE_MODELS, consumer.message_model.as_ref(), 1),
            one_of(STARTS, consumer.consume_from_where.as_ref(), 0),
        ],
        subscriptions: subscribed.into_iter().map(subscription).collect(),
        heard: Instant::now(),
    };
    Ok((consumer.group_name, member))
}

pub fn unregister(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    let clients = &context.broker.clients;
    if let Some(group) = request.field("consumerGroup") {
        clients.leave(group, request.text("clientID")?);
    }
    clients.drop_producer(context.peer, |group| request.field("producerGroup") == Some(group));
    Ok(Frame::ok())
}

/// An empty list would have a client give its queues up, where an error lets it go on until its next heartbeat.
pub fn members(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    let name = request.text("consumerGroup")?;
    let ids = context.broker.clients.with_group(
        name,
        |group| json!({"consumerIdList": Vec::from_iter(group.members.keys())}),
    );
    Ok(Frame::ok().json(&ids.ok_or_else(|| Refusal::error(format!("no consumer of group {name:?} is connected")))?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Locking {
    consumer_group: String,
    client_id: String,
    mq_set: Option<Vec<Queue>>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Queue {
    broker_name: String,
    queue_id: u32,
    topic: String,
}

pub fn lock(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    let (
        broker,
        Locking {
            consumer_group,
            client_id,
            mq_set,
        },
    ) = (context.broker, request.json()?);
    broker.catalog.group(&consumer_group)?;
    let mut queues = mq_set.unwrap_or_default();
    if client_id.len() > MOST_CLIENT_ID_LEN {
        return Err(Refusal::error(format!(
            "a client id has at most {MOST_CLIENT_ID_LEN} bytes"
        )));
    }
    queues.retain(|Queue { topic, queue_id, .. }| {
        broker
            .catalog
            .topic(topic)
            .is_ok_and(|found| *queue_id < found.read_queues)
            && broker
                .locks
                .lock(&consumer_group, topic, *queue_id, &client_id, &broker.client_memory)
    });
    Ok(Frame::ok().json(&json!({"lockOKMQSet": queues})))
}

pub fn unlock(context: &Context<'_>, request: &Request<'_>) -> Outcome {
    let Locking {
        consumer_group,
        client_id,
        mq_set,
    } = request.json()?;
    for queue in mq_set.iter().flatten() {
        context
            .broker
            .locks
            .unlock(&consumer_group, &queue.topic, queue.queue_id, &client_id);
    }
    Ok(Frame::ok())
}
