//! The outcome of a background thread's latest attempt at work that it keeps retrying.

use parking_lot::Mutex;

use crate::error::Error;

#[derive(Default)]
pub(crate) struct LastError(Mutex<Option<Error>>);

/// How an attempt differs from the one before. Threads log the changes, and not every failed retry.
pub(crate) enum Change {
    BeganFailing(Error),
    Recovered,
    None,
}

impl LastError {
    pub fn get(&self) -> Option<Error> {
        self.0.lock().clone()
    }

    /// Records the latest attempt's error, or `None` for a success.
    pub fn record(&self, error: Option<Error>) -> Change {
        let previous = std::mem::replace(&mut *self.0.lock(), error.clone());
        match (previous, error) {
            (None, Some(error)) => Change::BeganFailing(error),
            (Some(_), None) => Change::Recovered,
            _ => Change::None,
        }
    }
}
