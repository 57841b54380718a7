//! Finding messages by key, by id and by place.

use mqstore::{GetOptions, GetStatus, OwnedRecord, QueryOptions, Record, Store};

use crate::broker::Broker;
use crate::broker::wire::codes::response;
use crate::broker::wire::{Body, Frame, Outcome, Refusal, Request};

const MOST_HITS: usize = 64;
/// Clients take no frame over 16 MiB.
const MOST_BYTES: usize = 15 << 20;

pub fn by_key(broker: &Broker, request: &Request<'_>) -> Outcome {
    let (topic, key) = (request.text("topic")?, request.text("key")?);
    if request.field("indexType") == Some("T") {
        return Err(Refusal::new(response::NOT_SERVED, "mqstore does not look messages up by tag"));
    }
    let options = QueryOptions::default().begin(request.number("beginTimestamp")?).end(request.number("endTimestamp")?);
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
    Ok(Frame { body, ..frame.with("indexLastUpdatePhyoffset", broker.store.status().dispatched) })
}

pub fn by_id(broker: &Broker, request: &Request<'_>) -> Outcome {
    Ok(Frame::ok().bytes(record_at(broker, request.number("offset")?)?.record().as_bytes()))
}

/// Its queue must lead to it too, since a body can hold what looks like a record.
pub fn record_at(broker: &Broker, log_offset: u64) -> Result<OwnedRecord, Refusal> {
    let missing = || Refusal::error(format!("no message is kept at log offset {log_offset}"));
    let found = broker.store.get_at(log_offset)?.ok_or_else(missing)?;
    let record = found.record();
    let queued_at =
        first_from(&broker.store, record.topic(), record.queue_id(), record.queue_offset(), |one| one.log_offset())?;
    if queued_at == Some(log_offset) { Ok(found) } else { Err(missing()) }
}

/// What `look` makes of the first message that a queue has at or after `offset`.
pub fn first_from<T>(
    store: &Store,
    topic: &str,
    queue_id: u32,
    mut offset: u64,
    look: impl Fn(Record<'_>) -> T,
) -> mqstore::Result<Option<T>> {
    loop {
        let batch = store.get(topic, queue_id, offset, &GetOptions::default().max_count(1).verify(false))?;
        if !matches!(batch.status(), GetStatus::Expired | GetStatus::NothingMatched) {
            return Ok(batch.iter().next().map(look));
        }
        offset = batch.next_offset();
    }
}
