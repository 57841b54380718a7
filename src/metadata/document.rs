//! Loading, changing and saving one of RocketMQ's JSON metadata files.
//!
//! A file's root object has one member that the store uses, called its *table*, such as `offsetTable`. Whatever else
//! the file contains is preserved. As in RocketMQ, each file has a backup beside it, with the extension `.bak`.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::json::{Object, ensure_object};
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::loose_json;

const MAX_FILE_BYTES: u64 = 256 << 20;
/// The member by which name servers and replicas see that a file has changed.
const DATA_VERSION: &str = "dataVersion";

/// One metadata file, and its content in memory.
pub(super) struct Document {
    disk: Disk,
    path: PathBuf,
    table_name: &'static str,
    state: Mutex<State>,
    /// Locked, before `state`, while the file is written.
    write_lock: Mutex<FileCondition>,
}

struct State {
    /// The file's content, or the reason why neither the file nor its backup could be loaded.
    root: Result<Object>,
    has_unsaved_changes: bool,
    /// Whether changes are refused, because the store is closed.
    is_closed: bool,
    /// Why the last save failed, if it did.
    save_error: Option<Error>,
}

impl State {
    fn root_mut(&mut self) -> Result<&mut Object> {
        self.root.as_mut().map_err(|error| error.clone())
    }

    fn check_not_closed(&self) -> Result<()> {
        if self.is_closed { Err(Error::Closed) } else { Ok(()) }
    }
}

/// The condition of the file on disk, which decides under which name the next write keeps that file.
#[derive(Clone, Copy)]
enum FileCondition {
    /// The file is readable or missing. The next write keeps it as the `.bak`.
    Good,
    /// The file is unreadable, and must not become the `.bak`. The next write keeps it as `.damaged`.
    Unreadable,
}

impl Document {
    /// Loads the file at `path`. As in RocketMQ, the `.bak` stands in for a file that is missing or unreadable.
    /// A line is added to `notes` if the backup is used, or if nothing can be loaded.
    pub fn load(disk: &Disk, path: PathBuf, table_name: &'static str, notes: &mut Vec<String>) -> Self {
        let loaded = read_root(disk, &path, table_name);
        let condition = if loaded.is_ok() {
            FileCondition::Good
        } else {
            FileCondition::Unreadable
        };
        let root = match loaded {
            Ok(Some(root)) => Ok(root),
            Ok(None) => load_backup(disk, &path, table_name, None, notes),
            Err(reason) => load_backup(disk, &path, table_name, Some(reason), notes),
        };
        if let Err(error) = &root {
            notes.push(error.to_string());
        }
        let state = State {
            root,
            has_unsaved_changes: false,
            is_closed: false,
            save_error: None,
        };
        Self {
            disk: disk.clone(),
            path,
            table_name,
            state: Mutex::new(state),
            write_lock: Mutex::new(condition),
        }
    }

    /// Calls `read_table` with the table, and returns its result.
    pub fn read<T>(&self, read_table: impl FnOnce(&Object) -> T) -> Result<T> {
        let mut state = self.state.lock();
        let table = ensure_object(state.root_mut()?, self.table_name);
        Ok(read_table(table))
    }

    /// Changes the table in memory, for a later [`Self::save`] to write. `change` returns whether it changed anything.
    pub fn change_in_memory(&self, change: impl FnOnce(&mut Object) -> bool) -> Result<()> {
        let mut state = self.state.lock();
        state.check_not_closed()?;
        let table = ensure_object(state.root_mut()?, self.table_name);
        let has_changed = change(table);
        state.has_unsaved_changes |= has_changed;
        Ok(())
    }

    /// Changes the table durably, or not at all.
    /// It must not be used on a document that [`Self::change_in_memory`] is used on.
    pub fn change_durably(&self, change: impl FnOnce(&mut Object) -> Result<()>) -> Result<()> {
        let mut condition = self.write_lock.lock();
        let state = self.state.lock();
        state.check_not_closed()?;
        let old_root = state.root.clone()?;
        drop(state);

        let mut new_root = old_root.clone();
        change(ensure_object(&mut new_root, self.table_name))?;
        if new_root == old_root {
            return Ok(());
        }
        self.replace_root(new_root, &mut condition)
    }

    /// The whole document as JSON text.
    pub fn export(&self) -> Result<String> {
        let state = self.state.lock();
        let root = state.root.clone()?;
        Ok(Value::Object(root).to_string())
    }

    /// Durably replaces the whole document with the JSON in `text`, except that it keeps its own `dataVersion`.
    pub fn import(&self, text: &[u8]) -> Result<()> {
        let refusal = |reason| Error::invalid_request(format!("cannot import {}: {reason}", self.path.display()));
        let mut new_root = parse_root(text, self.table_name).map_err(refusal)?;
        if !new_root.contains_key(self.table_name) {
            return Err(refusal(format!("it has no {}", self.table_name)));
        }

        let mut condition = self.write_lock.lock();
        let state = self.state.lock();
        state.check_not_closed()?;
        let old_root = state.root.clone()?;
        let is_saved = !state.has_unsaved_changes;
        drop(state);

        new_root.remove(DATA_VERSION);
        if let Some(version) = old_root.get(DATA_VERSION) {
            new_root.insert(DATA_VERSION.to_owned(), version.clone());
        }
        if is_saved && new_root == old_root {
            return Ok(());
        }
        self.replace_root(new_root, &mut condition)
    }

