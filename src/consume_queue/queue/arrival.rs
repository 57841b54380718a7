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

    /// If the queue ends at `queue_offset`, leaves `waker` to be woken by the next entry or restart, and returns true.
    /// The waker takes the place of the one that `ticket` may name.
    pub(in crate::consume_queue) fn wait_if_ends_at(
        &self,
        queue_offset: u64,
        ticket: &mut Option<Ticket>,
        waker: &Waker,
    ) -> bool {
        let mut state = self.state.lock();
        let is_at_end = state.end() == queue_offset;
        if is_at_end {
            state.waiters.enter(ticket, queue_offset + 1, waker);
        }
        is_at_end
    }

    /// Removes the waker that `ticket` names, if it is still there.
    pub(in crate::consume_queue) fn leave_waiters(&self, ticket: Option<Ticket>) {
        if ticket.is_some() {
            self.state.lock().waiters.leave(ticket);
        }
    }

    /// Wakes every reader that waits for this queue, so that it looks at the queue and at its own cancellation again.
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
        self.queue.leave_waiters(self.ticket);
    }
}
