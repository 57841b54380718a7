//! Every system call the library makes on files, and all its `unsafe`.
#![allow(unsafe_code)]

mod cache;
mod file;
mod lock;
mod memory;
mod replace;
mod seam;
mod sys;

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use cache::Cache;
pub(crate) use file::{File, Plan};
pub(crate) use lock::DirLock;
pub(crate) use memory::{Buffer, ReadMap, Warmth, WriteMap, prefetch};
pub use seam::{Call, Op, Seam};
pub use sys::Space;
pub(crate) use sys::{Limit, local_time_digits, major_faults, mappings_in, most_mappings, usable_memory};

use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Write, creating the file if it is missing.
    Create,
}

/// The way to the system. In tests it leads through a [`Seam`].
#[derive(Clone, Default)]
pub(crate) struct Disk {
    seam: Option<Arc<dyn Seam>>,
}

impl std::fmt::Debug for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Disk")
    }
}

impl Disk {
    #[cfg(feature = "test-seam")]
    pub fn through(seam: Arc<dyn Seam>) -> Self {
        Self { seam: Some(seam) }
    }

    /// The wall clock, in Unix milliseconds.
    #[inline]
    pub fn now_ms(&self) -> i64 {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let now = (since_epoch.as_secs() * 1000 + u64::from(since_epoch.subsec_millis())) as i64;
        self.seam.as_ref().map_or(now, |seam| seam.clock(now))
    }

