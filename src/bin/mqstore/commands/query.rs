//! `mqstore query`

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ArgGroup;
use mqstore::{Error, MessageId, QueryOptions, Record, Store, Transaction};
use serde::Serialize;

use crate::output::Output;
use crate::settings::Settings;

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

#[derive(Default)]
struct Found {
    /// The log offsets of the newest hits, in order.
    offsets: VecDeque<u64>,
    has_more: bool,
    /// Something could not be read, and may have been a hit.
    has_damage: bool,
}

impl Found {
    fn push(&mut self, log_offset: u64, most: u32) {
        self.offsets.push_back(log_offset);
        self.has_more |= self.offsets.len() > most as usize && self.offsets.pop_front().is_some();
    }
}

/// What has become of a hit: among the groups that have an offset in its queue, or in a crash.
#[derive(Default, Serialize)]
struct Fate<'a> {
    consumed_by: Vec<&'a str>,
    not_consumed_by: Vec<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    in_torn_tail: bool,
}

pub fn run(args: &Args, settings: &Settings, out: &mut Output) -> Result<ExitCode> {
    let store = settings.open_read_only(&args.dir)?;
    args.decompress.apply(out);
    let found = find(&store, args)?;
    // Text that was searched for is shown as it was found.
    if args.contains.is_some() && !out.is_json {
        out.decompress_up_to = Some(args.decompress.max_decompressed);
    }
    let offsets = store.consumer_offsets().unwrap_or_default();
    let mut topic_width = 0;
    // Unlike a get, a scan reads a torn tail too. It would warn of each hit that has expired.
    let kept = || found.offsets.iter().copied().filter(|&log_offset| log_offset >= store.status().log_start);
    for log_offset in kept() {
        topic_width = topic_width.max(store.scan(log_offset).next_record()?.map_or(0, |record| record.topic().len()));
    }
    let mut expired = found.offsets.len();
    for log_offset in kept() {
        let mut scan = store.scan(log_offset);
        // A scan passes over a hit that has only just expired.
        let Some(record) = scan.next_record()?.filter(|record| record.log_offset() == log_offset) else { continue };
        expired -= 1;
        let mut fate = Fate { in_torn_tail: log_offset >= store.recovery().log_end, ..Fate::default() };
        let is_queued = matches!(record.transaction(), Transaction::None | Transaction::Commit);
        for at in
            offsets.iter().filter(|at| is_queued && (&*at.topic, at.queue_id) == (record.topic(), record.queue_id()))
        {
            let groups =
                if at.offset > record.queue_offset() { &mut fate.consumed_by } else { &mut fate.not_consumed_by };
            groups.push(&at.group);
        }
        out.message_with(&record, topic_width, &fate)?;
        if let Some(remarks) = remarks(&record, &fate).filter(|_| !out.is_json) {
            out.line(format!("  ↳ {remarks}"))?;
        }
    }
    if expired > 0 {
        log::warn!("{expired} of the messages found have expired since");
    }
    if let Some(topic) =
        args.topic.as_ref().filter(|topic| found.offsets.is_empty() && matches!(store.topic(topic), Ok(None)))
    {
        log::warn!("the store has no topic {topic:?}; `mqstore inspect` lists the topics");
    }
    if found.offsets.is_empty() {
        let advice = if args.contains.is_none() { "; --contains reads the whole log, and needs no index" } else { "" };
        log::warn!("no message was found{advice}");
    } else if found.has_more {
        log::warn!("more messages match; these are the newest {}. Raise --max, or narrow the time", args.max);
    }
    Ok(super::failure_if(found.has_damage || out.has_failed || !store.recovery().damage.is_empty()))
}

fn remarks(record: &Record<'_>, fate: &Fate<'_>) -> Option<String> {
    let groups = |words: &str, groups: &[&str]| (!groups.is_empty()).then(|| format!("{words} {}", groups.join(", ")));
    let other_topic = |words: &str, name| {
        record.property(name).filter(|topic| *topic != record.topic()).map(|topic| format!("{words} {topic}"))
    };
    let remarks = [
        fate.in_torn_tail.then(|| "in the torn tail, which recovery saves and cuts".to_owned()),
        other_topic("first sent to", "RETRY_TOPIC"),
        other_topic("held for", "REAL_TOPIC"),
        groups("consumed by", &fate.consumed_by),
        groups("not yet consumed by", &fate.not_consumed_by),
    ];
    remarks.into_iter().flatten().reduce(|all, remark| format!("{all}; {remark}"))
}

