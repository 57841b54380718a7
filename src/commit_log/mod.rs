//! The CommitLog: one chain of preallocated files that every topic appends to.

mod allocator;
mod cursor;
mod files;
pub(crate) mod flush;
mod limits;
mod page_cache;
mod pool_buffer;
mod reach;
mod readers;
mod room;
mod store_clock;
mod times;
mod truncation;
mod view;
pub(crate) mod warmer;
mod writable_files;
mod writer;
mod writes;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub(crate) use allocator::Allocator;
pub(crate) use cursor::{Check, Cursor, Step};
pub(crate) use files::LogFiles;
pub(crate) use limits::{Limits, percent_used};
pub(crate) use readers::{LogReader, QueueRead, Readers};
pub(crate) use truncation::Truncation;
pub(crate) use view::View;
pub(crate) use writer::{LogWriter, NeedsRoom};
pub(crate) use writes::WriteState;

use crate::ack_policy::AckPolicy;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::health::Health;
use crate::metrics::Meters;
use crate::positions::{Positions, StartPositions};
use flush::Flusher;
use room::LogRoom;
use writable_files::WritableFiles;

pub(crate) struct CommitLog {
    files: Arc<LogFiles>,
    policy: AckPolicy,
    health: Arc<Health>,
    positions: Positions,
    /// The append lock. Nothing slow happens under it.
    writer: Mutex<LogWriter>,
    writable_files: WritableFiles,
    room: LogRoom,
    /// How many deletions have left room for a file. This lock is held while puts are told whether the disk is full,
    /// so that what the allocator found before a deletion cannot overwrite the news of that deletion.
    freeing_deletions: Mutex<u64>,
    readers: Readers,
    /// Puts wait while more of the log than this is not flushed, since such pages cannot be dropped.
    max_unflushed_len: u64,
    flusher: Flusher,
    meters: Meters,
}

impl CommitLog {
    /// A log that goes on at `start.log_end`, after a record that was stored at `last_store_time`.
    pub fn new(
        config: &Config,
        files: Arc<LogFiles>,
        policy: AckPolicy,
        start: StartPositions,
        last_store_time: i64,
    ) -> Result<Self> {
        let health = Arc::new(Health::default());
        Ok(Self {
            files,
            policy,
            positions: Positions::new(&health, policy, start),
            writer: Mutex::new(LogWriter::new(config, policy, start.log_end, last_store_time)?),
            writable_files: WritableFiles::new(&health),
            room: LogRoom::new(Limits::from_config(config)),
            freeing_deletions: Mutex::new(0),
            readers: Readers::new(start.log_end),
            max_unflushed_len: config.capped_cache_len().unwrap_or(u64::MAX),
            flusher: Flusher::new(config, policy, &health, start.log_end)?,
            meters: Meters::new(config),
            health,
        })
    }

    #[inline]
    pub fn files(&self) -> &Arc<LogFiles> {
        &self.files
    }

    #[inline]
    pub fn policy(&self) -> AckPolicy {
        self.policy
    }

    /// The health of the whole store, which every component that has the log shares.
    #[inline]
    pub fn health(&self) -> &Arc<Health> {
        &self.health
    }

    #[inline]
    pub fn positions(&self) -> &Positions {
        &self.positions
    }

    #[inline]
    pub fn meters(&self) -> &Meters {
        &self.meters
    }

    /// Whether any record has been appended since the store was opened.
    pub fn has_grown_since_open(&self) -> bool {
        self.positions.written().get() > self.flusher.recovered_end()
    }

    /// Takes the append lock.
    #[inline]
    pub fn lock_writer(&self) -> MutexGuard<'_, LogWriter> {
        self.writer.lock()
    }

    /// Moves the written position to the writer's, and releases the append lock before it wakes any waiter.
    /// `appended` is how many bytes of records were appended under this lock.
    #[inline]
    pub fn publish_written(&self, writer: MutexGuard<'_, LogWriter>, appended: usize) {
        let end = writer.position();
        let pooled = writer.pooled_len();
        self.positions.written().set(end);
        drop(writer);
        self.positions.written().notify(end);
        if self.flusher.is_worth_committing(pooled, appended) {
            self.request_commit(end);
        }
    }

    /// Whether a disk limit is exceeded already, so that even the prepared files take no puts.
    #[inline]
    pub fn is_over_disk_limit(&self) -> bool {
        self.writable_files.is_over_limit()
    }

    /// Why the next log file cannot be prepared, while the disk is full or at a limit.
    pub fn disk_full_error(&self) -> Option<Error> {
        self.allocation_error().filter(Error::is_disk_full)
    }

    /// Why the next log file cannot be prepared: a full disk, a disk limit or a lack of resources.
    pub fn allocation_error(&self) -> Option<Error> {
        self.writable_files.allocation_error()
    }

    #[inline]
    pub fn room(&self) -> &LogRoom {
        &self.room
    }

    #[inline]
    pub fn readers(&self) -> &Readers {
        &self.readers
    }

    /// Whether the log must be flushed before it grows, to stay under `maxLogCacheBytes`.
    #[inline]
    pub fn has_too_much_unflushed(&self) -> bool {
        let flushed = self.positions.flushed().get();
        self.positions.written().get() > flushed.saturating_add(self.max_unflushed_len)
    }

    /// Flushes until [`Self::has_too_much_unflushed`] is false by a margin.
    pub fn flush_excess(&self) -> Result<()> {
        let written = self.positions.written().get();
        self.ensure_flushed(written.saturating_sub(self.max_unflushed_len / 2))
    }

    /// Why ordinary puts are refused, while the reserve refuses them.
    pub fn reserve_error(&self) -> Option<Error> {
        let is_refusing = self.room.is_refusing(self.positions.written().get());
        is_refusing.then(|| self.room.refusal(&self.files))
    }

    /// Publishes the room that a deletion has freed. Puts that need a file then wait for it, and no longer fail.
    pub fn notice_freed_room(&self) {
        let has_room_for_file = self.room.measure(&self.files);
        if has_room_for_file {
            let mut deletions = self.freeing_deletions.lock();
            *deletions += 1;
            self.writable_files.set_over_limit(false);
            allocator::publish_allocation_error(self, None);
        }
    }

    /// Waits until log files are prepared up to the log offset `end`.
    pub fn wait_for_files(&self, end: u64) -> Result<()> {
        self.writable_files.wait_for(self, end)
    }

    /// Closes the writable files below the log offset `start`, which have expired.
    pub fn release_writable_below(&self, start: u64) {
        self.writable_files.release_below(start);
    }

    /// Closes every file that no reader keeps open.
    pub fn release(&self) {
        self.writable_files.release();
        self.files.release();
    }
}
