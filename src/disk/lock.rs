//! The directory lock: an `fcntl` lock on the first byte of `lock`, which is what Java takes.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};

use super::{Access, Disk, File, Op, sys};
use crate::error::{Error, Result};

pub(crate) struct DirLock {
    file: File,
    /// The log's directories, which another store could name too. Java would stumble over a lock file in one, so they are locked themselves.
    dirs: Vec<File>,
}

impl DirLock {
    pub fn acquire(disk: &Disk, path: &Path) -> Result<Self> {
        let file = disk.open(path, Access::Create)?;
        match file.call(Op::Lock, |file| sys::set_lock(file, true))? {
            true => Ok(Self { file, dirs: Vec::new() }),
            false => Err(Error::Locked { path: path.to_owned() }),
        }
    }

    /// Locks those of `dirs` that exist, and that it has not yet.
    pub fn extend_to(&mut self, disk: &Disk, dirs: &[PathBuf]) -> Result<()> {
        for dir in dirs {
            let is_new = |_: &File| self.dirs.iter().all(|locked| locked.path() != dir);
            let Some(opened) = disk.open_if_present(dir, Access::Read)?.filter(is_new) else { continue };
            // Where directories cannot be locked, the store's own lock must do.
            if opened.call(Op::Lock, |dir| Ok(matches!(dir.try_lock(), Err(TryLockError::WouldBlock))))? {
                return Err(Error::Locked { path: dir.clone() });
            }
            self.dirs.push(opened);
        }
        Ok(())
    }

    /// Whether someone holds the lock now. This takes nothing and changes nothing.
    pub fn is_held(disk: &Disk, path: &Path) -> Result<bool> {
        match disk.open_if_present(path, Access::Read)? {
            Some(file) => file.call(Op::Lock, sys::is_locked),
            None => Ok(false),
        }
    }

    /// Durably replaces the four bytes that Java overwrites whenever it starts.
    pub fn write_token(&self, token: [u8; 4]) -> Result<()> {
        self.file.write(0, &token)?;
        self.file.sync()
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child that has yet to exec shares the descriptor.
        self.dirs.iter().for_each(|dir| _ = dir.call(Op::Lock, std::fs::File::unlock));
        if let Err(error) = self.file.call(Op::Lock, |file| sys::set_lock(file, false)) {
            log::warn!("{error}");
        }
    }
}
