//! What consumers do with the messages that they have received.

use super::context::{Call, Decoded, respond_ok};
use super::receive::invisible_time;
use crate::broker::core::pop::{Decision, ReceiptHandle, Settlement};
use crate::broker::grpc::refusal::{Refusal, Result};
use crate::broker::grpc::schema::{
    AckMessageEntry, AckMessageRequest, AckMessageResponse, AckMessageResultEntry, ChangeInvisibleDurationRequest,
    ChangeInvisibleDurationResponse, Code, ForwardMessageToDeadLetterQueueRequest, Resource, Status, name_of,
};
use crate::broker::grpc::transport::{Response, respond};

const MAX_ACK_COUNT: usize = 1024;

pub async fn acknowledge(mut call: Call) -> Result<Response> {
    let Decoded {
        request,
        charges: _charges,
    } = call.request::<AckMessageRequest>().await?;
    if !(1..=MAX_ACK_COUNT).contains(&request.entries.len()) {
        return Err(Refusal::bad_request(format!(
            "a call acknowledges 1 to {MAX_ACK_COUNT} messages"
        )));
    }
    let mut decisions = Vec::new();
    let mut admit = |entry: &AckMessageEntry| {
        let handle = parse_handle(&entry.receipt_handle, &request.group, &request.topic)?;
        decisions.push(decide(&call, handle, Settlement::Acknowledge)?);
        Ok(())
    };
    let mut results: Vec<Result<()>> = request.entries.iter().map(&mut admit).collect();
    let settled = call.grpc().receivers.settle(decisions).await?;
    for (result, settled) in results.iter_mut().filter(|result| result.is_ok()).zip(settled) {
        *result = settled.map_err(Refusal::from);
    }

    let to_entry = |(entry, result): (AckMessageEntry, Result<()>)| AckMessageResultEntry {
        message_id: entry.message_id,
        receipt_handle: entry.receipt_handle,
        status: Some(result.map_or_else(Status::from, |()| Status::ok())),
    };
    let entries: Vec<AckMessageResultEntry> = request.entries.into_iter().zip(results).map(to_entry).collect();
    let response = AckMessageResponse {
        status: common_status(&entries),
        entries,
    };
    Ok(call.respond(response))
}

fn common_status(entries: &[AckMessageResultEntry]) -> Option<Status> {
    let code_of = |entry: &AckMessageResultEntry| entry.status.as_ref().map(|status| status.code);
    let first = entries.first()?;
    if entries.iter().all(|entry| code_of(entry) == code_of(first)) {
        return first.status.clone();
    }
    Some(Refusal::new(Code::MultipleResults, "the entries have different results").into())
}

/// Some SDKs take the handle in the answer even from a refusal, so every answer has one.
pub async fn change_invisible_time(mut call: Call) -> Result<Response> {
    let Decoded {
        request,
        charges: _charges,
    } = call.request::<ChangeInvisibleDurationRequest>().await?;
    let handle = parse_handle(&request.receipt_handle, &request.group, &request.topic)?;
    let changed = match invisible_time(request.invisible_duration) {
        Ok(time) if request.suspend() => settle_one(&call, handle.clone(), Settlement::Suspend(time)).await,
        Ok(time) => settle_one(&call, handle.clone(), Settlement::ChangeInvisibleTime(time)).await,
        Err(refusal) => Err(refusal),
    };
    let handle = if request.suspend() {
        handle.for_any_attempt()
    } else {
        handle
    };
    Ok(respond(ChangeInvisibleDurationResponse {
        status: Some(changed.map_or_else(Status::from, |()| Status::ok())),
        receipt_handle: handle.to_string(),
    }))
}

pub async fn dead_letter(mut call: Call) -> Result<Response> {
    let Decoded {
        request,
        charges: _charges,
    } = call.request::<ForwardMessageToDeadLetterQueueRequest>().await?;
    let handle = parse_handle(&request.receipt_handle, &request.group, &request.topic)?;
    match settle_one(&call, handle, Settlement::DeadLetter).await {
        // The SDKs repeat this call until it succeeds, and hold their queue up meanwhile.
        Err(refusal) if refusal.code != Code::InvalidReceiptHandle => Err(refusal),
        _ => Ok(respond_ok()),
    }
}

async fn settle_one(call: &Call, handle: ReceiptHandle, settlement: Settlement) -> Result<()> {
    let decision = decide(call, handle, settlement)?;
    let mut results = call.grpc().receivers.settle(vec![decision]).await?;
    Ok(results.remove(0)?)
}

/// Any decision ends the renewals of its message.
fn decide(call: &Call, handle: ReceiptHandle, settlement: Settlement) -> Result<Decision> {
    call.client.renewals.lock().remove(&handle);
    Ok(Decision::new(&call.caller, handle, settlement)?)
}

fn parse_handle(text: &str, group: &Option<Resource>, topic: &Option<Resource>) -> Result<ReceiptHandle> {
    let invalid = |text: String| Refusal::new(Code::InvalidReceiptHandle, text);
    let handle = text
        .parse::<ReceiptHandle>()
        .map_err(|error| invalid(error.to_string()))?;
    if handle.group != name_of(group) || handle.topic != name_of(topic) {
        return Err(invalid("the receipt handle is of another group or topic".to_owned()));
    }
    Ok(handle)
}
