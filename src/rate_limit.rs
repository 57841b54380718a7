//! A rate limit for log lines that may come in floods.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Lets a few log lines through in each period. A line about another subject `S`, such as another peer's address,
/// starts a new period.
#[derive(Debug)]
pub struct RateLimit<S = ()> {
    max_lines: u32,
    period: Duration,
    state: Mutex<State<S>>,
}

#[derive(Debug)]
struct State<S> {
    current: Option<Period<S>>,
    suppressed: u64,
}

#[derive(Debug)]
struct Period<S> {
    subject: S,
    began: Instant,
    lines: u32,
}

/// The permission to log one line.
#[derive(Debug, PartialEq, Eq)]
pub struct Permit {
    /// How many lines were refused since the last permit.
    pub suppressed: u64,
}

impl<S: PartialEq> RateLimit<S> {
    /// A limit of `max_lines` in each `period`.
    pub const fn new(max_lines: u32, period: Duration) -> Self {
        Self {
            max_lines,
            period,
            state: Mutex::new(State {
                current: None,
                suppressed: 0,
            }),
        }
    }

    /// Asks whether a line about `subject` may be logged at the time `now`.
    pub fn permit(&self, subject: S, now: Instant) -> Option<Permit> {
        let state = &mut *self.state.lock();
        state
            .current
            .take_if(|period| period.subject != subject || now.duration_since(period.began) >= self.period);
        let period = state.current.get_or_insert(Period {
            subject,
            began: now,
            lines: 0,
        });
        if period.lines == self.max_lines {
            state.suppressed += 1;
            return None;
        }
        period.lines += 1;
        Some(Permit {
            suppressed: std::mem::take(&mut state.suppressed),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_period_or_subject_lets_lines_through_and_counts_the_rest() {
        let limit = RateLimit::new(2, Duration::from_secs(10));
        let start = Instant::now();
        let ask = |subject, seconds| {
            limit
                .permit(subject, start + Duration::from_secs(seconds))
                .map(|p| p.suppressed)
        };
        assert_eq!(
            [ask("a", 0), ask("a", 1), ask("a", 2), ask("a", 9)],
            [Some(0), Some(0), None, None]
        );
        assert_eq!(
            [ask("a", 10), ask("a", 10), ask("a", 10), ask("b", 10)],
            [Some(2), Some(0), None, Some(1)]
        );
    }
}
