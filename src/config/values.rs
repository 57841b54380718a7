//! The values of settings, as people write them. An error says what was expected.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| format!("{text:?} is not true or false"))
}

pub(super) fn is_sync_flush(text: &str) -> Result<bool, String> {
    match text.to_ascii_uppercase().as_str() {
        "SYNC_FLUSH" => Ok(true),
        "ASYNC_FLUSH" => Ok(false),
        _ => Err(format!("{text:?} is not SYNC_FLUSH or ASYNC_FLUSH")),
    }
}

pub(super) fn count(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number from 0 to {}", u32::MAX))
}

pub(super) fn address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an address and port, such as 192.0.2.1:10911"))
}

/// A whole number times the factor of the unit that follows it.
fn scaled(text: &str, factor_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    digits.parse::<u64>().ok()?.checked_mul(factor_of(&unit.trim().to_ascii_lowercase())?)
}

pub(super) fn size(text: &str) -> Result<u64, String> {
    let factor_of = |unit: &str| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        "t" | "tb" | "tib" => Some(1 << 40),
        _ => None,
    };
    scaled(text, factor_of).ok_or_else(|| format!("{text:?} is not a size, such as 65536 or 64MiB"))
}

pub(crate) fn period(text: &str) -> Result<Duration, String> {
    let factor_of = |unit: &str| match unit {
        "" | "ms" => Some(1),
        "s" => Some(1000),
        "m" => Some(60_000),
        "h" => Some(3_600_000),
        "d" => Some(86_400_000),
        _ => None,
    };
    scaled(text, factor_of)
        .map(Duration::from_millis)
        .ok_or_else(|| format!("{text:?} is not a period, such as 500 (ms) or 2s"))
}

pub(super) fn periods(text: &str) -> Result<Vec<Duration>, String> {
    text.split_whitespace().map(period).collect()
}

/// As in RocketMQ, a bare number is hours.
pub(super) fn retention(text: &str) -> Result<Option<Duration>, String> {
    if text == "-1" || text.eq_ignore_ascii_case("forever") {
        return Ok(None);
    }
    let with_unit = if text.ends_with(|c: char| c.is_ascii_digit()) { format!("{text}h") } else { text.to_owned() };
    period(&with_unit).map(Some).map_err(|_| format!("{text:?} is not a period, such as 72 (hours), 30s or forever"))
}

/// RocketMQ 4.9 takes some of these as fractions.
pub(super) fn percent(text: &str) -> Result<u8, String> {
    let number = text.trim_end_matches('%').trim().parse::<f64>().ok().filter(|number| (0.0..=100.0).contains(number));
    let number = number.ok_or_else(|| format!("{text:?} is not a percentage, such as 90"))?;
    Ok((if number < 1.0 && !text.ends_with('%') { number * 100.0 } else { number }).round() as u8)
}

pub(super) fn hours(text: &str) -> Result<Vec<u8>, String> {
    let hours = text.split([';', ',']).map(str::trim).filter(|hour| !hour.is_empty()).map(str::parse);
    hours.collect::<Result<_, _>>().map_err(|_| format!("{text:?} is not a list of hours, such as 04 or 04;16"))
}

pub(super) fn dirs(text: &str) -> Result<Vec<PathBuf>, String> {
    let dirs: Vec<_> = text.split(',').map(str::trim).filter(|dir| !dir.is_empty()).map(PathBuf::from).collect();
    if dirs.is_empty() { Err(format!("{text:?} names no directory")) } else { Ok(dirs) }
}
