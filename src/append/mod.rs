//! The path of a put: check the messages, *place* their records in the log, and wait for the acknowledgement.

mod acknowledge;
mod backpressure;
mod changes;
mod deferred;
mod futures;
mod guarded;
mod owned;
mod place;
mod replica;
mod unit;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use smallvec::SmallVec;

pub(crate) use acknowledge::Acknowledger;
pub(crate) use unit::{Lane, UnitKind};

use crate::admission::Admission;
use crate::commit_log::CommitLog;
use crate::config::Config;
use crate::consume_queue::Queues;
use crate::dispatch::Dispatcher;
use crate::error::{Error, Result};
use crate::format::compression;
use crate::format::control::Control;
use crate::format::draft::{Draft, Rules};
use crate::format::topic;
use crate::logged_state::{LoggedState, StateReplayer};
use crate::message::{Message, PutReceipt, PutStatus};
use crate::metrics::{Stopwatch, Timed};
use crate::write::WriteReceipt;
use backpressure::{Backpressure, Origin};
use changes::control_rules;
use unit::{Placed, Unit};

pub(crate) type Receipts = SmallVec<[PutReceipt; 1]>;
type Drafts<'a> = SmallVec<[Draft<'a>; 1]>;

pub(crate) struct Appender {
    log: Arc<CommitLog>,
    /// Gives the end of a queue at its first put since the open.
    queues: Arc<Queues>,
    admission: Arc<Admission>,
    dispatcher: Arc<Dispatcher>,
    backpressure: Backpressure,
    acknowledger: Acknowledger,
    state: LoggedState,
    /// Applies the records that a replica copies. It is locked before the append lock.
    replayer: Mutex<StateReplayer>,
    rules: Rules,
    /// The size of a control record with an empty body.
    empty_control_size: usize,
    /// The log offset at which the last write that has created a topic ends.
    last_creation_end: AtomicU64,
}

/// A unit whose wait for its acknowledgement is over.
pub(crate) struct Settled {
    placed: Placed,
    status: PutStatus,
}

impl Settled {
    #[inline]
    fn new(mut placed: Placed, status: PutStatus) -> Self {
        for receipt in &mut placed.receipts {
            receipt.status = status;
        }
        Self { placed, status }
    }

    #[inline]
    pub fn into_receipts(self) -> Receipts {
        self.placed.receipts
    }

    pub fn into_write_receipt(self) -> WriteReceipt {
        let Placed {
            receipts,
            duplicate_indices,
            ..
        } = self.placed;
        WriteReceipt {
            status: self.status,
            duplicate: !duplicate_indices.is_empty(),
            receipts: receipts.into_vec(),
            duplicate_indices,
        }
    }
}

impl Appender {
    pub fn new(
        config: &Config,
        log: Arc<CommitLog>,
        queues: Arc<Queues>,
        state: LoggedState,
        admission: Arc<Admission>,
        dispatcher: Arc<Dispatcher>,
        acknowledger: Acknowledger,
    ) -> Self {
        Self {
            backpressure: Backpressure::new(log.clone(), dispatcher.clone(), config.deferred_puts_cap()),
            log,
            queues,
            admission,
            dispatcher,
            acknowledger,
            replayer: Mutex::new(state.replayer(0, 0)),
            state,
            rules: config.rules(),
            empty_control_size: Draft::unchecked(&Control::message(&[]), &control_rules(config.rules())).size,
            last_creation_end: AtomicU64::new(0),
        }
    }

    /// Starts to time a call that puts. A put that syncs is always timed, and a quicker one now and then.
    #[inline]
    pub fn start_timing(&self) -> Option<Stopwatch> {
        let meters = self.log.meters();
        if self.log.policy().flushes_each_commit() {
            meters.watch()
        } else {
            meters.sample(Timed::Put)
        }
    }

    /// Records the latency of a call that put, or counts its failure.
    #[inline]
    pub fn record_outcome<T>(&self, watch: Option<Stopwatch>, result: &Result<T>) {
        match result {
            Ok(_) => self.log.meters().stop(watch, Timed::Put),
            Err(error) => self.log.meters().count_failed_put(error),
        }
    }

    #[inline]
    pub fn put(&self, message: &Message<'_>) -> Result<PutReceipt> {
        if message.fields.compression.is_some() || message.is_guarded() {
            return Ok(self
                .put_unit(std::slice::from_ref(message), UnitKind::Batch)?
                .into_receipts()[0]);
        }
        let drafts = [Draft::checked(message, &self.rules)?];
        let mut placed = None;
        self.place(&drafts, Origin::Caller(Lane::Ordinary), |receipt| {
            placed = Some(receipt)
        })?;
        let mut receipt = placed.expect("a placed message has a receipt");
        receipt.status = self.acknowledger.wait_blocking(receipt.end(), message.fields.wait)?;
        Ok(receipt)
    }

