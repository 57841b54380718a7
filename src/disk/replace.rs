//! Replacing a file whole, so that a crash leaves the old one or the new.

use std::path::{Path, PathBuf};

use super::{Access, Disk, File};
use crate::error::Result;

impl Disk {
    /// A crash can leave a file with this after its name.
    pub const SPARE_EXTENSION: &str = "tmp";

    /// Durably gives `path` this content. Its directory must exist.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.replace_with(path, |file| file.write(0, bytes))
    }

    /// Durably gives `path` the content that `fill` writes. Its directory must exist.
    pub fn replace_with(&self, path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let spare = Self::sibling(path, Self::SPARE_EXTENSION);
        self.write_and_rename(&spare, path, fill)?;
        self.sync_parent(path)
    }

    /// Has `fill` write a new file at `spare`, syncs that file, and renames it to `path`.
    /// The new name is durable once the caller has synced the directory of `path`.
    pub fn write_and_rename(&self, spare: &Path, path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        // A spare file that a crash has left may be a second name of the file at `path`.
        self.remove(spare)?;
        let file = self.open(spare, Access::Create)?;
        if let Err(error) = fill(&file).and_then(|()| file.sync()) {
            self.remove(spare)?;
            return Err(error);
        }
        self.rename(spare, path)
    }

    /// `path` with one more extension.
    pub fn sibling(path: &Path, extension: &str) -> PathBuf {
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".{extension}"));
        name.into()
    }
}
