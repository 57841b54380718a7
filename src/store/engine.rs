//! The engine: the components of one open of a store, each wired to the handles that it needs.

use std::sync::Arc;

use parking_lot::Mutex;

use super::threads::Threads;
use crate::admission::{Admission, AdmissionState};
use crate::append::{Acknowledger, Appender};
use crate::commit_log::Allocator;
use crate::compaction::Compactor;
use crate::config::Config;
use crate::consumers::Consumers;
use crate::disk::DirLock;
use crate::dispatch::{Checkpointer, Dispatcher, HookRunner};
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::metadata_log::MetadataLog;
use crate::progress::ProgressReporter;
use crate::read::Reader;
use crate::recovery::{self, Intent, Opened, RecoveryReport, Shutdown, StoreState, Writable};
use crate::replication::ReplicationContext;
use crate::retention::{Cleaner, Expiry, RetentionPolicy};
use crate::topics::TopicAdmin;
use crate::wait::Timer;

pub(super) struct Engine {
    state: StoreState,
    timer: Arc<Timer>,
    dispatcher: Arc<Dispatcher>,
    reader: Arc<Reader>,
    topics: TopicAdmin,
    consumers: Consumers,
    retention: Arc<RetentionPolicy>,
    /// Absent in a read-only store.
    writers: Option<Writers>,
    /// The close lock.
    lifecycle: Mutex<Lifecycle>,
}

/// The components that only a writable store has.
pub(super) struct Writers {
    pub admission: Arc<Admission>,
    pub appender: Arc<Appender>,
    pub checkpointer: Arc<Checkpointer>,
    pub metadata_log: Arc<MetadataLog>,
    pub cleaner: Arc<Cleaner>,
    pub hooks: Vec<Arc<HookRunner>>,
}

/// The descriptors that a writable store has until its close, and no longer.
struct WriteAccess {
    allocator: Arc<Mutex<Allocator>>,
    _dir_lock: DirLock,
}

enum Lifecycle {
    Running {
        threads: Threads,
        access: Option<WriteAccess>,
    },
    /// The result of the first close, which every later one repeats.
    Closed(Result<()>),
}

/// A running engine, and what its open found.
pub(super) struct Started {
    pub engine: Engine,
    pub report: RecoveryReport,
}

impl Engine {
    pub fn open(config: &Config, layout: &Layout) -> Result<Started> {
        let lock = recovery::lock(config, layout)?;
        let config = &Config {
            disk: config.disk.never_creating(layout.root()),
            ..config.clone()
        };
        let progress = &mut ProgressReporter::new(None);
        let (opened, writable) = recovery::open_writable(config, layout, lock, Intent::Write, progress)?;
        opened.state.holds().remember(config)?;
        Self::start(opened, Some(writable))
    }

    pub fn open_read_only(config: &Config, layout: &Layout) -> Result<Started> {
        Self::start(recovery::open_read_only(config, layout, Intent::ReadOnly)?, None)
    }

    fn start(opened: Opened, writable: Option<Writable>) -> Result<Started> {
        let Opened {
            state,
            builder,
            report,
            index_replay,
            ..
        } = opened;
        let (config, log, queue_view) = (state.config(), state.log(), state.queue_view());
        let timer = Arc::new(Timer::new());
        let dispatcher = Arc::new(Dispatcher::new(
            log.clone(),
            state.index().clone(),
            state.backlog().clone(),
            builder,
        ));
        let reader = Arc::new(Reader::new(
            config.clone(),
            log.clone(),
            queue_view.clone(),
            state.lazy_index(index_replay),
            dispatcher.clone(),
            timer.clone(),
            report.shutdown == Shutdown::Running,
        ));
        let compactor = Arc::new(Compactor::new(
            config.clone(),
            log.clone(),
            queue_view.clone(),
            state.compacted_topics().clone(),
            reader.clone(),
        ));
        let retention = Arc::new(RetentionPolicy::new(
            config.clone(),
            log.clone(),
            state.metadata().clone(),
            queue_view.clone(),
            state.holds().clone(),
            compactor,
        ));
        let mut engine = Self {
            topics: TopicAdmin::new(
                state.metadata().clone(),
                queue_view.clone(),
                state.compacted_topics().clone(),
                state.holds().clone(),
            ),
            consumers: Consumers::new(state.metadata().clone(), queue_view.clone(), reader.clone()),
            state,
            timer,
            dispatcher,
            reader,
            retention,
            writers: None,
            lifecycle: Mutex::new(Lifecycle::Closed(Ok(()))),
        };
        let mut access = None;
        if let Some(Writable {
            lock,
            checkpointer,
            allocator,
        }) = writable
        {
            access = Some(WriteAccess {
                allocator: Arc::new(Mutex::new(allocator)),
                _dir_lock: lock,
            });
            engine.writers = Some(engine.wire_writers(checkpointer));
        }
        let mut threads = Threads::new(engine.state.log().health().clone(), engine.state.config());
        if let Err(error) = engine.spawn_threads(&mut threads, access.as_ref()) {
            engine.stop_threads(threads);
            return Err(error);
        }
        engine.lifecycle = Mutex::new(Lifecycle::Running { threads, access });
        Ok(Started { engine, report })
    }

