//! Waiting, for threads and futures alike: both leave a `Waker` with the thing that they wait for.
//!
//! A waker may run under one of the store's locks, so it must not call the store.

mod mark;
#[cfg(test)]
mod model;
mod sleeper;
mod spinner;
mod timer;
mod waiters;

/// The primitives of [`Mark`], for which the model check puts in loom's.
mod sync {
    pub(super) use std::sync::atomic::AtomicU64;

    pub(super) use parking_lot::Mutex;
}

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub(crate) use mark::Mark;
pub(crate) use sleeper::Sleeper;
pub(crate) use spinner::Spinner;
pub(crate) use timer::Timer;
pub(crate) use waiters::{Ticket, Waiters};

impl Mark {
    /// Blocks until the mark is at `target`, and returns true. Returns false at the deadline, or once `is_cancelled`
    /// holds, as for [`Mark::reached`].
    pub fn wait(&self, target: u64, deadline: Option<Instant>, is_cancelled: impl Fn() -> bool) -> bool {
        self.get() >= target || block_on(self.reached(target, &is_cancelled), deadline) == Some(true)
    }
}

/// The deadline that lies `period` from now. It is `None`, which means never, if `period` is too long for the clock.
pub(crate) fn after(period: Duration) -> Option<Instant> {
    Instant::now().checked_add(period)
}

/// Parks this thread until `future` is ready. Returns `None` if the deadline passes first.
pub(crate) fn block_on<F: Future>(future: F, deadline: Option<Instant>) -> Option<F::Output> {
    let waker = thread_waker();
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline {
            Some(deadline) => thread::park_timeout(deadline.checked_duration_since(Instant::now())?),
            None => thread::park(),
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A waker that unparks this thread. It is made once for each thread, so that a wait allocates nothing.
fn thread_waker() -> Waker {
    thread_local! {
        static WAKER: Waker = new_waker();
    }
    fn new_waker() -> Waker {
        Waker::from(Arc::new(Unpark(thread::current())))
    }
    // The thread-local is gone if a store is closed by the destructor of another one.
    WAKER.try_with(Waker::clone).unwrap_or_else(|_| new_waker())
}