    /// Places a batch or an atomic write, and waits for its acknowledgement.
    #[inline(never)]
    pub fn put_unit(&self, messages: &[Message<'_>], kind: UnitKind<'_>) -> Result<Settled> {
        if needs_compression(messages) {
            return self.with_compressed(messages, kind, |compressed| self.put_unit(compressed, kind));
        }
        let drafts = self.drafts(messages, kind)?;
        let placed = self.place_unit(Unit { drafts: &drafts, kind }, Origin::Caller(kind.lane()))?;
        let status = self.acknowledger.wait_blocking(placed.end, wants_wait(messages))?;
        Ok(Settled::new(placed, status))
    }

    /// Fails as even the smallest ordinary put would now.
    pub fn check_puts(&self) -> Result<()> {
        self.log.health().check_not_halted()?;
        self.admission.check()?;
        if let Some(stall) = self.backpressure.stall(Origin::Deferred(Lane::Ordinary)) {
            self.backpressure.check_disk_has_room(&stall)?;
        }
        self.log.reserve_error().map_or(Ok(()), Err)
    }

    /// Appends a control record behind every put that was made so far, and returns the log offset of its end.
    pub fn put_control(&self, control: &Control<'_>) -> Result<u64> {
        self.await_deferred()?;
        let body = control.body();
        let message = Control::message(body.as_bytes());
        let rules = control_rules(self.rules);
        let drafts = [Draft::unchecked(&message, &rules)];
        let mut end = 0;
        self.place(&drafts, Origin::Control, |receipt| end = receipt.end())?;
        Ok(end)
    }

    /// Waits until the in-sync set has every record that has been placed so far, if puts wait for replicas.
    pub fn await_replicas(&self) -> Result<()> {
        self.await_deferred()?;
        let end = self.log.positions().written().get();
        self.log.commit()?;
        self.acknowledger.require_replicas(end)
    }

    /// Closes the log file that starts at `base`, if it is still the one being written.
    /// A store that may not take puts does nothing: a replica's log rolls when its master's does.
    pub fn roll(&self, base: u64) -> Result<()> {
        match self.end_file(base, || self.admission.check()) {
            Err(Error::NotMaster | Error::TooFewInSync { .. }) => Ok(()),
            result => result,
        }
    }

    /// Lets the deferred puts finish, and refuses all other puts from now on.
    pub fn seal(&self) {
        for lane in Lane::ALL {
            self.backpressure.deferred(lane).close();
        }
        self.log.lock_writer().seal();
    }

    /// Calls `put` with the messages' bodies compressed. The size limits apply both before and after compression.
    #[cold]
    fn with_compressed<T>(
        &self,
        messages: &[Message<'_>],
        kind: UnitKind<'_>,
        put: impl FnOnce(&[Message<'_>]) -> Result<T>,
    ) -> Result<T> {
        self.drafts(messages, kind)?;
        let bodies = messages
            .iter()
            .map(compression::compressed_body)
            .collect::<Result<Vec<_>>>()?;
        let compressed: Vec<Message<'_>> = messages
            .iter()
            .zip(&bodies)
            .map(|(message, body)| compression::with_body(message, body.as_deref()))
            .collect();
        put(&compressed)
    }

    /// Checks the messages, and does all the work of encoding them that needs no lock.
    fn drafts<'a>(&self, messages: &'a [Message<'a>], kind: UnitKind<'_>) -> Result<Drafts<'a>> {
        let mut rules = self.rules;
        if kind.lane() == Lane::Privileged {
            rules.max_body_len = usize::MAX;
        }
        let mut drafts = Drafts::with_capacity(messages.len());
        let mut checked_topic = None;
        for message in messages {
            if checked_topic != Some(message.topic) {
                topic::check(message.topic)?;
                checked_topic = Some(message.topic);
            }
            drafts.push(Draft::checked_but_for_topic(message, &rules)?);
        }
        Ok(drafts)
    }
}

fn needs_compression(messages: &[Message<'_>]) -> bool {
    messages.iter().any(|message| message.fields.compression.is_some())
}

/// A batch waits for its acknowledgement if any of its messages asks to, and so does a write of offsets alone.
fn wants_wait(messages: &[Message<'_>]) -> bool {
    messages.is_empty() || messages.iter().any(|message| message.fields.wait)
}
