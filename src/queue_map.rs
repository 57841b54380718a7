//! A map from topic and queue id, which can be searched with a record's bytes.

use foldhash::HashMap;

type Topic = Box<[u8]>;

pub(crate) struct QueueMap<T> {
    topics: Vec<(Topic, HashMap<u32, T>)>,
    by_name: HashMap<Topic, usize>,
    /// Records come in runs of one topic, so the last one found is tried first.
    recent: usize,
}

impl<T> Default for QueueMap<T> {
    fn default() -> Self {
        Self { topics: Vec::new(), by_name: HashMap::default(), recent: 0 }
    }
}

impl<T> QueueMap<T> {
    #[inline]
    pub fn get(&self, topic: &[u8], queue_id: u32) -> Option<&T> {
        self.topics[*self.by_name.get(topic)?].1.get(&queue_id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, topic: &[u8], queue_id: u32) -> Option<&mut T> {
        if *self.topics.get(self.recent)?.0 != *topic {
            self.recent = *self.by_name.get(topic)?;
        }
        self.topics[self.recent].1.get_mut(&queue_id)
    }

    /// This allocates, so hot paths try [`Self::get_mut`] first.
    pub fn get_or_insert_with(&mut self, topic: &[u8], queue_id: u32, make: impl FnOnce() -> T) -> &mut T {
        let at = *self.by_name.entry(topic.into()).or_insert_with(|| {
            self.topics.push((topic.into(), HashMap::default()));
            self.topics.len() - 1
        });
        self.topics[at].1.entry(queue_id).or_insert_with(make)
    }

    pub fn of_topic(&self, topic: &[u8]) -> impl Iterator<Item = &T> {
        self.by_name.get(topic).into_iter().flat_map(|&at| self.topics[at].1.values())
    }

    pub fn topics(&self) -> impl Iterator<Item = &[u8]> {
        self.topics.iter().map(|(topic, _)| &**topic)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.topics.iter_mut().flat_map(|(_, queues)| queues.values_mut())
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.topics.iter().flat_map(|(_, queues)| queues.values())
    }
}
