//! Logging events that may come in floods.

use std::fmt;
use std::time::{Duration, Instant};

use log::Level;

use crate::rate_limit::{Permit, RateLimit};

/// At most this many events of one kind are logged in each [`PERIOD`].
const MAX_LINES: u32 = 5;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) enum Event {
    SlowPut,
    SlowCommit,
    SlowSync,
    RefusedPut,
    InvalidPut,
    Roll,
    Deletion,
}

impl Event {
    const COUNT: usize = Self::Deletion as usize + 1;

    fn level(self) -> Level {
        match self {
            Self::SlowPut | Self::SlowCommit | Self::SlowSync | Self::RefusedPut => Level::Warn,
            Self::InvalidPut | Self::Roll | Self::Deletion => Level::Info,
        }
    }
}

/// A rate limit for each kind of [`Event`].
pub(super) struct Notices([RateLimit; Event::COUNT]);

impl Notices {
    pub fn new() -> Self {
        Self([const { RateLimit::new(MAX_LINES, PERIOD) }; Event::COUNT])
    }

    pub fn log(&self, event: Event, message: fmt::Arguments<'_>) {
        let level = event.level();
        if !log::log_enabled!(level) {
            return;
        }
        match self.0[event as usize].permit((), Instant::now()) {
            None => {}
            Some(Permit { suppressed: 0 }) => log::log!(level, "{message}"),
            Some(Permit { suppressed }) => log::log!(level, "{message} ({suppressed} more like this were not logged)"),
        }
    }
}
