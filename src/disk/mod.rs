//! Every system call that the library makes on files, and all its `unsafe` code.
//!
//! [`Disk`] works on paths and [`File`] on an open file. Both report failures as an [`Error`] that names the path, and
//! both let tests intercept their calls through a [`Seam`].
#![allow(unsafe_code)]

mod cache;
mod directory;
mod file;
mod lock;
mod memory;
mod owner;
mod replace;
mod seam;
mod sys;

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

pub(crate) use cache::Cache;
pub(crate) use file::{File, Plan};
pub(crate) use lock::DirLock;
pub(crate) use memory::{Buffer, ReadMap, WarmupMode, WriteMap, prefetch};
pub(crate) use owner::give_to_owner;
pub use seam::{Call, Op, Seam};
pub use sys::Space;
pub(crate) use sys::{
    Limit, container_memory_limit, local_time_digits, major_faults, mappings_in, max_map_count, usable_memory,
};

use crate::clock::{Clock, system_now_ms};
use crate::error::{Error, Result};

/// How to open a file. Every mode allows reading, and none truncates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Write, creating the file if it is missing.
    Create,
}

/// The store's handle to the filesystem and the wall clock. In tests, its calls go through a [`Seam`].
#[derive(Clone, Default)]
pub(crate) struct Disk {
    seam: Option<Arc<dyn Seam>>,
    /// The clock that replaces the system's, if the configuration has one.
    clock: Option<Clock>,
    /// The directory of an open store. Once someone has removed it, no call creates it again.
    never_created: Option<Arc<Path>>,
}

impl std::fmt::Debug for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Disk")
    }
}

impl Disk {
    #[cfg(feature = "test-seam")]
    pub fn set_seam(&mut self, seam: Arc<dyn Seam>) {
        self.seam = Some(seam);
    }

    pub fn set_clock(&mut self, clock: Clock) {
        self.clock = Some(clock);
    }

    pub fn clock(&self) -> Option<&Clock> {
        self.clock.as_ref()
    }

    /// The same disk, except that it fails where it would have to create `dir`.
    pub fn never_creating(&self, dir: &Path) -> Self {
        Self {
            never_created: Some(dir.into()),
            ..self.clone()
        }
    }

    /// The wall clock, in Unix milliseconds.
    #[inline]
    pub fn now_ms(&self) -> i64 {
        let now = self.clock.as_ref().map_or_else(system_now_ms, Clock::now_ms);
        self.seam.as_ref().map_or(now, |seam| seam.clock(now))
    }

    /// The monotonic clock: the time since some fixed moment, which no step of the wall clock changes.
    pub fn elapsed(&self) -> Duration {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.clock.as_ref().map_or_else(|| ORIGIN.elapsed(), Clock::elapsed)
    }

