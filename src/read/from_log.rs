//! Filling a batch from the log, by a queue's entries.

use std::sync::Arc;

use super::get::Filled;
use super::{Batch, GetOptions, GetStatus, Reader, Records};
use crate::consume_queue::Queue;
use crate::error::{Error, Result};
use crate::format::queue_entry::{ENTRY_LEN, Entry, RawEntry};
use crate::format::record::{self, Flaw, Frame, PEEK_LEN, Record};
use crate::queue_view::Extent;

const ENTRIES_PER_READ: usize = 128;
/// A filtered get gives up after this many entries, so that no call takes long.
const MAX_PASSED_OVER: u64 = 16_000;
/// A queue's records lie scattered over the log, so they are fetched this far ahead. Further is slower.
const PREFETCH_DISTANCE: usize = 6;
const PREFETCH_LEN: u32 = 2048;
/// Asking whether this much more is cached costs less than asking once more.
const ASKING_LEN: u64 = 128 << 10;
/// An entry that claims more than this is checked against the record's head before it is believed.
const TRUSTED_SIZE: u32 = 1 << 20;

/// What became of one entry.
enum Outcome {
    Kept,
    PassedOver,
    /// The entry does not lead to its message. Either may be the damaged one.
    Mismatch,
    Damaged(Flaw),
}

