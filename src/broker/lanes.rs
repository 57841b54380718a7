//! Lanes: bounded queues of work that may block, each with threads of its own.
//!
//! A socket's worker never waits for the disk, and hands such work to a lane. Each kind of work has its own lane, so
//! that no kind can hold up another: a heartbeat to the Controller never queues behind a read from the disk.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, TrySendError, bounded, select_biased};
use tokio::sync::oneshot;

use super::core::error::{BrokerError, Result};
use super::core::produce::{Producers, Sent};
use super::supervisor::Supervisor;

/// Work that has waited this long for its turn is refused. Its client has given up by then.
const MAX_QUEUE_TIME: Duration = Duration::from_secs(30);

type Job = Box<dyn FnOnce() + Send>;

struct LaneSpec {
    thread_name: &'static str,
    thread_count: usize,
    capacity: usize,
    /// The reason in the error for work that finds the lane full.
    when_full: &'static str,
}

const READS: LaneSpec = LaneSpec {
    thread_name: "cold-reads",
    thread_count: 0,
    capacity: 16_384,
    when_full: "too many requests are waiting for the disk",
};

const METADATA: LaneSpec = LaneSpec {
    thread_name: "metadata",
    thread_count: 1,
    capacity: 4096,
    when_full: "too many changes of topics and groups are waiting",
};

const TRANSACTIONS: LaneSpec = LaneSpec {
    thread_name: "transactions",
    thread_count: 2,
    capacity: 16_384,
    when_full: "too many ends of transactions are waiting",
};

const SETTLEMENTS: LaneSpec = LaneSpec {
    thread_name: "settlements",
    thread_count: 2,
    capacity: 16,
    when_full: "too many acknowledgements are waiting",
};

const OPERATIONS: LaneSpec = LaneSpec {
    thread_name: "operations",
    thread_count: 2,
    capacity: 256,
    when_full: "too many commands and pages are waiting",
};

const RECALLS: LaneSpec = LaneSpec {
    thread_name: "recalls",
    thread_count: 2,
    capacity: 4096,
    when_full: "too many recalls are waiting",
};

const CONTROL: LaneSpec = LaneSpec {
    thread_name: "control",
    thread_count: 0,
    capacity: 256,
    when_full: "too much of the cluster's work is waiting",
};

#[derive(Clone)]
pub struct Lanes {
    /// For reads that may wait for the disk.
    pub reads: Lane,
    /// For changes of topics, groups and offsets, which may wait for the replicas. They run one at a time, in order.
    pub metadata: Lane,
    /// For the ends of transactions and the answers to duplicates, which wait while a topic is being deleted.
    pub transactions: Lane,
    /// For the acknowledgements of received messages, and the like. Each job takes all that wait.
    pub settlements: Lane,
    /// For the commands of operators, and the console's pages.
    pub operations: Lane,
    /// For recalls, which wait for the disk and the replicas.
    pub recalls: Lane,
    /// For changes of role, and the Controller's heartbeats. It has a thread for each task of the cluster.
    pub control: Lane,
}

impl Lanes {
    /// Gives a duplicate the answer that its first send had, which may need a read. Any other send passes unchanged.
    pub async fn answer_if_duplicate(&self, producers: &Arc<Producers>, sent: Sent) -> Result<Sent> {
        if !sent.receipts[0].duplicate {
            return Ok(sent);
        }
        let producers = producers.clone();
        self.transactions.run(move || producers.answer_duplicate(sent)).await
    }
}

/// The threads of all lanes. Dropping this lets them finish the work that they have begun, and drops the rest.
pub struct LaneThreads {
    closing: Option<Sender<()>>,
    closed: Receiver<()>,
    threads: Vec<JoinHandle<()>>,
}

impl LaneThreads {
    pub fn new() -> Self {
        let (closing, closed) = bounded(0);
        Self {
            closing: Some(closing),
            closed,
            threads: Vec::new(),
        }
    }

