//! The stream on which a client states its settings and gets the broker's, and is asked about its transactions.

use std::time::Duration;

use futures_util::stream;
use prost::Message;
use tokio::sync::mpsc;

use super::context::{CALL_BYTES, Call};
use super::presence::announce;
use crate::broker::core::Core;
use crate::broker::core::acl::Action;
use crate::broker::core::budget::Charge;
use crate::broker::core::pop::max_attempts;
use crate::broker::grpc::clients::Command;
use crate::broker::grpc::refusal::{Refusal, Result};
use crate::broker::grpc::schema::{
    Code, CustomizedBackoff, ExponentialBackoff, Language, Metric, RetryPolicy, Settings, Status, TelemetryCommand,
    duration, name_of,
};
use crate::broker::grpc::transport::{Response, respond_with_stream};

/// A stream may have this many commands that are yet to be written.
const MAX_UNSENT: usize = 256;
/// About what each topic in a client's settings takes, beside its text.
const TOPIC_BYTES: usize = 256;

// What Apache's proxy tells its clients.
const SEND_ATTEMPTS: i32 = 3;
const FIRST_SEND_BACKOFF: Duration = Duration::from_millis(10);
const MAX_SEND_BACKOFF: Duration = Duration::from_secs(1);
const RECEIVE_BATCH_SIZE: i32 = 32;
const LONG_POLLING_TIMEOUT: Duration = Duration::from_secs(20);

/// One stream of a client.
struct Conversation {
    call: Call,
    /// The questions about transactions. They end when the client has opened a newer stream, or has been forgotten.
    checks: Option<mpsc::Receiver<Box<Command>>>,
    _charge: Charge,
}

/// The response lasts until the client ends its side or has been forgotten, or the broker stops.
pub fn open(call: Call) -> Result<Response> {
    let charge = call.grpc().clients.charge(2 * CALL_BYTES)?;
    let (sender, checks) = mpsc::channel(MAX_UNSENT);
    *call.client.telemetry.lock() = Some(sender);
    let conversation = Conversation {
        call,
        checks: Some(checks),
        _charge: charge,
    };
    let commands = stream::unfold(conversation, |mut conversation| async move {
        let command = Box::pin(conversation.next_command()).await?;
        Some((command, conversation))
    });
    Ok(respond_with_stream(commands))
}

impl Conversation {
    async fn next_command(&mut self) -> Option<TelemetryCommand> {
        let supervisor = self.call.grpc().supervisor.clone();
        loop {
            tokio::select! {
                has_next = self.call.requests.has_next() => {
                    if !has_next {
                        return None;
                    }
                }
                check = next_check(&mut self.checks) => match check {
                    Some(check) => return Some(check.content),
                    None if self.call.client.telemetry.lock().is_none() => return None,
                    // A client that reaches this broker under two addresses has two streams, and needs both.
                    None => continue,
                },
                () = supervisor.stopped() => return None,
            }
            // After a request that cannot be read, the next one cannot be found.
            let decoded = self.call.request::<TelemetryCommand>().await.ok()?;
            if let Some(settings) = decoded.request.settings {
                return Some(self.answer(settings));
            }
        }
    }

    fn answer(&self, settings: Settings) -> TelemetryCommand {
        match accept(&self.call, settings) {
            Ok(settings) => TelemetryCommand {
                status: Some(Status::ok()),
                settings: Some(settings),
                ..TelemetryCommand::default()
            },
            Err(refusal) => {
                // The SDKs show no refusal on this stream, but only wait in vain.
                let client_id = &self.call.client.id;
                let warnings = &self.call.core().warnings;
                warnings.warn(format_args!(
                    "the settings of client {client_id:?} are refused: {}",
                    refusal.text
                ));
                TelemetryCommand {
                    status: Some(refusal.into()),
                    ..TelemetryCommand::default()
                }
            }
        }
    }
}

/// Resolves to `None` once, when the questions have ended, and after that never.
async fn next_check(checks: &mut Option<mpsc::Receiver<Box<Command>>>) -> Option<Box<Command>> {
    let Some(receiver) = checks else {
        return std::future::pending().await;
    };
    let check = receiver.recv().await;
    if check.is_none() {
        *checks = None;
    }
    check
}

/// Keeps the client's settings, and returns them with the broker's part filled in.
fn accept(call: &Call, mut settings: Settings) -> Result<Settings> {
    if settings.publishing.is_some() {
        complete_producer(call.core(), &mut settings);
    } else {
        complete_consumer(call, &mut settings)?;
    }
    settings.metric = Some(Metric { on: false });

    let topic_count = settings
        .publishing
        .as_ref()
        .map_or(0, |publishing| publishing.topics.len())
        + settings
            .subscription
            .as_ref()
            .map_or(0, |subscription| subscription.subscriptions.len())
        + settings
            .access_point
            .as_ref()
            .map_or(0, |endpoints| endpoints.addresses.len());
    // The second copy is the answer.
    let charge = call
        .grpc()
        .clients
        .charge(2 * (settings.encoded_len() + topic_count * TOPIC_BYTES))?;
    *call.client.settings.lock() = Some((settings.clone(), charge));
    announce(call)?;
    Ok(settings)
}

fn complete_producer(core: &Core, settings: &mut Settings) {
    let publishing = settings.publishing.get_or_insert_default();
    publishing.max_body_size = core.producers.max_message_size().try_into().unwrap_or(i32::MAX);
    publishing.validate_message_type = true;
    settings.subscription = None;
    settings.backoff_policy = Some(doubling(SEND_ATTEMPTS, FIRST_SEND_BACKOFF, MAX_SEND_BACKOFF));
}

fn complete_consumer(call: &Call, settings: &mut Settings) -> Result<()> {
    let core = call.core();
    let Some(subscription) = &mut settings.subscription else {
        return Err(Refusal::new(
            Code::UnrecognizedClientType,
            "the settings are neither a producer's nor a consumer's",
        ));
    };
    // A lite consumer, and a group that is refused, get settings too, since only the next call can tell them why not.
    let name = name_of(&subscription.group);
    call.caller.authorize(Action::JoinGroup { group: name })?;
    let group = core.pop.group_settings(name).unwrap_or_default();
    subscription.fifo = Some(group.fifo);
    subscription.receive_batch_size = Some(RECEIVE_BATCH_SIZE);
    subscription.long_polling_timeout = Some(duration(LONG_POLLING_TIMEOUT));
    subscription.lite_subscription_quota = Some(i32::MAX);
    subscription.max_lite_topic_size = Some(i32::MAX);

    let max_attempts = max_attempts(&group).try_into().unwrap_or(i32::MAX);
    let levels = &core.pop.delay_levels;
    let is_node = settings
        .user_agent
        .as_ref()
        .is_some_and(|agent| agent.language() == Language::NodeJs);
    settings.backoff_policy = Some(match (levels.first(), levels.last()) {
        // Node's SDK ignores a list of delays, and with it the number of attempts.
        (Some(first), Some(last)) if is_node => doubling(max_attempts, *first, *last),
        _ => RetryPolicy {
            max_attempts,
            customized_backoff: Some(CustomizedBackoff {
                next: levels.iter().copied().map(duration).collect(),
            }),
            exponential_backoff: None,
        },
    });
    Ok(())
}

fn doubling(max_attempts: i32, first: Duration, max: Duration) -> RetryPolicy {
    RetryPolicy {
        max_attempts,
        exponential_backoff: Some(ExponentialBackoff {
            initial: Some(duration(first)),
            max: Some(duration(max)),
            multiplier: 2.0,
        }),
        customized_backoff: None,
    }
}
