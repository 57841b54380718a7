//! The room that the broker keeps in the log for its own writes, and the cap on what may wait.
//!
//! A waiting message keeps its log file until it is delivered or carried forward, and either takes room. So producers
//! are refused while the log still has room to deliver every waiting message, and to carry the oldest file forward.

use std::ops::{Add, AddAssign, SubAssign};

use parking_lot::Mutex;

use super::error::{BrokerError, Result};
use crate::{Record, Room, Store};

/// Delivering or carrying a message takes up to this many bytes more than the message: a write's header and a note.
const NOTE_BYTES: u64 = 512;
/// Even the smallest waiting message costs no more than this many times its bytes.
const MAX_COST_PER_BYTE: u64 = 5;
/// Scheduled messages and open transactions may take this percentage of the log's capacity.
const MAX_SENT_PERCENT: u64 = 20;
/// Messages in flight may raise that to this percentage, so that no number of timers keeps workers from receiving.
pub(super) const MAX_WAITING_PERCENT: u64 = 25;
/// Producers leave this much more room, or a sixteenth of the capacity, so that workers can drain a full log.
const MAX_ROOM_FOR_RECEIVES: u64 = 64 << 20;
/// This much room, or an eighth of the capacity, is left for writes that do not grow with what waits: the store's
/// records of topics, groups and offsets, and the notes that let go of a log file.
const MAX_ROOM_FOR_BOOKKEEPING: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitingKind {
    Delay,
    Timer,
    Transaction,
    InFlight,
}

impl WaitingKind {
    pub const ALL: [Self; 4] = [Self::Delay, Self::Timer, Self::Transaction, Self::InFlight];

    /// The kind's label in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Delay => "delay",
            Self::Timer => "timer",
            Self::Transaction => "transaction",
            Self::InFlight => "in_flight",
        }
    }

    /// About how many bytes of memory one such message takes. A delayed message becomes a timer when it is carried.
    fn memory(self) -> u64 {
        match self {
            Self::Delay | Self::Timer => 24,
            Self::Transaction => 200,
            // A lease takes a quarter of this among its neighbours, and somewhat more than this when it is alone.
            Self::InFlight => 200,
        }
    }
}

/// A number of waiting messages, with the bytes that their records take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub count: u64,
    pub bytes: u64,
}

impl Load {
    pub fn one(bytes: u64) -> Self {
        Self { count: 1, bytes }
    }

    pub fn of(record: &Record<'_>) -> Self {
        Self::one(record.as_bytes().len() as u64)
    }

    /// This load with `count` more messages of its average size.
    pub(super) fn with_more(self, count: u64) -> Self {
        let average_bytes = self.bytes.checked_div(self.count).unwrap_or(0);
        Self {
            count: self.count + count,
            bytes: self.bytes + count * average_bytes,
        }
    }

    /// The room that delivering these messages takes in the log.
    pub(super) fn cost(self) -> u64 {
        self.bytes + self.count * NOTE_BYTES
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        self.count = self.count.saturating_sub(other.count);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}

/// A [`Load`] for each kind of waiting message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loads([Load; 4]);

impl Loads {
    pub fn of(&self, kind: WaitingKind) -> Load {
        self.0[kind as usize]
    }

    pub fn of_mut(&mut self, kind: WaitingKind) -> &mut Load {
        &mut self.0[kind as usize]
    }

    pub fn total(&self) -> Load {
        self.0.into_iter().fold(Load::default(), Add::add)
    }

    fn memory(&self) -> u64 {
        let memory_of = |kind: WaitingKind| self.of(kind).count * kind.memory();
        WaitingKind::ALL.into_iter().map(memory_of).sum()
    }
}

#[derive(Default)]
struct State {
    /// What has been found in the log.
    measured: Loads,
    /// What has been admitted since.
    admitted: Loads,
    reserved_bytes: u64,
    /// The most that the waiting messages can cost, from the start of a term until they have been measured.
    assumed_cost: Option<u64>,
}

impl State {
    fn loads(&self) -> Loads {
        Loads(WaitingKind::ALL.map(|kind| self.measured.of(kind) + self.admitted.of(kind)))
    }

    fn cost(&self) -> u64 {
        self.loads().total().cost() + self.assumed_cost.unwrap_or(0)
    }
}

pub struct Reserve {
    store: Store,
    log_file_size: u64,
    max_memory: u64,
    /// Only a test turns the reserve off, to show that it is needed.
    is_kept: bool,
    state: Mutex<State>,
}

impl Reserve {
    pub fn new(store: &Store, max_memory: usize, is_kept: bool) -> Self {
        Self {
            store: store.clone(),
            log_file_size: store.status().log_file_size,
            max_memory: max_memory as u64,
            is_kept,
            state: Mutex::default(),
        }
    }

    /// What waits now, as far as a master knows.
    pub fn loads(&self) -> Loads {
        self.state.lock().loads()
    }

    /// The bytes that producers must leave free.
    pub fn reserved_bytes(&self) -> u64 {
        self.state.lock().reserved_bytes
    }

    /// Counts messages that a producer is about to send, and that will wait, unless too much waits already.
    pub(super) fn admit(&self, new: &Loads) -> Result<()> {
        let room = self.store.room();
        let mut state = self.state.lock();
        let before = state.loads();
        let cost = state.cost() + new.total().cost();
        // A single message may exceed the share, or it would be told "busy" for ever.
        let is_alone = before.total().count == 0 && new.total().count == 1;
        if cost > self.max_cost(room) / MAX_WAITING_PERCENT * MAX_SENT_PERCENT && !is_alone {
            return Err(BrokerError::busy(
                "held messages take their share of the room for the log",
            ));
        }
        if before.memory() + new.memory() > self.max_memory / MAX_WAITING_PERCENT * MAX_SENT_PERCENT {
            return Err(BrokerError::busy(
                "held messages take their share of the memory (maxBrokerMemory)",
            ));
        }
        let reserve_after = self.room_for_producers_to_leave(cost, room.capacity);
        let reserve_growth = reserve_after.saturating_sub(state.reserved_bytes);
        self.store.check_room(reserve_growth + new.total().bytes)?;
        for kind in WaitingKind::ALL {
            *state.admitted.of_mut(kind) += new.of(kind);
        }
        self.update_store(&mut state);
        Ok(())
    }

