//! A get: reading a queue from a queue offset on, and waiting at the queue's end for new messages.

use std::ops::Range;
use std::sync::Arc;

use super::refresh::Recheck;
use super::{Batch, Filled, GetOptions, GetStatus, Reader, Records};
use crate::commit_log::QueueRead;
use crate::consume_queue::Queue;
use crate::error::{Error, Result};
use crate::metrics::Timed;
use crate::queue_view::Extent;
use crate::wait::{after, block_on};

impl Reader {
    pub fn get(&self, topic: &str, queue_id: u32, requested_offset: u64, options: &GetOptions) -> Result<Batch> {
        // A get that does not wait is spared reading the clock.
        let deadline = if options.wait.is_zero() {
            None
        } else {
            after(options.wait)
        };
        let mut from = requested_offset;
        loop {
            if self.needs_dispatch(topic, queue_id, from, options) {
                self.dispatcher.catch_up()?;
            }
            let batch = self.read_batch(topic, queue_id, from, options)?;
            if should_wait(&batch, options) {
                self.check_can_wait()?;
                from = batch.next_offset;
                let arrived = block_on(self.wait_for_entry(topic, queue_id, from), deadline);
                if arrived.is_some() {
                    continue;
                }
            }
            return Ok(with_final_status(batch, requested_offset));
        }
    }

    pub async fn get_async(
        &self,
        topic: &str,
        queue_id: u32,
        requested_offset: u64,
        options: &GetOptions,
    ) -> Result<Batch> {
        let deadline = after(options.wait);
        let mut from = requested_offset;
        loop {
            if self.needs_dispatch(topic, queue_id, from, options) {
                self.wait_for_dispatch().await;
            }
            let batch = self.read_batch(topic, queue_id, from, options)?;
            if should_wait(&batch, options) {
                self.check_can_wait()?;
                from = batch.next_offset;
                let arrived = self
                    .timer
                    .until(deadline, self.wait_for_entry(topic, queue_id, from))
                    .await;
                if arrived.is_some() {
                    continue;
                }
            }
            return Ok(with_final_status(batch, requested_offset));
        }
    }

    /// Whether a get must let the dispatcher catch up first. A get that can be filled from the entries that are
    /// dispatched already does not wait for the rest.
    #[inline]
    fn needs_dispatch(&self, topic: &str, queue_id: u32, from: u64, options: &GetOptions) -> bool {
        if self.dispatcher.is_caught_up() {
            return false;
        }
        let Some(queue) = self.queue_view.queues().get(topic, queue_id) else {
            return true;
        };
        let wanted_end = from.saturating_add(options.max_count as u64);
        options.is_filtered() || queue.entries().end < wanted_end
    }

    /// Resolves when every acknowledged message is readable.
    pub(super) async fn wait_for_dispatch(&self) {
        // Dispatch takes this long only when a full disk keeps the transient pool from being committed.
        let deadline = after(self.config.sync_flush_timeout);
        self.timer.until(deadline, self.dispatcher.caught_up()).await;
    }

    /// Fails in a read-only store, whose queues never get a message that could end a wait.
    pub(super) fn check_can_wait(&self) -> Result<()> {
        if self.log.files().is_read_only() {
            return Err(Error::invalid_request(
                "cannot wait for messages: a read-only store's queues do not see the puts that follow its open; \
                 open it again, or follow the log with `Store::scan`",
            ));
        }
        Ok(())
    }

    /// Resolves when the queue exists and has an entry at `queue_offset`, or when the store is closed.
    async fn wait_for_entry(&self, topic: &str, queue_id: u32, queue_offset: u64) {
        let queues = self.queue_view.queues();
        let health = self.log.health();
        let is_stopped = || health.is_stopped();
        let _waiting = self.dispatcher.register_waiting_reader();
        let queue = match queues.get(topic, queue_id) {
            Some(queue) => Some(queue),
            None => queues.creation(topic, queue_id, is_stopped).await,
        };
        if let Some(queue) = queue {
            queue.arrival(queue_offset, is_stopped).await;
        }
    }

    /// Reads what the queue has from the queue offset `from` on, without waiting for new messages.
    pub(super) fn read_batch(&self, topic: &str, queue_id: u32, from: u64, options: &GetOptions) -> Result<Batch> {
        self.check_open()?;
        let stopwatch = self.log.meters().sample(Timed::Get);
        let queue = self.queue_view.queues().get(topic, queue_id);
        let dispatched = self.log.positions().dispatched().get();
        loop {
            let batch = match &queue {
                Some(queue) => self.try_read_batch(queue, from, options)?,
                None => Some(empty_batch(from, 0..0)),
            };
            let Some(mut batch) = batch else { continue };
            if !batch.records.is_empty() {
                batch.status = GetStatus::Found;
            }
            if let Some(queue) = &queue {
                self.note_read(queue, from, &batch, dispatched);
            }
            self.log.meters().stop(stopwatch, Timed::Get);
            self.log.positions().check_confirmed()?;
            return Ok(batch);
        }
    }

