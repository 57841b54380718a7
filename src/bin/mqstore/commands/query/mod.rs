//! `mqstore query`: prints the messages that have a key, an id or a text, and which groups have consumed them.

mod search;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ArgGroup;
use mqstore::{ConsumerOffset, OwnedRecord, Record, Store};
use serde::Serialize;

use crate::output::Output;
use crate::settings::Settings;
use search::SearchResult;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("by").required(true).args(["key", "id", "contains"])))]
pub struct Args {
    /// The store's directory
    dir: PathBuf,
    /// Only this topic [default: every topic, those for retries, dead letters, delays and transactions too]
    #[arg(long)]
    topic: Option<String>,
    /// Find the messages that have this key
    #[arg(long)]
    key: Option<String>,
    /// Find the message with this id: the store's offset id, or the producer's UNIQ_KEY
    #[arg(long)]
    id: Option<String>,
    /// Read the whole log for messages that have this text in their body, compressed or not, or in a property
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    contains: Option<String>,
    /// Not before this store time: Unix milliseconds, RFC 3339, or an age such as 10m
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    begin: Option<i64>,
    /// Not after this store time
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    end: Option<i64>,
    /// Print at most this many, the newest
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..))]
    max: u32,
    #[command(flatten)]
    decompress: super::Decompress,
}

impl Args {
    /// Whether `--topic` allows `topic`.
    fn includes_topic(&self, topic: &str) -> bool {
        self.topic.as_ref().is_none_or(|wanted| wanted == topic)
    }
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let store = settings.open_read_only(&args.dir)?;
    args.decompress.apply(out);
    let result = search::search(&store, args)?;
    // `--contains` searches decompressed bodies, so the table shows them decompressed too.
    if args.contains.is_some() && !out.is_json {
        out.enable_decompression(args.decompress.max_decompressed);
    }
    let printed = print_hits(&store, &result, out)?;
    let expired = result.log_offsets.len() - printed;
    if expired > 0 {
        log::warn!("{expired} of the messages found have expired since");
    }
    if result.log_offsets.is_empty() {
        warn_of_no_hits(&store, args);
    } else if result.has_more {
        log::warn!(
            "more messages match; these are the newest {}. Raise --max, or narrow the time",
            args.max
        );
    }
    let damage_found = result.has_damage || !store.recovery().damage.is_empty();
    Ok(super::failure_if(damage_found || out.decompression_failed()))
}

/// Reads the hit at `log_offset`, unless it has expired since the search.
///
/// A hit in the log is read with a scan, because a scan, unlike a get, reads a torn tail too.
fn read_hit(store: &Store, result: &SearchResult, log_offset: u64) -> Result<Option<OwnedRecord>> {
    if let Some(compacted) = result.compacted.get(&log_offset) {
        return Ok(Some(compacted.record().into()));
    }
    // A scan would log a warning for each expired hit.
    if log_offset < store.status().log_start {
        return Ok(None);
    }
    let mut scan = store.scan(log_offset);
    // The scan skips a hit that has expired just now.
    let record = scan.next_record()?.filter(|record| record.log_offset() == log_offset);
    Ok(record.map(OwnedRecord::from))
}

/// Prints the hits that have not expired since the search, and returns their number.
fn print_hits(store: &Store, result: &SearchResult, out: &mut Output) -> Result<usize> {
    let consumer_offsets = store.consumer_offsets().unwrap_or_default();
    let mut topic_width = 0;
    for &log_offset in &result.log_offsets {
        if let Some(hit) = read_hit(store, result, log_offset)? {
            topic_width = topic_width.max(hit.record().topic().len());
        }
    }

    let mut printed = 0;
    for &log_offset in &result.log_offsets {
        let Some(hit) = read_hit(store, result, log_offset)? else {
            continue;
        };
        let record = hit.record();
        let status = HitStatus::new(store, &record, &consumer_offsets);
        out.message_with_members(&record, topic_width, &status)?;
        if !out.is_json {
            let remarks = remarks(&record, &status);
            if !remarks.is_empty() {
                out.line(format!("  ↳ {}", remarks.join("; ")))?;
            }
        }
        printed += 1;
    }
    Ok(printed)
}

fn warn_of_no_hits(store: &Store, args: &Args) {
    if let Some(topic) = &args.topic
        && matches!(store.topic(topic), Ok(None))
    {
        log::warn!("the store has no topic {topic:?}; `mqstore inspect` lists the topics");
    }
    let advice = if args.contains.is_none() {
        "; --contains reads the whole log, and needs no index"
    } else {
        ""
    };
    log::warn!("no message was found{advice}");
}

/// What has become of a hit. Only groups that have an offset in the hit's queue are listed.
#[derive(Serialize)]
struct HitStatus<'a> {
    consumed_by: Vec<&'a str>,
    not_consumed_by: Vec<&'a str>,
    /// Whether the hit lies in the torn tail of a crashed store, which recovery will truncate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    in_torn_tail: bool,
}

impl<'a> HitStatus<'a> {
    fn new(store: &Store, record: &Record<'_>, consumer_offsets: &'a [ConsumerOffset]) -> Self {
        let in_torn_tail = record.log_offset() >= store.recovery().log_end;
        let mut status = Self {
            consumed_by: Vec::new(),
            not_consumed_by: Vec::new(),
            in_torn_tail,
        };
        if !super::is_queued(record) {
            return status;
        }
        for entry in consumer_offsets {
            if entry.topic != record.topic() || entry.queue_id != record.queue_id() {
                continue;
            }
            if entry.offset > record.queue_offset() {
                status.consumed_by.push(&entry.group);
            } else {
                status.not_consumed_by.push(&entry.group);
            }
        }
        status
    }
}

/// The remarks that are printed under a hit's row in the table.
fn remarks(record: &Record<'_>, status: &HitStatus<'_>) -> Vec<String> {
    let other_topic = |property| record.property(property).filter(|topic| *topic != record.topic());
    let mut remarks = Vec::new();
    if status.in_torn_tail {
        remarks.push("in the torn tail, which recovery saves and cuts".to_owned());
    }
    if let Some(topic) = other_topic("RETRY_TOPIC") {
        remarks.push(format!("first sent to {topic}"));
    }
    if let Some(topic) = other_topic("REAL_TOPIC") {
        remarks.push(format!("held for {topic}"));
    }
    if !status.consumed_by.is_empty() {
        remarks.push(format!("consumed by {}", status.consumed_by.join(", ")));
    }
    if !status.not_consumed_by.is_empty() {
        remarks.push(format!("not yet consumed by {}", status.not_consumed_by.join(", ")));
    }
    remarks
}
