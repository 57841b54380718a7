//! Finding a queue's entries in the log, where its files are damaged.

use std::sync::Arc;

use super::Reader;
use super::from_log::{belongs_at, belongs_to};
use crate::commit_log::{Check, Cursor, Step};
use crate::consume_queue::Queue;
use crate::error::{Damage, Result};
use crate::format::queue_entry::Entry;

/// Bounds the memory that one healing takes. The next get goes on from where it stopped.
const MAX_PATCHES: u64 = 100_000;

impl Reader {
    /// Puts right the entry for `offset`, and the damaged ones that follow it. If it is the
    /// message itself that is lost, returns the damage in the log.
    pub(super) fn heal(&self, queue: &Arc<Queue>, offset: u64) -> Result<Option<Damage>> {
        let (queues, files) = (self.queue_view.queues(), self.log.files());
        let (limit, delay_levels_ms) = (self.log.positions().visible().get(), self.config.delay_levels_ms());
        let (stated, end) = (queue.entry(queues.files(), offset)?, queue.entries().end);
        let mut cursor = Cursor::at(self.end_of_last_good_before(queue, offset)?);
        let (mut found, mut damage) = (false, None);
        loop {
            match cursor.next(files, limit, Check::Checksums)? {
                Step::Record(record) if belongs_to(&record, queue) && record.queue_offset() >= offset => {
                    let (at, entry) = (
                        record.queue_offset(),
                        Entry::of(&record, &record.routing(), &delay_levels_ms),
                    );
                    found |= at == offset;
                    // The first is patched even if the file has it right by now: readers must drop what they read ahead.
                    if !found || at >= offset + MAX_PATCHES || at > offset && queue.entry(queues.files(), at)? == entry
                    {
                        break;
                    }
                    queue.patch(queues, at, &entry);
                    if at + 1 >= end {
                        break;
                    }
                }
                Step::Record(_) => {}
                Step::End => break,
                Step::Invalid(flaw) => {
                    let hole = cursor.skip_damage(files, limit)?;
                    if hole.contains(&stated.log_offset) && stated.is_present() && !found {
                        return Ok(Some(files.damage(stated.log_offset, flaw)));
                    }
                    damage = Some(files.damage(hole.start, flaw));
                }
            }
        }
        if !found && damage.is_some() {
            return Ok(damage);
        }
        if !found {
            // The log is whole and has no such message: it has expired, or never was.
            queue.patch(queues, offset, &Entry::FILLER);
        }
        log::warn!(
            "queue {} of topic {:?} was damaged at offset {offset}, and has been mended from the log",
            queue.id(),
            queue.topic()
        );
        Ok(None)
    }

    fn end_of_last_good_before(&self, queue: &Queue, offset: u64) -> Result<u64> {
        let (queue_files, files) = (self.queue_view.queues().files(), self.log.files());
        let limit = self.log.positions().visible().get();
        for earlier in (queue.entries().start..offset).rev() {
            let entry = queue.entry(queue_files, earlier)?;
            if entry.is_present() && entry.log_offset < files.start() {
                break;
            }
            let end_if_right = |record: &crate::Record<'_>| belongs_at(record, queue, earlier).then(|| record.end());
            if entry.is_present()
                && let Ok(Some(end)) = files.with_record(entry.log_offset, limit, end_if_right)?
            {
                return Ok(end);
            }
        }
        Ok(files.start())
    }
}
