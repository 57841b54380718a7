//! Snapshots: writing the tables to their JSON files.
//!
//! A table is copied a few rows at a time, so that commits and puts go on meanwhile. A snapshot thus has every change
//! from before it began, and perhaps some later ones, which recovery applies again.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::Metadata;
use super::json::{Object, ensure_object, take_object};
use super::json_file::{Backup, JsonFile, to_text};
use super::table::LoadedTable;
use crate::disk::Disk;
use crate::error::Result;
use crate::format::changes::TableId;
use crate::layout::Layout;

const ROWS_PER_LOCK: usize = 256;
/// Routine snapshots write no more bytes a second than this on average, so large tables are written seldom.
const BYTES_PER_SECOND: u64 = 32 << 10;

/// What RocketMQ calls a table's file, and the table within it.
pub(super) struct FileNames {
    pub file: &'static str,
    pub table: &'static str,
}

impl FileNames {
    pub fn of(id: TableId) -> Self {
        match id {
            TableId::Topics => Self {
                file: "topics.json",
                table: "topicConfigTable",
            },
            TableId::Groups => Self {
                file: "subscriptionGroup.json",
                table: "subscriptionGroupTable",
            },
            TableId::Offsets => Self {
                file: "consumerOffset.json",
                table: "offsetTable",
            },
        }
    }
}

pub(super) struct SnapshotFiles {
    /// By [`TableId`].
    files: [JsonFile; 3],
    /// When the next routine snapshot may be written.
    next_routine_at: Instant,
    is_suspended: bool,
}

impl SnapshotFiles {
    pub fn new(disk: &Disk, layout: &Layout) -> Self {
        let file_of = |id| {
            let names = FileNames::of(id);
            JsonFile::new(disk, layout.config_dir().join(names.file), names.table)
        };
        Self {
            files: TableId::ALL.map(file_of),
            next_routine_at: Instant::now(),
            is_suspended: false,
        }
    }

    pub fn load(&mut self, id: TableId, notes: &mut Vec<String>) -> Result<LoadedTable> {
        let mut other_members = self.files[id as usize].load(notes)?;
        let rows = take_object(&mut other_members, FileNames::of(id).table);
        Ok(LoadedTable { rows, other_members })
    }
}

/// A table as it is to be written.
struct Snapshot {
    id: TableId,
    root: Object,
    /// It has at least this many of the table's changes.
    change_count: i64,
}

impl Metadata {
    /// The log offset of the first logged change that the snapshots may lack. Recovery needs the log from there on.
    pub fn first_unsaved(&self) -> Option<u64> {
        self.tables.lock().replay_start()
    }

    /// The log offset at which the last logged change ends, or 0 if there has been none since the snapshots were loaded.
    pub fn last_logged_end(&self) -> u64 {
        self.tables.lock().last_logged_end
    }

    /// Calls `save` if there are direct changes. They count as saved only if it succeeds. Calls must not overlap.
    pub fn save_direct_changes_with(&self, save: impl FnOnce() -> Result<()>) -> Result<()> {
        let has_direct_changes = std::mem::take(&mut self.tables.lock().has_direct_changes);
        if !has_direct_changes {
            return Ok(());
        }
        save().inspect_err(|_| self.tables.lock().has_direct_changes = true)
    }

    /// Whether some committed offset is in no snapshot.
    pub fn has_unsaved_commits(&self) -> bool {
        let tables = self.tables.lock();
        let has_changed_rows = tables.table(TableId::Offsets).head().has_unsaved_changes();
        has_changed_rows || !tables.pending.is_empty() || !tables.gathered.is_empty()
    }

    /// How many rows the three tables have.
    pub fn row_count(&self) -> usize {
        let tables = self.tables.lock();
        TableId::ALL.into_iter().map(|id| tables.table(id).len()).sum()
    }

    /// Whether the tables are empty, and have not changed since the open.
    pub fn is_pristine(&self) -> bool {
        let tables = self.tables.lock();
        TableId::ALL
            .into_iter()
            .map(|id| tables.table(id))
            .all(|table| table.len() == 0 && table.head().change_count == 0)
    }

    /// Whether enough time has passed since the last snapshot for its size.
    pub fn is_routine_snapshot_allowed(&self) -> bool {
        Instant::now() >= self.snapshots.lock().next_routine_at
    }

    /// Writes no more snapshots. A replica does so before it truncates its log, so that they keep no change that goes.
    pub fn suspend_snapshots(&self) {
        self.snapshots.lock().is_suspended = true;
    }