    fn wire_writers(&self, checkpointer: Checkpointer) -> Writers {
        let state = &self.state;
        let (config, log) = (state.config(), state.log());
        // A store that replicates takes no puts until it is told to lead.
        let initial = if config.replication.is_some() {
            AdmissionState::NotMaster
        } else {
            AdmissionState::Open
        };
        let admission = Arc::new(Admission::new(initial));
        let appender = Arc::new(Appender::new(
            config,
            log.clone(),
            state.queues().clone(),
            state.logged_state().clone(),
            admission.clone(),
            self.dispatcher.clone(),
            Acknowledger::new(config, log.clone(), admission.clone(), self.timer.clone()),
        ));
        let checkpointer = Arc::new(checkpointer);
        let metadata_log = Arc::new(MetadataLog::new(
            config,
            state.metadata().clone(),
            log.clone(),
            appender.clone(),
            checkpointer.clone(),
        ));
        let cleaner = Arc::new(Cleaner::new(
            log.clone(),
            self.retention.clone(),
            Expiry::new(log.clone(), state.queue_view().clone(), config.delete_interval),
            metadata_log.clone(),
            appender.clone(),
            checkpointer.clone(),
            self.reader.clone(),
        ));
        let mut hooks = Vec::new();
        for hold in state.holds().running_hooks() {
            let runner = HookRunner::new(config, log.clone(), state.removals().clone(), hold.clone());
            hooks.push(Arc::new(runner));
        }
        Writers {
            admission,
            appender,
            checkpointer,
            metadata_log,
            cleaner,
            hooks,
        }
    }

    fn spawn_threads(&self, threads: &mut Threads, access: Option<&WriteAccess>) -> Result<()> {
        let config = self.state.config();
        let log = self.state.log();
        threads.spawn_timer(&self.timer)?;
        let (Some(writers), Some(access)) = (&self.writers, access) else {
            return Ok(());
        };
        threads.spawn_allocator(&access.allocator, log, config)?;
        threads.spawn_dispatch(&self.dispatcher, &writers.checkpointer)?;
        threads.spawn_deferred_puts(&writers.appender)?;
        threads.spawn_offset_saver(&writers.metadata_log, config)?;
        if config.clean_in_background {
            threads.spawn_cleaner(&writers.cleaner, log)?;
        }
        threads.spawn_log_services(log, config)?;
        for hooks in &writers.hooks {
            threads.spawn_hooks(hooks)?;
        }
        Ok(())
    }

    #[inline]
    pub fn state(&self) -> &StoreState {
        &self.state
    }

    #[inline]
    pub fn reader(&self) -> &Arc<Reader> {
        &self.reader
    }

    pub fn topics(&self) -> &TopicAdmin {
        &self.topics
    }

    pub fn consumers(&self) -> &Consumers {
        &self.consumers
    }

    pub fn retention(&self) -> &RetentionPolicy {
        &self.retention
    }

    pub fn keep_from(&self, log_offset: Option<u64>) {
        self.state.holds().set_of_embedder(log_offset);
        if let Some(writers) = &self.writers {
            writers.cleaner.wake_if_released();
        }
    }

    pub fn reserve_room(&self, bytes: u64) {
        if self.writers.is_some() {
            self.state.log().room().reserve(bytes);
        }
    }

    /// Fails with `ReadOnly` in a read-only store.
    #[inline]
    pub fn writers(&self) -> Result<&Writers> {
        match &self.writers {
            Some(writers) => Ok(writers),
            None => Err(Error::ReadOnly),
        }
    }

