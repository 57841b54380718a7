//! The key index as queries see it: brought up to date on first use.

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
    /// The outcome of the replay, once the first query has run it.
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

    /// Returns the index. In a read-only store, the first call adds the keys that it lacks up to `log_end`.
    pub(super) fn get(&self, log_end: u64) -> Result<&Index> {
        let index = self.index.require()?;
        let replayed = self.replayed.get_or_init(|| self.replay_to(log_end));
        replayed.clone()?;
        Ok(index)
    }

    fn replay_to(&self, log_end: u64) -> Result<()> {
        let Some(mut builder) = self.replay.lock().take() else {
            return Ok(());
        };
        loop {
            let reached = builder.step(log_end)?;
            if reached >= log_end {
                return Ok(());
            }
        }
    }
}
