//! What a handler gets: its connection, its caller and its requests.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::broker::core::Core;
use crate::broker::core::acl::Caller;
use crate::broker::core::budget::{Budget, Charge};
use crate::broker::core::error::BrokerError;
use crate::broker::grpc::Grpc;
use crate::broker::grpc::clients::Client;
use crate::broker::grpc::refusal::{Refusal, Result};
use crate::broker::grpc::schema::{Code, Status, StatusResponse};
use crate::broker::grpc::transport::{ConnectionMemory, Requests, Response, keep_until_written, respond};
use crate::broker::net::opening::Opened;

/// About what a call takes while it waits, beside its request.
pub const CALL_BYTES: usize = 4096;
/// The most bytes in a request other than a send.
pub const MAX_REQUEST_LEN: usize = 256 << 10;
/// While it is decoded, a request that is all empty items takes up to this many bytes for each of its own.
pub const DECODING_GROWTH: usize = 128;
/// A request that has passed its checks takes up to this many bytes for each of its own.
const DECODED_GROWTH: usize = 2;

/// The client at the other end of one connection.
pub struct Session {
    pub grpc: Arc<Grpc>,
    pub remote: SocketAddr,
    pub local: SocketAddr,
    /// The answer to every call, if the connection lacks TLS that is enforced.
    pub refusal: Option<BrokerError>,
    pub memory: Arc<ConnectionMemory>,
    /// It lasts as long as the connection.
    pub presence: Arc<()>,
    /// The connection's parts of the broker's budgets.
    waiting_requests: Budget,
    pub held_filters: Budget,
}

impl Session {
    pub fn new(grpc: &Arc<Grpc>, opened: &Opened) -> Self {
        let traffic = &grpc.traffic;
        Self {
            grpc: grpc.clone(),
            remote: opened.remote,
            local: opened.local,
            refusal: opened.refusal.clone(),
            memory: Arc::new(ConnectionMemory::new(traffic)),
            presence: Arc::default(),
            waiting_requests: traffic.waiting_requests.half(),
            held_filters: traffic.held_filters.half(),
        }
    }
}

pub struct Call {
    pub session: Arc<Session>,
    pub client: Arc<Client>,
    pub caller: Caller,
    /// How long the client waits for the answer.
    pub time_limit: Option<Duration>,
    pub requests: Requests,
}

/// A request, with the charges for it and for its call.
pub struct Decoded<T> {
    pub request: T,
    pub charges: Charges,
}

pub struct Charges {
    _waiting: Charge,
    _scratch: Option<Charge>,
}

impl Call {
    pub fn grpc(&self) -> &Arc<Grpc> {
        &self.session.grpc
    }

    pub fn core(&self) -> &Arc<Core> {
        &self.session.grpc.core
    }

    /// A response of any size. A large one is charged for until it is written, even beyond the budget, since its call
    /// has been carried out. No further request is read while the budget is used up.
    pub fn respond(&self, response: impl prost::Message + 'static) -> Response {
        let memory = &self.session.memory;
        match memory.charge_reply(response.encoded_len()) {
            Some(charge) => keep_until_written(respond(response), charge, memory),
            None => respond(response),
        }
    }

    /// Reads the next request of any call but a send.
    pub async fn request<T: prost::Message + Default>(&mut self) -> Result<Decoded<T>> {
        let too_many = || BrokerError::busy("too many requests are waiting");
        let mut waiting = self.session.waiting_requests.charge(CALL_BYTES).ok_or_else(too_many)?;
        let encoded = self.requests.next(MAX_REQUEST_LEN, Code::PayloadTooLarge).await?;
        let len = encoded.bytes.len();
        let scratch = self.grpc().traffic.charge_scratch(DECODING_GROWTH * len)?;
        let request = decode(encoded.bytes)?;
        if !waiting.try_set(CALL_BYTES + DECODED_GROWTH * len) {
            return Err(too_many().into());
        }
        let charges = Charges {
            _waiting: waiting,
            _scratch: scratch,
        };
        Ok(Decoded { request, charges })
    }
}

pub fn decode<T: prost::Message + Default>(bytes: bytes::Bytes) -> Result<T> {
    T::decode(bytes).map_err(|error| Refusal::bad_request(format!("the request is malformed: {error}")))
}

pub fn respond_ok() -> Response {
    respond(StatusResponse {
        status: Some(Status::ok()),
    })
}

/// Parses the header `grpc-timeout`: a number, and a letter for its unit.
pub fn parse_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(number.parse().ok()?)
}
