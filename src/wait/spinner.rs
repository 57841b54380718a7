//! Staying awake through a wait that is about as short as being put to sleep and woken.

use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MAX_SPIN: Duration = Duration::from_micros(100);
/// Where spinning never pays, it comes down to one wait in this many.
const MAX_SKIPS: u32 = 1024;

/// Lets one thread at a time spin. While spinning fails to end the waits, ever more of them skip it.
#[derive(Default)]
pub(crate) struct Spinner(Mutex<Backoff>);

#[derive(Default)]
struct Backoff {
    /// How many waits skip the spin after one that spun in vain.
    skips: u32,
    skips_left: u32,
}

impl Spinner {
    /// Spins for a moment, or until `is_over` holds. This may return at any time, so a real wait must follow.
    pub fn spin_until(&self, is_over: impl Fn() -> bool) {
        let Some(mut backoff) = self.0.try_lock() else { return };
        if backoff.skips_left > 0 {
            backoff.skips_left -= 1;
            return;
        }
        let start = Instant::now();
        while !is_over() {
            // The thread that we wait for may need this core.
            thread::yield_now();
            let spent = start.elapsed();
            if spent > MAX_SPIN {
                // A busy thread that took the core kept it for a time slice, which costs as much as many spins.
                let spins = spent.div_duration_f32(MAX_SPIN) as u32;
                backoff.skips = (backoff.skips.max(1) * 2).saturating_mul(spins).min(MAX_SKIPS);
                backoff.skips_left = backoff.skips;
                return;
            }
        }
        backoff.skips /= 2;
    }
}
