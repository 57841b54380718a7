//! POP for the protocols, whose tasks must not block: long polls, and decisions that share their writes and waits.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::core::acl::Caller;
use super::core::budget::{Budget, Charge};
use super::core::error::{BrokerError, Result};
use super::core::pop::{Decision, Delivery, Idle, Pop, ReceiveRequest, Received};
use super::core::pull::MAX_PULL_BYTES;
use super::core::turns::Turns;
use super::lanes::Lanes;
use super::supervisor::Supervisor;
use crate::{Clock, Error};

const MAX_WAIT: Duration = Duration::from_secs(60);
/// A receive that waits looks this often for what nothing announces, such as new queues or a step of the clock.
const RECHECK_PERIOD: Duration = Duration::from_secs(2);
/// A new master has nothing to give until its replicas have confirmed its log, and is asked again after this time.
const CATCH_UP_PAUSE: Duration = Duration::from_millis(50);
/// A receive that is short of memory for its reply takes this many bytes, or one larger message.
const SMALL_REPLY_BYTES: usize = 6 << 10;

pub struct Receivers {
    pop: Arc<Pop>,
    clock: Clock,
    lanes: Lanes,
    supervisor: Arc<Supervisor>,
    /// Each lock guards what the group's last receive has found that it must wait for.
    turns: Turns<tokio::sync::Mutex<Option<Idle>>>,
    /// The decisions that wait for the lane. Whoever adds the first gives the lane the job to take them all.
    undecided: Arc<Mutex<Vec<Waiting>>>,
    /// A job has this lock while it takes and records decisions, so that those keep their order.
    recording: Arc<Mutex<()>>,
}

/// Messages that are in flight, and the charge for the reply that carries them.
pub struct Leased {
    pub deliveries: Vec<Delivery>,
    pub charge: Charge,
}

/// One request's decisions, and the way back to it.
struct Waiting {
    decisions: Vec<Decision>,
    results: oneshot::Sender<Result<Vec<Result<()>>>>,
}

impl Receivers {
    pub fn new(pop: &Arc<Pop>, clock: &Clock, lanes: &Lanes, supervisor: &Arc<Supervisor>) -> Self {
        Self {
            pop: pop.clone(),
            clock: clock.clone(),
            lanes: lanes.clone(),
            supervisor: supervisor.clone(),
            turns: Turns::default(),
            undecided: Arc::default(),
            recording: Arc::default(),
        }
    }

    /// Receives, and waits up to `max_wait` for a message. The messages are charged to `memory`.
    pub async fn receive(
        &self,
        caller: &Caller,
        request: &ReceiveRequest,
        max_wait: Duration,
        memory: &Budget,
    ) -> Result<Leased> {
        self.pop.check(caller, request)?;
        let deadline = Instant::now() + max_wait.min(MAX_WAIT);
        let mut charge = memory.empty_charge();
        let deliveries = self.poll_until(deadline, caller, request, &mut charge).await?;
        if !deliveries.is_empty() {
            // A lease that is lost only lets its message come again sooner, so the worker gets the message in any case.
            _ = self.acknowledgement().await;
        }
        Ok(Leased { deliveries, charge })
    }

    async fn poll_until(
        &self,
        deadline: Instant,
        caller: &Caller,
        request: &ReceiveRequest,
        charge: &mut Charge,
    ) -> Result<Vec<Delivery>> {
        let turn = self.turns.of(request);
        while Instant::now() < deadline {
            let mut idle = tokio::select! {
                biased;
                idle = self.turn_with_news(&turn, &request.topic) => idle,
                () = sleep_until(deadline) => break,
                () = self.supervisor.stopped() => return Ok(Vec::new()),
            };
            let received = match self.lease(caller, request, charge).await {
                Err(BrokerError::Store(Error::CatchingUp)) if !self.supervisor.is_stopping() => {
                    sleep(CATCH_UP_PAUSE).await;
                    continue;
                }
                received => received?,
            };
            *idle = received.idle;
            if !received.deliveries.is_empty() {
                return Ok(received.deliveries);
            }
        }
        Ok(self.lease(caller, request, charge).await?.deliveries)
    }

