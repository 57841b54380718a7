//! Adopting the messages that RocketMQ's POP consumers had in flight, so that they come again.
//!
//! RocketMQ moves a group's offset past a message when it is popped. It writes a *checkpoint* for the pop and a note
//! for each acknowledgement, as timers for its revive topic, so our scheduler delivers them there when the invisible
//! time ends. What no note covers gets a lease that is visible at once.
//!
//! A message that RocketMQ has already moved to the group's POP retry topic no longer says where it came from.
//! Its lease points to a copy, and borrows the offset of a message that is done.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;

use super::Pop;
use super::carry::Carried;
use super::lease::{InFlight, Lease, QueueChange};
use super::session::Session;
use crate::broker::core::error::Result;
use crate::broker::core::leadership::Term;
use crate::broker::core::names::{self, FIRST_POP_TIME, RETRY_PREFIX};
use crate::broker::core::own_writes::is_about_message;
use crate::broker::core::records::{MAX_SCAN_COUNT, QueueCursor, READ_COUNT, waiting_message};
use crate::{GetOptions, OwnedRecord, Record};

const REVIVE_TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";
/// This group's offset in a revive queue is that of the last record that is dealt with, and not of the next.
const REVIVE_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";
/// A checkpoint's notes reach the revive queue within this time after it, and after the end of its invisible time.
const NOTE_DELAY_MS: i64 = 3000;

/// What this term has yet to adopt.
pub struct Adoption {
    revive_queues: Vec<ReviveQueue>,
    retry_topics: Vec<RetryTopic>,
}

struct ReviveQueue {
    topic: String,
    queue_id: u32,
}

struct RetryTopic {
    name: String,
    group: String,
    /// The topic whose retries it has.
    topic: String,
    /// The first offset that has yet to be looked at.
    next: u64,
}

/// Names one pop of one queue.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct PopId {
    #[serde(rename = "c")]
    group: String,
    #[serde(rename = "t")]
    topic: String,
    #[serde(rename = "q")]
    queue_id: u32,
    #[serde(rename = "pt")]
    popped_at: i64,
}

#[derive(Deserialize)]
struct Checkpoint {
    #[serde(flatten)]
    pop: PopId,
    #[serde(rename = "it")]
    invisible_ms: i64,
    #[serde(rename = "so")]
    start_offset: u64,
    #[serde(rename = "n")]
    count: u8,
    /// The distance of each message from `start_offset`. Without any, the messages follow each other.
    #[serde(rename = "d", default)]
    distances: Vec<u32>,
    /// Bit `n` is set if message `n` was acknowledged before the checkpoint was written.
    #[serde(rename = "bm", default)]
    acknowledged: i32,
}

impl Checkpoint {
    fn unacknowledged_offsets(&self) -> impl Iterator<Item = u64> {
        let indexes = (0..u32::from(self.count).min(i32::BITS)).filter(|index| self.acknowledged >> index & 1 == 0);
        let distances = indexes.map(|index| self.distances.get(index as usize).copied().unwrap_or(index));
        distances.map(|distance| self.start_offset.saturating_add(distance.into()))
    }
}

/// The acknowledgement of one message, or of several.
#[derive(Deserialize)]
struct Note {
    #[serde(flatten)]
    pop: PopId,
    #[serde(rename = "ao", default)]
    offset: i64,
    #[serde(rename = "aol")]
    offsets: Option<Vec<i64>>,
}

/// A stretch of a revive queue.
#[derive(Default)]
struct Stretch {
    /// The checkpoints whose notes have all come, up to the first of which that is not sure.
    ripe: Vec<Checkpoint>,
    first_unripe: Option<u64>,
    acknowledged: HashSet<(PopId, i64)>,
}

impl Stretch {
    fn add(&mut self, record: &Record<'_>, now: i64) -> serde_json::Result<()> {
        if record.tag() != Some("ck") {
            let note: Note = serde_json::from_slice(record.body())?;
            let offsets = note.offsets.unwrap_or_else(|| vec![note.offset]);
            self.acknowledged
                .extend(offsets.into_iter().map(|offset| (note.pop.clone(), offset)));
        } else if self.first_unripe.is_none() {
            let checkpoint: Checkpoint = serde_json::from_slice(record.body())?;
            let visible_at = checkpoint.pop.popped_at.saturating_add(checkpoint.invisible_ms);
            if visible_at.max(record.store_timestamp()).saturating_add(NOTE_DELAY_MS) <= now {
                self.ripe.push(checkpoint);
            } else {
                self.first_unripe = Some(record.queue_offset());
            }
        }
        Ok(())
    }
}

