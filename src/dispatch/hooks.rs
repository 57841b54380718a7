//! The thread that feeds the embedder's hooks.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use crate::commit_log::{Check, Cursor, Step};
use crate::error::{Error, Result};
use crate::parts::Parts;
use crate::wait::after;

pub(crate) const THREAD: &str = "dispatch-hooks";

/// How far the hooks have come, and are to go.
pub(crate) struct HookMarks {
    /// They have flushed what they saw up to here.
    durable: AtomicU64,
    finish_at: AtomicU64,
}

impl HookMarks {
    pub fn new(durable: u64) -> Self {
        Self { durable: durable.into(), finish_at: u64::MAX.into() }
    }

    pub fn durable(&self) -> u64 {
        self.durable.load(SeqCst)
    }

    /// Has the thread end once it has offered all that is dispatched now.
    pub fn finish(&self, parts: &Parts) {
        self.finish_at.store(parts.marks.dispatched.get(), SeqCst);
        parts.marks.dispatched.interrupt();
    }
}

pub(crate) fn run(parts: &Parts, hook_marks: &HookMarks) -> Result<()> {
    let (marks, files, hooks) = (&parts.marks, &parts.log.files, &parts.config.hooks.0);
    let failed = |error: std::io::Error| Error::Background { thread: THREAD, reason: error.to_string() };
    let mut cursor = Cursor::at(hook_marks.durable.load(SeqCst));
    hooks.iter().try_for_each(|hook| hook.resume(cursor.position())).map_err(failed)?;
    let mut flush_due = after(parts.config.checkpoint_interval);
    loop {
        let is_done = |position| position >= hook_marks.finish_at.load(SeqCst) || marks.is_stopped();
        let position = cursor.position();
        let done = is_done(position);
        if done || flush_due.is_some_and(|due| Instant::now() >= due) {
            if position > hook_marks.durable.load(SeqCst) {
                hooks.iter().try_for_each(|hook| hook.flush()).map_err(failed)?;
                hook_marks.durable.store(position, SeqCst);
            }
            flush_due = after(parts.config.checkpoint_interval);
        }
        if done {
            return Ok(());
        }
        match cursor.next(files, marks.dispatched.get(), Check::Checksums)? {
            Step::Record(record) if record.is_own() => {}
            Step::Record(record) => hooks.iter().try_for_each(|hook| hook.dispatch(&record)).map_err(failed)?,
            Step::Invalid(flaw) => return Err(files.damage(cursor.position(), flaw).into()),
            Step::End => _ = marks.dispatched.wait(cursor.position() + 1, flush_due, || is_done(cursor.position())),
        }
    }
}
