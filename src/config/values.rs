//! Parsers for the values that only the store's settings take. They follow the conventions of [`super::parser`].

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::parser::{integer, invalid_value, period, period_in};

pub(super) fn is_sync_flush(text: &str) -> Result<bool, String> {
    match text.to_ascii_uppercase().as_str() {
        "SYNC_FLUSH" => Ok(true),
        "ASYNC_FLUSH" => Ok(false),
        _ => Err(invalid_value(text, "SYNC_FLUSH or ASYNC_FLUSH")),
    }
}

pub(super) fn count(text: &str) -> Result<u32, String> {
    integer(text, 0..=u32::MAX.into())
}

pub(super) fn bytes(text: &str) -> Result<u64, String> {
    super::parser::size(text)
}

pub(super) fn address(text: &str) -> Result<SocketAddr, String> {
    text.parse()
        .map_err(|_| invalid_value(text, "an address and port, such as 192.0.2.1:10911"))
}

/// Parses periods that are separated by white space.
pub(super) fn periods(text: &str) -> Result<Vec<Duration>, String> {
    text.split_whitespace().map(period).collect()
}

/// Parses a retention period, which is `None` for "forever". As in RocketMQ, a number without a unit is hours.
pub(super) fn retention(text: &str) -> Result<Option<Duration>, String> {
    if text == "-1" || text.eq_ignore_ascii_case("forever") {
        return Ok(None);
    }
    match period_in(text, Duration::from_secs(3600)) {
        Some(period) => Ok(Some(period)),
        None => Err(invalid_value(text, "a period, such as 72 (hours), 30s or forever")),
    }
}

/// Parses `90`, `90%` or `0.9`. RocketMQ 4.9 takes some of its percentage settings as fractions.
pub(super) fn percent(text: &str) -> Result<u8, String> {
    let number = match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(number) if (0.0..=100.0).contains(&number) => number,
        _ => return Err(invalid_value(text, "a percentage, such as 90")),
    };
    let is_fraction = number < 1.0 && !text.ends_with('%');
    let percent = if is_fraction { number * 100.0 } else { number };
    Ok(percent.round() as u8)
}

/// Parses hours of the day that are separated by `;` or `,`.
pub(super) fn hours(text: &str) -> Result<Vec<u8>, String> {
    let hours = text
        .split([';', ','])
        .map(str::trim)
        .filter(|hour| !hour.is_empty())
        .map(str::parse);
    hours
        .collect::<Result<_, _>>()
        .map_err(|_| invalid_value(text, "a list of hours, such as 04 or 04;16"))
}

/// Parses one or more directories that are separated by `,`.
pub(super) fn dirs(text: &str) -> Result<Vec<PathBuf>, String> {
    let dirs: Vec<_> = text
        .split(',')
        .map(str::trim)
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from)
        .collect();
    if dirs.is_empty() {
        return Err(format!("{text:?} names no directory"));
    }
    Ok(dirs)
}
