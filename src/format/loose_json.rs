//! The JSON of RocketMQ's `config/` files, in which integer keys have no quotes.

use serde_json::{Map, Value};

/// The object in `text`. It may start with a byte order mark and have commas to spare, as Java allows.
pub(crate) fn parse(text: &[u8]) -> Result<Map<String, Value>, String> {
    let text = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text);
    serde_json::from_slice(&strict(text)).map_err(|error| error.to_string())
}

fn strict(mut rest: &[u8]) -> Vec<u8> {
    let mut strict = Vec::with_capacity(rest.len() + rest.len() / 4);
    while let Some(&first) = rest.first() {
        let token;
        (token, rest) = rest.split_at(match first {
            b'"' => string_len(rest),
            b'-' | b'0'..=b'9' => 1 + rest[1..].iter().take_while(|b| b.is_ascii_digit()).count(),
            _ => 1,
        });
        match (first, || rest.trim_ascii_start().first()) {
            (b'-' | b'0'..=b'9', next) if next() == Some(&b':') => strict.extend([b"\"", token, b"\""].concat()),
            (b',', next) if matches!(next(), Some(b'}' | b']')) => {}
            _ => strict.extend(token),
        }
    }
    strict
}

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
