//! Waiting for a message to arrive in a queue.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::Queue;
use crate::wait::Ticket;

impl Queue {
    /// Resolves once the queue has an entry at `queue_offset`, or once `is_cancelled` returns true.
    /// Whoever changes the answer of `is_cancelled` must then call [`Self::interrupt`].
    pub fn arrival<F: Fn() -> bool + Unpin>(&self, queue_offset: u64, is_cancelled: F) -> Arrival<'_, F> {
        Arrival {
            queue: self,
            queue_offset,
            is_cancelled,
            ticket: None,
        }
    }

    /// Wakes every reader that waits for this queue, so that it checks whether its wait is cancelled.
    pub(in crate::consume_queue) fn interrupt(&self) {
        let wakers: Vec<Waker> = self.state.lock().waiters.take_due(u64::MAX).collect();
        for waker in wakers {
            waker.wake();
        }
    }
}

/// The future that [`Queue::arrival`] returns.
pub(crate) struct Arrival<'a, F> {
    queue: &'a Queue,
    queue_offset: u64,
    is_cancelled: F,
    /// The future's place among the queue's waiters, once it has had to wait.
    ticket: Option<Ticket>,
}

impl<F: Fn() -> bool + Unpin> Future for Arrival<'_, F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let mut state = this.queue.state.lock();
        if state.end() > this.queue_offset || (this.is_cancelled)() {
            return Poll::Ready(());
        }
        state
            .waiters
            .enter(&mut this.ticket, this.queue_offset + 1, context.waker());
        Poll::Pending
    }
}

impl<F> Drop for Arrival<'_, F> {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.queue.state.lock().waiters.leave(self.ticket);
        }
    }
}
