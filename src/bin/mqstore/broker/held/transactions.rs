//! Transactions. A half message waits in one queue until a note in another settles it. Producers
//! are asked about those that stay open.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use mqstore::{Error, Message, Record, Result, Transaction};
use parking_lot::Mutex;

use super::offsets::Offsets;
use super::progress::Progress;
use super::{divert_if_delayed, has_room, is_hopeless, millis, read_on, record_in};
use crate::broker::Broker;
use crate::broker::envelope::Envelope;
use crate::broker::names::{
    HALF_TOPIC, IS_TRANSACTION, PRODUCER_GROUP, REAL_QUEUE, REAL_TOPIC, SETTLED_TOPIC, UNDECIDED_TOPIC, UNIQUE_KEY,
};
use crate::broker::records::record_at;
use crate::broker::wire::codes::request;
use crate::broker::wire::{Frame, Refusal};
use crate::time;

const SETTLED_TAG: &str = "d";
const FIRST_CHECK_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
const CHECK_COUNT: &str = "TRANSACTION_CHECK_TIMES";
/// On the copy that RocketMQ makes of a half message: the offset under which it may be settled too.
const FIRST_OFFSET: &str = "TRAN_PREPARED_QUEUE_OFFSET";
/// An open transaction holds retention back, so one whose producers stay away is given up in the end.
const LONGEST_OPEN_MS: i64 = 72 * 3_600_000;
const NO_PRODUCER_RETRY_MS: i64 = 2000;
const MOST_CHECKS_AT_ONCE: usize = 1000;

/// Loaded when it is first needed.
#[derive(Default)]
pub struct Transactions(Mutex<Option<State>>);

impl Transactions {
    pub fn forget(&self) {
        *self.0.lock() = None;
    }
}

#[derive(Default)]
struct State {
    /// By queue offset, of the half messages below `scanned`.
    open: BTreeMap<u64, Open>,
    scanned: u64,
    /// At a load, this has all that were settled since the oldest open one began.
    settled_ahead: Offsets,
    /// Ends of the two queues. The notes below the second are all about half messages below the first.
    ends: VecDeque<[u64; 2]>,
    notes_from: u64,
}

struct Open {
    check_at: i64,
    checks: u32,
}

fn with_state<T>(broker: &Broker, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
    let mut state = broker.held.transactions.0.lock();
    match &mut *state {
        Some(state) => work(state),
        None => work(state.insert(State::load(broker)?)),
    }
}

impl State {
    fn load(broker: &Broker) -> Result<Self> {
        let [scanned, mut notes_from] = Progress::load(&broker.store, &broker.dir)?.transactions;
        let mut state = Self {
            scanned,
            notes_from,
            ..Self::default()
        };
        let mut take_note = |note: &Record<'_>| {
            let offsets = str::from_utf8(note.body())
                .ok()
                .filter(|_| note.tag() == Some(SETTLED_TAG));
            let offsets = offsets
                .unwrap_or_default()
                .split(',')
                .filter_map(|offset| offset.parse().ok());
            offsets.for_each(|offset| state.settled_ahead.insert(offset));
            Ok(true)
        };
        while read_on(&broker.store, (SETTLED_TOPIC, 0), &mut notes_from, &mut take_note)? {}
        state.scan(broker).map(|()| state)
    }

    fn scan(&mut self, broker: &Broker) -> Result<()> {
        let notes_end = broker.store.queue_range(SETTLED_TOPIC, 0)?.end;
        let mut take_half = |half: &Record<'_>| {
            let number = |name: &str| half.property(name).and_then(|text| text.parse::<u64>().ok());
            let mut offsets = number(FIRST_OFFSET).into_iter().chain([half.queue_offset()]);
            if !offsets.any(|offset| self.settled_ahead.contains(offset)) {
                let asked = number(FIRST_CHECK_SECONDS).map_or(0, |seconds| seconds.min(u32::MAX.into()) as i64 * 1000);
                let wait = asked
                    .min(LONGEST_OPEN_MS)
                    .max(millis(broker.settings.transaction_timeout));
                let checks = number(CHECK_COUNT).unwrap_or(0) as u32;
                self.open.insert(
                    half.queue_offset(),
                    Open {
                        check_at: half.store_timestamp().saturating_add(wait),
                        checks,
                    },
                );
            }
            Ok(true)
        };
        while read_on(&broker.store, (HALF_TOPIC, 0), &mut self.scanned, &mut take_half)? {}
        self.settled_ahead.remove_below(self.scanned);
        if self.ends.back() != Some(&[self.scanned, notes_end]) {
            self.ends.push_back([self.scanned, notes_end]);
        }
        broker.held.open_transactions.store(self.open.len(), Relaxed);
        Ok(())
    }

    /// Stores `outcome`, if there is one, and then the note. A transaction that is settled already stays as it is.
    fn settle(&mut self, broker: &Broker, offset: u64, outcome: Option<Message<'_>>) -> Result<()> {
        let is_ahead = offset >= self.scanned;
        if if is_ahead {
            self.settled_ahead.contains(offset)
        } else {
            !self.open.contains_key(&offset)
        } {
            return Ok(());
        }
        let note = offset.to_string();
        for message in outcome
            .into_iter()
            .chain([Message::new(SETTLED_TOPIC, &note).tag(SETTLED_TAG)])
        {
            broker.store.put(&message.wait(false))?;
        }
        self.open.remove(&offset);
        if is_ahead {
            self.settled_ahead.insert(offset);
        }
        Ok(())
    }
}

