//! Moving entries from memory to the queue files, and making them durable.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Queue, QueueFiles, Queues};
use crate::disk::Access;
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry, RawEntry};

/// With more files and directories to sync than this, one sync of the filesystem is cheaper.
const MAX_SINGLE_SYNCS: usize = 48;
const ENTRIES_PER_WRITE: usize = 16 << 10;

/// Remembers what it has written until that has been synced.
#[derive(Default)]
pub(crate) struct QueueWriter {
    changed: HashMap<u64, Arc<Queue>>,
    /// By queue serial and the file's first offset.
    unsynced_files: HashSet<(u64, u64)>,
    /// The serials of the queues that have gained or lost a file.
    unsynced_dirs: HashSet<u64>,
    /// Of all the entries written, the one furthest into the log.
    newest: Option<Entry>,
    buffer: Vec<RawEntry>,
}

impl QueueWriter {
    pub fn newest(&self) -> Option<Entry> {
        self.newest
    }

    /// Writes every entry whose record ends at or below `limit`. After an error it can be called again.
    pub fn drain(&mut self, queues: &Queues, limit: u64) -> Result<()> {
        let dirty = std::mem::take(&mut *queues.dirty.lock());
        let mut result = Ok(());
        for queue in dirty {
            if result.is_ok() {
                result = self.drain_queue(queues, &queue, limit);
            }
            let mut state = queue.state.lock();
            state.listed_dirty = false;
            if state.tail.len() > 0 || state.untrimmed || !state.patches.is_empty() {
                queue.list_dirty(&mut state, queues);
            }
        }
        result
    }

    fn drain_queue(&mut self, queues: &Queues, queue: &Arc<Queue>, limit: u64) -> Result<()> {
        let files = &queues.files;
        let state = queue.state.lock();
        let (untrimmed, stored, starts_afresh) =
            (state.untrimmed, state.stored, state.first == state.stored && state.tail.len() > 0);
        drop(state);
        if untrimmed {
            self.trim(files, queue)?;
            queue.state.lock().untrimmed = false;
        } else if starts_afresh && files.position(stored) > 0 {
            // A queue that was deleted has no files left. Those of one that retention has just
            // emptied must stay until the table says so, which rules out a trim.
            files.forget(queue, stored);
            self.write_fillers(files, queue, files.file_start(stored)..stored)?;
        }
        self.write_patches(files, queue)?;
        loop {
            let mut entries = std::mem::take(&mut self.buffer);
            let from = copy_flushed(queue, limit, &mut entries);
            let written = self.write(files, queue, from, &entries);
            let (count, last) = (entries.len(), entries.last().map(Entry::decode));
            self.buffer = entries;
            written?;
            let Some(last) = last else { return Ok(()) };
            if last != Entry::FILLER && self.newest.is_none_or(|newest| newest.log_offset < last.log_offset) {
                self.newest = Some(last);
            }
            let mut state = queue.state.lock();
            state.stored += count as u64;
            state.tail.drop_front(count);
            queues.count_released(count as u64);
        }
    }

    fn write_patches(&mut self, files: &QueueFiles, queue: &Arc<Queue>) -> Result<()> {
        let patches = queue.state.lock().patches.clone();
        for (offset, raw) in patches {
            self.write(files, queue, offset, &[raw])?;
            queue.state.lock().patches.remove(&offset);
        }
        Ok(())
    }

    /// Leaves the files as Java needs them: fillers up to the first entry, and nothing after the last.
    fn trim(&mut self, files: &QueueFiles, queue: &Arc<Queue>) -> Result<()> {
        let (first, stored) = {
            let state = queue.state.lock();
            (state.first, state.stored)
        };
        self.note_change(queue);
        files.forget(queue, stored);
        // A queue with no entries keeps the file before its end, from which Java learns that end.
        let kept = files.file_start(first.min(stored.saturating_sub(1)))..stored;
        for (name, path) in files.list(&queue.topic, queue.id)? {
            let start = name / ENTRY_LEN as u64;
            if !kept.contains(&start) || name % files.file_len != 0 {
                files.forget(queue, start);
                files.disk.remove(&path)?;
                self.unsynced_dirs.insert(queue.serial);
            }
        }
        self.write_fillers(files, queue, kept.start..first)?;
        if files.position(stored) > 0
            && let Some(file) = files.open(queue, stored)?
        {
            for span in file.nonzero_spans(files.position(stored)..files.file_len)? {
                file.write_zeros(span)?;
                self.unsynced_files.insert((queue.serial, files.file_start(stored)));
            }
        }
        Ok(())
    }

