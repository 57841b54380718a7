//! Reading `broker.conf`, which is a Java properties file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};

const MAX_BYTES: u64 = 1 << 20;

/// One `key = value` entry of the file.
pub struct Entry {
    /// The line on which the entry starts, counted from 1.
    pub line_number: usize,
    pub key: String,
    pub value: String,
}

pub fn read(path: &Path) -> Result<Vec<Entry>> {
    Ok(parse(&text_of(path)?))
}

/// Reads a small text file that a person has written, whatever encoding and line ends their editor used.
pub fn text_of(path: &Path) -> Result<String> {
    let bytes = read_decoded(path, MAX_BYTES + 1).with_context(|| format!("cannot read {}", path.display()))?;
    if bytes.len() as u64 > MAX_BYTES {
        bail!(
            "{} is no settings file: it has more than {MAX_BYTES} bytes",
            path.display()
        );
    }
    if bytes.contains(&0) {
        bail!(
            "{} is no settings file: it holds zero bytes. Save it as UTF-8",
            path.display()
        );
    }
    // Invalid UTF-8 is tolerated, since comments come in any encoding. Keys and values are ASCII or UTF-8.
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}

fn read_decoded(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let reader = crate::text::decoding_reader(File::open(path)?)?;
    let mut bytes = Vec::new();
    reader.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn parse(text: &str) -> Vec<Entry> {
    let mut lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let mut entries = Vec::new();
    while let Some((line, line_number)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut line = line.to_owned();
        while continues_on_next_line(&line) {
            line.pop();
            if let Some((next_line, _)) = lines.next() {
                line.push_str(next_line);
            }
        }
        let key_len = line
            .find(|c: char| c == '=' || c == ':' || c.is_whitespace())
            .unwrap_or(line.len());
        let (key, rest) = line.split_at(key_len);
        let raw_value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest);
        entries.push(Entry {
            line_number,
            key: key.to_owned(),
            value: parse_value(raw_value),
        });
    }
    entries
}

/// Whether `line` ends in a backslash that is not itself escaped.
fn continues_on_next_line(line: &str) -> bool {
    let trailing_backslashes = line.chars().rev().take_while(|&c| c == '\\').count();
    trailing_backslashes % 2 == 1
}

/// Strips a value of the comment after it, the quotes around it, and the escapes that `java.util.Properties` writes.
fn parse_value(raw: &str) -> String {
    let follows_whitespace = |&index: &usize| raw[..index].ends_with(char::is_whitespace);
    let comment_start = raw.match_indices('#').map(|(index, _)| index).find(follows_whitespace);
    let value = raw[..comment_start.unwrap_or(raw.len())].trim();
    let unquoted = value
        .strip_prefix('"')
        .and_then(|inner| inner.strip_suffix('"'))
        .unwrap_or(value);
    unquoted.replace("\\:", ":").replace("\\=", "=").replace("\\ ", " ")
}
