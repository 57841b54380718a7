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

    /// The same, with whatever `fill` writes.
    pub fn replace_with(&self, path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let spare = Self::sibling(path, Self::SPARE_EXTENSION);
        // After a crash, one that is left may be a second name of the file itself.
        self.remove(&spare)?;
        let file = self.open(&spare, Access::Create)?;
        fill(&file).and_then(|()| file.sync()).or_else(|error| self.remove(&spare).and(Err(error)))?;
        self.rename(&spare, path)?;
        self.sync_parent(path)
    }

    /// `path` with one more extension.
    pub fn sibling(path: &Path, extension: &str) -> PathBuf {
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".{extension}"));
        name.into()
    }
}
