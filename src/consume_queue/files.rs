//! The queues' files, and a bounded set of descriptors for them.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::Queue;
use crate::disk::{Access, Cache, Disk, File};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, RawEntry};
use crate::format::{offset_name, parse_offset_name};

pub(crate) struct QueueFiles {
    pub disk: Disk,
    pub dir: PathBuf,
    pub file_len: u64,
    access: Access,
    /// By queue serial and the file's first offset.
    open: Cache<(u64, u64), File>,
}

impl QueueFiles {
    pub fn new(disk: Disk, dir: PathBuf, file_len: u64, access: Access, capacity: usize) -> Self {
        Self { disk, dir, file_len, access, open: Cache::new(capacity) }
    }

    #[inline]
    pub fn entries_per_file(&self) -> u64 {
        self.file_len / ENTRY_LEN as u64
    }

    /// The first queue offset in the file that holds `offset`.
    #[inline]
    pub fn file_start(&self, offset: u64) -> u64 {
        offset - offset % self.entries_per_file()
    }

    #[inline]
    pub fn file_end(&self, offset: u64) -> u64 {
        self.file_start(offset) + self.entries_per_file()
    }

    /// The position of `offset`'s entry in its file.
    #[inline]
    pub fn position(&self, offset: u64) -> u64 {
        offset % self.entries_per_file() * ENTRY_LEN as u64
    }

    pub fn queue_dir(&self, topic: &str, queue_id: u32) -> PathBuf {
        self.dir.join(topic).join(queue_id.to_string())
    }

    /// The path of the file that holds `offset`.
    pub fn path(&self, topic: &str, queue_id: u32, offset: u64) -> PathBuf {
        self.queue_dir(topic, queue_id).join(offset_name(self.file_start(offset) * ENTRY_LEN as u64))
    }

    /// The byte offset that names each of a queue's files, in order, with its path.
    pub fn list(&self, topic: &str, queue_id: u32) -> Result<Vec<(u64, PathBuf)>> {
        let dir = self.queue_dir(topic, queue_id);
        Ok(self.disk.list(&dir)?.iter().filter_map(|name| Some((parse_offset_name(name)?, dir.join(name)))).collect())
    }

    #[inline]
    pub(super) fn open(&self, queue: &Queue, offset: u64) -> Result<Option<Arc<File>>> {
        let open = || self.disk.open_if_present(&self.path(&queue.topic, queue.id, offset), self.access);
        self.open.get_or_open((queue.serial, self.file_start(offset)), open)
    }

    pub fn forget(&self, queue: &Queue, offset: u64) {
        self.open.forget(&(queue.serial, self.file_start(offset)));
    }

    #[inline]
    pub(super) fn read(&self, queue: &Queue, from: u64, out: &mut [RawEntry]) -> Result<()> {
        match self.open(queue, from)? {
            Some(file) => drop(file.read(self.position(from), out.as_flattened_mut())?),
            None => out.fill([0; ENTRY_LEN]),
        }
        Ok(())
    }

    pub(super) fn is_cached(&self, queue: &Queue, offsets: Range<u64>) -> Result<bool> {
        let start = self.position(offsets.start);
        let end = self.file_len.min(start + (offsets.end - offsets.start) * ENTRY_LEN as u64);
        Ok(self.open(queue, offsets.start)?.is_none_or(|file| file.is_cached(start..end)))
    }

    /// Removes the directory of a queue that has no entry, and its topic's if that leaves it empty.
    /// No queue file may be written meanwhile, or be waiting for its sync.
    pub fn remove_if_empty(&self, queue: &Queue) -> Result<()> {
        let (dir, entries) = (self.queue_dir(&queue.topic, queue.id), queue.entries());
        if !entries.is_empty() || !self.disk.exists(&dir)? {
            return Ok(());
        }
        self.disk.remove_tree(&dir)?;
        self.forget(queue, entries.end.saturating_sub(1));
        self.disk.remove_dir_if_empty(&self.dir.join(&*queue.topic))
    }

    /// Closes every file that no reader holds.
    pub fn release(&self) {
        self.open.clear();
    }
}
