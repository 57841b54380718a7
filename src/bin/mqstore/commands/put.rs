//! `mqstore put`: stores one message for each line of a file or of standard input.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use mqstore::broker::operations::{self, DescribeLog, Flush, LogLimits, NewMessage, Put, Receipt, Stored};
use mqstore::{Config, Error};

use crate::message_json::Input;
use crate::output::Output;
use crate::settings::{Settings, UsageError};
use crate::target::{Place, Target, Use};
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
    #[command(flatten)]
    place: Place,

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

impl From<Codec> for operations::Codec {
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
    let (place, file) = args.place_and_file();
    let config = place.limits(settings)?;
    // The options are checked before the store is opened, so that a mistake in them creates no store.
    let sample = with_options(body_for(args.topic.as_deref().unwrap_or("any"), 0, b""), args);
    config
        .check_message(&sample.message())
        .map_err(|error| UsageError(error.to_string()))?;
    let source = open_input(file)?;

    place.with_target(settings, Use::Create, |target| {
        let limits = target.run(&DescribeLog {})?;
        let mut producer = Producer {
            args,
            config: config.max_message_size(limits.max_message_size),
            limits,
            target,
            gathered: GatheredWrite::default(),
            pending: Vec::new(),
            needs_flush: false,
            counts: Counts::default(),
        };
        // Even after a bad line, the messages before it are acknowledged.
        let put_result = producer.put_lines(source, out);
        let acknowledge_result = producer.acknowledge_pending(out);
        if !out.is_json && (put_result.is_ok() || producer.counts != Counts::default()) {
            out.line(producer.counts.describe())?;
        }
        put_result.and(acknowledge_result)
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// With `--broker` there is no directory, so a lone path names the input.
    fn place_and_file(&self) -> (Place, Option<&Path>) {
        let mut place = self.place.clone();
        if place.broker.is_none() || self.file.is_some() {
            return (place, self.file.as_deref());
        }
        place.dir = None;
        (place, self.place.dir.as_deref())
    }
}

fn open_input(file: Option<&Path>) -> Result<Box<dyn Read>> {
    let path = match file {
        Some(path) if path.as_os_str() != "-" => path,
        _ => return Ok(Box::new(io::stdin())),
    };
    if path.is_dir() {
        bail!("cannot read {}: it is a directory", path.display());
    }
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Box::new(file))
}

fn body_for(topic: &str, queue_id: u32, body: &[u8]) -> NewMessage {
    NewMessage {
        topic: topic.to_owned(),
        queue_id,
        body: body.to_vec(),
        ..NewMessage::default()
    }
}

/// Applies `--compress`, `--tag` and `--key` to `message`.
fn with_options(mut message: NewMessage, args: &Args) -> NewMessage {
    message.compress = args.compress.map(Into::into);
    message.tag = args.tag.clone().or(message.tag);
    message.keys.extend_from_slice(&args.keys);
    message
}

fn parse_line(bytes: &[u8], args: &Args) -> Result<NewMessage> {
    if args.input == Format::Lines {
        let message = body_for(
            args.topic.as_deref().unwrap_or_default(),
            args.queue.unwrap_or(0),
            bytes,
        );
        return Ok(with_options(message, args));
    }
    let json = Input::parse(bytes)?;
    let topic = match &args.topic {
        Some(topic) => topic.clone(),
        None => json.topic()?.to_owned(),
    };
    let queue_id = args.queue.map_or_else(|| json.queue_id(), Ok)?;
    Ok(with_options(json.into_message(topic, queue_id), args))
}

/// The fewest bytes that the message's record can take in the log.
fn min_record_len(message: &NewMessage) -> u64 {
    let body_len = if message.compress.is_some() {
        0
    } else {
        message.body.len()
    };
    RECORD_OVERHEAD + body_len as u64
}

/// The lines of an atomic write that is not yet complete.
#[derive(Default)]
struct GatheredWrite {
    lines: Vec<NewMessage>,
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
    target: &'a mut Target,
    /// Knows which messages the store takes.
    config: Config,
    limits: LogLimits,
    gathered: GatheredWrite,
    /// The lines that the store has taken, and that are reported once they are acknowledged.
    pending: Vec<Receipt>,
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
        let max_body_len = self.limits.max_message_size;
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
        let put = Put::One(Box::new(parse_line(bytes, self.args)?));
        let stored = self.target.run(&put).map_err(with_remedy)?;
        self.add_pending(stored);
        Ok(())
    }

    /// Adds a line to the atomic write. The line is checked here, so that an error can name it.
    fn gather_line(&mut self, bytes: &[u8], line_number: u64) -> Result<()> {
        let line = parse_line(bytes, self.args)?;
        self.config.check_message(&line.message())?;
        let gathered = &mut self.gathered;
        gathered.min_len += min_record_len(&line);
        // The store refuses such a write too, but only once all of it is in memory.
        ensure!(
            gathered.min_len <= self.limits.log_file_size,
            "an atomic write must fit in one log file of {} bytes (mappedFileSizeCommitLog)",
            self.limits.log_file_size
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
        let mut gathered = std::mem::take(&mut self.gathered);
        let written = self.target.run(&Put::Atomic(std::mem::take(&mut gathered.lines)));
        let stored = written.map_err(|error| {
            // A store that has failed, and a broker that has not answered, may have the write all the same.
            let is_uncertain = self.target.is_broker() || matches!(error.downcast_ref(), Some(Error::Failed { .. }));
            let context = if is_uncertain {
                format!("lines {} to {}", gathered.first_line_number, gathered.last_line_number)
            } else {
                gathered.describe_refusal()
            };
            with_remedy(error).context(context)
        })?;
        self.add_pending(stored);
        Ok(())
    }

    fn add_pending(&mut self, stored: Stored) {
        self.needs_flush |= stored.needs_flush;
        self.pending.extend(stored.receipts);
    }

    /// Flushes the store if a pending put needs that, counts the puts, and in JSON prints their receipts.
    fn acknowledge_pending(&mut self, out: &mut Output) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if std::mem::take(&mut self.needs_flush) {
            self.target.run(&Flush {})?;
        }
        let duplicates = pending.iter().filter(|receipt| receipt.duplicate).count();
        self.counts.duplicates += duplicates as u64;
        self.counts.stored += (pending.len() - duplicates) as u64;
        if !out.is_json {
            return Ok(());
        }
        let printed = pending.iter().try_for_each(|receipt| out.json(receipt));
        match printed.and_then(|()| out.flush()) {
            // The reader of the receipts has gone, but the rest of the input must still be stored.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => Ok(result?),
        }
    }
}

/// Adds to the error of a put what the user can do about it.
fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::DiskFull { .. }) => anyhow!("{error}. This command deletes nothing; `mqstore clean --apply` does"),
        Some(Error::TooManyDedupIds { .. }) => anyhow!("{error}. Try again later, or raise that limit with --set"),
        _ => error,
    }
}
