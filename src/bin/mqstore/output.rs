//! Standard output: tables for people, or one JSON object per line.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::time::Duration;

use mqstore::{Record, Transaction};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use crate::message_json::OutputMessage;
use crate::{text, time};

const BUFFER_LEN: usize = 64 << 10;
/// No column is padded beyond this width, so a very long name misaligns only its own row.
const MAX_COLUMN_WIDTH: usize = 40;

/// Buffered standard output. On a terminal, control characters in the store's data are escaped.
pub struct Output {
    pub is_json: bool,
    /// If set, compressed bodies are printed decompressed, provided they come to at most this many bytes.
    max_decompressed: Option<usize>,
    decompression_failed: bool,
    is_terminal: bool,
    /// Whether the header of the message table has been printed.
    header_printed: bool,
    stdout: BufWriter<StdoutLock<'static>>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        let stdout = io::stdout();
        Self {
            is_json,
            max_decompressed: None,
            decompression_failed: false,
            is_terminal: stdout.is_terminal(),
            header_printed: false,
            stdout: BufWriter::with_capacity(BUFFER_LEN, stdout.lock()),
        }
    }

    /// From here on, prints compressed bodies decompressed. A body that grows beyond `max_bytes` is a failure.
    pub fn enable_decompression(&mut self, max_bytes: usize) {
        self.max_decompressed = Some(max_bytes);
    }

    /// Whether any body that was to be printed could not be decompressed.
    pub fn decompression_failed(&self) -> bool {
        self.decompression_failed
    }

    /// Prints `value` as one line of JSON.
    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        if self.is_terminal {
            // JSON itself escapes only the first 32 control characters, and a terminal acts on others too.
            let escape = |c: char| {
                if c.is_control() {
                    format!("\\u{:04x}", c as u32)
                } else {
                    c.to_string()
                }
            };
            let escaped: String = serde_json::to_string(value)?.chars().map(escape).collect();
            self.stdout.write_all(escaped.as_bytes())?;
        } else {
            serde_json::to_writer(&mut self.stdout, value)?;
        }
        writeln!(self.stdout)
    }

    /// Prints a line of text, which may contain names from the store.
    pub fn line(&mut self, line: impl AsRef<str>) -> io::Result<()> {
        self.write_untrusted(line.as_ref().as_bytes())?;
        writeln!(self.stdout)
    }

    /// Prints a line of a report: a label, and a value beside it.
    pub fn fact(&mut self, label: &str, value: impl std::fmt::Display) -> io::Result<()> {
        self.line(format!("{label:<12}{value}"))
    }

    /// Prints a table with columns as wide as their content. A header that starts with `>` right-aligns its column.
    pub fn table<const N: usize>(&mut self, headers: [&str; N], rows: &[[String; N]]) -> io::Result<()> {
        let titles = headers.map(|header| header.trim_start_matches('>').to_owned());
        let all_rows = || std::iter::once(&titles).chain(rows);
        let widths: [usize; N] = std::array::from_fn(|column| {
            let widest_cell = all_rows().map(|row| row[column].chars().count()).max().unwrap_or(0);
            widest_cell.min(MAX_COLUMN_WIDTH)
        });
        for row in all_rows() {
            let padded_cell = |column: usize| {
                let cell = &row[column];
                let width = widths[column];
                if headers[column].starts_with('>') {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:<width$}")
                }
            };
            let cells: Vec<_> = (0..N).map(padded_cell).collect();
            self.line(cells.join("  ").trim_end())?;
        }
        Ok(())
    }

    /// Prints each item as a line of JSON, or all of them as a [table](Self::table).
    pub fn rows<T: Serialize, const N: usize>(
        &mut self,
        headers: [&str; N],
        items: &[T],
        to_row: impl Fn(&T) -> [String; N],
    ) -> io::Result<()> {
        if self.is_json {
            return items.iter().try_for_each(|item| self.json(&serde_json::json!(item)));
        }
        self.table(headers, &Vec::from_iter(items.iter().map(to_row)))
    }

    /// Prints `value` as JSON, or else `line`.
    pub fn either(&mut self, value: &impl Serialize, line: impl AsRef<str>) -> io::Result<()> {
        if self.is_json {
            self.json(value)
        } else {
            self.line(line)
        }
    }

    /// Prints only a message's body. A body whose decompression fails is left out.
    pub fn body(&mut self, record: &Record<'_>) -> io::Result<()> {
        let decompressed = self.decompress(record);
        let should_be_decompressed = record.is_compressed() && self.max_decompressed.is_some();
        if should_be_decompressed && decompressed.is_none() {
            return Ok(());
        }
        self.write_untrusted(decompressed.as_deref().unwrap_or(record.body()))?;
        writeln!(self.stdout)
    }

    /// Prints a message as JSON, or as a row of a table whose first column is `topic_width` wide.
    pub fn message(&mut self, record: &Record<'_>, topic_width: usize) -> io::Result<()> {
        self.message_with_members(record, topic_width, &serde_json::Map::new())
    }

    /// Prints a message as [`Self::message`] does. In JSON, the members of `extra` are added to the message's object.
    pub fn message_with_members(
        &mut self,
        record: &Record<'_>,
        topic_width: usize,
        extra: &impl Serialize,
    ) -> io::Result<()> {
        #[derive(Serialize)]
        struct Merged<A, B> {
            #[serde(flatten)]
            message: A,
            #[serde(flatten)]
            extra: B,
        }
        let decompressed = self.decompress(record);
        if self.is_json {
            self.json(&Merged {
                message: OutputMessage::new(record, decompressed.as_deref()),
                extra,
            })
        } else {
            self.message_row(record, decompressed.as_deref(), topic_width)
        }
    }

    /// Prints a row of the message table, and before the first row the table's header.
    fn message_row(&mut self, record: &Record<'_>, decompressed: Option<&[u8]>, topic_width: usize) -> io::Result<()> {
        let width = topic_width.clamp("TOPIC".len(), MAX_COLUMN_WIDTH);
        let leading_columns = |[topic, queue, offset, stored, tag, keys]: [&str; 6]| {
            format!("{topic:<width$}  {queue:>5}  {offset:>8}  {stored:<24}  {tag:<10}  {keys:<12}  ")
        };
        if !self.header_printed {
            self.header_printed = true;
            self.line(leading_columns(["TOPIC", "QUEUE", "OFFSET", "STORED", "TAG", "KEYS"]) + "BODY")?;
        }

        let queue = record.queue_id().to_string();
        let offset = match record.transaction() {
            Transaction::Prepared => "prepared".to_owned(),
            Transaction::Rollback => "rollback".to_owned(),
            _ => record.queue_offset().to_string(),
        };
        let stored = time::format(record.store_timestamp());
        let tag = record.tag().unwrap_or("-");
        let keys = record.property("KEYS").unwrap_or("-");
        self.write_untrusted(leading_columns([record.topic(), &queue, &offset, &stored, tag, keys]).as_bytes())?;

        if record.is_compressed() && decompressed.is_none() {
            return self.line(format!(
                "({} compressed)",
                text::counted(record.body().len() as u64, "byte")
            ));
        }
        self.write_untrusted(decompressed.unwrap_or(record.body()))?;
        writeln!(self.stdout)
    }

    /// Returns the decompressed body, if the body is compressed and decompression is enabled.
    /// A failure is logged and remembered, and gives `None`.
    fn decompress(&mut self, record: &Record<'_>) -> Option<Vec<u8>> {
        let max_bytes = self.max_decompressed?;
        if !record.is_compressed() {
            return None;
        }
        match record.decompressed_body(max_bytes) {
            Ok(body) => Some(body.into_owned()),
            Err(error) => {
                self.decompression_failed = true;
                log::error!("queue {} offset {}: {error}", record.queue_id(), record.queue_offset());
                None
            }
        }
    }

    /// Writes bytes that may come from the store, escaped if the output is a terminal.
    fn write_untrusted(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_terminal {
            self.stdout.write_all(text::escaped(bytes).as_bytes())
        } else {
            self.stdout.write_all(bytes)
        }
    }

    /// Writes text without escaping. It may have many lines, and must contain nothing from a store.
    pub fn write_trusted(&mut self, text: &[u8]) -> io::Result<()> {
        self.stdout.write_all(text)
    }

    /// Flushes, and sleeps for `period`. If the reader closes the pipe meanwhile, this fails as a write would.
    pub fn flush_and_sleep(&mut self, period: Duration) -> io::Result<()> {
        self.flush()?;
        let mut poll_fds = [PollFd::new(self.stdout.get_ref(), PollFlags::empty())];
        let timeout = Timespec::try_from(period).ok();
        match poll(&mut poll_fds, timeout.as_ref()) {
            Ok(1..) if poll_fds[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) => {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            Ok(0) => {}
            // Some systems cannot poll a terminal.
            _ => std::thread::sleep(period),
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}