    fn hook_runners(&self) -> impl Iterator<Item = &Arc<HookRunner>> {
        self.writers.iter().flat_map(|writers| &writers.hooks)
    }

    #[cfg(feature = "broker")]
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// The transient error that holds up the dispatcher or a hook, if there is one.
    pub fn dispatch_error(&self) -> Option<Error> {
        let hook_error = || self.hook_runners().find_map(|runner| runner.last_error());
        self.dispatcher.last_error().or_else(hook_error)
    }

    /// The runner of the hook called `name`, if that hook is running.
    pub fn named_hook(&self, name: &str) -> Option<&Arc<HookRunner>> {
        self.hook_runners().find(|runner| runner.name() == Some(name))
    }

    /// Whether the caller is one of this engine's hooks.
    pub fn is_called_by_hook(&self) -> bool {
        self.hook_runners().any(|runner| runner.is_current_thread())
    }

    pub fn check_writable(&self) -> Result<()> {
        self.writers().map(drop)
    }

    #[inline]
    pub fn appender(&self) -> Result<&Arc<Appender>> {
        Ok(&self.writers()?.appender)
    }

    pub fn metadata_log(&self) -> Result<&MetadataLog> {
        Ok(&self.writers()?.metadata_log)
    }

    pub fn replication_context(&self) -> Result<ReplicationContext> {
        let writers = self.writers()?;
        Ok(ReplicationContext::new(
            self.state.log().clone(),
            writers.admission.clone(),
            writers.appender.clone(),
            writers.checkpointer.clone(),
            self.dispatcher.clone(),
            writers.metadata_log.clone(),
        ))
    }

    /// Makes everything durable, stops the threads and releases the directory, in an order that loses nothing.
    pub fn close(&self) -> Result<()> {
        let mut lifecycle = self.lifecycle.lock();
        let result = match std::mem::replace(&mut *lifecycle, Lifecycle::Closed(Ok(()))) {
            Lifecycle::Closed(earlier_result) => earlier_result,
            Lifecycle::Running { threads, access } => {
                let result = self.shut_down(threads, access.as_ref());
                self.state.holds().file().close();
                self.dispatcher.release();
                self.state.release_files();
                drop(access);
                result
            }
        };
        *lifecycle = Lifecycle::Closed(result.clone());
        result
    }

    fn shut_down(&self, mut threads: Threads, access: Option<&WriteAccess>) -> Result<()> {
        let (Some(writers), Some(access)) = (&self.writers, access) else {
            self.stop_threads(threads);
            return Ok(());
        };
        self.finish_hooks(writers, &mut threads);
        let flushed = self.flush_and_dispatch(writers);
        self.stop_threads(threads);
        let closed =
            flushed.and_then(|()| recovery::close(&self.state, &writers.checkpointer, &mut access.allocator.lock()));
        // After a failure, the metadata is still saved if the log is durable as far as it reaches.
        let saved = self.state.close_metadata();
        closed?;
        saved
    }

    /// The hooks finish first, while they can still put and get. Later records are offered after the next open.
    fn finish_hooks(&self, writers: &Writers, threads: &mut Threads) {
        if writers.hooks.is_empty() {
            return;
        }
        let dispatch_everything = || {
            writers.appender.await_deferred()?;
            self.state.log().commit()?;
            self.dispatcher.catch_up()
        };
        if let Err(error) = dispatch_everything() {
            log::warn!("closing before the hooks have seen everything: {error}");
        }
        for hooks in &writers.hooks {
            hooks.finish();
        }
        threads.join_hooks();
    }

    /// Refuses further puts, and flushes and dispatches all that were placed.
    fn flush_and_dispatch(&self, writers: &Writers) -> Result<()> {
        let log = self.state.log();
        writers.appender.seal();
        log.flush()?;
        log.positions().release_unconfirmed_for_close();
        self.dispatcher.dispatch_to(log.positions().written().get())
    }

    fn stop_threads(&self, threads: Threads) {
        self.state.log().health().stop();
        self.state.queues().interrupt();
        self.timer.stop();
        threads.join_all();
        if let Some(writers) = &self.writers {
            // A caller's thread may be in the middle of a cleaning.
            writers.cleaner.await_idle();
        }
    }
}
