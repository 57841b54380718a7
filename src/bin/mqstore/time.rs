//! Times as users type and read them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

/// Unix milliseconds from Unix milliseconds, RFC 3339, or an age such as `10m`.
pub fn parse(text: &str) -> Result<i64, String> {
    let moment = text.parse::<Timestamp>().ok().or_else(|| Timestamp::now().checked_sub(parse_age(text).ok()?).ok());
    text.parse().ok().or(moment.map(Timestamp::as_millisecond)).ok_or_else(|| {
        "expected Unix milliseconds, RFC 3339 with its zone (2026-01-31T12:00:00Z), or an age such as 10m".to_owned()
    })
}

pub fn format(unix_ms: i64) -> String {
    Timestamp::from_millisecond(unix_ms).map_or_else(|_| unix_ms.to_string(), |time| format!("{time:.3}"))
}

pub fn parse_age(text: &str) -> Result<Duration, String> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.map(|age| age.unsigned_abs())
        .map_err(|_| "expected a period with its unit, such as 30s, 10m, 72h or 7d".to_owned())
}

/// A period as [`parse_age`] reads it.
pub fn format_age(age: Duration) -> String {
    jiff::SignedDuration::try_from(age).map_or_else(|_| format!("{age:?}"), |age| format!("{age:#}"))
}

/// A period in its largest fitting unit, for people.
pub fn rough(period: Duration) -> String {
    const UNITS: [(f64, &str); 4] = [(31_557_600.0, "years"), (86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    let seconds = period.as_secs_f64();
    let (len, unit) = UNITS.into_iter().find(|(len, _)| seconds >= 2.0 * len).unwrap_or((1.0, "seconds"));
    format!("{:.1$} {unit}", seconds / len, usize::from(seconds < 10.0 * len))
}

/// From one time in Unix milliseconds to a later one.
pub fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier).max(0) as u64)
}

pub fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
