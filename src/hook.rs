//! The embedder's place in dispatch.

use std::io;

use crate::format::record::Record;

/// Sees every record in log order, prepared and rolled-back ones too, after it has become readable.
///
/// Hooks run on a thread of their own, so a slow one delays neither puts nor gets; closing the
/// store waits for them. The first hook a store ever has starts at the beginning of the log.
/// Across a crash a record is seen at least once: use [`Record::log_offset`] to tell a repeat.
/// An error or a panic ends all writing until the store is reopened.
pub trait DispatchHook: Send + Sync + 'static {
    /// Handles one record.
    ///
    /// # Errors
    /// Whatever keeps the hook from doing so. The record is offered again after a reopen.
    fn dispatch(&self, record: &Record<'_>) -> io::Result<()>;

    /// Makes the hook's own work durable. Records seen before this returns may never be offered again.
    ///
    /// # Errors
    /// Whatever keeps the hook from doing so.
    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}
