//! The embedder's place in dispatch.

use std::io;

use crate::format::record::Record;

/// Sees every record in log order, prepared and rolled-back ones too, after it has become readable.
///
/// Hooks run on a thread of their own, so a slow one delays neither puts nor gets, and a hook may
/// put or get. Closing the store waits until they have seen what was put before the close.
/// The first hook a store ever has starts at the beginning of the log. Across a crash a record is
/// seen at least once. An error or a panic ends all writing until the store is reopened.
pub trait DispatchHook: Send + Sync + 'static {
    /// Comes once after each open, with the log offset from which records will be offered.
    ///
    /// Forget anything known of records from there on. After a crash they are offered again, but
    /// a power cut may have taken some, and their offsets then go to other messages.
    ///
    /// # Errors
    /// Whatever keeps the hook from doing so.
    fn resume(&self, log_offset: u64) -> io::Result<()> {
        let _ = log_offset;
        Ok(())
    }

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
