//! Deferred puts: those that a future could not place without blocking. Copies of their messages wait here, in call
//! order, for the `deferred-puts` thread.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Receipts;
use crate::error::{Error, Result};
use crate::format::draft::Draft;
use crate::health::Health;
use crate::message::{Fields, Message};
use crate::wait::Mark;

/// Beyond this many bytes of deferred puts, the store answers that it is busy.
const MAX_BYTES: usize = 64 << 20;

pub(super) struct DeferredPuts {
    health: Arc<Health>,
    state: Mutex<State>,
    /// Counts the puts that have been deferred.
    pushed: Arc<Mark>,
    /// Counts the deferred puts that have been placed, or have failed.
    placed: Arc<Mark>,
}

#[derive(Default)]
struct State {
    puts: VecDeque<Put>,
    bytes: usize,
    is_closed: bool,
}

struct Put {
    messages: Vec<OwnedMessage>,
    bytes: usize,
    result: Arc<OnceLock<Result<Receipts>>>,
}

/// Where a deferred put's result will appear.
pub(super) struct DeferredResult {
    /// The put's number among the deferred puts, from 1.
    number: u64,
    result: Arc<OnceLock<Result<Receipts>>>,
}

impl DeferredPuts {
    pub fn new(health: Arc<Health>) -> Self {
        Self {
            state: Mutex::default(),
            pushed: health.new_mark(0),
            placed: health.new_mark(0),
            health,
        }
    }

    #[inline]
    pub fn pushed(&self) -> u64 {
        self.pushed.get()
    }

    #[inline]
    pub fn placed(&self) -> u64 {
        self.placed.get()
    }

    pub fn push(&self, drafts: &[Draft<'_>]) -> Result<DeferredResult> {
        let bytes = drafts.iter().map(|draft| draft.size + size_of::<OwnedMessage>()).sum();
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Error::Closed);
        }
        if state.bytes > 0 && state.bytes + bytes > MAX_BYTES {
            return Err(Error::Busy {
                limit: MAX_BYTES as u64,
            });
        }
        let messages = drafts
            .iter()
            .map(|draft| OwnedMessage::copy_of(draft.message))
            .collect();
        let number = self.pushed.get() + 1;
        let result = Arc::new(OnceLock::new());
        state.puts.push_back(Put {
            messages,
            bytes,
            result: result.clone(),
        });
        state.bytes += bytes;
        self.pushed.raise(number);
        Ok(DeferredResult { number, result })
    }

    pub async fn await_result(&self, deferred: DeferredResult) -> Result<Receipts> {
        self.placed.reached(deferred.number, || self.health.is_halted()).await;
        if let Some(result) = deferred.result.get() {
            return result.clone();
        }
        self.health.check_not_halted()?;
        Err(Error::Closed)
    }

    /// Blocks until the first `count` deferred puts are placed, or the store halts.
    pub fn wait_until_placed(&self, count: u64) {
        self.placed.wait(count, None, || self.health.is_halted());
    }

    /// Hands each deferred put to `place`, in order, until the store halts.
    pub fn run(&self, place: impl Fn(&[Message<'_>]) -> Result<Receipts>) {
        while self
            .pushed
            .wait(self.placed.get() + 1, None, || self.health.is_halted())
        {
            let Some(put) = self.state.lock().puts.pop_front() else {
                continue;
            };
            let messages: Vec<Message<'_>> = put.messages.iter().map(OwnedMessage::as_message).collect();
            put.result.get_or_init(|| place(&messages));
            self.state.lock().bytes -= put.bytes;
            self.placed.raise(self.placed.get() + 1);
        }
    }

    /// Refuses further puts, and waits until those that were deferred are placed.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.wait_until_placed(self.pushed.get());
    }
}

/// A copy of a [`Message`] that borrows nothing.
struct OwnedMessage {
    topic: String,
    body: Vec<u8>,
    tag: String,
    key_list: String,
    keys: Vec<String>,
    properties: Vec<(String, String)>,
    fields: Fields,
}

impl OwnedMessage {
    fn copy_of(message: &Message<'_>) -> Self {
        Self {
            topic: message.topic.into(),
            body: message.body.into(),
            tag: message.tag.into(),
            key_list: message.key_list.into(),
            keys: message.keys.as_slice().iter().map(|&key| key.into()).collect(),
            properties: message
                .properties
                .as_slice()
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
            fields: message.fields,
        }
    }

    fn as_message(&self) -> Message<'_> {
        Message {
            topic: &self.topic,
            body: &self.body,
            tag: &self.tag,
            key_list: &self.key_list,
            keys: self.keys.iter().map(String::as_str).collect(),
            properties: self
                .properties
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str()))
                .collect(),
            fields: self.fields,
        }
    }
}
