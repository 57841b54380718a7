//! Parsers for the values of the broker's settings. An error says what was expected.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::cluster::FixedRole;
use super::limits::MIN_MEMORY;
use crate::broker::core::settings::RequestMode;
use crate::broker::net::identity::{Endpoint, with_port};
use crate::broker::net::tls::settings::{ClientAuth, TlsMode};
use crate::cli_support::{integer, invalid_value, parse_age, period_in, size};

/// The periods that the broker's settings may have: 1 ms to 10 years.
const PERIOD_RANGE: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3653 * 24 * 3600);

/// Parses a number from 1 up to the limit of Java's `int`.
pub fn positive<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    integer(text, 1..=i32::MAX.into())
}

/// Parses a number from 0 up to the limit of Java's `int`.
pub fn non_negative<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    integer(text, 0..=i32::MAX.into())
}

pub fn memory_size(text: &str) -> Result<u64, String> {
    let bytes = size::<u64>(text)?;
    if bytes < MIN_MEMORY {
        return Err(invalid_value(text, "a size of 64MiB or more"));
    }
    Ok(bytes)
}

pub fn role(text: &str) -> Result<FixedRole, String> {
    let found = FixedRole::ALL
        .into_iter()
        .find(|role| role.name().eq_ignore_ascii_case(text));
    found.ok_or_else(|| invalid_value(text, "ASYNC_MASTER, SYNC_MASTER or SLAVE"))
}

/// The value whose name is `text`, in any letter case.
fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let names = || Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(" or ");
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| invalid_value(text, &names()))
}

pub fn tls_mode(text: &str) -> Result<TlsMode, String> {
    let modes = [
        ("permissive", TlsMode::Permissive),
        ("enforcing", TlsMode::Enforcing),
        ("disabled", TlsMode::Disabled),
        ("off", TlsMode::Disabled),
    ];
    one_of(text, &modes)
}

pub fn client_auth(text: &str) -> Result<ClientAuth, String> {
    let choices = [
        ("none", ClientAuth::None),
        ("optional", ClientAuth::Optional),
        ("require", ClientAuth::Required),
    ];
    one_of(text, &choices)
}

pub fn request_mode(text: &str) -> Result<RequestMode, String> {
    one_of(text, &[("PULL", RequestMode::Pull), ("POP", RequestMode::Pop)])
}

fn list_items(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',', ' ']).filter(|item| !item.is_empty())
}

/// Checks `HOST` or `HOST:PORT`, and returns it as it was written.
pub fn host(text: &str) -> Result<String, String> {
    server(text, 0)?;
    Ok(text.to_owned())
}

/// Parses `HOST` or `HOST:PORT`, and returns it with a port.
pub fn host_names(text: &str) -> Result<Vec<String>, String> {
    let name_of = |item: &str| {
        Ok(Endpoint::parse(item, 0)
            .map_err(|error| error.to_string())?
            .host
            .to_owned())
    };
    list_items(text).map(name_of).collect()
}

pub fn server(text: &str, default_port: u16) -> Result<String, String> {
    with_port(text, default_port).map_err(|_| invalid_value(text, "HOST:PORT"))
}

pub fn servers(text: &str, default_port: u16) -> Result<Vec<String>, String> {
    let servers: Result<_, _> = list_items(text).map(|item| server(item, default_port)).collect();
    servers.map_err(|_| invalid_value(text, "a list of HOST:PORT, with ; between"))
}

pub fn port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| invalid_value(text, "a port"))
}

pub fn ip_address(text: &str) -> Result<IpAddr, String> {
    text.parse().map_err(|_| invalid_value(text, "an IP address"))
}

pub fn ip_addresses(text: &str) -> Result<Vec<IpAddr>, String> {
    let addresses: Result<_, _> = list_items(text).map(str::parse).collect();
    addresses.map_err(|_| invalid_value(text, "an IP address"))
}

/// Parses the name of a cluster or a broker. Most punctuation is refused, because the Go client splits routes at it.
pub fn name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_.|%@".contains(c));
    if !is_plain || !(1..=127).contains(&text.len()) {
        return Err(invalid_value(
            text,
            "a name of up to 127 letters, digits and - _ . | % @",
        ));
    }
    Ok(text.to_owned())
}

/// Parses a period. A number without a unit is milliseconds.
pub fn millis(text: &str) -> Result<Duration, String> {
    period(text, Duration::from_millis(1))
        .ok_or_else(|| invalid_value(text, "a period of 1 ms to 10 years, such as 500 (ms) or 2s"))
}

/// Parses a period. A number without a unit is seconds.
pub fn seconds(text: &str) -> Result<Duration, String> {
    period(text, Duration::from_secs(1))
        .ok_or_else(|| invalid_value(text, "a period of 1 ms to 10 years, such as 90 (seconds) or 2h"))
}

/// Takes the forms that the store's settings take, and also those of the command's flags, such as `1h30m`.
fn period(text: &str, default_unit: Duration) -> Option<Duration> {
    // `parse_age` would drop a minus sign.
    if text.starts_with('-') {
        return None;
    }
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let period = period_in(unsigned, default_unit).or_else(|| parse_age(text).ok())?;
    PERIOD_RANGE.contains(&period).then_some(period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_take_the_forms_of_both_parsers_within_their_range() {
        for (text, secs) in [
            ("90", 90),
            ("+90", 90),
            ("2000ms", 2),
            ("2d", 172_800),
            ("1h30m", 5400),
            ("PT1M", 60),
        ] {
            assert_eq!(seconds(text), Ok(Duration::from_secs(secs)), "{text}");
        }
        for text in ["0", "-5", "-5s", "500us", "3654d", "soon"] {
            assert!(millis(text).is_err(), "{text}");
        }
    }
}
