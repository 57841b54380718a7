//! Receives, which push consumers make too.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;

use super::context::{CALL_BYTES, Call, Decoded};
use super::presence::release;
use crate::broker::core::budget::Charge;
use crate::broker::core::error::BrokerError;
use crate::broker::core::filter::Expression;
use crate::broker::core::pop::{
    Delivery, MAX_INVISIBLE_TIME, RENEWED_INVISIBLE_TIME, ReceiveRequest, RenewalSource, check_group_name,
};
use crate::broker::grpc::clients::Client;
use crate::broker::grpc::refusal::{Refusal, Result};
use crate::broker::grpc::schema::{
    Code, FilterExpression, FilterType, Message, ReceiveMessageRequest, ReceiveMessageResponse, Resource, Status,
    duration, name_of, period_of, timestamp,
};
use crate::broker::grpc::transport::{Response, keep_until_written, respond_with_stream};
use crate::broker::grpc::{Grpc, message};
use crate::broker::net::traffic::HELD_PULL_BYTES;

/// A receive ends this long before its client would give up, or at half of a shorter limit.
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);
const MAX_NAMESPACE_LEN: usize = 256;

pub async fn receive(mut call: Call) -> Result<Response> {
    let Decoded { request, charges } = call.request::<ReceiveMessageRequest>().await?;
    let mut topic = request
        .message_queue
        .as_ref()
        .and_then(|queue| queue.topic.clone())
        .unwrap_or_default();
    if topic.resource_namespace.len() > MAX_NAMESPACE_LEN {
        topic.resource_namespace = String::new();
    }
    let receive = decode(&call, &request, &topic.name)?;
    let max_wait = max_wait(&request, call.time_limit);
    let is_renewed = request.auto_renew;
    let receive_id = request.attempt_id.as_ref().filter(|id| is_renewed && !id.is_empty());
    let given_id = receive_id.map(|id| BuildHasherDefault::<DefaultHasher>::new().hash_one(id));
    let _held = charge_to_hold(&call, &receive)?;
    drop((request, charges));

    let grpc = call.grpc();
    if let Some(receive_id) = given_id {
        // A consumer repeats a receive whose answer it has not got. Nobody works on the messages of that.
        let lost = call.client.renewals.lock().take_of_receive(receive_id);
        release(grpc, &call.caller, &lost).await;
    }
    let memory = &call.session.memory;
    let leased = grpc
        .receivers
        .receive(&call.caller, &receive, max_wait, &memory.replies)
        .await?;
    if leased.deliveries.is_empty() {
        return Err(Refusal::new(Code::MessageNotFound, "no new message"));
    }
    let clock = &grpc.core.clock;
    let unsent = is_renewed.then(|| start_renewals(&call, &receive.group, &leased.deliveries, given_id));

    let status = ReceiveMessageResponse {
        status: Some(Status::ok()),
        ..ReceiveMessageResponse::default()
    };
    let max_body_len = grpc.core.producers.max_message_size();
    let messages = leased
        .deliveries
        .into_iter()
        .map(move |delivery| ReceiveMessageResponse {
            message: Some(encode(&delivery, topic.clone(), receive.invisible_for, max_body_len)),
            ..ReceiveMessageResponse::default()
        });
    let time = ReceiveMessageResponse {
        delivery_timestamp: Some(timestamp(clock.now_ms())),
        ..ReceiveMessageResponse::default()
    };
    let last = std::iter::once_with(move || {
        unsent.into_iter().for_each(UnsentReply::note_sent);
        time
    });
    let responses = stream::iter([status].into_iter().chain(messages).chain(last));
    Ok(keep_until_written(
        respond_with_stream(responses),
        leased.charge,
        memory,
    ))
}

/// Releases the messages of a push consumer's receive if its reply is dropped before its end, since nobody has them.
struct UnsentReply {
    grpc: Arc<Grpc>,
    client: Arc<Client>,
    /// `None` once the reply has been sent.
    receive_id: Option<u64>,
}

impl UnsentReply {
    fn note_sent(mut self) {
        self.receive_id = None;
    }
}

