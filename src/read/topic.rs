//! Reading a whole topic: a position in each queue, and a get from each in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use super::{Batch, GetOptions, GetStatus, Iter, Reader};
use crate::consume_queue::{Queue, TopicWatch};
use crate::error::{Error, Result};
use crate::format::record::Record;
use crate::wait::{after, block_on};

/// Where a [`TopicReader`](crate::TopicReader) starts if its group has committed no offset in the topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StartAt {
    /// At the oldest message that is kept.
    Earliest,
    /// After the messages that were acknowledged before the reader was made.
    Latest,
}

/// A [`Batch`] from one queue of a topic. It has all of that type's methods, [`Batch::next_offset`] among them.
#[derive(Clone, Debug)]
pub struct TopicBatch {
    queue_id: u32,
    batch: Batch,
}

impl TopicBatch {
    /// The queue that the batch is from.
    pub fn queue_id(&self) -> u32 {
        self.queue_id
    }
}

impl Deref for TopicBatch {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.batch
    }
}

impl<'a> IntoIterator for &'a TopicBatch {
    type Item = Record<'a>;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.batch.iter()
    }
}

/// Looks up the offset that the reading group has committed for a queue id.
pub(crate) trait Committed: Fn(u32) -> Result<Option<u64>> {}

impl<F: Fn(u32) -> Result<Option<u64>>> Committed for F {}

/// How far one reader has come in one queue.
#[derive(Clone, Copy)]
struct Position {
    /// The queue offset to read next.
    next_offset: u64,
    /// How many of the queue's restarts `next_offset` takes into account.
    restarts_seen: u64,
}

impl Position {
    fn new(queue: &Queue, next_offset: u64) -> Self {
        Self {
            next_offset,
            restarts_seen: queue.last_restart().count,
        }
    }
}

/// How far one reader has come in a topic.
///
/// A position moves past a message only in the step that returns the message, so a dropped future loses nothing.
pub(crate) struct TopicCursor {
    reader: Arc<Reader>,
    watch: TopicWatch,
    positions: BTreeMap<u32, Position>,
    /// The ids of the queues whose positions have yet to be committed.
    uncommitted: BTreeSet<u32>,
}

impl TopicCursor {
    pub fn new(reader: Arc<Reader>, topic: &str, start: StartAt, committed: impl Committed) -> Result<Self> {
        reader.catch_up()?;
        let queues = reader.queue_view.queues().of_topic(topic);
        let mut cursor = Self::without_positions(reader, topic);
        let offsets: Vec<Option<u64>> = queues
            .iter()
            .map(|queue| committed(queue.id()))
            .collect::<Result<_>>()?;
        // A queue that a group with offsets has none for is newer than the group, which has yet to read all of it.
        let is_new_group = offsets.iter().all(Option::is_none);
        let start = if is_new_group { start } else { StartAt::Earliest };
        for (queue, offset) in queues.into_iter().zip(offsets) {
            let next_offset = match (offset, start) {
                (Some(offset), _) => offset,
                (None, StartAt::Earliest) => 0,
                (None, StartAt::Latest) => {
                    cursor.uncommitted.insert(queue.id());
                    queue.entries().end
                }
            };
            cursor.positions.insert(queue.id(), Position::new(&queue, next_offset));
        }
        cursor.watch_existing_queues();
        Ok(cursor)
    }

    /// This cursor's successor in a store that has been reopened, with its log cut at the log offset `cut`.
    /// A position beyond the cut goes back to it, since other messages get the queue offsets of those that were cut.
    pub fn reopened(&self, reader: Arc<Reader>, cut: u64) -> Result<Self> {
        reader.check_open()?;
        let topic = self.watch.topic();
        let queues = reader.queue_view.queues();
        let mut cursor = Self::without_positions(reader.clone(), topic);
        for (&queue_id, position) in &self.positions {
            let Some(queue) = queues.get(topic, queue_id) else {
                continue;
            };
            let first_after_cut = queue.range(queues.files(), cut)?.start;
            let next_offset = position.next_offset.min(first_after_cut);
            cursor.positions.insert(queue_id, Position::new(&queue, next_offset));
            if self.uncommitted.contains(&queue_id) {
                cursor.uncommitted.insert(queue_id);
            }
        }
        cursor.watch_existing_queues();
        Ok(cursor)
    }

    fn without_positions(reader: Arc<Reader>, topic: &str) -> Self {
        Self {
            watch: TopicWatch::new(reader.queue_view.queues(), topic),
            reader,
            positions: BTreeMap::new(),
            uncommitted: BTreeSet::new(),
        }
    }

    /// Adds the queues that the topic has now to the watch, in the order of their ids.
    fn watch_existing_queues(&mut self) {
        let mut queues = self.reader.queue_view.queues().of_topic(self.watch.topic());
        queues.sort_unstable_by_key(|queue| queue.id());
        for queue in queues {
            match self.positions.get(&queue.id()) {
                Some(position) => self.watch.list_when_readable(&queue, position.next_offset),
                None => self.watch.list_last(queue.id()),
            }
        }
    }

    pub fn next_batch(&mut self, options: &GetOptions, committed: impl Committed) -> Result<Option<TopicBatch>> {
        let deadline = after(options.wait);
        loop {
            self.reader.dispatcher.catch_up()?;
            let batch = self.read_round(options, &committed)?;
            if batch.is_some() || !self.should_wait(options, deadline)? {
                return Ok(batch);
            }
            if block_on(self.wait_for_ready_queue(), deadline).is_none() {
                return Ok(None);
            }
        }
    }

