//! Finding the messages that `mqstore query` asks for: by offset id, through the key index, or by scanning the log.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Result;
use mqstore::{Error, MessageId, OwnedRecord, QueryOptions, Record, Store, Transaction};

use super::Args;
use crate::progress;

/// A scan updates its progress bar after this many bytes of log.
const PROGRESS_STRIDE: u64 = 4 << 20;

#[derive(Default)]
pub struct SearchResult {
    /// The log offsets of the newest hits, in ascending order.
    pub log_offsets: VecDeque<u64>,
    /// The hits that only a compacted topic still has, by log offset.
    pub compacted: BTreeMap<u64, OwnedRecord>,
    /// Whether older hits were left out because of `--max`.
    pub has_more: bool,
    /// Whether something could not be read that may have been a hit.
    pub has_damage: bool,
}

impl SearchResult {
    /// Adds a hit that is newer than all the others, and drops the oldest if that makes more than `max_hits`.
    fn push(&mut self, log_offset: u64, max_hits: u32) {
        self.log_offsets.push_back(log_offset);
        if self.log_offsets.len() > max_hits as usize {
            self.log_offsets.pop_front();
            self.has_more = true;
        }
    }
}

pub fn search(store: &Store, args: &Args) -> Result<SearchResult> {
    if let Some(text) = &args.contains {
        return scan_for_text(store, text, args);
    }
    // An offset id and a `UNIQ_KEY` are both 32 hexadecimal digits, so only a lookup can tell them apart.
    if let Some(id) = &args.id
        && let Ok(id) = id.trim().parse::<MessageId>()
        && let Some(found) = store.get_by_id(&id)?
        && args.includes_topic(found.record().topic())
    {
        return Ok(SearchResult {
            log_offsets: [id.log_offset].into(),
            ..SearchResult::default()
        });
    }
    let key = args.key.as_deref().or(args.id.as_deref()).unwrap_or_default().trim();
    match query_index(store, key, args) {
        Err(error @ Error::InvalidSetting { .. }) => {
            log::warn!("reading the whole log, since the index cannot be used: {error}");
            scan_log(store, args, |record| Ok(is_indexed_under(record, key)))
        }
        result => Ok(result?),
    }
}

/// Whether the key index would find `record` under `key`.
fn is_indexed_under(record: &Record<'_>, key: &str) -> bool {
    if record.transaction() == Transaction::Rollback {
        return false;
    }
    record.keys().any(|record_key| record_key == key) || record.property("UNIQ_KEY") == Some(key)
}

fn query_index(store: &Store, key: &str, args: &Args) -> mqstore::Result<SearchResult> {
    let topics = topics_to_query(store, args)?;
    let options = QueryOptions::default()
        .max_count(args.max as usize)
        .begin(args.begin.unwrap_or(i64::MIN))
        .end(args.end.unwrap_or(i64::MAX));
    let mut result = SearchResult::default();
    let mut log_offsets = BTreeSet::new();
    for topic in topics {
        let hits = store.query(&topic, key, &options)?;
        log_offsets.extend(hits.iter().map(|record| record.log_offset()));
        let log_start = store.status().log_start;
        for record in hits.iter().filter(|record| record.log_offset() < log_start) {
            result.compacted.insert(record.log_offset(), record.into());
        }
        result.has_more |= hits.has_more();
        result.has_damage |= !hits.damage().is_empty();
    }
    for log_offset in log_offsets {
        result.push(log_offset, args.max);
    }
    Ok(result)
}

/// The index is looked up by topic and key, so without `--topic` every topic is queried.
fn topics_to_query(store: &Store, args: &Args) -> mqstore::Result<BTreeSet<String>> {
    if let Some(topic) = &args.topic {
        return Ok(BTreeSet::from([topic.clone()]));
    }
    // The queues alone would miss a topic that has only prepared messages: it has settings, but no queue.
    let mut topics = BTreeSet::new();
    topics.extend(store.topics().unwrap_or_default().into_iter().map(|topic| topic.name));
    topics.extend(store.queues()?.into_iter().map(|queue| queue.topic));
    Ok(topics)
}

/// Scans the log for `text` in the values of properties and in decompressed bodies.
fn scan_for_text(store: &Store, text: &str, args: &Args) -> Result<SearchResult> {
    let finder = memchr::memmem::Finder::new(text);
    scan_log(store, args, |record| {
        if record
            .properties()
            .any(|(name, value)| value.contains(text) && name != "__CRC32#")
        {
            return Ok(true);
        }
        match record.decompressed_body(args.decompress.max_decompressed) {
            Ok(body) => Ok(finder.find(&body).is_some()),
            // The producer set the compression flag wrongly, so only the stored bytes can be searched.
            Err(Error::Codec { .. }) => Ok(finder.find(record.body()).is_some()),
            Err(error) => Err(error),
        }
    })
}

/// The compressed bodies that a scan could not search.
struct Unsearched {
    count: u64,
    first_log_offset: u64,
    first_error: Error,
}

/// Scans the whole log, including a torn tail, and applies `is_hit` to the records in the selected topic and time
/// range. Whatever cannot be read is skipped with a warning.
fn scan_log(store: &Store, args: &Args, is_hit: impl Fn(&Record<'_>) -> mqstore::Result<bool>) -> Result<SearchResult> {
    let status = store.status();
    let time_range = args.begin.unwrap_or(i64::MIN)..=args.end.unwrap_or(i64::MAX);
    let end = store
        .recovery()
        .torn_tail
        .as_ref()
        .map_or(status.written, |torn_tail| torn_tail.log_range.end);
    let mut scan = store.scan(status.log_start);
    let mut result = SearchResult::default();
    let mut unsearched: Option<Unsearched> = None;

    let bar = progress::bytes_bar();
    bar.set_message("searching");
    bar.set_length(status.written - status.log_start);
    let mut bar_log_offset = 0;

    while scan.log_offset() < end {
        if scan.log_offset() >= bar_log_offset + PROGRESS_STRIDE {
            bar_log_offset = scan.log_offset();
            bar.set_position(bar_log_offset - status.log_start);
        }
        let record = match scan.next_record() {
            Ok(Some(record)) => record,
            Ok(None) => {
                // Before `end`, a scan stops only at a torn record, and whole records may follow that one.
                let torn_at = scan.log_offset();
                if torn_at >= end {
                    break;
                }
                let found_good_record = scan.skip_to_good_record()?;
                if !found_good_record {
                    break;
                }
                bar.suspend(|| {
                    log::warn!("stepping over what cannot be read at log offset {torn_at}, in the torn tail")
                });
                result.has_damage = true;
                continue;
            }
            Err(Error::Damaged { damage, .. }) => {
                bar.suspend(|| log::warn!("stepping over what cannot be read: {damage}"));
                result.has_damage = true;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        if !time_range.contains(&record.store_timestamp()) || !args.includes_topic(record.topic()) {
            continue;
        }
        match is_hit(&record) {
            Ok(true) => result.push(record.log_offset(), args.max),
            Ok(false) => {}
            Err(error) => match &mut unsearched {
                Some(unsearched) => unsearched.count += 1,
                None => {
                    unsearched = Some(Unsearched {
                        count: 1,
                        first_log_offset: record.log_offset(),
                        first_error: error,
                    });
                }
            },
        }
    }
    if let Some(Unsearched {
        count,
        first_log_offset,
        first_error,
    }) = unsearched
    {
        result.has_damage = true;
        log::warn!(
            "{count} compressed bodies were not searched, the first at log offset {first_log_offset}: {first_error}"
        );
    }
    Ok(result)
}
