//! A mark: a number that only rises, and that threads and futures can wait for.

use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use super::sync::{AtomicU64, Mutex};
use super::{Ticket, Waiters};

/// A raise wakes its waiters in batches of this many, which fit on the stack.
const WAKE_BATCH: usize = 64;

/// Raising a mark costs one atomic operation, unless the new value meets a waiter's target.
///
/// No wake-up is lost. The raiser writes `value` and then reads `lowest_target`; a waiter writes `lowest_target` and
/// then reads `value`; and sequential consistency lets at most one of them miss the other's write.
/// `model.rs` checks this with loom.
#[repr(align(128))]
pub(crate) struct Mark {
    value: AtomicU64,
    /// The lowest target among `waiters`, or `u64::MAX` if there is none. It is written only under their lock.
    lowest_target: AtomicU64,
    waiters: Mutex<Waiters>,
}

impl Mark {
    pub fn new(value: u64) -> Self {
        Self {
            value: AtomicU64::new(value),
            lowest_target: AtomicU64::new(u64::MAX),
            waiters: Mutex::new(Waiters::default()),
        }
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.value.load(SeqCst)
    }

    /// Raises the mark to at least `value`, and wakes those who waited for that.
    pub fn raise(&self, value: u64) {
        self.value.fetch_max(value, SeqCst);
        self.notify(value);
    }

    /// The first half of a raise, for a caller whose own lock keeps the values rising.
    /// [`Self::notify`] must follow, best after that lock is released.
    #[inline]
    pub fn set(&self, value: u64) {
        self.value.store(value, SeqCst);
    }

    /// The second half of a raise: wakes those who waited for `value` or less.
    #[inline]
    pub fn notify(&self, value: u64) {
        if value >= self.lowest_target.load(SeqCst) {
            self.wake_all_due(value);
        }
    }

    /// Wakes every waiter, so that it checks again whether its wait is cancelled.
    pub fn interrupt(&self) {
        self.wake_due(u64::MAX, usize::MAX);
    }

    #[cold]
    fn wake_all_due(&self, value: u64) {
        while self.wake_due(value, WAKE_BATCH) == WAKE_BATCH {}
    }

    /// Wakes up to `max_count` of the waiters whose target is at most `value`, and returns how many that were.
    fn wake_due(&self, value: u64, max_count: usize) -> usize {
        let mut waiters = self.waiters.lock();
        let due: SmallVec<[Waker; WAKE_BATCH]> = waiters.take_due(value).take(max_count).collect();
        self.lowest_target.store(waiters.lowest(), SeqCst);
        // The first thing that a woken waiter does may be to take this lock.
        drop(waiters);
        let count = due.len();
        due.into_iter().for_each(Waker::wake);
        count
    }

    /// Resolves to true once the mark is at `target`, or to false once `is_cancelled` holds.
    /// Whoever makes `is_cancelled` hold must then call [`Self::interrupt`].
    pub fn reached<F: Fn() -> bool + Unpin>(&self, target: u64, is_cancelled: F) -> Reached<'_, F> {
        Reached {
            mark: self,
            target,
            is_cancelled,
            ticket: None,
        }
    }
}

pub(crate) struct Reached<'a, F> {
    mark: &'a Mark,
    target: u64,
    is_cancelled: F,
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
        this.mark.lowest_target.store(waiters.lowest(), SeqCst);
        drop(waiters);
        // The mark is read last, so that a raise which came before the cancellation still counts.
        let is_cancelled = (this.is_cancelled)();
        let is_reached = this.mark.get() >= this.target;
        if is_reached || is_cancelled {
            Poll::Ready(is_reached)
        } else {
            Poll::Pending
        }
    }
}

impl<F> Drop for Reached<'_, F> {
    fn drop(&mut self) {
        // A lowest target above ours shows that a raise has removed our entry already.
        let may_be_listed = self.ticket.is_some() && self.mark.lowest_target.load(SeqCst) <= self.target;
        if may_be_listed {
            let mut waiters = self.mark.waiters.lock();
            waiters.leave(self.ticket);
            self.mark.lowest_target.store(waiters.lowest(), SeqCst);
        }
    }
}
