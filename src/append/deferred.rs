//! Puts that a future could not place at once. They wait here, in call order, for a thread that
//! may block.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Receipts;
use crate::error::{Error, Result};
use crate::format::draft::Draft;
use crate::marks::Marks;
use crate::message::{Fields, Message};
use crate::parts::Parts;

/// Beyond this many bytes of waiting puts, the store answers that it is busy.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Deferred(Mutex<State>);

#[derive(Default)]
struct State {
    puts: VecDeque<Put>,
    bytes: usize,
    closed: bool,
}

struct Put {
    messages: Vec<OwnedMessage>,
    bytes: usize,
    outcome: Arc<OnceLock<Result<Receipts>>>,
}

/// Where a deferred put's result will appear.
pub(super) struct Slot {
    turn: u64,
    outcome: Arc<OnceLock<Result<Receipts>>>,
}

impl Slot {
    pub async fn outcome(self, marks: &Marks) -> Result<Receipts> {
        marks.deferred_done.reached(self.turn, || marks.is_halted()).await;
        self.outcome.get().cloned().unwrap_or_else(|| marks.check_not_halted().and(Err(Error::Closed)))
    }
}

impl Deferred {
    pub fn push(&self, parts: &Parts, drafts: &[Draft<'_>]) -> Result<Slot> {
        let bytes = drafts.iter().map(|draft| draft.size + size_of::<OwnedMessage>()).sum();
        let mut state = self.0.lock();
        if state.closed {
            return Err(Error::Closed);
        }
        if state.bytes > 0 && state.bytes + bytes > MAX_BYTES {
            return Err(Error::Busy { limit: MAX_BYTES as u64 });
        }
        let messages = drafts.iter().map(|draft| OwnedMessage::of(draft.message)).collect();
        let slot = Slot { turn: parts.marks.deferred.get() + 1, outcome: Arc::default() };
        state.puts.push_back(Put { messages, bytes, outcome: slot.outcome.clone() });
        state.bytes += bytes;
        parts.marks.deferred.raise(slot.turn);
        Ok(slot)
    }

    pub fn run(&self, marks: &Marks, place: impl Fn(&[Message<'_>]) -> Result<Receipts>) {
        while marks.deferred.wait(marks.deferred_done.get() + 1, None, || marks.is_halted()) {
            let Some(put) = self.0.lock().puts.pop_front() else { continue };
            let messages: Vec<_> = put.messages.iter().map(OwnedMessage::borrowed).collect();
            put.outcome.get_or_init(|| place(&messages));
            self.0.lock().bytes -= put.bytes;
            marks.deferred_done.raise(marks.deferred_done.get() + 1);
        }
    }

    /// Takes no more, and waits for those that it has.
    pub fn close(&self, marks: &Marks) {
        self.0.lock().closed = true;
        marks.deferred_done.wait(marks.deferred.get(), None, || marks.is_halted());
    }
}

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
    fn of(message: &Message<'_>) -> Self {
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

    fn borrowed(&self) -> Message<'_> {
        Message {
            topic: &self.topic,
            body: &self.body,
            tag: &self.tag,
            key_list: &self.key_list,
            keys: self.keys.iter().map(String::as_str).collect(),
            properties: self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect(),
            fields: self.fields,
        }
    }
}
