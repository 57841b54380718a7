//! Plain batches with one message for each of three topics, which no kill may split.

use mqstore::{FlushMode, Message, PutStatus, Result, Store};

use super::{Promise, Tell, body};
use crate::support::bodies;

const TOPICS: [&str; 3] = ["first", "second", "third"];

fn batch_body(worker: u32, number: u64) -> String {
    body(worker, number, (number * 379 % 1500) as usize)
}

pub fn run(store: &Store, worker: u32, count: u64, tell: Tell<'_>) -> Result<()> {
    let first = store.queue_range(TOPICS[0], worker)?.end;
    let flush_mode = store.status().flush_mode;
    for number in first..first + count {
        let body = batch_body(worker, number);
        let receipts = store.put_batch(&TOPICS.map(|topic| Message::new(topic, &body).queue(worker)))?;
        tell(Promise::Placed.event(worker, number + 1));
        if receipts[0].status == PutStatus::Acknowledged && flush_mode != FlushMode::Pool {
            tell(Promise::SurvivesKill.event(worker, number + 1));
        }
    }
    Ok(())
}

/// Checks that every topic has the same batches of a worker, and returns their count.
pub fn audit(store: &Store, worker: u32) -> u64 {
    let queues = TOPICS.map(|topic| bodies(store, topic, worker));
    let counts = queues.each_ref().map(Vec::len);
    assert_eq!(counts, [counts[0]; 3], "a batch is split");
    let done = counts[0] as u64;
    for queue in queues {
        assert!(queue.into_iter().eq((0..done).map(|number| batch_body(worker, number))));
    }
    done
}
