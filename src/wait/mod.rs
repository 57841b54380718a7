//! Waiting, for threads and futures alike: both leave a `Waker` with the thing they wait for.

mod mark;
mod sleeper;
mod spinner;
mod timer;
mod waiters;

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

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn thread_waker() -> Waker {
    thread_local! {
        static WAKER: Waker = new_waker();
    }
    fn new_waker() -> Waker {
        Waker::from(Arc::new(Unpark(thread::current())))
    }
    WAKER.try_with(Waker::clone).unwrap_or_else(|_| new_waker())
}

/// The moment `period` from now; `None`, which means never, if that cannot be told.
pub(crate) fn after(period: Duration) -> Option<Instant> {
    Instant::now().checked_add(period)
}

/// Parks this thread until `future` is ready or the deadline has passed.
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