    /// Tells the log what has been read, so that it knows which pages can be dropped. `dispatched` is from before the get.
    fn note_read(&self, queue: &Queue, from: u64, batch: &Batch, dispatched: u64) {
        if self.log.files().is_read_only() {
            return;
        }
        let is_at_end = batch.next_offset == batch.queue_range.end;
        let last_log_offset = batch.records.log_offsets().next_back();
        let read = QueueRead {
            queue_serial: queue.serial(),
            from,
            next_offset: batch.next_offset,
            log_offset: if is_at_end { Some(dispatched) } else { last_log_offset },
            is_at_end,
        };
        let first_read_count = if batch.is_empty() {
            0
        } else {
            queue.note_read_to(batch.next_offset)
        };
        let visible_end = self.visible_end();
        let newest_first = batch.records.log_offsets().rev().take(first_read_count as usize);
        let first_reads = newest_first.filter(|log_offset| *log_offset < visible_end);
        self.log.readers().note_read(&read, first_reads);
    }

    /// Makes one attempt at a batch. Returns `None` if the queue's messages have moved meanwhile.
    #[inline(always)]
    fn try_read_batch(&self, queue: &Arc<Queue>, from: u64, options: &GetOptions) -> Result<Option<Batch>> {
        let extent = if options.cached_only {
            self.queue_view.known_extent(queue)
        } else {
            Some(self.queue_view.extent(queue)?)
        };
        let Some(extent) = extent else {
            return Ok(Some(self.batch_without_extent(queue, from)));
        };
        let mut batch = empty_batch(from, extent.whole());
        let filled = if batch.queue_range.contains(&from) {
            self.fill(&mut batch, queue, &extent, options)?
        } else if from < batch.queue_range.start {
            batch.next_offset = from;
            self.pass_expired(&mut batch, extent.whole().start, queue, &extent, options)?
        } else {
            Filled::Done
        };
        Ok((filled != Filled::Stale).then_some(batch))
    }

    /// The result of a `cached_only` get from a queue whose min offset is known only to its files.
    /// A get at or beyond the queue's end does not depend on that offset, so a tailing reader is not sent to the disk.
    #[cold]
    fn batch_without_extent(&self, queue: &Queue, from: u64) -> Batch {
        let entries = queue.entries();
        // In a read-only store, a manifest that has yet to be read may move the end too.
        let needs_files = from < entries.end || self.log.files().is_read_only();
        let mut batch = empty_batch(from, entries);
        if needs_files {
            batch.status = GetStatus::NotCached;
            batch.next_offset = from;
        }
        batch
    }

    /// Ends a get that has come to messages that `extent` shows as expired, up to the queue offset `resume_at`.
    #[cold]
    fn pass_expired(
        &self,
        batch: &mut Batch,
        resume_at: u64,
        queue: &Queue,
        extent: &Extent,
        options: &GetOptions,
    ) -> Result<Filled> {
        match self.recheck_extent(queue, extent, options)? {
            Recheck::Changed => return Ok(Filled::Stale),
            Recheck::NeedsFiles => batch.status = GetStatus::NotCached,
            Recheck::Unchanged if batch.is_empty() => {
                batch.status = GetStatus::Expired;
                batch.next_offset = resume_at;
            }
            Recheck::Unchanged => {}
        }
        Ok(Filled::Done)
    }

    /// Fills `batch` from its next offset on: first from the queue's compacted part, and then from the log.
    #[inline]
    fn fill(&self, batch: &mut Batch, queue: &Arc<Queue>, extent: &Extent, options: &GetOptions) -> Result<Filled> {
        if let Some(compacted) = &extent.compacted
            && batch.next_offset < compacted.manifest.end
        {
            let filled = self.fill_from_compacted(batch, compacted, options)?;
            if filled != Filled::PartExhausted {
                return Ok(filled);
            }
        }
        if batch.next_offset >= extent.log.start {
            return self.fill_from_log(batch, queue, extent, options);
        }
        // The log has expired beyond the compacted part's end, as happens under RocketMQ or with compaction turned off.
        self.pass_expired(batch, extent.log.start, queue, extent, options)
    }
}

/// The result of a get from the queue offset `from` for as long as it has found no message.
#[inline(always)]
fn empty_batch(from: u64, queue_range: Range<u64>) -> Batch {
    let status = if queue_range.contains(&from) {
        GetStatus::NothingMatched
    } else if from < queue_range.start {
        GetStatus::Expired
    } else if from > queue_range.end {
        GetStatus::BeyondEnd
    } else {
        GetStatus::NothingNew
    };
    Batch {
        records: Records::default(),
        status,
        next_offset: from.clamp(queue_range.start, queue_range.end),
        queue_range,
    }
}

/// Whether the get may wait, and has reached the queue's end without finding a message.
fn should_wait(batch: &Batch, options: &GetOptions) -> bool {
    !options.wait.is_zero()
        && matches!(batch.status, GetStatus::NothingNew | GetStatus::NothingMatched)
        && batch.next_offset == batch.queue_range.end
}

/// Corrects the status of a waiting get whose last round found nothing new, but whose earlier rounds skipped messages.
fn with_final_status(mut batch: Batch, requested_offset: u64) -> Batch {
    if batch.status == GetStatus::NothingNew && batch.next_offset > requested_offset {
        batch.status = GetStatus::NothingMatched;
    }
    batch
}
