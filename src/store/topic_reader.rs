//! The reader of a whole topic for a consumer group.

use std::fmt;

use super::Store;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::format::topic;
#[cfg(doc)]
use crate::read::GetStatus;
use crate::read::{GetOptions, StartAt, TopicBatch, TopicCursor};

impl Store {
    /// Makes a reader of all queues of `topic`, which starts at the offsets that `group` has committed. In a queue
    /// without one it starts as `start` says. The topic need not exist yet.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::{GetOptions, Message, StartAt};
    ///
    /// store.put(&Message::new("orders", "paid").queue(3))?;
    /// let mut reader = store.read_topic("orders", "billing", StartAt::Earliest)?;
    /// while let Some(batch) = reader.next_batch(&GetOptions::default())? {
    ///     for record in &batch {
    ///         assert_eq!(record.body(), b"paid");
    ///     }
    ///     reader.commit()?;
    /// }
    /// assert_eq!(store.committed_offset("billing", "orders", 3)?, Some(1));
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] for a bad name, [`Error::BadMetadata`], [`Error::CatchingUp`], or [`Error::Closed`].
    pub fn read_topic(&self, topic: &str, group: &str, start: StartAt) -> Result<TopicReader> {
        topic::check_name(topic)?;
        topic::check_group(group)?;
        let offsets = GroupOffsets {
            store: self.clone(),
            group: group.into(),
            topic: topic.into(),
        };
        let reopens_seen = self.0.engine.reopen_count();
        let cursor = self.with(|engine| {
            let committed = |queue_id| offsets.committed(queue_id);
            TopicCursor::new(engine.reader().clone(), topic, start, committed)
        })?;
        Ok(TopicReader {
            offsets,
            cursor,
            reopens_seen,
        })
    }
}

/// Reads all queues of a topic for a consumer group. [`Store::read_topic`] makes one.
///
/// The queues that have messages take turns, one batch each, and idle queues cost a call nothing. A queue that is
/// created later is read from its first message. Messages that have expired or been purged are passed over.
///
/// A reader keeps its store open, as a clone of the [`Store`] does. It shares no work: two readers of one group each
/// get every message.
pub struct TopicReader {
    offsets: GroupOffsets,
    cursor: TopicCursor,
    /// How many of the store's reopens `cursor` takes into account.
    reopens_seen: usize,
}

impl TopicReader {
    /// The next batch, from the queue whose turn it is. Returns `None` if the reader has passed every message that was
    /// acknowledged before the call, and no other comes within [`GetOptions::wait`].
    ///
    /// A batch is empty in two cases. With [`GetStatus::NothingMatched`], a long run of messages was skipped, and there
    /// are more. With [`GetStatus::NotCached`], the same queue has the next turn: call again without
    /// [`GetOptions::cached_only`].
    ///
    /// # Errors
    /// As for [`Store::get`]. The reader can be used after any error. After [`Error::Damaged`] with an offset to go on
    /// from, it goes on past the damaged message; no other error moves it. A replica that truncates its log fails with
    /// [`Error::CatchingUp`] meanwhile, and the reader then goes on from the cut, if it had come further.
    pub fn next_batch(&mut self, options: &GetOptions) -> Result<Option<TopicBatch>> {
        self.follow_reopens()?;
        let committed = |queue_id| self.offsets.committed(queue_id);
        let batch = self.cursor.next_batch(options, committed);
        self.translate(batch)
    }

    /// Like [`TopicReader::next_batch`], in the manner of [`Store::get_async`]. Dropping the future loses no message.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// use mqstore::{GetOptions, Message, StartAt};
    ///
    /// let options = GetOptions::default().wait(std::time::Duration::from_secs(15));
    /// let mut reader = store.read_topic("orders", "billing", StartAt::Latest)?;
    /// store.put(&Message::new("orders", "paid").queue(3))?;
    /// # pollster::block_on(async {
    /// let batch = reader.next_batch_async(&options).await?.expect("a message has come");
    /// assert_eq!((batch.queue_id(), batch.next_offset()), (3, 1));
    /// # Ok::<(), mqstore::Error>(()) })?;
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`TopicReader::next_batch`].
    pub async fn next_batch_async(&mut self, options: &GetOptions) -> Result<Option<TopicBatch>> {
        self.follow_reopens()?;
        let committed = |queue_id| self.offsets.committed(queue_id);
        let batch = self.cursor.next_batch_async(options, committed).await;
        self.translate(batch)
    }

    /// Commits, with [`Store::commit_offset`], the offsets that have moved since the last commit. They lie past every
    /// batch that has been returned, so call this once those are dealt with. The first commit also records where
    /// [`StartAt::Latest`] has placed the reader.
    ///
    /// # Errors
    /// As for [`Store::commit_offset`], and [`Error::CatchingUp`]. The next call commits what this one has not.
    pub fn commit(&mut self) -> Result<()> {
        self.follow_reopens()?;
        let committed = self
            .cursor
            .commit(|queue_id, offset| self.offsets.commit(queue_id, offset));
        self.translate(committed)
    }

    /// Moves the cursor to the store's current engine, if a replica's rewind has replaced the one that it reads.
    fn follow_reopens(&mut self) -> Result<()> {
        let Some(reopened) = self.offsets.store.0.engine.reopened_since(self.reopens_seen) else {
            return Ok(());
        };
        let cursor = self
            .cursor
            .reopened(reopened.engine.reader().clone(), reopened.lowest_cut);
        self.cursor = self.translate(cursor)?;
        self.reopens_seen = reopened.count;
        Ok(())
    }

    fn translate<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.offsets.store.0.engine.translate(error))
    }
}

impl fmt::Debug for TopicReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicReader")
            .field("topic", &self.offsets.topic)
            .field("group", &self.offsets.group)
            .finish_non_exhaustive()
    }
}

/// One group's offsets in one topic.
struct GroupOffsets {
    store: Store,
    group: Box<str>,
    topic: Box<str>,
}

impl GroupOffsets {
    fn committed(&self, queue_id: u32) -> Result<Option<u64>> {
        self.store.committed_offset(&self.group, &self.topic, queue_id)
    }

    fn commit(&self, queue_id: u32, offset: u64) -> Result<()> {
        self.store.commit_offset(&self.group, &self.topic, queue_id, offset)
    }
}
