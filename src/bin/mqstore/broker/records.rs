//! Finding single records by their place.

use mqstore::{GetOptions, GetStatus, OwnedRecord, Record, Store};

use super::wire::Refusal;

/// Its queue must lead to it too, since a body can hold what looks like a record.
pub fn record_at(store: &Store, log_offset: u64) -> Result<OwnedRecord, Refusal> {
    let missing = || Refusal::error(format!("no message is kept at log offset {log_offset}"));
    let found = store.get_at(log_offset)?.ok_or_else(missing)?;
    let record = found.record();
    let queued_at = first_from(store, record.topic(), record.queue_id(), record.queue_offset(), |one| {
        one.log_offset()
    })?;
    if queued_at == Some(log_offset) {
        Ok(found)
    } else {
        Err(missing())
    }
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
        let batch = store.get(
            topic,
            queue_id,
            offset,
            &GetOptions::default().max_count(1).verify(false),
        )?;
        if !matches!(batch.status(), GetStatus::Expired | GetStatus::NothingMatched) {
            return Ok(batch.iter().next().map(look));
        }
        offset = batch.next_offset();
    }
}
