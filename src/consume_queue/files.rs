//! The queues' files: which file contains a queue offset, and a bounded cache of open files.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::Queue;
use crate::disk::{Access, Cache, Disk, File};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, RawEntry};
use crate::format::{offset_name, parse_offset_name};

/// The files of all queues, at `TOPIC/QUEUE_ID/NAME` under one directory.
/// A file's name is its byte offset: the queue offset of its first entry, times the length of an entry.
pub(crate) struct QueueFiles {
    disk: Disk,
    pub(super) dir: PathBuf,
    file_len: u64,
    access: Access,
    open_files: Cache<FileId, File>,
}

/// Identifies one file of one queue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FileId {
    pub queue_serial: u64,
    /// The queue offset of the file's first entry.
    pub start: u64,
}

impl QueueFiles {
    pub fn new(disk: Disk, dir: PathBuf, file_len: u64, access: Access, max_open_files: usize) -> Self {
        Self {
            disk,
            dir,
            file_len,
            access,
            open_files: Cache::new(max_open_files),
        }
    }

    #[inline]
    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    /// The length in bytes of every queue file.
    #[inline]
    pub fn file_len(&self) -> u64 {
        self.file_len
    }

    #[inline]
    pub fn entries_per_file(&self) -> u64 {
        self.file_len / ENTRY_LEN as u64
    }

    /// The first queue offset in the file that contains `queue_offset`.
    #[inline]
    pub fn file_start(&self, queue_offset: u64) -> u64 {
        queue_offset - queue_offset % self.entries_per_file()
    }

    /// The first queue offset after the file that contains `queue_offset`.
    #[inline]
    pub fn file_end(&self, queue_offset: u64) -> u64 {
        self.file_start(queue_offset) + self.entries_per_file()
    }

    /// The file position of the entry at `queue_offset`.
    #[inline]
    pub fn position(&self, queue_offset: u64) -> u64 {
        (queue_offset % self.entries_per_file()) * ENTRY_LEN as u64
    }

    /// Identifies the file of `queue` that contains `queue_offset`.
    #[inline]
    pub(super) fn file_id(&self, queue: &Queue, queue_offset: u64) -> FileId {
        FileId {
            queue_serial: queue.serial(),
            start: self.file_start(queue_offset),
        }
    }

    pub fn queue_dir(&self, topic: &str, queue_id: u32) -> PathBuf {
        self.dir.join(topic).join(queue_id.to_string())
    }

    /// The path of the file that contains `queue_offset`.
    pub fn path(&self, topic: &str, queue_id: u32, queue_offset: u64) -> PathBuf {
        let byte_offset = self.file_start(queue_offset) * ENTRY_LEN as u64;
        self.queue_dir(topic, queue_id).join(offset_name(byte_offset))
    }

    /// Lists a queue's files in order, each as the byte offset in its name and its path.
    pub fn list(&self, topic: &str, queue_id: u32) -> Result<Vec<(u64, PathBuf)>> {
        let dir = self.queue_dir(topic, queue_id);
        let mut files = Vec::new();
        for name in self.disk.list(&dir)? {
            if let Some(byte_offset) = parse_offset_name(&name) {
                files.push((byte_offset, dir.join(name)));
            }
        }
        Ok(files)
    }

    /// Opens the file that contains `queue_offset`, through the cache. Returns `None` if the file is missing.
    #[inline]
    pub(super) fn open(&self, queue: &Queue, queue_offset: u64) -> Result<Option<Arc<File>>> {
        let open = || {
            self.disk
                .open_if_present(&self.path(queue.topic(), queue.id(), queue_offset), self.access)
        };
        self.open_files.get_or_open(self.file_id(queue, queue_offset), open)
    }

    /// Drops the file that contains `queue_offset` from the cache, so that the next use opens it by name.
    pub fn forget(&self, queue: &Queue, queue_offset: u64) {
        self.open_files.forget(&self.file_id(queue, queue_offset));
    }

    /// Fills `out` with the entries of one file from the queue offset `from` on. A missing file reads as zeros.
    #[inline]
    pub(super) fn read(&self, queue: &Queue, from: u64, out: &mut [RawEntry]) -> Result<()> {
        if let Some(file) = self.open(queue, from)? {
            file.read(self.position(from), out.as_flattened_mut())?;
        } else {
            out.fill([0; ENTRY_LEN]);
        }
        Ok(())
    }

    /// Whether reading `queue_offsets`, as far as they lie in the first one's file, would not wait for the disk.
    pub(super) fn is_cached(&self, queue: &Queue, queue_offsets: Range<u64>) -> Result<bool> {
        let start = self.position(queue_offsets.start);
        let len = (queue_offsets.end - queue_offsets.start) * ENTRY_LEN as u64;
        let end = self.file_len.min(start + len);
        let file = self.open(queue, queue_offsets.start)?;
        Ok(file.is_none_or(|file| file.is_cached(start..end)))
    }

    /// Removes the directory of a queue that has no entry, and its topic's directory if that is then empty.
    /// No queue file may be written meanwhile, or be waiting for its sync.
    pub fn remove_if_empty(&self, queue: &Queue) -> Result<()> {
        let dir = self.queue_dir(queue.topic(), queue.id());
        let entries = queue.entries();
        if !entries.is_empty() || !self.disk.exists(&dir)? {
            return Ok(());
        }
        self.disk.remove_tree(&dir)?;
        self.forget(queue, entries.end.saturating_sub(1));
        self.disk.remove_dir_if_empty(&self.dir.join(queue.topic()))
    }

    /// Closes every file that no reader keeps open.
    pub fn release(&self) {
        self.open_files.clear();
    }
}
