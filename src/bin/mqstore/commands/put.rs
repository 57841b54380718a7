//! `mqstore put`: stores one message for each line of a file or of standard input.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use mqstore::{Compression, Error, Message, PutReceipt, PutStatus, Store};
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

    let store = Store::open(&args.dir, config)?;
    let mut producer = Producer {
        args,
        store: &store,
        pending: Vec::new(),
        stored: 0,
    };
    // Even after a bad line, the messages before it are acknowledged and the store is closed.
    let put_result = producer.put_lines(source, out);
    let acknowledge_result = producer.acknowledge_pending(out);
    let close_result = store.close();
    if !out.is_json && (put_result.is_ok() || producer.stored > 0) {
        out.line(format!("stored {}", text::counted(producer.stored, "message")))?;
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

/// A message that has been written to the log, and is reported once it is acknowledged.
struct PendingPut {
    topic: String,
    queue_id: u32,
    receipt: PutReceipt,
}

/// Puts lines without waiting for each, and acknowledges them in batches.
struct Producer<'a> {
    args: &'a Args,
    store: &'a Store,
    pending: Vec<PendingPut>,
    /// The number of messages acknowledged so far.
    stored: u64,
}

impl Producer<'_> {
    /// Puts every line that is not blank, and stops at the first error.
    fn put_lines(&mut self, source: Box<dyn Read>, out: &mut Output) -> Result<()> {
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
            if !content.trim_ascii().is_empty() {
                self.put_line(content).with_context(|| format!("line {line_number}"))?;
            }
        }
        Ok(())
    }

    fn put_line(&mut self, line: &[u8]) -> Result<()> {
        let args = self.args;
        match args.input {
            Format::Lines => {
                let topic = args.topic.as_deref().unwrap_or_default();
                self.put_message(Message::new(topic, line), topic, args.queue.unwrap_or(0))
            }
            Format::Jsonl => {
                let json = Input::parse(line)?;
                let topic = match &args.topic {
                    Some(topic) => topic,
                    None => json.topic()?,
                };
                let queue_id = match args.queue {
                    Some(queue_id) => queue_id,
                    None => json.queue_id()?,
                };
                self.put_message(json.to_message(topic), topic, queue_id)
            }
        }
    }

    fn put_message(&mut self, message: Message<'_>, topic: &str, queue_id: u32) -> Result<()> {
        let message = apply_options(message, self.args).queue(queue_id).wait(false);
        let receipt = match self.store.put(&message) {
            Err(error @ Error::DiskFull { .. }) => {
                bail!("{error}. This command deletes nothing; `mqstore clean --apply` does")
            }
            result => result?,
        };
        self.pending.push(PendingPut {
            topic: topic.to_owned(),
            queue_id,
            receipt,
        });
        Ok(())
    }

    /// Flushes the store if a pending put needs that, counts the puts as stored, and in JSON prints their receipts.
    fn acknowledge_pending(&mut self, out: &mut Output) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if pending.iter().any(|put| put.receipt.status != PutStatus::Acknowledged) {
            self.store.flush()?;
        }
        self.stored += pending.len() as u64;
        if !out.is_json {
            return Ok(());
        }
        match print_receipts(&pending, out) {
            // The reader of the receipts has gone, but the rest of the input must still be stored.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        }
    }
}

/// The line that `--json` prints for each stored message.
#[derive(Serialize)]
struct ReceiptJson<'a> {
    topic: &'a str,
    queue_id: u32,
    queue_offset: u64,
    physical_offset: u64,
    size: u32,
    store_timestamp: i64,
    msg_id: String,
}

fn print_receipts(puts: &[PendingPut], out: &mut Output) -> io::Result<()> {
    for PendingPut {
        topic,
        queue_id,
        receipt,
    } in puts
    {
        out.json(&ReceiptJson {
            topic,
            queue_id: *queue_id,
            queue_offset: receipt.queue_offset,
            physical_offset: receipt.log_offset,
            size: receipt.size,
            store_timestamp: receipt.store_timestamp,
            msg_id: receipt.message_id().to_string(),
        })?;
    }
    out.flush()
}
