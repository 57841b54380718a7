//! Reading a header in place, with no allocation, if it is as plain as those that clients write for their sends.
//!
//! A scan returns `None` for every other header, valid or not. [`Request::parse`](super::Request::parse) then has the last word.

use super::cursor::Cursor;
use super::header::{Form, MAX_FIELDS, RESPONSE_FLAG, ReturnAddress};
use super::prefix::{PREFIX_LEN, Prefix};

const NAME_END: u8 = 1;
const VALUE_END: u8 = 2;
/// JSON writes each separator of properties as this, followed by its digit.
const ESCAPE_START: &[u8] = br"\u000";
const ESCAPE_LEN: usize = ESCAPE_START.len() + 1;

/// A request's header, as far as its code has been read.
pub struct Scan<'a> {
    pub code: i32,
    rest: Rest<'a>,
}

enum Rest<'a> {
    Json(JsonText<'a>),
    Binary(Cursor<'a>),
}

/// What a header says beside its code and its fields.
pub struct Scanned {
    /// `None` if the request is one-way.
    pub to: Option<ReturnAddress>,
}

/// A field's value, as it is in the header.
#[derive(Clone, Copy, Default)]
pub struct RawText<'a> {
    text: &'a str,
    escapes: Escapes,
}

/// Which of JSON's escapes a text has.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
// With a one-byte discriminant, a `RawText` would be copied at odd offsets, which stalls the CPU.
#[repr(usize)]
enum Escapes {
    #[default]
    None,
    /// Those for the separators of properties, and no others.
    Separators,
}

impl<'a> RawText<'a> {
    /// The text, if it has no escape.
    #[inline]
    pub fn plain(self) -> Option<&'a str> {
        (self.escapes == Escapes::None).then_some(self.text)
    }

    /// Calls `visit` with consecutive pieces that make up the text without its escapes.
    #[inline]
    pub fn for_each_piece(self, mut visit: impl FnMut(&[u8])) {
        let mut rest = self.text.as_bytes();
        while self.escapes == Escapes::Separators
            && let Some(escape_at) = memchr::memchr(b'\\', rest)
        {
            visit(&rest[..escape_at]);
            visit(&[rest[escape_at + ESCAPE_START.len()] - b'0']);
            rest = &rest[escape_at + ESCAPE_LEN..];
        }
        visit(rest);
    }

    /// Takes the first of the properties that the text lists. Returns `None` if that is not one name and one value.
    #[inline]
    pub fn take_property(&mut self) -> Option<(&'a str, &'a str)> {
        let name = self.take_until(NAME_END)?;
        let value = self.take_until(VALUE_END)?;
        Some((name, value))
    }

    pub fn is_empty(self) -> bool {
        self.text.is_empty()
    }

    /// Takes the text up to the next separator, which must be `separator` unless the text ends first.
    #[inline]
    fn take_until(&mut self, separator: u8) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let (found_at, separator_len, last_byte) = if self.escapes == Escapes::Separators {
            (memchr::memchr(b'\\', bytes), ESCAPE_LEN, b'0' + separator)
        } else {
            (memchr::memchr2(NAME_END, VALUE_END, bytes), 1, separator)
        };
        let Some(len) = found_at else {
            return Some(std::mem::take(&mut self.text));
        };
        let taken = &self.text[..len];
        self.text = &self.text[len + separator_len..];
        (bytes[len + separator_len - 1] == last_byte).then_some(taken)
    }
}

impl<'a> Scan<'a> {
    /// Reads the code of `frame`, which starts with `prefix` and has the whole header.
    #[inline]
    pub fn start(prefix: Prefix, frame: &'a [u8]) -> Option<Self> {
        let header = &frame[PREFIX_LEN..prefix.header_end];
        if prefix.form == Form::Binary {
            let mut rest = Cursor(header);
            let code = i16::from_be_bytes(rest.array()?).into();
            return Some(Self {
                code,
                rest: Rest::Binary(rest),
            });
        }
        let mut rest = JsonText(str::from_utf8(header).ok()?.strip_prefix(r#"{"code":"#)?);
        let code = rest.integer()?;
        Some(Self {
            code,
            rest: Rest::Json(rest),
        })
    }

    /// Reads the rest of the header, and calls `visit` with the name and value of each field. That can end the scan.
    #[inline]
    pub fn finish(self, visit: impl FnMut(&'a str, RawText<'a>) -> Option<()>) -> Option<Scanned> {
        let (form, numbers) = match self.rest {
            Rest::Json(rest) => (Form::Json, rest.members(visit)?),
            Rest::Binary(rest) => (Form::Binary, scan_binary(rest, visit)?),
        };
        let is_request = numbers.flag & RESPONSE_FLAG == 0;
        is_request.then(|| Scanned {
            to: ReturnAddress::of(numbers.opaque, numbers.flag, form),
        })
    }
}

#[derive(Default)]
struct Numbers {
    opaque: i32,
    flag: i32,
}

#[inline]
fn scan_binary<'a>(mut rest: Cursor<'a>, mut visit: impl FnMut(&'a str, RawText<'a>) -> Option<()>) -> Option<Numbers> {
    let _language_and_version: [u8; 3] = rest.array()?;
    let numbers = Numbers {
        opaque: rest.i32()?,
        flag: rest.i32()?,
    };
    let _remark = rest.after_i32_len()?;
    let mut fields = Cursor(rest.after_i32_len()?);
    for _ in 0..MAX_FIELDS {
        if fields.is_empty() {
            return Some(numbers);
        }
        let name = str::from_utf8(fields.after_u16_len()?).ok()?;
        let text = str::from_utf8(fields.after_i32_len()?).ok()?;
        visit(
            name,
            RawText {
                text,
                escapes: Escapes::None,
            },
        )?;
    }
    None
}

/// A member of a JSON header, other than the code.
enum Member {
    Fields,
    Flag,
    Opaque,
    Version,
    Language,
    Encoding,
    Remark,
}

/// The unread rest of a JSON header without white space.
struct JsonText<'a>(&'a str);

