//! Holding the saved progress against the queues: what of the log it still needs, and what it claims that they lack.

use std::path::Path;

use mqstore::{MetadataFile, Result, Store};

use super::progress::{MASTERS_TIMERS, Progress, TIMERS, TRANSACTION_TOPICS, delay_offsets};
use super::{delays, read_on, timers};
use crate::broker::names::{DELAY_TOPIC, TIMER_TOPIC};
use crate::broker::records::first_from;

/// The log offset of the oldest record that a start from here would need.
pub fn needed_by(saved: &Progress, store: &Store) -> Result<u64> {
    let mut needed = store.status().dispatched;
    let level = |queue_id: u32| {
        (
            DELAY_TOPIC,
            queue_id,
            saved.delays.get(&(queue_id + 1)).copied().unwrap_or(0),
        )
    };
    let transactions = TRANSACTION_TOPICS
        .into_iter()
        .zip(saved.transactions)
        .map(|(topic, next)| (topic, 0, next));
    let queues = (0..delays::queue_count(store)?)
        .map(level)
        .chain([(TIMER_TOPIC, 0, saved.timers.oldest)]);
    for (topic, queue_id, next) in queues.chain(transactions) {
        needed = needed.min(first_from(store, topic, queue_id, next, |record| record.log_offset())?.unwrap_or(needed));
    }
    Ok(needed)
}

/// The same for a store that nothing delivers from now. Below `timers_seen`, no timer is known to wait.
pub fn oldest_needed(store: &Store, dir: &Path, timers_seen: &mut u64) -> Result<u64> {
    let mut saved = Progress::load(store, dir)?;
    *timers_seen = saved.timers.oldest.max(*timers_seen);
    while read_on(store, (TIMER_TOPIC, 0), timers_seen, |record| {
        Ok(timers::is_delivered(&saved, record))
    })? {}
    saved.timers.oldest = *timers_seen;
    needed_by(&saved, store)
}

/// Before a broker takes messages: what is noted must not cover offsets that its queues lack, and new messages will get.
pub fn pull_back(store: &Store) -> Result<()> {
    let before = delay_offsets(store)?;
    let (mut file, timers_end) = (before.clone(), store.queue_range(TIMER_TOPIC, 0)?.end);
    let mut ends = vec![];
    for queue_id in 0..delays::queue_count(store)? {
        ends.push((
            format!("/offsetTable/{}", queue_id + 1),
            store.queue_range(DELAY_TOPIC, queue_id)?.end,
        ));
    }
    ends.extend(
        [(TIMERS, "oldest"), (TIMERS, "scanned"), (MASTERS_TIMERS, "scanned")]
            .map(|(of, name)| (format!("/{of}/{name}"), timers_end)),
    );
    for (pointer, end) in ends {
        file.pointer_mut(&pointer)
            .into_iter()
            .filter(|offset| offset.as_u64() > Some(end))
            .for_each(|offset| *offset = end.into());
    }
    if file == before {
        Ok(())
    } else {
        store.import_metadata(MetadataFile::DelayOffsets, file.to_string())
    }
}
