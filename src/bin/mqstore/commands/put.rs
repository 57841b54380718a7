//! `mqstore put`: stores one message for each line of a file or of standard input.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use mqstore::{Compression, Config, Error, Message, PutReceipt, PutStatus, Store, Write};
use serde::Serialize;

use crate::message_json::Input;
use crate::output::Output;
use crate::settings::{Settings, UsageError};
use crate::text;

/// JSON may need six bytes (`\u0000`) for one byte of a body.
const JSON_EXPANSION: u64 = 6;
/// The room that a JSON line gets for the properties and its other members.
const JSON_ALLOWANCE: u64 = 256 << 10;
/// A line is read this far beyond its limit: two bytes for `\r\n`, and one more to detect a line that is too long.
const LINE_SLACK: u64 = 3;
/// A record takes at least this many bytes beside its body.
const RECORD_OVERHEAD: u64 = 91;

#[derive(clap::Args)]
pub struct Args {
    /// The store's directory
    dir: PathBuf,

    /// The input; standard input if absent or `-`. Blank lines are skipped
    file: Option<PathBuf>,

    /// What a line is
    #[arg(long, default_value = "lines", ignore_case = true)]
    input: Format,

    /// The topic. With JSON input, this and --queue and --tag replace what the lines say
    #[arg(long)]
    topic: Option<String>,

    /// The queue [default: 0]
    #[arg(long, value_parser = super::parse_queue_id, allow_negative_numbers = true)]
    queue: Option<u32>,

    /// A tag for every message
    #[arg(long)]
    tag: Option<String>,

    /// A key for every message; may be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// Compress each body, so that RocketMQ's clients decompress it
    #[arg(long, value_name = "CODEC", ignore_case = true)]
    compress: Option<Codec>,

    /// Store each N lines as one write, all or nothing. Fewer lines at the end are one write too
    #[arg(long, value_name = "N", value_parser = parse_write_size, allow_negative_numbers = true)]
    atomic: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    Zlib,
    Lz4,
    Zstd,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::Zlib => Self::Zlib,
            Codec::Lz4 => Self::Lz4,
            Codec::Zstd => Self::Zstd,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A message's body
    Lines,
    /// A JSON object, such as `get --json` prints
    Jsonl,
}

fn parse_write_size(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a number of lines, 1 or more")
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    if args.input == Format::Lines && args.topic.is_none() {
        bail!(UsageError("put needs --topic, or --input jsonl".to_owned()));
    }
    let config = settings.config(&args.dir)?;
    // The options are checked before the store is opened, so that a mistake in them creates no store.
    let sample = apply_options(Message::new(args.topic.as_deref().unwrap_or("any"), b""), args);
    config
        .check_message(&sample)
        .map_err(|error| UsageError(error.to_string()))?;
    let source = open_input(args)?;

    let store = Store::open(&args.dir, config.clone())?;
    let mut producer = Producer {
        args,
        store: &store,
        config: &config,
        log_file_size: store.status().log_file_size,
        gathered: GatheredWrite::default(),
        pending: Vec::new(),
        needs_flush: false,
        counts: Counts::default(),
    };
    // Even after a bad line, the messages before it are acknowledged and the store is closed.
    let put_result = producer.put_lines(source, out);
    let acknowledge_result = producer.acknowledge_pending(out);
    let close_result = store.close();
    if !out.is_json && (put_result.is_ok() || producer.counts != Counts::default()) {
        out.line(producer.counts.describe())?;
    }
    put_result?;
    acknowledge_result?;
    close_result?;
    Ok(ExitCode::SUCCESS)
}

fn open_input(args: &Args) -> Result<Box<dyn Read>> {
    let path = match &args.file {
        Some(path) if path.as_os_str() != "-" => path,
        _ => return Ok(Box::new(io::stdin())),
    };
    if path.is_dir() {
        bail!("cannot read {}: it is a directory", path.display());
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Box::new(file))
}

/// Applies `--compress`, `--tag` and `--key` to `message`.
fn apply_options<'a>(mut message: Message<'a>, args: &'a Args) -> Message<'a> {
    if let Some(codec) = args.compress {
        message = message.compress(codec.into());
    }
    if let Some(tag) = &args.tag {
        message = message.tag(tag);
    }
    for key in &args.keys {
        message = message.key(key);
    }
    message
}

/// One line of the input, with the place that it goes to.
struct Line<'a> {
    topic: String,
    queue_id: u32,
    content: Content<'a>,
}

enum Content<'a> {
    Body(Cow<'a, [u8]>),
    Json(Box<Input>),
}

