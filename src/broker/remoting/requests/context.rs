//! What a handler gets beside its request, and the ways in which it can answer later.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::broker::core::Core;
use crate::broker::core::acl::Caller;
use crate::broker::core::budget::{Budget, Charge};
use crate::broker::core::error::BrokerError;
use crate::broker::core::peer::Peer;
use crate::broker::lanes::Lane;
use crate::broker::net::identity::Address;
use crate::broker::net::traffic::{OWN_REPLY_BYTES, Traffic};
use crate::broker::remoting::Remoting;
use crate::broker::remoting::wire::{Body, Frame, Outcome, Refusal, Request};

/// The most requests of one connection that may wait at once.
const MAX_WAITING: usize = 16_384;
/// About how many bytes a request that waits takes, beside its own.
const WAITING_BYTES: usize = 1024;
/// One connection may take this fraction of the held pulls, or [`MIN_HELD_PULLS`] if that is more.
const HELD_PULLS_DIVISOR: usize = 4;
const MIN_HELD_PULLS: usize = 512;

/// The client at the other end of one connection.
pub struct Session {
    pub peer: Arc<Peer>,
    /// The broker's address, as this client sees it.
    pub broker_address: Address,
    /// The answer to every request but a ping, if the connection lacks TLS that is enforced.
    pub refusal: Option<BrokerError>,
    pub unread: Arc<UnreadReplies>,
    /// The connection's parts of the budgets in [`Traffic`].
    held_filters: Budget,
    waiting_requests: Budget,
}

impl Session {
    pub fn new(peer: Peer, broker_address: Address, refusal: Option<BrokerError>, traffic: &Traffic) -> Self {
        Self {
            peer: Arc::new(peer),
            broker_address,
            refusal,
            unread: Arc::new(UnreadReplies {
                own: Budget::new(OWN_REPLY_BYTES),
                shared: traffic.reply_bytes.part(traffic.max_unread_bytes),
            }),
            held_filters: traffic.held_filters.half(),
            waiting_requests: traffic.waiting_requests.half(),
        }
    }
}

/// The memory for the replies that lanes have made for one connection, until its outbox takes them.
pub struct UnreadReplies {
    own: Budget,
    pub shared: Budget,
}

impl UnreadReplies {
    pub fn charge(&self, body: &Body) -> Result<Charge, Refusal> {
        let memory = body.memory();
        let charge = self.own.charge(memory).or_else(|| self.shared.charge(memory));
        charge.ok_or_else(Refusal::too_many_replies)
    }
}

/// The charges for a pull that waits for a message or for the disk.
pub struct HeldPull {
    _place: Charge,
    _filter: Option<Charge>,
}

pub struct Context<'a> {
    pub remoting: &'a Arc<Remoting>,
    pub session: &'a Session,
    /// How many of the connection's requests are waiting.
    pub waiting_count: usize,
}

#[expect(
    clippy::large_enum_variant,
    reason = "it is unpacked at once, and a box would cost every request"
)]
pub enum Answer {
    Now(Frame),
    /// What the request changes does not depend on this future being polled.
    Later(BoxFuture<'static, Outcome>),
}

pub type Answered = Result<Answer, Refusal>;

/// A handler that may block, and so runs in a lane.
pub type LaneHandler = fn(&Remoting, &Caller, &Request<'_>) -> Outcome;

impl Context<'_> {
    pub fn core(&self) -> &Arc<Core> {
        &self.remoting.core
    }

    /// Whether this client needs no access key, and has the TLS that it needs.
    #[inline]
    pub fn is_open_to_all(&self) -> bool {
        self.remoting.signatures.is_none() && self.session.refusal.is_none()
    }

    /// Charges for a request that waits, and keeps `bytes` of its own meanwhile.
    pub fn charge_to_wait(&self, bytes: usize) -> Result<Charge, BrokerError> {
        self.charge_waiting(&self.session.waiting_requests, bytes)
    }

    /// Like [`Self::charge_to_wait`], from a budget that no other kind of request can use up.
    pub fn charge_to_send(&self, bytes: usize) -> Result<Charge, BrokerError> {
        self.charge_waiting(&self.remoting.traffic.waiting_sends, bytes)
    }

    fn charge_waiting(&self, budget: &Budget, bytes: usize) -> Result<Charge, BrokerError> {
        self.if_connection_may_wait(budget.charge(WAITING_BYTES + bytes))
            .ok_or(BrokerError::busy("too many requests are waiting"))
    }

    pub fn charge_to_hold_pull(&self, filter_memory: usize) -> Result<HeldPull, BrokerError> {
        let held_pulls = &self.remoting.traffic.held_pulls;
        let max_of_connection = MIN_HELD_PULLS.max(held_pulls.limit() / HELD_PULLS_DIVISOR);
        let place = held_pulls.charge(1).filter(|_| self.waiting_count < max_of_connection);
        let place = self
            .if_connection_may_wait(place)
            .ok_or(BrokerError::busy("too many pulls are held (maxHeldPulls)"))?;
        let mut filter = None;
        if filter_memory > 0 {
            let no_memory = BrokerError::busy("the filters of held pulls take too much memory (maxBrokerMemory)");
            filter = Some(self.session.held_filters.charge(filter_memory).ok_or(no_memory)?);
        }
        Ok(HeldPull {
            _place: place,
            _filter: filter,
        })
    }

    /// Charges for parsing the request's JSON body.
    pub fn charge_to_parse(&self, request: &Request<'_>) -> Result<Option<Charge>, BrokerError> {
        self.remoting.traffic.charge_scratch(request.json_memory())
    }

    fn if_connection_may_wait(&self, charge: Option<Charge>) -> Option<Charge> {
        charge.filter(|_| self.waiting_count < MAX_WAITING)
    }

    /// Has `lane` run `handle` on a copy of the request. The reply is charged for until the connection takes it.
    pub fn answer_in(&self, lane: &Lane, handle: LaneHandler, caller: Caller, request: &Request<'_>) -> Answered {
        let request_charge = self.charge_to_wait(request.size())?;
        let request = request.to_owned();
        let remoting = self.remoting.clone();
        let unread = self.session.unread.clone();
        let handled = lane.run(move || {
            let frame = handle(&remoting, &caller, &request)?;
            // A small reply is covered by the request's charge.
            let is_large = frame.body.memory() > WAITING_BYTES;
            let reply_charge = is_large.then(|| unread.charge(&frame.body)).transpose()?;
            Ok::<_, Refusal>((frame, request_charge, reply_charge))
        });
        Ok(Answer::Later(Box::pin(async move {
            let (frame, _request_charge, _reply_charge) = handled.await?;
            Ok(frame)
        })))
    }
}
