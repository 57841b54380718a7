//! What a running store counts and times, and the events that it logs.

mod histogram;
mod notices;
mod tally;

use std::cell::Cell;
use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use histogram::Histogram;
use histogram::Recorder;
pub(crate) use notices::Event;
use notices::Notices;
pub(crate) use tally::Tally;

use crate::config::Config;
use crate::error::Error;

/// Reading the clock twice costs a tenth of a put that waits for nothing. A prime does not fall into step with a caller's cycle of queues.
const TIMED_ONE_IN: u32 = 61;

/// The calls that failed, by cause. A batch counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedPuts {
    /// The message broke a rule or a size limit.
    pub invalid: u64,
    /// The disk was full, or at a limit.
    pub disk_full: u64,
    /// Too many put futures were waiting, too few replicas were in sync, or the store was no master.
    pub busy: u64,
    /// The store had failed, or was closed.
    pub store_failed: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Timed {
    Put,
    Get,
    Commit,
    Sync,
}

/// A running measurement, and the number of calls that it stands for.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch(Instant, u32);

pub(crate) struct Meters {
    is_on: bool,
    slow_after: Duration,
    notices: Notices,
    /// By [`Timed`], in nanoseconds.
    latencies: [Recorder; 4],
    group_records: Recorder,
    group_bytes: Recorder,
    /// In the order of [`FailedPuts`].
    failed_puts: [AtomicU64; 4],
    deleted_files: AtomicU64,
}

impl Meters {
    pub fn new(config: &Config) -> Self {
        Self {
            is_on: config.metrics,
            slow_after: config.slow_threshold,
            notices: Notices::new(),
            latencies: Default::default(),
            group_records: Recorder::default(),
            group_bytes: Recorder::default(),
            failed_puts: Default::default(),
            deleted_files: 0.into(),
        }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Logs an event, unless too many of its kind have been logged lately.
    pub fn log_event(&self, event: Event, message: fmt::Arguments<'_>) {
        self.notices.log(event, message);
    }

    /// Counts and logs a log file that retention has deleted.
    pub fn count_deleted_file(&self, path: &Path) {
        self.deleted_files.fetch_add(1, Relaxed);
        self.log_event(
            Event::Deletion,
            format_args!("retention has deleted {}", path.display()),
        );
    }

    pub fn deleted_files(&self) -> u64 {
        self.deleted_files.load(Relaxed)
    }

    /// How many records each commit took along.
    pub fn group_records(&self) -> Histogram {
        self.group_records.snapshot()
    }

    /// How many bytes each commit took along.
    pub fn group_bytes(&self) -> Histogram {
        self.group_bytes.snapshot()
    }

    /// For a call that takes long anyway.
    #[inline]
    pub fn watch(&self) -> Option<Stopwatch> {
        self.is_on.then(|| Stopwatch(Instant::now(), 1))
    }

    /// For a quick call: times one in some dozens on each thread, which then stands for them all.
    #[inline]
    pub fn sample(&self, timed: Timed) -> Option<Stopwatch> {
        thread_local! {
            static UNTIMED: [Cell<u32>; 2] = const { [const { Cell::new(u32::MAX) }; 2] };
        }
        let is_due = |untimed: &[Cell<u32>; 2]| {
            let untimed = &untimed[usize::from(matches!(timed, Timed::Get))];
            let before = untimed.get();
            untimed.set(if before >= TIMED_ONE_IN - 1 { 0 } else { before + 1 });
            // A thread's first call stands only for itself.
            (before >= TIMED_ONE_IN - 1).then_some(if before == u32::MAX { 1 } else { TIMED_ONE_IN })
        };
        if self.is_on {
            UNTIMED.with(is_due).map(|weight| Stopwatch(Instant::now(), weight))
        } else {
            None
        }
    }

    #[inline]
    pub fn stop(&self, watch: Option<Stopwatch>, timed: Timed) {
        if let Some(Stopwatch(started, weight)) = watch {
            self.record(started.elapsed(), weight, timed);
        }
    }

    #[inline(never)]
    fn record(&self, took: Duration, weight: u32, timed: Timed) {
        self.latencies[timed as usize].record(took.as_nanos().try_into().unwrap_or(u64::MAX), weight.into());
        self.log_if_slow(took, timed, "");
    }

    pub fn count_group(&self, records: u64, bytes: u64, took: Duration, timed: Timed) {
        if self.is_on {
            self.group_records.record(records, 1);
            self.group_bytes.record(bytes, 1);
            self.record(took, 1, timed);
        }
    }

    pub fn log_if_slow(&self, took: Duration, timed: Timed, cause: &str) {
        let (event, what) = match timed {
            _ if took < self.slow_after => return,
            Timed::Put => (Event::SlowPut, "a put"),
            Timed::Commit => (Event::SlowCommit, "a commit to the page cache"),
            Timed::Sync => (Event::SlowSync, "a sync of the log"),
            Timed::Get => return,
        };
        self.notices.log(event, format_args!("{what} took {took:.0?}{cause}"));
    }

    #[cold]
    pub fn count_failed_put(&self, error: &Error) {
        let (cause, event) = match error {
            Error::InvalidMessage { .. } | Error::TooLarge { .. } | Error::Codec { .. } => (0, Event::InvalidPut),
            Error::DiskFull { .. } => (1, Event::RefusedPut),
            Error::Busy { .. } | Error::NotMaster | Error::TooFewInSync { .. } => (2, Event::RefusedPut),
            _ => (3, Event::RefusedPut),
        };
        self.failed_puts[cause].fetch_add(1, Relaxed);
        self.notices.log(event, format_args!("a put was refused: {error}"));
    }

    pub fn latency(&self, timed: Timed) -> Histogram {
        self.latencies[timed as usize].snapshot()
    }

    pub fn failed_puts(&self) -> FailedPuts {
        let [invalid, disk_full, busy, store_failed] = self.failed_puts.each_ref().map(|count| count.load(Relaxed));
        FailedPuts {
            invalid,
            disk_full,
            busy,
            store_failed,
        }
    }
}
