//! Read-ahead of queue entries, which spares a reader that goes straight on most of its system calls.

use std::ops::Range;

use parking_lot::Mutex;

use crate::consume_queue::{Queue, QueueFiles};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, RawEntry};

/// Queues share them, so that their memory is bounded.
const WINDOWS: usize = 32;
const WINDOW_LEN: u64 = 1024;

#[derive(Default)]
pub(super) struct Windows([Mutex<Window>; WINDOWS]);

#[derive(Default)]
struct Window {
    /// The queue's serial and revision.
    of: (u64, u64),
    /// The last read's offsets.
    last: Range<u64>,
    first: u64,
    entries: Vec<RawEntry>,
}

impl Windows {
    /// Like [`Queue::read`], for entries among `offsets`. With `cached_only` it reads none rather than wait for the disk.
    #[inline]
    pub fn read(
        &self,
        queue: &Queue,
        files: &QueueFiles,
        offsets: Range<u64>,
        cached_only: bool,
        out: &mut [RawEntry],
    ) -> Result<usize> {
        let (from, of) = (offsets.start, (queue.serial(), queue.revision()));
        let may_read = |count| {
            if cached_only {
                queue.is_cached(files, from, count)
            } else {
                Ok(true)
            }
        };
        // Its holder may be waiting for the disk.
        if let Some(mut window) = self.0[queue.serial() as usize % WINDOWS].try_lock() {
            let goes_on = window.of == of && (window.last.start + 1..=window.last.end).contains(&from);
            if std::mem::replace(&mut window.of, of) != of {
                window.entries.clear();
            }
            window.last = from..from + out.len() as u64;
            let len = WINDOW_LEN.min(offsets.end - from);
            if goes_on && window.from(from).len() < out.len() && len > 2 * out.len() as u64 && may_read(len)? {
                let mut entries = std::mem::take(&mut window.entries);
                entries.resize(len as usize, [0; ENTRY_LEN]);
                let count = queue.read(files, from, &mut entries)?;
                entries.truncate(count);
                (window.first, window.entries) = (from, entries);
            }
            let count = window.from(from).len().min(out.len());
            if count > 0 {
                out[..count].copy_from_slice(&window.from(from)[..count]);
                return Ok(count);
            }
        }
        if may_read(out.len() as u64)? {
            queue.read(files, from, out)
        } else {
            Ok(0)
        }
    }
}

impl Window {
    #[inline]
    fn from(&self, offset: u64) -> &[RawEntry] {
        self.entries
            .get(offset.wrapping_sub(self.first) as usize..)
            .unwrap_or_default()
    }
}
