//! Baselines that measure the disk and the kernel without any store, and helpers that the benchmarks share.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Instant;

/// Runs `work` in a new directory. Then deletes the directory and syncs, so that no write disturbs the next timing.
pub fn in_scratch<T>(work: impl FnOnce(&Path) -> T) -> T {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let result = work(dir.path());
    drop(dir);
    // SAFETY: the call has no preconditions.
    unsafe { libc::sync() };
    result
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn create_preallocated(dir: &Path, len: u64) -> File {
    let file = File::create(dir.join("log")).unwrap();
    // SAFETY: the descriptor is open, and no memory is passed.
    assert_eq!(unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as _) }, 0);
    file.sync_all().unwrap();
    file
}

/// Writes records to a preallocated file, with a `pwrite` and an `fdatasync` for each. Returns records per second.
pub fn write_and_sync_each(dir: &Path, count: u64, record: &[u8]) -> f64 {
    let file = create_preallocated(dir, 1 << 30);
    let started = Instant::now();
    for number in 0..count {
        file.write_all_at(record, number * record.len() as u64).unwrap();
        file.sync_data().unwrap();
    }
    count as f64 / started.elapsed().as_secs_f64()
}

/// Makes large sequential writes, and starts the writeback of each at once. Returns bytes per second.
pub fn sequential_rate(dir: &Path, len: u64) -> f64 {
    let file = create_preallocated(dir, len);
    let chunk = vec![b'x'; 8 << 20];
    let started = Instant::now();
    for position in (0..len).step_by(chunk.len()) {
        file.write_all_at(&chunk, position).unwrap();
        // SAFETY: the descriptor is open, and no memory is passed.
        unsafe {
            libc::sync_file_range(
                file.as_raw_fd(),
                position as _,
                chunk.len() as _,
                libc::SYNC_FILE_RANGE_WRITE,
            )
        };
    }
    file.sync_data().unwrap();
    len as f64 / started.elapsed().as_secs_f64()
}

/// The bytes that all processes have written to the block device that contains `dir`.
pub fn bytes_sent_to_disk(dir: &Path) -> f64 {
    let device = dir.metadata().unwrap().dev();
    let stats_path = format!("/sys/dev/block/{}:{}/stat", libc::major(device), libc::minor(device));
    let stats = std::fs::read_to_string(stats_path).unwrap();
    let sectors_written: f64 = stats.split_whitespace().nth(6).unwrap().parse().unwrap();
    sectors_written * 512.0
}