impl<'a> JsonText<'a> {
    /// Reads the members that follow the code. None may be unknown, or come twice.
    #[inline]
    fn members(mut self, mut visit: impl FnMut(&'a str, RawText<'a>) -> Option<()>) -> Option<Numbers> {
        // A fold has no early exit, so the compiler can vectorise it.
        let has_control_byte = self.0.bytes().fold(u8::MAX, u8::min) < b' ';
        if has_control_byte {
            return None;
        }
        let mut numbers = Numbers::default();
        let mut seen_members = 0u8;
        while self.skip(",\"") {
            let member = if self.skip(r#"extFields":{"#) {
                self.fields(&mut visit)?;
                Member::Fields
            } else if self.skip(r#"flag":"#) {
                numbers.flag = self.integer()?;
                Member::Flag
            } else if self.skip(r#"opaque":"#) {
                numbers.opaque = self.integer()?;
                Member::Opaque
            } else if self.skip(r#"version":"#) {
                self.integer()?;
                Member::Version
            } else if self.skip(r#"language":""#) {
                self.rest_of_string()?;
                Member::Language
            } else if self.skip(r#"serializeTypeCurrentRPC":""#) {
                self.rest_of_string()?;
                Member::Encoding
            } else if self.skip(r#"remark":""#) {
                self.rest_of_string()?;
                Member::Remark
            } else {
                return None;
            };
            let bit = 1 << member as u8;
            if seen_members & bit != 0 {
                return None;
            }
            seen_members |= bit;
        }
        (self.0 == "}").then_some(numbers)
    }

    /// Reads one or more fields, whose values are strings, and the brace that closes them.
    #[inline]
    fn fields(&mut self, visit: &mut impl FnMut(&'a str, RawText<'a>) -> Option<()>) -> Option<()> {
        for _ in 0..MAX_FIELDS {
            self.expect("\"")?;
            let name = self.rest_of_string()?.plain()?;
            self.expect(":\"")?;
            visit(name, self.rest_of_string()?)?;
            if !self.skip(",") {
                return self.expect("}");
            }
        }
        None
    }

    /// Reads a string whose opening quote has been read.
    #[inline(always)]
    fn rest_of_string(&mut self) -> Option<RawText<'a>> {
        let bytes = self.0.as_bytes();
        // Most strings are too short to repay the set-up of a vector search.
        let mut len = bytes.iter().position(|&byte| byte == b'"' || byte == b'\\')?;
        let escapes = if bytes[len] == b'\\' {
            Escapes::Separators
        } else {
            Escapes::None
        };
        while bytes[len] == b'\\' {
            let [b'1' | b'2', after @ ..] = bytes[len..].strip_prefix(ESCAPE_START)? else {
                return None;
            };
            len += ESCAPE_LEN + memchr::memchr2(b'"', b'\\', after)?;
        }
        let text = &self.0[..len];
        self.0 = &self.0[len + 1..];
        Some(RawText { text, escapes })
    }

    /// Reads an `i32` that is written in JSON's one form for it.
    #[inline]
    fn integer(&mut self) -> Option<i32> {
        let is_negative = self.skip("-");
        let len = self.0.bytes().take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.0.split_at(len);
        self.0 = rest;
        if digits.starts_with('0') && (len > 1 || is_negative) {
            return None;
        }
        let magnitude: i32 = digits.parse().ok()?;
        Some(if is_negative { -magnitude } else { magnitude })
    }

    #[inline(always)]
    fn skip(&mut self, start: &str) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    #[inline(always)]
    fn expect(&mut self, start: &str) -> Option<()> {
        self.skip(start).then_some(())
    }
}