    pub fn open(&self, path: &Path, access: Access) -> Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).create(access == Access::Create).truncate(false);
        let op = if access == Access::Create { Op::Create } else { Op::Open };
        let file = self.call(op, path, None, || options.open(path))?;
        Ok(File::new(file, path.to_owned(), self.clone()))
    }

    pub fn open_if_present(&self, path: &Path, access: Access) -> Result<Option<File>> {
        present(self.open(path, access))
    }

    /// Up to `limit` bytes from the start of a file; none if it is missing.
    pub fn read_start(&self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        let Some(file) = self.open_if_present(path, Access::Read)? else { return Ok(Vec::new()) };
        file.read_vec(0, file.len()?.min(limit) as usize)
    }

    /// The length of a regular file, or `None` if there is no such file.
    pub fn file_len(&self, path: &Path) -> Result<Option<u64>> {
        Ok(self.metadata(path)?.filter(fs::Metadata::is_file).map(|metadata| metadata.len()))
    }

    pub fn exists(&self, path: &Path) -> Result<bool> {
        Ok(self.metadata(path)?.is_some())
    }

    /// Whether a hard link can lead from one directory to the other, as far as can be told beforehand.
    pub fn on_same_device(&self, one: &Path, other: &Path) -> Result<bool> {
        Ok(self.device_of(one)? == self.device_of(other)?)
    }

    pub fn device_of(&self, path: &Path) -> Result<Option<u64>> {
        Ok(self.metadata(path)?.map(|metadata| metadata.dev()))
    }

    /// `path` with its links followed, as far as it exists.
    pub fn resolve(&self, path: &Path) -> std::path::PathBuf {
        let real = |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?));
        path.ancestors().find_map(real).unwrap_or_else(|| path.to_owned())
    }

    fn metadata(&self, path: &Path) -> Result<Option<fs::Metadata>> {
        present(self.call(Op::Stat, path, None, || fs::metadata(path)))
    }

    /// The names in a directory, sorted; none if it is missing.
    pub fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let names = || fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect();
        let mut names: Vec<String> = present(self.call(Op::List, dir, None, names))?.unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    /// Creates a directory and its missing parents. None of them is durable until its parent is synced.
    pub fn create_dir(&self, dir: &Path) -> Result<()> {
        self.call(Op::CreateDir, dir, None, || fs::create_dir_all(dir))
    }

    /// Creates a directory and its missing parents, durably.
    pub fn create_dir_durably(&self, dir: &Path) -> Result<()> {
        let Some(parent) = dir.parent() else { return Ok(()) };
        if !self.exists(parent)? {
            self.create_dir_durably(parent)?;
        }
        self.create_dir(dir)?;
        match self.sync_dir(parent) {
            // A parent that we may pass through but not read is not one that we created.
            Err(error) if error.is_io(ErrorKind::PermissionDenied) => Ok(()),
            result => result,
        }
    }

    /// Creates an empty file, unless there is one, and syncs its directory.
    pub fn create_durably(&self, path: &Path) -> Result<()> {
        self.open(path, Access::Create)?;
        self.sync_parent(path)
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        present(self.call(Op::Remove, path, None, || fs::remove_file(path))).map(drop)
    }

    /// Removes a directory with all that is in it, if it is there.
    pub fn remove_tree(&self, dir: &Path) -> Result<()> {
        for path in self.list(dir)?.iter().map(|name| dir.join(name)) {
            let is_dir = present(self.call(Op::Stat, &path, None, || fs::symlink_metadata(&path)))?;
            if is_dir.is_some_and(|found| found.is_dir()) { self.remove_tree(&path)? } else { self.remove(&path)? }
        }
        self.remove_dir_if_empty(dir)
    }

    pub fn remove_dir_if_empty(&self, dir: &Path) -> Result<()> {
        match present(self.call(Op::Remove, dir, None, || fs::remove_dir(dir))) {
            Err(error) if error.is_io(ErrorKind::DirectoryNotEmpty) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Removes a file, and syncs its directory.
    pub fn remove_durably(&self, path: &Path) -> Result<()> {
        self.remove(path)?;
        self.sync_parent(path)
    }

    pub fn sync_parent(&self, path: &Path) -> Result<()> {
        path.parent().map_or(Ok(()), |dir| self.sync_dir(dir))
    }

    pub fn space(&self, dir: &Path) -> Result<Space> {
        let real = self.call(Op::Stat, dir, None, || sys::space(&fs::File::open(dir)?))?;
        Ok(self.seam.as_ref().map_or(real, |seam| seam.space(dir, real)))
    }

    pub fn link(&self, existing: &Path, new: &Path) -> Result<()> {
        self.call(Op::Link, new, None, || fs::hard_link(existing, new))
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.call(Op::Rename, to, None, || fs::rename(from, to))
    }

    /// Moves something to another directory, and syncs both.
    pub fn move_durably(&self, from: &Path, to: &Path) -> Result<()> {
        self.rename(from, to)?;
        self.sync_parent(to)?;
        self.sync_parent(from)
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.call(Op::SyncDir, dir, None, || fs::File::open(dir)?.sync_all())
    }

    /// Syncs everything on the filesystem that holds `dir`. Returns false where the system cannot.
    pub fn sync_filesystem(&self, dir: &Path) -> Result<bool> {
        self.call(Op::SyncFilesystem, dir, None, || sys::sync_filesystem(&fs::File::open(dir)?))
    }

    /// Whether a store through a mapping is sure to find its reserved block. On copy-on-write
    /// filesystems it is not, and a full disk would be a SIGBUS.
    pub fn honours_reservations(&self, dir: &Path) -> Result<bool> {
        self.call(Op::Stat, dir, None, || sys::honours_reservations(&fs::File::open(dir)?))
    }

    fn call<T>(
        &self,
        op: Op,
        path: &Path,
        file: Option<&fs::File>,
        mut run: impl FnMut() -> io::Result<T>,
    ) -> Result<T> {
        let result = match &self.seam {
            None => run(),
            Some(seam) => {
                let mut value = None;
                let outcome =
                    seam.call(&Call { op: op.clone(), path, file }, &mut || run().map(|done| value = Some(done)));
                outcome.and_then(|()| value.ok_or_else(|| io::Error::other("the seam skipped the call")))
            }
        };
        result.map_err(|cause| match cause.kind() {
            // After a failed sync the kernel may have dropped the data, whatever the reason it gives.
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded if !op.is_sync() => Error::disk_full(path),
            _ => Error::Io { action: op.action(), path: path.to_owned(), cause: Arc::new(cause) },
        })
    }
}

fn present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_io(ErrorKind::NotFound) || error.is_io(ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}
