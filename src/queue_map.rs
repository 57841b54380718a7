//! A map whose key is a topic and a queue id.
//!
//! Topics are byte strings, so that a lookup can use a record's bytes without a copy or a UTF-8 check.

use foldhash::HashMap;

pub(crate) struct QueueMap<T> {
    topics: Vec<TopicQueues<T>>,
    /// Each topic's index in `topics`.
    index_by_name: HashMap<Box<[u8]>, usize>,
    /// The index of the topic that `get_mut` found last. Records come in runs of one topic, so it is tried first.
    last_index: usize,
}

struct TopicQueues<T> {
    name: Box<[u8]>,
    queues: HashMap<u32, T>,
}

impl<T> Default for QueueMap<T> {
    fn default() -> Self {
        Self {
            topics: Vec::new(),
            index_by_name: HashMap::default(),
            last_index: 0,
        }
    }
}

impl<T> QueueMap<T> {
    #[inline]
    pub fn get(&self, topic: &[u8], queue_id: u32) -> Option<&T> {
        let index = *self.index_by_name.get(topic)?;
        self.topics[index].queues.get(&queue_id)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, topic: &[u8], queue_id: u32) -> Option<&mut T> {
        let last_topic = self.topics.get(self.last_index)?;
        if *last_topic.name != *topic {
            self.last_index = *self.index_by_name.get(topic)?;
        }
        self.topics[self.last_index].queues.get_mut(&queue_id)
    }

    /// Returns the queue's value, and first inserts the result of `make` if there is none.
    /// Every call allocates, so hot paths try [`Self::get_mut`] first.
    pub fn get_or_insert_with(&mut self, topic: &[u8], queue_id: u32, make: impl FnOnce() -> T) -> &mut T {
        let index = *self.index_by_name.entry(topic.into()).or_insert_with(|| {
            self.topics.push(TopicQueues {
                name: topic.into(),
                queues: HashMap::default(),
            });
            self.topics.len() - 1
        });
        self.topics[index].queues.entry(queue_id).or_insert_with(make)
    }

    /// The values of all queues of `topic`, in no particular order.
    pub fn of_topic(&self, topic: &[u8]) -> impl Iterator<Item = &T> {
        let queues = self
            .index_by_name
            .get(topic)
            .map(|&index| self.topics[index].queues.values());
        queues.unwrap_or_default()
    }

    pub fn topics(&self) -> impl Iterator<Item = &[u8]> {
        self.topics.iter().map(|topic| &*topic.name)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.topics.iter_mut().flat_map(|topic| topic.queues.values_mut())
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.topics.iter().flat_map(|topic| topic.queues.values())
    }
}
