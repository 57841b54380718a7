//! Reading a queue by offset.

use std::ops::Range;
use std::sync::Arc;

use super::{Batch, GetOptions, GetStatus, Reader, Records};
use crate::consume_queue::Queue;
use crate::error::{Error, Result};
use crate::format::queue_entry::{ENTRY_LEN, Entry};
use crate::format::record::{self, Flaw, Frame, PEEK_LEN, Record};
use crate::metrics::Timed;
use crate::parts::{Extent, Parts};
use crate::wait::{after, block_on};

const ENTRIES_PER_READ: usize = 128;
/// A filtered get gives up after this many entries, so that no call takes long.
const MOST_PASSED_OVER: u64 = 16_000;
/// A queue's records lie scattered over the log, so they are fetched this far ahead.
const PREFETCH_DISTANCE: usize = 4;
const PREFETCH_LEN: u32 = 2048;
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

/// How far one part of a queue filled a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Filled {
    Enough,
    ToItsEnd,
    /// Retention or compaction has taken away what was about to be read.
    Overtaken,
}

impl Reader {
    pub fn get(&self, topic: &str, queue_id: u32, mut from: u64, options: &GetOptions) -> Result<Batch> {
        let deadline = if options.wait.is_zero() { None } else { after(options.wait) };
        let first = from;
        loop {
            if self.needs_dispatch(topic, queue_id, from, options) {
                self.dispatcher.catch_up()?;
            }
            let batch = self.read(topic, queue_id, from, options)?;
            if !should_wait(&batch, options)
                || block_on(self.arrival(topic, queue_id, batch.next_offset), deadline).is_none()
            {
                return Ok(concluded(batch, first));
            }
            from = batch.next_offset;
        }
    }

    pub async fn get_async(&self, topic: &str, queue_id: u32, mut from: u64, options: &GetOptions) -> Result<Batch> {
        let deadline = after(options.wait);
        let first = from;
        loop {
            if self.needs_dispatch(topic, queue_id, from, options) {
                self.dispatcher.caught_up().await;
            }
            let batch = self.read(topic, queue_id, from, options)?;
            if !should_wait(&batch, options)
                || self.parts.timer.until(deadline, self.arrival(topic, queue_id, batch.next_offset)).await.is_none()
            {
                return Ok(concluded(batch, first));
            }
            from = batch.next_offset;
        }
    }

    /// A get that can be filled from what is dispatched does not wait for the rest.
    #[inline]
    fn needs_dispatch(&self, topic: &str, queue_id: u32, from: u64, options: &GetOptions) -> bool {
        let can_fill = |queue: Arc<Queue>| {
            !options.tags.is_active() && queue.entries().end >= from.saturating_add(options.max_count as u64)
        };
        !self.dispatcher.is_caught_up() && !self.parts.queues.get(topic, queue_id).is_some_and(can_fill)
    }

    /// Resolves when the queue has an entry at `offset`, or the store is closed.
    async fn arrival(&self, topic: &str, queue_id: u32, offset: u64) {
        let (queues, marks) = (&self.parts.queues, &self.parts.marks);
        let _urgency = self.dispatcher.urge();
        loop {
            let created = queues.created.get();
            if let Some(queue) = queues.get(topic, queue_id) {
                return queue.arrival(offset, || marks.is_stopped()).await;
            }
            if !queues.created.reached(created + 1, || marks.is_stopped()).await {
                return;
            }
        }
    }

    fn read(&self, topic: &str, queue_id: u32, from: u64, options: &GetOptions) -> Result<Batch> {
        self.check_open()?;
        let watch = self.parts.log.meters.sample(Timed::Get);
        let queue = self.parts.queues.get(topic, queue_id);
        loop {
            let extent = queue.as_ref().map_or_else(|| Ok(Extent::default()), |queue| self.parts.extent(queue))?;
            let queue_range @ Range { start, end } = extent.whole();
            let (records, next_offset) = (Records::default(), from.clamp(start, end));
            let mut batch = Batch { records, status: GetStatus::NothingMatched, next_offset, queue_range };
            match &queue {
                Some(queue) if (start..end).contains(&from) => {
                    if self.fill_from_both(&mut batch, queue, &extent, options)? == Filled::Overtaken {
                        continue;
                    }
                }
                _ if from < start => {
                    if queue.as_ref().map_or(Ok(false), |queue| self.notice_changes(queue, &extent))? {
                        continue;
                    }
                    batch.status = GetStatus::Expired;
                }
                _ if from > end => batch.status = GetStatus::BeyondEnd,
                _ => batch.status = GetStatus::NothingNew,
            }
            if !batch.records.is_empty() {
                batch.status = GetStatus::Found;
            }
            self.parts.log.meters.stop(watch, Timed::Get);
            return Ok(batch);
        }
    }

