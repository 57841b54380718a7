//! Parses the JSON of RocketMQ's `config/` files, in which integer keys have no quotes.

use serde_json::{Map, Value};

/// Parses the object in `text`. Like RocketMQ, this accepts a byte order mark and trailing commas.
pub(crate) fn parse(text: &[u8]) -> Result<Map<String, Value>, String> {
    let text = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text);
    serde_json::from_slice(&to_strict_json(text)).map_err(|error| error.to_string())
}

/// Puts quotes around integer keys, and drops trailing commas.
fn to_strict_json(mut rest: &[u8]) -> Vec<u8> {
    let mut strict = Vec::with_capacity(rest.len() + rest.len() / 4);
    while let Some(&first) = rest.first() {
        let is_integer = first == b'-' || first.is_ascii_digit();
        let token_len = if is_integer {
            1 + rest[1..].iter().take_while(|b| b.is_ascii_digit()).count()
        } else if first == b'"' {
            string_len(rest)
        } else {
            1
        };
        let token = &rest[..token_len];
        rest = &rest[token_len..];

        let is_integer_key = is_integer && next_non_space(rest) == Some(b':');
        let is_trailing_comma = first == b',' && matches!(next_non_space(rest), Some(b'}' | b']'));
        if is_integer_key {
            strict.push(b'"');
            strict.extend(token);
            strict.push(b'"');
        } else if !is_trailing_comma {
            strict.extend(token);
        }
    }
    strict
}

fn next_non_space(text: &[u8]) -> Option<u8> {
    text.trim_ascii_start().first().copied()
}

/// The length, with its quotes, of the string at the start of `text`. An unclosed string takes all of `text`.
fn string_len(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    at.min(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integer_keys_and_trailing_commas_are_fixed_outside_strings_only() {
        let strict = to_strict_json(br#"{0:97, -1 :[1,], "2:\",}":3, }"#);
        assert_eq!(strict, br#"{"0":97, "-1" :[1], "2:\",}":3 }"#);
    }
}
