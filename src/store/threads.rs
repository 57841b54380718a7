//! Starting a store's background threads, and stopping them in an order that loses nothing.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::append::Appender;
use crate::background;
use crate::commit_log::flush::{commit_real_time, flush_real_time, group_commit};
use crate::commit_log::{Allocator, warmer};
use crate::consumers;
use crate::disk::DirLock;
use crate::dispatch::{Checkpointer, Dispatcher, hooks};
use crate::error::Result;
use crate::marks::WritePath;
use crate::parts::Parts;
use crate::read::Reader;
use crate::recovery::{self, Writable};
use crate::retention::Cleaner;

pub(super) struct Threads {
    parts: Arc<Parts>,
    dispatcher: Arc<Dispatcher>,
    handles: Vec<JoinHandle<()>>,
    writer: Option<Writer>,
}

/// The workers that only a writable store has.
#[derive(Clone)]
pub(super) struct Writing {
    pub appender: Arc<Appender>,
    pub checkpointer: Arc<Checkpointer>,
    pub cleaner: Arc<Cleaner>,
}

struct Writer {
    writing: Writing,
    allocator: Arc<Mutex<Allocator>>,
    _lock: DirLock,
}

impl Threads {
    pub fn start(
        parts: &Arc<Parts>,
        dispatcher: &Arc<Dispatcher>,
        reader: &Arc<Reader>,
        writable: Option<Writable>,
    ) -> Result<Self> {
        let writer = writable.map(|Writable { lock, checkpointer, allocator }| {
            let checkpointer = Arc::new(checkpointer);
            let appender = Arc::new(Appender::new(parts.clone(), dispatcher.clone(), checkpointer.clone()));
            let cleaner = Arc::new(Cleaner::new(parts.clone(), appender.clone(), checkpointer.clone(), reader.clone()));
            let writing = Writing { appender, checkpointer, cleaner };
            Writer { writing, allocator: Arc::new(Mutex::new(allocator)), _lock: lock }
        });
        let mut threads = Self { parts: parts.clone(), dispatcher: dispatcher.clone(), handles: Vec::new(), writer };
        threads.spawn_all().inspect_err(|_| threads.join())?;
        Ok(threads)
    }

    pub fn writing(&self) -> Option<Writing> {
        self.writer.as_ref().map(|writer| writer.writing.clone())
    }

    fn spawn_all(&mut self) -> Result<()> {
        self.spawn_loop("timer", |parts| parts.timer.run())?;
        let Some(Writer { writing, allocator, .. }) = &self.writer else { return Ok(()) };
        let (Writing { appender, checkpointer, cleaner }, allocator) = (writing.clone(), allocator.clone());
        let (dispatcher, hook_owner) = (self.dispatcher.clone(), checkpointer.clone());
        let path = self.parts.marks.path;

        self.spawn("allocate", move |parts| allocator.lock().run(&parts.log))?;
        self.spawn("dispatch", move |_| dispatcher.run())?;
        self.spawn("checkpoint", move |_| checkpointer.run())?;
        self.spawn_loop("deferred-puts", move |_| appender.run_deferred())?;
        self.spawn_loop("offsets", consumers::keep_saving)?;
        if self.parts.config.clean_in_background {
            self.spawn_loop("clean", move |_| cleaner.run())?;
        }
        if warmer::is_needed(path, &self.parts.config) {
            self.spawn_loop("warm", |parts| warmer::run(&parts.log, &parts.config))?;
        }
        if matches!(path, WritePath::Sync | WritePath::Direct) {
            self.spawn_loop("GroupCommit", |parts| group_commit::run(&parts.log))?;
        }
        if path == WritePath::Pool {
            self.spawn_loop("CommitRealTime", |parts| commit_real_time::run(&parts.log, &parts.config))?;
        }
        if path != WritePath::Sync {
            self.spawn_loop("FlushRealTime", |parts| flush_real_time::run(&parts.log, &parts.config))?;
        }
        if !self.parts.config.hooks.0.is_empty() {
            self.spawn(hooks::THREAD, move |parts| hooks::run(parts, &hook_owner.hook_marks))?;
        }
        Ok(())
    }

    fn spawn_loop(&mut self, name: &'static str, work: impl FnOnce(&Parts) + Send + 'static) -> Result<()> {
        self.spawn(name, move |parts| {
            work(parts);
            Ok(())
        })
    }

    /// An error or a panic in `work` ends all writing, as a failed sync does.
    fn spawn(&mut self, name: &'static str, work: impl FnOnce(&Parts) -> Result<()> + Send + 'static) -> Result<()> {
        let (parts, marks) = (self.parts.clone(), self.parts.marks.clone());
        self.handles.push(background::spawn(name, move || work(&parts), move |error| drop(marks.fail(error)))?);
        Ok(())
    }

    fn join(&mut self) {
        self.parts.marks.stop();
        self.parts.queues.interrupt();
        self.parts.timer.stop();
        self.handles.drain(..).for_each(join);
        self.writer.iter().for_each(|writer| writer.writing.cleaner.await_idle());
    }

    pub fn stop(mut self) -> Result<()> {
        let parts = self.parts.clone();
        let drained = self.writer.as_ref().map_or(Ok(()), |Writer { writing: writer, .. }| {
            // The hooks finish first, while they can still put and get. What comes later waits for the next open.
            if let Some(hooks) = self.handles.pop_if(|last| last.thread().name() == Some(hooks::THREAD)) {
                let caught_up = writer
                    .appender
                    .await_deferred()
                    .and_then(|()| parts.log.commit())
                    .and_then(|()| self.dispatcher.catch_up());
                caught_up.unwrap_or_else(|error| log::warn!("closing before the hooks have seen everything: {error}"));
                writer.checkpointer.hook_marks.finish(&parts);
                join(hooks);
            }
            writer.appender.seal();
            parts.log.flush()?;
            parts.marks.dispatch_unconfirmed();
            self.dispatcher.work_to(parts.marks.written.get())
        });
        self.join();
        let result = drained.and_then(|()| {
            self.writer.as_ref().map_or(Ok(()), |writer| {
                recovery::close(&parts, &writer.writing.checkpointer, &mut writer.allocator.lock())
            })
        });
        // After a failure of the log, the offsets can still be saved, and nothing may be once the lock is gone.
        let result = result.and(if self.writer.is_some() { parts.metadata.close() } else { Ok(()) });
        self.dispatcher.release();
        parts.compacted.release();
        parts.log.release();
        parts.queues.files.release();
        parts.index.iter().for_each(|index| index.release());
        result
    }
}

fn join(handle: JoinHandle<()>) {
    // A hook that drops the last handle closes the store from the hooks' own thread.
    if handle.thread().id() != thread::current().id() {
        handle.join().expect("panics are caught inside the thread");
    }
}