pub fn prepare(broker: &Broker, envelope: &mut Envelope<'_>) -> Result<(), Refusal> {
    let too_many = "too many transactions are open (maxOpenTransactions)";
    has_room(
        &broker.held.open_transactions,
        broker.settings.most_open_transactions,
        too_many,
    )?;
    // A delay that would be refused must be so now, while the producer can still hear of it.
    divert_if_delayed(broker, &mut envelope.clone())?;
    envelope.remove(&[FIRST_OFFSET, CHECK_COUNT]);
    envelope.divert(HALF_TOPIC, 0);
    Ok(())
}

pub fn end(broker: &Broker, group: &str, log_offset: u64, queue_offset: u64, commits: bool) -> Result<(), Refusal> {
    let found = record_at(&broker.store, log_offset)?;
    let half = found.record();
    let is_named =
        (half.topic(), half.queue_offset(), half.property(PRODUCER_GROUP)) == (HALF_TOPIC, queue_offset, Some(group));
    let no_such = || Refusal::error(format!("group {group:?} has no transaction at log offset {log_offset}"));
    let mut envelope = Envelope::released(&half).filter(|_| is_named).ok_or_else(no_such)?;
    envelope.remove(&[IS_TRANSACTION]);
    if commits {
        divert_if_delayed(broker, &mut envelope)?;
    }
    let committed = || {
        envelope
            .message()
            .transaction(Transaction::Commit)
            .prepared_transaction_offset(log_offset as i64)
    };
    Ok(with_state(broker, |state| {
        state.settle(broker, queue_offset, commits.then(committed))
    })?)
}

/// Asks producers about the transactions that are overdue, and gives up on those that have been asked about enough.
pub fn check(broker: &Broker) -> Result<()> {
    let now = time::now();
    let mut overdue: Vec<_> = with_state(broker, |state| {
        state.scan(broker)?;
        let overdue = state.open.iter().filter(|(_, open)| open.check_at < now);
        Ok(overdue
            .map(|(offset, open)| (open.check_at, *offset, open.checks))
            .collect())
    })?;
    // The longest overdue go first, so that abandoned ones do not take every turn.
    overdue.sort_unstable();
    for (_, offset, checks) in overdue.into_iter().take(MOST_CHECKS_AT_ONCE) {
        let found = record_in(broker, HALF_TOPIC, offset)?;
        let Some(half) = found.as_ref().and_then(|found| found.iter().next()) else {
            with_state(broker, |state| state.settle(broker, offset, None))?;
            continue;
        };
        if checks >= broker.settings.most_transaction_checks || now - half.store_timestamp() > LONGEST_OPEN_MS {
            give_up(broker, &half, now)?;
            continue;
        }
        let next = match ask(broker, &half, checks + 1) {
            Some(()) => Open {
                check_at: now.saturating_add(millis(broker.settings.transaction_check_interval)),
                checks: checks + 1,
            },
            None => Open {
                check_at: now + NO_PRODUCER_RETRY_MS,
                checks,
            },
        };
        with_state(broker, |state| Ok(state.open.get_mut(&offset).map(|open| *open = next)))?;
    }
    Ok(())
}

