//! An overview of what is in a store and how fast it grows, from a bounded number of reads.

use std::ops::Range;
use std::time::Duration;

use super::disk_use::DiskUse;
use super::topic_use::{TopicUse, measure_topics};
use crate::checkpoint;
use crate::commit_log::LogFiles;
use crate::error::Result;
use crate::recovery::{RecoveryReport, Shutdown, StoreState};

/// The log's growth is measured over its most recent period of this length.
const GROWTH_PERIOD_MS: i64 = 3_600_000;
/// A log that covers less time than this gives no growth rate.
const MIN_GROWTH_PERIOD_MS: i64 = 1000;
/// The most that queues and index are assumed to grow for each byte of log. In a small store, their fixed costs would
/// otherwise pass for growth.
const MAX_DERIVED_BYTES_PER_LOG_BYTE: f64 = 0.5;

/// What [`Store::overview`](crate::Store::overview) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Overview {
    /// The store time of the log's first record, in Unix milliseconds.
    pub oldest_timestamp: Option<i64>,
    /// The store time of the log's last record, in Unix milliseconds.
    pub newest_timestamp: Option<i64>,
    /// The disk space that the store takes, and has left.
    pub disk: DiskUse,
    /// The bytes that the log has grown by each second in the last hour, or for a stopped store in the hour before its
    /// last record. `None` if the log was written for less than a second.
    pub growth_bytes_per_s: Option<f64>,
    /// How long the disk lasts at that growth rate, counting queues and index too.
    /// `None` if retention stops the growth first, or if nothing grows.
    pub full_in: Option<Duration>,
    /// The retention period that `full_in` assumes.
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
    /// mqstore's checkpoint, which has log offsets.
    #[non_exhaustive]
    Offsets {
        /// The log is on disk up to here.
        log: u64,
        /// The queues on disk cover the log up to here.
        queues: u64,
        /// The index on disk, if there is one, covers the log up to here.
        index: Option<u64>,
    },
    /// RocketMQ's checkpoint, which has store times. A time that the checkpoint lacks is 0.
    #[non_exhaustive]
    Times {
        /// The time for the log.
        log: i64,
        /// The time for the queues.
        queues: i64,
        /// The time for the last full index file.
        index: i64,
    },
}

/// Puts together the overview of the log that is visible to readers.
pub(crate) fn collect_overview(state: &StoreState, report: &RecoveryReport) -> Result<Overview> {
    let files = state.log().files();
    let log_range = files.start()..state.log().positions().visible().get();
    let oldest_timestamp = files.first_store_time(log_range.clone())?;
    let newest_timestamp = files.last_store_time(log_range.clone())?;

    let mut growth_bytes_per_s = None;
    if let (Some(oldest), Some(newest)) = (oldest_timestamp, newest_timestamp) {
        let has_writer = report.shutdown == Shutdown::Running || !files.is_read_only();
        let until = if has_writer {
            files.disk().now_ms().max(newest)
        } else {
            newest
        };
        let since = oldest.max(until.saturating_sub(GROWTH_PERIOD_MS));
        growth_bytes_per_s = growth_rate(files, &log_range, since..until)?;
    }
    let disk = DiskUse::measure(files, state.queues(), state.index().get(), state.compacted())?;
    let log_len = log_range.end.saturating_sub(log_range.start);
    let full_in = growth_bytes_per_s.and_then(|growth| time_until_full(state, &disk, log_len, growth));
    Ok(Overview {
        oldest_timestamp,
        newest_timestamp,
        disk,
        growth_bytes_per_s,
        full_in,
        retention: state.holds().retention(),
        durable: read_durable(files, report)?,
        topics: measure_topics(state.queue_view())?,
    })
}

/// The bytes per second by which the log has grown in `period`, a range of store times that includes its last record.
fn growth_rate(files: &LogFiles, log_range: &Range<u64>, period: Range<i64>) -> Result<Option<f64>> {
    let first_offset_in_period = files.first_stored_since(period.start, log_range.clone())?;
    let bytes = log_range.end.saturating_sub(first_offset_in_period);
    let period_ms = period.end.saturating_sub(period.start);
    if period_ms < MIN_GROWTH_PERIOD_MS {
        return Ok(None);
    }
    Ok(Some(bytes as f64 * 1000.0 / period_ms as f64))
}

/// How long a log of `log_len` bytes can grow before it fills the disk or reaches `max_log_size`.
/// Returns `None` if the log does not grow, or if retention keeps it small enough.
fn time_until_full(state: &StoreState, disk: &DiskUse, log_len: u64, growth_bytes_per_s: f64) -> Option<Duration> {
    let config = state.config();
    let log_len = log_len as f64;

    // The log can grow into its share of the free space, and into the space that its files have already reserved.
    let derived_bytes = (disk.queues + disk.index) as f64;
    let disk_bytes_per_log_byte = 1.0 + (derived_bytes / log_len).min(MAX_DERIVED_BYTES_PER_LOG_BYTE);
    let usable_free = disk.filesystem_free.saturating_sub(config.disk_min_free.unwrap_or(0)) as f64;
    let reserved = (disk.log as f64 - log_len).max(0.0);
    let room_on_disk = usable_free / disk_bytes_per_log_byte + reserved;
    let room_under_limit = config.max_log_size.map_or(f64::MAX, |max| max as f64 - log_len);
    let room = room_on_disk.min(room_under_limit);

    // Retention stops the growth once the log has the length that the retention period or size allows.
    let retained_by_age = state
        .holds()
        .retention()
        .map_or(f64::MAX, |period| period.as_secs_f64() * growth_bytes_per_s);
    let retained_by_size = config.retention_size.map_or(f64::MAX, |max| max as f64);
    let steady_len = retained_by_age.min(retained_by_size);

    if steady_len > log_len + room {
        Duration::try_from_secs_f64(room.max(0.0) / growth_bytes_per_s).ok()
    } else {
        None
    }
}

/// Reads the checkpoint of the store's last writer, which is either mqstore or RocketMQ.
fn read_durable(files: &LogFiles, report: &RecoveryReport) -> Result<Durable> {
    // A writable open that adopts a store writes a new checkpoint. A read-only open leaves any stale one in place.
    let is_stale = report.adopted && files.is_read_only();
    match checkpoint::read(files.disk(), files.layout())? {
        Some(checkpoint) if !is_stale => Ok(Durable::Offsets {
            log: checkpoint.log_mark,
            queues: checkpoint.queue_mark,
            index: checkpoint.index_enabled.then_some(checkpoint.index.mark),
        }),
        _ => {
            let times = checkpoint::read_java(files.disk(), files.layout())?;
            Ok(Durable::Times {
                log: times.log_time,
                queues: times.queue_time,
                index: times.index_time,
            })
        }
    }
}