impl<'a> Line<'a> {
    fn parse(bytes: Cow<'a, [u8]>, args: &Args) -> Result<Self> {
        if args.input == Format::Lines {
            return Ok(Self {
                topic: args.topic.clone().unwrap_or_default(),
                queue_id: args.queue.unwrap_or(0),
                content: Content::Body(bytes),
            });
        }
        let json = Input::parse(&bytes)?;
        let topic = match &args.topic {
            Some(topic) => topic,
            None => json.topic()?,
        };
        let queue_id = match args.queue {
            Some(queue_id) => queue_id,
            None => json.queue_id()?,
        };
        Ok(Self {
            topic: topic.to_owned(),
            queue_id,
            content: Content::Json(Box::new(json)),
        })
    }

    fn message<'b>(&'b self, args: &'b Args) -> Message<'b> {
        let message = match &self.content {
            Content::Body(body) => Message::new(&self.topic, body),
            Content::Json(json) => json.to_message(&self.topic),
        };
        apply_options(message, args).queue(self.queue_id).wait(false)
    }

    /// The fewest bytes that the line's record can take in the log.
    fn min_record_len(&self, args: &Args) -> u64 {
        let body_len = match &self.content {
            _ if args.compress.is_some() => 0,
            Content::Body(body) => body.len(),
            Content::Json(json) => json.body_len(),
        };
        RECORD_OVERHEAD + body_len as u64
    }
}

/// The lines of an atomic write that is not yet complete.
#[derive(Default)]
struct GatheredWrite {
    lines: Vec<Line<'static>>,
    first_line_number: u64,
    last_line_number: u64,
    /// The fewest bytes that the lines can take in the log.
    min_len: u64,
}

impl GatheredWrite {
    /// Says, for an error, that none of the lines is stored.
    fn describe_refusal(&self) -> String {
        format!("the write that starts at line {} is not stored", self.first_line_number)
    }
}

/// A line that the store has taken, and that is reported once it is acknowledged.
struct PendingPut {
    topic: String,
    queue_id: u32,
    /// `None` if the line was dropped because another line of its write is a duplicate.
    receipt: Option<PutReceipt>,
}

impl PendingPut {
    fn is_duplicate(&self) -> bool {
        self.receipt.is_none_or(|receipt| receipt.duplicate)
    }
}

/// The lines that have been acknowledged.
#[derive(Default, PartialEq)]
struct Counts {
    stored: u64,
    duplicates: u64,
}

impl Counts {
    fn describe(&self) -> String {
        let stored = text::counted(self.stored, "message");
        match self.duplicates {
            0 => format!("stored {stored}"),
            count => format!("stored {stored}, and skipped {}", text::counted(count, "duplicate")),
        }
    }
}

/// Puts lines without waiting for each, and acknowledges them in batches.
struct Producer<'a> {
    args: &'a Args,
    store: &'a Store,
    config: &'a Config,
    log_file_size: u64,
    gathered: GatheredWrite,
    pending: Vec<PendingPut>,
    /// Whether some pending put is acknowledged only by a flush.
    needs_flush: bool,
    counts: Counts,
}