    pub fn are_snapshots_suspended(&self) -> bool {
        self.snapshots.lock().is_suspended
    }

    /// Writes the snapshots of the tables that have changed. `secure_log_to` first gets the log offset up to which the
    /// log must be safe for that, and can prevent the writing with an error.
    ///
    /// Returns a log offset below which the snapshots have every change.
    pub fn save_snapshots(&self, secure_log_to: impl FnOnce(u64) -> Result<()>) -> Result<u64> {
        let mut files = self.snapshots.lock();
        if files.is_suspended {
            return Ok(0);
        }
        let mut tables = self.tables.lock();
        let covered_end = tables.first_still_dropped().unwrap_or(tables.last_logged_end);
        tables.first_since_snapshot = None;
        let mut changed = TableId::ALL.to_vec();
        changed.retain(|&id| tables.table(id).head().has_unsaved_changes());
        drop(tables);

        self.write_snapshots(&mut files, &changed, secure_log_to)?;
        let mut tables = self.tables.lock();
        tables.first_unsaved = tables.first_since_snapshot;
        Ok(covered_end)
    }

    fn write_snapshots(
        &self,
        files: &mut SnapshotFiles,
        changed: &[TableId],
        secure_log_to: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        let snapshots: Vec<Snapshot> = changed.iter().map(|&id| self.copy(id)).collect::<Result<_>>()?;
        secure_log_to(self.last_logged_end())?;
        let mut bytes = 0;
        for Snapshot { id, root, change_count } in snapshots {
            let backup = if id == TableId::Offsets {
                Backup::OldContent
            } else {
                Backup::NewContent
            };
            let written = files.files[id as usize].write(&root, backup);
            let mut tables = self.tables.lock();
            tables.save_error = written.clone().err();
            bytes += written?;
            tables.table_mut(id).head_mut().saved_count = change_count;
        }
        files.next_routine_at = Instant::now() + Duration::from_millis(bytes * 1000 / BYTES_PER_SECOND);
        Ok(())
    }

    fn copy(&self, id: TableId) -> Result<Snapshot> {
        let tables = self.tables.lock();
        let head = tables.table(id).head();
        head.check_loaded()?;
        let change_count = head.change_count;
        let mut root = head.root_without_rows();
        drop(tables);

        let mut rows = Object::new();
        let mut last_key: Option<String> = None;
        loop {
            let tables = self.tables.lock();
            let some_rows = tables.table(id).rows_after(last_key.as_deref()).take(ROWS_PER_LOCK);
            let some_rows: Vec<(String, Value)> = some_rows.map(|(key, json)| (key.to_owned(), json)).collect();
            drop(tables);
            let Some((key, _)) = some_rows.last() else { break };
            last_key = Some(key.clone());
            rows.extend(some_rows);
        }
        root.insert(FileNames::of(id).table.to_owned(), Value::Object(rows));
        Ok(Snapshot { id, root, change_count })
    }

    /// A table's file as it would be if every commit so far were in the table.
    pub(super) fn copy_with_pending(&self, id: TableId) -> Result<Object> {
        if id != TableId::Offsets {
            return Ok(self.copy(id)?.root);
        }
        // These are read first, so that a commit which enters the table during the copy is not missed.
        let tables = self.tables.lock();
        let commits = [tables.gathered.clone(), tables.pending.clone()];
        drop(tables);
        let mut root = self.copy(id)?.root;
        let rows = ensure_object(&mut root, FileNames::of(id).table);
        for (key, by_queue) in commits.into_iter().flatten() {
            let offsets = by_queue
                .into_iter()
                .map(|(queue_id, offset)| (queue_id.to_string(), Value::from(offset)));
            ensure_object(rows, &key).extend(offsets);
        }
        Ok(root)
    }

    /// What a snapshot of each table would be now, except of a table that has never had a file or a row.
    pub fn snapshot_texts(&self) -> Result<Vec<SnapshotText>> {
        let mut texts = Vec::new();
        for id in TableId::ALL {
            let tables = self.tables.lock();
            let table = tables.table(id);
            let is_unused = table.len() == 0 && table.head().change_count == 0 && table.head().other_members.is_empty();
            drop(tables);
            if !is_unused {
                let text = to_text(&self.copy(id)?.root);
                texts.push(SnapshotText {
                    file_name: FileNames::of(id).file,
                    text,
                });
            }
        }
        Ok(texts)
    }
}

/// The content of one file in `config/`.
pub(crate) struct SnapshotText {
    pub file_name: &'static str,
    pub text: Vec<u8>,
}
