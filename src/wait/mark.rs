//! A number that only rises, and can be waited for.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Ticket, Waiters, block_on};

/// As many wakers as are gathered on the stack.
const WAKE_AT_ONCE: usize = 64;

/// Raising a mark costs one atomic operation unless that meets a waiter's target.
///
/// No wake-up is lost: the raiser writes `value` and then reads `wake_at`, a waiter writes
/// `wake_at` and then reads `value`, and sequential consistency lets at most one of them miss the other.
#[repr(align(128))]
pub(crate) struct Mark {
    value: AtomicU64,
    wake_at: AtomicU64,
    waiters: Mutex<Waiters>,
}

impl Mark {
    pub fn new(value: u64) -> Self {
        Self {
            value: value.into(),
            wake_at: u64::MAX.into(),
            waiters: Mutex::default(),
        }
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.value.load(SeqCst)
    }

    /// Raises the mark to at least `value`.
    pub fn raise(&self, value: u64) {
        self.value.fetch_max(value, SeqCst);
        self.notify(value);
    }

    /// The first half of a raise, for the holder of a lock that orders them. [`Self::notify`] must follow.
    #[inline]
    pub fn set(&self, value: u64) {
        self.value.store(value, SeqCst);
    }

    #[inline]
    pub fn notify(&self, value: u64) {
        if value >= self.wake_at.load(SeqCst) {
            self.wake(value);
        }
    }

    /// Wakes every waiter, to ask again whether it gives up.
    pub fn interrupt(&self) {
        self.wake_some(u64::MAX, usize::MAX);
    }

    #[cold]
    fn wake(&self, value: u64) {
        while self.wake_some(value, WAKE_AT_ONCE) == WAKE_AT_ONCE {}
    }

    /// Wakers run unlocked, since the first thing a woken waiter does may be to take the lock.
    fn wake_some(&self, value: u64, most: usize) -> usize {
        let mut waiters = self.waiters.lock();
        let due: SmallVec<[Waker; WAKE_AT_ONCE]> = waiters.take_due(value).take(most).collect();
        self.wake_at.store(waiters.lowest(), SeqCst);
        drop(waiters);
        due.into_iter().map(Waker::wake).count()
    }

    /// Resolves to true once the mark is at `target`, or to false once `give_up` says so. Whoever
    /// changes the answer of `give_up` must then call [`Self::interrupt`].
    pub fn reached<F: Fn() -> bool + Unpin>(&self, target: u64, give_up: F) -> Reached<'_, F> {
        Reached {
            mark: self,
            target,
            give_up,
            ticket: None,
        }
    }

    /// The blocking form of [`Self::reached`]; also false at the deadline.
    pub fn wait(&self, target: u64, deadline: Option<Instant>, give_up: impl Fn() -> bool) -> bool {
        self.get() >= target || block_on(self.reached(target, &give_up), deadline) == Some(true)
    }
}

pub(crate) struct Reached<'a, F> {
    mark: &'a Mark,
    target: u64,
    give_up: F,
    ticket: Option<Ticket>,
}

impl<F: Fn() -> bool + Unpin> Future for Reached<'_, F> {
    type Output = bool;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<bool> {
        let this = self.get_mut();
        if this.mark.get() >= this.target {
            return Poll::Ready(true);
        }
        let mut waiters = this.mark.waiters.lock();
        waiters.enter(&mut this.ticket, this.target, context.waker());
        this.mark.wake_at.store(waiters.lowest(), SeqCst);
        drop(waiters);
        // Asked in this order, a mark that was raised before the reason to give up arose still counts.
        let gave_up = (this.give_up)();
        let reached = this.mark.get() >= this.target;
        if reached || gave_up {
            Poll::Ready(reached)
        } else {
            Poll::Pending
        }
    }
}

impl<F> Drop for Reached<'_, F> {
    fn drop(&mut self) {
        if self.ticket.is_some() && self.mark.wake_at.load(SeqCst) <= self.target {
            let mut waiters = self.mark.waiters.lock();
            waiters.leave(self.ticket);
            self.mark.wake_at.store(waiters.lowest(), SeqCst);
        }
    }
}
