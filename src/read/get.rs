//! Reading a queue by offset.

use std::ops::Range;
use std::sync::Arc;

use super::{Batch, GetOptions, GetStatus, Reader, Records};
use crate::consume_queue::Queue;
use crate::error::Result;
use crate::format::queue_entry::ENTRY_LEN;
use crate::metrics::Timed;
use crate::queue_view::Extent;
use crate::wait::{after, block_on};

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
        let deadline = if options.wait.is_zero() {
            None
        } else {
            after(options.wait)
        };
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
                // Only a pool that a full disk keeps from being committed takes as long as this timeout.
                self.timer
                    .until(after(self.config.sync_flush_timeout), self.dispatcher.caught_up())
                    .await;
            }
            let batch = self.read(topic, queue_id, from, options)?;
            if !should_wait(&batch, options)
                || self
                    .timer
                    .until(deadline, self.arrival(topic, queue_id, batch.next_offset))
                    .await
                    .is_none()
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
        !self.dispatcher.is_caught_up() && !self.queue_view.queues().get(topic, queue_id).is_some_and(can_fill)
    }

    /// Resolves when the queue has an entry at `offset`, or the store is closed.
    async fn arrival(&self, topic: &str, queue_id: u32, offset: u64) {
        let (queues, health) = (self.queue_view.queues(), self.log.health());
        let _waiting = self.dispatcher.register_waiting_reader();
        loop {
            let created = queues.created().get();
            if let Some(queue) = queues.get(topic, queue_id) {
                return queue.arrival(offset, || health.is_stopped()).await;
            }
            if !queues.created().reached(created + 1, || health.is_stopped()).await {
                return;
            }
        }
    }

    fn read(&self, topic: &str, queue_id: u32, from: u64, options: &GetOptions) -> Result<Batch> {
        self.check_open()?;
        let watch = self.log.meters().sample(Timed::Get);
        let queue = self.queue_view.queues().get(topic, queue_id);
        loop {
            let extent = queue
                .as_ref()
                .map_or_else(|| Ok(Extent::default()), |queue| self.queue_view.extent(queue))?;
            let queue_range @ Range { start, end } = extent.whole();
            let (records, next_offset) = (Records::default(), from.clamp(start, end));
            let mut batch = Batch {
                records,
                status: GetStatus::NothingMatched,
                next_offset,
                queue_range,
            };
            match &queue {
                Some(queue) if (start..end).contains(&from) => {
                    if self.fill_from_both(&mut batch, queue, &extent, options)? == Filled::Overtaken {
                        continue;
                    }
                }
                _ if from < start => {
                    if queue
                        .as_ref()
                        .map_or(Ok(false), |queue| self.notice_changes(queue, &extent))?
                    {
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
            self.log.meters().stop(watch, Timed::Get);
            return self.log.positions().check_confirmed().map(|()| batch);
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
        if let Some(compacted) = extent
            .compacted
            .as_ref()
            .filter(|found| batch.next_offset < found.manifest.end)
        {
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
    pub(super) fn notice_changes(&self, queue: &Queue, extent: &Extent) -> Result<bool> {
        let (log, queues, compacted) = (&self.log, self.queue_view.queues(), self.queue_view.compacted());
        log.files().refresh_start()?;
        if log.files().is_read_only()
            && (log.files().start() > self.settled_start || log.files().start() > 0 && log.files().has_writer()?)
        {
            let first_file = queues
                .files()
                .list(queue.topic(), queue.id())?
                .first()
                .map(|(name, _)| name / ENTRY_LEN as u64);
            queue.expire_below(first_file.unwrap_or(u64::MAX));
            compacted.reload(queue.topic(), queue.id())?;
        }
        let (now, end_of) = (self.queue_view.extent(queue)?, |extent: &Extent| {
            Some(extent.compacted.as_ref()?.manifest.end)
        });
        Ok(now.log.start != extent.log.start || end_of(&now) != end_of(extent))
    }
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
