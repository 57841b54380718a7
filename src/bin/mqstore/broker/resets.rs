//! Offsets that an admin has reset, and of which the running consumer has yet to be told.

use std::collections::HashMap;

use parking_lot::RwLock;

/// By group, topic and queue.
#[derive(Default)]
pub struct Resets(RwLock<HashMap<(String, String, u32), u64>>);

impl Resets {
    pub fn add(&self, group: &str, topic: &str, queue_id: u32, offset: u64) {
        self.0
            .write()
            .insert((group.to_owned(), topic.to_owned(), queue_id), offset);
    }

    pub fn has(&self, group: &str, topic: &str, queue_id: u32) -> bool {
        let resets = self.0.read();
        !resets.is_empty() && resets.contains_key(&(group.to_owned(), topic.to_owned(), queue_id))
    }

    pub fn take(&self, group: &str, topic: &str, queue_id: u32) -> Option<u64> {
        let key = self
            .has(group, topic, queue_id)
            .then(|| (group.to_owned(), topic.to_owned(), queue_id))?;
        self.0.write().remove(&key)
    }
}
