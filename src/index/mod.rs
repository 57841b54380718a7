//! The key index: RocketMQ's IndexFiles, which map the hash of a key to the log offsets of its records.
//!
//! A file is a header, a table of hash slots, and entries that are chained from the slots. A slot that reached the disk
//! before its entry would lose the slot's whole chain in a power cut. The index therefore writes in two steps:
//!
//! - A *spill* appends new entries to their file, which is safe at any time.
//! - A *publish* syncs those entries, and only then writes the slots and the header.
//!
//! A file is *live* until it is both full and published. The slots of a live file are kept in private memory.

mod entries;
mod handle;
mod publish;
mod rollback;
mod search;
mod slots;
pub(crate) mod survey;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

pub(crate) use entries::EntryReader;
pub(crate) use handle::IndexHandle;
pub(crate) use publish::{Snapshot, Turn};
pub(crate) use slots::Slots;

use crate::disk::{Access, Cache, Disk, File, local_time_digits};
use crate::error::Result;
use crate::format::index::{ENTRY_LEN, Geometry, Header, Key};

/// How many keys ahead a slot is prefetched. The slots are scattered over a table larger than the CPU's cache.
const PREFETCH_DISTANCE: usize = 32;
/// At most this many files are kept open for reading.
const MAX_READ_FILES: usize = 16;
/// The number of a file's first entry. The number 0 stands for an empty slot, or for the end of a chain.
const FIRST_ENTRY: u32 = 1;

/// An index entry as it is on disk.
type RawEntry = [u8; ENTRY_LEN];

/// The directory of the index files, and the number of slots and entries in each file.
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

    /// The path at which a file is built before it gets its name. RocketMQ ignores a name that is not a number.
    fn temp_path(&self) -> PathBuf {
        self.dir.join("new")
    }

    pub fn is_full(&self, header: &Header) -> bool {
        header.count >= self.geometry.entries
    }
}

/// The key index of an open store.
pub(crate) struct Index {
    dir: IndexDir,
    state: Mutex<State>,
    /// Locked, before `state`, while entries are spilled or files are created or removed.
    /// It contains the buffer that a spill copies entries to.
    write_lock: Mutex<Vec<RawEntry>>,
    /// The files that are open for reading, by name.
    read_files: Cache<u64, File>,
    /// How many entries, in all files together, have yet to be spilled.
    entries_in_memory: AtomicU64,
}

struct State {
    /// Every file, oldest first. The live files are the newest ones.
    files: Vec<IndexFile>,
    /// The index contains the keys of every record below this log offset.
    mark: u64,
}

struct IndexFile {
    /// The file's creation time, as the digits `yyyyMMddHHmmssSSS`.
    name: u64,
    /// The current header, which also counts the entries that are only in memory.
    header: Header,
    /// The part in memory, which exists until the file is full and published.
    live: Option<LiveFile>,
}

/// The part of a live file that is in memory.
struct LiveFile {
    slots: Slots,
    /// The entries below this number are in the file, and `pending` starts at this number.
    spilled_end: u32,
    /// The entries that have yet to be spilled.
    pending: Vec<RawEntry>,
    /// The file, open for writing. A read-only store has none, and a new file has none until something is written.
    file: Option<Arc<File>>,
    /// The header as of the last publish or, before the first publish, the header that the file started with.
    published: Header,
}

impl LiveFile {
    /// Starts from a file in which every entry that `header` counts is published.
    fn new(slots: Slots, header: Header) -> Self {
        Self {
            slots,
            spilled_end: header.count,
            pending: Vec::new(),
            file: None,
            published: header,
        }
    }

    /// Adds an entry for each of `keys`, and counts it in `header`. The file must have room for all of them.
    #[inline]
    fn insert(&mut self, keys: &[Key], header: &mut Header, geometry: Geometry) {
        for (index, key) in keys.iter().enumerate() {
            if let Some(later_key) = keys.get(index + PREFETCH_DISTANCE) {
                self.slots.prefetch(geometry.slot_of(later_key.hash));
            }
            let previous = self.slots.replace(geometry.slot_of(key.hash), header.count);
            let entry = header.admit(key, previous);
            self.pending.push(entry.encode());
        }
    }
}

impl State {
    /// The header and the part in memory of the newest file, if that file has room for another key.
    #[inline]
    fn file_with_room(&mut self, dir: &IndexDir) -> Option<(&mut Header, &mut LiveFile)> {
        let newest = self.files.last_mut()?;
        if dir.is_full(&newest.header) {
            return None;
        }
        Some((&mut newest.header, newest.live.as_mut()?))
    }

    fn names_and_headers(&self) -> Vec<(u64, Header)> {
        self.files.iter().map(|file| (file.name, file.header)).collect()
    }
}

