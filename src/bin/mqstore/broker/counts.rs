//! What the broker counts, beside what the store does.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::wire::Refusal;
use super::wire::codes::response;

const RATE_WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Counts {
    pub received: Meter,
    pub delivered: Meter,
    pub dead_letters: AtomicU64,
    pub dropped_connections: AtomicU64,
    pub busy: AtomicU64,
    pub denied: AtomicU64,
    pub not_served: AtomicU64,
}

impl Counts {
    pub fn count_refusal(&self, refusal: &Refusal) {
        let count = match refusal.code {
            response::BUSY => &self.busy,
            response::DENIED => &self.denied,
            response::NOT_SERVED => &self.not_served,
            _ => return,
        };
        count.fetch_add(1, Relaxed);
    }
}

/// A count of messages, and its rate.
pub struct Meter(Mutex<Samples>);

struct Samples {
    total: u64,
    older: (Instant, u64),
    newer: (Instant, u64),
}

impl Default for Meter {
    fn default() -> Self {
        let start = (Instant::now(), 0);
        Self(Mutex::new(Samples {
            total: 0,
            older: start,
            newer: start,
        }))
    }
}

impl Meter {
    pub fn add(&self, count: usize) {
        self.0.lock().total += count as u64;
    }

    pub fn total(&self) -> u64 {
        self.0.lock().total
    }

    /// Messages a second, over the last 10 to 20 seconds if it is asked that often.
    pub fn rate(&self) -> f64 {
        let samples = &mut *self.0.lock();
        if samples.newer.0.elapsed() >= RATE_WINDOW {
            samples.older = std::mem::replace(&mut samples.newer, (Instant::now(), samples.total));
        }
        (samples.total - samples.older.1) as f64 / samples.older.0.elapsed().as_secs_f64().max(1.0)
    }
}
