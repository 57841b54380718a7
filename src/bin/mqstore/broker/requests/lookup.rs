//! Finding messages by key and by id.

use mqstore::QueryOptions;

use crate::broker::Broker;
use crate::broker::records::record_at;
use crate::broker::wire::codes::response;
use crate::broker::wire::{Body, Frame, Outcome, Refusal, Request};

const MOST_HITS: usize = 64;
/// Clients take no frame over 16 MiB.
const MOST_BYTES: usize = 15 << 20;

pub fn by_key(broker: &Broker, request: &Request<'_>) -> Outcome {
    let (topic, key) = (request.text("topic")?, request.text("key")?);
    if request.field("indexType") == Some("T") {
        return Err(Refusal::new(
            response::NOT_SERVED,
            "mqstore does not look messages up by tag",
        ));
    }
    let options = QueryOptions::default()
        .begin(request.number("beginTimestamp")?)
        .end(request.number("endTimestamp")?);
    let mut count = request.number::<usize>("maxNum")?.min(MOST_HITS);
    let body = loop {
        let hits = broker.store.query(topic, key, &options.clone().max_count(count))?;
        count = hits.len() / 2;
        match Body::Hits(hits) {
            body if body.len() == 0 => return Err(Refusal::new(response::NOT_FOUND, "no message has that key")),
            body if body.len() <= MOST_BYTES || count == 0 => break body,
            _ => {}
        }
    };
    // A query waits for the index, which is thus never behind.
    let frame = Frame::ok().with("indexLastUpdateTimestamp", crate::time::now());
    Ok(Frame {
        body,
        ..frame.with("indexLastUpdatePhyoffset", broker.store.status().dispatched)
    })
}

pub fn by_id(broker: &Broker, request: &Request<'_>) -> Outcome {
    Ok(Frame::ok().bytes(record_at(&broker.store, request.number("offset")?)?.record().as_bytes()))
}
