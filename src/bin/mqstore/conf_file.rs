//! Reading `broker.conf`, which is a Java properties file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};

const MAX_BYTES: u64 = 1 << 20;

pub struct Line {
    pub number: usize,
    pub key: String,
    pub value: String,
}

pub fn read(path: &Path) -> Result<Vec<Line>> {
    Ok(parse(&text_of(path)?))
}

/// A small file that someone has typed, however it was saved.
pub fn text_of(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(crate::text::decoded)
        .and_then(|text| text.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.with_context(|| format!("cannot read {}", path.display()))? as u64 > MAX_BYTES {
        bail!("{} is no settings file: it has more than {MAX_BYTES} bytes", path.display());
    }
    if bytes.contains(&0) {
        bail!("{} is no settings file: it holds zero bytes. Save it as UTF-8", path.display());
    }
    // Comments come in any encoding; keys and values are ASCII or UTF-8.
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}

fn parse(text: &str) -> Vec<Line> {
    let mut lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let mut parsed = Vec::new();
    while let Some((line, number)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut line = line.to_owned();
        while line.chars().rev().take_while(|&c| c == '\\').count() % 2 == 1 {
            line.pop();
            line.push_str(lines.next().map_or("", |(next, _)| next));
        }
        let (key, rest) =
            line.split_at(line.find(|c: char| c == '=' || c == ':' || c.is_whitespace()).unwrap_or(line.len()));
        let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest);
        parsed.push(Line { number, key: key.to_owned(), value: plain(value) });
    }
    parsed
}

/// A value without the comment after it, the quotes around it, and the escapes that Java's writer adds.
fn plain(value: &str) -> String {
    let comment = value.match_indices('#').map(|(at, _)| at).find(|&at| value[..at].ends_with(char::is_whitespace));
    let value = value[..comment.unwrap_or(value.len())].trim();
    let value = value.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(value);
    value.replace("\\:", ":").replace("\\=", "=").replace("\\ ", " ")
}
