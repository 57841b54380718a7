//! Producers' messages: choosing their queue, creating their topic, and diverting those that must wait.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::acl::{Action, Caller};
use super::admission::Admission;
use super::counts::{Amount, Counts, Meter};
use super::envelope::Envelope;
use super::error::{BrokerError, Result};
use super::health::LastSend;
use super::leadership::Leadership;
use super::names::{
    self, HALF_TOPIC, IS_TRANSACTION, ORIGIN_MESSAGE_ID, PRIORITY, REAL_QUEUE, REAL_TOPIC, RECORD_CRC, RETRY_TOPIC,
    TIMER_OUT_MS, TIMER_TOPIC, UNIQUE_KEY,
};
use super::retry::Retries;
use super::scheduled::Delays;
use super::settings::{CurrentSettings, WRITE};
use super::topics::{MessageType, TopicInfo, Topics};
use super::transactions::Transactions;
use crate::cli_support::serve_waiting_readers;
use crate::{FlushMode, Message, PutReceipt, PutStatus, Store, Write};

/// Only a message that has been stored before has one of these properties. The store or a consumer's client adds them.
const RESEND_MARKS: [&str; 5] = [RECORD_CRC, "MQS_DEDUP_ID", "MAX_OFFSET", RETRY_TOPIC, ORIGIN_MESSAGE_ID];

pub struct SendRequest<'r, 'a> {
    /// One message or a batch, all for the same topic.
    pub messages: &'r mut [Envelope<'a>],
    pub queue: QueueChoice,
    /// How many queues the producer wants the topic to have, if this send creates it.
    pub asked_queues: u32,
    /// How many retries the consumer allows, if it sends the message to its retry topic.
    pub max_retries: Option<i32>,
    /// Whether the producer waits for the disk and the replicas.
    pub waits: bool,
}

impl<'r, 'a> SendRequest<'r, 'a> {
    /// A send whose producer waits, and has no say in a new topic's size or in the number of retries.
    pub fn new(messages: &'r mut [Envelope<'a>], queue: QueueChoice) -> Self {
        Self {
            messages,
            queue,
            asked_queues: 0,
            max_retries: None,
            waits: true,
        }
    }
}

#[derive(Clone, Copy)]
pub enum QueueChoice {
    Given(u32),
    /// Messages with the same hash share a queue.
    Hashed(u32),
    InTurn,
}