    /// Writes `root` to the file, then makes it the content in memory, and then writes it to the backup.
    fn replace_root(&self, mut root: Object, condition: &mut FileCondition) -> Result<()> {
        self.advance_data_version(&mut root);
        let text = serialize(&root);
        self.write_file(&text, condition)?;
        self.state.lock().root = Ok(root);
        // The backup gets the new content too. Such changes are rare, so a backup that lacked the last one could for
        // months say to delete messages that are to be kept.
        if let Err(error) = self.disk.replace(&backup_path(&self.path), &text) {
            log::warn!("{error}");
        }
        Ok(())
    }

    /// Makes every change so far durable.
    pub fn save(&self) -> Result<()> {
        let mut condition = self.write_lock.lock();
        let mut state = self.state.lock();
        if !state.has_unsaved_changes {
            return Ok(());
        }
        state.has_unsaved_changes = false;
        let Ok(root) = &mut state.root else { return Ok(()) };
        self.advance_data_version(root);
        let text = serialize(root);
        drop(state);

        let result = self.write_file(&text, &mut condition);
        let mut state = self.state.lock();
        state.has_unsaved_changes |= result.is_err();
        state.save_error = result.clone().err();
        result
    }

    /// Makes every later change fail with [`Error::Closed`]. Earlier changes can still be saved.
    pub fn refuse_changes(&self) {
        self.state.lock().is_closed = true;
    }

    /// Why the file could not be loaded, or else why the last save failed.
    pub fn last_error(&self) -> Option<Error> {
        let state = self.state.lock();
        match &state.root {
            Err(load_error) => Some(load_error.clone()),
            Ok(_) => state.save_error.clone(),
        }
    }

    /// Increments the counter in `dataVersion`, and sets its timestamp to the present.
    fn advance_data_version(&self, root: &mut Object) {
        let version = ensure_object(root, DATA_VERSION);
        let counter = version.get("counter").and_then(Value::as_i64).unwrap_or(0);
        version.insert("counter".to_owned(), json!(counter.saturating_add(1)));
        version.insert("timestamp".to_owned(), json!(self.disk.now_ms()));
    }

    /// Durably replaces the file with `text`, and keeps the old file under another name.
    fn write_file(&self, text: &[u8], condition: &mut FileCondition) -> Result<()> {
        let file_exists = self.disk.file_len(&self.path)?.is_some();
        if file_exists {
            self.keep_old_file(*condition)?;
        } else if let Some(dir) = self.path.parent() {
            self.disk.create_dir_durably(dir)?;
        }
        self.disk.replace(&self.path, text)?;
        *condition = FileCondition::Good;
        Ok(())
    }

    /// Gives the file a second name, under which it outlives its replacement.
    fn keep_old_file(&self, condition: FileCondition) -> Result<()> {
        let kept_path = match condition {
            FileCondition::Good => backup_path(&self.path),
            FileCondition::Unreadable => Disk::sibling(&self.path, "damaged"),
        };
        self.disk.remove(&kept_path)?;
        // The file is replaced atomically, so a filesystem without hard links can do without the old copy.
        if let Err(error) = self.disk.link(&self.path, &kept_path) {
            log::debug!("{error}");
        }
        Ok(())
    }
}

fn backup_path(path: &Path) -> PathBuf {
    Disk::sibling(path, "bak")
}

/// Loads the backup of the file at `path`. That file is unreadable if there is a `file_error`, and missing if not.
/// If both the file and its backup are missing, the document starts with an empty table.
fn load_backup(
    disk: &Disk,
    path: &Path,
    table_name: &str,
    file_error: Option<String>,
    notes: &mut Vec<String>,
) -> Result<Object> {
    let backup = backup_path(path);
    match (read_root(disk, &backup, table_name), file_error) {
        (Ok(Some(root)), file_error) => {
            let reason = file_error.as_deref().unwrap_or("it is missing");
            notes.push(format!(
                "using {} in place of {}: {reason}",
                backup.display(),
                path.display()
            ));
            Ok(root)
        }
        (_, Some(reason)) => Err(Error::BadMetadata {
            path: path.to_owned(),
            reason,
        }),
        (Err(reason), None) => Err(Error::BadMetadata { path: backup, reason }),
        (Ok(None), None) => Ok(Object::from_iter([(table_name.to_owned(), json!({}))])),
    }
}

/// Reads a file's root object, or `None` if the file is missing. An error is the reason why the file is unreadable.
fn read_root(disk: &Disk, path: &Path, table_name: &str) -> Result<Option<Object>, String> {
    let Some(len) = disk.file_len(path).map_err(|error| error.to_string())? else {
        return Ok(None);
    };
    if len > MAX_FILE_BYTES {
        return Err(format!("it has {len} bytes, over the limit of {MAX_FILE_BYTES}"));
    }
    let text = disk
        .read_prefix(path, MAX_FILE_BYTES)
        .map_err(|error| error.to_string())?;
    parse_root(&text, table_name).map(Some)
}

/// Parses a root object, whose table must be an object if it is present. An error is the reason why `text` is invalid.
fn parse_root(text: &[u8], table_name: &str) -> Result<Object, String> {
    if text.trim_ascii().is_empty() {
        return Err("it is empty".to_owned());
    }
    let root = loose_json::parse(text).map_err(|cause| format!("it is not JSON in UTF-8: {cause}"))?;
    match root.get(table_name) {
        None | Some(Value::Object(_)) => Ok(root),
        Some(_) => Err(format!("its {table_name} is not an object")),
    }
}

fn serialize(root: &Object) -> Vec<u8> {
    serde_json::to_vec_pretty(root).expect("a map with text keys is JSON")
}
