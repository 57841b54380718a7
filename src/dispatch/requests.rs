//! Dispatch requests: what the put of a batch tells the dispatcher about its records, which spares the dispatcher
//! parsing them again.
//!
//! Requests are only a short cut. The dispatcher reads from the log every record for which it has none.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::keys::KeyRules;
use crate::format::draft::Draft;
use crate::format::hash::{self, JavaHash};
use crate::format::properties::Routing;
use crate::format::queue_entry::Entry;
use crate::format::topic;
use crate::message::PutReceipt;

/// Fewer records are parsed faster than a list of their requests is made and handed over.
pub(super) const MIN_LIST_LEN: usize = 8;
/// The most bytes of requests that wait, as they do while the dispatcher waits for slow replicas.
const MAX_WAITING_MEMORY: usize = 1 << 20;

/// What the dispatcher needs of one record.
pub(super) struct Request {
    pub queue_id: u32,
    pub queue_offset: u64,
    pub entry: Entry,
    /// How many of the list's key hashes are this record's.
    key_count: u32,
}

/// The requests of consecutive records that have one topic and one store time, and that all go into queues.
pub(super) struct RequestList {
    pub topic: Box<[u8]>,
    pub store_timestamp: i64,
    requests: Vec<Request>,
    /// The hashes of all the records' index keys, in the order of the records.
    key_hashes: Vec<u32>,
}

impl RequestList {
    /// Describes `drafts`, which have one topic and have been placed together. Each has its receipt in `receipts`.
    /// Returns `None` if they are too few, or if one needs more than an ordinary entry.
    pub fn of(drafts: &[Draft<'_>], receipts: &[PutReceipt], key_rules: KeyRules) -> Option<Self> {
        let topic = drafts.first()?.message.topic;
        // The entries of delayed messages have due times in place of tag codes.
        if drafts.len() < MIN_LIST_LEN || topic == topic::SCHEDULE {
            return None;
        }
        let topic_hash = JavaHash::of_topic(topic.as_bytes());
        let mut requests = Vec::with_capacity(drafts.len());
        let mut key_hashes = Vec::with_capacity(key_rules.usual_count() * drafts.len());
        for (draft, receipt) in drafts.iter().zip(receipts) {
            if !draft.is_queued() {
                return None;
            }
            let routing = Routing::of_message(draft.message);
            let earlier_key_count = key_hashes.len();
            key_rules.for_each_hash(topic_hash, &routing, |hash| key_hashes.push(hash));
            requests.push(Request {
                queue_id: draft.message.fields.queue_id,
                queue_offset: receipt.queue_offset,
                entry: Entry {
                    log_offset: receipt.log_offset,
                    size: receipt.size,
                    tag_code: hash::tag_code(routing.tag),
                },
                key_count: (key_hashes.len() - earlier_key_count) as u32,
            });
        }
        Some(Self {
            topic: topic.as_bytes().into(),
            store_timestamp: receipts[0].store_timestamp,
            requests,
            key_hashes,
        })
    }

    /// Each request, with the hashes of its record's index keys.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&Request, &[u32])> {
        let mut later_hashes = &self.key_hashes[..];
        self.requests.iter().map(move |request| {
            let (own_hashes, rest) = later_hashes.split_at(request.key_count as usize);
            later_hashes = rest;
            (request, own_hashes)
        })
    }

    fn memory(&self) -> usize {
        let requests = self.requests.capacity() * size_of::<Request>();
        let key_hashes = self.key_hashes.capacity() * size_of::<u32>();
        size_of::<Self>() + self.topic.len() + requests + key_hashes
    }

    fn start(&self) -> u64 {
        self.requests[0].entry.log_offset
    }
}

/// The lists that wait for the dispatcher, by the log offset of their first record.
///
/// A put adds its lists after it has released the append lock, so they may come out of order, or too late.
#[derive(Default)]
pub(super) struct WaitingLists(Mutex<State>);

#[derive(Default)]
struct State {
    by_start: BTreeMap<u64, RequestList>,
    /// The bytes that all the lists take.
    memory: usize,
}

/// What [`WaitingLists`] has for the dispatcher.
pub(super) enum NextList {
    /// The list that starts at the dispatcher's position.
    Here(RequestList),
    /// The next list starts at this log offset, which is `u64::MAX` if there is none.
    At(u64),
}

impl WaitingLists {
    /// Adds `list`, unless too many wait already.
    pub fn add(&self, list: RequestList) {
        let mut state = self.0.lock();
        if state.memory + list.memory() <= MAX_WAITING_MEMORY {
            state.memory += list.memory();
            state.by_start.insert(list.start(), list);
        }
    }

    /// Takes the list that starts at the log offset `position`, and drops those that start before it.
    pub fn take(&self, position: u64) -> NextList {
        let state = &mut *self.0.lock();
        while let Some(first) = state.by_start.first_entry() {
            let start = *first.key();
            if start > position {
                return NextList::At(start);
            }
            let list = first.remove();
            state.memory -= list.memory();
            if start == position {
                return NextList::Here(list);
            }
        }
        NextList::At(u64::MAX)
    }
}
