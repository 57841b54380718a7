//! What the disk and the kernel do with no store in the way.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Instant;

/// Runs `work` in a new directory, and keeps its writes out of whatever is timed next.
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

fn preallocated(dir: &Path, len: u64) -> File {
    let file = File::create(dir.join("log")).unwrap();
    // SAFETY: the descriptor is open, and no memory is passed.
    assert_eq!(unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as _) }, 0);
    file.sync_all().unwrap();
    file
}

/// Records each second, for a `pwrite` and an `fdatasync` of each on a preallocated file.
pub fn write_and_sync_each(dir: &Path, count: u64, record: &[u8]) -> f64 {
    let file = preallocated(dir, 1 << 30);
    let started = Instant::now();
    for number in 0..count {
        file.write_all_at(record, number * record.len() as u64).unwrap();
        file.sync_data().unwrap();
    }
    count as f64 / started.elapsed().as_secs_f64()
}

/// Bytes each second, for large sequential writes that are sent to the disk as they are made.
pub fn sequential_rate(dir: &Path, len: u64) -> f64 {
    let (file, chunk) = (preallocated(dir, len), vec![b'x'; 8 << 20]);
    let started = Instant::now();
    for position in (0..len).step_by(chunk.len()) {
        file.write_all_at(&chunk, position).unwrap();
        // SAFETY: the descriptor is open, and no memory is passed.
        unsafe {
            libc::sync_file_range(file.as_raw_fd(), position as _, chunk.len() as _, libc::SYNC_FILE_RANGE_WRITE)
        };
    }
    file.sync_data().unwrap();
    len as f64 / started.elapsed().as_secs_f64()
}

/// The bytes that have been sent to the device that holds `dir`, by anyone.
pub fn bytes_sent_to_disk(dir: &Path) -> f64 {
    let device = dir.metadata().unwrap().dev();
    let stats = std::fs::read_to_string(format!("/sys/dev/block/{}:{}/stat", libc::major(device), libc::minor(device)))
        .unwrap();
    stats.split_whitespace().nth(6).unwrap().parse::<f64>().unwrap() * 512.0
}