/// RocketMQ's two names for the retry topic of a group and a topic differ in the sign between those.
const RETRY_SEPARATORS: [char; 2] = ['_', '+'];

impl Pop {
    /// Adopts a round of what RocketMQ has left in flight. After a crash some of that may be adopted twice.
    pub(in crate::broker::core) fn adopt(&self, term: &Term<'_>) -> Result<()> {
        let mut adoption = self.adoption.lock(term, || self.find_what_to_adopt())?;
        if self.reserve.room_for_leases().count == 0 {
            return Ok(());
        }
        for queue in &adoption.revive_queues {
            self.adopt_checkpoints(term, queue)?;
        }
        while let Some(retries) = adoption.retry_topics.last_mut() {
            if self.adopt_retries(term, retries)? {
                break;
            }
            adoption.retry_topics.pop();
        }
        Ok(())
    }

    fn find_what_to_adopt(&self) -> Result<Adoption> {
        let mut revive_queues = Vec::new();
        for topic in self.store.topics()? {
            if topic.name.starts_with(REVIVE_TOPIC_PREFIX) {
                let queue = |queue_id| ReviveQueue {
                    topic: topic.name.clone(),
                    queue_id,
                };
                revive_queues.extend((0..topic.queues).map(queue));
            }
        }
        let mut retry_topics = Vec::new();
        if !revive_queues.is_empty() {
            let rows = self.store.consumer_offsets()?.into_iter();
            for (group, topic) in BTreeSet::from_iter(rows.map(|row| (row.group, row.topic))) {
                for separator in RETRY_SEPARATORS {
                    let name = format!("{RETRY_PREFIX}{group}{separator}{topic}");
                    if self.store.topic_settings(&name)?.is_some() {
                        retry_topics.push(RetryTopic {
                            next: self.store.committed_offset(&group, &name, 0)?.unwrap_or(0),
                            name,
                            group: group.clone(),
                            topic: topic.clone(),
                        });
                    }
                }
            }
        }
        Ok(Adoption {
            revive_queues,
            retry_topics,
        })
    }

    fn adopt_checkpoints(&self, term: &Term<'_>, queue: &ReviveQueue) -> Result<()> {
        let last_done = self
            .store
            .committed_offset(REVIVE_GROUP, &queue.topic, queue.queue_id)?;
        let start = last_done.map_or(0, |last| last + 1);
        let now = self.clock.now_ms();
        let mut stretch = Stretch::default();
        let mut cursor = QueueCursor::new(&queue.topic, queue.queue_id, start);
        let first_kept = self.store.queue_range(&queue.topic, queue.queue_id)?.start;
        cursor.read_below(&self.store, start.max(first_kept) + MAX_SCAN_COUNT, |record| {
            if let Err(error) = stretch.add(record, now) {
                log::error!(
                    "record {} of {} is left out: {error}",
                    record.queue_offset(),
                    queue.topic
                );
            }
        })?;
        for checkpoint in &stretch.ripe {
            let is_open = |offset: &u64| !stretch.acknowledged.contains(&(checkpoint.pop.clone(), *offset as i64));
            for offset in checkpoint.unacknowledged_offsets().filter(is_open) {
                self.adopt_message(term, &checkpoint.pop, offset)?;
            }
        }
        let done_below = stretch.first_unripe.unwrap_or(cursor.next);
        if done_below > start {
            self.store
                .commit_offset(REVIVE_GROUP, &queue.topic, queue.queue_id, done_below - 1)?;
        }
        Ok(())
    }

