//! The requests of consumers that leave the choice of their queues and of their consume mode to the broker.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::context::{Answer, Answered, Context};
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::assignment::{Seat, Strategy};
use crate::broker::core::request_modes::ModeRow;
use crate::broker::core::settings::{READ, RequestMode};
use crate::broker::core::topics::TopicInfo;
use crate::broker::remoting::Remoting;
use crate::broker::remoting::wire::{Frame, Outcome, Refusal, Request};

/// In POP mode a consumer gets this queue of each broker, which stands for all of them.
const ALL_QUEUES: i64 = -1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueryAssignmentRequestBody {
    topic: String,
    consumer_group: String,
    client_id: String,
    strategy_name: Option<String>,
    message_model: Option<String>,
}

/// A broker's name, and how many queues of the topic can be read there.
struct ReadableQueues {
    broker_name: String,
    count: u32,
}

pub fn query(context: &Context<'_>, caller: &Caller, request: &Request<'_>) -> Answered {
    let _scratch = context.charge_to_parse(request)?;
    let query: QueryAssignmentRequestBody = request.json()?;
    caller.authorize(Action::Pull {
        group: &query.consumer_group,
        topic: &query.topic,
    })?;
    let charge = context.charge_to_wait(request.size())?;
    let remoting = context.remoting.clone();
    Ok(Answer::Later(Box::pin(async move {
        let _charge = charge;
        let brokers = readable_queues(&remoting, &query.topic).await?;
        let assignments = assign(&remoting, &query, &brokers)?;
        Ok(Frame::ok().json(&json!({"messageQueueAssignments": assignments})))
    })))
}

async fn readable_queues(remoting: &Arc<Remoting>, topic: &str) -> Result<Vec<ReadableQueues>, Refusal> {
    let routes = match &remoting.cluster_routes {
        Some(cluster) => Vec::from_iter(
            cluster
                .masters(topic)
                .await?
                .into_iter()
                .map(|route| (route.broker_name, route.topic)),
        ),
        None => vec![(remoting.names.broker.clone(), remoting.core.topics.route(topic)?)],
    };
    let readable = routes.into_iter().filter(|(_, topic)| topic.permission & READ != 0);
    let to_queues = |(broker_name, topic): (String, TopicInfo)| ReadableQueues {
        broker_name,
        count: topic.read_queues,
    };
    Ok(readable.map(to_queues).collect())
}

/// `None` has the consumer keep its queues, until its heartbeat has made it a member here.
fn assign(
    remoting: &Remoting,
    query: &QueryAssignmentRequestBody,
    brokers: &[ReadableQueues],
) -> Result<Option<Vec<Value>>, Refusal> {
    let mode = remoting.core.request_modes.mode_of(&query.consumer_group, &query.topic);
    let describe = |broker: &ReadableQueues, queue_id: i64| {
        let queue = json!({"topic": query.topic, "brokerName": broker.broker_name, "queueId": queue_id});
        json!({"messageQueue": queue, "mode": mode})
    };
    let is_broadcasting = query.message_model.as_deref() == Some("BROADCASTING");
    if mode == RequestMode::Pop && !is_broadcasting {
        return Ok(Some(
            brokers.iter().map(|broker| describe(broker, ALL_QUEUES)).collect(),
        ));
    }
    let strategy = match query.strategy_name.as_deref() {
        None | Some("AVG") => Strategy::Blocks,
        Some("AVG_BY_CIRCLE") => Strategy::InTurn,
        Some(other) => {
            return Err(Refusal::error(format!(
                "the broker assigns by AVG or AVG_BY_CIRCLE, and not by {other:?}"
            )));
        }
    };
    let seat = Seat::find(&remoting.core.members, &query.consumer_group, &query.client_id);
    if seat.is_none() && !is_broadcasting {
        return Ok(None);
    }
    let queue_count = brokers.iter().map(|broker| broker.count as usize).sum();
    let queues = brokers
        .iter()
        .flat_map(|broker| (0..broker.count).map(move |queue_id| (broker, queue_id)));
    let is_assigned =
        |index: usize| is_broadcasting || seat.is_some_and(|seat| seat.has_queue(strategy, index, queue_count));
    let assigned = queues.enumerate().filter(|(index, _)| is_assigned(*index));
    Ok(Some(
        assigned
            .map(|(_, (broker, queue_id))| describe(broker, queue_id.into()))
            .collect(),
    ))
}

pub fn set_mode(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let _scratch = remoting.traffic.charge_scratch(request.json_memory())?;
    let row: ModeRow = request.json()?;
    remoting.core.request_modes.set(caller, row)?;
    Ok(Frame::ok())
}

pub fn all_modes(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    Ok(Frame::ok().json(&json!(remoting.core.request_modes.export())))
}
