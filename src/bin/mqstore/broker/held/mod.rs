//! Messages that are held back: by a delay level, until a time, or until a transaction is committed.
//!
//! They wait in RocketMQ's own topics, and one thread copies each to its real topic. How far it has come is
//! saved only once those copies are durable, so a crash may repeat a delivery, and loses none.

mod delays;
mod needed;
mod offsets;
mod progress;
mod timers;
pub mod transactions;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mqstore::{Error, GetOptions, GetStatus, Record, Result, Store};
use parking_lot::Mutex;

use super::Broker;
use super::envelope::Envelope;
use super::names::DELAY_LEVEL;
use super::wire::Refusal;
use super::wire::codes::response;
use delays::Delays;
pub use needed::{oldest_needed, pull_back};
pub use progress::with_timer_checkpoint;
use progress::{Progress, TimerProgress};
use timers::Timers;
use transactions::Transactions;

const TICK: Duration = Duration::from_millis(50);
const SAVE_PERIOD: Duration = Duration::from_millis(500);
const READ_AT_ONCE: usize = 256;

/// What RocketMQ holds in ways of its own, by the start of the topic's name.
const NOT_DELIVERED: [(&str, &str); 2] = [
    (
        "rmq_sys_REVIVE_LOG_",
        "messages that a POP consumer took and has not acknowledged are not delivered again",
    ),
    (
        "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC",
        "open transactions that RocketMQ kept in RocksDB are not checked or delivered",
    ),
];

pub struct Held {
    delay_levels: Vec<Duration>,
    /// Only a master has one.
    courier: Mutex<Option<Courier>>,
    /// What an Apache replica may take for delivered.
    timers_safe: Mutex<Option<TimerProgress>>,
    transactions: Transactions,
    /// The disk has no room for another log file, and what is left of this one is kept for deliveries.
    is_short_of_room: AtomicBool,
    pub pending_delays: AtomicUsize,
    pub pending_timers: AtomicUsize,
    pub open_transactions: AtomicUsize,
}

impl Held {
    pub fn new(store: &Store) -> Self {
        Self {
            courier: Mutex::default(),
            timers_safe: Mutex::default(),
            delay_levels: store.status().delay_levels,
            transactions: Transactions::default(),
            is_short_of_room: false.into(),
            pending_delays: 0.into(),
            pending_timers: 0.into(),
            open_transactions: 0.into(),
        }
    }

    /// Has `lead` make the store a master, and forgets what was known of its log before.
    pub fn start_afresh(&self, lead: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut courier = self.courier.lock();
        let led = lead();
        (*courier, *self.timers_safe.lock()) = (None, None);
        self.transactions.forget();
        led
    }

    /// A held message keeps its log file until it is delivered, which takes room. Without any, neither could ever happen.
    pub fn check_room(&self) -> Result<(), Refusal> {
        let reason = "the disk is nearly full, and its last room is kept for the messages that are held";
        if self.is_short_of_room.load(Relaxed) {
            Err(Refusal::new(response::UNAVAILABLE, reason))
        } else {
            Ok(())
        }
    }

    fn watch_room(&self, store: &Store) {
        let holds_any = [&self.pending_delays, &self.pending_timers, &self.open_transactions]
            .iter()
            .any(|count| count.load(Relaxed) > 0);
        self.is_short_of_room.store(
            holds_any && matches!(store.status().trouble, Some(Error::DiskFull { .. })),
            Relaxed,
        );
    }

    pub fn timer_checkpoint(&self) -> Option<Vec<u8>> {
        self.timers_safe.lock().map(TimerProgress::encode_for_java)
    }
}

/// Sends the message to where it waits, if its properties ask for a delay. A level wins over a time.
pub fn divert_if_delayed(broker: &Broker, envelope: &mut Envelope<'_>) -> Result<(), Refusal> {
    if delays::divert(broker, envelope)? {
        Ok(())
    } else {
        timers::divert(broker, envelope)
    }
}