    pub fn open(&self, path: &Path, access: Access) -> Result<File> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(access != Access::Read)
            .create(access == Access::Create)
            .truncate(false);
        let op = if access == Access::Create { Op::Create } else { Op::Open };
        let file = self.call(op, path, None, || options.open(path))?;
        if access == Access::Create {
            give_to_owner(path);
        }
        Ok(File::new(file, path.to_owned(), self.clone()))
    }

    pub fn open_if_present(&self, path: &Path, access: Access) -> Result<Option<File>> {
        none_if_missing(self.open(path, access))
    }

    /// Reads up to `limit` bytes from the start of a file. A missing file reads as empty.
    pub fn read_prefix(&self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        let Some(file) = self.open_if_present(path, Access::Read)? else {
            return Ok(Vec::new());
        };
        let len = file.len()?.min(limit);
        file.read_vec(0, len as usize)
    }

    /// The length of a regular file, or `None` if there is no such file.
    pub fn file_len(&self, path: &Path) -> Result<Option<u64>> {
        Ok(self
            .metadata(path)?
            .filter(fs::Metadata::is_file)
            .map(|metadata| metadata.len()))
    }

    pub fn exists(&self, path: &Path) -> Result<bool> {
        Ok(self.metadata(path)?.is_some())
    }

    /// Whether a hard link can lead from one directory to the other, as far as can be told beforehand.
    pub fn on_same_device(&self, one: &Path, other: &Path) -> Result<bool> {
        Ok(self.device_of(one)? == self.device_of(other)?)
    }

    /// The id of the device that `path` is on, or `None` if `path` does not exist.
    pub fn device_of(&self, path: &Path) -> Result<Option<u64>> {
        Ok(self.metadata(path)?.map(|metadata| metadata.dev()))
    }

    /// Follows the symbolic links in the part of `path` that exists, and appends the rest unchanged.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        for ancestor in path.ancestors() {
            if let Ok(resolved) = ancestor.canonicalize()
                && let Ok(rest) = path.strip_prefix(ancestor)
            {
                return resolved.join(rest);
            }
        }
        path.to_owned()
    }

    fn metadata(&self, path: &Path) -> Result<Option<fs::Metadata>> {
        none_if_missing(self.call(Op::Stat, path, None, || fs::metadata(path)))
    }

    /// Lists the names in a directory, sorted. A missing directory lists as empty.
    pub fn list(&self, dir: &Path) -> Result<Vec<String>> {
        let listed = self.call(Op::List, dir, None, || read_names(dir));
        let mut names = none_if_missing(listed)?.unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    /// Creates a directory and its missing parents. None of them is durable until its parent is synced.
    pub fn create_dir(&self, dir: &Path) -> Result<()> {
        self.call(Op::CreateDir, dir, None, || match &self.never_created {
            Some(base) if dir.starts_with(base) => create_dirs_below(base, dir),
            // Creating a missing ancestor would be the first step towards creating `base`.
            Some(base) if base.starts_with(dir) => fs::metadata(dir).map(drop),
            _ => create_dirs(dir),
        })
    }

    /// Creates a directory and its missing parents, durably.
    pub fn create_dir_durably(&self, dir: &Path) -> Result<()> {
        let Some(parent) = dir.parent() else { return Ok(()) };
        if !self.exists(parent)? {
            self.create_dir_durably(parent)?;
        }
        let parent = match self.open_dir(parent) {
            // A parent that can be traversed but not read was not created by the store, so it needs no sync.
            Err(error) if error.is_io(ErrorKind::PermissionDenied) => return self.create_dir(dir),
            result => result?,
        };
        self.create_dir(dir)?;
        parent.sync()
    }

    /// Creates an empty file, unless there is one, and syncs its directory.
    pub fn create_durably(&self, path: &Path) -> Result<()> {
        let parent = self.open_parent(path)?;
        self.open(path, Access::Create)?;
        parent.sync()
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &Path) -> Result<()> {
        none_if_missing(self.call(Op::Remove, path, None, || fs::remove_file(path))).map(drop)
    }

    /// Removes a directory with all that is in it, if it is there.
    pub fn remove_tree(&self, dir: &Path) -> Result<()> {
        for name in self.list(dir)? {
            let path = dir.join(name);
            // A symbolic link is removed, not followed.
            let metadata = none_if_missing(self.call(Op::Stat, &path, None, || fs::symlink_metadata(&path)))?;
            if metadata.is_some_and(|metadata| metadata.is_dir()) {
                self.remove_tree(&path)?;
            } else {
                self.remove(&path)?;
            }
        }
        self.remove_dir_if_empty(dir)
    }

    pub fn remove_dir_if_empty(&self, dir: &Path) -> Result<()> {
        match none_if_missing(self.call(Op::Remove, dir, None, || fs::remove_dir(dir))) {
            Err(error) if error.is_io(ErrorKind::DirectoryNotEmpty) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Removes a file, and syncs its directory.
    pub fn remove_durably(&self, path: &Path) -> Result<()> {
        let parent = self.open_parent(path)?;
        self.remove(path)?;
        parent.sync()
    }

    /// Syncs the directory that contains `path`, which makes the creation, renaming or removal of `path` durable.
    pub fn sync_parent(&self, path: &Path) -> Result<()> {
        self.open_parent(path)?.sync()
    }

    /// The used and free bytes of the filesystem that contains `dir`.
    pub fn space(&self, dir: &Path) -> Result<Space> {
        let real = self.call(Op::Stat, dir, None, || sys::space_at(dir))?;
        Ok(self.seam.as_ref().map_or(real, |seam| seam.space(dir, real)))
    }

    /// Creates a hard link.
    pub fn link(&self, existing: &Path, new: &Path) -> Result<()> {
        self.call(Op::Link, new, None, || fs::hard_link(existing, new))
    }

    /// Creates a hard link, and syncs its directory.
    pub fn link_durably(&self, existing: &Path, new: &Path) -> Result<()> {
        let parent = self.open_parent(new)?;
        self.link(existing, new)?;
        parent.sync()
    }

    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.call(Op::Rename, to, None, || fs::rename(from, to))
    }

    /// Moves a file or a directory to another directory, and syncs the new parent and then the old one.
    pub fn move_durably(&self, from: &Path, to: &Path) -> Result<()> {
        let new_parent = self.open_parent(to)?;
        let old_parent = self.open_parent(from)?;
        self.rename(from, to)?;
        new_parent.sync()?;
        old_parent.sync()
    }

    pub fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.open_dir(dir)?.sync()
    }

    /// Syncs everything on the filesystem that contains `dir`. Returns false if the system has no call for that.
    pub fn sync_filesystem(&self, dir: &Path) -> Result<bool> {
        self.open_dir(dir)?.sync_filesystem()
    }

    /// Whether a write through a mapping is sure to use the block that was reserved for it. A block that is copied on
    /// write needs a new one instead, so a full disk would raise SIGBUS.
    pub fn honours_reservations(&self, dir: &Path) -> Result<bool> {
        self.call(Op::Stat, dir, None, || sys::honours_reservations(&fs::File::open(dir)?))
    }

    /// Makes the system call `run`, through the seam if there is one, and turns its failure into an [`Error`].
    fn call<T>(
        &self,
        op: Op,
        path: &Path,
        file: Option<&fs::File>,
        mut run: impl FnMut() -> io::Result<T>,
    ) -> Result<T> {
        let result = match &self.seam {
            None => run(),
            Some(seam) => call_through_seam(
                seam.as_ref(),
                &Call {
                    op: op.clone(),
                    path,
                    file,
                },
                run,
            ),
        };
        result.map_err(|cause| error_of(&op, path, cause))
    }
}

