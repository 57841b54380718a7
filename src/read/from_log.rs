//! Filling a batch from the log: reading a queue's entries, and then checking and adding the record of each.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::heal::Healing;
use super::{Batch, Filled, GetOptions, GetStatus, Reader, Records, belongs_at};
use crate::consume_queue::Queue;
use crate::error::{Error, Result};
use crate::format::queue_entry::{ENTRY_LEN, Entry, RawEntry};
use crate::format::record::{self, Flaw, Frame, PEEK_LEN, Record};
use crate::queue_view::Extent;

const ENTRIES_PER_READ: usize = 128;
/// A get looks at no more than this many entries beyond its `max_count`, so that no filtered get takes long.
const MAX_SKIPPED_ENTRIES: u64 = 16_000;
/// A get ends once it has read this many bytes of records that it does not return, for the same reason.
const MAX_SKIPPED_BYTES: usize = 1 << 20;
/// A queue's records lie scattered over the log, so they are prefetched into the CPU's cache this many entries ahead.
/// A greater distance is slower.
const PREFETCH_DISTANCE: usize = 6;
const MAX_PREFETCH_LEN: u32 = 2048;
/// Asking the kernel whether this many more bytes are in the page cache costs less than one more system call.
const CACHE_CHECK_LEN_PER_ENTRY: u64 = 128 << 10;
/// If an entry states a greater size than this, the record's head must confirm it before that many bytes are loaded.
const MAX_TRUSTED_SIZE: u32 = 1 << 20;

/// What has become of one entry's record.
enum Outcome {
    Added,
    /// The record is valid, but is a placeholder or does not pass the filter.
    Skipped,
    Failed(Fault),
}

/// Why an entry yields no valid record.
enum Fault {
    /// The entry does not lead to its message. Either the entry or the log may be damaged.
    Mismatch,
    /// The entry leads to its message, whose record fails verification.
    DamagedRecord(Flaw),
}

/// One get's pass over the log. All methods are inlined into [`Reader::fill_from_log`], so that the fields can stay in
/// registers.
struct LogPass<'a> {
    reader: &'a Reader,
    queue: &'a Arc<Queue>,
    extent: &'a Extent,
    options: &'a GetOptions,
    /// The total size of the records in the batch.
    batch_bytes: usize,
    /// The total size of the records that were read and skipped.
    skipped_bytes: usize,
    /// The queue offset that was healed last. If its entry mismatches again, the damage is in the log.
    last_healed: Option<u64>,
}

impl Reader {
    /// Fills `batch` from its next offset on, which lies in the part of the queue that is in the log.
    pub(super) fn fill_from_log(
        &self,
        batch: &mut Batch,
        queue: &Arc<Queue>,
        extent: &Extent,
        options: &GetOptions,
    ) -> Result<Filled> {
        let max_entries = MAX_SKIPPED_ENTRIES.saturating_add(options.max_count as u64);
        let end = batch.queue_range.end.min(batch.next_offset.saturating_add(max_entries));
        let expected_count = options.max_count.min((end - batch.next_offset) as usize);
        batch.records.reserve(expected_count.min(ENTRIES_PER_READ));
        let mut buffer = [[0; ENTRY_LEN]; ENTRIES_PER_READ + PREFETCH_DISTANCE];
        let mut pass = LogPass {
            reader: self,
            queue,
            extent,
            options,
            batch_bytes: batch.records.total_size(),
            skipped_bytes: 0,
            last_healed: None,
        };
        while batch.next_offset < end && batch.records.len() < options.max_count {
            let wanted_count = pass.wanted_count(batch, end);
            // A few more entries are read, so that the next get's first records are prefetched too.
            // That get would otherwise begin by waiting for each of them.
            let entries = pass.read_entries(batch, &mut buffer[..wanted_count + PREFETCH_DISTANCE])?;
            if entries.is_empty() {
                batch.status = GetStatus::NotCached;
                break;
            }
            let flow = pass.add_records(batch, entries, entries.len().min(wanted_count))?;
            if let ControlFlow::Break(filled) = flow {
                return Ok(filled);
            }
        }
        Ok(Filled::Done)
    }

