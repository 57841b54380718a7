//! The index as queries see it.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::dispatch::Builder;
use crate::error::Result;
use crate::index::{Index, IndexHandle};

/// A read-only store brings its index up to date only when it is first asked for a key, so that other reads start fast.
pub(crate) struct LazyIndex {
    index: IndexHandle,
    /// The builder that adds the keys which the index lacks. A writable store has none.
    replay: Mutex<Option<Builder>>,
    replayed: OnceLock<Result<()>>,
}

impl LazyIndex {
    pub fn new(index: IndexHandle, replay: Option<Builder>) -> Self {
        Self {
            index,
            replay: Mutex::new(replay),
            replayed: OnceLock::new(),
        }
    }

    /// The index, with the keys of the log up to `log_end`.
    pub(super) fn get(&self, log_end: u64) -> Result<&Index> {
        let index = self.index.require()?;
        self.replayed.get_or_init(|| self.replay_to(log_end)).clone()?;
        Ok(index)
    }

    fn replay_to(&self, log_end: u64) -> Result<()> {
        let Some(mut builder) = self.replay.lock().take() else {
            return Ok(());
        };
        while builder.step(log_end)? < log_end {}
        Ok(())
    }
}
