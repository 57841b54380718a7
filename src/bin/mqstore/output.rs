//! Standard output: tables for people, or one JSON object a line.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::Duration;

use mqstore::Record;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use crate::message_json::Printed;
use crate::{text, time};

/// One long name pushes its own row out, and no other.
const WIDEST_COLUMN: usize = 40;

pub struct Output {
    pub is_json: bool,
    /// Compressed bodies are printed decompressed, up to this size.
    pub decompress_up_to: Option<usize>,
    /// Some body could not be.
    pub has_failed: bool,
    is_terminal: bool,
    has_header: bool,
    out: BufWriter<StdoutLock<'static>>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        let out = io::stdout();
        Self {
            is_json,
            decompress_up_to: None,
            has_failed: false,
            is_terminal: out.is_terminal(),
            has_header: false,
            out: BufWriter::with_capacity(64 << 10, out.lock()),
        }
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        if self.is_terminal {
            // JSON escapes only the first 32 control characters.
            let escape = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.to_string() };
            self.out.write_all(serde_json::to_string(value)?.chars().map(escape).collect::<String>().as_bytes())?;
        } else {
            serde_json::to_writer(&mut self.out, value)?;
        }
        writeln!(self.out)
    }

    /// A line of text that may hold names from the store.
    pub fn line(&mut self, line: impl AsRef<str>) -> io::Result<()> {
        self.data(line.as_ref().as_bytes())?;
        writeln!(self.out)
    }

    /// A line of a report: a label, and a value beside it.
    pub fn fact(&mut self, label: &str, value: impl std::fmt::Display) -> io::Result<()> {
        self.line(format!("{label:<12}{value}"))
    }

    pub fn body(&mut self, record: &Record<'_>) -> io::Result<()> {
        let decompressed = self.decompressed(record);
        if decompressed.is_none() && record.is_compressed() && self.decompress_up_to.is_some() {
            return Ok(());
        }
        self.data(decompressed.as_deref().unwrap_or(record.body()))?;
        writeln!(self.out)
    }

    /// One that cannot be decompressed is reported.
    fn decompressed(&mut self, record: &Record<'_>) -> Option<Vec<u8>> {
        let body = record.decompressed_body(self.decompress_up_to.filter(|_| record.is_compressed())?);
        self.has_failed |= body.is_err();
        let report = |error: &mqstore::Error| {
            log::error!("queue {} offset {}: {error}", record.queue_id(), record.queue_offset())
        };
        body.inspect_err(report).ok().map(Into::into)
    }

    /// Columns as wide as their content. A header that starts with `>` is set to the right.
    pub fn table<const N: usize>(&mut self, headers: [&str; N], rows: &[[String; N]]) -> io::Result<()> {
        let titles = headers.map(|header| header.trim_start_matches('>').to_owned());
        let all = || [&titles].into_iter().chain(rows);
        let widths: [usize; N] =
            std::array::from_fn(|at| all().map(|row| row[at].chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN));
        for row in all() {
            let cell = |at: usize| match headers[at].starts_with('>') {
                true => format!("{:>1$}", row[at], widths[at]),
                false => format!("{:<1$}", row[at], widths[at]),
            };
            self.line((0..N).map(cell).collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }

    /// A message as JSON, or as a row of a table whose first column is `topic_width` wide.
    pub fn message(&mut self, record: &Record<'_>, topic_width: usize) -> io::Result<()> {
        self.message_with(record, topic_width, &serde_json::Map::new())
    }

    /// The same, with more members if it is JSON.
    pub fn message_with(&mut self, record: &Record<'_>, topic_width: usize, more: &impl Serialize) -> io::Result<()> {
        #[derive(Serialize)]
        struct Both<A, B> {
            #[serde(flatten)]
            message: A,
            #[serde(flatten)]
            more: B,
        }
        let decompressed = self.decompressed(record);
        if self.is_json {
            return self.json(&Both { message: Printed::of(record, decompressed.as_deref()), more });
        }
        let row = |[topic, queue, offset, stored, tag, keys]: [&str; 6]| {
            format!(
                "{topic:<0$}  {queue:>5}  {offset:>8}  {stored:<24}  {tag:<10}  {keys:<12}  ",
                topic_width.clamp(5, WIDEST_COLUMN)
            )
        };
        if !std::mem::replace(&mut self.has_header, true) {
            self.line(row(["TOPIC", "QUEUE", "OFFSET", "STORED", "TAG", "KEYS"]) + "BODY")?;
        }
        let offset = match record.transaction() {
            mqstore::Transaction::Prepared => "prepared".to_owned(),
            mqstore::Transaction::Rollback => "rollback".to_owned(),
            _ => record.queue_offset().to_string(),
        };
        let (tag, keys) = (record.tag().unwrap_or("-"), record.property("KEYS").unwrap_or("-"));
        let stored = time::format(record.store_timestamp());
        self.data(row([record.topic(), &record.queue_id().to_string(), &offset, &stored, tag, keys]).as_bytes())?;
        if record.is_compressed() && decompressed.is_none() {
            return self.line(format!("({} compressed)", text::counted(record.body().len() as u64, "byte")));
        }
        self.data(decompressed.as_deref().unwrap_or(record.body()))?;
        writeln!(self.out)
    }

    fn data(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_terminal { self.out.write_all(text::escaped(bytes).as_bytes()) } else { self.out.write_all(bytes) }
    }

    /// For text that is ours alone, and may have many lines.
    pub fn raw(&mut self, text: &[u8]) -> io::Result<()> {
        self.out.write_all(text)
    }

    /// Flushes, and waits for `period`. A pipe that is closed meanwhile fails as a write to it would.
    pub fn rest(&mut self, period: Duration) -> io::Result<()> {
        self.flush()?;
        let mut watched = [PollFd::new(self.out.get_ref(), PollFlags::empty())];
        match poll(&mut watched, Timespec::try_from(period).ok().as_ref()) {
            Ok(1..) if watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) => {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            Ok(0) => {}
            // Some systems cannot poll a terminal.
            _ => std::thread::sleep(period),
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
