//! The thread that offers dispatched records to the embedder's hooks.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::commit_log::{Check, CommitLog, Cursor, Step};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::format::atomic_write::WriteHeader;
use crate::holds::LogHolds;
use crate::hook::DispatchHook;
use crate::wait::after;

pub(crate) struct HookRunner {
    hooks: Vec<Arc<dyn DispatchHook>>,
    log: Arc<CommitLog>,
    holds: Arc<LogHolds>,
    flush_interval: Duration,
    /// The thread ends at this log offset, which a close sets.
    finish_at: AtomicU64,
}

impl HookRunner {
    pub const THREAD: &str = "dispatch-hooks";

    /// `None` if the store has no hooks.
    pub fn new(config: &Config, log: Arc<CommitLog>, holds: Arc<LogHolds>) -> Option<Self> {
        let hooks = config.hooks.0.clone();
        if hooks.is_empty() {
            return None;
        }
        Some(Self {
            hooks,
            log,
            holds,
            flush_interval: config.checkpoint_interval,
            finish_at: u64::MAX.into(),
        })
    }

    /// Has the thread end once it has offered every record that is dispatched now.
    pub fn finish(&self) {
        let dispatched = self.log.positions().dispatched();
        self.finish_at.store(dispatched.get(), SeqCst);
        dispatched.interrupt();
    }

    pub fn run(&self) -> Result<()> {
        let files = self.log.files();
        let dispatched = self.log.positions().dispatched();
        let mut cursor = Cursor::at(self.holds.hooks_flushed());
        self.for_each_hook(|hook| hook.resume(cursor.position()))?;
        let mut flush_due = after(self.flush_interval);
        // After a crash the hooks go on from their last flush, which must not lie inside an atomic write.
        let mut write_end = 0;
        loop {
            let is_inside_write = cursor.position() < write_end.min(dispatched.get());
            if !is_inside_write && self.is_finished_at(cursor.position()) {
                return self.flush(cursor.position());
            }
            if !is_inside_write && flush_due.is_some_and(|due| Instant::now() >= due) {
                self.flush(cursor.position())?;
                flush_due = after(self.flush_interval);
            }
            match cursor.next(files, dispatched.get(), Check::Checksums)? {
                Step::Record(record) if record.is_internal() => {
                    write_end = WriteHeader::of(&record).map_or(0, |header| header.end);
                }
                Step::Record(record) => self.for_each_hook(|hook| hook.dispatch(&record))?,
                Step::Invalid(flaw) => return Err(files.damage(cursor.position(), flaw).into()),
                Step::End => {
                    let position = cursor.position();
                    dispatched.wait(position + 1, flush_due, || self.is_finished_at(position));
                }
            }
        }
    }

    fn is_finished_at(&self, position: u64) -> bool {
        position >= self.finish_at.load(SeqCst) || self.log.health().is_stopped()
    }

    /// Has the hooks make their work on the log below `position` durable, and releases their hold on that part.
    fn flush(&self, position: u64) -> Result<()> {
        if position > self.holds.hooks_flushed() {
            self.for_each_hook(|hook| hook.flush())?;
            self.holds.set_hooks_flushed(position);
        }
        Ok(())
    }

    fn for_each_hook(&self, call: impl Fn(&dyn DispatchHook) -> io::Result<()>) -> Result<()> {
        for hook in &self.hooks {
            call(&**hook).map_err(|error| Error::Background {
                thread: Self::THREAD,
                reason: error.to_string(),
            })?;
        }
        Ok(())
    }
}
