//! Requests that the broker makes of a client on behalf of a tool or of a replying consumer, over that client's own connection.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::notices::EncodedNotice;
use super::wire::codes::response;
use super::wire::{Frame, Outcome, Refusal, Request};
use crate::broker::core::budget::{Budget, Charge};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A client is asked at most this many things at once.
const MAX_OPEN_CALLS: usize = 1024;

/// The calls of every connection, by the id of its peer.
#[derive(Default)]
pub struct ClientCalls(Mutex<HashMap<u64, Callee>>);

/// A connected client, which the broker can call.
struct Callee {
    unsent: mpsc::Sender<Box<EncodedNotice>>,
    last_opaque: i32,
    open_calls: Vec<OpenCall>,
}

/// A client's answer, with the charge for its memory.
type ChargedAnswer = Result<(Frame, Charge), Refusal>;

struct OpenCall {
    opaque: i32,
    /// The client's answer is charged to this budget until the tool's connection takes it.
    memory: Budget,
    answer: oneshot::Sender<ChargedAnswer>,
}

impl ClientCalls {
    pub fn connect(&self, peer_id: u64, unsent: mpsc::Sender<Box<EncodedNotice>>) {
        let callee = Callee {
            unsent,
            last_opaque: 0,
            open_calls: Vec::new(),
        };
        self.0.lock().insert(peer_id, callee);
    }

    /// Fails the calls that the client has not answered.
    pub fn disconnect(&self, peer_id: u64) {
        self.0.lock().remove(&peer_id);
    }

    /// Sends `request` to a client, and returns that client's answer. Both are charged to `memory`.
    pub async fn call(&self, peer_id: u64, request: Frame, memory: &Budget) -> Outcome {
        let answer = self.start(peer_id, request, memory)?;
        match tokio::time::timeout(CALL_TIMEOUT, answer).await {
            Ok(Ok(answer)) => answer.map(|(frame, _charge)| frame),
            Ok(Err(_)) => Err(has_left()),
            Err(_) => Err(Refusal::new(
                response::CONSUME_MSG_TIMEOUT,
                format!("the client has not answered within {CALL_TIMEOUT:?}"),
            )),
        }
    }

    fn start(
        &self,
        peer_id: u64,
        request: Frame,
        memory: &Budget,
    ) -> Result<oneshot::Receiver<ChargedAnswer>, Refusal> {
        let is_overloaded = || Refusal::busy("the client has too many requests to answer");
        let charge = memory.charge(request.memory()).ok_or_else(Refusal::too_many_replies)?;
        let mut callees = self.0.lock();
        let callee = callees.get_mut(&peer_id).ok_or_else(has_left)?;
        callee.open_calls.retain(|call| !call.answer.is_closed());
        if callee.open_calls.len() >= MAX_OPEN_CALLS {
            return Err(is_overloaded());
        }
        callee.last_opaque = callee.last_opaque.wrapping_add(1);
        let notice = EncodedNotice {
            frame: request,
            opaque: Some(callee.last_opaque),
            _charge: charge,
        };
        callee.unsent.try_send(Box::new(notice)).map_err(|_| is_overloaded())?;
        let (answer, receiver) = oneshot::channel();
        callee.open_calls.push(OpenCall {
            opaque: callee.last_opaque,
            memory: memory.clone(),
            answer,
        });
        Ok(receiver)
    }

    /// Whether a tool waits for an answer of this client.
    pub fn awaits(&self, peer_id: u64) -> bool {
        let is_open = |callee: &Callee| callee.open_calls.iter().any(|call| !call.answer.is_closed());
        self.0.lock().get(&peer_id).is_some_and(is_open)
    }

    /// Passes a client's response on to whoever has asked for it. A `refusal` says why its body was not read.
    pub fn answer(&self, peer_id: u64, response: &Request<'_>, refusal: Option<Refusal>) {
        let Some(call) = self.take_call(peer_id, response.opaque) else {
            return;
        };
        let answer = match (refusal, call.memory.charge(response.size())) {
            (Some(refusal), _) => Err(refusal),
            (None, None) => Err(Refusal::too_many_replies()),
            (None, Some(charge)) => {
                let frame = Frame::from(Refusal::new(response.code, &response.remark));
                Ok((frame.bytes(&*response.body), charge))
            }
        };
        _ = call.answer.send(answer);
    }

    fn take_call(&self, peer_id: u64, opaque: i32) -> Option<OpenCall> {
        let mut callees = self.0.lock();
        let calls = &mut callees.get_mut(&peer_id)?.open_calls;
        let index = calls.iter().position(|call| call.opaque == opaque)?;
        Some(calls.swap_remove(index))
    }
}

fn has_left() -> Refusal {
    Refusal::error("the client has closed its connection")
}
