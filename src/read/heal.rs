//! Healing a queue: when a get meets a damaged queue entry, the entry is rebuilt from the log.

use std::sync::Arc;

use super::{Reader, belongs_at, belongs_to};
use crate::commit_log::{Check, Cursor, Step};
use crate::consume_queue::Queue;
use crate::error::{Damage, Result};
use crate::format::queue_entry::Entry;
use crate::format::record::Record;

/// One healing patches at most this many entries, which bounds its memory. A later get heals the rest.
const MAX_PATCHES: u64 = 100_000;

/// The outcome of [`Reader::heal`].
pub(super) enum Healing {
    /// The entry has been replaced, and can be read again.
    Healed,
    /// The message itself is lost to this damage in the log.
    MessageLost(Damage),
}

/// What a walk along the log has found out about the message at a queue offset.
enum Search {
    /// The message is in the log, and its entry has been patched.
    Patched,
    /// The message was not found, and may have been in this damaged part of the log.
    Damaged(Damage),
    /// The log is intact and has no such message. The message has expired, or never existed.
    Absent,
}

impl Reader {
    /// Rebuilds the entry at `queue_offset`, and the damaged entries that follow it.
    pub(super) fn heal(&self, queue: &Arc<Queue>, queue_offset: u64) -> Result<Healing> {
        match self.patch_from_log(queue, queue_offset)? {
            Search::Patched => {}
            Search::Damaged(damage) => return Ok(Healing::MessageLost(damage)),
            Search::Absent => queue.patch(self.queue_view.queues(), queue_offset, &Entry::FILLER),
        }
        log::warn!(
            "queue {} of topic {:?} was damaged at offset {queue_offset}, and has been mended from the log",
            queue.id(),
            queue.topic()
        );
        Ok(Healing::Healed)
    }

    /// Walks the log to the queue's message at `first_offset`, and patches the entries from there on until it comes
    /// to one that is correct.
    fn patch_from_log(&self, queue: &Arc<Queue>, first_offset: u64) -> Result<Search> {
        let queues = self.queue_view.queues();
        let files = self.log.files();
        let limit = self.visible_end();
        let delay_levels_ms = self.config.delay_levels_ms();
        let suspect_entry = queue.entry(queues.files(), first_offset)?;
        let queue_end = queue.entries().end;
        let mut cursor = Cursor::at(self.search_start(queue, first_offset)?);
        let mut is_found = false;
        let mut last_damage = None;
        loop {
            let record = match cursor.next(files, limit, Check::Checksums)? {
                Step::Record(record) => record,
                Step::End => break,
                Step::Invalid(flaw) => {
                    let damaged_range = cursor.skip_damage(files, limit)?;
                    let points_into_damage =
                        suspect_entry.is_present() && damaged_range.contains(&suspect_entry.log_offset);
                    if points_into_damage && !is_found {
                        return Ok(Search::Damaged(files.damage(suspect_entry.log_offset, flaw)));
                    }
                    last_damage = Some(files.damage(damaged_range.start, flaw));
                    continue;
                }
            };
            let queue_offset = record.queue_offset();
            if !belongs_to(&record, queue) || queue_offset < first_offset {
                continue;
            }
            is_found |= queue_offset == first_offset;
            if !is_found || queue_offset >= first_offset + MAX_PATCHES {
                break;
            }
            let rebuilt = Entry::of(&record, &record.routing(), &delay_levels_ms);
            // The first entry is patched even if its file has it right by now, since only a patch makes readers drop
            // the entries that they have read ahead.
            if queue_offset > first_offset && queue.entry(queues.files(), queue_offset)? == rebuilt {
                break;
            }
            queue.patch(queues, queue_offset, &rebuilt);
            if queue_offset + 1 >= queue_end {
                break;
            }
        }
        if is_found {
            return Ok(Search::Patched);
        }
        Ok(last_damage.map_or(Search::Absent, Search::Damaged))
    }

    /// The log offset from which to look for the message at `queue_offset`: the end of the nearest earlier message
    /// whose entry is correct, or else the log's start.
    fn search_start(&self, queue: &Queue, queue_offset: u64) -> Result<u64> {
        let queue_files = self.queue_view.queues().files();
        let log_files = self.log.files();
        let limit = self.visible_end();
        for earlier_offset in (queue.entries().start..queue_offset).rev() {
            let entry = queue.entry(queue_files, earlier_offset)?;
            if !entry.is_present() {
                continue;
            }
            if entry.log_offset < log_files.start() {
                break;
            }
            let end_if_correct = |record: &Record<'_>| belongs_at(record, queue, earlier_offset).then(|| record.end());
            if let Ok(Some(end)) = log_files.with_record(entry.log_offset, limit, end_if_correct)? {
                return Ok(end);
            }
        }
        Ok(log_files.start())
    }
}
