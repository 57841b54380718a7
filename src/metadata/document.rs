//! One JSON file: a table that we use, and whatever else is in it, which is kept.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::loose_json;

const MAX_BYTES: u64 = 256 << 20;
const VERSION: &str = "dataVersion";

pub(super) type Table = Map<String, Value>;

pub(super) struct Document {
    disk: Disk,
    path: PathBuf,
    table_name: &'static str,
    state: Mutex<State>,
    /// Held while the file is written. True if the file holds something unreadable, which must not become the `.bak`.
    is_file_bad: Mutex<bool>,
}

struct State {
    root: Result<Table>,
    is_unsaved: bool,
    is_sealed: bool,
    save_failure: Option<Error>,
}

impl Document {
    /// As in RocketMQ, the `.bak` stands in for a file that is missing or unreadable.
    pub fn load(disk: &Disk, path: PathBuf, table_name: &'static str, notes: &mut Vec<String>) -> Self {
        let bak = Disk::sibling(&path, "bak");
        let main = read(disk, &path, table_name);
        let is_file_bad = main.is_err();
        let root = match main {
            Ok(Some(root)) => Ok(root),
            main => match (read(disk, &bak, table_name), main) {
                (Ok(Some(root)), main) => {
                    let why = main.err().unwrap_or("it is missing".to_owned());
                    notes.push(format!("using {} in place of {}: {why}", bak.display(), path.display()));
                    Ok(root)
                }
                (_, Err(reason)) => Err(Error::BadMetadata { path: path.clone(), reason }),
                (Err(reason), _) => Err(Error::BadMetadata { path: bak, reason }),
                (Ok(None), Ok(_)) => Ok(Table::from_iter([(table_name.to_owned(), json!({}))])),
            },
        };
        notes.extend(root.as_ref().err().map(Error::to_string));
        let state = State { root, is_unsaved: false, is_sealed: false, save_failure: None };
        Self { disk: disk.clone(), path, table_name, state: Mutex::new(state), is_file_bad: is_file_bad.into() }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Table) -> T) -> Result<T> {
        Ok(look(self.table(self.state.lock().root.as_mut().map_err(|error| error.clone())?)))
    }

    /// Changes the table in memory. `change` says whether it did.
    pub fn change(&self, change: impl FnOnce(&mut Table) -> bool) -> Result<()> {
        let state = &mut *self.state.lock();
        if state.is_sealed {
            return Err(Error::Closed);
        }
        state.is_unsaved |= change(self.table(state.root.as_mut().map_err(|error| error.clone())?));
        Ok(())
    }

    /// Changes the table durably, or not at all. For a document that [`Self::change`] is not used on.
    pub fn change_durably(&self, change: impl FnOnce(&mut Table) -> Result<()>) -> Result<()> {
        let mut is_file_bad = self.is_file_bad.lock();
        let state = self.state.lock();
        let before = if state.is_sealed { Err(Error::Closed) } else { state.root.clone() }?;
        drop(state);
        let mut root = before.clone();
        change(self.table(&mut root))?;
        if root == before { Ok(()) } else { self.replace(root, &mut is_file_bad) }
    }

    pub fn export(&self) -> Result<String> {
        Ok(Value::Object(self.state.lock().root.clone()?).to_string())
    }

    /// Durably puts `text` in the place of all that the file has but its version.
    pub fn import(&self, text: &[u8]) -> Result<()> {
        let refuse = |reason| Error::invalid_request(format!("cannot import {}: {reason}", self.path.display()));
        let mut imported = parse(text, self.table_name).map_err(refuse)?;
        if !imported.contains_key(self.table_name) {
            return Err(refuse(format!("it has no {}", self.table_name)));
        }
        let mut is_file_bad = self.is_file_bad.lock();
        let state = self.state.lock();
        let before = if state.is_sealed { Err(Error::Closed) } else { state.root.clone() }?;
        let is_saved = !state.is_unsaved;
        drop(state);
        imported.remove(VERSION);
        imported.extend(before.get(VERSION).map(|version| (VERSION.to_owned(), version.clone())));
        if imported == before && is_saved { Ok(()) } else { self.replace(imported, &mut is_file_bad) }
    }

    fn replace(&self, mut root: Table, is_file_bad: &mut bool) -> Result<()> {
        let text = self.text_of_next_version(&mut root);
        self.write(&text, is_file_bad)?;
        self.state.lock().root = Ok(root);
        // Changes are rare, so a `.bak` that lacked the last would for months say to delete what is to be kept.
        self.disk.replace(&Disk::sibling(&self.path, "bak"), &text).unwrap_or_else(|error| log::warn!("{error}"));
        Ok(())
    }

    /// Makes every change so far durable.
    pub fn save(&self) -> Result<()> {
        let mut is_file_bad = self.is_file_bad.lock();
        let mut state = self.state.lock();
        let (true, Ok(root)) = (std::mem::take(&mut state.is_unsaved), &mut state.root) else { return Ok(()) };
        let text = self.text_of_next_version(root);
        drop(state);
        let written = self.write(&text, &mut is_file_bad);
        let mut state = self.state.lock();
        state.is_unsaved |= written.is_err();
        state.save_failure = written.clone().err();
        written
    }

    pub fn seal(&self) {
        self.state.lock().is_sealed = true;
    }

    pub fn trouble(&self) -> Option<Error> {
        let state = self.state.lock();
        state.root.as_ref().err().or(state.save_failure.as_ref()).cloned()
    }

    fn table<'a>(&self, root: &'a mut Table) -> &'a mut Table {
        object_at(root, self.table_name)
    }

    /// Name servers and replicas go by `dataVersion` to see that something has changed.
    fn text_of_next_version(&self, root: &mut Table) -> Vec<u8> {
        let version = object_at(root, VERSION);
        let counter = version.get("counter").and_then(Value::as_i64).unwrap_or(0).saturating_add(1);
        version.extend([("counter".to_owned(), json!(counter)), ("timestamp".to_owned(), json!(self.disk.now_ms()))]);
        serde_json::to_vec_pretty(root).expect("a map with text keys is JSON")
    }

    fn write(&self, text: &[u8], is_file_bad: &mut bool) -> Result<()> {
        let disk = &self.disk;
        match disk.file_len(&self.path)? {
            None => self.path.parent().map_or(Ok(()), |dir| disk.create_dir_durably(dir))?,
            Some(_) => {
                let kept = Disk::sibling(&self.path, if *is_file_bad { "damaged" } else { "bak" });
                disk.remove(&kept)?;
                // The file is replaced atomically, so a filesystem without links does without the old copy.
                disk.link(&self.path, &kept).unwrap_or_else(|error| log::debug!("{error}"));
            }
        }
        disk.replace(&self.path, text)?;
        *is_file_bad = false;
        Ok(())
    }
}

