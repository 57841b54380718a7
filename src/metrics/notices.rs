//! Logging events that may come in floods.

use std::fmt;
use std::time::{Duration, Instant};

use log::Level;
use parking_lot::Mutex;

const QUIET_PERIOD: Duration = Duration::from_secs(10);
/// So many of a kind are logged in each such period.
const BURST: u32 = 5;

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

#[derive(Default)]
pub(crate) struct Notices([Mutex<Period>; 7]);

#[derive(Default)]
struct Period {
    began: Option<Instant>,
    logged: u32,
    left_out: u64,
}

impl Notices {
    pub fn log(&self, event: Event, message: fmt::Arguments<'_>) {
        let level =
            if matches!(event, Event::InvalidPut | Event::Roll | Event::Deletion) { Level::Info } else { Level::Warn };
        if !log::log_enabled!(level) {
            return;
        }
        let mut period = self.0[event as usize].lock();
        if period.began.is_none_or(|began| began.elapsed() >= QUIET_PERIOD) {
            (period.began, period.logged) = (Some(Instant::now()), 0);
        }
        if period.logged == BURST {
            period.left_out += 1;
            return;
        }
        period.logged += 1;
        let left_out = std::mem::take(&mut period.left_out);
        drop(period);
        match left_out {
            0 => log::log!(level, "{message}"),
            _ => log::log!(level, "{message} ({left_out} more like this were not logged)"),
        }
    }
}