/// The error for a call `op` on `path` that has failed with `cause`.
fn error_of(op: &Op, path: &Path, cause: io::Error) -> Error {
    // A failed sync is never reported as transient, which callers retry: whatever reason the kernel gives, it may have
    // dropped the data.
    if !op.is_sync() {
        if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
            return Error::disk_full(path);
        }
        if let Some(resource) = exhausted_resource(op, &cause) {
            return Error::OutOfResources {
                resource,
                attempt: format!("{} {}", op.action(), path.display()),
                cause: Arc::new(cause),
            };
        }
    }
    Error::Io {
        action: op.action(),
        path: path.to_owned(),
        cause: Arc::new(cause),
    }
}

/// What has run out, if that is why a call `op` has failed with `cause`.
fn exhausted_resource(op: &Op, cause: &io::Error) -> Option<&'static str> {
    match (cause.raw_os_error()?, op) {
        (libc::EMFILE, _) => Some("file descriptors (ulimit -n)"),
        (libc::ENFILE, _) => Some("file descriptors (fs.file-max)"),
        (libc::ENOMEM, Op::Map) => Some("memory or mappings (ulimit -v, vm.max_map_count)"),
        (libc::EAGAIN, Op::Map) => Some("lockable memory (ulimit -l)"),
        (libc::ENOMEM, _) => Some("memory"),
        _ => None,
    }
}

/// Lets `seam` make the call or fail it. A seam only sees `io::Result<()>`, so the call's value is passed around it.
fn call_through_seam<T>(seam: &dyn Seam, call: &Call<'_>, mut run: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut value = None;
    seam.call(call, &mut || {
        value = Some(run()?);
        Ok(())
    })?;
    value.ok_or_else(|| io::Error::other("the seam skipped the call"))
}

/// Creates `dir` and its missing parents below `base`, which must exist.
fn create_dirs_below(base: &Path, dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| dir != base) else {
        return fs::metadata(base).map(drop);
    };
    create_dirs_below(base, parent)?;
    create_one_dir(dir)
}

/// Creates `dir` and its missing ancestors.
fn create_dirs(dir: &Path) -> io::Result<()> {
    match (create_one_dir(dir), dir.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            create_dirs(parent)?;
            create_one_dir(dir)
        }
        (created, _) => created,
    }
}

fn create_one_dir(dir: &Path) -> io::Result<()> {
    match fs::create_dir(dir) {
        Ok(()) => give_to_owner(dir),
        Err(_) if dir.is_dir() || dir.as_os_str().is_empty() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

fn read_names(dir: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

/// Turns the error for a path that does not exist into `None`.
fn none_if_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_io(ErrorKind::NotFound) || error.is_io(ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}