    /// Waits for the group's turn to watch the topic, and then until a receive may find something.
    async fn turn_with_news<'a>(
        &self,
        turn: &'a tokio::sync::Mutex<Option<Idle>>,
        topic: &str,
    ) -> tokio::sync::MutexGuard<'a, Option<Idle>> {
        let mut guard = turn.lock().await;
        if let Some(mut idle) = guard.take() {
            let until_visible = |at: i64| Duration::from_millis(at.saturating_sub(self.clock.now_ms()).max(0) as u64);
            let pause = idle.until.map_or(RECHECK_PERIOD, until_visible).min(RECHECK_PERIOD);
            _ = timeout(pause, self.pop.news(topic, &mut idle, 2 * RECHECK_PERIOD)).await;
        }
        guard
    }

    /// Leases as much as the reply has memory for, and leaves `charge` at what the messages take.
    async fn lease(&self, caller: &Caller, request: &ReceiveRequest, charge: &mut Charge) -> Result<Received> {
        let mut sizes = [MAX_PULL_BYTES, SMALL_REPLY_BYTES].into_iter();
        let Some(max_bytes) = sizes.find(|size| charge.try_set(*size)) else {
            return Err(BrokerError::busy("too many replies wait to be read (maxBytesInFlight)"));
        };
        let pop = self.pop.clone();
        let caller = caller.clone();
        let request = ReceiveRequest {
            max_bytes,
            ..request.clone()
        };
        let received = self.lanes.reads.run(move || pop.lease(&caller, &request)).await;
        let deliveries = received.iter().flat_map(|received| &received.deliveries);
        charge.set(deliveries.map(|delivery| delivery.record().as_bytes().len()).sum());
        received
    }

    /// Resolves once the broker's own writes so far are as safe as an acknowledged send.
    pub async fn acknowledgement(&self) -> Result<()> {
        if self.pop.waits_for_acknowledgement() {
            self.settle(Vec::new()).await?;
        }
        Ok(())
    }

    /// Carries out the decisions, whether or not the future is polled. It has the result of each, once those are as safe
    /// as an acknowledged send.
    pub fn settle(&self, decisions: Vec<Decision>) -> impl Future<Output = Result<Vec<Result<()>>>> + Send + use<> {
        let (results, receiver) = oneshot::channel();
        let mut undecided = self.undecided.lock();
        undecided.push(Waiting { decisions, results });
        let is_first = undecided.len() == 1;
        drop(undecided);
        if is_first {
            let pop = self.pop.clone();
            let recording = self.recording.clone();
            let claim = Claim(Some(self.undecided.clone()));
            drop(self.lanes.settlements.run(move || {
                let recording = recording.lock();
                settle_together(&pop, claim.take(), recording);
                Ok::<_, BrokerError>(())
            }));
        }
        async move {
            receiver
                .await
                .unwrap_or(Err(BrokerError::busy("too many acknowledgements are waiting")))
        }
    }
}

/// A job's claim to the decisions that wait. If the lane drops the job, they are dropped too, and so fail.
struct Claim(Option<Arc<Mutex<Vec<Waiting>>>>);

impl Claim {
    fn take(mut self) -> Vec<Waiting> {
        self.take_once()
    }

    fn take_once(&mut self) -> Vec<Waiting> {
        let undecided = self.0.take();
        undecided.map_or_else(Vec::new, |undecided| std::mem::take(&mut undecided.lock()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.take_once();
    }
}

fn settle_together(pop: &Pop, mut requests: Vec<Waiting>, recording: MutexGuard<'_, ()>) {
    let counts: Vec<usize> = requests.iter().map(|request| request.decisions.len()).collect();
    let decisions: Vec<Decision> = requests
        .iter_mut()
        .flat_map(|request| request.decisions.drain(..))
        .collect();
    let results = pop.record_decisions(&decisions);
    drop(recording);
    let has_writes = counts.contains(&0) || results.iter().any(Result::is_ok);
    let acknowledged = if has_writes {
        pop.await_acknowledgement()
    } else {
        Ok(())
    };
    let mut results = results.into_iter();
    for (request, count) in requests.into_iter().zip(counts) {
        let own_results = results.by_ref().take(count).collect();
        _ = request.results.send(acknowledged.clone().map(|()| own_results));
    }
}
