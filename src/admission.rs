//! Whether the store's role in replication lets it take puts.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AdmissionState {
    Open,
    NotMaster,
    TooFewInSync { in_sync: usize, min_in_sync: usize },
}

pub(crate) struct Admission {
    state: Mutex<AdmissionState>,
    /// Mirrors `state`, so that an admitted put takes no lock.
    is_open: AtomicBool,
}

impl Admission {
    pub fn new(state: AdmissionState) -> Self {
        Self {
            state: Mutex::new(state),
            is_open: AtomicBool::new(state == AdmissionState::Open),
        }
    }

    /// Returns whether that changed the state. The caller must then interrupt the puts that wait for replicas.
    #[must_use]
    pub fn set(&self, new_state: AdmissionState) -> bool {
        let mut state = self.state.lock();
        if *state == new_state {
            return false;
        }
        *state = new_state;
        self.is_open.store(new_state == AdmissionState::Open, SeqCst);
        true
    }

    /// Fails only if the store is no master. The store's own records go on while too few replicas are in sync.
    pub fn check_master(&self) -> Result<()> {
        match self.check() {
            Err(Error::NotMaster) => Err(Error::NotMaster),
            _ => Ok(()),
        }
    }

    /// Fails with the reason why puts are refused, if they are.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_open.load(SeqCst) {
            return Ok(());
        }
        match *self.state.lock() {
            AdmissionState::Open => Ok(()),
            AdmissionState::NotMaster => Err(Error::NotMaster),
            AdmissionState::TooFewInSync { in_sync, min_in_sync } => Err(Error::TooFewInSync { in_sync, min_in_sync }),
        }
    }
}
