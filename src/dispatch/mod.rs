//! Dispatch: building queue and index entries from the log, and making them durable.

mod builder;
mod checkpointer;
pub(crate) mod hooks;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use builder::{Builder, Replay};
pub(crate) use checkpointer::{Checkpointer, Depth};

use crate::error::Result;
use crate::marks::WritePath;
use crate::parts::Parts;
use crate::wait::{Mark, after};

/// Puts wait when the dispatcher is further behind than this, which also bounds a get's wait.
pub(crate) const MAX_LAG: u64 = 16 << 20;
/// While nobody waits for a message, the thread works in rounds this far apart, and no put has to wake it.
const NAP: Duration = Duration::from_millis(1);
const INDEX_SPILL_LEN: u64 = 512 << 10;

pub(crate) struct Dispatcher {
    parts: Arc<Parts>,
    /// Any thread that needs the dispatched mark further on may take this and do the work itself.
    builder: Mutex<Builder>,
    readers_waiting: AtomicUsize,
    /// Raised to end the thread's nap.
    hurry: Mark,
}

/// While one of these exists, each put is dispatched at once.
pub(crate) struct Urgency<'a>(&'a Dispatcher);

impl Drop for Urgency<'_> {
    fn drop(&mut self) {
        self.0.readers_waiting.fetch_sub(1, SeqCst);
    }
}

impl Dispatcher {
    pub fn new(parts: Arc<Parts>, builder: Builder) -> Self {
        Self { parts, builder: Mutex::new(builder), readers_waiting: 0.into(), hurry: Mark::new(0) }
    }

    pub fn run(&self) -> Result<()> {
        let marks = &self.parts.marks;
        while !marks.is_stopped() {
            let from = marks.dispatched.get();
            if !marks.visible().wait(from + 1, None, || marks.is_stopped()) {
                continue;
            }
            let hurried = self.hurry.get();
            let target = marks.visible().get();
            while marks.dispatched.get() < target {
                self.step(target)?;
                self.spill_index();
            }
            let is_idle = marks.visible().get() - target < MAX_LAG / 16;
            if is_idle && self.readers_waiting.load(SeqCst) == 0 {
                self.hurry.wait(hurried + 1, after(NAP), || false);
            }
        }
        Ok(())
    }

    fn step(&self, target: u64) -> Result<()> {
        let mut builder = self.builder.lock();
        let (from, records) = (builder.position(), builder.records());
        let position = builder.step(&self.parts, target)?;
        if builder.records() > records {
            self.parts.fit_backlog_cap(builder.records() - records, position - from);
        }
        self.parts.marks.dispatched.set(position);
        drop(builder);
        self.parts.marks.dispatched.notify(position);
        Ok(())
    }

    fn spill_index(&self) {
        let marks = &self.parts.marks;
        if let Ok(index) = &self.parts.index
            && index.backlog() >= INDEX_SPILL_LEN
            && !marks.is_halted()
            && let Err(error) = index.try_spill()
        {
            // On a full disk the entries stay in memory, and count towards the backlog.
            marks.fail_unless_disk_full(error);
        }
    }

    /// Dispatches on this thread up to `target`, which must be visible.
    pub fn work_to(&self, target: u64) -> Result<()> {
        while self.parts.marks.dispatched.get() < target {
            self.step(self.parts.marks.visible().get())?;
        }
        Ok(())
    }

    #[inline]
    pub fn is_caught_up(&self) -> bool {
        self.parts.marks.dispatched.get() >= self.parts.marks.acknowledged().get()
    }

    /// Makes every acknowledged message readable. After a failure it makes as many as it can.
    pub fn catch_up(&self) -> Result<()> {
        let marks = &self.parts.marks;
        let target = marks.acknowledged().get();
        if marks.dispatched.get() >= target {
            return Ok(());
        }
        if marks.visible().get() < target
            && let Err(error) = self.parts.log.commit()
        {
            log::debug!("reading without the records in the pool: {error}");
        }
        self.work_to(target.min(marks.visible().get()))
            .or_else(|error| if marks.is_halted() { Ok(()) } else { Err(error) })
    }

    /// Like [`Self::catch_up`], but leaves the work to the background threads.
    pub async fn caught_up(&self) {
        let marks = &self.parts.marks;
        let target = marks.acknowledged().get();
        if marks.dispatched.get() >= target {
            return;
        }
        if marks.path == WritePath::Pool {
            marks.commit_wanted.raise(target);
        }
        let _urgency = self.urge();
        let reached = marks.dispatched.reached(target, || marks.is_log_halted());
        // Only a pool that a full disk keeps from being committed takes this long.
        self.parts.timer.until(after(self.parts.config.sync_flush_timeout), reached).await;
    }

    pub fn release(&self) {
        self.builder.lock().release();
    }

    pub fn urge(&self) -> Urgency<'_> {
        if self.readers_waiting.fetch_add(1, SeqCst) == 0 {
            self.hurry.raise(self.hurry.get() + 1);
        }
        Urgency(self)
    }
}
