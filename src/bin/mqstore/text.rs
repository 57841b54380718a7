//! Decoding text from users' files, and escaping and formatting text for their terminals.

use std::io::{self, BufRead, BufReader, Read};

pub use mqstore::cli_support::escaped;

const BUFFER_LEN: usize = 256 << 10;

/// Wraps `source` in a reader that drops a byte order mark, and converts UTF-16, as Windows tools save it, to UTF-8.
pub fn decoding_reader(source: impl Read + 'static) -> io::Result<BufReader<Box<dyn Read>>> {
    let mut reader = BufReader::with_capacity(BUFFER_LEN, Box::new(source) as Box<dyn Read>);
    // The decoder waits for three bytes, which would delay a short typed line, so it is used only where needed.
    let may_have_bom = matches!(reader.fill_buf()?.first(), Some(0xEF | 0xFE | 0xFF));
    if !may_have_bom {
        return Ok(reader);
    }
    let decoder = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader);
    Ok(BufReader::with_capacity(BUFFER_LEN, Box::new(decoder)))
}

/// Formats a count with its noun, such as `1 message` or `12,345 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", indicatif::HumanCount(count))
}
