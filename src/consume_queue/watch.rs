//! Watching a whole topic: learning which of its queues have something to read, without looking at the others.
//!
//! A watch leaves a waker of its own with each queue that has been read to its end. That waker lists the queue as
//! *ready*, and so does the creation of a queue. A push thus does no more for a watch than for any waiting reader.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::{Queue, Queues};
use crate::wait::Ticket;

/// The ready lists of all watches, by topic. A topic is listed only for as long as it has a watch.
#[derive(Default)]
pub(super) struct Watches(Mutex<BTreeMap<Box<str>, Vec<Arc<ReadyList>>>>);

impl Watches {
    /// Tells the watches of its topic about `queue`, which must be in the map of queues already.
    pub fn announce(&self, queue: &Queue) {
        let lists = self.0.lock().get(queue.topic()).cloned();
        for list in lists.unwrap_or_default() {
            list.push_back(queue.id());
        }
    }

    /// Wakes the reader of every watch, so that it checks whether its wait is cancelled.
    pub fn interrupt(&self) {
        let lists: Vec<_> = self.0.lock().values().flatten().cloned().collect();
        for list in lists {
            list.wake_reader();
        }
    }

    fn add(&self, topic: &str, list: Arc<ReadyList>) {
        self.0.lock().entry(topic.into()).or_default().push(list);
    }

    fn remove(&self, topic: &str, list: &Arc<ReadyList>) {
        let mut by_topic = self.0.lock();
        let Some(lists) = by_topic.get_mut(topic) else { return };
        lists.retain(|other| !Arc::ptr_eq(other, list));
        if lists.is_empty() {
            by_topic.remove(topic);
        }
    }
}

/// The queues of one watch that may have something to read.
#[derive(Default)]
struct ReadyList(Mutex<ReadyState>);

#[derive(Default)]
struct ReadyState {
    /// The ids of the ready queues, each once, in the order of their turns.
    order: VecDeque<u32>,
    /// The ids that are in `order`.
    listed: HashSet<u32>,
    /// The watch's reader, while it waits for a ready queue.
    reader: Option<Waker>,
}

impl ReadyList {
    fn push_back(&self, queue_id: u32) {
        let mut state = self.0.lock();
        if state.listed.insert(queue_id) {
            state.order.push_back(queue_id);
        }
        drop(state);
        self.wake_reader();
    }

    fn wake_reader(&self) {
        let reader = self.0.lock().reader.take();
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

/// The waker that lists one queue as ready.
struct ListAsReady {
    list: Arc<ReadyList>,
    queue_id: u32,
}

impl Wake for ListAsReady {
    fn wake(self: Arc<Self>) {
        self.list.push_back(self.queue_id);
    }
}

/// A watch's place among the waiters of one queue, which it leaves when it is dropped.
struct Subscription {
    queue: Arc<Queue>,
    waker: Waker,
    ticket: Option<Ticket>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.queue.leave_waiters(self.ticket);
    }
}

/// One reader's watch on a topic.
pub(crate) struct TopicWatch {
    watches: Arc<Watches>,
    topic: Box<str>,
    list: Arc<ReadyList>,
    subscriptions: HashMap<u32, Subscription>,
}

impl TopicWatch {
    /// Starts a watch that lists each queue of `topic` that is created from now on.
    /// It lists a queue that exists already only after [`Self::list_when_readable`].
    pub fn new(queues: &Queues, topic: &str) -> Self {
        let list = Arc::new(ReadyList::default());
        queues.watches.add(topic, list.clone());
        Self {
            watches: queues.watches.clone(),
            topic: topic.into(),
            list,
            subscriptions: HashMap::default(),
        }
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Lists `queue` as ready, behind the others, as soon as it does not end at `queue_offset`. That may be at once.
    pub fn list_when_readable(&mut self, queue: &Arc<Queue>, queue_offset: u64) {
        let queue_id = queue.id();
        let subscribe = || {
            let list = self.list.clone();
            Subscription {
                queue: queue.clone(),
                waker: Arc::new(ListAsReady { list, queue_id }).into(),
                ticket: None,
            }
        };
        let subscription = self.subscriptions.entry(queue_id).or_insert_with(subscribe);
        let is_waiting = queue.wait_if_ends_at(queue_offset, &mut subscription.ticket, &subscription.waker);
        if !is_waiting {
            self.list_last(queue_id);
        }
    }

    /// Lists a queue as ready, behind the others.
    pub fn list_last(&self, queue_id: u32) {
        self.list.push_back(queue_id);
    }

    /// Lists a queue as ready, ahead of the others, unless it is listed already.
    pub fn list_first(&self, queue_id: u32) {
        let mut state = self.list.0.lock();
        if state.listed.insert(queue_id) {
            state.order.push_front(queue_id);
        }
    }

    pub fn ready_count(&self) -> usize {
        self.list.0.lock().order.len()
    }

    /// Takes the queue whose turn it is off the list. It returns there only when the caller lists it again.
    pub fn take_ready(&self) -> Option<u32> {
        let mut state = self.list.0.lock();
        let queue_id = state.order.pop_front()?;
        state.listed.remove(&queue_id);
        Some(queue_id)
    }

    /// Resolves once some queue is ready, or once `is_cancelled` returns true.
    /// Whoever changes the answer of `is_cancelled` must then call [`Queues::interrupt`].
    pub fn any_ready<F: Fn() -> bool>(&self, is_cancelled: F) -> AnyReady<'_, F> {
        AnyReady {
            list: &self.list,
            is_cancelled,
        }
    }
}

impl Drop for TopicWatch {
    fn drop(&mut self) {
        self.watches.remove(&self.topic, &self.list);
    }
}

/// The future that [`TopicWatch::any_ready`] returns.
pub(crate) struct AnyReady<'a, F> {
    list: &'a ReadyList,
    is_cancelled: F,
}

impl<F: Fn() -> bool> Future for AnyReady<'_, F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut state = self.list.0.lock();
        if !state.order.is_empty() || (self.is_cancelled)() {
            return Poll::Ready(());
        }
        state.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<F> Drop for AnyReady<'_, F> {
    fn drop(&mut self) {
        self.list.0.lock().reader = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consume_queue::QueueFiles;
    use crate::disk::{Access, Disk};
    use crate::format::queue_entry::Entry;

    #[test]
    fn a_restart_lists_a_queue_that_was_read_to_its_end() {
        let files = QueueFiles::new(Disk::default(), "unused".into(), 200, Access::Read, 1);
        let queues = Queues::new(files, &[], false);
        let queue = queues.get_or_create("t", 3);
        assert!(queue.push(&queues, 0, &Entry::FILLER, &mut Vec::new()));
        queues.count_pushed(1);
        let mut watch = TopicWatch::new(&queues, "t");
        watch.list_when_readable(&queue, 1);
        assert_eq!(watch.take_ready(), None);

        queue.restart_at(&queues, 0);
        assert_eq!((watch.take_ready(), watch.take_ready()), (Some(3), None));
    }
}
