//! Finding messages by key and by id.

use crate::QueryOptions;
use crate::broker::core::acl::Caller;
use crate::broker::core::error::BrokerError;
use crate::broker::remoting::Remoting;
use crate::broker::remoting::wire::codes::response;
use crate::broker::remoting::wire::{Frame, Outcome, Refusal, Request};

const MAX_HITS: usize = 64;
/// Clients take no frame over 16 MiB.
const MAX_BODY_LEN: usize = 15 << 20;

pub fn by_key(remoting: &Remoting, _: &Caller, request: &Request<'_>) -> Outcome {
    if request.field("indexType") == Some("T") {
        return Err(Refusal::new(
            response::REQUEST_CODE_NOT_SUPPORTED,
            "mqstore does not look messages up by tag",
        ));
    }
    let core = &remoting.core;
    let topic = request.text("topic")?;
    let key = request.text("key")?;
    let options = QueryOptions::default()
        .begin(request.number("beginTimestamp")?)
        .end(request.number("endTimestamp")?);
    let max_count = request.number::<usize>("maxNum")?.min(MAX_HITS);
    let body = newest_hits(remoting, topic, key, options, max_count.max(1))?;
    if body.is_empty() {
        return Err(Refusal::new(response::QUERY_NOT_FOUND, "no message has that key"));
    }
    // A query waits for the index, which is thus never behind.
    let frame = Frame::ok()
        .with("indexLastUpdateTimestamp", core.clock.now_ms())
        .with("indexLastUpdatePhyoffset", core.queries.store_status().dispatched);
    Ok(frame.bytes(body))
}

/// The records of the newest hits that fit in a frame and in memory, oldest first. The newest one is always taken.
/// Any hit may be as large as a message can be, so they are read in pages of as many as there is memory for.
fn newest_hits(
    remoting: &Remoting,
    topic: &str,
    key: &str,
    mut options: QueryOptions,
    max_count: usize,
) -> Result<Vec<u8>, BrokerError> {
    let traffic = &remoting.traffic;
    let max_message_size = remoting.core.producers.max_message_size();
    let max_len = MAX_BODY_LEN.min(traffic.scratch.limit() / 8);
    let page_len = (traffic.scratch.limit() / 4 / max_message_size).clamp(1, max_count);
    let _scratch = traffic.charge_to_report(page_len.saturating_mul(max_message_size).saturating_add(2 * max_len))?;

    let mut newest_first: Vec<Vec<u8>> = Vec::new();
    let mut len = 0;
    'pages: while newest_first.len() < max_count {
        let count = page_len.min(max_count - newest_first.len());
        let hits = remoting
            .core
            .queries
            .messages_with_key(topic, key, &options.max_count(count))?;
        for record in Vec::from_iter(hits.records()).iter().rev() {
            len += record.as_bytes().len();
            if len > max_len && !newest_first.is_empty() {
                break 'pages;
            }
            newest_first.push(record.as_bytes().to_vec());
        }
        let Some(next_page) = hits.next_page() else { break };
        options = next_page;
    }
    newest_first.reverse();
    Ok(newest_first.concat())
}

pub fn by_id(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let message = remoting.core.queries.message_at(caller, request.number("offset")?)?;
    Ok(Frame::ok().bytes(message.record().as_bytes()))
}
