//! Which request goes to which handler, and who may make it.

mod admin;
mod groups;
mod lookup;
mod offsets;
mod pull;
mod retry;
mod routes;
mod send;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Broker;
use super::access::Need;
use super::budget::{Budget, Charge};
use super::clients::Peer;
use super::wire::codes::{request as code, response};
use super::wire::{Frame, Outcome, Refusal, Request};

/// The most requests of one connection that may wait at once.
const MOST_WAITING: usize = 16_384;
/// About what a request that waits takes, beside its own bytes.
const WAITING_LEN: usize = 1024;
/// A change that has waited this long for its turn is refused. Its client has given up by then.
const MOST_TURN_WAIT: Duration = Duration::from_secs(30);

pub struct Context<'a> {
    pub broker: &'a Arc<Broker>,
    pub peer: &'a Arc<Peer>,
    /// How many of the connection's requests are waiting.
    pub waiting: usize,
}

#[expect(
    clippy::large_enum_variant,
    reason = "it is unpacked at once, and a box would cost every request"
)]
pub enum Answer {
    Now(Frame),
    /// What the request changes does not depend on this being polled.
    Later(BoxFuture<'static, Outcome>),
}

type Answered = Result<Answer, Refusal>;

enum Handler {
    /// It never waits.
    Quick(fn(&Context<'_>, &Request<'_>) -> Outcome),
    /// It may wait for the disk, so it runs on a thread of its own.
    Blocking(fn(&Broker, &Request<'_>) -> Outcome),
    /// It may also wait for the replicas, so it runs on such a thread only in its turn.
    Changing(fn(&Broker, &Request<'_>) -> Outcome),
    /// It decides for itself.
    Either(fn(&Context<'_>, &Request<'_>) -> Answered),
}

fn handler(code: i32) -> Option<(Need, Handler)> {
    use Handler::{Blocking, Changing, Either, Quick};
    use Need::{AdminKey, Key, Nothing};
    Some(match code {
        code::SEND | code::SEND_V1 | code::SEND_BATCH => (Key, Either(send::send)),
        code::PULL | code::LITE_PULL => (Key, Either(pull::pull)),
        code::SEND_BACK => (Key, Either(retry::send_back)),
        code::END_TRANSACTION => (Key, Blocking(send::end_transaction)),
        code::HEARTBEAT => (Key, Either(groups::heartbeat)),
        code::UNREGISTER => (Key, Quick(groups::unregister)),
        code::GROUP_MEMBERS => (Key, Quick(groups::members)),
        code::CHECK_SUBSCRIPTION => (Key, Quick(groups::check_subscription)),
        code::LOCK_QUEUES => (Key, Quick(groups::lock)),
        code::UNLOCK_QUEUES => (Key, Quick(groups::unlock)),
        code::COMMIT_OFFSET => (Key, Quick(offsets::commit)),
        code::GET_OFFSET => (Key, Blocking(offsets::committed)),
        code::MIN_OFFSET | code::MAX_OFFSET => (Key, Blocking(offsets::bound)),
        code::OFFSET_BY_TIME => (Key, Blocking(offsets::by_time)),
        code::EARLIEST_TIME => (Key, Blocking(offsets::earliest_time)),
        code::QUERY_BY_KEY => (Key, Blocking(lookup::by_key)),
        code::QUERY_BY_ID => (Key, Blocking(lookup::by_id)),
        // Apache's NameServer asks for no key either, and some clients sign nothing that they send it.
        code::ROUTE => (Nothing, Quick(routes::route)),
        code::CLUSTER => (Key, Quick(routes::cluster)),
        code::TOPIC_NAMES => (Key, Quick(routes::topic_names)),
        code::GET_KEY_VALUE => (Key, Quick(routes::key_value)),
        code::DELETE_ROUTE => (AdminKey, Quick(routes::delete_route)),
        code::ROLE_CHANGED => (Nothing, Quick(admin::role_changed)),
        code::TIMER_CHECKPOINT => (Key, Quick(admin::timer_checkpoint)),
        code::STATUS => (Key, Blocking(stats::broker)),
        code::TOPIC_STATUS => (Key, Blocking(stats::topic)),
        code::CONSUMER_PROGRESS => (Key, Blocking(stats::consumer_progress)),
        code::GROUPS_OF_TOPIC => (Key, Blocking(stats::groups_of_topic)),
        code::CONSUMER_CONNECTIONS => (Key, Quick(stats::consumer_connections)),
        code::GET_TOPIC => (Key, Blocking(admin::get_topic)),
        code::ALL_TOPICS | code::ALL_GROUPS | code::ALL_OFFSETS | code::ALL_DELAY_OFFSETS => {
            (Key, Blocking(admin::export))
        }
        code::SET_TOPIC => (AdminKey, Changing(admin::set_topic)),
        code::DELETE_TOPIC => (AdminKey, Changing(admin::delete_topic)),
        code::SET_GROUP => (AdminKey, Changing(admin::set_group)),
        code::DELETE_GROUP => (AdminKey, Changing(admin::delete_group)),
        code::RESET_OFFSETS => (AdminKey, Changing(offsets::reset)),
        _ => return None,
    })
}

pub fn answer(context: &Context<'_>, request: &Request<'_>) -> Answered {
    let (need, handler) = handler(request.code).ok_or_else(|| not_served(request.code))?;
    context
        .broker
        .keys
        .as_ref()
        .map_or(Ok(()), |keys| keys.check(request, need))?;
    match handler {
        Handler::Quick(handle) => handle(context, request).map(Answer::Now),
        Handler::Either(handle) => handle(context, request),
        Handler::Changing(handle) => {
            let (charge, request) = (context.room_to_wait(request.size())?, request.to_owned());
            let handled = changing(context.broker, charge, move |broker| handle(broker, &request));
            Ok(Answer::Later(Box::pin(handled)))
        }
        Handler::Blocking(handle) => {
            let (charge, request) = (context.room_to_wait(request.size())?, request.to_owned());
            let unread = context.peer.unread.clone();
            let handled = blocking(context.broker, charge, move |broker| {
                // A small one is covered by what the request was charged.
                let frame = handle(broker, &request)?;
                let len = Some(frame.body.len()).filter(|len| *len > WAITING_LEN).unwrap_or(0);
                let charges = unread.charge(len).zip(broker.in_flight.charge(len));
                Ok((
                    frame,
                    charges.ok_or_else(|| Refusal::busy("too many replies wait to be read"))?,
                ))
            });
            Ok(Answer::Later(Box::pin(async move {
                handled.await.map(|(frame, _charges)| frame)
            })))
        }
    }
}

impl Context<'_> {
    /// `len` is what the request keeps while it waits.
    fn room_to_wait(&self, len: usize) -> Result<Charge, Refusal> {
        self.charge_to_wait(
            &self.broker.waiting_memory,
            WAITING_LEN + len,
            "too many requests are waiting",
        )
    }

    fn charge_to_wait(&self, budget: &Budget, amount: usize, otherwise: &str) -> Result<Charge, Refusal> {
        budget
            .charge(amount)
            .filter(|_| self.waiting < MOST_WAITING)
            .ok_or_else(|| Refusal::busy(otherwise))
    }
}

/// Starts `work` now, on a thread that may block.
fn blocking<T: Send + 'static, W: FnOnce(&Broker) -> Result<T, Refusal> + Send + 'static>(
    broker: &Arc<Broker>,
    charge: Charge,
    work: W,
) -> impl Future<Output = Result<T, Refusal>> + Send + use<T, W> {
    let broker = broker.clone();
    result_of(tokio::task::spawn_blocking(move || (work(&broker), charge)))
}

/// Like [`blocking`], for `work` that may wait for the replicas. Such work runs one at a time, and waits for its turn
/// without a thread, so that a silent replica leaves the other threads to the requests that only read.
fn changing<T: Send + 'static, W: FnOnce(&Broker) -> Result<T, Refusal> + Send + 'static>(
    broker: &Arc<Broker>,
    charge: Charge,
    work: W,
) -> impl Future<Output = Result<T, Refusal>> + Send + use<T, W> {
    let broker = broker.clone();
    result_of(tokio::spawn(async move {
        let done = match timeout(MOST_TURN_WAIT, broker.change_turn.lock()).await {
            Ok(_turn) => blocking(&broker, broker.client_memory.nothing(), work).await,
            Err(_) => Err(Refusal::busy("too many changes of topics and groups are waiting")),
        };
        (done, charge)
    }))
}

/// Starts to create the topic of a message that has its place in the log.
fn create_topic(broker: &Arc<Broker>, topic: String, queues: u32) -> BoxFuture<'static, Result<(), Refusal>> {
    broker.catalog.expect_topic(&topic, queues);
    let broker = broker.clone();
    let create = move |broker: &Broker| {
        // The broker may have become a replica meanwhile, and then has only its master's topics.
        if broker.cluster.is_master() {
            broker.catalog.create_topic(&topic, queues)?;
        }
        Ok(())
    };
    let creating = tokio::spawn(async move {
        // This wait has no limit, since a refusal would make the client send a stored message again.
        let _turn = broker.change_turn.lock().await;
        let created = blocking(&broker, broker.client_memory.nothing(), create).await;
        (created, broker.client_memory.nothing())
    });
    result_of(creating).boxed()
}

async fn result_of<T>(task: JoinHandle<(Result<T, Refusal>, Charge)>) -> Result<T, Refusal> {
    task.await.map_or_else(
        |failure| Err(Refusal::error(failure.to_string())),
        |(done, _charge)| done,
    )
}

pub(super) fn not_served(code: i32) -> Refusal {
    let remark = match code {
        400 | 401 | 200_050..=200_199 => {
            "mqstore does not serve POP consumption; use a push, pull or lite pull consumer"
        }
        code::SEND_REPLY..=326 => "mqstore does not serve request-reply messages",
        370 => "mqstore does not recall timed messages",
        3001..=3010 => "mqstore keeps no users or ACLs; its access keys are in a file",
        _ => &format!("mqstore does not serve request {code}"),
    };
    Refusal::new(response::NOT_SERVED, remark)
}
