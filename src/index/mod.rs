//! The key index: hash files whose slots stay in private memory until they are published.
//!
//! A slot that reached the disk before its entry would lose the slot's whole chain in a power cut.
//! So entries are appended to the file freely, and slots are written only after those are synced.

mod entries;
mod handle;
mod publish;
mod search;
mod slots;
pub(crate) mod survey;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

pub(crate) use entries::EntryReader;
pub(crate) use handle::IndexHandle;
pub(crate) use publish::Snapshot;
pub(crate) use slots::Slots;

use crate::disk::{Access, Cache, Disk, File, local_time_digits};
use crate::error::Result;
use crate::format::index::{ENTRY_LEN, Geometry, Header, Key};

/// How many keys ahead a slot is fetched: they lie all over a table larger than the CPU's cache.
const PREFETCH_DISTANCE: usize = 32;

/// The directory and shape of the index files.
#[derive(Clone)]
pub(crate) struct IndexDir {
    pub disk: Disk,
    pub dir: PathBuf,
    pub geometry: Geometry,
}

impl IndexDir {
    pub fn path(&self, name: u64) -> PathBuf {
        self.dir.join(format!("{name:017}"))
    }

    /// Where a file is made. Java passes over a name that is no number.
    fn spare(&self) -> PathBuf {
        self.dir.join("new")
    }

    pub fn is_full(&self, header: &Header) -> bool {
        header.count >= self.geometry.entries
    }
}

pub(crate) struct Index {
    pub dir: IndexDir,
    state: Mutex<State>,
    /// Held while files are written. It holds the buffer that entries pass through.
    writing: Mutex<Vec<[u8; ENTRY_LEN]>>,
    readable: Cache<u64, File>,
    entries_in_memory: AtomicU64,
}

struct State {
    files: Vec<IndexFile>,
    /// The keys of every record below this log offset are in.
    mark: u64,
}

struct IndexFile {
    name: u64,
    header: Header,
    /// Present until the file is full and published.
    live: Option<Live>,
}

struct Live {
    slots: Slots,
    /// Entries below this number are in the file, and `pending` starts here.
    stored: u32,
    pending: Vec<[u8; ENTRY_LEN]>,
    /// Absent in a read-only store, and in a new file until something is written.
    file: Option<Arc<File>>,
    /// The header as of the last publish, or of the file's start.
    published: Header,
}

impl Index {
    /// An index of the files that a survey kept, which covers the log up to `mark`.
    pub fn new(dir: IndexDir, kept: survey::Kept, mark: u64) -> Self {
        let mut files: Vec<_> =
            kept.files.iter().map(|&(name, header)| IndexFile { name, header, live: None }).collect();
        if let (Some(last), Some(slots)) = (files.last_mut(), kept.slots) {
            last.live = Some(Live {
                slots,
                stored: last.header.count,
                pending: Vec::new(),
                file: None,
                published: last.header,
            });
        }
        Self {
            dir,
            state: Mutex::new(State { files, mark }),
            writing: Mutex::default(),
            readable: Cache::new(16),
            entries_in_memory: 0.into(),
        }
    }

    /// Enters the keys of some records, of which the last is at `last_offset` and ends at `mark`.
    pub fn add(&self, mut keys: &[Key], last_offset: u64, mark: u64) -> Result<()> {
        let geometry = self.dir.geometry;
        let mut state = self.state.lock();
        loop {
            let last = state.files.last_mut();
            let Some(IndexFile { header, live: Some(live), .. }) = last.filter(|last| !self.dir.is_full(&last.header))
            else {
                // Like Java, start a file at the first record after the last was filled, keyed or not.
                if keys.is_empty() && state.files.last().is_some_and(|full| full.header.end_offset >= last_offset) {
                    break;
                }
                self.start_file(&mut state)?;
                continue;
            };
            if keys.is_empty() {
                break;
            }
            let fitting;
            (fitting, keys) = keys.split_at(keys.len().min((geometry.entries - header.count) as usize));
            for (at, key) in fitting.iter().enumerate() {
                if let Some(later) = fitting.get(at + PREFETCH_DISTANCE) {
                    live.slots.prefetch(geometry.slot_of(later.hash));
                }
                let previous = live.slots.replace(geometry.slot_of(key.hash), header.count);
                live.pending.push(header.admit(key, previous).encode());
            }
            self.entries_in_memory.fetch_add(fitting.len() as u64, Relaxed);
        }
        state.mark = mark;
        Ok(())
    }

    /// For a stretch of log without a record.
    pub fn pass_to(&self, mark: u64) {
        self.state.lock().mark = mark;
    }

    /// Gives up the files named below `kept_name` whose keys all lie below `log_start`, and returns their names.
    pub fn give_up_below(&self, log_start: u64, kept_name: u64) -> Vec<u64> {
        let mut state = self.state.lock();
        let is_expired =
            |file: &&IndexFile| file.name < kept_name && file.live.is_none() && file.header.end_offset < log_start;
        let count = state.files.iter().take_while(is_expired).count();
        let names = state.files.drain(..count).map(|file| file.name).collect();
        drop(state);
        drop(self.readable.take_out(|&name| name < kept_name));
        names
    }

    fn start_file(&self, state: &mut State) -> Result<()> {
        let (last_name, previous) = state.files.last().map(|last| (last.name, last.header)).unwrap_or_default();
        // Files are loaded in name order, whatever time zone or clock named the others.
        let name = local_time_digits(self.dir.disk.now_ms()).max(last_name + 1);
        let header = Header::after(&previous);
        let live = Live {
            slots: Slots::new(self.dir.geometry)?,
            stored: 1,
            pending: Vec::new(),
            file: None,
            published: header,
        };
        state.files.push(IndexFile { name, header, live: Some(live) });
        Ok(())
    }

    /// The bytes of entries that are only in memory.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.entries_in_memory.load(Relaxed) * ENTRY_LEN as u64
    }

    /// Each file's name and header, oldest first.
    pub fn files(&self) -> Vec<(u64, Header)> {
        self.state.lock().files.iter().map(|file| (file.name, file.header)).collect()
    }

    /// How many full files still hold their slots in memory.
    pub fn unpublished_full_files(&self) -> usize {
        let state = self.state.lock();
        state
            .files
            .iter()
            .rev()
            .take_while(|file| file.live.is_some())
            .filter(|file| self.dir.is_full(&file.header))
            .count()
    }

    /// Whether the file of that name has exactly these slots.
    pub fn has_slots(&self, name: u64, expected: &Slots) -> Result<bool> {
        let state = self.state.lock();
        match state.files.iter().find(|file| file.name == name).and_then(|file| file.live.as_ref()) {
            Some(live) => Ok(live.slots.values().eq(expected.values())),
            None => Ok(Slots::load(&*self.open_readable(name)?, self.dir.geometry)?.values().eq(expected.values())),
        }
    }

    pub fn open_readable(&self, name: u64) -> Result<Arc<File>> {
        let open = || self.dir.disk.open(&self.dir.path(name), Access::Read).map(Some);
        Ok(self.readable.get_or_open(name, open)?.expect("a file that is missing is an error"))
    }

    /// Closes every file that no reader holds.
    pub fn release(&self) {
        self.readable.clear();
        self.state.lock().files.iter_mut().filter_map(|file| file.live.as_mut()).for_each(|live| live.file = None);
    }
}