    fn adopt_message(&self, term: &Term<'_>, pop: &PopId, offset: u64) -> Result<()> {
        if !self.store.queue_range(&pop.topic, pop.queue_id)?.contains(&offset) {
            return Ok(());
        }
        let Some(message) = waiting_message(&self.store, &pop.topic, pop.queue_id, offset)? else {
            return Ok(());
        };
        let after_group = pop.topic.strip_prefix(&names::retry_topic(&pop.group));
        match after_group.and_then(|rest| rest.strip_prefix(RETRY_SEPARATORS)) {
            Some(topic) => self.in_session_of(term, &pop.group, topic, |session| session.adopt_retry(message)),
            None => self.in_session_of(term, &pop.group, &pop.topic, |session| session.adopt(&message.record())),
        }
    }

    /// Adopts some of the retries that no consumer has popped, and returns whether there may be more.
    fn adopt_retries(&self, term: &Term<'_>, retries: &mut RetryTopic) -> Result<bool> {
        let mut cursor = QueueCursor::new(&retries.name, 0, retries.next);
        let Some(batch) = cursor.peek(&self.store, &GetOptions::default().max_count(READ_COUNT))? else {
            return Ok(false);
        };
        // The other records of the topic are our own copies of messages in flight.
        for record in batch.iter().filter(|record| record.property(FIRST_POP_TIME).is_some()) {
            let adopt = |session: &mut Session<'_>| session.adopt_retry(record.into());
            self.in_session_of(term, &retries.group, &retries.topic, adopt)?;
            retries.next = record.queue_offset() + 1;
            self.store
                .commit_offset(&retries.group, &retries.name, 0, retries.next)?;
        }
        retries.next = batch.next_offset();
        Ok(true)
    }
}

impl Session<'_> {
    /// The lease of a message that has been received this often, and is visible now.
    pub fn visible_lease(&self, offset: u64, record: &Record<'_>, attempt: u32) -> Lease {
        let now = self.pop.clock.now_ms();
        Lease {
            offset,
            log_offset: record.log_offset(),
            size: record.as_bytes().len() as u32,
            copy: None,
            attempt,
            received_at: now,
            visible_at: now,
            hidden_at: now,
        }
    }

    /// Puts a message of the topic in flight, unless it will come again anyway.
    fn adopt(&mut self, record: &Record<'_>) -> Result<()> {
        let queue_id = record.queue_id();
        let offset = record.queue_offset();
        self.forget_if_moved(queue_id)?;
        let next = self.next_offset(queue_id)?;
        if offset >= next {
            return Ok(());
        }
        // A retry may have borrowed the offset.
        if self.ledger.lease(queue_id, offset).is_some() {
            return self.adopt_retry(record.into());
        }
        self.change(&[QueueChange {
            next: Some(next),
            ..QueueChange::leasing(queue_id, self.visible_lease(offset, record, 1))
        }])
    }

    /// Puts a copy of the message in flight, under an offset that is free.
    fn adopt_retry(&mut self, message: OwnedRecord) -> Result<()> {
        self.forget_moved_queues()?;
        let record = message.record();
        let id = record.message_id();
        let Some((queue_id, offset)) = self.free_offset()? else {
            log::warn!(
                "the retry with id {id} is not delivered, since group {} has been reset or deleted",
                self.group
            );
            return Ok(());
        };
        let lease = self.visible_lease(offset, &record, record.reconsume_times().max(1) as u32);
        let in_flight = InFlight { queue_id, lease };
        match self.write_copies(&[Carried { in_flight, message }]) {
            Err(error) if is_about_message(&error) => log::error!("the retry with id {id} is not delivered: {error}"),
            result => result?,
        }
        Ok(())
    }

    /// A queue, and an offset in it that the group has passed and that has no lease.
    pub fn free_offset(&self) -> Result<Option<(u32, u64)>> {
        let queue_count = self
            .pop
            .topics
            .find(self.topic)?
            .map_or(0, |topic| topic.readable_queues());
        for queue_id in 0..queue_count {
            // Every offset below the committed one is free, and the others are searched only if there is none.
            let committed = self.committed_offset(queue_id)?.unwrap_or(0);
            let mut candidates = committed
                .checked_sub(1)
                .into_iter()
                .chain(committed..self.next_offset(queue_id)?);
            if let Some(offset) = candidates.find(|offset| self.ledger.lease(queue_id, *offset).is_none()) {
                return Ok(Some((queue_id, offset)));
            }
        }
        Ok(None)
    }
}
