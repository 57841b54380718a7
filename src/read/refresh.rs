//! Finding out whether retention or compaction has moved a queue's messages while a get was reading them.

use super::{GetOptions, Reader};
use crate::consume_queue::Queue;
use crate::error::Result;
use crate::format::queue_entry::ENTRY_LEN;
use crate::queue_view::Extent;

/// The outcome of [`Reader::recheck_extent`].
pub(super) enum Recheck {
    Unchanged,
    Changed,
    /// Only the files can tell, and the get is not to wait for the disk.
    NeedsFiles,
}

impl Reader {
    /// Like [`Self::has_extent_changed`], but reads no file for a get that is `cached_only`.
    pub(super) fn recheck_extent(&self, queue: &Queue, extent: &Extent, options: &GetOptions) -> Result<Recheck> {
        let has_changed = if options.cached_only {
            match self.queue_view.known_extent(queue) {
                Some(current) if !self.log.files().is_read_only() => has_moved(extent, &current),
                _ => return Ok(Recheck::NeedsFiles),
            }
        } else {
            self.has_extent_changed(queue, extent)?
        };
        Ok(if has_changed {
            Recheck::Changed
        } else {
            Recheck::Unchanged
        })
    }

    /// Whether the queue's messages are no longer where `extent` has them.
    ///
    /// Another process does not announce what it deletes, so a read-only store first looks at the files again.
    #[cold]
    pub(super) fn has_extent_changed(&self, queue: &Queue, extent: &Extent) -> Result<bool> {
        self.log.files().refresh_start()?;
        if self.may_have_expired_externally()? {
            self.reload_queue(queue)?;
        }
        let current = self.queue_view.extent(queue)?;
        Ok(has_moved(extent, &current))
    }

    /// Whether another process's retention may have deleted queue files since the open.
    fn may_have_expired_externally(&self) -> Result<bool> {
        let files = self.log.files();
        if !files.is_read_only() {
            return Ok(false);
        }
        Ok(files.start() > self.settled_start || (files.start() > 0 && files.has_writer()?))
    }

    /// Expires the entries whose files are gone, and reads the queue's compaction manifest again.
    fn reload_queue(&self, queue: &Queue) -> Result<()> {
        let queue_files = self.queue_view.queues().files().list(queue.topic(), queue.id())?;
        let first_queue_offset = match queue_files.first() {
            Some((byte_offset, _)) => byte_offset / ENTRY_LEN as u64,
            None => u64::MAX,
        };
        queue.expire_below(first_queue_offset);
        self.queue_view.compacted().reload(queue.topic(), queue.id())?;
        Ok(())
    }
}

/// Whether some messages are not where they were. New messages at the queue's end make no difference.
fn has_moved(earlier: &Extent, current: &Extent) -> bool {
    current.log.start != earlier.log.start || compacted_end(current) != compacted_end(earlier)
}

/// The queue offset at which the compacted part ends, if the queue has one.
fn compacted_end(extent: &Extent) -> Option<u64> {
    extent.compacted.as_ref().map(|compacted| compacted.manifest.end)
}
