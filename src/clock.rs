//! Store time, which stands still over a small backward step of the wall clock.

/// A larger step back is accepted, so that one wrong jump forward does not pin time for good.
const LONGEST_HOLD_MS: i64 = 5000;

pub(crate) struct StoreClock {
    last_ms: i64,
}

impl StoreClock {
    /// A clock that goes on from the log's last record.
    pub fn after(last_ms: i64) -> Self {
        Self { last_ms }
    }

    /// The store time for a record put when the wall clock shows `now_ms`.
    #[inline]
    pub fn stamp(&mut self, now_ms: i64) -> i64 {
        match self.last_ms.saturating_sub(now_ms) {
            ..0 => self.last_ms = now_ms,
            0..=LONGEST_HOLD_MS => {}
            step_ms => {
                log::warn!("the clock stepped back by {step_ms} ms; lookups by time are inexact around this point");
                self.last_ms = now_ms;
            }
        }
        self.last_ms
    }
}
