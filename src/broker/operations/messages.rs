//! Finding messages, and following one through its groups' retries to their dead letters.

use serde::{Deserialize, Serialize};

use super::Operations;
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::dead_letters::Resent;
use crate::broker::core::envelope::Envelope;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::names::{self, ORIGIN_MESSAGE_ID, RETRY_TOPIC, SCHEDULE_TOPIC, UNIQUE_KEY, real_topic};
use crate::broker::core::pop::{Attempt, Fate};
use crate::broker::core::produce::{QueueChoice, SendRequest};
use crate::broker::core::records::QueueCursor;
use crate::broker::core::resets::GroupQueue;
use crate::{GetOptions, Message, MessageId, OwnedRecord, QueryOptions, Record, TimeBound};

/// A list shows this much of each body, and a message's own page that much.
const PREVIEW_LEN: usize = 256;
const MAX_SHOWN_LEN: usize = 64 << 10;
const MAX_EXPANDED_LEN: usize = 4 << 20;
const MAX_HITS: usize = 50;
/// A search by time reads at most this many queues, and a search by a producer's id this many topics.
const MAX_PLACES_SEARCHED: usize = 1024;
/// A journey covers at most this many groups, and reads this many records of each topic for a message that has no unique key.
const MAX_GROUPS: usize = 32;
const MAX_SCANNED_COPIES: u64 = 4096;

#[derive(Serialize, Deserialize)]
pub struct MessageSummary {
    /// The id by which the message's producer knows it.
    pub msg_id: String,
    /// For a message that waits, a retry or a dead letter, the topic that it was sent to.
    pub topic: String,
    pub physical_offset: u64,
    pub store_timestamp: i64,
    pub tag: Option<String>,
    pub keys: Option<String>,
    pub reconsume_times: i32,
    pub body_size: usize,
    /// The start of the body, with what is not UTF-8 replaced.
    pub body_start: String,
}

impl MessageSummary {
    pub(super) fn of(record: &Record<'_>) -> Self {
        Self::with_body(record, PREVIEW_LEN)
    }

    fn with_body(record: &Record<'_>, max_len: usize) -> Self {
        let body = record
            .decompressed_body(MAX_EXPANDED_LEN)
            .unwrap_or(record.body().into());
        Self {
            msg_id: names::shown_id(record),
            topic: first_topic(record).to_owned(),
            physical_offset: record.log_offset(),
            store_timestamp: record.store_timestamp(),
            tag: record.tag().map(str::to_owned),
            keys: record.property("KEYS").map(str::to_owned),
            reconsume_times: record.reconsume_times(),
            body_size: body.len(),
            body_start: String::from_utf8_lossy(&body[..body.len().min(max_len)]).into_owned(),
        }
    }
}

fn first_topic<'a>(record: &Record<'a>) -> &'a str {
    let topic = real_topic(record);
    let retried_from = record
        .property(RETRY_TOPIC)
        .filter(|_| names::group_of_topic(topic).is_some());
    retried_from.unwrap_or(topic)
}

pub enum Search<'a> {
    Key {
        topic: &'a str,
        key: &'a str,
    },
    /// The broker's id of a message, or its producer's. The topic may be empty.
    Id {
        topic: &'a str,
        id: &'a str,
    },
    /// The first messages from a time on.
    Time {
        topic: &'a str,
        unix_ms: i64,
    },
    Newest {
        topic: &'a str,
    },
}

pub struct MessageDetail {
    pub summary: MessageSummary,
    /// The topic that the record is in, with its place there.
    pub stored_in: String,
    pub queue_id: u32,
    pub queue_offset: u64,
    pub born_host: String,
    pub properties: Vec<(String, String)>,
    /// The log offset of the message as it was first stored, if this is a copy and that is still kept.
    pub original: Option<u64>,
    pub journeys: Vec<Journey>,
}

/// What one group has done with a message.
pub struct Journey {
    pub group: String,
    /// `None` if the first message is no longer kept.
    pub progress: Option<Progress>,
    /// Oldest first.
    pub steps: Vec<Step>,
}

pub enum Progress {
    Waiting,
    InFlight(Attempt),
    /// The group has consumed the message, or has failed it, or has moved past it.
    Passed,
}

pub struct Step {
    pub kind: StepKind,
    pub physical_offset: u64,
    pub at: i64,
    pub retry_count: i32,
}

#[derive(Clone, Copy)]
pub enum StepKind {
    SentBack,
    Retried,
    DeadLetter,
    ResentDeadLetter,
}

