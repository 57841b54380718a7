//! Moving entries from memory to the queue files, and making them durable.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::files::FileId;
use super::{Queue, QueueFiles, Queues};
use crate::disk::{Access, File};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry, RawEntry};

/// With more files and directories to sync than this, one sync of the whole filesystem is cheaper.
const MAX_SINGLE_SYNCS: usize = 48;
const ENTRIES_PER_WRITE: usize = 16 << 10;
/// Pending entries are copied this many at a time, so that few are unpacked whose records are not flushed yet.
const ENTRIES_PER_COPY: usize = 256;

/// Writes the queue files, and remembers which files and directories have yet to be synced.
#[derive(Default)]
pub(crate) struct QueueWriter {
    /// The queues whose rows in the queue table may be out of date, by serial.
    /// They include every queue that has an unsynced file or directory.
    changed: HashMap<u64, Arc<Queue>>,
    unsynced_files: HashSet<FileId>,
    /// The serials of the queues whose directories have gained or lost a file.
    unsynced_dirs: HashSet<u64>,
    newest: Option<Entry>,
    /// The buffer that entries are copied to, so that their queue is unlocked while they are written.
    buffer: Vec<RawEntry>,
}

impl QueueWriter {
    /// The entry with the highest log offset that has been written to any queue's files.
    pub fn newest(&self) -> Option<Entry> {
        self.newest
    }

    /// Writes every entry whose record ends at or below the log offset `log_limit`.
    /// The call can be repeated after an error.
    pub fn drain(&mut self, queues: &Queues, log_limit: u64) -> Result<()> {
        let dirty = std::mem::take(&mut *queues.dirty.lock());
        let mut result = Ok(());
        for queue in dirty {
            // After an error nothing more is written, but the remaining queues must still return to the dirty list.
            if result.is_ok() {
                result = self.drain_queue(queues, &queue, log_limit);
            }
            queue.relist_if_dirty(queues);
        }
        result
    }

    fn drain_queue(&mut self, queues: &Queues, queue: &Arc<Queue>, log_limit: u64) -> Result<()> {
        self.prepare_files(&queues.files, queue)?;
        self.write_patches(&queues.files, queue)?;
        self.write_tail(queues, queue, log_limit)
    }

    /// Trims the queue's files if they need it, or writes the fillers before an empty queue's first new entry.
    fn prepare_files(&mut self, files: &QueueFiles, queue: &Arc<Queue>) -> Result<()> {
        let state = queue.state.lock();
        let needs_trim = state.needs_trim;
        let stored_end = state.stored_end;
        let gets_first_entry = state.first == state.stored_end && state.pending.len() > 0;
        drop(state);
        if needs_trim {
            self.trim(files, queue)?;
            queue.state.lock().needs_trim = false;
        } else if gets_first_entry && files.position(stored_end) > 0 {
            // A queue that was deleted has no files left, so its new file needs fillers. A trim would write them too,
            // but it would also delete the files of a queue that retention has just emptied, and those must stay until
            // the queue table records the expiry.
            files.forget(queue, stored_end);
            self.write_fillers(files, queue, files.file_start(stored_end)..stored_end)?;
        }
        Ok(())
    }

    fn write_patches(&mut self, files: &QueueFiles, queue: &Arc<Queue>) -> Result<()> {
        let patches = queue.state.lock().patches.clone();
        for (queue_offset, raw) in patches {
            self.write(files, queue, queue_offset, &[raw])?;
            queue.state.lock().patches.remove(&queue_offset);
        }
        Ok(())
    }

