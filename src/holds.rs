//! Holds on the log: the claims that keep retention from deleting a part of it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const NO_HOLD: u64 = u64::MAX;

pub(crate) struct LogHolds {
    /// The embedder still needs the log from this offset on: see `Store::keep_from`.
    embedder: AtomicU64,
    /// The dispatch hooks have flushed their work on the log below this offset.
    hooks_flushed: AtomicU64,
    /// Without hooks, `hooks_flushed` is only carried from one checkpoint to the next, and holds nothing.
    has_hooks: bool,
}

impl LogHolds {
    pub fn new(embedder: Option<u64>, hooks_flushed: u64, has_hooks: bool) -> Self {
        Self {
            embedder: embedder.unwrap_or(NO_HOLD).into(),
            hooks_flushed: hooks_flushed.into(),
            has_hooks,
        }
    }

    /// The offset from which the embedder holds the log.
    pub fn of_embedder(&self) -> Option<u64> {
        Some(self.embedder.load(SeqCst)).filter(|&offset| offset != NO_HOLD)
    }

    pub fn set_of_embedder(&self, log_offset: Option<u64>) {
        self.embedder.store(log_offset.unwrap_or(NO_HOLD), SeqCst);
    }

    /// The offset from which the dispatch hooks hold the log.
    pub fn of_hooks(&self) -> Option<u64> {
        self.has_hooks.then(|| self.hooks_flushed())
    }

    pub fn hooks_flushed(&self) -> u64 {
        self.hooks_flushed.load(SeqCst)
    }

    pub fn set_hooks_flushed(&self, log_offset: u64) {
        self.hooks_flushed.store(log_offset, SeqCst);
    }
}
