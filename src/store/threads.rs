//! A store's background threads. `docs/architecture.md` has a table of them.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::ack_policy::FlushService;
use crate::append::{Appender, Lane};
use crate::background::{self, OnDemand};
use crate::commit_log::flush::{commit_real_time, flush_real_time, group_commit};
use crate::commit_log::{Allocator, CommitLog, warmer};
use crate::config::Config;
use crate::dispatch::{Checkpointer, Dispatcher, HookRunner};
use crate::error::Result;
use crate::health::Health;
use crate::metadata_log::MetadataLog;
use crate::retention::Cleaner;
use crate::wait::Timer;

pub(super) struct Threads {
    health: Arc<Health>,
    handles: Vec<JoinHandle<()>>,
    /// The hooks' threads are joined before the others.
    hooks: Vec<JoinHandle<()>>,
    /// Whether the threads that only futures need are started on demand.
    saves_threads: bool,
    on_demand: Vec<Arc<OnDemand>>,
}

impl Threads {
    pub fn new(health: Arc<Health>, config: &Config) -> Self {
        Self {
            health,
            handles: Vec::new(),
            hooks: Vec::new(),
            saves_threads: config.saves_threads,
            on_demand: Vec::new(),
        }
    }

    pub fn spawn_timer(&mut self, timer: &Arc<Timer>) -> Result<()> {
        let thread = timer.thread();
        let timer = timer.clone();
        self.spawn_for_futures("timer", thread, move || timer.run())
    }

    pub fn spawn_allocator(
        &mut self,
        allocator: &Arc<Mutex<Allocator>>,
        log: &Arc<CommitLog>,
        config: &Arc<Config>,
    ) -> Result<()> {
        let allocator = allocator.clone();
        let config = config.clone();
        let log = log.clone();
        self.spawn("allocate", move || allocator.lock().run(&log, &config))
    }

    pub fn spawn_dispatch(&mut self, dispatcher: &Arc<Dispatcher>, checkpointer: &Arc<Checkpointer>) -> Result<()> {
        let dispatcher = dispatcher.clone();
        self.spawn("dispatch", move || dispatcher.run())?;
        let checkpointer = checkpointer.clone();
        self.spawn("checkpoint", move || checkpointer.run())
    }

    pub fn spawn_deferred_puts(&mut self, appender: &Arc<Appender>) -> Result<()> {
        let work = |lane| {
            let appender = appender.clone();
            move || appender.run_deferred(lane)
        };
        let thread = appender.deferred_thread(Lane::Privileged);
        self.spawn_on_demand("privileged", thread, work(Lane::Privileged));
        let thread = appender.deferred_thread(Lane::Ordinary);
        self.spawn_for_futures("deferred-puts", thread, work(Lane::Ordinary))
    }

    pub fn spawn_offset_saver(&mut self, metadata_log: &Arc<MetadataLog>, config: &Config) -> Result<()> {
        let metadata_log = metadata_log.clone();
        let interval = config.offset_flush_interval;
        self.spawn_infallible("offsets", move || metadata_log.run(interval))
    }

    pub fn spawn_cleaner(&mut self, cleaner: &Arc<Cleaner>, log: &CommitLog) -> Result<()> {
        let cleaner = cleaner.clone();
        let opened_at = log.positions().written().get();
        self.spawn_infallible("clean", move || cleaner.run(opened_at))
    }

    /// Starts the warmer, and the flush services that the log's policy calls for.
    pub fn spawn_log_services(&mut self, log: &Arc<CommitLog>, config: &Arc<Config>) -> Result<()> {
        let mut spawn = |name, run: fn(&CommitLog, &Config)| {
            let log = log.clone();
            let config = config.clone();
            self.spawn_infallible(name, move || run(&log, &config))
        };
        if warmer::is_needed(log.policy(), config) {
            spawn("warm", warmer::run)?;
        }
        for service in log.policy().flush_services() {
            match service {
                FlushService::GroupCommit => spawn("GroupCommit", |log, _| group_commit::run(log))?,
                FlushService::CommitRealTime => spawn("CommitRealTime", commit_real_time::run)?,
                FlushService::FlushRealTime => spawn("FlushRealTime", flush_real_time::run)?,
            }
        }
        Ok(())
    }

    pub fn spawn_hooks(&mut self, hooks: &Arc<HookRunner>) -> Result<()> {
        let hooks = hooks.clone();
        let handle = start(&self.health, HookRunner::THREAD, move || hooks.run())?;
        self.hooks.push(handle);
        Ok(())
    }

    /// Waits for the hooks' threads, which must have been told to finish.
    pub fn join_hooks(&mut self) {
        self.hooks.drain(..).for_each(join);
    }

    /// Waits for every thread. The store must have been stopped.
    pub fn join_all(mut self) {
        self.join_hooks();
        self.handles
            .extend(self.on_demand.iter().filter_map(|thread| thread.disarm()));
        self.handles.into_iter().for_each(join);
    }

    /// Starts a thread that only futures need, or has `thread` start it on demand if threads are to be saved.
    fn spawn_for_futures(
        &mut self,
        name: &'static str,
        thread: &Arc<OnDemand>,
        work: impl FnOnce() + Clone + Send + 'static,
    ) -> Result<()> {
        if !self.saves_threads {
            return self.spawn_infallible(name, work);
        }
        self.spawn_on_demand(name, thread, work);
        Ok(())
    }

    fn spawn_on_demand(
        &mut self,
        name: &'static str,
        thread: &Arc<OnDemand>,
        work: impl FnOnce() + Clone + Send + 'static,
    ) {
        let health = self.health.clone();
        let work = move || {
            work();
            Ok(())
        };
        thread.arm(move || start(&health, name, work.clone()));
        self.on_demand.push(thread.clone());
    }

    fn spawn_infallible(&mut self, name: &'static str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        self.spawn(name, move || {
            work();
            Ok(())
        })
    }

    fn spawn(&mut self, name: &'static str, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let handle = start(&self.health, name, work)?;
        self.handles.push(handle);
        Ok(())
    }
}

/// Runs `work` on a new thread. An error or a panic there ends all writing, as a failed sync does.
fn start(
    health: &Arc<Health>,
    name: &'static str,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let health = health.clone();
    background::spawn(name, work, move |error| drop(health.fail(error)))
}

fn join(handle: JoinHandle<()>) {
    // A hook that drops the last `Store` closes it from the hooks' own thread, which cannot wait for itself.
    if handle.thread().id() != thread::current().id() {
        handle.join().expect("panics are caught inside the thread");
    }
}
