//! Threads whose panic is an error like any other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{Builder, JoinHandle};

use crate::error::{Error, Result};

/// Runs `work` on a new thread, and hands its error or its panic to `fail`.
pub(crate) fn spawn(
    thread: &'static str,
    work: impl FnOnce() -> Result<()> + Send + 'static,
    fail: impl FnOnce(Error) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let guarded = move || catching(thread, work).flatten().unwrap_or_else(fail);
    let spawned = Builder::new().name(thread.to_owned()).spawn(guarded);
    spawned.map_err(|error| Error::Background {
        thread,
        reason: error.to_string(),
    })
}

pub(crate) fn catching<T>(thread: &'static str, work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Error::Background {
            thread,
            reason: format!("it panicked: {}", message.unwrap_or("no message")),
        }
    })
}
