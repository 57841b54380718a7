//! Lets the idle workers of a group take turns at watching a topic, so that a message wakes one of them and not all.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::pop::ReceiveRequest;

/// Dead entries are swept once there are this many entries, or twice as many as the last sweep has left.
const MIN_SWEEP_LEN: usize = 16;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    group: String,
    topic: String,
    queue_id: Option<u32>,
}

/// A `Lock` for each group and the queues that it watches. The worker that holds the lock has the turn.
pub struct Turns<Lock>(Mutex<Table<Lock>>);

struct Table<Lock> {
    locks: HashMap<Key, Weak<Lock>>,
    sweep_len: usize,
}

impl<Lock> Default for Turns<Lock> {
    fn default() -> Self {
        Self(Mutex::new(Table {
            locks: HashMap::new(),
            sweep_len: MIN_SWEEP_LEN,
        }))
    }
}

impl<Lock: Default> Turns<Lock> {
    /// The lock that is shared with all such requests that wait now.
    pub fn of(&self, request: &ReceiveRequest) -> Arc<Lock> {
        let key = Key {
            group: request.group.clone(),
            topic: request.topic.clone(),
            queue_id: request.queue_id,
        };
        let mut table = self.0.lock();
        if let Some(lock) = table.locks.get(&key).and_then(Weak::upgrade) {
            return lock;
        }
        if table.locks.len() >= table.sweep_len {
            table.locks.retain(|_, lock| lock.strong_count() > 0);
            table.sweep_len = MIN_SWEEP_LEN.max(2 * table.locks.len());
        }
        let lock = Arc::default();
        table.locks.insert(key, Arc::downgrade(&lock));
        lock
    }
}
