//! The snapshot of a store's metrics.

use std::time::Duration;

use super::DiskUse;
use crate::disk;
use crate::error::Result;
use crate::metrics::{FailedPuts, Histogram, Timed};
use crate::recovery::RecoveryReport;
use crate::recovery::StoreState;

/// How a store is doing. Counts run from its open.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// The log files that are mapped, for writing or by readers.
    pub mapped_files: u64,
    /// The address space that they take. A file that is being written is mapped twice.
    pub mapped_bytes: u64,
    /// How much of that is in memory. Like the two before it and the next, it is 0 on systems other than Linux.
    pub resident_bytes: u64,
    /// How much is pinned there.
    pub locked_bytes: u64,
    /// The page faults of the whole process that had to wait for a disk.
    pub major_faults: u64,
    /// The log offset of the oldest byte kept.
    pub log_start: u64,
    /// The end of the log.
    pub written: u64,
    /// The log is in the page cache up to here.
    pub committed: u64,
    /// It is on disk up to here.
    pub flushed: u64,
    /// Queues and index cover it up to here.
    pub dispatched: u64,
    /// What has been put, and is not yet in its queue.
    pub dispatch_lag: Lag,
    /// What has been put, and is not yet on disk.
    pub flush_lag: Lag,
    /// The messages that were put.
    pub puts: u64,
    /// The bytes of their records.
    pub put_bytes: u64,
    /// The puts that failed.
    pub failed_puts: FailedPuts,
    /// Nanoseconds for each call that puts. Outside sync mode it is sampled, and counts are in steps of 61.
    pub put_latency: Histogram,
    /// Nanoseconds for each read of a queue, without any wait for messages. It is sampled too.
    pub get_latency: Histogram,
    /// Nanoseconds for each sync of the log; in sync mode, with the write before it.
    pub sync_latency: Histogram,
    /// Nanoseconds for each commit from the pool to the page cache, outside sync mode.
    pub commit_latency: Histogram,
    /// The records in each commit or sync group.
    pub group_records: Histogram,
    /// The bytes in each.
    pub group_bytes: Histogram,
    /// The bytes that wait in the transient pool.
    pub pool_used_bytes: u64,
    /// Its size; 0 where puts go straight into the mapping.
    pub pool_size: u64,
    /// The bytes of queue and index entries that wait in memory for the disk.
    pub backlog_bytes: u64,
    /// The room that the store takes, and has left.
    pub disk: DiskUse,
    /// The log files that retention has deleted.
    pub deleted_log_files: u64,
    /// What the open found and did.
    pub recovery: RecoveryReport,
}

/// How far a stage is behind the end of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// In bytes of log.
    pub bytes: u64,
    /// The age of the oldest record that waits for it, to within 10 ms.
    pub time: Duration,
}

pub(crate) fn of(state: &StoreState, recovery: &RecoveryReport) -> Result<Metrics> {
    let (marks, meters) = (state.log().positions(), state.log().meters());
    let dirs: Vec<_> = state
        .layout()
        .log_dirs()
        .iter()
        .chain([&state.layout().staging_dir()])
        .map(|dir| state.config().disk.resolve(dir))
        .collect();
    let (mappings, disk) = (disk::mappings_in(&dirs), DiskUse::of(state)?);

    // Read from the last stage back, so that no mark appears ahead of the one before it.
    let (dispatched, flushed) = (marks.dispatched().get(), marks.flushed().get());
    let (committed, now) = (marks.committed().get().max(flushed), state.config().disk.now_ms());
    let writer = state.log().lock_writer();
    let (written, tally) = (writer.position(), writer.tally());
    let lag = |mark: u64| {
        let since = tally.time_at(mark).filter(|_| mark < written).unwrap_or(now);
        Lag {
            bytes: written.saturating_sub(mark),
            time: Duration::from_millis(now.saturating_sub(since).max(0) as u64),
        }
    };
    let (dispatch_lag, flush_lag, puts, put_bytes) = (lag(dispatched), lag(flushed), tally.messages(), tally.bytes());
    drop(writer);
    let pool_size = if state.log().policy().uses_pool() {
        state.config().pool_size
    } else {
        0
    };
    Ok(Metrics {
        mapped_files: mappings.files,
        mapped_bytes: mappings.bytes,
        resident_bytes: mappings.resident,
        locked_bytes: mappings.locked,
        major_faults: disk::major_faults(),
        log_start: state.log().files().start(),
        written,
        committed,
        flushed,
        dispatched,
        dispatch_lag,
        flush_lag,
        puts,
        put_bytes,
        failed_puts: meters.failed_puts(),
        put_latency: meters.latency(Timed::Put),
        get_latency: meters.latency(Timed::Get),
        sync_latency: meters.latency(Timed::Sync),
        commit_latency: meters.latency(Timed::Commit),
        group_records: meters.group_records(),
        group_bytes: meters.group_bytes(),
        pool_used_bytes: written.saturating_sub(committed).min(pool_size),
        pool_size,
        backlog_bytes: state.backlog().bytes(),
        disk,
        deleted_log_files: meters.deleted_files(),
        recovery: recovery.clone(),
    })
}
