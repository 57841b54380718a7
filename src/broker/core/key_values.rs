//! The key-value table of a NameServer, which RocketMQ's tools write to. The broker only keeps it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::acl::{Action, Caller};
use super::error::Result;
use super::event_log::EventLog;
use super::json_file;

const MAX_FILE_LEN: usize = 64 << 10;

/// The values of one namespace, by key.
pub type Namespace = BTreeMap<String, String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TableFile {
    config_table: BTreeMap<String, Namespace>,
}

/// The table is small and seldom used, so each call reads its file, and may wait for the disk.
pub struct KeyValues {
    /// The file's path, whose lock is held while the file is changed.
    path: Mutex<PathBuf>,
    events: Arc<EventLog>,
}

impl KeyValues {
    pub fn new(dir: &Path, events: &Arc<EventLog>) -> Self {
        Self {
            path: Mutex::new(dir.join("mqstore.kvConfig.json")),
            events: events.clone(),
        }
    }

    pub fn namespace(&self, name: &str) -> Result<Option<Namespace>> {
        let mut file: TableFile = json_file::load(&self.path.lock())?;
        Ok(file.config_table.remove(name))
    }

    /// Sets a key, or with `None` deletes it.
    pub fn set(&self, caller: &Caller, namespace: &str, key: &str, value: Option<&str>) -> Result<()> {
        caller.authorize(Action::ChangeCluster)?;
        let path = self.path.lock();
        let before: TableFile = json_file::load(&path)?;
        let mut after = before.clone();
        let values = after.config_table.entry(namespace.to_owned()).or_default();
        match value {
            Some(value) => values.insert(key.to_owned(), value.to_owned()),
            None => values.remove(key),
        };
        after.config_table.retain(|_, values| !values.is_empty());
        if after == before {
            return Ok(());
        }
        json_file::save(&path, &after, MAX_FILE_LEN)?;
        self.events
            .change(caller, format_args!("changed {key:?} in the key-value table"));
        Ok(())
    }
}
