//! Clients' heartbeats, and the subscriptions in them.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::context::{Answer, Answered, Context};
use crate::broker::core::acl::Caller;
use crate::broker::core::filter::Expression;
use crate::broker::core::heartbeats::Heartbeat;
use crate::broker::core::members::{ClientLibrary, Consumer, ConsumerProfile, SubscriptionRequest};
use crate::broker::remoting::wire::{Frame, Outcome, Request};

/// Each consumer of a heartbeat gets a copy of the name of its language, so that name is cut to this length.
const MAX_LANGUAGE_CHARS: usize = 32;

/// One of RocketMQ's enums: the names of its values in their order, and the value that stands for any other.
struct JavaEnum {
    names: &'static [&'static str],
    default: &'static str,
}

const CONSUME_TYPE: JavaEnum = JavaEnum {
    names: &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY", "CONSUME_POP"],
    default: "CONSUME_PASSIVELY",
};

const MESSAGE_MODEL: JavaEnum = JavaEnum {
    names: &["BROADCASTING", "CLUSTERING"],
    default: "CLUSTERING",
};

const CONSUME_FROM_WHERE: JavaEnum = JavaEnum {
    names: &[
        "CONSUME_FROM_LAST_OFFSET",
        "CONSUME_FROM_LAST_OFFSET_AND_FROM_MIN_WHEN_BOOT_FIRST",
        "CONSUME_FROM_MIN_OFFSET",
        "CONSUME_FROM_MAX_OFFSET",
        "CONSUME_FROM_FIRST_OFFSET",
        "CONSUME_FROM_TIMESTAMP",
    ],
    default: "CONSUME_FROM_LAST_OFFSET",
};

impl JavaEnum {
    fn name_of(&self, given: Option<NumberOrText>) -> &'static str {
        let found = match given {
            Some(NumberOrText::Number(ordinal)) => self.names.get(ordinal as usize),
            Some(NumberOrText::Text(text)) => self.names.iter().find(|name| name.eq_ignore_ascii_case(&text)),
            None => None,
        };
        found.unwrap_or(&self.default)
    }
}

/// C++ clients send enums as numbers, and numbers as text.
enum NumberOrText {
    Number(i64),
    Text(String),
}

// An untagged enum would build all of an array or an object in memory before it refused that.
impl<'de> Deserialize<'de> for NumberOrText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberOrTextVisitor)
    }
}

struct NumberOrTextVisitor;

impl Visitor<'_> for NumberOrTextVisitor {
    type Value = NumberOrText;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number or text")
    }

    fn visit_i64<E>(self, number: i64) -> Result<NumberOrText, E> {
        Ok(NumberOrText::Number(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<NumberOrText, E> {
        number.try_into().map(NumberOrText::Number).map_err(E::custom)
    }

    fn visit_str<E>(self, text: &str) -> Result<NumberOrText, E> {
        Ok(NumberOrText::Text(text.to_owned()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HeartbeatData {
    #[serde(rename = "clientID")]
    client_id: String,
    producer_data_set: Option<Vec<ProducerData>>,
    consumer_data_set: Option<Vec<ConsumerData>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProducerData {
    group_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConsumerData {
    group_name: String,
    consume_type: Option<NumberOrText>,
    message_model: Option<NumberOrText>,
    consume_from_where: Option<NumberOrText>,
    subscription_data_set: Option<Vec<SubscriptionData>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubscriptionData {
    topic: String,
    sub_string: Option<String>,
    expression_type: Option<String>,
    sub_version: Option<NumberOrText>,
}

pub fn heartbeat(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let _scratch = context.charge_to_parse(request)?;
    let new_groups = context
        .core()
        .heartbeats
        .receive(caller, decode(request, request.json()?))?;
    if new_groups.is_empty() {
        return Ok(Answer::Now(Frame::ok()));
    }
    let charge = context.charge_to_wait(new_groups.iter().map(|name| 2 * size_of::<String>() + name.len()).sum())?;
    let core = context.core().clone();
    let created = context.remoting.lanes.metadata.run(move || {
        let _charge = charge;
        core.heartbeats.create_groups(&new_groups)?;
        Ok(Frame::ok())
    });
    Ok(Answer::Later(Box::pin(created)))
}

fn decode(request: &Request<'_>, data: HeartbeatData) -> Heartbeat {
    let producers = data.producer_data_set.into_iter().flatten();
    let consumers = data.consumer_data_set.into_iter().flatten();
    Heartbeat {
        client_id: data.client_id,
        library: library_of(request),
        producer_groups: producers.map(|producer| producer.group_name).collect(),
        consumers: consumers.map(|consumer| decode_consumer(request, consumer)).collect(),
    }
}

fn library_of(request: &Request<'_>) -> ClientLibrary {
    ClientLibrary {
        language: request.language.chars().take(MAX_LANGUAGE_CHARS).collect(),
        version: request.version,
    }
}

fn decode_consumer(request: &Request<'_>, data: ConsumerData) -> Consumer {
    let subscriptions = data.subscription_data_set.into_iter().flatten();
    Consumer {
        group: data.group_name,
        profile: ConsumerProfile {
            library: library_of(request),
            consume_type: CONSUME_TYPE.name_of(data.consume_type),
            message_model: MESSAGE_MODEL.name_of(data.message_model),
            consume_from_where: CONSUME_FROM_WHERE.name_of(data.consume_from_where),
        },
        subscriptions: subscriptions.map(decode_subscription).collect(),
    }
}

fn decode_subscription(data: SubscriptionData) -> SubscriptionRequest {
    SubscriptionRequest {
        topic: data.topic,
        expression_type: data.expression_type,
        expression: data.sub_string.unwrap_or_default(),
        version: match data.sub_version {
            Some(NumberOrText::Number(version)) => version,
            Some(NumberOrText::Text(text)) => text.parse().unwrap_or(0),
            None => 0,
        },
    }
}

/// Tells a consumer at its start whether its filter is valid.
pub fn check_subscription(context: &Context<'_>, _: &Caller, request: &Request<'_>) -> Outcome {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct CheckClientRequestBody {
        subscription_data: SubscriptionData,
    }
    let _scratch = context.charge_to_parse(request)?;
    let body: CheckClientRequestBody = request.json()?;
    let subscription = body.subscription_data;
    let text = subscription.sub_string.unwrap_or_default();
    Expression::new(subscription.expression_type.as_deref(), &text).compile()?;
    Ok(Frame::ok())
}
