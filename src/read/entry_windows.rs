//! Read-ahead of queue entries, which spares a sequential reader most of its system calls.

use std::ops::Range;

use parking_lot::Mutex;

use crate::consume_queue::{Queue, QueueFiles};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, RawEntry};

/// All queues share this many windows, so that the windows' memory is bounded.
const WINDOW_COUNT: usize = 32;
const ENTRIES_PER_WINDOW: u64 = 1024;

#[derive(Default)]
pub(super) struct EntryWindows([Mutex<Window>; WINDOW_COUNT]);

/// A copy of some consecutive entries of the queue that has used this window last.
#[derive(Default)]
struct Window {
    owner: QueueVersion,
    /// The queue offsets that the last read asked for.
    last_read: Range<u64>,
    /// The queue offset of the first of `entries`.
    first_offset: u64,
    entries: Vec<RawEntry>,
}

/// Identifies a queue and the state of its entries. A copy of entries is valid for as long as this stays the same.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct QueueVersion {
    serial: u64,
    revision: u64,
}

impl EntryWindows {
    /// Reads entries from the start of `queue_offsets` on into `out`, and returns how many, as [`Queue::read`] does.
    /// It reads ahead no further than the end of `queue_offsets`.
    /// With `cached_only`, it returns 0 rather than wait for the disk.
    #[inline]
    pub fn read(
        &self,
        queue: &Queue,
        files: &QueueFiles,
        queue_offsets: Range<u64>,
        cached_only: bool,
        out: &mut [RawEntry],
    ) -> Result<usize> {
        let from = queue_offsets.start;
        let wanted_count = out.len() as u64;
        let version = QueueVersion {
            serial: queue.serial(),
            revision: queue.revision(),
        };
        let may_read = |count| {
            if cached_only {
                queue.is_cached(files, from, count)
            } else {
                Ok(true)
            }
        };
        // A window that is locked is bypassed, since the thread that has locked it may be waiting for the disk.
        if let Some(mut window) = self.0[queue.serial() as usize % WINDOW_COUNT].try_lock() {
            let is_sequential = window.is_sequential(version, from);
            window.record_read(version, from..from + wanted_count);
            let refill_count = ENTRIES_PER_WINDOW.min(queue_offsets.end - from);
            let is_worth_refilling =
                is_sequential && window.entries_from(from).len() < out.len() && refill_count > 2 * wanted_count;
            if is_worth_refilling && may_read(refill_count)? {
                window.refill(queue, files, from, refill_count as usize)?;
            }
            let available = window.entries_from(from);
            let count = available.len().min(out.len());
            if count > 0 {
                out[..count].copy_from_slice(&available[..count]);
                return Ok(count);
            }
        }
        if may_read(wanted_count)? {
            queue.read(files, from, out)
        } else {
            Ok(0)
        }
    }
}

impl Window {
    /// Whether a read at the queue offset `from` continues the window's last read.
    #[inline(always)]
    fn is_sequential(&self, version: QueueVersion, from: u64) -> bool {
        self.owner == version && (self.last_read.start + 1..=self.last_read.end).contains(&from)
    }

    /// Notes a read, and drops the window's entries if they are those of another queue or revision.
    #[inline(always)]
    fn record_read(&mut self, version: QueueVersion, queue_offsets: Range<u64>) {
        if self.owner != version {
            self.owner = version;
            self.entries.clear();
        }
        self.last_read = queue_offsets;
    }

    /// Replaces the window's entries with up to `max_count` from the queue offset `from` on.
    /// If the read fails, the window is left empty.
    #[inline(always)]
    fn refill(&mut self, queue: &Queue, files: &QueueFiles, from: u64, max_count: usize) -> Result<()> {
        let mut entries = std::mem::take(&mut self.entries);
        entries.resize(max_count, [0; ENTRY_LEN]);
        let count = queue.read(files, from, &mut entries)?;
        entries.truncate(count);
        self.first_offset = from;
        self.entries = entries;
        Ok(())
    }

    /// The window's entries from `queue_offset` on, or none if that offset lies outside the window.
    #[inline]
    fn entries_from(&self, queue_offset: u64) -> &[RawEntry] {
        let index = queue_offset.wrapping_sub(self.first_offset) as usize;
        self.entries.get(index..).unwrap_or_default()
    }
}
