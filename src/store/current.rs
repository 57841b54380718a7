//! The engine that is behind a `Store` now. Only a replica that truncates or restarts its log ever replaces it.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

use super::engine::Engine;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::last_error::LastError;
use crate::recovery::{self, Rewind};
use crate::replication::{Reopen, ReplicationContext};

pub(super) struct CurrentEngine {
    replaceable: RwLock<Arc<Engine>>,
    /// The same engine, in a store that does not replicate and so never replaces it. Its calls thus take no lock.
    fixed: Option<Arc<Engine>>,
    is_closed: AtomicBool,
    /// Why the store could not be reopened after a rewind: a transient error, or else `Failed`.
    reopen_error: LastError,
    /// The log's end at each reopen, oldest first. This lock is taken before that of `replaceable`.
    cuts: Mutex<Vec<u64>>,
    /// The embedder's hold, which outlives each engine. This lock is taken before that of `cuts`.
    keep_from: Mutex<Option<u64>>,
    /// The embedder's reserve of room, which outlives each engine too.
    reserved_room: AtomicU64,
}

/// What one or more rewinds have left.
pub(super) struct Reopened {
    pub engine: Arc<Engine>,
    /// The log offset below which none of the rewinds has changed the log.
    pub lowest_cut: u64,
    /// How often the store has been reopened in all.
    pub count: usize,
}

impl CurrentEngine {
    pub fn new(engine: Engine) -> Self {
        let engine = Arc::new(engine);
        let fixed = engine.state().config().replication.is_none().then(|| engine.clone());
        Self {
            keep_from: Mutex::new(engine.state().config().keep_from),
            reserved_room: 0.into(),
            replaceable: RwLock::new(engine),
            fixed,
            is_closed: false.into(),
            reopen_error: LastError::default(),
            cuts: Mutex::default(),
        }
    }

    #[inline]
    pub fn get(&self) -> Cow<'_, Arc<Engine>> {
        match &self.fixed {
            Some(engine) => Cow::Borrowed(engine),
            None => Cow::Owned(self.replaceable.read().clone()),
        }
    }

    pub fn keep_from(&self, log_offset: Option<u64>) {
        let mut keep_from = self.keep_from.lock();
        *keep_from = log_offset;
        self.get().keep_from(log_offset);
    }

    pub fn reserve_room(&self, bytes: u64) {
        // This store comes first, so that a rewind either sees it or has replaced the engine by the next line.
        self.reserved_room.store(bytes, SeqCst);
        self.get().reserve_room(bytes);
    }

    pub fn reopen_count(&self) -> usize {
        self.cuts.lock().len()
    }

    /// What the reopens after the first `count` have left, if there were any.
    pub fn reopened_since(&self, count: usize) -> Option<Reopened> {
        if self.fixed.is_some() {
            return None;
        }
        let cuts = self.cuts.lock();
        let lowest_cut = cuts[count..].iter().copied().min()?;
        Some(Reopened {
            engine: self.replaceable.read().clone(),
            lowest_cut,
            count: cuts.len(),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Turns an engine's error into the store's. An engine that is closed while its store is not is being replaced.
    #[cold]
    pub fn translate(&self, error: Error) -> Error {
        match (error, self.reopen_error.get()) {
            (Error::Closed, Some(reopen_error)) => reopen_error,
            (Error::Closed, None) if !self.is_closed() => Error::CatchingUp,
            (error, _) => error,
        }
    }

    /// Closes the engine for good. The replica's thread, if there was one, must have ended.
    pub fn close(&self) -> Result<()> {
        self.is_closed.store(true, SeqCst);
        self.get().close()?;
        self.reopen_error.get().map_or(Ok(()), Err)
    }

    /// Why the engine is closed though the store is not, if a reopen has failed.
    pub fn reopen_error(&self) -> Option<Error> {
        self.reopen_error.get()
    }

    /// Replaces the engine, which must be closed, with a new one.
    fn reopen(&self) -> Result<()> {
        let old = self.get();
        let started = match Engine::open(&config_for_reopen(&old), old.state().layout()) {
            Ok(started) => started,
            Err(cause) => {
                let error = if cause.is_transient() {
                    cause
                } else {
                    Error::Failed { cause: Arc::new(cause) }
                };
                self.reopen_error.record(Some(error.clone()));
                return Err(error);
            }
        };
        let keep_from = self.keep_from.lock();
        started.engine.keep_from(*keep_from);
        let mut cuts = self.cuts.lock();
        cuts.push(started.engine.state().log().positions().written().get());
        let mut current = self.replaceable.write();
        started.engine.reserve_room(self.reserved_room.load(SeqCst));
        *current = Arc::new(started.engine);
        drop(current);
        self.reopen_error.record(None);
        Ok(())
    }
}

impl Reopen for CurrentEngine {
    fn context(&self) -> ReplicationContext {
        self.get().replication_context().expect("only a writable store follows")
    }

    fn rewind(&self, rewind: Rewind) -> Result<()> {
        let old = self.get();
        let config = config_for_reopen(&old);
        // The snapshots must not get changes that are about to be truncated.
        old.state().metadata().suspend_snapshots();
        let rewound = old
            .close()
            .and_then(|()| recovery::rewind(&config, old.state().layout(), rewind));
        // The store is reopened even if the rewind failed, so that it can serve reads and try again.
        self.reopen()?;
        rewound
    }

    fn retry_reopen(&self) -> Result<()> {
        match self.reopen_error.get() {
            Some(error) if error.is_transient() => self.reopen(),
            _ => Ok(()),
        }
    }
}

fn config_for_reopen(old: &Engine) -> Config {
    let mut config = Config::clone(old.state().config());
    // The embedder may move its hold at any moment, so the new engine keeps the whole log until it is the current one.
    config.keep_from = Some(0);
    config.retention = old.state().holds().retention();
    config
}
