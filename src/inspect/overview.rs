//! What is in a store, from a bounded number of reads.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::DiskUse;
use crate::checkpoint;
use crate::consume_queue::Queue;
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry};
use crate::recovery::StoreState;
use crate::recovery::{RecoveryReport, Shutdown};

/// The log's growth is taken over this much of its newest time.
const GROWTH_PERIOD_MS: i64 = 3_600_000;
const SHORTEST_PERIOD_MS: i64 = 1000;
/// The reads of queue files that all topics share, and the most entries in each.
const SAMPLES: u64 = 2048;
const SAMPLE_LEN: usize = 128;

/// What [`Store::overview`](crate::Store::overview) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Overview {
    /// The store time of the log's first record, in Unix milliseconds.
    pub oldest_timestamp: Option<i64>,
    /// That of its last.
    pub newest_timestamp: Option<i64>,
    /// The room that the store takes, and has left.
    pub disk: DiskUse,
    /// The bytes that the log has grown by each second: in the last hour, or in a stopped store's
    /// last. `None` if it was written for less than a second.
    pub growth_bytes_per_s: Option<f64>,
    /// How long the disk lasts at that rate, with queues and index; `None` if retention comes first, or nothing grows.
    pub full_in: Option<Duration>,
    /// The retention period that this assumes.
    pub retention: Option<Duration>,
    /// What the checkpoint vouches for.
    pub durable: Durable,
    /// The topics that have queues, largest first.
    pub topics: Vec<TopicUse>,
}

/// What the last writer's checkpoint says is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durable {
    /// mqstore's, in log offsets.
    #[non_exhaustive]
    Offsets {
        /// The log.
        log: u64,
        /// The queues.
        queues: u64,
        /// The index, if there is one.
        index: Option<u64>,
    },
    /// RocketMQ's, in store times; 0 where it has none.
    #[non_exhaustive]
    Times {
        /// The log.
        log: i64,
        /// The queues.
        queues: i64,
        /// The last full index file.
        index: i64,
    },
}

/// One topic's share of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicUse {
    /// Its name.
    pub name: String,
    /// The queues that have been put to.
    pub queues: u64,
    /// Its messages, in the log or compacted.
    pub messages: u64,
    /// The bytes of their records.
    pub bytes: u64,
    /// False if that comes from a sample of the messages, or from other topics'.
    pub is_exact: bool,
}

pub(crate) fn of(state: &StoreState, report: &RecoveryReport) -> Result<Overview> {
    let (files, config) = (state.log().files(), state.config());
    let log = files.start()..state.log().positions().visible().get();
    let (oldest, newest) = (files.first_time(log.clone())?, files.last_time(log.clone())?);
    let is_live = report.shutdown == Shutdown::Running || !files.is_read_only();
    let mut growth = None;
    if let (Some(oldest), Some(newest)) = (oldest, newest) {
        let until = if is_live {
            config.disk.now_ms().max(newest)
        } else {
            newest
        };
        let since = oldest.max(until.saturating_sub(GROWTH_PERIOD_MS));
        let bytes = log.end.saturating_sub(files.first_stored_since(since, log.clone())?);
        growth = Some(until.saturating_sub(since))
            .filter(|&ms| ms >= SHORTEST_PERIOD_MS)
            .map(|ms| bytes as f64 * 1000.0 / ms as f64);
    }
    let disk = DiskUse::of(state)?;
    let full_in = growth.and_then(|growth| full_in(state, &disk, &log, growth));
    let durable =
        match checkpoint::read(&config.disk, state.layout())?.filter(|_| !report.adopted || !files.is_read_only()) {
            Some(ours) => Durable::Offsets {
                log: ours.log_mark,
                queues: ours.queue_mark,
                index: ours.index_enabled.then_some(ours.index.mark),
            },
            None => {
                let times = checkpoint::read_java(&config.disk, state.layout())?;
                Durable::Times {
                    log: times.log_time,
                    queues: times.queue_time,
                    index: times.index_time,
                }
            }
        };
    Ok(Overview {
        oldest_timestamp: oldest,
        newest_timestamp: newest,
        disk,
        growth_bytes_per_s: growth,
        full_in,
        retention: config.retention,
        durable,
        topics: topics(state)?,
    })
}