impl Producer<'_> {
    /// Puts every line that is not blank, and stops at the first error.
    fn put_lines(&mut self, source: Box<dyn Read>, out: &mut Output) -> Result<()> {
        match self.read_lines(source, out) {
            Ok(()) => self.write_gathered(),
            Err(error) if self.gathered.lines.is_empty() => Err(error),
            Err(error) => Err(error.context(self.gathered.describe_refusal())),
        }
    }

    fn read_lines(&mut self, source: Box<dyn Read>, out: &mut Output) -> Result<()> {
        let mut input = text::decoding_reader(source).context("cannot read the input")?;
        let max_body_len = self.store.status().max_message_size;
        let max_line_len = match self.args.input {
            Format::Lines => max_body_len,
            Format::Jsonl => JSON_EXPANSION * max_body_len + JSON_ALLOWANCE,
        };
        let mut line = Vec::new();
        for line_number in 1u64.. {
            // Puts are acknowledged just before a read that may block. One sync thus covers all the buffered lines,
            // and no acknowledgement waits for input that is slow to come.
            let has_buffered_line = input.buffer().contains(&b'\n');
            if !has_buffered_line {
                self.acknowledge_pending(out)?;
            }
            line.clear();
            let mut limited_input = input.by_ref().take(max_line_len + LINE_SLACK);
            let bytes_read = limited_input
                .read_until(b'\n', &mut line)
                .context("cannot read the input")?;
            if bytes_read == 0 {
                break;
            }
            let content = line.strip_suffix(b"\n").unwrap_or(&line);
            let content = content.strip_suffix(b"\r").unwrap_or(content);
            if content.len() as u64 > max_line_len {
                bail!("line {line_number}: it is too long for a body of at most {max_body_len} bytes (maxMessageSize)");
            }
            if content.trim_ascii().is_empty() {
                continue;
            }
            let taken = match self.args.atomic {
                Some(_) => self.gather_line(content, line_number),
                None => self.put_line(content),
            };
            taken.with_context(|| format!("line {line_number}"))?;
            if self
                .args
                .atomic
                .is_some_and(|size| self.gathered.lines.len() == size.get())
            {
                self.write_gathered()?;
            }
        }
        Ok(())
    }

    fn put_line(&mut self, bytes: &[u8]) -> Result<()> {
        let line = Line::parse(bytes.into(), self.args)?;
        let receipt = self.store.put(&line.message(self.args)).map_err(with_remedy)?;
        self.add_pending(line, Some(receipt), receipt.status);
        Ok(())
    }

    /// Adds a line to the atomic write. The line is checked here, so that an error can name it.
    fn gather_line(&mut self, bytes: &[u8], line_number: u64) -> Result<()> {
        let line = Line::parse(bytes.to_vec().into(), self.args)?;
        self.config.check_message(&line.message(self.args))?;
        let gathered = &mut self.gathered;
        gathered.min_len += line.min_record_len(self.args);
        // The store refuses such a write too, but only once all of it is in memory.
        ensure!(
            gathered.min_len <= self.log_file_size,
            "an atomic write must fit in one log file of {} bytes (mappedFileSizeCommitLog)",
            self.log_file_size
        );
        if gathered.lines.is_empty() {
            gathered.first_line_number = line_number;
        }
        gathered.last_line_number = line_number;
        gathered.lines.push(line);
        Ok(())
    }

    /// Stores the gathered lines, if there are any, as one write.
    fn write_gathered(&mut self) -> Result<()> {
        if self.gathered.lines.is_empty() {
            return Ok(());
        }
        let gathered = std::mem::take(&mut self.gathered);
        let written = {
            let write: Write<'_> = gathered.lines.iter().map(|line| line.message(self.args)).collect();
            self.store.write(&write)
        };
        let receipt = written.map_err(|error| {
            let context = match error {
                // A store that has failed may have the write all the same.
                Error::Failed { .. } => {
                    format!("lines {} to {}", gathered.first_line_number, gathered.last_line_number)
                }
                _ => gathered.describe_refusal(),
            };
            with_remedy(error).context(context)
        })?;
        for (index, line) in gathered.lines.into_iter().enumerate() {
            self.add_pending(line, receipt.receipt(index), receipt.status);
        }
        Ok(())
    }

    fn add_pending(&mut self, line: Line<'_>, receipt: Option<PutReceipt>, status: PutStatus) {
        self.needs_flush |= status != PutStatus::Acknowledged;
        self.pending.push(PendingPut {
            topic: line.topic,
            queue_id: line.queue_id,
            receipt,
        });
    }

    /// Flushes the store if a pending put needs that, counts the puts, and in JSON prints their receipts.
    fn acknowledge_pending(&mut self, out: &mut Output) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        if std::mem::take(&mut self.needs_flush) {
            self.store.flush()?;
        }
        let duplicates = pending.iter().filter(|put| put.is_duplicate()).count();
        self.counts.duplicates += duplicates as u64;
        self.counts.stored += (pending.len() - duplicates) as u64;
        if !out.is_json {
            return Ok(());
        }
        for put in &mut pending {
            put.queue_id = self.queue_of_first_put(put).unwrap_or(put.queue_id);
        }
        match print_receipts(&pending, out) {
            // The reader of the receipts has gone, but the rest of the input must still be stored.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        }
    }

    /// The queue that a duplicate's receipt is about, if that record can still be read. The line may name another.
    fn queue_of_first_put(&self, put: &PendingPut) -> Option<u32> {
        let receipt = put.receipt.filter(|receipt| receipt.duplicate)?;
        let first = self.store.get_at(receipt.log_offset).ok()??;
        Some(first.record().queue_id())
    }
}

/// Adds to the error of a put what the user can do about it.
fn with_remedy(error: Error) -> anyhow::Error {
    match error {
        Error::DiskFull { .. } => anyhow!("{error}. This command deletes nothing; `mqstore clean --apply` does"),
        Error::TooManyDedupIds { .. } => anyhow!("{error}. Try again later, or raise that limit with --set"),
        _ => error.into(),
    }
}

/// What `--json` prints for each line. The optional members are null where there is no receipt.
#[derive(Serialize)]
struct ReceiptJson<'a> {
    topic: &'a str,
    queue_id: u32,
    queue_offset: Option<u64>,
    physical_offset: Option<u64>,
    size: Option<u32>,
    store_timestamp: Option<i64>,
    msg_id: Option<String>,
    duplicate: bool,
}

fn print_receipts(puts: &[PendingPut], out: &mut Output) -> io::Result<()> {
    for put in puts {
        out.json(&ReceiptJson {
            topic: &put.topic,
            queue_id: put.queue_id,
            queue_offset: put.receipt.map(|receipt| receipt.queue_offset),
            physical_offset: put.receipt.map(|receipt| receipt.log_offset),
            size: put.receipt.map(|receipt| receipt.size),
            store_timestamp: put.receipt.map(|receipt| receipt.store_timestamp),
            msg_id: put.receipt.map(|receipt| receipt.message_id().to_string()),
            duplicate: put.is_duplicate(),
        })?;
    }
    out.flush()
}
