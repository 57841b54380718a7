//! Whether the broker does its job, and if not, the cause and what keeps that cause in place.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::error::BrokerError;
use super::leadership::Leadership;
use super::reserve::{Reserve, WaitingKind};
use super::retention::Retention;
use crate::{Error, Role, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NoRole,
    Stopped,
    DiskFull,
    TooFewInSync,
    /// The store has run out of something else than room, or has failed.
    Store,
}

impl Cause {
    pub const ALL: [Self; 5] = [
        Self::NoRole,
        Self::Stopped,
        Self::DiskFull,
        Self::TooFewInSync,
        Self::Store,
    ];

    /// The cause's label in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::NoRole => "no_role",
            Self::Stopped => "stopped",
            Self::DiskFull => "disk_full",
            Self::TooFewInSync => "too_few_in_sync",
            Self::Store => "store",
        }
    }

    fn of(error: &BrokerError) -> Self {
        match error {
            BrokerError::NoRole => Self::NoRole,
            BrokerError::Stopped => Self::Stopped,
            BrokerError::Store(Error::DiskFull { .. }) => Self::DiskFull,
            BrokerError::Store(Error::TooFewInSync { .. }) => Self::TooFewInSync,
            _ => Self::Store,
        }
    }
}

/// Why a master refuses sends, or a replica cannot copy.
pub struct Fault {
    pub cause: Cause,
    /// Whether the fault lasts until the broker is started again.
    pub needs_restart: bool,
    description: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// Whether the store has refused the latest send for want of room, or of what it takes to make a file. A smaller one might have found enough.
#[derive(Default)]
pub struct LastSend {
    had_no_room: AtomicBool,
}

impl LastSend {
    #[inline]
    pub(super) fn note(&self, error: Option<&Error>) {
        let had_no_room = error.is_some_and(is_shortage);
        if self.had_no_room.load(Relaxed) != had_no_room && (had_no_room || error.is_none()) {
            self.had_no_room.store(had_no_room, Relaxed);
        }
    }
}

fn is_shortage(error: &Error) -> bool {
    matches!(error, Error::DiskFull { .. } | Error::OutOfResources { .. })
}

pub struct Health {
    pub(super) store: Store,
    pub(super) leadership: Arc<Leadership>,
    pub(super) reserve: Arc<Reserve>,
    pub(super) retention: Arc<Retention>,
    pub(super) last_send: Arc<LastSend>,
    pub(super) logged_cause: Mutex<Option<Cause>>,
}

impl Health {
    /// What keeps the broker from doing its job now, if anything does. This never waits for the disk.
    pub fn fault(&self) -> Option<Fault> {
        let error = self.find_error()?;
        let cause = Cause::of(&error);
        let description = match cause {
            Cause::DiskFull => format!("{error}; {}", self.why_no_room_is_freed()),
            _ => error.to_string(),
        };
        Some(Fault {
            cause,
            needs_restart: matches!(error, BrokerError::Stopped | BrokerError::Store(Error::Failed { .. })),
            description,
        })
    }

    fn find_error(&self) -> Option<BrokerError> {
        if let Err(error) = self.leadership.require_role() {
            return Some(error);
        }
        let trouble = self.store.status().trouble;
        let is_short_of_room = if self.leadership.is_master() {
            if let Err(error) = self.store.check_puts() {
                return Some(error.into());
            }
            self.last_send.had_no_room.load(Relaxed)
        } else {
            matches!(
                self.store.role(),
                Role::Replica {
                    is_out_of_room: true,
                    ..
                }
            )
        };
        match trouble {
            Some(error @ Error::Failed { .. }) => Some(error.into()),
            Some(error) if is_short_of_room && is_shortage(&error) => Some(error.into()),
            _ => {
                self.last_send.had_no_room.store(false, Relaxed);
                None
            }
        }
    }

    fn why_no_room_is_freed(&self) -> String {
        let Some(need) = self.retention.holder() else {
            let reserved = self.reserve.reserved_bytes();
            let waiting = self.reserve.loads().total().count;
            return format!(
                "retention has no file to delete yet, and {reserved} bytes are reserved for {waiting} held messages"
            );
        };
        let holder = match need.kind {
            WaitingKind::Delay => "a delayed message",
            WaitingKind::Timer => "a timer",
            WaitingKind::Transaction => "an open transaction",
            WaitingKind::InFlight => "a message in flight",
        };
        format!(
            "retention waits for {holder} at log offset {} to be carried forward",
            need.log_offset
        )
    }

    /// Logs when a fault begins, changes or ends. The wait for a first role, and a stop, have their own lines.
    pub fn log_changes(&self) {
        let fault = self
            .fault()
            .filter(|fault| !matches!(fault.cause, Cause::NoRole | Cause::Stopped));
        let cause = fault.as_ref().map(|fault| fault.cause);
        if std::mem::replace(&mut *self.logged_cause.lock(), cause) == cause {
            return;
        }
        match fault {
            Some(fault) => log::warn!("the broker is not ready: {fault}"),
            None => log::warn!("the broker is ready again"),
        }
    }
}
