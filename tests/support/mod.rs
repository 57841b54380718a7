//! What the test suites share. Each uses a part of it.
#![allow(dead_code, reason = "each suite uses only a part of it")]

pub mod answers;
pub mod java_stores;
pub mod process;
pub mod seams;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use mqstore::{Config, FlushMode, GetOptions, GetStatus, Message, PutReceipt, Record, Store};
use tempfile::TempDir;

pub const MODES: [FlushMode; 3] = [FlushMode::Sync, FlushMode::Async, FlushMode::Pool];
pub const LOG_FILE: u64 = 8192;
pub const NEVER: Duration = Duration::from_secs(3600);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const HOUR_MS: i64 = 3_600_000;
/// A time for a steered clock to start at.
pub const NOON: i64 = 1_700_049_600_000;
/// Long enough that only a hang runs into it.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Files so small that a few dozen messages roll every kind.
pub fn tiny() -> Config {
    Config::default()
        .log_file_size(LOG_FILE)
        .queue_file_size(200)
        .index_slots(7)
        .index_entries(40)
}

/// Nothing is flushed, committed, checkpointed or saved to `config/` unless the test asks.
pub fn untimed(config: Config) -> Config {
    config
        .flush_interval(NEVER)
        .commit_interval(NEVER)
        .checkpoint_interval(NEVER)
        .index_checkpoint_interval(NEVER)
        .offset_flush_interval(NEVER)
}

/// Nothing expires unless the test asks, and then at once.
pub fn on_demand(config: Config) -> Config {
    config.clean_in_background(false).delete_interval(Duration::ZERO)
}

#[track_caller]
pub fn assert_verifies(dir: &Path, config: &Config) {
    let verification = mqstore::verify(dir, config, |_| ()).unwrap();
    assert!(verification.is_clean(), "{verification:#?}");
}

/// Tells a test's other threads to end, even if it fails.
pub struct SetOnDrop<'a>(pub &'a std::sync::atomic::AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, std::sync::atomic::Ordering::SeqCst);
    }
}

/// A directory in memory where there is such a place, since tiny files are mostly syncs.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap()
}

/// A directory on a real disk.
pub fn scratch_on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn is_pending(future: impl Future) -> bool {
    std::pin::pin!(future)
        .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
        .is_pending()
}

/// What `take` makes of each message in a queue.
pub fn read_queue<T>(store: &Store, topic: &str, queue_id: u32, mut take: impl FnMut(Record<'_>) -> T) -> Vec<T> {
    let (mut taken, mut from) = (Vec::new(), store.queue_range(topic, queue_id).unwrap().start);
    loop {
        let batch = store.get(topic, queue_id, from, &GetOptions::default()).unwrap();
        if batch.status() == GetStatus::NothingNew {
            return taken;
        }
        assert!(
            batch.next_offset() > from,
            "{topic} queue {queue_id} is stuck at {from}: {batch:?}"
        );
        taken.extend(batch.iter().map(&mut take));
        from = batch.next_offset();
    }
}

/// The bytes of every message's record in the log.
pub fn log_records(store: &Store) -> Vec<Vec<u8>> {
    log_records_below(store, u64::MAX)
}

/// The bytes of every message's record that starts below the log offset `end`.
pub fn log_records_below(store: &Store, end: u64) -> Vec<Vec<u8>> {
    let mut scan = store.scan(store.status().log_start);
    let next = || {
        let record = scan.next_record().unwrap()?;
        (record.log_offset() < end).then(|| record.as_bytes().to_vec())
    };
    std::iter::from_fn(next).collect()
}

pub fn bodies(store: &Store, topic: &str, queue_id: u32) -> Vec<String> {
    read_queue(store, topic, queue_id, |record| {
        String::from_utf8_lossy(record.body()).into_owned()
    })
}

/// Puts `m0`, `m1`… with keys `k0`, `k1`… to queue 0 of topic `t`.
pub fn put_numbered(store: &Store, numbers: std::ops::Range<usize>) -> Vec<PutReceipt> {
    numbers
        .map(|n| {
            store
                .put(&Message::new("t", &format!("m{n}")).key(&format!("k{n}")))
                .unwrap()
        })
        .collect()
}

pub fn numbered(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(|n| format!("m{n}")).collect()
}

/// Every file under `dir`, by its path from there.
pub fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(
                contents(&entry.path())
                    .into_iter()
                    .map(|(path, bytes)| (Path::new(&entry.file_name()).join(path), bytes)),
            );
        } else if let Ok(bytes) = fs::read(entry.path()) {
            files.insert(entry.file_name().into(), bytes);
        }
    }
    files
}

/// A directory with what is in one of the archives in `tests/releases`.
pub fn released(name: &str) -> TempDir {
    let (dir, path) = (
        scratch(),
        format!("{}/tests/releases/{name}.tar.gz", env!("CARGO_MANIFEST_DIR")),
    );
    tar::Archive::new(flate2::read::GzDecoder::new(fs::File::open(path).unwrap()))
        .unpack(dir.path())
        .unwrap();
    dir
}

/// A copy of a directory. Of an idle open store, it is what a kill would leave.
pub fn copy_of(dir: &Path) -> TempDir {
    let copy = scratch();
    for (path, bytes) in contents(dir) {
        fs::create_dir_all(copy.path().join(&path).parent().unwrap()).unwrap();
        fs::write(copy.path().join(path), bytes).unwrap();
    }
    copy
}

pub fn names_in(dir: impl AsRef<Path>) -> Vec<String> {
    let mut names: Vec<_> = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// The file and position of a log offset in a store with tiny files.
pub fn log_place(dir: &Path, log_offset: u64) -> (PathBuf, u64) {
    (
        dir.join(format!("commitlog/{:020}", log_offset - log_offset % LOG_FILE)),
        log_offset % LOG_FILE,
    )
}

pub fn overwrite(path: &Path, position: u64, bytes: &[u8]) {
    fs::OpenOptions::new()
        .write(true)
        .open(path)
        .unwrap()
        .write_all_at(bytes, position)
        .unwrap();
}

pub fn flip_bit(path: &Path, position: u64, bit: u8) {
    overwrite(
        path,
        position,
        &[fs::read(path).unwrap()[position as usize] ^ (1 << bit)],
    );
}

static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Capture;

impl log::Log for Capture {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        LOGGED.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Whether a line with all of `parts` has been logged since this was first called.
pub fn was_logged(parts: &[&str]) -> bool {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&Capture).unwrap();
        log::set_max_level(log::LevelFilter::Info);
    });
    LOGGED
        .lock()
        .unwrap()
        .iter()
        .any(|line| parts.iter().all(|part| line.contains(part)))
}
