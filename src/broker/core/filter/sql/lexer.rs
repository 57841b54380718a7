//! Cutting an expression into tokens.

const KEYWORDS: [&str; 12] = [
    "AND",
    "BETWEEN",
    "CONTAINS",
    "ENDSWITH",
    "FALSE",
    "IN",
    "IS",
    "NOT",
    "NULL",
    "OR",
    "STARTSWITH",
    "TRUE",
];
/// A sign comes before the shorter ones that it starts with.
const SIGNS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    /// A sign, or a keyword in capitals.
    Symbol(&'static str),
    Name(&'a str),
    /// The digits, without an `L`.
    Integer(&'a str),
    Float(&'a str),
    /// What stands between the quotes, with its inner quotes still doubled.
    Text(&'a str),
    End,
}

/// `text` without the white space and the comments that it starts with.
pub fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        let line_comment = text.strip_prefix("--").and_then(|rest| rest.split_once(['\n', '\r']));
        let block_comment = || text.strip_prefix("/*")?.split_once("*/");
        match line_comment.or_else(block_comment) {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}

/// The token that `text` starts with, and the text behind it. `None` if no token starts so.
pub fn split_token(text: &str) -> Option<(Token<'_>, &str)> {
    match text.as_bytes() {
        [] => Some((Token::End, text)),
        [b'\'', ..] => split_text(text),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Some(split_number(text)),
        [first, ..] if is_in_name(*first) => Some(split_word(text)),
        _ => SIGNS
            .into_iter()
            .find_map(|sign| Some((Token::Symbol(sign), text.strip_prefix(sign)?))),
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn split_word(text: &str) -> (Token<'_>, &str) {
    let len = text.bytes().take_while(|byte| is_in_name(*byte)).count();
    let (word, rest) = text.split_at(len);
    let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
    (keyword.map_or(Token::Name(word), Token::Symbol), rest)
}

fn split_text(text: &str) -> Option<(Token<'_>, &str)> {
    let (_, mut rest) = text[1..].split_once('\'')?;
    // A doubled quote looks like the end of one text and the start of the next. It is read so if no quote follows.
    while let Some((_, behind)) = rest.strip_prefix('\'').and_then(|opened| opened.split_once('\'')) {
        rest = behind;
    }
    let closing_quote = text.len() - rest.len() - 1;
    Some((Token::Text(&text[1..closing_quote]), rest))
}

fn split_number(text: &str) -> (Token<'_>, &str) {
    let after_integer = skip_digits(text);
    let after_fraction = after_integer.strip_prefix('.').map_or(after_integer, skip_digits);
    let after_float = skip_exponent(after_fraction);
    let before = |rest: &str| &text[..text.len() - rest.len()];
    if after_float.len() < after_integer.len() {
        return (Token::Float(before(after_float)), after_float);
    }
    // No integer but 0 starts with a zero.
    if let Some(rest) = text.strip_prefix('0') {
        return (Token::Integer("0"), rest);
    }
    let rest = after_integer.strip_prefix(['l', 'L']).unwrap_or(after_integer);
    (Token::Integer(before(after_integer)), rest)
}

fn skip_digits(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_ascii_digit())
}

fn skip_exponent(text: &str) -> &str {
    let Some(signed) = text.strip_prefix(['e', 'E']) else {
        return text;
    };
    let digits = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let rest = skip_digits(digits);
    if rest.len() < digits.len() { rest } else { text }
}