impl Reader {
    pub(super) fn fill(
        &self,
        batch: &mut Batch,
        queue: &Arc<Queue>,
        extent: &Extent,
        options: &GetOptions,
    ) -> Result<Filled> {
        let (queue_files, log_files) = (self.queue_view.queues().files(), self.log.files());
        let end = batch.queue_range.end.min(
            batch
                .next_offset
                .saturating_add(MAX_PASSED_OVER.saturating_add(options.max_count as u64)),
        );
        batch.records.reserve(
            options
                .max_count
                .min((end - batch.next_offset) as usize)
                .min(ENTRIES_PER_READ),
        );
        let mut raw = [[0; ENTRY_LEN]; ENTRIES_PER_READ + PREFETCH_DISTANCE];
        let mut bytes = batch.records.bytes();
        let mut healed = None;
        'read: while batch.next_offset < end && batch.records.len() < options.max_count {
            let wanted = if options.tags.is_active() {
                ENTRIES_PER_READ
            } else {
                options.max_count - batch.records.len()
            };
            let wanted = wanted.min(ENTRIES_PER_READ).min((end - batch.next_offset) as usize);
            // The next get's first records are fetched too, or it would begin by waiting for each.
            let (offsets, out) = (
                batch.next_offset..batch.queue_range.end,
                &mut raw[..wanted + PREFETCH_DISTANCE],
            );
            let len = out.len().min((offsets.end - offsets.start) as usize);
            let known = self
                .windows
                .read(queue, queue_files, offsets, options.cached_only, &mut out[..len])?;
            if known == 0 {
                batch.status = GetStatus::NotCached;
                break;
            }
            let count = known.min(wanted);
            let mut prefetched = 1;
            let may_be_uncached = options.cached_only && !self.are_all_cached(&raw[..count])?;
            for (at, entry) in raw[..count].iter().map(Entry::decode).enumerate() {
                if entry == Entry::FILLER || entry.is_present() && !options.tags.may_pass(&entry) {
                    batch.next_offset += 1;
                    continue;
                }
                let is_full =
                    batch.records.len() == options.max_count || bytes + entry.size as usize > options.max_bytes;
                if is_full && !batch.records.is_empty() {
                    break 'read;
                }
                if may_be_uncached && entry.is_present() && !self.is_cached(&entry)? {
                    batch.status = GetStatus::NotCached;
                    break 'read;
                }
                if prefetched == 1 && entry.is_present() {
                    if log_files.is_unmapped(entry.log_offset) {
                        self.read_ahead(&mut batch.records, &raw[at..count], options)?;
                    } else {
                        batch.records.load(log_files, entry.log_offset, 0)?;
                    }
                }
                while prefetched < known.min(at + PREFETCH_DISTANCE) {
                    let later = Entry::decode(&raw[prefetched]);
                    if options.tags.may_pass(&later) {
                        batch
                            .records
                            .prefetch(later.log_offset, later.size.min(PREFETCH_LEN) as usize);
                    }
                    prefetched += 1;
                }
                let damage = match self.take(&mut batch.records, queue, batch.next_offset, &entry, options)? {
                    Outcome::Kept => {
                        bytes += entry.size as usize;
                        None
                    }
                    Outcome::PassedOver => None,
                    // The good messages are returned first, and the next get starts at the trouble.
                    _ if !batch.records.is_empty() => break 'read,
                    _ if self.notice_changes(queue, extent)? => return Ok(Filled::Overtaken),
                    Outcome::Damaged(flaw) => Some(log_files.damage(entry.log_offset, flaw)),
                    Outcome::Mismatch if healed.replace(batch.next_offset) == Some(batch.next_offset) => {
                        Some(log_files.damage(entry.log_offset, Flaw::Magic))
                    }
                    Outcome::Mismatch => match self.heal(queue, batch.next_offset)? {
                        None => continue 'read,
                        damage => damage,
                    },
                };
                batch.next_offset += 1;
                if let Some(damage) = damage {
                    return Err(Error::Damaged {
                        damage,
                        resume_at: Some(batch.next_offset),
                    });
                }
            }
        }
        Ok(Filled::Enough)
    }

    /// Asks once for a stretch of log that has all the entries' records, which costs less than asking for each.
    fn are_all_cached(&self, raw: &[RawEntry]) -> Result<bool> {
        let (Some(first), Some(last)) = (raw.first().map(Entry::decode), raw.last().map(Entry::decode)) else {
            return Ok(true);
        };
        let (files, len) = (self.log.files(), last.end().wrapping_sub(first.log_offset));
        let is_near = len <= (raw.len() as u64 * ASKING_LEN).min(u32::MAX.into())
            && files.base_of(first.log_offset) == files.base_of(last.log_offset);
        Ok(is_near
            && first.is_present()
            && self.is_cached(&Entry {
                size: len as u32,
                ..first
            })?)
    }

    /// The newest records are taken to be cached, which spares a tailing reader the system calls.
    fn is_cached(&self, entry: &Entry) -> Result<bool> {
        let is_fresh = entry.log_offset >= self.log.positions().flushed().get();
        Ok(is_fresh || self.log.files().is_cached(entry.log_offset, u64::from(entry.size))?)
    }

    #[inline(always)]
    fn take(
        &self,
        records: &mut Records,
        queue: &Queue,
        offset: u64,
        entry: &Entry,
        options: &GetOptions,
    ) -> Result<Outcome> {
        let files = self.log.files();
        let Entry { log_offset, size, .. } = *entry;
        let is_framed =
            |bytes: &[u8]| record::peek(bytes, log_offset, u64::MAX) == Ok(Frame::Record { size: size as usize });
        if !entry.is_present()
            || entry.end() > self.log.positions().visible().get()
            || size > TRUSTED_SIZE && !records.load(files, log_offset, PEEK_LEN as u32)?.is_some_and(is_framed)
        {
            return Ok(Outcome::Mismatch);
        }
        let bytes = records.load(files, log_offset, size)?.filter(|bytes| is_framed(bytes));
        let Some(record) = bytes
            .and_then(|bytes| Record::parse(bytes).ok())
            .filter(|record| belongs_at(record, queue, offset))
        else {
            return Ok(Outcome::Mismatch);
        };
        if options.verify
            && let Err(flaw) = record.verify(files.requires_crc(log_offset))
        {
            return Ok(Outcome::Damaged(flaw));
        }
        if record.is_placeholder() || options.tags.is_active() && !options.tags.passes(record.routing().tag) {
            return Ok(Outcome::PassedOver);
        }
        records.keep(log_offset, size);
        Ok(Outcome::Kept)
    }
}

#[inline]
pub(super) fn belongs_to(record: &Record<'_>, queue: &Queue) -> bool {
    record.queue_id() == queue.id()
        && record.topic_bytes() == queue.topic().as_bytes()
        && record.transaction().is_queued()
}

#[inline]
pub(super) fn belongs_at(record: &Record<'_>, queue: &Queue, offset: u64) -> bool {
    record.queue_offset() == offset && belongs_to(record, queue)
}