impl Drop for UnsentReply {
    fn drop(&mut self) {
        if let Some(receive_id) = self.receive_id {
            let lost = self.client.renewals.lock().take_of_receive(receive_id);
            drop(release(&self.grpc, &self.client.caller, &lost));
        }
    }
}

fn start_renewals(call: &Call, group: &str, deliveries: &[Delivery], given_id: Option<u64>) -> UnsentReply {
    let core = call.core();
    let source = RenewalSource {
        receive_id: given_id.unwrap_or_else(|| RandomState::new().hash_one(())),
        connection: Arc::downgrade(&call.session.presence),
    };
    if !call
        .client
        .renewals
        .lock()
        .add(deliveries, &source, core.clock.elapsed())
    {
        core.warnings.warn(format_args!(
            "messages of group {group} come again unless they are handled within a minute: renewals have used up their memory (maxBrokerMemory)"
        ));
    }
    UnsentReply {
        grpc: call.grpc().clone(),
        client: call.client.clone(),
        receive_id: Some(source.receive_id),
    }
}

fn decode(call: &Call, request: &ReceiveMessageRequest, topic: &str) -> Result<ReceiveRequest> {
    let group = name_of(&request.group);
    check_group_name(group).map_err(|error| Refusal::new(Code::IllegalConsumerGroup, error.to_string()))?;
    call.core().topics.check_name(topic)?;
    let Ok(max_count @ 1..) = request.batch_size.try_into() else {
        return Err(Refusal::bad_request("a receive asks for no message"));
    };
    let invisible_for = if request.auto_renew {
        RENEWED_INVISIBLE_TIME
    } else {
        invisible_time(request.invisible_duration)?
    };
    Ok(ReceiveRequest {
        filter: expression_of(request.filter_expression.as_ref()).compile()?,
        skips_history: true,
        ..ReceiveRequest::new(group, topic, max_count, invisible_for)
    })
}

pub fn invisible_time(field: Option<prost_types::Duration>) -> Result<Duration> {
    let time = period_of(field).filter(|time| *time <= MAX_INVISIBLE_TIME);
    time.ok_or_else(|| Refusal::new(Code::IllegalInvisibleTime, "an invisible time is from 0 to 12 hours"))
}

fn expression_of(filter: Option<&FilterExpression>) -> Expression<'_> {
    match filter {
        Some(filter) if filter.r#type() == FilterType::Sql => Expression::Sql92(&filter.expression),
        Some(filter) => Expression::Tags(&filter.expression),
        None => Expression::Tags("*"),
    }
}

fn max_wait(request: &ReceiveMessageRequest, time_limit: Option<Duration>) -> Duration {
    let within_limit = time_limit.map(|limit| limit - TIME_TO_ANSWER.min(limit / 2));
    let bounds = period_of(request.long_polling_timeout).into_iter().chain(within_limit);
    bounds.min().unwrap_or_default()
}

/// The charges for a receive that waits, which counts as the held pulls whose memory it takes.
struct ReceiveCharges {
    _places: Charge,
    _filter: Charge,
}

fn charge_to_hold(call: &Call, receive: &ReceiveRequest) -> Result<ReceiveCharges, BrokerError> {
    let places = call
        .grpc()
        .traffic
        .held_pulls
        .charge((2 * CALL_BYTES).div_ceil(HELD_PULL_BYTES));
    let filter = call.session.held_filters.charge(receive.filter.memory);
    Ok(ReceiveCharges {
        _places: places.ok_or(BrokerError::busy("too many pulls are held (maxHeldPulls)"))?,
        _filter: filter.ok_or(BrokerError::busy(
            "the filters of held pulls take too much memory (maxBrokerMemory)",
        ))?,
    })
}

fn encode(delivery: &Delivery, topic: Resource, invisible_for: Duration, max_body_len: usize) -> Message {
    let mut message = message::from_record(&delivery.record(), topic, max_body_len);
    let handle = delivery.handle();
    let system = message.system_properties.get_or_insert_default();
    system.queue_id = handle.queue_id as i32;
    system.queue_offset = Some(handle.offset as i64);
    system.receipt_handle = Some(handle.to_string());
    system.invisible_duration = Some(duration(invisible_for));
    system.delivery_attempt = Some(delivery.attempt().try_into().unwrap_or(i32::MAX));
    message
}