impl Index {
    /// Builds the index from the files that a survey kept, which cover the log up to the log offset `mark`.
    pub fn new(dir: IndexDir, kept: survey::KeptFiles, mark: u64) -> Self {
        let mut files: Vec<_> = kept
            .files
            .iter()
            .map(|&(name, header)| IndexFile {
                name,
                header,
                live: None,
            })
            .collect();
        if let Some(newest) = files.last_mut()
            && let Some(slots) = kept.slots
        {
            newest.live = Some(LiveFile::new(slots, newest.header));
        }
        Self {
            dir,
            state: Mutex::new(State { files, mark }),
            write_lock: Mutex::default(),
            read_files: Cache::within_file_limit(MAX_READ_FILES),
            entries_in_memory: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn dir(&self) -> &IndexDir {
        &self.dir
    }

    /// Adds the keys of a run of records, in memory.
    /// The last of the records starts at the log offset `last_record_offset` and ends at `mark`.
    /// After an error, none of the keys has been added.
    pub fn add(&self, mut keys: &[Key], last_record_offset: u64, mark: u64) -> Result<()> {
        let geometry = self.dir.geometry;
        let mut state = self.state.lock();
        let mut spare_slots = self.allocate_slots_for(keys.len(), &mut state)?;
        loop {
            let Some((header, live)) = state.file_with_room(&self.dir) else {
                // As in RocketMQ, the first record after the one that filled a file starts the next file, even if that
                // record has no key.
                let filled_by_last_record = state
                    .files
                    .last()
                    .is_some_and(|full| full.header.end_offset >= last_record_offset);
                if keys.is_empty() && filled_by_last_record {
                    break;
                }
                let slots = spare_slots.pop().expect("every new file has had its slots allocated");
                self.start_file(&mut state, slots);
                continue;
            };
            if keys.is_empty() {
                break;
            }
            let room = (geometry.entries - header.count) as usize;
            let (fitting, rest) = keys.split_at(keys.len().min(room));
            live.insert(fitting, header, geometry);
            self.entries_in_memory.fetch_add(fitting.len() as u64, Relaxed);
            keys = rest;
        }
        state.mark = mark;
        Ok(())
    }

    /// Allocates the slots of every file that adding `key_count` keys may start.
    fn allocate_slots_for(&self, key_count: usize, state: &mut State) -> Result<Vec<Slots>> {
        let geometry = self.dir.geometry;
        let room = match state.file_with_room(&self.dir) {
            Some((header, _)) => geometry.entries - header.count,
            None => 0,
        };
        let Some(overflow) = key_count.checked_sub(room as usize) else {
            return Ok(Vec::new());
        };
        let keys_per_file = (geometry.entries - FIRST_ENTRY) as usize;
        let file_count = overflow / keys_per_file + 1;
        (0..file_count).map(|_| Slots::new(geometry)).collect()
    }

    /// Starts the next file, in memory. The first write to the file creates it on disk.
    fn start_file(&self, state: &mut State, slots: Slots) {
        let (previous_name, previous_header) = match state.files.last() {
            Some(previous) => (previous.name, previous.header),
            None => (0, Header::default()),
        };
        // Files are loaded in name order, so this name must sort last, whatever time zone or clock named the others.
        let name = local_time_digits(self.dir.disk.now_ms()).max(previous_name + 1);
        let header = Header::after(&previous_header);
        let live = LiveFile::new(slots, header);
        state.files.push(IndexFile {
            name,
            header,
            live: Some(live),
        });
    }

    /// Moves the index's mark over a stretch of the log that contains no record.
    pub fn advance_mark(&self, mark: u64) {
        self.state.lock().mark = mark;
    }

    /// Expires the files that are named below `kept_name` and have only keys of records below `log_start`.
    /// Returns their names, for the caller to delete the files.
    pub fn expire_below(&self, log_start: u64, kept_name: u64) -> Vec<u64> {
        let is_expired =
            |file: &IndexFile| file.name < kept_name && file.live.is_none() && file.header.end_offset < log_start;
        let mut state = self.state.lock();
        let expired_count = state.files.iter().take_while(|file| is_expired(file)).count();
        let expired_names = state.files.drain(..expired_count).map(|file| file.name).collect();
        drop(state);
        drop(self.read_files.remove_matching(|&name| name < kept_name));
        expired_names
    }

    /// The size in bytes of the entries that are only in memory.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.entries_in_memory.load(Relaxed) * ENTRY_LEN as u64
    }

    /// Each file's name and header, oldest first.
    pub fn files(&self) -> Vec<(u64, Header)> {
        self.state.lock().names_and_headers()
    }

    /// How many full files still have their slots in memory.
    pub fn unpublished_full_files(&self) -> usize {
        let state = self.state.lock();
        let live_files = state.files.iter().rev().take_while(|file| file.live.is_some());
        live_files.filter(|file| self.dir.is_full(&file.header)).count()
    }

    /// Whether the file called `name` has exactly the `expected` slots.
    pub fn has_slots(&self, name: u64, expected: &Slots) -> Result<bool> {
        let state = self.state.lock();
        let live = state
            .files
            .iter()
            .find(|file| file.name == name)
            .and_then(|file| file.live.as_ref());
        if let Some(live) = live {
            return Ok(live.slots.values().eq(expected.values()));
        }
        let file = self.open_readable(name)?;
        let on_disk = Slots::load(&file, self.dir.geometry)?;
        Ok(on_disk.values().eq(expected.values()))
    }

    /// Opens the file called `name` for reading, through the cache of open files.
    pub fn open_readable(&self, name: u64) -> Result<Arc<File>> {
        let open = || self.dir.disk.open(&self.dir.path(name), Access::Read).map(Some);
        let file = self.read_files.get_or_open(name, open)?;
        Ok(file.expect("a file that is missing is an error"))
    }

    /// Closes every file that no reader keeps open.
    pub fn release(&self) {
        self.read_files.clear();
        let mut state = self.state.lock();
        for file in &mut state.files {
            if let Some(live) = &mut file.live {
                live.file = None;
            }
        }
    }
}
