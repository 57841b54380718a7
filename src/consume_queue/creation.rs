//! Waiting for a queue that does not exist yet.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::{Queue, Queues};
use crate::wait::{Ticket, Waiters};

/// The readers that wait for queues to be created. A name is listed only for as long as some reader waits for it.
#[derive(Default)]
pub(super) struct AwaitedQueues(Mutex<BTreeMap<QueueName, Waiters>>);

/// A topic and a queue id.
type QueueName = (Box<str>, u32);

impl AwaitedQueues {
    /// Wakes the readers that wait for `queue`, which must be in the map of queues already.
    pub fn announce(&self, queue: &Queue) {
        let waiters = self.0.lock().remove(&(queue.topic().into(), queue.id()));
        waiters.into_iter().for_each(wake_all);
    }

    /// Wakes every reader, so that it checks whether its wait is cancelled.
    pub fn interrupt(&self) {
        let mut by_name = self.0.lock();
        let all_waiters = by_name.values_mut().flat_map(|waiters| waiters.take_due(u64::MAX));
        let wakers: Vec<Waker> = all_waiters.collect();
        drop(by_name);
        wakers.into_iter().for_each(Waker::wake);
    }
}

fn wake_all(mut waiters: Waiters) {
    waiters.take_due(u64::MAX).for_each(Waker::wake);
}

impl Queues {
    /// Resolves to the queue once it exists, or to `None` once `is_cancelled` returns true.
    /// Whoever changes the answer of `is_cancelled` must then call [`Self::interrupt`].
    pub fn creation<F: Fn() -> bool + Unpin>(&self, topic: &str, queue_id: u32, is_cancelled: F) -> Creation<'_, F> {
        Creation {
            queues: self,
            name: (topic.into(), queue_id),
            is_cancelled,
            ticket: None,
        }
    }
}

/// The future that [`Queues::creation`] returns.
pub(crate) struct Creation<'a, F> {
    queues: &'a Queues,
    name: QueueName,
    is_cancelled: F,
    /// The future's place among the name's waiters, once it has had to wait.
    ticket: Option<Ticket>,
}

impl<F: Fn() -> bool + Unpin> Future for Creation<'_, F> {
    type Output = Option<Arc<Queue>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        // The lock is taken before the lookup, so that the announcement of a queue that the lookup misses comes later.
        let mut by_name = this.queues.awaited.0.lock();
        let (topic, queue_id) = &this.name;
        let queue = this.queues.get(topic, *queue_id);
        if queue.is_some() || (this.is_cancelled)() {
            return Poll::Ready(queue);
        }
        let waiters = by_name.entry(this.name.clone()).or_default();
        waiters.enter(&mut this.ticket, 0, context.waker());
        Poll::Pending
    }
}

impl<F> Drop for Creation<'_, F> {
    fn drop(&mut self) {
        let mut by_name = self.queues.awaited.0.lock();
        let Some(waiters) = by_name.get_mut(&self.name) else {
            return;
        };
        waiters.leave(self.ticket);
        let is_unawaited = waiters.lowest() == u64::MAX;
        if is_unawaited {
            by_name.remove(&self.name);
        }
    }
}