    /// How much more may be in flight, as a number of messages and their bytes.
    pub(super) fn room_for_leases(&self) -> Load {
        let room = self.store.room();
        let loads = self.loads();
        let cost = loads.total().cost();
        let within_share = self.max_cost(room).saturating_sub(cost);
        // Each byte of a new lease raises the room for own writes by up to 2.5 bytes.
        let within_reserve = room.free.saturating_sub(self.room_for_own_writes(cost, room.capacity)) / 3;
        let bytes = within_share.min(within_reserve);
        let within_memory = self.max_memory.saturating_sub(loads.memory()) / WaitingKind::InFlight.memory();
        Load {
            count: within_memory.min(bytes.div_ceil(2 * NOTE_BYTES)),
            bytes: bytes / 2,
        }
    }

    /// Fails if a write that ends no wait, such as a new invisible time, would take the room of those that do.
    pub(super) fn check_room_for_renewal(&self) -> Result<()> {
        let room = self.store.room();
        if room.free <= self.room_for_own_writes(self.loads().total().cost(), room.capacity) {
            return Err(BrokerError::NoRoom);
        }
        Ok(())
    }

    /// Whether all that waits could be carried forward at once, and still be delivered before any file is deleted.
    pub(super) fn can_carry_everything(&self) -> bool {
        let cost = self.loads().total().cost();
        let room = self.store.room();
        room.free >= self.room_for_own_writes(cost, room.capacity) + 2 * cost
    }

    pub(super) fn has_unmeasured_messages(&self) -> bool {
        let state = self.state.lock();
        state.admitted != Loads::default() || state.assumed_cost.is_some()
    }

    /// Replaces what is known of the waiting messages with what `measure` finds in the log.
    pub(super) fn measure(&self, measure: impl FnOnce() -> Result<Loads>) -> Result<()> {
        let admitted_before = self.state.lock().admitted;
        let measured = measure()?;
        let mut state = self.state.lock();
        state.assumed_cost = None;
        for kind in [WaitingKind::Delay, WaitingKind::Timer, WaitingKind::Transaction] {
            *state.measured.of_mut(kind) = measured.of(kind);
            *state.admitted.of_mut(kind) -= admitted_before.of(kind);
        }
        self.update_store(&mut state);
        Ok(())
    }

    /// Notes that one ledger's messages in flight have gone from `before` to `after`.
    pub(super) fn change_in_flight(&self, before: Load, after: Load) {
        let mut state = self.state.lock();
        let in_flight = state.measured.of_mut(WaitingKind::InFlight);
        *in_flight += after;
        *in_flight -= before;
        self.update_store(&mut state);
    }

    /// Forgets what waits, as a broker does whose term has ended.
    /// Any reserve makes the store leave some of the disk free, which a full replica needs to record its gaps.
    pub(super) fn clear(&self) {
        *self.state.lock() = State::default();
        self.store.reserve_room(1);
    }

    /// Reserves room for as much as can wait in the log, until [`Self::measure`] has found what does.
    pub(super) fn begin_term(&self) {
        let status = self.store.status();
        let within_log = (status.written - status.log_start).saturating_mul(MAX_COST_PER_BYTE);
        let within_share = self.max_cost(self.store.room());
        let mut state = self.state.lock();
        *state = State {
            assumed_cost: Some(within_log.min(within_share)),
            ..State::default()
        };
        self.update_store(&mut state);
    }

    fn update_store(&self, state: &mut State) {
        let cost = state.cost();
        state.reserved_bytes = self.room_for_producers_to_leave(cost, self.store.room().capacity);
        self.store.reserve_room(state.reserved_bytes);
    }

    /// The most that all waiting messages may cost. In a log of few files that is less than the usual share, since
    /// the messages, their reserve and a file for the producers must fit together.
    fn max_cost(&self, room: Room) -> u64 {
        let share = room.capacity / 100 * MAX_WAITING_PERCENT;
        // With `retentionBytes`, the disk may have much more room than the capacity.
        let space = room.capacity.max(room.free);
        let fixed = self.log_file_size + self.room_for_producers_to_leave(0, room.capacity);
        let usable = space.saturating_sub(fixed);
        // A byte takes 2.5 bytes with its reserve, and one more to be carried, up to two files' worth.
        let with_all_carried = usable / 7 * 2;
        let with_two_files_carried = usable.saturating_sub(2 * self.log_file_size) / 5 * 2;
        share.min(with_all_carried.max(with_two_files_carried))
    }

    fn room_for_producers_to_leave(&self, cost: u64, capacity: u64) -> u64 {
        if !self.is_kept {
            return 0;
        }
        self.room_for_own_writes(cost, capacity) + MAX_ROOM_FOR_RECEIVES.min(capacity / 16)
    }

    /// The room to deliver messages of this cost, with half as much again for the ends of files that a write does not
    /// fit into, and to carry those of one file forward first. The room for bookkeeping comes on top.
    fn room_for_own_writes(&self, cost: u64, capacity: u64) -> u64 {
        if !self.is_kept {
            return 0;
        }
        cost + cost / 2 + cost.min(2 * self.log_file_size) + MAX_ROOM_FOR_BOOKKEEPING.min(capacity / 8)
    }
}
