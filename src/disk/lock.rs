//! The lock that keeps two writers out of one store: an `fcntl` lock on the first byte of the file `lock`. RocketMQ
//! takes the same lock.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::sys::{self, LockAction};
use super::{Access, Disk, File, Op};
use crate::error::{Error, Result};

/// The resolved paths that this process has locked, by which an error can say whose a lock is.
static LOCKED_HERE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// The exclusive lock on a store and its log directories. Dropping it unlocks them.
pub(crate) struct DirLock {
    file: File,
    /// The log directories, which another store's settings could name too. Each directory is itself locked, because
    /// RocketMQ would not cope with a lock file among its log files.
    dirs: Vec<File>,
    /// This lock's entries in [`LOCKED_HERE`].
    resolved_paths: Vec<PathBuf>,
}

impl DirLock {
    /// Locks the file at `path`, creating it if needed. Fails with [`Error::Locked`] instead of waiting.
    pub fn acquire(disk: &Disk, path: &Path) -> Result<Self> {
        let file = disk.open(path, Access::Create)?;
        let is_acquired = file.call(Op::Lock, |file| sys::set_lock(file, LockAction::Lock))?;
        if !is_acquired {
            return Err(locked_error(disk, path));
        }
        let mut lock = Self {
            file,
            dirs: Vec::new(),
            resolved_paths: Vec::new(),
        };
        lock.register(disk.resolve(path));
        Ok(lock)
    }

    fn register(&mut self, resolved_path: PathBuf) {
        LOCKED_HERE.lock().push(resolved_path.clone());
        self.resolved_paths.push(resolved_path);
    }

    /// Also locks each of `dirs` that exists and is not yet part of this lock.
    pub fn lock_dirs(&mut self, disk: &Disk, dirs: &[PathBuf]) -> Result<()> {
        for dir in dirs {
            let Some(opened) = disk.open_if_present(dir, Access::Read)? else {
                continue;
            };
            if self.dirs.iter().any(|locked| locked.path() == dir) {
                continue;
            }
            let attempt = opened.call(Op::Lock, |dir| Ok(dir.try_lock()))?;
            // Any other failure means that directories cannot be locked here, and the store's lock file must suffice.
            if matches!(attempt, Err(TryLockError::WouldBlock)) {
                return Err(locked_error(disk, dir));
            }
            self.dirs.push(opened);
            self.register(disk.resolve(dir));
        }
        Ok(())
    }

    /// Whether a writer has the file at `path` locked. The check takes no lock and creates no file.
    pub fn is_held(disk: &Disk, path: &Path) -> Result<bool> {
        match disk.open_if_present(path, Access::Read)? {
            Some(file) => file.call(Op::Lock, sys::is_locked),
            None => Ok(false),
        }
    }

    /// Durably replaces the first four bytes of the lock file, which RocketMQ overwrites whenever it starts.
    pub fn write_token(&self, token: [u8; 4]) -> Result<()> {
        self.file.write(0, &token)?;
        self.file.sync()
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child that has yet to exec shares the descriptor.
        for dir in &self.dirs {
            _ = dir.call(Op::Lock, std::fs::File::unlock);
        }
        if let Err(error) = self.file.call(Op::Lock, |file| sys::set_lock(file, LockAction::Unlock)) {
            log::warn!("{error}");
        }
        let mut locked_here = LOCKED_HERE.lock();
        for path in &self.resolved_paths {
            // Another open may have locked the same path by now, and its entry stays.
            if let Some(at) = locked_here.iter().position(|locked| locked == path) {
                locked_here.swap_remove(at);
            }
        }
    }
}

fn locked_error(disk: &Disk, path: &Path) -> Error {
    let resolved_path = disk.resolve(path);
    Error::Locked {
        path: path.to_owned(),
        is_in_this_process: LOCKED_HERE.lock().contains(&resolved_path),
    }
}