    /// Moves the pending entries whose records end at or below `log_limit` to the queue's files.
    fn write_tail(&mut self, queues: &Queues, queue: &Arc<Queue>, log_limit: u64) -> Result<()> {
        loop {
            let mut batch = std::mem::take(&mut self.buffer);
            let from = copy_flushed_entries(queue, log_limit, &mut batch);
            let write_result = self.write(&queues.files, queue, from, &batch);
            self.buffer = batch;
            write_result?;

            let Some(last) = self.buffer.last().map(Entry::decode) else {
                return Ok(());
            };
            let is_newest = self.newest.is_none_or(|newest| newest.log_offset < last.log_offset);
            if is_newest && last != Entry::FILLER {
                self.newest = Some(last);
            }
            let count = self.buffer.len();
            let mut state = queue.state.lock();
            state.stored_end += count as u64;
            state.pending.drop_front(count);
            queues.count_released(count as u64);
        }
    }

    /// Leaves the queue's files as RocketMQ needs them: fillers up to the first entry, and nothing after the last.
    fn trim(&mut self, files: &QueueFiles, queue: &Arc<Queue>) -> Result<()> {
        let stored = queue.stored_range();
        self.add_changed(queue);
        files.forget(queue, stored.end);
        // A queue without entries keeps the file before its end, from which RocketMQ learns that end.
        let kept_start = files.file_start(stored.start.min(stored.end.saturating_sub(1)));
        self.remove_files_outside(files, queue, kept_start..stored.end)?;
        self.write_fillers(files, queue, kept_start..stored.start)?;
        self.zero_rest_of_file(files, queue, stored.end)
    }

    /// Removes the queue's files that start outside the queue offsets `kept`, and those that are misnamed.
    fn remove_files_outside(&mut self, files: &QueueFiles, queue: &Queue, kept: Range<u64>) -> Result<()> {
        for (byte_offset, path) in files.list(queue.topic(), queue.id())? {
            let start = byte_offset / ENTRY_LEN as u64;
            let is_misnamed = byte_offset % files.file_len() != 0;
            if is_misnamed || !kept.contains(&start) {
                files.forget(queue, start);
                files.disk().remove(&path)?;
                self.unsynced_dirs.insert(queue.serial());
            }
        }
        Ok(())
    }

    /// Erases what the queue's last file contains from the queue offset `end` on.
    fn zero_rest_of_file(&mut self, files: &QueueFiles, queue: &Queue, end: u64) -> Result<()> {
        let position = files.position(end);
        if position == 0 {
            return Ok(());
        }
        let Some(file) = files.open(queue, end)? else {
            return Ok(());
        };
        for span in file.nonzero_spans(position..files.file_len())? {
            file.write_zeros(span)?;
            self.unsynced_files.insert(files.file_id(queue, end));
        }
        Ok(())
    }

    fn write_fillers(&mut self, files: &QueueFiles, queue: &Arc<Queue>, queue_offsets: Range<u64>) -> Result<()> {
        let total = (queue_offsets.end - queue_offsets.start) as usize;
        let fillers = vec![Entry::FILLER.encode(); total.min(ENTRIES_PER_WRITE)];
        for from in queue_offsets.clone().step_by(ENTRIES_PER_WRITE) {
            let count = fillers.len().min((queue_offsets.end - from) as usize);
            self.write(files, queue, from, &fillers[..count])?;
        }
        Ok(())
    }

    /// Writes `entries` from the queue offset `from` on, to as many files as they span.
    fn write(&mut self, files: &QueueFiles, queue: &Arc<Queue>, mut from: u64, mut entries: &[RawEntry]) -> Result<()> {
        while !entries.is_empty() {
            self.changed.entry(queue.serial()).or_insert_with(|| queue.clone());
            let room = (files.file_end(from) - from) as usize;
            let (fitting, rest) = entries.split_at(entries.len().min(room));
            let file = self.open_or_create(files, queue, from)?;
            let position = files.position(from);
            // A file that a killed process created exists, but its name may not be on disk yet.
            if position == 0 {
                self.unsynced_dirs.insert(queue.serial());
            }
            self.unsynced_files.insert(files.file_id(queue, from));
            file.write(position, fitting.as_flattened())?;
            from += fitting.len() as u64;
            entries = rest;
        }
        Ok(())
    }

