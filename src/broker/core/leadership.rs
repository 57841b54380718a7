//! Whether this broker is the master, and the state that lasts for one term as the master.
//!
//! The broker's own writes, such as a delivery, follow from state that was read from the log. Each such write is made
//! inside a [`Term`], which no promotion and no deletion of a topic can overlap.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock, RwLockReadGuard};

use super::error::{BrokerError, Result};
use super::names::TIMER_TOPIC;
use crate::{Error, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerRole {
    /// The Controller has yet to give the broker a role.
    Undecided,
    Master,
    Replica {
        broker_id: u64,
    },
}

pub struct Leadership {
    store: Store,
    role: Mutex<BrokerRole>,
    /// Mirrors `role`, so that a send takes no lock.
    is_master: AtomicBool,
    is_halted: AtomicBool,
    /// How many terms there have been. Own writes share this lock, and promotions and deletions have it alone.
    term_number: RwLock<u64>,
    /// No term is entered until the log is visible up to this offset. It is 0 once that is so.
    must_see: AtomicU64,
}

/// The permission to make the broker's own writes. A thread must not enter a term twice.
pub struct Term<'a> {
    number: RwLockReadGuard<'a, u64>,
}

impl Leadership {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            role: Mutex::new(BrokerRole::Undecided),
            is_master: AtomicBool::new(false),
            is_halted: AtomicBool::new(false),
            term_number: RwLock::new(0),
            must_see: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn is_master(&self) -> bool {
        self.is_master.load(SeqCst)
    }

    #[inline]
    pub fn require_master(&self) -> Result<()> {
        self.require_running()?;
        if self.is_master() {
            Ok(())
        } else {
            Err(BrokerError::NotMaster)
        }
    }

    /// The broker's id in routes, which is 0 for the master.
    #[inline]
    pub fn require_role(&self) -> Result<u64> {
        self.require_running()?;
        if self.is_master() {
            return Ok(0);
        }
        match *self.role.lock() {
            BrokerRole::Undecided => Err(BrokerError::NoRole),
            BrokerRole::Master => Ok(0),
            BrokerRole::Replica { broker_id } => Ok(broker_id),
        }
    }

    #[inline]
    fn require_running(&self) -> Result<()> {
        if self.is_halted.load(SeqCst) {
            return Err(BrokerError::Stopped);
        }
        Ok(())
    }

    /// Refuses, for good, every call that needs a role.
    pub fn halt(&self) {
        self.is_halted.store(true, SeqCst);
    }

    /// Starts a new term, once `prepare` has made the store ready to take puts.
    pub(super) fn promote(&self, prepare: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut term_number = self.term_number.write();
        *term_number += 1;
        prepare()?;
        self.must_see.store(self.store.status().written, SeqCst);
        self.set_role(BrokerRole::Master);
        Ok(())
    }

    /// Ends the term without waiting for the own writes that are under way. The store refuses those from now on.
    pub(super) fn step_down(&self, replica_id: Option<u64>) {
        self.set_role(match replica_id {
            Some(broker_id) => BrokerRole::Replica { broker_id },
            None => BrokerRole::Undecided,
        });
    }

    fn set_role(&self, new_role: BrokerRole) {
        let mut role = self.role.lock();
        *role = new_role;
        self.is_master.store(new_role == BrokerRole::Master, SeqCst);
    }

    /// Fails unless this broker is the master, and can read all that earlier terms wrote.
    pub(super) fn enter_term(&self) -> Result<Term<'_>> {
        let number = self.term_number.read();
        self.require_master()?;
        let must_see = self.must_see.load(SeqCst);
        if must_see > 0 {
            // Any read lets the dispatcher catch up.
            self.store.queue_range(TIMER_TOPIC, 0)?;
            if self.store.status().dispatched < must_see {
                return Err(Error::CatchingUp.into());
            }
            self.must_see.store(0, SeqCst);
        }
        Ok(Term { number })
    }

    /// Runs `work` unless this broker is the master or is becoming one.
    pub(super) fn unless_master<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let _term_number = self.term_number.read();
        (!self.is_master()).then(work)
    }

    /// Runs `delete` while no own write is under way, so that none can bring back what it deletes.
    pub(super) fn between_own_writes<T>(&self, delete: impl FnOnce() -> Result<T>) -> Result<T> {
        let _term_number = self.term_number.write();
        let result = delete();
        if matches!(result, Err(BrokerError::Store(Error::Replication { .. }))) {
            // The deletion is in the log, but takes effect only once the replicas have confirmed it.
            self.must_see.store(self.store.status().written, SeqCst);
        }
        result
    }
}

/// State that is loaded from the log at its first use in each term.
pub struct PerTerm<T>(Mutex<Option<Loaded<T>>>);

struct Loaded<T> {
    term_number: u64,
    state: T,
}

impl<T> Default for PerTerm<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> PerTerm<T> {
    pub fn lock(&self, term: &Term<'_>, load: impl FnOnce() -> Result<T>) -> Result<MappedMutexGuard<'_, T>> {
        let term_number = *term.number;
        let mut slot = self.0.lock();
        let loaded = match slot.take().filter(|loaded| loaded.term_number == term_number) {
            Some(loaded) => loaded,
            None => Loaded {
                term_number,
                state: load()?,
            },
        };
        Ok(MutexGuard::map(slot, |slot| &mut slot.insert(loaded).state))
    }

    /// Frees the state of a term that has ended.
    pub fn clear_unless_master(&self, leadership: &Leadership) {
        let mut slot = self.0.lock();
        if !leadership.is_master() {
            *slot = None;
        }
    }
}
