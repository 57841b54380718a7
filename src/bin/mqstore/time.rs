//! Parsing and formatting times and periods, as users type and read them.

use std::time::Duration;

use jiff::Timestamp;
pub use mqstore::cli_support::{format_age, format_roughly, format_time as format, parse_age, parse_time as parse};

/// The period between two times in Unix milliseconds, or zero if they are in the wrong order.
pub fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).max(0) as u64)
}

/// The current time in Unix milliseconds.
pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
