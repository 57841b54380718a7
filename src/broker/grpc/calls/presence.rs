//! Whether a client is still there: its heartbeats, its farewell, and the renewals that last as long as it does.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::time::{MissedTickBehavior, interval};

use super::context::{Call, respond_ok};
use crate::broker::core::acl::Caller;
use crate::broker::core::heartbeats::Heartbeat;
use crate::broker::core::members::{ClientLibrary, Consumer, ConsumerProfile, SubscriptionRequest};
use crate::broker::core::pop::{Decision, RENEWED_INVISIBLE_TIME, ReceiptHandle, Settlement};
use crate::broker::grpc::Grpc;
use crate::broker::grpc::clients::Client;
use crate::broker::grpc::refusal::Result;
use crate::broker::grpc::schema::{
    FilterType, HeartbeatRequest, Language, NotifyClientTerminationRequest, Settings, Subscription, SubscriptionEntry,
    name_of,
};
use crate::broker::grpc::transport::Response;

const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// The SDKs send a heartbeat every 10 seconds. A client that has made no call for this long is gone.
const MAX_SILENCE: Duration = Duration::from_secs(45);
/// What a consumer leaves unsettled at its farewell comes again after this time, within which it may still settle it.
const FAREWELL_TIME: Duration = Duration::from_secs(1);
/// Tools show a client's version by RocketMQ's number for it, and this is that of 5.0.0.
const SHOWN_VERSION: i32 = 413;

/// A heartbeat needs no settings, since some SDKs send those again only minutes after a restart of the broker.
pub async fn heartbeat(mut call: Call) -> Result<Response> {
    let _decoded = call.request::<HeartbeatRequest>().await?;
    announce(&call)?;
    Ok(respond_ok())
}

/// Enters the client in its group, or among the producers of its topics, as its last settings say.
pub fn announce(call: &Call) -> Result<()> {
    let client = &call.client;
    let heartbeat = client
        .settings
        .lock()
        .as_ref()
        .map(|(settings, _)| heartbeat_of(&client.id, settings));
    let Some(heartbeat) = heartbeat else { return Ok(()) };
    let core = call.core().clone();
    let new_groups = core.heartbeats.receive(&call.caller, heartbeat)?;
    if !new_groups.is_empty() {
        let create = move || core.heartbeats.create_groups(&new_groups);
        // A group receives without its row too, and the next heartbeat tries again.
        drop(call.grpc().lanes.metadata.run(create));
    }
    Ok(())
}

fn heartbeat_of(client_id: &str, settings: &Settings) -> Heartbeat {
    let language = match settings.user_agent.as_ref().map(|agent| agent.language()) {
        Some(Language::Java) => "JAVA",
        Some(Language::Cpp) => "CPP",
        Some(Language::DotNet) => "DOTNET",
        Some(Language::Golang) => "GO",
        Some(Language::Python) => "PYTHON",
        // RocketMQ 4's tools have no name for the others.
        _ => "OTHER",
    };
    let library = ClientLibrary {
        language: language.to_owned(),
        version: SHOWN_VERSION,
    };
    let topics = settings.publishing.iter().flat_map(|publishing| &publishing.topics);
    let to_consumer = |subscription: &Subscription| Consumer {
        group: name_of(&subscription.group).to_owned(),
        profile: ConsumerProfile {
            library: library.clone(),
            consume_type: "CONSUME_POP",
            message_model: "CLUSTERING",
            consume_from_where: "CONSUME_FROM_LAST_OFFSET",
        },
        subscriptions: subscription.subscriptions.iter().map(subscription_of).collect(),
    };
    Heartbeat {
        client_id: client_id.to_owned(),
        producer_groups: topics.map(|topic| topic.name.clone()).collect(),
        consumers: settings.subscription.iter().map(to_consumer).collect(),
        library,
    }
}

fn subscription_of(entry: &SubscriptionEntry) -> SubscriptionRequest {
    let filter = entry.expression.clone().unwrap_or_default();
    SubscriptionRequest {
        topic: name_of(&entry.topic).to_owned(),
        expression_type: (filter.r#type() == FilterType::Sql).then(|| "SQL92".to_owned()),
        expression: filter.expression,
        version: 0,
    }
}

pub async fn terminate(mut call: Call) -> Result<Response> {
    let _decoded = call.request::<NotifyClientTerminationRequest>().await?;
    forget(call.grpc(), &call.client);
    let unsettled = call.client.renewals.lock().take_all();
    settle(
        call.grpc(),
        &call.caller,
        &unsettled,
        Settlement::ChangeInvisibleTime(FAREWELL_TIME),
    )
    .await;
    Ok(respond_ok())
}

fn forget(grpc: &Grpc, client: &Client) {
    grpc.clients.forget(client);
    grpc.core.members.disconnect(&client.peer);
}

/// Has messages that no consumer has got come again at once, and counts no attempt. If that fails, they come when their
/// last renewals end.
pub fn release(grpc: &Grpc, caller: &Caller, handles: &[ReceiptHandle]) -> impl Future<Output = ()> + use<> {
    settle(grpc, caller, handles, Settlement::Suspend(Duration::ZERO))
}

/// The decisions are carried out whether or not the future is polled.
fn settle(
    grpc: &Grpc,
    caller: &Caller,
    handles: &[ReceiptHandle],
    settlement: Settlement,
) -> impl Future<Output = ()> + use<> {
    let decide = |handle: &ReceiptHandle| Decision::new(caller, handle.clone(), settlement).ok();
    let decisions: Vec<Decision> = handles.iter().filter_map(decide).collect();
    let settled = (!decisions.is_empty()).then(|| grpc.receivers.settle(decisions));
    OptionFuture::from(settled).map(drop)
}

/// Renews what the push consumers work on, and forgets the clients that are gone. It never ends.
pub async fn look_after_clients(grpc: Arc<Grpc>) {
    let mut rounds = interval(UPKEEP_PERIOD);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let now = grpc.core.clock.elapsed();
        for client in grpc.clients.all() {
            if now.saturating_sub(*client.heard_at.lock()) > MAX_SILENCE {
                forget(&grpc, &client);
                // The client opens a new stream if it is still there, and sends its settings again.
                *client.telemetry.lock() = None;
            } else {
                renew(&grpc, &client, now);
            }
        }
    }
}

/// The renewals are queued under their lock, so that none can overtake a decision of the consumer.
fn renew(grpc: &Grpc, client: &Client, now: Duration) {
    let mut renewals = client.renewals.lock();
    let due = renewals.due(now);
    let renewal = Settlement::ChangeInvisibleTime(RENEWED_INVISIBLE_TIME);
    drop(settle(grpc, &client.caller, &due, renewal));
}
