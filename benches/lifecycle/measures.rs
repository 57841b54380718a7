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
    let kib = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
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

/// Calls `put` at a fixed rate, and gives the nanoseconds from when each call was due to its end.
pub fn paced(rate: u64, period: Duration, mut put: impl FnMut()) -> Histogram<u64> {
    let (started, mut latencies) = (Instant::now(), Histogram::new(3).unwrap());
    for number in 0..rate * period.as_secs() {
        let due = started + Duration::from_nanos(number * 1_000_000_000 / rate);
        while Instant::now() < due {
            std::hint::spin_loop();
        }
        put();
        latencies.record(due.elapsed().as_nanos() as u64).unwrap();
    }
    latencies
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints a ratio beside its target, and returns whether that is met.
pub fn at_most(what: &str, figure: f64, baseline: f64, most: f64) -> bool {
    let is_met = figure <= baseline * most;
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("{what}: {figure:.2} against {baseline:.2}, {:.2}×; at most {most}× is {verdict}", figure / baseline);
    is_met
}