impl Operations {
    /// Up to [`MAX_HITS`] messages, oldest first.
    pub(in crate::broker) fn search(&self, caller: &Caller, search: &Search<'_>) -> Result<Vec<MessageSummary>> {
        let mut hits = match *search {
            Search::Id { topic: "", id } => self.find_id_anywhere(caller, id)?,
            Search::Key { topic, key } | Search::Id { topic, id: key } => {
                self.admit_search(caller, topic)?;
                let by_key = self.with_key(topic, key)?;
                let by_id = self.find_broker_id(caller, key).filter(|_| by_key.is_empty());
                by_id.map_or(by_key, |found| vec![found])
            }
            Search::Time { topic, unix_ms } => self.read_queues(caller, topic, |queue_id| {
                Ok(self.store.offset_by_time(topic, queue_id, unix_ms, TimeBound::Lower)?)
            })?,
            Search::Newest { topic } => self.read_queues(caller, topic, |queue_id| {
                Ok(self
                    .store
                    .queue_range(topic, queue_id)?
                    .end
                    .saturating_sub(MAX_HITS as u64))
            })?,
        };
        hits.sort_by_key(|hit| hit.physical_offset);
        if matches!(search, Search::Newest { .. }) {
            hits.drain(..hits.len().saturating_sub(MAX_HITS));
        }
        hits.truncate(MAX_HITS);
        Ok(hits)
    }

    fn admit_search(&self, caller: &Caller, topic: &str) -> Result<u32> {
        caller.authorize(Action::ReadMessages { topic })?;
        Ok(self.require_topic(topic)?.queues)
    }

    fn with_key(&self, topic: &str, key: &str) -> Result<Vec<MessageSummary>> {
        let mut hits = Vec::new();
        self.for_each_with_key(topic, key, |record| hits.push(MessageSummary::of(record)))?;
        Ok(hits)
    }

