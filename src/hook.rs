//! The embedder's place in dispatch.

use std::io;
use std::ops::Range;

use crate::format::record::Record;

/// Where a [named hook](crate::Config::named_hook) starts when the store has no position for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HookStart {
    /// At the oldest record that the log has.
    Beginning,
    /// At the first record that is put after this open.
    End,
}

/// Sees every record in log order, prepared and rolled-back ones too, after it has become readable. Messages that have
/// been purged or deleted by then are left out.
///
/// Hooks run on a thread of their own, so a slow one delays neither puts nor gets, and a hook may
/// put or get. Closing the store waits until they have seen what was put before the close.
/// The first unnamed hook a store ever has starts at the beginning of the log. Across a crash a record is
/// seen at least once. An error or a panic ends all writing until the store is reopened.
/// A hook that holds a [`Store`](crate::Store) keeps it open, so that it must be [closed](crate::Store::close).
/// A hook must not change the store's role.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let dir = scratch.path();
/// use std::sync::mpsc::{Sender, channel};
/// use mqstore::{Config, DispatchHook, Message, Record, Store};
///
/// struct Topics(Sender<String>);
///
/// impl DispatchHook for Topics {
///     fn dispatch(&self, record: &Record<'_>) -> std::io::Result<()> {
///         self.0.send(record.topic().to_owned()).map_err(std::io::Error::other)
///     }
/// }
///
/// let (sender, topics) = channel();
/// let store = Store::open(dir, Config::default().hook(Topics(sender)))?;
/// store.put(&Message::new("orders", "paid"))?;
/// assert_eq!(topics.recv().unwrap(), "orders");
/// # store.close()?;
/// # Ok::<(), mqstore::Error>(())
/// ```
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

    /// Follows [`resume`](Self::resume) if the log in `log_range` has expired before the hook saw it, as it can while
    /// the store is open without the hook.
    ///
    /// # Errors
    /// Whatever keeps the hook from going on without those records. It is told again after a reopen.
    fn missed(&self, log_range: Range<u64>) -> io::Result<()> {
        let _ = log_range;
        Ok(())
    }

    /// Handles one record.
    ///
    /// # Errors
    /// Whatever keeps the hook from doing so. The record is offered again after a reopen.
    fn dispatch(&self, record: &Record<'_>) -> io::Result<()>;

    /// Makes the hook's own work durable. Records seen before this returns may never be offered again.
    /// It never comes between two messages of one [atomic write](crate::Store::write).
    ///
    /// # Errors
    /// Whatever keeps the hook from doing so.
    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}
