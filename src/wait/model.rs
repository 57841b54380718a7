//! A model check of the wait and wake protocol. Loom runs `mark.rs` itself through every interleaving of a few threads,
//! and every outcome that the memory model allows.

#[expect(
    clippy::duplicate_mod,
    reason = "this is the same source, built on loom's primitives"
)]
#[path = "mark.rs"]
mod mark;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use loom::thread;

use super::{Ticket, Waiters};
use mark::Mark;

mod sync {
    use std::cell::Cell;
    use std::sync::atomic::Ordering::{self, SeqCst};

    loom::thread_local! {
        static IS_WEAKENED: Cell<bool> = Cell::new(false);
    }

    /// Makes this thread's `SeqCst` writes act as `Release` writes.
    pub fn weaken_this_thread() {
        IS_WEAKENED.with(|is_weakened| is_weakened.set(true));
    }

    /// Loom takes a `SeqCst` access for acquire and release only, and models just the fences fully. Such a write is
    /// therefore followed by a fence here, as compilers for x86 do it. A weaker ordering in `mark.rs` gets none.
    fn fence_after_write(ordering: Ordering) {
        if ordering == SeqCst && !IS_WEAKENED.with(Cell::get) {
            loom::sync::atomic::fence(SeqCst);
        }
    }

    pub struct AtomicU64(loom::sync::atomic::AtomicU64);

    impl AtomicU64 {
        pub fn new(value: u64) -> Self {
            Self(loom::sync::atomic::AtomicU64::new(value))
        }

        pub fn load(&self, ordering: Ordering) -> u64 {
            // The fence after a write orders it only before those reads that are sequentially consistent too.
            assert_eq!(ordering, SeqCst, "the model covers only SeqCst loads");
            self.0.load(Ordering::Acquire)
        }

        pub fn store(&self, value: u64, ordering: Ordering) {
            self.0.store(value, Ordering::Release);
            fence_after_write(ordering);
        }

        pub fn fetch_max(&self, value: u64, ordering: Ordering) {
            self.0.fetch_max(value, Ordering::AcqRel);
            fence_after_write(ordering);
        }
    }

    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

/// Notes that it was woken. It is no loom type, so it orders nothing in the model.
#[derive(Default)]
struct WakeFlag(std::sync::atomic::AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Polls `wait` once while `others` run, and asserts that it is either ready, or woken by the time they have ended.
/// Returns the wait's result.
fn assert_not_left_asleep(wait: impl Future<Output = bool>, others: Vec<thread::JoinHandle<()>>) -> bool {
    let flag = Arc::new(WakeFlag::default());
    let waker = Waker::from(flag.clone());
    let (was_woken, first, second) = {
        let mut wait = pin!(wait);
        let first = wait.as_mut().poll(&mut Context::from_waker(&waker));
        others.into_iter().for_each(|other| other.join().unwrap());
        (flag.0.load(SeqCst), first, wait.poll(&mut Context::from_waker(&waker)))
    };
    match (first, second) {
        (Poll::Ready(result), _) => result,
        (Poll::Pending, Poll::Ready(result)) if was_woken => result,
        _ => panic!("a wake-up was lost"),
    }
}

fn spawn(mark: &Arc<Mark>, work: impl FnOnce(&Mark) + 'static) -> thread::JoinHandle<()> {
    let mark = mark.clone();
    thread::spawn(move || work(&mark))
}

/// One waiter races with one `set` and `notify`, as a put and the dispatcher do.
fn check_set_and_notify(prepare_raiser: fn(), prepare_waiter: fn()) {
    loom::model(move || {
        let mark = Arc::new(Mark::new(0));
        let raiser = spawn(&mark, move |mark| {
            prepare_raiser();
            mark.set(1);
            mark.notify(1);
        });
        prepare_waiter();
        assert!(assert_not_left_asleep(mark.reached(1, || false), vec![raiser]));
    });
}

#[test]
fn a_set_and_notify_wakes_its_waiter() {
    check_set_and_notify(|| (), || ());
}

#[test]
#[should_panic(expected = "a wake-up was lost")]
fn a_release_store_of_the_value_would_lose_a_wake_up() {
    check_set_and_notify(sync::weaken_this_thread, || ());
}

#[test]
#[should_panic(expected = "a wake-up was lost")]
fn a_release_store_of_the_target_would_lose_a_wake_up() {
    check_set_and_notify(|| (), sync::weaken_this_thread);
}

#[test]
fn racing_raises_wake_the_waiter_for_the_higher() {
    loom::model(|| {
        let mark = Arc::new(Mark::new(0));
        let raisers = vec![spawn(&mark, |mark| mark.raise(1)), spawn(&mark, |mark| mark.raise(2))];
        assert!(assert_not_left_asleep(mark.reached(2, || false), raisers));
        assert_eq!(mark.get(), 2);
    });
}

#[test]
fn a_waiter_that_leaves_hides_no_other_from_a_raise() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let mark = Arc::new(Mark::new(0));
        let leaver = spawn(&mark, |mark| {
            _ = pin!(mark.reached(1, || false)).poll(&mut Context::from_waker(Waker::noop()));
        });
        let raiser = spawn(&mark, |mark| mark.raise(2));
        assert!(assert_not_left_asleep(mark.reached(2, || false), vec![leaver, raiser]));
    });
}

#[test]
fn a_cancellation_wakes_its_waiter_and_an_earlier_raise_still_counts() {
    for raises_first in [false, true] {
        loom::model(move || {
            let mark = Arc::new(Mark::new(0));
            let is_cancelled = Arc::new(sync::AtomicU64::new(0));
            let flag = is_cancelled.clone();
            let canceller = spawn(&mark, move |mark| {
                if raises_first {
                    mark.raise(1);
                }
                flag.store(1, SeqCst);
                mark.interrupt();
            });
            let wait = mark.reached(1, || is_cancelled.load(SeqCst) == 1);
            assert_eq!(assert_not_left_asleep(wait, vec![canceller]), raises_first);
        });
    }
}