/// The object that `parent` has as `name`, which takes the place of anything else.
pub(super) fn object_at<'a>(parent: &'a mut Table, name: &str) -> &'a mut Table {
    if !parent.get(name).is_some_and(Value::is_object) {
        parent.insert(name.to_owned(), json!({}));
    }
    parent.get_mut(name).and_then(Value::as_object_mut).expect("it was just made so")
}

/// A whole number from 0 up, which RocketMQ also reads as `"5"` or `5.0`.
pub(super) fn whole_number(value: &Value) -> Option<u64> {
    let from_float =
        || value.as_f64().filter(|number| number.fract() == 0.0 && *number >= 0.0).map(|number| number as u64);
    value.as_u64().or_else(from_float).or_else(|| value.as_str()?.trim().parse().ok())
}

/// `None` for a file that is missing.
fn read(disk: &Disk, path: &Path, table_name: &str) -> Result<Option<Table>, String> {
    match disk.file_len(path).map_err(|error| error.to_string())? {
        None => return Ok(None),
        Some(len) if len > MAX_BYTES => return Err(format!("it has {len} bytes, over the limit of {MAX_BYTES}")),
        Some(_) => {}
    }
    let text = disk.read_start(path, MAX_BYTES).map_err(|error| error.to_string())?;
    parse(&text, table_name).map(Some)
}

fn parse(text: &[u8], table_name: &str) -> Result<Table, String> {
    if text.trim_ascii().is_empty() {
        return Err("it is empty".to_owned());
    }
    let root = loose_json::parse(text).map_err(|cause| format!("it is not JSON in UTF-8: {cause}"))?;
    match root.get(table_name) {
        None | Some(Value::Object(_)) => Ok(root),
        Some(_) => Err(format!("its {table_name} is not an object")),
    }
}
