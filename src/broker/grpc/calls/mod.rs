//! Which call goes to which handler, and who is calling.

mod context;
mod outgoing;
mod presence;
mod receive;
mod routes;
mod send;
mod settle;
mod telemetry;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hmac::Mac;
use hyper::HeaderMap;
use hyper::body::Incoming;

pub use context::Session;
pub use presence::look_after_clients;

use super::refusal::{Refusal, Result};
use super::schema::{Code, StatusResponse};
use super::transport::{Requests, Response, respond};
use crate::broker::core::acl::{Account, Caller};
use crate::broker::core::error::BrokerError;
use crate::broker::net::keyring::Keyring;
use crate::broker::net::traffic::RefusalCounts;
use context::Call;

const SERVICE_PATH: &str = "/apache.rocketmq.v2.MessagingService/";

#[derive(Clone, Copy)]
enum Method {
    QueryRoute,
    QueryAssignment,
    Telemetry,
    Heartbeat,
    NotifyClientTermination,
    SendMessage,
    EndTransaction,
    RecallMessage,
    ReceiveMessage,
    AckMessage,
    ChangeInvisibleDuration,
    ForwardMessageToDeadLetterQueue,
    SyncLiteSubscription,
}

impl Method {
    fn of(path: &str) -> Option<Self> {
        Some(match path.strip_prefix(SERVICE_PATH)? {
            "QueryRoute" => Self::QueryRoute,
            "QueryAssignment" => Self::QueryAssignment,
            "Telemetry" => Self::Telemetry,
            "Heartbeat" => Self::Heartbeat,
            "NotifyClientTermination" => Self::NotifyClientTermination,
            "SendMessage" => Self::SendMessage,
            "EndTransaction" => Self::EndTransaction,
            "RecallMessage" => Self::RecallMessage,
            "ReceiveMessage" => Self::ReceiveMessage,
            "AckMessage" => Self::AckMessage,
            "ChangeInvisibleDuration" => Self::ChangeInvisibleDuration,
            "ForwardMessageToDeadLetterQueue" => Self::ForwardMessageToDeadLetterQueue,
            "SyncLiteSubscription" => Self::SyncLiteSubscription,
            _ => return None,
        })
    }
}

pub async fn answer(session: Arc<Session>, request: hyper::Request<Incoming>) -> Response {
    let counts = &session.grpc.traffic.refusals;
    let events = &session.grpc.core.events;
    let path = request.uri().path();
    let Some(method) = Method::of(path) else {
        counts.not_served.fetch_add(1, Relaxed);
        events.not_served(&session.remote, &format!("the gRPC call {path:.100}"));
        return tonic::Status::unimplemented(format!("mqstore does not serve {path:.100}")).into_http();
    };
    let outcome = match start_call(&session, request) {
        Ok(call) => handle(method, call).await,
        Err(refusal) => Err(refusal),
    };
    outcome.unwrap_or_else(|refusal| {
        count_refusal(counts, &refusal);
        // Some SDKs show their application none of these.
        match refusal.code {
            Code::NotImplemented => events.not_served(&session.remote, &refusal.text),
            _ if refusal.code == Code::IllegalFilterExpression || session.refusal.is_some() => {
                events.refusal(format_args!("refused a client at {}: {}", session.remote, refusal.text));
            }
            _ => {}
        }
        respond(StatusResponse {
            status: Some(refusal.into()),
        })
    })
}

/// The handlers are boxed, so that a send does not take the memory of the largest.
async fn handle(method: Method, call: Call) -> Result<Response> {
    match method {
        Method::QueryRoute => Box::pin(routes::route(call)).await,
        Method::QueryAssignment => Box::pin(routes::assignment(call)).await,
        Method::Telemetry => telemetry::open(call),
        Method::Heartbeat => Box::pin(presence::heartbeat(call)).await,
        Method::NotifyClientTermination => Box::pin(presence::terminate(call)).await,
        Method::SendMessage => Box::pin(send::send(call)).await,
        Method::EndTransaction => Box::pin(send::end_transaction(call)).await,
        Method::RecallMessage => Box::pin(send::recall(call)).await,
        Method::ReceiveMessage => Box::pin(receive::receive(call)).await,
        Method::AckMessage => Box::pin(settle::acknowledge(call)).await,
        Method::ChangeInvisibleDuration => Box::pin(settle::change_invisible_time(call)).await,
        Method::ForwardMessageToDeadLetterQueue => Box::pin(settle::dead_letter(call)).await,
        Method::SyncLiteSubscription => Err(Refusal::lite_topics()),
    }
}

/// Checks the caller before any of the request is read, so that a stranger costs no memory.
fn start_call(session: &Arc<Session>, request: hyper::Request<Incoming>) -> Result<Call> {
    if let Some(refusal) = &session.refusal {
        return Err(refusal.clone().into());
    }
    let grpc = &session.grpc;
    let (head, body) = request.into_parts();
    let verified = grpc
        .keyring
        .as_ref()
        .map(|keyring| verify(keyring, session.remote, &head.headers));
    let account = verified
        .transpose()
        .map_err(|error| Refusal::new(Code::Unauthorized, error.to_string()))?;
    let caller = Caller::remote(session.remote, account);
    // A host's name, with which an id starts, need not be ASCII.
    let client_id = head
        .headers
        .get("x-mq-client-id")
        .map(|id| String::from_utf8_lossy(id.as_bytes()));
    let Some(client_id) = client_id.filter(|id| !id.is_empty()) else {
        return Err(Refusal::new(Code::ClientIdRequired, "the call has no x-mq-client-id"));
    };
    let client = grpc
        .clients
        .hear(&caller, &client_id, session.remote, grpc.core.clock.elapsed())?;
    Ok(Call {
        caller: caller.with_peer(client.peer.clone()),
        client,
        time_limit: text_of(&head.headers, "grpc-timeout").and_then(context::parse_timeout),
        requests: Requests::new(body, &session.memory, grpc.settings.stall_timeout),
        session: session.clone(),
    })
}

fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A client signs only the date of its call. The SDKs state that in their local time, so its age cannot be checked.
fn verify(keyring: &Keyring, client: SocketAddr, headers: &HeaderMap) -> Result<Arc<Account>, BrokerError> {
    let authorization = text_of(headers, "authorization").unwrap_or_default();
    let value_of = |name: &str| authorization.split([' ', ',']).find_map(|part| part.strip_prefix(name));
    let date = text_of(headers, "x-mq-date-time");
    let (Some(credential), Some(signature), Some(date)) = (value_of("Credential="), value_of("Signature="), date)
    else {
        return Err(keyring.refuse_unsigned(client));
    };
    // Some SDKs add a region and a service to the key's name.
    let name = match credential.split_once('/') {
        Some((name, _)) if keyring.accounts.find(credential).is_none() => name,
        _ => credential,
    };
    let signature = hex::decode(signature).unwrap_or_default();
    keyring.verify(client, name, &signature, |digest| digest.chain_update(date))
}

fn count_refusal(counts: &RefusalCounts, refusal: &Refusal) {
    let count = match refusal.code {
        Code::TooManyRequests => &counts.busy,
        Code::Unauthorized | Code::Forbidden => &counts.denied,
        Code::NotImplemented => &counts.not_served,
        _ => return,
    };
    count.fetch_add(1, Relaxed);
}
