//! Taking figures, and holding them against their targets.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

pub const MIB: u64 = 1 << 20;

pub fn scratch() -> tempfile::TempDir {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sync() };
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A line of `/proc/self/status`, in MiB.
pub fn memory_mib(name: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
        .unwrap();
    kib.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// The bytes of disk that the files under `dir` take, and that the directories do.
pub fn disk_use(dir: &Path) -> (u64, u64) {
    let mut total = (0, dir.metadata().map_or(0, |metadata| metadata.blocks() * 512));
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        // A file may expire under the count, and one that is being written has two names.
        let (files, dirs) = match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => disk_use(&entry.path()),
            Ok(metadata) => (metadata.blocks() * 512 / metadata.nlink().max(1), 0),
            Err(_) => (0, 0),
        };
        total = (total.0 + files, total.1 + dirs);
    }
    total
}

/// The nanoseconds that puts took.
pub struct Latencies {
    calls: Histogram<u64>,
    /// From when each was due, so that a stall counts for every put that it delays.
    from_due: Histogram<u64>,
    /// The same, had the system woken the producer on time.
    from_due_if_woken: Histogram<u64>,
}

impl Latencies {
    pub fn new() -> Self {
        Self {
            calls: Histogram::new(3).unwrap(),
            from_due: Histogram::new(3).unwrap(),
            from_due_if_woken: Histogram::new(3).unwrap(),
        }
    }

    /// Calls `put` at a fixed rate, a millisecond's worth at a time. It sleeps in between, since a
    /// virtual machine whose every core is busy gets paused by its host.
    pub fn pace(&mut self, rate: u64, period: Duration, mut put: impl FnMut()) {
        let started = Instant::now();
        let mut backlog = Duration::ZERO;
        for due in (0..period.as_millis() as u64).map(|ms| started + Duration::from_millis(ms)) {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            backlog = backlog.saturating_sub(Duration::from_millis(1));
            for _ in 0..rate / 1000 {
                let called = Instant::now();
                put();
                let took = called.elapsed();
                backlog += took;
                self.calls.record(took.as_nanos() as u64).unwrap();
                self.from_due_if_woken.record(backlog.as_nanos() as u64).unwrap();
                self.from_due.record(due.elapsed().as_nanos() as u64).unwrap();
            }
        }
    }

    /// In the order of the fields.
    pub fn p99_us(&self) -> [f64; 3] {
        [&self.calls, &self.from_due, &self.from_due_if_woken]
            .map(|latencies| latencies.value_at_quantile(0.99) as f64 / 1e3)
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints a ratio beside its target, and returns whether that is met.
pub fn at_most(what: &str, figure: f64, baseline: f64, most: f64) -> bool {
    let is_met = figure <= baseline * most;
    let verdict = if is_met { "met" } else { "MISSED" };
    println!(
        "{what}: {figure:.2} against {baseline:.2}, {:.2}×; at most {most}× is {verdict}",
        figure / baseline
    );
    is_met
}