fn full_in(state: &StoreState, disk: &DiskUse, log: &Range<u64>, growth: f64) -> Option<Duration> {
    let (config, len) = (state.config(), (log.end - log.start) as f64);
    // In a small store the fixed costs of queues and index would pass for growth.
    let with_derived = 1.0 + ((disk.queues + disk.index) as f64 / len).min(0.5);
    let free = disk.filesystem_free.saturating_sub(config.disk_min_free.unwrap_or(0)) as f64;
    let room = (free / with_derived + (disk.log as f64 - len).max(0.0))
        .min(config.max_log_size.map_or(f64::MAX, |most| most as f64 - len));
    let by_age = config
        .retention
        .map_or(f64::MAX, |period| period.as_secs_f64() * growth);
    let settles_at = by_age.min(config.retention_size.map_or(f64::MAX, |most| most as f64));
    Duration::try_from_secs_f64(room.max(0.0) / growth)
        .ok()
        .filter(|_| settles_at > len + room)
}

/// A topic's queues, each with the offsets that are read from the log.
type InLog = Vec<(Arc<Queue>, Range<u64>)>;

fn topics(state: &StoreState) -> Result<Vec<TopicUse>> {
    let mut topics: Vec<(TopicUse, InLog)> = Vec::new();
    for name in state.queues().topics() {
        let (mut found, mut in_log) = (
            TopicUse {
                name,
                queues: 0,
                messages: 0,
                bytes: 0,
                is_exact: true,
            },
            InLog::new(),
        );
        for queue in state.queue_view().live_queues_of(&found.name)? {
            let mut extent = state.queue_view().extent(&queue)?;
            if let Some(manifest) = extent.compacted.as_ref().map(|compacted| &compacted.manifest) {
                extent.log.start = manifest.end.clamp(extent.log.start, extent.log.end);
                found.messages += manifest.segments.iter().map(|segment| segment.records).sum::<u64>();
                found.bytes += manifest
                    .segments
                    .iter()
                    .map(|segment| segment.records_len())
                    .sum::<u64>();
            }
            found.queues += 1;
            in_log.push((queue, extent.log));
        }
        in_log.sort_unstable_by_key(|(queue, _)| queue.id());
        topics.extend((found.queues > 0).then_some((found, in_log)));
    }
    let count = |in_log: &InLog| in_log.iter().map(|(_, range)| range.end - range.start).sum::<u64>();
    topics.sort_by_cached_key(|(found, in_log)| (std::cmp::Reverse(count(in_log)), found.name.clone()));
    let (reads_each, mut all_sampled) = ((SAMPLES / topics.len().max(1) as u64).clamp(1, 64), (0, 0));
    for (rank, (found, in_log)) in topics.iter_mut().enumerate() {
        let (count, own) = (
            count(in_log),
            sample(state, in_log, if rank < SAMPLES as usize { reads_each } else { 0 })?,
        );
        all_sampled = (all_sampled.0 + own.0, all_sampled.1 + own.1);
        let (sampled, bytes) = if own.0 > 0 { own } else { all_sampled };
        found.messages += count;
        found.bytes += (u128::from(count) * u128::from(bytes) / u128::from(sampled.max(1))) as u64;
        found.is_exact = own.0 == count;
    }
    let mut topics: Vec<_> = topics.into_iter().map(|(found, _)| found).collect();
    topics.sort_by(|one, other| other.bytes.cmp(&one.bytes).then_with(|| one.name.cmp(&other.name)));
    Ok(topics)
}

/// The number and the bytes of the messages in about `reads` runs, spread evenly over the queues laid end to end.
fn sample(state: &StoreState, in_log: &InLog, reads: u64) -> Result<(u64, u64)> {
    let total: u64 = in_log.iter().map(|(_, range)| range.end - range.start).sum();
    let Some(stride) = total.checked_div(reads) else {
        return Ok((0, 0));
    };
    let reads_all = stride < SAMPLE_LEN as u64 && in_log.len() as u64 <= reads;
    let (mut raw, mut skip, mut sampled) = ([[0; ENTRY_LEN]; SAMPLE_LEN], 0, (0, 0));
    for (queue, range) in in_log {
        let mut from = range.start + skip;
        while from < range.end {
            let count = queue.read(
                state.queues().files(),
                from,
                &mut raw[..SAMPLE_LEN.min((range.end - from) as usize)],
            )?;
            for entry in raw[..count]
                .iter()
                .map(Entry::decode)
                .filter(|entry| entry.is_present() && *entry != Entry::FILLER)
            {
                sampled = (sampled.0 + 1, sampled.1 + u64::from(entry.size));
            }
            from += if reads_all {
                count as u64
            } else {
                stride.max(count as u64)
            };
        }
        skip = from - range.end;
    }
    Ok(sampled)
}