pub fn remove_delay(envelope: &mut Envelope<'_>) {
    envelope.remove(&[DELAY_LEVEL, timers::DUE]);
    envelope.remove(&timers::REQUESTS);
}

/// The thread that delivers.
pub struct Deliveries {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Deliveries {
    /// Waits until it has saved how far it has come.
    pub fn finish(self) {
        drop(self.stop);
        _ = self.thread.join();
    }
}

pub fn start(broker: &Arc<Broker>) -> anyhow::Result<Deliveries> {
    for topic in broker.catalog.topic_names() {
        if let Some((_, what)) = NOT_DELIVERED.iter().find(|(start, _)| topic.starts_with(start)) {
            let queues = broker.store.queues()?.into_iter().filter(|queue| queue.topic == topic);
            match queues.map(|queue| queue.offsets.end - queue.offsets.start).sum::<u64>() {
                0 => {}
                count => log::warn!("{what}; {topic} has {count} records of them, settled ones included"),
            }
        }
    }
    // Without it every delayed message that is still kept would be delivered again.
    Progress::load(&broker.store, &broker.dir)?;
    let (broker, (stop, stopped)) = (broker.clone(), mpsc::channel());
    let thread = thread::Builder::new()
        .name("held".to_owned())
        .spawn(move || run(&broker, &stopped))?;
    Ok(Deliveries { stop, thread })
}

fn run(broker: &Broker, stopped: &mpsc::Receiver<()>) {
    let (mut was_failing, mut timers_seen) = (false, 0);
    loop {
        let mut courier = broker.held.courier.lock();
        let mut pass = Pass::default();
        match &mut *courier {
            _ if !broker.cluster.is_master() => {
                pass.note(
                    oldest_needed(&broker.store, &broker.dir, &mut timers_seen).map(|needed| {
                        // A replica may be the next to deliver.
                        broker.store.keep_from(Some(needed));
                        false
                    }),
                );
            }
            None => pass.note(Courier::load(broker).map(|loaded| courier.replace(loaded).is_none())),
            Some(courier) => courier.work(broker, &mut pass),
        }
        drop(courier);
        let failure = pass
            .failure
            .as_ref()
            .filter(|error| !matches!(error, Error::CatchingUp | Error::NotMaster { .. }));
        if let Some(error) = failure.filter(|_| !was_failing) {
            log::warn!("held messages wait: {error}");
        }
        was_failing = failure.is_some();
        let rest = if broker.cluster.is_master() { TICK } else { SAVE_PERIOD };
        if stopped.recv_timeout(if pass.is_behind { Duration::ZERO } else { rest }) != Err(RecvTimeoutError::Timeout) {
            break;
        }
    }
    let courier = broker.held.courier.lock().take().filter(|_| broker.cluster.is_master());
    if let Some(Err(error)) = courier.map(|mut courier| courier.save(broker)) {
        log::warn!("some held messages will be delivered again: {error}");
    }
}

/// What one round of the work came to. A part that fails neither stops nor slows the others.
#[derive(Default)]
struct Pass {
    is_behind: bool,
    failure: Option<Error>,
}

impl Pass {
    /// Takes a part's answer to whether more is due at once.
    fn note(&mut self, is_behind: Result<bool>) {
        match is_behind {
            Ok(is_behind) => self.is_behind |= is_behind,
            Err(error) => _ = self.failure.get_or_insert(error),
        }
    }
}

struct Courier {
    delays: Delays,
    timers: Timers,
    saved: Progress,
    saved_at: Instant,
}

impl Courier {
    fn load(broker: &Broker) -> Result<Self> {
        let saved = Progress::load(&broker.store, &broker.dir)?;
        Ok(Self {
            delays: Delays::load(broker, &saved)?,
            timers: Timers::load(broker, &saved)?,
            saved,
            saved_at: Instant::now(),
        })
    }

