//! The thread that feeds the embedder's hooks.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use crate::commit_log::{Check, Cursor, Step};
use crate::error::{Error, Result};
use crate::parts::Parts;
use crate::wait::after;

pub(crate) const THREAD: &str = "dispatch-hooks";

/// Offers each dispatched record from `durable` on, and moves `durable` whenever the hooks have
/// flushed. When the store stops, it first finishes with what is dispatched.
pub(crate) fn run(parts: &Parts, durable: &AtomicU64) -> Result<()> {
    let (marks, files, hooks) = (&parts.marks, &parts.log.files, &parts.config.hooks.0);
    let failed = |error: std::io::Error| Error::Background { thread: THREAD, reason: error.to_string() };
    let mut cursor = Cursor::at(durable.load(SeqCst));
    let mut flush_due = after(parts.config.checkpoint_interval);
    loop {
        let stopping = marks.is_stopped();
        let at_end = match cursor.next(files, marks.dispatched.get(), Check::Checksums)? {
            Step::Record(record) if record.is_placeholder() => false,
            Step::Record(record) => {
                hooks.iter().try_for_each(|hook| hook.dispatch(&record)).map(|()| false).map_err(failed)?
            }
            Step::Invalid(flaw) => return Err(files.damage(cursor.position(), flaw).into()),
            Step::End => true,
        };
        if at_end && stopping || flush_due.is_some_and(|due| Instant::now() >= due) {
            if cursor.position() > durable.load(SeqCst) {
                hooks.iter().try_for_each(|hook| hook.flush()).map_err(failed)?;
                durable.store(cursor.position(), SeqCst);
            }
            flush_due = after(parts.config.checkpoint_interval);
        }
        match (at_end, stopping) {
            (true, true) => return Ok(()),
            (true, false) => drop(marks.dispatched.wait(cursor.position() + 1, flush_due, || marks.is_stopped())),
            (false, _) => {}
        }
    }
}