    /// Opens or creates the file that contains `queue_offset`, and gives it the right length.
    fn open_or_create(&mut self, files: &QueueFiles, queue: &Queue, queue_offset: u64) -> Result<Arc<File>> {
        let file = match files.open(queue, queue_offset)? {
            Some(file) => file,
            None => {
                files.disk().create_dir(&files.queue_dir(queue.topic(), queue.id()))?;
                self.unsynced_dirs.insert(queue.serial());
                let path = files.path(queue.topic(), queue.id(), queue_offset);
                Arc::new(files.disk().open(&path, Access::Create)?)
            }
        };
        if file.len()? != files.file_len() {
            file.set_len(files.file_len())?;
        }
        Ok(file)
    }

    /// Makes everything that was written durable.
    pub fn sync(&mut self, files: &QueueFiles) -> Result<()> {
        let has_many_syncs = self.unsynced_files.len() + self.unsynced_dirs.len() > MAX_SINGLE_SYNCS;
        // Not every system can sync a whole filesystem.
        let synced_filesystem = if has_many_syncs {
            files.disk().sync_filesystem(&files.dir)?
        } else {
            false
        };
        if !synced_filesystem {
            self.sync_each_file(files)?;
            self.sync_each_dir(files)?;
        }
        self.unsynced_files.clear();
        self.unsynced_dirs.clear();
        Ok(())
    }

    fn sync_each_file(&self, files: &QueueFiles) -> Result<()> {
        for file_id in &self.unsynced_files {
            let queue = &self.changed[&file_id.queue_serial];
            if let Some(file) = files.open(queue, file_id.start)? {
                file.sync()?;
            }
        }
        Ok(())
    }

    /// Syncs each unsynced queue directory, its topic's directory and the directory of all queues, children first.
    fn sync_each_dir(&self, files: &QueueFiles) -> Result<()> {
        let mut dirs = BTreeSet::new();
        for serial in &self.unsynced_dirs {
            let queue = &self.changed[serial];
            let queue_dir = files.queue_dir(queue.topic(), queue.id());
            dirs.extend(queue_dir.ancestors().take(3).map(PathBuf::from));
        }
        for dir in dirs.iter().rev() {
            files.disk().sync_dir(dir)?;
        }
        Ok(())
    }

    /// The queues whose range of stored entries may have changed since [`Self::clear_changed`], oldest queue first.
    pub fn changed(&self) -> Vec<Arc<Queue>> {
        let mut changed: Vec<_> = self.changed.values().cloned().collect();
        changed.sort_unstable_by_key(|queue| queue.serial());
        changed
    }

    /// Adds `queue` to the changed queues, whose rows the next checkpoint writes to the queue table.
    pub fn add_changed(&mut self, queue: &Arc<Queue>) {
        self.changed.insert(queue.serial(), queue.clone());
    }

    /// Empties the set of changed queues, once their files are synced and the queue table has their rows.
    pub fn clear_changed(&mut self) {
        self.changed.clear();
    }
}

/// Refills `out` with about one write's worth of the oldest pending entries, as far as their records end at or below
/// `log_limit`. Returns the queue offset of the first.
fn copy_flushed_entries(queue: &Queue, log_limit: u64, out: &mut Vec<RawEntry>) -> u64 {
    let is_flushed = |entry: Entry| entry.end() <= log_limit || entry == Entry::FILLER;
    out.clear();
    let state = queue.state.lock();
    let max_count = state.pending.len().min(ENTRIES_PER_WRITE);
    while out.len() < max_count {
        let start = out.len();
        out.resize(max_count.min(start + ENTRIES_PER_COPY), RawEntry::default());
        state.pending.read(start, &mut out[start..]);
        if let Some(flushed_count) = out[start..].iter().position(|raw| !is_flushed(Entry::decode(raw))) {
            out.truncate(start + flushed_count);
            break;
        }
    }
    state.stored_end
}