    pub async fn next_batch_async(
        &mut self,
        options: &GetOptions,
        committed: impl Committed,
    ) -> Result<Option<TopicBatch>> {
        let deadline = after(options.wait);
        loop {
            self.reader.wait_for_dispatch().await;
            let batch = self.read_round(options, &committed)?;
            if batch.is_some() || !self.should_wait(options, deadline)? {
                return Ok(batch);
            }
            let ready = self.reader.timer.until(deadline, self.wait_for_ready_queue());
            if ready.await.is_none() {
                return Ok(None);
            }
        }
    }

    /// Whether a call that has found nothing has time left. Messages that the filter rejects may never stop coming,
    /// so the deadline is checked even though a queue may be ready.
    fn should_wait(&self, options: &GetOptions, deadline: Option<Instant>) -> Result<bool> {
        if options.wait.is_zero() {
            return Ok(false);
        }
        self.reader.check_can_wait()?;
        Ok(deadline.is_none_or(|deadline| Instant::now() < deadline))
    }

    /// Resolves when some queue may have something to read, or when the store is closed.
    async fn wait_for_ready_queue(&self) {
        let health = self.reader.log.health();
        let _waiting = self.reader.dispatcher.register_waiting_reader();
        self.watch.any_ready(|| health.is_stopped()).await;
    }

    /// Gives each queue that is ready now a turn, until one has a batch for the caller.
    fn read_round(&mut self, options: &GetOptions, committed: &impl Committed) -> Result<Option<TopicBatch>> {
        self.reader.check_open()?;
        for _ in 0..self.watch.ready_count() {
            let Some(queue_id) = self.watch.take_ready() else { break };
            let turn = self.take_turn(queue_id, options, committed);
            // A queue that fails is tried again after the others, so that it holds none of them up.
            if let Some(batch) = turn.inspect_err(|_| self.watch.list_last(queue_id))? {
                return Ok(Some(TopicBatch { queue_id, batch }));
            }
        }
        self.reader.log.positions().check_confirmed()?;
        Ok(None)
    }

    /// Reads one batch from a queue, and arranges the queue's next turn. Returns `None` if the queue has been read to
    /// its end without a message.
    fn take_turn(&mut self, queue_id: u32, options: &GetOptions, committed: &impl Committed) -> Result<Option<Batch>> {
        let Some(queue) = self.reader.queue_view.queues().get(self.watch.topic(), queue_id) else {
            return Ok(None);
        };
        let batch = loop {
            let from = self.next_offset_in(&queue, committed)?;
            let result = self.reader.read_batch(queue.topic(), queue_id, from, options);
            if let Err(Error::Damaged {
                resume_at: Some(resume_at),
                ..
            }) = &result
            {
                self.move_to(queue_id, *resume_at);
            }
            let batch = result?;
            self.move_to(queue_id, batch.next_offset);
            if !matches!(batch.status, GetStatus::Expired | GetStatus::BeyondEnd) {
                break batch;
            }
        };
        if batch.status == GetStatus::NotCached {
            // The caller's next call, which may wait for the disk, is meant for this queue.
            self.watch.list_first(queue_id);
            return Ok(Some(batch));
        }
        self.watch.list_when_readable(&queue, batch.next_offset);
        // A restart since the get may have left the queue with the same end, and other messages.
        if self.positions[&queue_id].restarts_seen != queue.last_restart().count {
            self.watch.list_last(queue_id);
        }
        let is_exhausted = batch.is_empty() && batch.next_offset >= batch.queue_range.end;
        Ok((!is_exhausted).then_some(batch))
    }

    /// The queue offset to read next. A queue without a position is newer than the cursor, so all its messages are new.
    fn next_offset_in(&mut self, queue: &Queue, committed: &impl Committed) -> Result<u64> {
        let Some(position) = self.positions.get_mut(&queue.id()) else {
            let next_offset = committed(queue.id())?.unwrap_or(0);
            self.positions.insert(queue.id(), Position::new(queue, next_offset));
            return Ok(next_offset);
        };
        let restart = queue.last_restart();
        if restart.count != position.restarts_seen {
            position.restarts_seen = restart.count;
            position.next_offset = position.next_offset.min(restart.queue_offset);
        }
        Ok(position.next_offset)
    }

    fn move_to(&mut self, queue_id: u32, next_offset: u64) {
        let Some(position) = self.positions.get_mut(&queue_id) else {
            return;
        };
        if next_offset > position.next_offset {
            self.uncommitted.insert(queue_id);
        }
        position.next_offset = next_offset;
    }

    /// Calls `commit` with the queue id and the next offset of each position that has yet to be committed.
    /// The queues of a deleted topic are left out, since its offsets were deleted with it.
    pub fn commit(&mut self, commit: impl Fn(u32, u64) -> Result<()>) -> Result<()> {
        let queue_view = &self.reader.queue_view;
        while let Some(&queue_id) = self.uncommitted.first() {
            if let Some(queue) = queue_view.queues().get(self.watch.topic(), queue_id)
                && !queue_view.is_deleted(&queue)?
            {
                commit(queue_id, self.positions[&queue_id].next_offset)?;
            }
            self.uncommitted.remove(&queue_id);
        }
        Ok(())
    }
}
