//! How long ago something last happened on a connection, measured without reading the clock each time.

use std::time::Duration;

use tokio::time::Instant;

/// How often a connection's progress is checked within the shorter of its timeouts.
pub const CHECKS_PER_TIMEOUT: u32 = 4;

pub struct Activity {
    /// Whether there was activity since the last call of [`Self::quiet_time`].
    has_happened: bool,
    last_seen: Instant,
}

impl Activity {
    pub fn new() -> Self {
        Self {
            has_happened: false,
            last_seen: Instant::now(),
        }
    }

    pub fn note(&mut self) {
        self.has_happened = true;
    }

    /// The time since a call of this method last found new activity.
    pub fn quiet_time(&mut self) -> Duration {
        if self.has_happened {
            self.has_happened = false;
            self.last_seen = Instant::now();
        }
        self.last_seen.elapsed()
    }
}