    /// Whether the records of all `entries` are known to be in the page cache. It asks the kernel once, about a range
    /// of the log that contains them all, and returns false if asking for each record would cost less.
    fn are_all_cached(&self, entries: &[RawEntry]) -> Result<bool> {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
            return Ok(true);
        };
        let first = Entry::decode(first);
        let last = Entry::decode(last);
        let files = self.log.files();
        let len = last.end().wrapping_sub(first.log_offset);
        let max_len = (entries.len() as u64 * CACHE_CHECK_LEN_PER_ENTRY).min(u32::MAX.into());
        let are_close = len <= max_len && files.base_of(first.log_offset) == files.base_of(last.log_offset);
        if !are_close || !first.is_present() {
            return Ok(false);
        }
        if first.log_offset >= self.log.positions().flushed().get() {
            return Ok(true);
        }
        let is_block_cached = |block: Range<u64>| {
            let is_in_one_file = files.base_of(block.start) == files.base_of(block.end - 1);
            Ok(is_in_one_file && files.is_cached(block.start, block.end - block.start)?)
        };
        let is_in_cached_blocks = self
            .cached_blocks
            .cover(first.log_offset..last.end(), is_block_cached)?;
        Ok(is_in_cached_blocks || files.is_cached(first.log_offset, len)?)
    }

    /// Whether the `len` bytes at `log_offset` are in the page cache. Bytes that have yet to be flushed are assumed to
    /// be, which spares a tailing reader the system calls.
    fn is_cached(&self, log_offset: u64, len: u64) -> Result<bool> {
        if log_offset >= self.log.positions().flushed().get() {
            return Ok(true);
        }
        self.log.files().is_cached(log_offset, len)
    }
}