    fn work(&mut self, broker: &Broker, pass: &mut Pass) {
        self.delays.deliver(broker, pass);
        pass.note(self.timers.deliver(broker));
        broker.held.watch_room(&broker.store);
        if self.saved_at.elapsed() >= SAVE_PERIOD {
            self.saved_at = Instant::now();
            pass.note(transactions::check(broker).and(self.save(broker)).map(|()| false));
        }
    }

    fn save(&mut self, broker: &Broker) -> Result<()> {
        let (delays, timers) = (self.delays.progress(broker)?, self.timers.progress());
        let now = Progress {
            delays,
            timers,
            javas: self.saved.javas,
            transactions: transactions::progress(broker)?,
        };
        if now != self.saved {
            broker.store.flush().and_then(|()| broker.store.await_replicas())?;
            now.save(broker, &self.saved)?;
            self.saved = now;
        }
        *broker.held.timers_safe.lock() = Some(TimerProgress {
            through: self.timers.quiet_until(),
            ..timers
        });
        broker
            .store
            .keep_from(Some(needed::needed_by(&self.saved, &broker.store)?));
        Ok(())
    }
}

/// Offers `take` a queue's next records until it declines one, and moves `from` past those that it took.
/// Returns whether it may want more.
fn read_on(
    store: &Store,
    (topic, queue_id): (&str, u32),
    from: &mut u64,
    mut take: impl FnMut(&Record<'_>) -> Result<bool>,
) -> Result<bool> {
    let batch = match store.get(topic, queue_id, *from, &GetOptions::default().max_count(READ_AT_ONCE)) {
        Err(
            error @ Error::Damaged {
                resume_at: Some(resume_at),
                ..
            },
        ) => {
            log::error!("a held message cannot be delivered: {error}");
            *from = resume_at;
            return Ok(true);
        }
        batch => batch?,
    };
    for record in &batch {
        if !take(&record)? {
            return Ok(false);
        }
        *from = record.queue_offset() + 1;
    }
    *from = batch.next_offset();
    Ok(batch.status() != GetStatus::NothingNew)
}

/// Copies a held message to its real topic. One that can never go there is reported, and holds up no other.
fn deliver(broker: &Broker, record: &Record<'_>) -> Result<()> {
    let put = Envelope::released(record).map(|mut envelope| {
        remove_delay(&mut envelope);
        broker.store.put(&envelope.message().wait(false))
    });
    let reason = match put {
        None => "it does not name its topic and queue".to_owned(),
        Some(Err(error)) if is_hopeless(broker, record, &error) => error.to_string(),
        Some(put) => return put.map(drop),
    };
    log::error!(
        "the held message with id {} cannot be delivered: {reason}",
        record.message_id()
    );
    Ok(())
}

/// Whether no copy of `record` can ever be put. One over a `maxMessageSize` that was lowered waits until that is raised.
fn is_hopeless(broker: &Broker, record: &Record<'_>, error: &Error) -> bool {
    match error {
        Error::TooLarge { .. } => record.body().len() as u64 <= broker.store.status().max_message_size,
        _ => matches!(error, Error::InvalidMessage { .. }),
    }
}

fn millis(period: Duration) -> i64 {
    period.as_millis().try_into().unwrap_or(i64::MAX)
}

fn has_room(pending: &AtomicUsize, most: usize, what: &str) -> Result<(), Refusal> {
    if pending.load(Relaxed) < most {
        Ok(())
    } else {
        Err(Refusal::busy(what))
    }
}

/// The one record at `offset` in a topic's first queue, unless it is gone or damaged.
fn record_in(broker: &Broker, topic: &str, offset: u64) -> Result<Option<mqstore::Batch>> {
    match broker.store.get(topic, 0, offset, &GetOptions::default().max_count(1)) {
        Ok(batch) if batch.iter().any(|record| record.queue_offset() == offset) => return Ok(Some(batch)),
        Ok(_) => log::error!("the held message at offset {offset} of {topic} is no longer kept"),
        Err(error @ Error::Damaged { .. }) => log::error!("a held message cannot be delivered: {error}"),
        Err(error) => return Err(error),
    }
    Ok(None)
}
