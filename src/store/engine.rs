//! One open of a store, and the slot that holds the current one. Only a replica's rewind ever replaces it.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

use super::threads::{Threads, Writing};
use crate::append::Appender;
use crate::config::Config;
use crate::dispatch::Dispatcher;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::parts::Parts;
use crate::progress::ProgressReporter;
use crate::read::Reader;
use crate::recovery::{self, Intent, Opened, RecoveryReport, Rewind, Writable};
use crate::replication::{Host, Site};

pub(super) struct Engine {
    pub parts: Arc<Parts>,
    pub reader: Arc<Reader>,
    dispatcher: Arc<Dispatcher>,
    /// Absent in a read-only store.
    pub writing: Option<Writing>,
    /// Taken by the first close, which leaves its result.
    threads: Mutex<Result<Threads, Result<()>>>,
}

impl Engine {
    pub fn open(config: &Config, layout: &Layout) -> Result<(Self, RecoveryReport)> {
        let lock = recovery::lock(config, layout)?;
        let (opened, writable) =
            recovery::open_writable(config, layout, lock, Intent::Write, &mut ProgressReporter::new(None))?;
        Self::start(opened, Some(writable))
    }

    pub fn start(opened: Opened, writable: Option<Writable>) -> Result<(Self, RecoveryReport)> {
        let Opened { parts, builder, report, index_replay, .. } = opened;
        let dispatcher = Arc::new(Dispatcher::new(parts.clone(), builder));
        let had_writer = report.shutdown == recovery::Shutdown::Running;
        let reader = Arc::new(Reader::new(parts.clone(), dispatcher.clone(), index_replay, had_writer));
        let threads = Threads::start(&parts, &dispatcher, &reader, writable)?;
        Ok((Self { parts, reader, dispatcher, writing: threads.writing(), threads: Mutex::new(Ok(threads)) }, report))
    }

    #[inline]
    pub fn writing(&self) -> Result<&Writing> {
        self.writing.as_ref().ok_or(Error::ReadOnly)
    }

    #[inline]
    pub fn appender(&self) -> Result<&Arc<Appender>> {
        Ok(&self.writing()?.appender)
    }

    pub fn site(&self) -> Result<Site> {
        let Writing { appender, checkpointer, .. } = self.writing()?.clone();
        Ok(Site { parts: self.parts.clone(), appender, checkpointer, dispatcher: self.dispatcher.clone() })
    }

    fn close(&self) -> Result<()> {
        let mut state = self.threads.lock();
        let result = match std::mem::replace(&mut *state, Err(Ok(()))) {
            Ok(threads) => threads.stop(),
            Err(earlier) => earlier,
        };
        *state = Err(result.clone());
        result
    }
}

pub(super) struct Slot {
    current: RwLock<Arc<Engine>>,
    /// The same, in a store that does not replicate, whose calls thus pay for no lock.
    fixed: Option<Arc<Engine>>,
    is_closed: AtomicBool,
    /// Why a rewind has left the store without an open.
    failure: OnceLock<Arc<Error>>,
}

impl Slot {
    pub fn new(engine: Engine) -> Self {
        let engine = Arc::new(engine);
        let fixed = engine.parts.config.replication.is_none().then(|| engine.clone());
        Self { current: engine.into(), fixed, is_closed: false.into(), failure: OnceLock::new() }
    }

    #[inline]
    pub fn engine(&self) -> Cow<'_, Arc<Engine>> {
        self.fixed.as_ref().map_or_else(|| Cow::Owned(self.current.read().clone()), Cow::Borrowed)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// An engine that is closed while the store is not is being replaced.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        match (error, self.failure.get()) {
            (Error::Closed, Some(cause)) => Error::Failed { cause: cause.clone() },
            (Error::Closed, None) if !self.is_closed() => Error::CatchingUp,
            (error, _) => error,
        }
    }

    /// No replica's thread may be running.
    pub fn close(&self) -> Result<()> {
        self.is_closed.store(true, SeqCst);
        self.engine()
            .close()
            .and(self.failure.get().map_or(Ok(()), |cause| Err(Error::Failed { cause: cause.clone() })))
    }
}

impl Host for Slot {
    fn site(&self) -> Site {
        self.engine().site().expect("only a writable store follows")
    }

    fn rewind(&self, rewind: Rewind) -> Result<()> {
        let old = self.engine();
        let (mut config, layout) = (old.parts.config.clone(), &old.parts.layout);
        config.keep_from = Some(old.parts.kept_from.load(SeqCst));
        let rewound = old.close().and_then(|()| recovery::rewind(&config, layout, rewind));
        match Engine::open(&config, layout) {
            Ok((engine, _)) => *self.current.write() = engine.into(),
            Err(error) => return Err(Error::Failed { cause: self.failure.get_or_init(|| error.into()).clone() }),
        }
        rewound
    }
}