    pub fn start_lanes(
        &mut self,
        supervisor: &Arc<Supervisor>,
        read_threads: usize,
        cluster_task_count: usize,
    ) -> Result<Lanes> {
        let reads = LaneSpec {
            thread_count: read_threads,
            ..READS
        };
        let control = LaneSpec {
            thread_count: cluster_task_count,
            ..CONTROL
        };
        Ok(Lanes {
            reads: self.start_lane(supervisor, &reads)?,
            metadata: self.start_lane(supervisor, &METADATA)?,
            transactions: self.start_lane(supervisor, &TRANSACTIONS)?,
            settlements: self.start_lane(supervisor, &SETTLEMENTS)?,
            operations: self.start_lane(supervisor, &OPERATIONS)?,
            recalls: self.start_lane(supervisor, &RECALLS)?,
            control: self.start_lane(supervisor, &control)?,
        })
    }

    fn start_lane(&mut self, supervisor: &Arc<Supervisor>, spec: &LaneSpec) -> Result<Lane> {
        let (sender, jobs) = bounded(spec.capacity);
        for _ in 0..spec.thread_count {
            let jobs = jobs.clone();
            let closed = self.closed.clone();
            let thread = supervisor.spawn_thread(spec.thread_name, move || work_off(&jobs, &closed))?;
            self.threads.push(thread);
        }
        Ok(Lane {
            jobs: sender,
            when_full: spec.when_full,
        })
    }
}

impl Drop for LaneThreads {
    fn drop(&mut self) {
        self.closing = None;
        for thread in self.threads.drain(..) {
            // The supervisor has reported any panic.
            _ = thread.join();
        }
    }
}

fn work_off(jobs: &Receiver<Job>, closed: &Receiver<()>) {
    loop {
        select_biased! {
            recv(closed) -> _ => return,
            recv(jobs) -> job => match job {
                Ok(job) => job(),
                Err(_) => return,
            },
        }
    }
}

#[derive(Clone)]
pub struct Lane {
    jobs: Sender<Job>,
    when_full: &'static str,
}

impl Lane {
    /// Queues `work` now, or finds the lane full. The work is done whether or not the future is polled.
    pub fn run<T, E, W>(&self, work: W) -> impl Future<Output = Result<T, E>> + Send + use<T, E, W>
    where
        T: Send + 'static,
        E: From<BrokerError> + Send + 'static,
        W: FnOnce() -> Result<T, E> + Send + 'static,
    {
        let (reply, result) = oneshot::channel();
        let busy = BrokerError::busy(self.when_full);
        let too_late = busy.clone();
        let queued_at = Instant::now();
        let job = move || {
            let is_in_time = queued_at.elapsed() < MAX_QUEUE_TIME;
            _ = reply.send(if is_in_time { work() } else { Err(too_late.into()) });
        };
        let is_full = matches!(self.jobs.try_send(Box::new(job)), Err(TrySendError::Full(_)));
        async move {
            if is_full {
                return Err(busy.into());
            }
            result.await.unwrap_or_else(|_| Err(BrokerError::Stopped.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use pollster::block_on;

    use super::*;

    #[test]
    fn a_lane_that_is_blocked_and_full_refuses_work_and_holds_up_no_other_lane() {
        let mut threads = LaneThreads::new();
        let lanes = threads.start_lanes(&Supervisor::new(|| {}), 1, 1).unwrap();
        let (gate, entered) = bounded::<()>(0);
        let blocking = lanes.metadata.run(move || {
            entered.iter().for_each(drop);
            Ok::<_, BrokerError>(())
        });
        gate.send(()).unwrap();
        let queue = |number| lanes.metadata.run(move || Ok::<_, BrokerError>(number));
        let queued: Vec<_> = (0..METADATA.capacity).map(queue).collect();
        assert!(matches!(block_on(queue(0)), Err(BrokerError::Busy { .. })));
        assert_eq!(block_on(lanes.control.run(|| Ok::<_, BrokerError>(7))).unwrap(), 7);

        drop(gate);
        block_on(blocking).unwrap();
        assert!(
            queued
                .into_iter()
                .map(|done| block_on(done).unwrap())
                .eq(0..METADATA.capacity)
        );
    }
}
