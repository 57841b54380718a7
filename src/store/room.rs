//! The part of [`Store`] that deals with the log's room, for an embedder that must always be able to write.

use super::Store;
#[cfg(doc)]
use crate::{Error, Write};

/// How much more the log can take, from [`Store::room`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// How many more bytes the log could take if nothing were deleted, the [reserve](Store::reserve_room) included:
    /// the rest of the files that exist, and the whole files that the disk and its limits still allow.
    pub free: u64,
    /// The log's length plus `free`. With `retentionBytes`, it is at most that or two log files, whichever is more.
    pub capacity: u64,
}

impl Store {
    /// Checks, without putting anything, that the store is not refusing ordinary puts as a whole.
    ///
    /// # Errors
    /// The error that a put would get for the store's role, its replicas, a disk limit, the reserve or a failure.
    /// A put may still find that it does not fit into the log's last file.
    #[doc(hidden)]
    pub fn check_puts(&self) -> crate::Result<()> {
        self.with(|engine| engine.appender()?.check_puts())
    }

    /// Fails if ordinary puts of this many bytes would reach into the [reserve](Store::reserve_room). That counts as a
    /// refused put, so retention makes room for it.
    ///
    /// # Errors
    /// [`Error::DiskFull`].
    #[doc(hidden)]
    pub fn check_room(&self, bytes: u64) -> crate::Result<()> {
        let engine = self.0.engine.get();
        let log = engine.state().log();
        if log.room().reserved() == 0 {
            return Ok(());
        }
        let end = log.positions().written().get().saturating_add(bytes);
        log.room().check_put(log.files(), end)
    }

    /// How much more the log can take. This makes no system call. What a cleaning frees shows at once, and what other
    /// programs write or delete shows within a second. A read-only store has no free room.
    pub fn room(&self) -> Room {
        let engine = self.0.engine.get();
        let log = engine.state().log();
        let log_start = log.files().start();
        let log_end = log.positions().written().get();
        let free = log.room().reachable_end().saturating_sub(log_end);
        let mut capacity = log_end.saturating_sub(log_start).saturating_add(free);
        if let Some(retention_size) = engine.state().config().retention_size {
            capacity = capacity.min(retention_size.max(2 * log.files().file_len()));
        }
        Room { free, capacity }
    }

    /// Keeps the last `bytes` of [`Room::free`] for [privileged](Write::privileged) writes. From now on, any other put
    /// or write that would leave less fails with [`Error::DiskFull`]. 0, the default, lifts that.
    ///
    /// The reserve does not stop what a replica copies, or the store's own records. While there is one, `free` leaves
    /// out one log file's worth of the disk, for queues, index and metadata. The call is cheap, and is not saved.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::small())?;
    /// use mqstore::{Error, Message, Write};
    ///
    /// store.reserve_room(u64::MAX);
    /// assert!(matches!(store.put(&Message::new("orders", "paid")), Err(Error::DiskFull { .. })));
    /// store.write(Write::new().put(Message::new("timers", "due at noon")).privileged())?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reserve_room(&self, bytes: u64) {
        self.0.engine.reserve_room(bytes);
    }

    /// Where the last cleaning would have had the log start but for [`Store::keep_from`]. It allows for all else that
    /// keeps files, such as named holds and hooks, so moving `keep_from` to this offset frees the files below it.
    ///
    /// It is the start of a log file, and equals [`Status::log_start`](crate::Status::log_start) if `keep_from` held
    /// nothing back. This reads only memory.
    #[doc(hidden)]
    pub fn wanted_log_start(&self) -> u64 {
        let engine = self.0.engine.get();
        match engine.writers() {
            Ok(writers) => writers.cleaner.wanted_log_start(),
            Err(_) => engine.state().log().files().start(),
        }
    }
}
