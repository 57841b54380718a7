//! Reading a property as a number, in every form that Java reads.

use std::str::FromStr;

/// The zero of each script's ten digits, among the characters that fit in a Java `char`.
const ZEROS: [u32; 37] = [
    0x0030, 0x0660, 0x06F0, 0x07C0, 0x0966, 0x09E6, 0x0A66, 0x0AE6, 0x0B66, 0x0BE6, 0x0C66, 0x0CE6, 0x0D66, 0x0DE6,
    0x0E50, 0x0ED0, 0x0F20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90, 0x1B50, 0x1BB0, 0x1C40,
    0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10,
];

/// The digits may be of any script, as Java's `%d` writes them in some locales.
pub fn parse_integer<T: FromStr>(text: &str) -> Option<T> {
    if text.is_ascii() {
        return text.parse().ok();
    }
    let to_ascii = |character: char| {
        let digit_from = |zero| char::from_digit(u32::from(character).checked_sub(zero)?, 10);
        ZEROS.into_iter().find_map(digit_from).unwrap_or(character)
    };
    text.chars().map(to_ascii).collect::<String>().parse().ok()
}

pub fn parse_float(text: &str) -> Option<f64> {
    let text = text.trim_matches(|c| c <= ' ');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = unsigned.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(unsigned);
    let magnitude = match digits.as_bytes() {
        _ if unsigned == "NaN" => return Some(f64::NAN.abs()),
        _ if unsigned == "Infinity" => f64::INFINITY,
        [b'0', b'x' | b'X', ..] => parse_hexadecimal_float(&digits[2..])?,
        [b'0'..=b'9' | b'.', ..] => digits.parse().ok()?,
        _ => return None,
    };
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// Reads a text such as `1.8p3`. The value is exact if there are no more digits than a `double` holds.
fn parse_hexadecimal_float(text: &str) -> Option<f64> {
    let (digits, exponent) = text.split_once(['p', 'P'])?;
    let exponent: i32 = exponent.parse().ok()?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let value_of = |digit: char| digit.to_digit(16).map(f64::from);
    let whole = whole
        .chars()
        .try_fold(0.0, |sum, digit| Some(sum * 16.0 + value_of(digit)?))?;
    let fraction = fraction
        .chars()
        .try_rfold(0.0, |sum, digit| Some((sum + value_of(digit)?) / 16.0))?;
    let mantissa = whole + fraction;
    // Zero times an infinite power would not be a number.
    Some(if mantissa == 0.0 {
        0.0
    } else {
        mantissa * f64::from(exponent).exp2()
    })
}
