//! Keeping a store usable by its owner when root works on it.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

const ROOT: u32 = 0;
/// A directory with this bit, such as `/tmp`, is shared, and its owner has no claim to what is in it.
const STICKY_BIT: u32 = 0o1000;

/// If this process is root's, gives root's file or directory at `path` to the owner of the directory that it is in.
///
/// A failure is ignored: some file systems have no owners, and root in a container may not give files away.
pub fn give_to_owner(path: &Path) {
    // SAFETY: the call has no preconditions.
    if unsafe { libc::geteuid() } != ROOT {
        return;
    }
    let Some(Ok(dir)) = path.parent().map(|parent| fs::metadata(parent.join("."))) else {
        return;
    };
    if dir.uid() == ROOT || dir.mode() & STICKY_BIT != 0 {
        return;
    }
    // A file with a second name may be one of root's own, which the directory's owner has linked there.
    let is_roots = |found: fs::Metadata| found.uid() == ROOT && (found.is_dir() || found.nlink() == 1);
    if fs::symlink_metadata(path).is_ok_and(is_roots) {
        _ = lchown(path, Some(dir.uid()), Some(dir.gid()));
    }
}