    #[inline]
    fn fill_from_both(
        &self,
        batch: &mut Batch,
        queue: &Arc<Queue>,
        extent: &Extent,
        options: &GetOptions,
    ) -> Result<Filled> {
        if let Some(compacted) = extent.compacted.as_ref().filter(|found| batch.next_offset < found.manifest.end) {
            match self.fill_compacted(batch, compacted, options)? {
                Filled::ToItsEnd => {}
                filled => return Ok(filled),
            }
        }
        if batch.next_offset >= extent.log.start {
            return self.fill(batch, queue, extent, options);
        }
        if self.notice_changes(queue, extent)? {
            return Ok(Filled::Overtaken);
        }
        // The log has expired beyond the compacted part, as under RocketMQ or with compaction off.
        if batch.is_empty() {
            (batch.status, batch.next_offset) = (GetStatus::Expired, extent.log.start);
        }
        Ok(Filled::Enough)
    }

    /// Whether the queue's messages are no longer where `extent` has them. Another process tells
    /// no one what it deletes, so its files are looked at.
    #[cold]
    fn notice_changes(&self, queue: &Queue, extent: &Extent) -> Result<bool> {
        let Parts { log, queues, compacted, .. } = &*self.parts;
        log.files.notice_expiry()?;
        if log.files.is_foreign()
            && (log.files.start() > self.opened_at || log.files.start() > 0 && log.files.has_writer()?)
        {
            let first_file =
                queues.files.list(&queue.topic, queue.id)?.first().map(|(name, _)| name / ENTRY_LEN as u64);
            queue.give_up_below(first_file.unwrap_or(u64::MAX));
            compacted.reload(&queue.topic, queue.id)?;
        }
        let (now, end_of) =
            (self.parts.extent(queue)?, |extent: &Extent| Some(extent.compacted.as_ref()?.manifest.end));
        Ok(now.log.start != extent.log.start || end_of(&now) != end_of(extent))
    }

    fn fill(&self, batch: &mut Batch, queue: &Arc<Queue>, extent: &Extent, options: &GetOptions) -> Result<Filled> {
        let (queue_files, log_files) = (&self.parts.queues.files, &self.parts.log.files);
        let end = batch
            .queue_range
            .end
            .min(batch.next_offset.saturating_add(MOST_PASSED_OVER.saturating_add(options.max_count as u64)));
        batch.records.reserve(options.max_count.min((end - batch.next_offset) as usize).min(ENTRIES_PER_READ));
        let mut raw = [[0; ENTRY_LEN]; ENTRIES_PER_READ];
        let mut bytes = batch.records.bytes();
        let mut healed = None;
        'read: while batch.next_offset < end && batch.records.len() < options.max_count {
            let wanted =
                if options.tags.is_active() { ENTRIES_PER_READ } else { options.max_count - batch.records.len() };
            let wanted = wanted.min(ENTRIES_PER_READ).min((end - batch.next_offset) as usize);
            if options.cached_only && !queue.is_cached(queue_files, batch.next_offset, wanted as u64)? {
                batch.status = GetStatus::NotCached;
                break;
            }
            let count = queue.read(queue_files, batch.next_offset, &mut raw[..wanted])?;
            let mut prefetched = 1;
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
                if options.cached_only && entry.is_present() && !self.is_cached(&entry)? {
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
                while prefetched < count.min(at + PREFETCH_DISTANCE) {
                    let later = Entry::decode(&raw[prefetched]);
                    if options.tags.may_pass(&later) {
                        batch.records.prefetch(later.log_offset, later.size.min(PREFETCH_LEN) as usize);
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
                    return Err(Error::Damaged { damage, resume_at: Some(batch.next_offset) });
                }
            }
        }
        Ok(Filled::Enough)
    }

    /// The newest records are taken to be cached, which spares a tailing reader the system calls.
    fn is_cached(&self, entry: &Entry) -> Result<bool> {
        let is_fresh = entry.log_offset >= self.parts.marks.flushed.get();
        Ok(is_fresh || self.parts.log.files.is_cached(entry.log_offset, u64::from(entry.size))?)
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
        let files = &self.parts.log.files;
        let Entry { log_offset, size, .. } = *entry;
        let is_framed =
            |bytes: &[u8]| record::peek(bytes, log_offset, u64::MAX) == Ok(Frame::Record { size: size as usize });
        if !entry.is_present()
            || entry.end() > self.parts.marks.visible().get()
            || size > TRUSTED_SIZE && !records.load(files, log_offset, PEEK_LEN as u32)?.is_some_and(is_framed)
        {
            return Ok(Outcome::Mismatch);
        }
        let bytes = records.load(files, log_offset, size)?.filter(|bytes| is_framed(bytes));
        let Some(record) =
            bytes.and_then(|bytes| Record::parse(bytes).ok()).filter(|record| belongs_at(record, queue, offset))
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
    record.queue_id() == queue.id && record.topic_bytes() == queue.topic.as_bytes() && record.transaction().is_queued()
}

#[inline]
pub(super) fn belongs_at(record: &Record<'_>, queue: &Queue, offset: u64) -> bool {
    record.queue_offset() == offset && belongs_to(record, queue)
}

fn should_wait(batch: &Batch, options: &GetOptions) -> bool {
    !options.wait.is_zero()
        && matches!(batch.status, GetStatus::NothingNew | GetStatus::NothingMatched)
        && batch.next_offset == batch.queue_range.end
}

/// A wait may have passed over messages in its earlier rounds.
fn concluded(mut batch: Batch, first: u64) -> Batch {
    if batch.status == GetStatus::NothingNew && batch.next_offset > first {
        batch.status = GetStatus::NothingMatched;
    }
    batch
}
