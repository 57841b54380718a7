//! A map from topic and queue id, which can be searched with a record's bytes.

use foldhash::HashMap;

pub(crate) struct QueueMap<T>(HashMap<Box<[u8]>, HashMap<u32, T>>);

impl<T> Default for QueueMap<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> QueueMap<T> {
    #[inline]
    pub fn get(&self, topic: &[u8], queue_id: u32) -> Option<&T> {
        self.0.get(topic)?.get(&queue_id)
    }

    #[inline]
    pub fn get_mut(&mut self, topic: &[u8], queue_id: u32) -> Option<&mut T> {
        self.0.get_mut(topic)?.get_mut(&queue_id)
    }

    /// This allocates, so hot paths try [`Self::get_mut`] first.
    pub fn get_or_insert_with(&mut self, topic: &[u8], queue_id: u32, make: impl FnOnce() -> T) -> &mut T {
        self.0.entry(topic.into()).or_default().entry(queue_id).or_insert_with(make)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut().flat_map(HashMap::values_mut)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(HashMap::values)
    }
}