impl QueueChoice {
    /// The queue of the messages that share this message group.
    pub fn of_message_group(name: &str) -> Self {
        Self::Hashed(crc32fast::hash(name.as_bytes()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    Stored,
    /// The messages are in the log, but the disk did not confirm them in time.
    FlushTimeout,
    /// The messages are in the log, but the replicas did not confirm them in time.
    ReplicaTimeout,
}

pub struct Sent {
    pub status: SendStatus,
    /// The queue in the messages' real topic.
    pub queue_id: u32,
    pub receipts: Vec<PutReceipt>,
    /// When the first message is due, in Unix milliseconds, if it waits as a timer.
    pub due_at: Option<i64>,
    is_transaction: bool,
}

impl Sent {
    /// Fails if the disk or the replicas did not confirm the messages in time.
    pub fn require_confirmed(&self) -> Result<()> {
        match self.status {
            SendStatus::Stored => Ok(()),
            SendStatus::FlushTimeout | SendStatus::ReplicaTimeout => Err(BrokerError::NotConfirmed),
        }
    }
}

/// A send whose messages have their turn in the log. Dropping it does not undo it.
pub enum Sending {
    Done(Sent),
    Waiting(BoxFuture<'static, Result<Sent>>),
}

impl Sending {
    pub async fn outcome(self) -> Result<Sent> {
        match self {
            Self::Done(sent) => Ok(sent),
            Self::Waiting(waiting) => waiting.await,
        }
    }
}

type Put = BoxFuture<'static, crate::Result<Vec<PutReceipt>>>;

/// Where the messages of a send go.
#[derive(Default)]
struct Destination {
    queue_id: u32,
    is_deduplicated: bool,
    is_transaction: bool,
    due_at: Option<i64>,
    /// The topic and its number of queues, if the send creates it.
    new_topic: Option<(String, u32)>,
    tallies: SmallVec<[Tally; 1]>,
}

/// A topic's meter, and the messages of a send that it counts once they are stored.
struct Tally {
    meter: Arc<Meter>,
    messages: Range<usize>,
}

pub struct Producers {
    pub(super) store: Store,
    pub(super) settings: Arc<CurrentSettings>,
    pub(super) leadership: Arc<Leadership>,
    pub(super) admission: Arc<Admission>,
    pub(super) last_send: Arc<LastSend>,
    pub(super) topics: Arc<Topics>,
    pub(super) delays: Arc<Delays>,
    pub(super) transactions: Arc<Transactions>,
    pub(super) retries: Arc<Retries>,
    pub(super) counts: Arc<Counts>,
    pub(super) max_message_size: usize,
    pub(super) waits_for_replicas: bool,
    pub(super) queue_turn: AtomicU32,
}

impl Producers {
    /// The most bytes that a message's body may have.
    pub fn max_message_size(&self) -> usize {
        self.max_message_size
    }

    /// Places the messages in the log, and never blocks.
    pub fn send(self: &Arc<Self>, caller: &Caller, mut request: SendRequest<'_, '_>) -> Result<Sending> {
        self.leadership.require_master()?;
        let Some(first) = request.messages.first() else {
            return Err(BrokerError::invalid_message("a batch has no message"));
        };
        caller.authorize(Action::Send { topic: &first.topic })?;
        let mut dead_letter_count = 0;
        for envelope in request.messages.iter_mut() {
            if self.retries.bury_if_exhausted(envelope, request.max_retries)? {
                request.queue = QueueChoice::Given(0);
                dead_letter_count += 1;
            }
        }
        let mut destination = self.destination_of(caller, &request)?;
        let all_messages = 0..request.messages.len();
        self.add_tally(&mut destination, &request.messages[0].topic, all_messages);
        for envelope in request.messages.iter_mut() {
            envelope.queue_id = destination.queue_id;
            if destination.is_deduplicated {
                deduplicate_if_first_hand(envelope);
            }
            self.divert_if_waiting(caller, envelope)?;
            self.scope_dedup_id(envelope);
        }
        let first = &request.messages[0];
        destination.is_transaction = first.topic == HALF_TOPIC;
        if first.topic == TIMER_TOPIC {
            destination.due_at = first.get(TIMER_OUT_MS).and_then(|text| text.parse().ok());
        }
        if let Err(error) = self.admission.admit(request.messages) {
            if let BrokerError::Store(cause) = &error {
                self.last_send.note(Some(cause));
            }
            return Err(error);
        }

        let put = self.start_put(&request, &destination);
        let sending = self.follow_put(put, destination, request.waits)?;
        if dead_letter_count > 0 {
            self.counts.dead_letters.fetch_add(dead_letter_count, Relaxed);
        }
        Ok(sending)
    }

    /// Places the messages of [plain sends](super::plain_sends). Each has its own queue, so [`Sent`] names none of them.
    pub(super) fn send_plain(self: &Arc<Self>, messages: &[Message<'_>]) -> Result<Sending> {
        self.leadership.require_master()?;
        let mut destination = Destination::default();
        let mut start = 0;
        for run in messages.chunk_by(|one, next| one.topic_name() == next.topic_name()) {
            self.add_tally(&mut destination, run[0].topic_name(), start..start + run.len());
            start += run.len();
        }
        let put = Box::pin(self.store.put_batch_async(messages));
        self.follow_put(put, destination, true)
    }

    fn add_tally(&self, destination: &mut Destination, topic: &str, messages: Range<usize>) {
        if let Some(meter) = self.counts.by_topic.start_received(topic) {
            destination.tallies.push(Tally { meter, messages });
        }
    }

    fn follow_put(self: &Arc<Self>, mut put: Put, destination: Destination, waits: bool) -> Result<Sending> {
        if let Some(result) = put.as_mut().now_or_never() {
            self.last_send.note(result.as_ref().err());
            serve_waiting_readers(&self.store);
            return Ok(Sending::Done(self.conclude(result?, &destination, waits)));
        }
        let producers = self.clone();
        Ok(Sending::Waiting(Box::pin(async move {
            let result = put.await;
            producers.last_send.note(result.as_ref().err());
            Ok(producers.conclude(result?, &destination, waits))
        })))
    }

    fn destination_of(&self, caller: &Caller, request: &SendRequest<'_, '_>) -> Result<Destination> {
        let name = &*request.messages[0].topic;
        let topic = match self.topics.find(name)? {
            Some(topic) => topic,
            None => self.topic_to_create(name, request.asked_queues)?,
        };
        self.check_writable(caller, name, topic)?;
        Ok(Destination {
            queue_id: self.choose_queue(name, topic, request)?,
            is_deduplicated: topic.is_deduplicated,
            new_topic: (!topic.exists).then(|| (name.to_owned(), topic.write_queues)),
            ..Destination::default()
        })
    }

    fn topic_to_create(&self, name: &str, asked_queues: u32) -> Result<TopicInfo> {
        self.topics.check_name(name)?;
        let mut topic = self.topics.new_topic(name)?;
        if self.topics.has_chosen_size(name) {
            topic.write_queues = self.topics.creation().queues_for(asked_queues);
            topic.read_queues = topic.write_queues;
        }
        Ok(topic)
    }

    /// A broker that is being drained offers no route for writing. As in RocketMQ, it still takes the sends of clients
    /// that have yet to learn that, except to a topic whose order they would break.
    #[inline]
    pub(super) fn check_writable(&self, caller: &Caller, name: &str, topic: TopicInfo) -> Result<()> {
        if topic.is_ordered {
            caller.require_broker_permission(self.settings.get().permission, WRITE)?;
        }
        topic.check_writable(name)
    }

    fn choose_queue(&self, name: &str, topic: TopicInfo, request: &SendRequest<'_, '_>) -> Result<u32> {
        if matches!(topic.message_type, None | Some(MessageType::Priority))
            && let Some(priority) = request.messages[0]
                .get(PRIORITY)
                .and_then(|text| text.parse::<u32>().ok())
        {
            return Ok(priority.min(topic.write_queues - 1));
        }
        match request.queue {
            QueueChoice::Given(queue_id) if queue_id < topic.all_queues() => Ok(queue_id),
            QueueChoice::Given(queue_id) if self.has_early_route(topic, queue_id, request.asked_queues) => {
                Ok(queue_id % topic.write_queues)
            }
            QueueChoice::Given(queue_id) => Err(BrokerError::unknown_queue(name, queue_id, topic.write_queues)),
            QueueChoice::Hashed(hash) => Ok(hash % topic.write_queues),
            QueueChoice::InTurn => Ok(self.queue_turn.fetch_add(1, Relaxed) % topic.write_queues),
        }
    }

    /// Whether a producer that has asked for fewer queues than usual may have `queue_id` from the route that the topic
    /// had before it existed.
    fn has_early_route(&self, topic: TopicInfo, queue_id: u32, asked_queues: u32) -> bool {
        let settings = self.topics.creation();
        queue_id < settings.default_queues && settings.queues_for(asked_queues) == topic.write_queues
    }

    /// Addresses a half message, or a message with a delay, to the queue in which it waits.
    fn divert_if_waiting(&self, caller: &Caller, envelope: &mut Envelope<'_>) -> Result<()> {
        let is_marked = envelope
            .get(IS_TRANSACTION)
            .is_some_and(|mark| mark.eq_ignore_ascii_case("true"));
        // Old clients leave the mark on a message that they send back for a retry.
        if is_marked && !envelope.topic.starts_with('%') {
            if self.settings.get().transactions.are_refused {
                return Err(BrokerError::denied(
                    "this broker takes no transactions (rejectTransactionMessage)",
                ));
            }
            self.transactions.prepare(caller, envelope)
        } else {
            self.delays.divert_if_delayed(envelope)
        }
    }

    /// The store tells ids apart by topic, and forgets them with it, but the messages of all topics wait in the same
    /// one. So the id of a diverted message names its real topic, and that topic's last deletion.
    #[inline]
    fn scope_dedup_id(&self, envelope: &mut Envelope<'_>) {
        if let Some(id) = &envelope.dedup_id
            && names::is_internal_topic(&envelope.topic)
            && let Some(real_topic) = envelope.get(REAL_TOPIC)
        {
            let deleted_at = self.store.deleted_at(real_topic).unwrap_or(0);
            envelope.dedup_id = Some(format!("{real_topic}+{deleted_at}+{id}").into());
        }
    }

    /// A new topic is created in the same write as its first messages, so neither can be stored without the other.
    fn start_put(&self, request: &SendRequest<'_, '_>, destination: &Destination) -> Put {
        let messages = request
            .messages
            .iter()
            .map(|envelope| envelope.message().wait(request.waits));
        let Some((topic, queues)) = &destination.new_topic else {
            let messages: SmallVec<[Message<'_>; 1]> = messages.collect();
            return Box::pin(self.store.put_batch_async(&messages));
        };
        let mut write: Write<'_> = messages.collect();
        write.create_topic(topic, *queues);
        let written = self.store.write_async(&write);
        Box::pin(async move { Ok(written.await?.receipts().to_vec()) })
    }

    fn conclude(&self, receipts: Vec<PutReceipt>, destination: &Destination, waits: bool) -> Sent {
        self.counts.received.add(amount_of(&receipts));
        for tally in &destination.tallies {
            tally.meter.add(amount_of(&receipts[tally.messages.clone()]));
        }
        if destination.new_topic.is_some() {
            self.topics.announce_change();
        }
        let status = match receipts.last() {
            Some(last) if waits && last.status != PutStatus::Acknowledged => self.cause_of_timeout(last),
            _ => SendStatus::Stored,
        };
        Sent {
            status,
            queue_id: destination.queue_id,
            receipts,
            due_at: destination.due_at,
            is_transaction: destination.is_transaction,
        }
    }

    /// A put waits first for the local disk, and only then for the replicas.
    #[cold]
    fn cause_of_timeout(&self, receipt: &PutReceipt) -> SendStatus {
        let status = self.store.status();
        let locally_safe = match status.flush_mode {
            FlushMode::Sync => status.flushed,
            FlushMode::Pool => status.written,
            _ => status.committed,
        };
        let record_end = receipt.log_offset + u64::from(receipt.size);
        if self.waits_for_replicas && record_end <= locally_safe {
            SendStatus::ReplicaTimeout
        } else {
            SendStatus::FlushTimeout
        }
    }

    /// Completes the answer to a send whose first message is a duplicate. This may wait for the disk.
    ///
    /// The answer gets the first send's queue, which a client's retry may not have chosen. The duplicate of a
    /// transaction that has ended is refused, since its producer would commit a message that is never delivered.
    pub fn answer_duplicate(&self, mut sent: Sent) -> Result<Sent> {
        if sent.is_transaction && !self.transactions.is_open(&sent.receipts[0])? {
            return Err(BrokerError::invalid_message(format!(
                "a transaction with this {UNIQUE_KEY} has ended; send a new message, which gets a new key"
            )));
        }
        let Some(found) = self.store.get_at(sent.receipts[0].log_offset)? else {
            return Ok(sent);
        };
        let first = found.record();
        let real_queue = first.property(REAL_QUEUE).and_then(|text| text.parse().ok());
        let real_queue = real_queue.filter(|_| names::is_internal_topic(first.topic()));
        sent.queue_id = real_queue.unwrap_or(first.queue_id());
        sent.due_at = sent
            .due_at
            .and(first.property(TIMER_OUT_MS))
            .and_then(|text| text.parse().ok());
        Ok(sent)
    }
}

#[inline]
fn amount_of(receipts: &[PutReceipt]) -> Amount {
    Amount {
        count: receipts.len() as u64,
        bytes: receipts.iter().map(|receipt| u64::from(receipt.size)).sum(),
    }
}

/// Has the store drop the message if it has seen its unique key. Retries and resends reuse that key on purpose.
fn deduplicate_if_first_hand(envelope: &mut Envelope<'_>) {
    let is_retry = envelope.reconsume_times > 0 || names::group_of_topic(&envelope.topic).is_some();
    let is_resend = RESEND_MARKS.iter().any(|mark| envelope.get(mark).is_some());
    if !is_retry && !is_resend && envelope.dedup_id.is_none() {
        envelope.dedup_id = envelope.get(UNIQUE_KEY).map(|key| key.to_owned().into());
    }
}
