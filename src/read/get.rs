//! A get: reading a queue from a queue offset on, and waiting at the queue's end for new messages.

use std::ops::Range;
use std::sync::Arc;

use super::{Batch, Filled, GetOptions, GetStatus, Reader, Records};
use crate::consume_queue::Queue;
use crate::error::Result;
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
                // Dispatch takes this long only when a full disk keeps the transient pool from being committed.
                let dispatch_deadline = after(self.config.sync_flush_timeout);
                self.timer.until(dispatch_deadline, self.dispatcher.caught_up()).await;
            }
            let batch = self.read_batch(topic, queue_id, from, options)?;
            if should_wait(&batch, options) {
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
        options.tags.is_active() || queue.entries().end < wanted_end
    }

    /// Resolves when the queue exists and has an entry at `queue_offset`, or when the store is closed.
    async fn wait_for_entry(&self, topic: &str, queue_id: u32, queue_offset: u64) {
        let queues = self.queue_view.queues();
        let health = self.log.health();
        let is_stopped = || health.is_stopped();
        let _waiting = self.dispatcher.register_waiting_reader();
        loop {
            let created_count = queues.created().get();
            if let Some(queue) = queues.get(topic, queue_id) {
                return queue.arrival(queue_offset, is_stopped).await;
            }
            let has_new_queue = queues.created().reached(created_count + 1, is_stopped).await;
            if !has_new_queue {
                return;
            }
        }
    }

    /// Reads what the queue has from the queue offset `from` on, without waiting for new messages.
    fn read_batch(&self, topic: &str, queue_id: u32, from: u64, options: &GetOptions) -> Result<Batch> {
        self.check_open()?;
        let stopwatch = self.log.meters().sample(Timed::Get);
        let queue = self.queue_view.queues().get(topic, queue_id);
        loop {
            let extent = match &queue {
                Some(queue) => self.queue_view.extent(queue)?,
                None => Extent::default(),
            };
            let mut batch = empty_batch(from, extent.whole());
            let is_stale = match &queue {
                Some(queue) if batch.queue_range.contains(&from) => {
                    self.fill(&mut batch, queue, &extent, options)? == Filled::Stale
                }
                Some(queue) if from < batch.queue_range.start => self.has_extent_changed(queue, &extent)?,
                _ => false,
            };
            if is_stale {
                continue;
            }
            if !batch.records.is_empty() {
                batch.status = GetStatus::Found;
            }
            self.log.meters().stop(stopwatch, Timed::Get);
            self.log.positions().check_confirmed()?;
            return Ok(batch);
        }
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
        if self.has_extent_changed(queue, extent)? {
            return Ok(Filled::Stale);
        }
        // The log has expired beyond the compacted part's end, as happens under RocketMQ or with compaction turned off.
        if batch.is_empty() {
            batch.status = GetStatus::Expired;
            batch.next_offset = extent.log.start;
        }
        Ok(Filled::Done)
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