fn find(store: &Store, args: &Args) -> Result<Found> {
    if let Some(text) = &args.contains {
        let finder = memchr::memmem::Finder::new(text);
        return scan(store, args, |record| {
            let in_properties = record.properties().any(|(name, value)| value.contains(text) && name != "__CRC32#");
            Ok(in_properties
                || match record.decompressed_body(args.decompress.max_decompressed) {
                    Ok(body) => finder.find(&body).is_some(),
                    // Its producer set the flag wrongly, so these bytes are all there is.
                    Err(Error::Codec { .. }) => finder.find(record.body()).is_some(),
                    Err(error) => return Err(error),
                })
        });
    }
    // Both kinds of id are 32 hexadecimal digits, so only a look can tell them apart.
    if let Some(id) = args.id.as_ref().and_then(|id| id.trim().parse::<MessageId>().ok())
        && let Some(found) = store.get_by_id(&id)?
        && args.topic.as_ref().is_none_or(|topic| topic == found.record().topic())
    {
        return Ok(Found { offsets: [id.log_offset].into(), ..Found::default() });
    }
    let key = args.key.as_deref().or(args.id.as_deref()).unwrap_or_default().trim();
    match by_key(store, key, args) {
        Err(error @ Error::InvalidSetting { .. }) => {
            log::warn!("reading the whole log, since the index cannot be used: {error}");
            let has_key =
                |record: &Record<'_>| record.keys().chain(record.property("UNIQ_KEY")).any(|other| other == key);
            scan(store, args, |record| Ok(record.transaction() != Transaction::Rollback && has_key(record)))
        }
        found => Ok(found?),
    }
}

fn by_key(store: &Store, key: &str, args: &Args) -> mqstore::Result<Found> {
    let mut topics: BTreeSet<String> = args.topic.iter().cloned().collect();
    if topics.is_empty() {
        // The index needs the topic. One that has only prepared messages has settings, but no queue.
        topics.extend(store.topics().unwrap_or_default().into_iter().map(|topic| topic.name));
        topics.extend(store.queues()?.into_iter().map(|queue| queue.topic));
    }
    let options = QueryOptions::default()
        .max_count(args.max as usize)
        .begin(args.begin.unwrap_or(i64::MIN))
        .end(args.end.unwrap_or(i64::MAX));
    let (mut found, mut offsets) = (Found::default(), BTreeSet::new());
    for topic in topics {
        let hits = store.query(&topic, key, &options)?;
        offsets.extend(hits.iter().map(|record| record.log_offset()));
        found.has_more |= hits.has_more();
        found.has_damage |= !hits.damage().is_empty();
    }
    offsets.into_iter().for_each(|log_offset| found.push(log_offset, args.max));
    Ok(found)
}

fn scan(store: &Store, args: &Args, is_hit: impl Fn(&Record<'_>) -> mqstore::Result<bool>) -> Result<Found> {
    let (status, times) = (store.status(), args.begin.unwrap_or(i64::MIN)..=args.end.unwrap_or(i64::MAX));
    let (mut scan, mut found, bar) = (store.scan(status.log_start), Found::default(), crate::progress::bytes_bar());
    bar.set_message("searching");
    bar.set_length(status.written - status.log_start);
    let (mut unsearched, mut shown_at) = (None, 0);
    let end = store.recovery().torn_tail.as_ref().map_or(status.written, |cut| cut.log_range.end);
    while scan.log_offset() < end {
        if scan.log_offset() >= shown_at + (4 << 20) {
            shown_at = scan.log_offset();
            bar.set_position(shown_at - status.log_start);
        }
        let record = match scan.next_record() {
            Err(Error::Damaged { damage, .. }) => {
                bar.suspend(|| log::warn!("stepping over what cannot be read: {damage}"));
                found.has_damage = true;
                continue;
            }
            next => next?,
        };
        let Some(record) = record else {
            let torn_at = scan.log_offset();
            if torn_at >= end || !scan.skip_to_good_record()? {
                break;
            }
            bar.suspend(|| log::warn!("stepping over what cannot be read at log offset {torn_at}, in the torn tail"));
            found.has_damage = true;
            continue;
        };
        if times.contains(&record.store_timestamp()) && args.topic.as_ref().is_none_or(|topic| topic == record.topic())
        {
            match is_hit(&record) {
                Ok(true) => found.push(record.log_offset(), args.max),
                Ok(false) => {}
                Err(error) => unsearched.get_or_insert((0, record.log_offset(), error)).0 += 1,
            }
        }
    }
    if let Some((count, log_offset, error)) = unsearched {
        found.has_damage = true;
        log::warn!("{count} compressed bodies were not searched, the first at log offset {log_offset}: {error}");
    }
    Ok(found)
}