impl LogPass<'_> {
    /// How many entries the next round should look at. It stops at the queue offset `end`.
    #[inline(always)]
    fn wanted_count(&self, batch: &Batch, end: u64) -> usize {
        let count = if self.options.is_filtered() {
            ENTRIES_PER_READ
        } else {
            self.options.max_count - batch.records.len()
        };
        count.min(ENTRIES_PER_READ).min((end - batch.next_offset) as usize)
    }

    /// Reads entries from the batch's next offset on into `buffer`.
    /// Returns none only if the get is `cached_only` and would have had to wait for the disk.
    #[inline(always)]
    fn read_entries<'b>(&self, batch: &Batch, buffer: &'b mut [RawEntry]) -> Result<&'b [RawEntry]> {
        let queue_offsets = batch.next_offset..batch.queue_range.end;
        let max_count = buffer.len().min((queue_offsets.end - queue_offsets.start) as usize);
        let count = self.reader.entry_windows.read(
            self.queue,
            self.reader.queue_view.queues().files(),
            queue_offsets,
            self.options.cached_only,
            &mut buffer[..max_count],
        )?;
        Ok(&buffer[..count])
    }

    /// Adds the records of the first `count` of `entries` to the batch. The other entries serve only for prefetching.
    /// `Continue` tells the caller to read entries again, from the batch's next offset on.
    #[inline(always)]
    fn add_records(&mut self, batch: &mut Batch, entries: &[RawEntry], count: usize) -> Result<ControlFlow<Filled>> {
        let options = self.options;
        let must_check_cache = options.cached_only && !self.reader.are_all_cached(&entries[..count])?;
        // The first entry's record is needed at once, so prefetching starts at the second.
        let mut next_to_prefetch = 1;
        for (index, entry) in entries[..count].iter().map(Entry::decode).enumerate() {
            let is_unwanted = entry == Entry::FILLER || (entry.is_present() && !options.tags.may_pass(&entry));
            if is_unwanted {
                batch.next_offset += 1;
                continue;
            }
            if !self.has_room(batch, &entry) {
                return Ok(ControlFlow::Break(Filled::Done));
            }
            if must_check_cache && entry.is_present() && !self.reader.is_cached(entry.log_offset, entry.size.into())? {
                batch.status = GetStatus::NotCached;
                return Ok(ControlFlow::Break(Filled::Done));
            }

            let is_first_wanted = next_to_prefetch == 1;
            if is_first_wanted && entry.is_present() {
                self.prepare_reads(&mut batch.records, entry.log_offset, &entries[index..count])?;
            }
            while next_to_prefetch < entries.len().min(index + PREFETCH_DISTANCE) {
                self.prefetch(&batch.records, &entries[next_to_prefetch]);
                next_to_prefetch += 1;
            }

            match self.add_record(&mut batch.records, batch.next_offset, &entry)? {
                Outcome::Added => self.batch_bytes += entry.size as usize,
                Outcome::Skipped => self.skipped_bytes += entry.size as usize,
                Outcome::Failed(fault) => return self.handle_fault(batch, entry.log_offset, fault),
            }
            batch.next_offset += 1;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Whether the get's limits allow the record of `entry` too. An empty batch takes a record of any size.
    #[inline(always)]
    fn has_room(&self, batch: &Batch, entry: &Entry) -> bool {
        let is_full = batch.records.len() == self.options.max_count
            || self.batch_bytes + entry.size as usize > self.options.max_bytes;
        (!is_full || batch.records.is_empty()) && self.skipped_bytes < MAX_SKIPPED_BYTES
    }

    /// Gets ready to read the records of `entries`, the first of which is at `first_log_offset`. Unmapped records are
    /// read ahead. For mapped ones the mapping is looked up, since prefetching needs it.
    #[inline(always)]
    fn prepare_reads(&self, records: &mut Records, first_log_offset: u64, entries: &[RawEntry]) -> Result<()> {
        let files = self.reader.log.files();
        if files.is_unmapped(first_log_offset) {
            self.reader.read_ahead(records, entries, self.options)?;
        } else {
            records.load(files, first_log_offset, 0)?;
        }
        Ok(())
    }

    /// Starts loading an entry's record into the CPU's cache, unless the filter rules the record out.
    #[inline(always)]
    fn prefetch(&self, records: &Records, raw_entry: &RawEntry) {
        let entry = Entry::decode(raw_entry);
        if self.options.tags.may_pass(&entry) {
            records.prefetch(entry.log_offset, entry.size.min(MAX_PREFETCH_LEN) as usize);
        }
    }

    /// Loads and checks the record that `entry` points to, and adds it to `records` if the get wants it.
    #[inline(always)]
    fn add_record(&self, records: &mut Records, queue_offset: u64, entry: &Entry) -> Result<Outcome> {
        const MISMATCH: Outcome = Outcome::Failed(Fault::Mismatch);
        let files = self.reader.log.files();
        let Entry { log_offset, size, .. } = *entry;
        if !entry.is_present() || entry.end() > self.reader.visible_end() {
            return Ok(MISMATCH);
        }
        let has_matching_frame =
            |bytes: &[u8]| record::peek(bytes, log_offset, u64::MAX) == Ok(Frame::Record { size: size as usize });
        if size > MAX_TRUSTED_SIZE {
            let prefix = records.load(files, log_offset, PEEK_LEN as u32)?;
            if !prefix.is_some_and(has_matching_frame) {
                return Ok(MISMATCH);
            }
        }

        let Some(bytes) = records.load(files, log_offset, size)? else {
            return Ok(MISMATCH);
        };
        if !has_matching_frame(bytes) {
            return Ok(MISMATCH);
        }
        let Ok(record) = Record::parse(bytes) else {
            return Ok(MISMATCH);
        };
        if !belongs_at(&record, self.queue, queue_offset) {
            return Ok(MISMATCH);
        }
        if self.options.verify
            && let Err(flaw) = record.verify(files.requires_crc(log_offset))
        {
            return Ok(Outcome::Failed(Fault::DamagedRecord(flaw)));
        }

        if record.is_placeholder() || (self.options.is_filtered() && !self.options.lets_through(&record)) {
            return Ok(Outcome::Skipped);
        }
        records.push_loaded(log_offset, size);
        Ok(Outcome::Added)
    }

    /// Decides how the get goes on when the entry at the batch's next offset, which points to `log_offset`, has
    /// yielded no valid record. `Continue` means that the entry has been healed, and must be read again.
    #[inline(always)]
    fn handle_fault(&mut self, batch: &mut Batch, log_offset: u64, fault: Fault) -> Result<ControlFlow<Filled>> {
        // The valid messages are returned first, and the next get starts at the fault.
        if !batch.records.is_empty() {
            return Ok(ControlFlow::Break(Filled::Done));
        }
        // Telling expiry from damage may read the queue's files, and healing walks the log.
        if self.options.cached_only {
            batch.status = GetStatus::NotCached;
            return Ok(ControlFlow::Break(Filled::Done));
        }
        if self.reader.has_extent_changed(self.queue, self.extent)? {
            return Ok(ControlFlow::Break(Filled::Stale));
        }
        let files = self.reader.log.files();
        let queue_offset = batch.next_offset;
        let damage = match fault {
            Fault::DamagedRecord(flaw) => files.damage(log_offset, flaw),
            Fault::Mismatch if self.last_healed == Some(queue_offset) => files.damage(log_offset, Flaw::Magic),
            Fault::Mismatch => {
                self.last_healed = Some(queue_offset);
                match self.reader.heal(self.queue, queue_offset)? {
                    Healing::Healed => return Ok(ControlFlow::Continue(())),
                    Healing::MessageLost(damage) => damage,
                }
            }
        };
        batch.next_offset += 1;
        Err(Error::Damaged {
            damage,
            resume_at: Some(batch.next_offset),
        })
    }
}