    fn write_fillers(&mut self, files: &QueueFiles, queue: &Arc<Queue>, offsets: std::ops::Range<u64>) -> Result<()> {
        let fillers = vec![Entry::FILLER.encode(); ENTRIES_PER_WRITE.min((offsets.end - offsets.start) as usize)];
        for from in offsets.clone().step_by(ENTRIES_PER_WRITE) {
            self.write(files, queue, from, &fillers[..fillers.len().min((offsets.end - from) as usize)])?;
        }
        Ok(())
    }

    fn write(&mut self, files: &QueueFiles, queue: &Arc<Queue>, mut from: u64, mut entries: &[RawEntry]) -> Result<()> {
        while !entries.is_empty() {
            self.changed.entry(queue.serial).or_insert_with(|| queue.clone());
            let (here, rest) = entries.split_at(entries.len().min((files.file_end(from) - from) as usize));
            let file = match files.open(queue, from)? {
                Some(file) => file,
                None => {
                    self.unsynced_dirs.insert(queue.serial);
                    files.disk.create_dir(&files.queue_dir(&queue.topic, queue.id))?;
                    Arc::new(files.disk.open(&files.path(&queue.topic, queue.id, from), Access::Create)?)
                }
            };
            if file.len()? != files.file_len {
                file.set_len(files.file_len)?;
            }
            // A file that a killed process created is there, but its name may not be on disk yet.
            if files.position(from) == 0 {
                self.unsynced_dirs.insert(queue.serial);
            }
            self.unsynced_files.insert((queue.serial, files.file_start(from)));
            file.write(files.position(from), here.as_flattened())?;
            (from, entries) = (from + here.len() as u64, rest);
        }
        Ok(())
    }

    /// Makes all that was written durable.
    pub fn sync(&mut self, files: &QueueFiles) -> Result<()> {
        let many = self.unsynced_files.len() + self.unsynced_dirs.len() > MAX_SINGLE_SYNCS;
        if !(many && files.disk.sync_filesystem(&files.dir)?) {
            for (serial, start) in &self.unsynced_files {
                if let Some(file) = files.open(&self.changed[serial], *start)? {
                    file.sync()?;
                }
            }
            let queue_dirs = self
                .unsynced_dirs
                .iter()
                .map(|serial| &self.changed[serial])
                .map(|queue| files.queue_dir(&queue.topic, queue.id));
            let dirs: BTreeSet<PathBuf> =
                queue_dirs.flat_map(|dir| dir.ancestors().take(3).map(PathBuf::from).collect::<Vec<_>>()).collect();
            dirs.iter().rev().try_for_each(|dir| files.disk.sync_dir(dir))?;
        }
        self.unsynced_files.clear();
        self.unsynced_dirs.clear();
        Ok(())
    }

    /// The queues whose range of stored entries may have changed since [`Self::forget_changes`].
    pub fn changed(&self) -> Vec<Arc<Queue>> {
        let mut changed: Vec<_> = self.changed.values().cloned().collect();
        changed.sort_unstable_by_key(|queue| queue.serial);
        changed
    }

    pub fn note_change(&mut self, queue: &Arc<Queue>) {
        self.changed.insert(queue.serial, queue.clone());
    }

    pub fn forget_changes(&mut self) {
        self.changed.clear();
    }
}

/// Copies out the oldest entries in memory that end at or below `limit`, and returns their first offset.
fn copy_flushed(queue: &Queue, limit: u64, out: &mut Vec<RawEntry>) -> u64 {
    out.clear();
    let state = queue.state.lock();
    while out.len() < ENTRIES_PER_WRITE {
        let run = state.tail.run_from(out.len());
        let is_flushed = |entry: Entry| entry.end() <= limit || entry == Entry::FILLER;
        let flushed = run.iter().take_while(|raw| is_flushed(Entry::decode(raw))).count();
        out.extend_from_slice(&run[..flushed]);
        if flushed == 0 || flushed < run.len() {
            break;
        }
    }
    state.stored
}
