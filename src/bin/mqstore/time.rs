//! Parsing and formatting times and periods, as users type and read them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

/// Parses a time into Unix milliseconds. `text` is Unix milliseconds, RFC 3339, or an age such as `10m`.
pub fn parse(text: &str) -> Result<i64, String> {
    if let Ok(unix_ms) = text.parse::<i64>() {
        return Ok(unix_ms);
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time.as_millisecond());
    }
    if let Ok(age) = parse_age(text)
        && let Ok(time) = Timestamp::now().checked_sub(age)
    {
        return Ok(time.as_millisecond());
    }
    Err("expected Unix milliseconds, RFC 3339 with its zone (2026-01-31T12:00:00Z), or an age such as 10m".to_owned())
}

/// Formats a time as RFC 3339, or as the plain number if it is out of range.
pub fn format(unix_ms: i64) -> String {
    match Timestamp::from_millisecond(unix_ms) {
        Ok(time) => format!("{time:.3}"),
        Err(_) => unix_ms.to_string(),
    }
}

/// Parses a period such as `30s` or `7d`. A sign is ignored.
pub fn parse_age(text: &str) -> Result<Duration, String> {
    let parsed = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match parsed {
        Ok(age) => Ok(age.unsigned_abs()),
        Err(_) => Err("expected a period with its unit, such as 30s, 10m, 72h or 7d".to_owned()),
    }
}

/// Formats a period so that [`parse_age`] can read it.
pub fn format_age(age: Duration) -> String {
    match SignedDuration::try_from(age) {
        Ok(signed) => format!("{signed:#}"),
        Err(_) => format!("{age:?}"),
    }
}

/// Formats a period approximately, in the largest unit that fits into it twice, such as `2.5 hours` or `40 days`.
pub fn rough(period: Duration) -> String {
    const UNITS: [(f64, &str); 4] = [
        (31_557_600.0, "years"),
        (86_400.0, "days"),
        (3600.0, "hours"),
        (60.0, "minutes"),
    ];
    let seconds = period.as_secs_f64();
    let largest_fitting = UNITS
        .into_iter()
        .find(|(unit_seconds, _)| seconds >= 2.0 * unit_seconds);
    let (unit_seconds, unit) = largest_fitting.unwrap_or((1.0, "seconds"));
    let decimals = if seconds < 10.0 * unit_seconds { 1 } else { 0 };
    format!("{:.decimals$} {unit}", seconds / unit_seconds)
}

/// The period between two times in Unix milliseconds, or zero if they are in the wrong order.
pub fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).max(0) as u64)
}

/// The current time in Unix milliseconds.
pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
