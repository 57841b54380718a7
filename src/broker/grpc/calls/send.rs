//! Producers' messages, the ends of their transactions, and their recalls.

use super::context::{CALL_BYTES, Call, Decoded, decode, respond_ok};
use super::outgoing::{MAX_FIELDS_LEN, Outgoing, SendOrigin, SendSize};
use crate::PutReceipt;
use crate::broker::core::acl::Action;
use crate::broker::core::envelope::Envelope;
use crate::broker::core::error::BrokerError;
use crate::broker::core::produce::{QueueChoice, SendRequest, SendStatus, Sending, Sent};
use crate::broker::core::recall::{RecallHandle, cannot_recall};
use crate::broker::core::topics::{MessageType, TopicInfo};
use crate::broker::core::transactions::{EndTransaction, Verdict};
use crate::broker::grpc::message::TransactionId;
use crate::broker::grpc::refusal::{Refusal, Result};
use crate::broker::grpc::schema::{
    Code, EndTransactionRequest, RecallMessageRequest, RecallMessageResponse, SendMessageRequest, SendMessageResponse,
    SendResultEntry, Status, TransactionResolution, name_of,
};
use crate::broker::grpc::transport::{Response, respond};
use crate::broker::net::stamps::Stamps;

/// What each message takes until it is in the log: its decoded form, its envelope, and the store's two forms of it.
const MESSAGE_BYTES: usize = 4096;
/// A message's fields take up to this many bytes, once they are decoded, for each of their own.
const FIELDS_GROWTH: usize = 32;
/// What each message takes while its send waits.
const RESULT_BYTES: usize = 512;

/// A send whose messages have their turn in the log, with what its answer repeats of them.
struct Placed {
    sending: Sending,
    creates_topic: bool,
    topic: String,
    kind: MessageType,
    message_ids: Vec<String>,
}

pub async fn send(mut call: Call) -> Result<Response> {
    let too_many = || BrokerError::busy("too many requests are waiting");
    let grpc = call.grpc().clone();
    let mut charge = grpc.traffic.waiting_sends.charge(CALL_BYTES).ok_or_else(too_many)?;
    let max_len = grpc.core.producers.max_message_size() + 2 * MAX_FIELDS_LEN;
    let encoded = call.requests.next(max_len, Code::MessageBodyTooLarge).await?;
    let size = SendSize::measure(&encoded.bytes)?;
    if !charge.try_set(CALL_BYTES + size.count * RESULT_BYTES) {
        return Err(too_many().into());
    }
    let scratch = grpc
        .traffic
        .charge_scratch(size.count * MESSAGE_BYTES + size.fields_len * FIELDS_GROWTH)?;
    let placed = place(&call, &decode(encoded.bytes)?)?;
    drop((scratch, encoded.charge));

    let sent = match placed.sending {
        // A call can be cancelled, but the end of a send must announce the topic that it has created.
        Sending::Waiting(waiting) if placed.creates_topic => {
            tokio::spawn(waiting).await.unwrap_or(Err(BrokerError::Stopped))?
        }
        sending => sending.outcome().await?,
    };
    let sent = grpc.lanes.answer_if_duplicate(&grpc.core.producers, sent).await?;
    check_stored(&sent)?;
    let to_entry = |(message_id, receipt): (String, &PutReceipt)| {
        let transaction_id = TransactionId {
            queue_offset: receipt.queue_offset,
            log_offset: receipt.log_offset,
        };
        let recall_handle = sent.due_at.map(|due_at| RecallHandle {
            topic: placed.topic.clone(),
            broker_name: grpc.names.broker.clone(),
            due_at,
            unique_key: message_id.clone(),
        });
        let is_transaction = placed.kind == MessageType::Transaction;
        SendResultEntry {
            status: Some(Status::ok()),
            message_id,
            transaction_id: if is_transaction {
                transaction_id.encode()
            } else {
                String::new()
            },
            offset: receipt.queue_offset as i64,
            recall_handle: recall_handle.map(|handle| handle.encode()).unwrap_or_default(),
        }
    };
    Ok(call.respond(SendMessageResponse {
        status: Some(Status::ok()),
        entries: placed
            .message_ids
            .into_iter()
            .zip(&sent.receipts)
            .map(to_entry)
            .collect(),
    }))
}

fn place(call: &Call, request: &SendMessageRequest) -> Result<Placed> {
    let grpc = call.grpc();
    let check = |message| Outgoing::check(message, grpc.core.producers.max_message_size());
    let messages: Vec<Outgoing<'_>> = request.messages.iter().map(check).collect::<Result<_>>()?;
    let Some((first, others)) = messages.split_first() else {
        return Err(Refusal::bad_request("the send has no message"));
    };
    check_batch(first, others)?;
    let origin = SendOrigin {
        born_host: call.session.remote,
        store_host: grpc.identity.seen_from(call.session.local).store_host,
        stamps: Stamps::new(&grpc.names, &grpc.core.settings),
        now: grpc.core.clock.now_ms(),
    };
    call.caller.authorize(Action::Send { topic: first.topic })?;
    let topic = grpc.core.topics.existing(first.topic).ok();
    check_type(call, first, topic)?;
    check_delay(call, first, origin.now)?;
    let mut envelopes: Vec<Envelope<'_>> = messages.iter().map(|message| message.envelope(&origin)).collect();
    let queue = first
        .message_group()
        .map_or(QueueChoice::InTurn, QueueChoice::of_message_group);
    let send_request = SendRequest::new(&mut envelopes, queue);
    Ok(Placed {
        sending: grpc.core.producers.send(&call.caller, send_request)?,
        creates_topic: topic.is_none(),
        topic: first.topic.to_owned(),
        kind: first.kind,
        message_ids: messages
            .iter()
            .map(|message| message.system.message_id.clone())
            .collect(),
    })
}

