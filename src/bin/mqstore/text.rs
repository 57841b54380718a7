//! Text on its way in from users' files, and out to their terminals.

use std::fmt::Write;
use std::io::{self, BufRead, BufReader, Read};

const BUFFER_LEN: usize = 256 << 10;

/// The bytes of `source` after any byte order mark; UTF-16, as Windows tools save it, becomes UTF-8.
pub fn decoded(source: impl Read + 'static) -> io::Result<BufReader<Box<dyn Read>>> {
    let mut reader = BufReader::with_capacity(BUFFER_LEN, Box::new(source) as Box<dyn Read>);
    // The decoder would wait for three bytes, and hold back a short line that someone has typed.
    if !matches!(reader.fill_buf()?.first(), Some(0xEF | 0xFE | 0xFF)) {
        return Ok(reader);
    }
    let decoder = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
    Ok(BufReader::with_capacity(BUFFER_LEN, Box::new(decoder)))
}

/// `bytes` with everything escaped that a terminal would act on, or that is not UTF-8.
pub fn escaped(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let reorders_text = matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders_text { text.extend(c.escape_default()) } else { text.push(c) }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// `1 message`, `12,345 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
