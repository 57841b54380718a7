//! The settings parser that the store and the broker share: a table of named settings, and parsers for common values.
//!
//! A value parser takes text that is already trimmed. Its error is a sentence for the user that quotes the text and
//! says what was expected. The caller adds the name of the setting.
#![allow(
    clippy::missing_errors_doc,
    reason = "the module's documentation describes the errors"
)]

use std::ops::RangeInclusive;
use std::time::Duration;

/// Parses the text of one setting and stores the value in a `T`.
pub type Setter<T> = fn(&mut T, &str) -> Result<(), String>;

/// A table keyed by setting name, whose look-up ignores letter case. A `Table<Setter<T>>` lists the settings of `T`.
#[derive(Debug)]
pub struct Table<V: 'static>(pub &'static [(&'static str, V)]);

impl<V: Copy> Table<V> {
    /// Returns the name as the table spells it, and its entry.
    pub fn find(&self, key: &str) -> Option<(&'static str, V)> {
        self.0.iter().copied().find(|(name, _)| name.eq_ignore_ascii_case(key))
    }

    /// Returns every name, in the table's order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<V> {
        self.0.iter().map(|(name, _)| *name)
    }
}

/// Stores a parsed value in `field`, which may be an `Option` of the value's type. An error leaves `field` unchanged.
pub fn assign<F, V: Into<F>>(field: &mut F, parsed: Result<V, String>) -> Result<(), String> {
    *field = parsed?.into();
    Ok(())
}

/// Builds a value parser's error. `expected` is a noun phrase, such as "a port".
pub fn invalid_value(text: &str, expected: &str) -> String {
    format!("{text:?} is not {expected}")
}

/// Parses `true` or `false`, in any letter case.
pub fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase()
        .parse()
        .map_err(|_| invalid_value(text, "true or false"))
}

/// Parses a whole number within `range`. The range must fit in `T`.
pub fn integer<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Result<T, String> {
    let invalid = || {
        invalid_value(
            text,
            &format!("a whole number from {} to {}", range.start(), range.end()),
        )
    };
    let number: i64 = text.parse().map_err(|_| invalid())?;
    if !range.contains(&number) {
        return Err(invalid());
    }
    T::try_from(number).map_err(|_| invalid())
}

/// Parses a number of bytes, such as `65536`, `64MiB` or `1.5g`. Every unit is a power of 1024, `KB` included.
pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let invalid = || invalid_value(text, "a size, such as 65536 or 64MiB");
    let mut plain = text.to_ascii_lowercase();
    plain.retain(|letter| !letter.is_whitespace() && letter != '_');
    let (number, unit) = split_unit(&plain);
    let bytes = match number.parse::<u64>() {
        Ok(count) => u128::from(count) * unit,
        Err(_) => {
            let count = number.parse::<f64>().ok().filter(|count| *count >= 0.0);
            (count.ok_or_else(invalid)? * unit as f64).round() as u128
        }
    };
    let bytes = u64::try_from(bytes).map_err(|_| invalid())?;
    T::try_from(bytes).map_err(|_| invalid())
}

/// Splits a size in lower case into its number, and the bytes that its unit stands for.
fn split_unit(size: &str) -> (&str, u128) {
    let size = size.strip_suffix('b').unwrap_or(size);
    let without_i = size.strip_suffix('i').unwrap_or(size);
    let mut units = "kmgtpe".chars().zip(1..);
    let split = units.find_map(|(letter, power)| Some((without_i.strip_suffix(letter)?, 1024u128.pow(power))));
    split.unwrap_or((size, 1))
}

/// Parses a period, such as `500` or `2s`. A number without a unit is milliseconds.
pub fn period(text: &str) -> Result<Duration, String> {
    period_in(text, Duration::from_millis(1)).ok_or_else(|| invalid_value(text, "a period, such as 500 (ms) or 2s"))
}

/// Parses a whole number with an optional unit: `ms`, `s`, `m`, `h` or `d`. A number without a unit counts
/// `default_unit`s. The caller words the error, because a good example depends on that unit.
pub fn period_in(text: &str, default_unit: Duration) -> Option<Duration> {
    let digits_len = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (digits, unit) = text.split_at(digits_len);
    let unit_ms = match unit.trim().to_ascii_lowercase().as_str() {
        "" => u64::try_from(default_unit.as_millis()).ok()?,
        "ms" => 1,
        "s" => 1000,
        "m" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        _ => return None,
    };
    let count: u64 = digits.parse().ok()?;
    count.checked_mul(unit_ms).map(Duration::from_millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_found_in_any_case_and_a_bad_value_changes_nothing() {
        const SETTINGS: Table<Setter<Option<bool>>> = Table(&[("isOn", |is_on, text| assign(is_on, boolean(text)))]);
        assert!(SETTINGS.find("isOff").is_none());
        let (name, set) = SETTINGS.find("ISON").unwrap();
        assert_eq!(name, "isOn");

        let mut is_on = None;
        assert_eq!(set(&mut is_on, "TRUE"), Ok(()));
        assert_eq!(set(&mut is_on, "no").unwrap_err(), r#""no" is not true or false"#);
        assert_eq!(is_on, Some(true));
    }

    #[test]
    fn an_integer_must_be_in_its_range() {
        assert_eq!(integer("255", 1..=255), Ok(255u8));
        for text in ["0", "256", "-1", "1.0", ""] {
            assert_eq!(
                integer::<u8>(text, 1..=255),
                Err(format!("{text:?} is not a whole number from 1 to 255"))
            );
        }
    }

    #[test]
    fn sizes_have_binary_units() {
        let sizes = [
            ("7", 7),
            ("7b", 7),
            ("1KB", 1024),
            ("64\tmib", 64 << 20),
            ("1.5GiB", 3 << 29),
            ("2t", 2 << 40),
            ("1e3", 1000),
            ("1_000Ki", 1_024_000),
        ];
        for (text, bytes) in sizes {
            assert_eq!(size::<u64>(text), Ok(bytes), "{text}");
        }
        assert_eq!(size("18446744073709551615"), Ok(u64::MAX));
        for text in [
            "",
            "-1",
            "MiB",
            "1 mile",
            "1i",
            "nan",
            "inf",
            "16EiB",
            "18446744073709551616",
            "184467440737095516155",
        ] {
            assert!(size::<u64>(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_period_without_a_unit_takes_the_default_unit() {
        let second = Duration::from_secs(1);
        assert_eq!(period("1000"), Ok(second));
        assert_eq!(period_in("90", second), Some(90 * second));
        assert_eq!(period_in("1000ms", 60 * second), Some(second));
        assert_eq!(period_in("2 H", second), Some(7200 * second));
        for text in ["", "s", "-1", "1.5s", "1h30m", "18446744073709551615d"] {
            assert!(period(text).is_err(), "{text}");
        }
    }
}
