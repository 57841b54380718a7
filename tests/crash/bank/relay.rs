//! A consumer that puts an output and then commits its input's offset. An output may repeat, but none may be skipped.

use std::collections::BTreeSet;

use mqstore::{Message, Result, Store};

use super::{Promise, Tell, body, parse};
use crate::support::read_queue;

const INPUTS: &str = "inputs";
const OUTPUTS: &str = "outputs";
const GROUP: &str = "relay";

pub fn run(store: &Store, worker: u32, count: u64, flushes_offsets: bool, tell: Tell<'_>) -> Result<()> {
    let first = store.committed_offset(GROUP, INPUTS, worker)?.unwrap_or(0);
    // Recovery lowers an offset whose input is lost, which would hide that the offset was saved too soon.
    for _ in store.queue_range(INPUTS, worker)?.end..first + count {
        store.put(&Message::new(INPUTS, "input").queue(worker))?;
    }
    store.flush()?;
    for number in first..first + count {
        store.put(&Message::new(OUTPUTS, &body(worker, number, 100)).queue(worker))?;
        store.commit_offset(GROUP, INPUTS, worker, number + 1)?;
        tell(Promise::Placed.event(worker, number + 1));
        if flushes_offsets && number % 3 == 0 {
            store.flush_offsets()?;
            tell(Promise::SurvivesPowerCut.event(worker, number + 1));
        }
    }
    Ok(())
}

/// Checks that every input below a worker's offset has an output, and returns the offset.
pub fn audit(store: &Store, worker: u32) -> u64 {
    let done = store.committed_offset(GROUP, INPUTS, worker).unwrap().unwrap_or(0);
    let outputs = BTreeSet::from_iter(read_queue(store, OUTPUTS, worker, |record| parse(record.body()).1));
    let skipped: Vec<_> = (0..done).filter(|number| !outputs.contains(number)).collect();
    assert!(skipped.is_empty(), "the offset {done} is durable before {skipped:?}");
    done
}