fn give_up(broker: &Broker, half: &Record<'_>, now: i64) -> Result<()> {
    let (id, offset) = (half.message_id(), half.queue_offset());
    let undecided = Envelope {
        topic: UNDECIDED_TOPIC.into(),
        ..Envelope::of(half)
    };
    let fate = with_state(broker, |state| {
        match state.settle(broker, offset, Some(undecided.message())) {
            Ok(()) => Ok(format!("it goes to {UNDECIDED_TOPIC}")),
            Err(error) if is_hopeless(broker, half, &error) => state
                .settle(broker, offset, None)
                .map(|()| format!("it is dropped: {error}")),
            // It must not take every later turn from the others.
            Err(error @ Error::TooLarge { .. }) => {
                let check_at = now.saturating_add(millis(broker.settings.transaction_check_interval));
                state.open.entry(offset).and_modify(|open| open.check_at = check_at);
                Ok(format!("it stays open: {error}"))
            }
            Err(error) => Err(error),
        }
    })?;
    broker.warn(format_args!(
        "no producer has decided the transaction with id {id}; {fate}"
    ));
    broker.catalog.create_topic(UNDECIDED_TOPIC, 1)
}

/// `None` if no producer can be asked now.
fn ask(broker: &Broker, half: &Record<'_>, count: u32) -> Option<()> {
    let producer = broker.clients.some_producer(half.property(PRODUCER_GROUP)?)?;
    let (charge, id) = (
        broker.in_flight.charge(half.as_bytes().len())?,
        half.message_id().to_string(),
    );
    let key = half.property(UNIQUE_KEY).unwrap_or(&id);
    let frame = Frame::new(request::CHECK_TRANSACTION)
        .with("commitLogOffset", half.log_offset())
        .with("tranStateTableOffset", half.queue_offset())
        .with("msgId", key)
        .with("transactionId", key)
        .with("offsetMsgId", &id)
        .with("topic", half.property(REAL_TOPIC)?)
        .with("bname", &broker.settings.broker_name);
    producer
        .notify(frame.bytes(under_real_topic(half, count)?), Some(charge))
        .then_some(())
}

/// The half message's record, as it would be in its real queue.
fn under_real_topic(half: &Record<'_>, count: u32) -> Option<Vec<u8>> {
    const QUEUE_ID_AT: usize = 12;
    let (topic, queue_id) = (
        half.property(REAL_TOPIC)?,
        half.property(REAL_QUEUE)?.parse::<u32>().ok()?,
    );
    let kept = half
        .properties()
        .filter(|(name, _)| !matches!(*name, "__CRC32#" | CHECK_COUNT));
    let count = count.to_string();
    let properties: String = kept
        .chain([(CHECK_COUNT, &*count)])
        .flat_map(|(name, value)| [name, "\u{1}", value, "\u{2}"])
        .collect();
    let body_end = half.body().as_ptr_range().end.addr() - half.as_bytes().as_ptr().addr();
    let (topic_len, properties_len) = (i8::try_from(topic.len()).ok()?, i16::try_from(properties.len()).ok()?);
    let rest: [&[u8]; 4] = [
        &topic_len.to_be_bytes(),
        topic.as_bytes(),
        &properties_len.to_be_bytes(),
        properties.as_bytes(),
    ];
    let mut bytes = [&half.as_bytes()[..body_end], &rest.concat()].concat();
    let size = bytes.len() as u32;
    bytes[..4].copy_from_slice(&size.to_be_bytes());
    bytes[QUEUE_ID_AT..][..4].copy_from_slice(&queue_id.to_be_bytes());
    Some(bytes)
}

pub fn progress(broker: &Broker) -> Result<[u64; 2]> {
    with_state(broker, |state| {
        state.scan(broker)?;
        let oldest = state.open.keys().next().copied().unwrap_or(state.scanned);
        while let Some(&[_, notes_end]) = state.ends.front().filter(|[halves_end, _]| *halves_end <= oldest) {
            state.notes_from = notes_end;
            state.ends.pop_front();
        }
        Ok([oldest, state.notes_from])
    })
}
