//! `delayOffset.json`, which belongs to the broker. The store only imports and exports it.

use parking_lot::Mutex;

use super::json::Object;
use super::json_file::{Backup, DATA_VERSION, JsonFile, advance_data_version, parse_import};
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::layout::Layout;

const FILE_NAME: &str = "delayOffset.json";
const TABLE_NAME: &str = "offsetTable";

pub(super) struct DelayOffsets {
    /// This is locked while the file is written, and is `None` once the store is closed.
    file: Mutex<Option<JsonFile>>,
    /// The file's content, or why neither the file nor its backup could be loaded.
    root: Mutex<Result<Object>>,
}

impl DelayOffsets {
    pub fn load(disk: &Disk, layout: &Layout, notes: &mut Vec<String>) -> Self {
        let mut file = JsonFile::new(disk, layout.config_dir().join(FILE_NAME), TABLE_NAME);
        let root = Mutex::new(file.load(notes));
        Self {
            file: Mutex::new(Some(file)),
            root,
        }
    }

    pub fn root(&self) -> Result<Object> {
        self.root.lock().clone()
    }

    /// Durably replaces the file with the JSON in `text`, except that it keeps its own `dataVersion`.
    pub fn import(&self, text: &[u8], now_ms: i64) -> Result<()> {
        let mut new_root = parse_import(text, FILE_NAME, TABLE_NAME)?;
        let mut file = self.file.lock();
        let file = file.as_mut().ok_or(Error::Closed)?;
        let old_root = self.root()?;
        new_root.remove(DATA_VERSION);
        if let Some(version) = old_root.get(DATA_VERSION) {
            new_root.insert(DATA_VERSION.to_owned(), version.clone());
        }
        if new_root != old_root {
            advance_data_version(&mut new_root, 1, now_ms);
            file.write(&new_root, Backup::NewContent)?;
            *self.root.lock() = Ok(new_root);
        }
        Ok(())
    }

    pub fn refuse_changes(&self) {
        *self.file.lock() = None;
    }
}
