//! Times as users type and read them.

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

/// Unix milliseconds from Unix milliseconds, RFC 3339, or an age such as `10m`.
pub fn parse(text: &str) -> Result<i64, String> {
    let age = || -> Option<SignedDuration> {
        text.parse::<Span>().ok()?.abs().to_duration(SpanRelativeTo::days_are_24_hours()).ok()
    };
    let moment = text.parse::<Timestamp>().ok().or_else(|| Timestamp::now().checked_sub(age()?).ok());
    text.parse().ok().or(moment.map(Timestamp::as_millisecond)).ok_or_else(|| {
        "expected Unix milliseconds, RFC 3339 with its zone (2026-01-31T12:00:00Z), or an age such as 10m".to_owned()
    })
}

pub fn format(unix_ms: i64) -> String {
    Timestamp::from_millisecond(unix_ms).map_or_else(|_| unix_ms.to_string(), |time| format!("{time:.3}"))
}