fn check_batch(first: &Outgoing<'_>, others: &[Outgoing<'_>]) -> Result<()> {
    let shares_queue = |other: &Outgoing<'_>| {
        let is_alike = other.topic == first.topic && other.kind == first.kind;
        is_alike && other.message_group() == first.message_group() && other.system.priority == first.system.priority
    };
    let waits = matches!(first.kind, MessageType::Delay | MessageType::Transaction);
    if others.iter().any(|other| waits || !shares_queue(other)) {
        return Err(Refusal::bad_request(
            "the messages of a batch share their topic, message group and priority, and none is delayed or in a transaction",
        ));
    }
    Ok(())
}

fn check_type(call: &Call, message: &Outgoing<'_>, topic: Option<TopicInfo>) -> Result<()> {
    call.core().topics.check_name(message.topic)?;
    // The send itself says why a topic cannot be used.
    match topic.and_then(|topic| topic.message_type) {
        Some(MessageType::Lite) => Err(Refusal::lite_topics()),
        Some(declared) if declared != message.kind => {
            let text = format!(
                "topic {:?} takes only {} messages (message.type), and this one is {}",
                message.topic,
                declared.name(),
                message.kind.name()
            );
            Err(Refusal::new(Code::MessagePropertyConflictWithType, text))
        }
        _ => Ok(()),
    }
}

/// The core has the same limit, but no error that tells it from others.
fn check_delay(call: &Call, message: &Outgoing<'_>, now: i64) -> Result<()> {
    let Some(time) = message.delivery_time() else {
        return Ok(());
    };
    let checked = call.core().settings.get().timers.check_delay(time.saturating_sub(now));
    checked.map_err(|error| Refusal::new(Code::IllegalDeliveryTime, error.to_string()))
}

fn check_stored(sent: &Sent) -> Result<()> {
    let timed_out = |code, who| {
        Err(Refusal::new(
            code,
            format!("the message is stored, but {who} did not confirm it in time"),
        ))
    };
    match sent.status {
        SendStatus::Stored => Ok(()),
        SendStatus::FlushTimeout => timed_out(Code::MasterPersistenceTimeout, "the disk"),
        SendStatus::ReplicaTimeout => timed_out(Code::SlavePersistenceTimeout, "the replicas"),
    }
}

pub async fn end_transaction(mut call: Call) -> Result<Response> {
    let Decoded {
        request,
        charges: _charges,
    } = call.request::<EndTransactionRequest>().await?;
    let unknown = |text: String| Refusal::new(Code::InvalidTransactionId, text);
    let Some(id) = TransactionId::decode(&request.transaction_id) else {
        return Err(unknown(format!(
            "{:.80?} is no transaction's id",
            request.transaction_id
        )));
    };
    let verdict = match request.resolution() {
        TransactionResolution::Commit => Verdict::Commit,
        TransactionResolution::Rollback => Verdict::RollBack,
        // The producer cannot tell yet, and will be asked again.
        TransactionResolution::Unspecified => return Ok(respond_ok()),
    };
    let transactions = call.core().transactions.clone();
    let caller = call.caller.clone();
    let ended = call.grpc().lanes.transactions.run(move || {
        let end = EndTransaction {
            producer_group: name_of(&request.topic),
            log_offset: id.log_offset,
            queue_offset: id.queue_offset,
            verdict,
        };
        transactions.end(&caller, &end)
    });
    match ended.await {
        Err(error @ BrokerError::InvalidRequest { .. }) => return Err(unknown(error.to_string())),
        ended => ended?,
    }
    call.grpc().receivers.acknowledgement().await?;
    Ok(respond_ok())
}

pub async fn recall(mut call: Call) -> Result<Response> {
    let Decoded {
        request,
        charges: _charges,
    } = call.request::<RecallMessageRequest>().await?;
    let handle = RecallHandle::parse(&request.recall_handle, name_of(&request.topic))?;
    let message_id = handle.unique_key.clone();
    let grpc = call.grpc();
    let is_ours = handle.broker_name == grpc.names.broker;
    // The SDKs send a recall to the address that they were given, and not to the message's broker.
    match &grpc.cluster_routes {
        Some(cluster) if !is_ours || !grpc.core.leadership.is_master() => {
            call.caller.authorize(Action::Send { topic: &handle.topic })?;
            cluster.recall(&handle).await?;
        }
        None if !is_ours => return Err(cannot_recall("the handle is of another broker").into()),
        _ => {
            let core = grpc.core.clone();
            let caller = call.caller.clone();
            grpc.lanes
                .recalls
                .run(move || core.recall.recall(&caller, &handle))
                .await?;
        }
    }
    Ok(respond(RecallMessageResponse {
        status: Some(Status::ok()),
        message_id,
    }))
}
