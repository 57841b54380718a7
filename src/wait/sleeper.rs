//! Sleeping for a while, in a way that another thread can end.

use std::time::Instant;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct Sleeper {
    lock: Mutex<()>,
    woken: Condvar,
}

impl Sleeper {
    /// Sleeps until the deadline, or until `is_over` holds. Whoever makes it hold must then call [`Self::wake_all`].
    pub fn sleep_until(&self, deadline: Option<Instant>, is_over: impl Fn() -> bool) {
        let mut guard = self.lock.lock();
        match deadline {
            Some(deadline) => _ = self.woken.wait_while_until(&mut guard, |_| !is_over(), deadline),
            None => self.woken.wait_while(&mut guard, |_| !is_over()),
        }
    }

    pub fn wake_all(&self) {
        // With the lock taken, no thread is between its check of `is_over` and its sleep.
        let _guard = self.lock.lock();
        self.woken.notify_all();
    }
}
