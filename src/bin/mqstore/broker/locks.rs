//! The leases that let one member of a group at a time consume a queue in order.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::budget::{Budget, Charge};

/// Clients renew at a third of this. It outlasts a connection, since a client that is cut off goes on consuming.
const LEASE: Duration = Duration::from_secs(60);

struct Lease {
    client_id: String,
    since: Instant,
    _charge: Charge,
}

/// By topic and queue.
type Leases = HashMap<(String, u32), Lease>;

/// By group.
#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Leases>>);

impl Locks {
    pub fn lock(&self, group: &str, topic: &str, queue_id: u32, client_id: &str, memory: &Budget) -> bool {
        let mut groups = self.0.lock();
        let (leases, queue) = (
            groups.entry(group.to_owned()).or_default(),
            (topic.to_owned(), queue_id),
        );
        let is_free = leases
            .get(&queue)
            .is_none_or(|lease| lease.client_id == client_id || lease.since.elapsed() > LEASE);
        let Some(_charge) = memory.charge(128 + topic.len() + client_id.len()).filter(|_| is_free) else {
            return false;
        };
        leases.insert(
            queue,
            Lease {
                client_id: client_id.to_owned(),
                since: Instant::now(),
                _charge,
            },
        );
        true
    }

    pub fn unlock(&self, group: &str, topic: &str, queue_id: u32, client_id: &str) {
        let queue = (topic.to_owned(), queue_id);
        if let Some(leases) = self.0.lock().get_mut(group)
            && leases.get(&queue).is_some_and(|lease| lease.client_id == client_id)
        {
            leases.remove(&queue);
        }
    }

    /// Whether the group consumes in order.
    pub fn has_any(&self, group: &str) -> bool {
        self.0
            .lock()
            .get(group)
            .is_some_and(|leases| leases.values().any(|lease| lease.since.elapsed() <= LEASE))
    }

    pub fn tidy(&self) {
        self.0.lock().retain(|_, leases| {
            leases.retain(|_, lease| lease.since.elapsed() <= LEASE);
            !leases.is_empty()
        });
    }
}
