//! `mqstore put`

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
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

/// JSON may spell one byte of a body with six, and has the properties besides.
const JSON_EXPANSION: u64 = 6;
const JSON_ALLOWANCE: u64 = 256 << 10;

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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A message's body
    Lines,
    /// A JSON object, such as `get --json` prints
    Jsonl,
}

/// A message that has its place, and is reported once it is acknowledged.
struct Placed {
    topic: String,
    queue_id: u32,
    receipt: PutReceipt,
}

#[derive(Serialize)]
struct Printed<'a> {
    topic: &'a str,
    queue_id: u32,
    queue_offset: u64,
    physical_offset: u64,
    size: u32,
    store_timestamp: i64,
    msg_id: String,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    if args.input == Format::Lines && args.topic.is_none() {
        bail!(UsageError("put needs --topic, or --input jsonl".to_owned()));
    }
    let config = settings.config(&args.dir)?;
    // Checked before the store is opened, so that a mistake here creates nothing.
    let sample = with_options(Message::new(args.topic.as_deref().unwrap_or("any"), b""), args);
    config.check_message(&sample).map_err(|error| UsageError(error.to_string()))?;
    let source: Box<dyn Read> = match args.file.as_ref().filter(|path| path.as_os_str() != "-") {
        Some(path) if path.is_dir() => bail!("cannot read {}: it is a directory", path.display()),
        Some(path) => Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
        None => Box::new(io::stdin()),
    };

    let store = Store::open(&args.dir, config)?;
    let mut run = Run { args, store: &store, placed: Vec::new(), stored: 0 };
    let result = run.put_lines(source, out);
    let reported = run.report(out);
    let closed = store.close();
    if !out.is_json && (result.is_ok() || run.stored > 0) {
        out.line(format!("stored {}", text::counted(run.stored, "message")))?;
    }
    result.and(reported).and(closed.map_err(Into::into)).map(|()| ExitCode::SUCCESS)
}

struct Run<'a> {
    args: &'a Args,
    store: &'a Store,
    placed: Vec<Placed>,
    stored: u64,
}

impl Run<'_> {
    fn put_lines(&mut self, source: Box<dyn Read>, out: &mut Output) -> Result<()> {
        let mut input: BufReader<_> = text::decoded(source).context("cannot read the input")?;
        let most_body = self.store.status().max_message_size;
        let most =
            if self.args.input == Format::Jsonl { JSON_EXPANSION * most_body + JSON_ALLOWANCE } else { most_body };
        let mut line = Vec::new();
        for number in 1u64.. {
            // One sync serves all the lines at hand, and none waits for input that may be long in coming.
            if !input.buffer().contains(&b'\n') {
                self.report(out)?;
            }
            line.clear();
            if input.by_ref().take(most + 3).read_until(b'\n', &mut line).context("cannot read the input")? == 0 {
                break;
            }
            let content = line.strip_suffix(b"\n").unwrap_or(&line);
            let content = content.strip_suffix(b"\r").unwrap_or(content);
            if content.len() as u64 > most {
                bail!("line {number}: it is too long for a body of at most {most_body} bytes (maxMessageSize)");
            }
            if !content.trim_ascii().is_empty() {
                self.put_line(content).with_context(|| format!("line {number}"))?;
            }
        }
        Ok(())
    }

    fn put_line(&mut self, line: &[u8]) -> Result<()> {
        let (args, topic) = (self.args, self.args.topic.as_deref());
        let json = (args.input == Format::Jsonl).then(|| Input::parse(line)).transpose()?;
        let (topic, queue_id) = match &json {
            Some(json) => (json.topic(topic)?, args.queue.map_or_else(|| json.queue_id(), Ok)?),
            None => (topic.unwrap_or_default(), args.queue.unwrap_or(0)),
        };
        let message = json.as_ref().map_or_else(|| Message::new(topic, line), |json| json.message(topic));
        let receipt = match self.store.put(&with_options(message, args).queue(queue_id).wait(false)) {
            Err(error @ Error::DiskFull { .. }) => {
                bail!("{error}. This command deletes nothing; `mqstore clean --apply` does")
            }
            result => result?,
        };
        self.placed.push(Placed { topic: topic.to_owned(), queue_id, receipt });
        Ok(())
    }

    fn report(&mut self, out: &mut Output) -> Result<()> {
        let placed = std::mem::take(&mut self.placed);
        if placed.iter().any(|placed| placed.receipt.status != PutStatus::Acknowledged) {
            self.store.flush()?;
        }
        self.stored += placed.len() as u64;
        match print(&placed, out) {
            // Whoever reads the receipts has had enough, but the rest of the input is still to be stored.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        }
    }
}

fn print(placed: &[Placed], out: &mut Output) -> io::Result<()> {
    if !out.is_json {
        return Ok(());
    }
    for Placed { topic, queue_id, receipt } in placed {
        let PutReceipt { queue_offset, log_offset: physical_offset, size, store_timestamp, .. } = *receipt;
        let msg_id = receipt.message_id().to_string();
        out.json(&Printed {
            topic,
            queue_id: *queue_id,
            queue_offset,
            physical_offset,
            size,
            store_timestamp,
            msg_id,
        })?;
    }
    out.flush()
}

fn with_options<'a>(message: Message<'a>, args: &'a Args) -> Message<'a> {
    let message = match args.compress {
        Some(Codec::Zlib) => message.compress(Compression::Zlib),
        Some(Codec::Lz4) => message.compress(Compression::Lz4),
        Some(Codec::Zstd) => message.compress(Compression::Zstd),
        None => message,
    };
    let message = args.tag.iter().fold(message, |message, tag| message.tag(tag));
    args.keys.iter().fold(message, |message, key| message.key(key))
}