    /// The hits are read a few at a time, since each may be large.
    fn for_each_with_key(&self, topic: &str, key: &str, mut look: impl FnMut(&Record<'_>)) -> Result<()> {
        const PAGE_LEN: usize = 5;
        let mut options = QueryOptions::default();
        for _ in 0..MAX_HITS / PAGE_LEN {
            let hits = self.store.query(topic, key, &options.max_count(PAGE_LEN))?;
            hits.records().iter().for_each(|record| look(&record));
            let Some(next_page) = hits.next_page() else { break };
            options = next_page;
        }
        Ok(())
    }

    fn find_broker_id(&self, caller: &Caller, id: &str) -> Option<MessageSummary> {
        let id: MessageId = id.parse().ok()?;
        let found = self.core()?.queries.message_at(caller, id.log_offset).ok()?;
        Some(MessageSummary::of(&found.record()))
    }

    fn find_id_anywhere(&self, caller: &Caller, id: &str) -> Result<Vec<MessageSummary>> {
        if let Some(found) = self.find_broker_id(caller, id) {
            return Ok(vec![found]);
        }
        let mut topics = self.store.topics()?;
        topics.retain(|topic| caller.may(Action::ReadMessages { topic: &topic.name }));
        if topics.len() > MAX_PLACES_SEARCHED {
            return Err(BrokerError::invalid_request(
                "there are too many topics to search them all; name one",
            ));
        }
        let hits = topics.iter().map(|topic| self.with_key(&topic.name, id));
        Ok(hits.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn read_queues(
        &self,
        caller: &Caller,
        topic: &str,
        start_of: impl Fn(u32) -> Result<u64>,
    ) -> Result<Vec<MessageSummary>> {
        let mut hits = Vec::new();
        for queue_id in (0..self.admit_search(caller, topic)?).take(MAX_PLACES_SEARCHED) {
            let mut cursor = QueueCursor::new(topic, queue_id, start_of(queue_id)?);
            // A cursor that starts among expired messages moves up to the first that is kept.
            cursor.peek(&self.store, &GetOptions::default().max_count(1))?;
            cursor.read_below(&self.store, cursor.next + MAX_HITS as u64, |record| {
                hits.push(MessageSummary::of(record));
            })?;
            // Only the first and the last hits can be among those that are shown.
            hits.sort_by_key(|hit: &MessageSummary| hit.physical_offset);
            if hits.len() > 2 * MAX_HITS {
                hits.drain(MAX_HITS..hits.len() - MAX_HITS);
            }
        }
        Ok(hits)
    }

    pub(in crate::broker) fn describe_message(&self, caller: &Caller, log_offset: u64) -> Result<MessageDetail> {
        let core = &self.require_running()?.core;
        let found = core.queries.message_at(caller, log_offset)?;
        let record = found.record();
        let topic = first_topic(&record);
        let original = self
            .original_of(&record)
            .filter(|_| caller.may(Action::ReadMessages { topic }));
        let original = original.as_ref().map(OwnedRecord::record);
        let mut groups = Vec::from_iter(core.progress.groups_of_topic(topic)?);
        groups.retain(|group| caller.may(Action::InspectGroup { group }));
        let journeys = groups
            .into_iter()
            .take(MAX_GROUPS)
            .map(|group| self.journey(group, &record, original));
        let properties = record.properties().filter(|(name, _)| *name != names::RECORD_CRC);
        Ok(MessageDetail {
            summary: MessageSummary::with_body(&record, MAX_SHOWN_LEN),
            stored_in: record.topic().to_owned(),
            queue_id: record.queue_id(),
            queue_offset: record.queue_offset(),
            born_host: record.born_host().to_string(),
            properties: properties
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
            original: original
                .map(|first| first.log_offset())
                .filter(|offset| *offset != log_offset),
            journeys: journeys.collect::<Result<_>>()?,
        })
    }

    /// The message as its first topic has it.
    fn original_of(&self, record: &Record<'_>) -> Option<OwnedRecord> {
        let topic = first_topic(record);
        if record.topic() == topic {
            return Some((*record).into());
        }
        let by_key = || {
            let options = QueryOptions::default().max_count(1);
            let hits = self.store.query(topic, record.property(UNIQUE_KEY)?, &options).ok()?;
            hits.records().iter().next().map(OwnedRecord::from)
        };
        let by_id = || {
            self.store
                .get_by_id(&record.property(ORIGIN_MESSAGE_ID)?.parse().ok()?)
                .ok()?
        };
        by_key().or_else(by_id).filter(|found| found.record().topic() == topic)
    }

    fn journey(&self, group: String, record: &Record<'_>, original: Option<Record<'_>>) -> Result<Journey> {
        let retry_topic = names::retry_topic(&group);
        let resent = Resent::load(&self.store, &group)?;
        let mut steps = Vec::new();
        for (topic, kind) in [
            (SCHEDULE_TOPIC, StepKind::SentBack),
            (retry_topic.as_str(), StepKind::Retried),
            (&names::dead_letter_topic(&group), StepKind::DeadLetter),
        ] {
            self.for_each_copy(topic, &original.unwrap_or(*record), |copy| {
                let kind = match kind {
                    StepKind::SentBack if real_topic(copy) != retry_topic => return,
                    StepKind::DeadLetter if resent.has(copy) => StepKind::ResentDeadLetter,
                    kind => kind,
                };
                steps.push(Step {
                    kind,
                    physical_offset: copy.log_offset(),
                    at: copy.store_timestamp(),
                    retry_count: copy.reconsume_times(),
                });
            })?;
        }
        steps.sort_by_key(|step| step.physical_offset);
        Ok(Journey {
            progress: original
                .map(|original| self.progress_of(&group, &original))
                .transpose()?,
            group,
            steps,
        })
    }

    fn for_each_copy(&self, topic: &str, of: &Record<'_>, mut look: impl FnMut(&Record<'_>)) -> Result<()> {
        if let Some(unique_key) = of.property(UNIQUE_KEY) {
            return self.for_each_with_key(topic, unique_key, look);
        }
        let id = names::shown_id(of);
        let start = self
            .store
            .offset_by_time(topic, 0, of.store_timestamp(), TimeBound::Lower)?;
        QueueCursor::new(topic, 0, start).read_below(&self.store, start + MAX_SCANNED_COPIES, |copy| {
            if copy.property(ORIGIN_MESSAGE_ID) == Some(&id) {
                look(copy);
            }
        })
    }

    fn progress_of(&self, group: &str, record: &Record<'_>) -> Result<Progress> {
        let queue = GroupQueue {
            group,
            topic: record.topic(),
            queue_id: record.queue_id(),
        };
        let offset = record.queue_offset();
        let committed = self.store.committed_offset(group, queue.topic, queue.queue_id)?;
        Ok(match self.core().and_then(|core| core.pop.fate_of(queue, offset)) {
            Some(Fate::InFlight(attempt)) => Progress::InFlight(attempt),
            Some(Fate::Settled) => Progress::Passed,
            None if committed > Some(offset) => Progress::Passed,
            None => Progress::Waiting,
        })
    }

    /// Sends a message as a producer would, and returns its log offset.
    pub(in crate::broker) fn send_test_message(&self, caller: &Caller, message: Message<'_>) -> Result<u64> {
        let core = &self.require_running()?.core;
        let topic = message.topic_name();
        let mut messages = [Envelope::new(message)];
        let request = SendRequest::new(&mut messages, QueueChoice::InTurn);
        let sent = pollster::block_on(core.producers.send(caller, request)?.outcome())?;
        core.events
            .change(caller, format_args!("sent a test message to topic {topic:?}"));
        sent.require_confirmed()?;
        Ok(sent.receipts[0].log_offset)
    }
}
