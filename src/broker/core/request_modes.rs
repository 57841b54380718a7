//! Whether a group's Java consumers pull a topic or pop it, where they leave that choice to the broker.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::acl::{Action, Caller};
use super::error::{BrokerError, Result};
use super::event_log::EventLog;
use super::groups::Groups;
use super::json_file;
use super::names::RETRY_PREFIX;
use super::settings::{CurrentSettings, RequestMode};
use super::topics::Topics;

const MAX_FILE_LEN: usize = 1 << 20;

/// RocketMQ's `SetMessageRequestModeRequestBody`, which is also a row of its file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModeRow {
    topic: String,
    consumer_group: String,
    #[serde(default)]
    mode: RequestMode,
    /// Only RocketMQ uses this. Here every POP consumer shares every queue.
    #[serde(default)]
    pop_share_queue_num: i32,
}

impl fmt::Display for ModeRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} for group {:?} in topic {:?}",
            self.mode, self.consumer_group, self.topic
        )
    }
}

/// The content of `config/messageRequestMode.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ModeTable {
    /// By topic and group.
    message_request_mode_map: BTreeMap<String, BTreeMap<String, ModeRow>>,
}

pub struct RequestModes {
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    settings: Arc<CurrentSettings>,
    events: Arc<EventLog>,
    table: RwLock<ModeTable>,
    /// The file's path, whose lock is held while the table is changed.
    path: Mutex<PathBuf>,
}

impl RequestModes {
    pub(super) fn load(
        dir: &Path,
        topics: &Arc<Topics>,
        groups: &Arc<Groups>,
        settings: &Arc<CurrentSettings>,
        events: &Arc<EventLog>,
    ) -> Self {
        let path = dir.join("config/messageRequestMode.json");
        // A group whose mode is lost pulls from its committed offsets, and so misses nothing.
        let table = json_file::load(&path).unwrap_or_else(|error| {
            log::warn!("every group has the default consume mode: {error}");
            ModeTable::default()
        });
        Self {
            topics: topics.clone(),
            groups: groups.clone(),
            settings: settings.clone(),
            events: events.clone(),
            table: RwLock::new(table),
            path: Mutex::new(path),
        }
    }

    pub fn mode_of(&self, group: &str, topic: &str) -> RequestMode {
        if topic.starts_with(RETRY_PREFIX) {
            return RequestMode::Pull;
        }
        let table = self.table.read();
        let row = table
            .message_request_mode_map
            .get(topic)
            .and_then(|rows| rows.get(group));
        row.map_or(self.settings.get().default_request_mode, |row| row.mode)
    }

    /// This waits for the disk.
    pub fn set(&self, caller: &Caller, row: ModeRow) -> Result<()> {
        caller.authorize(Action::ChangeGroup {
            group: &row.consumer_group,
        })?;
        if row.topic.starts_with(RETRY_PREFIX) {
            return Err(BrokerError::denied("a retry topic is always pulled"));
        }
        self.topics.existing_or_new(&row.topic)?;
        self.groups.admit(&row.consumer_group)?;
        self.change(|table| {
            let rows = table.message_request_mode_map.entry(row.topic.clone()).or_default();
            rows.insert(row.consumer_group.clone(), row.clone());
        })?;
        self.events.change(caller, format_args!("set the consume mode {row}"));
        Ok(())
    }

    pub fn export(&self) -> ModeTable {
        self.table.read().clone()
    }

    /// Takes over the master's table. This waits for the disk if that has changed.
    pub fn import(&self, of_master: ModeTable) -> Result<()> {
        self.change(|table| *table = of_master)
    }

    fn change(&self, edit: impl FnOnce(&mut ModeTable)) -> Result<()> {
        let path = self.path.lock();
        let mut changed = self.export();
        edit(&mut changed);
        if changed != *self.table.read() {
            json_file::save(&path, &changed, MAX_FILE_LEN)?;
            *self.table.write() = changed;
        }
        Ok(())
    }
}
