//! The settings that an admin can change while the broker runs.
//!
//! A change is saved in the store's directory, with the configured value that it replaces. It lasts through restarts
//! until the configuration gives that setting anew, so whichever was changed last counts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::BrokerConfig;
use super::report::RETENTION;
use crate::Store;
use crate::broker::core::acl::{Action, Caller};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::event_log::EventLog;
use crate::broker::core::json_file;
use crate::broker::core::settings::{CreationSettings, CurrentSettings};
use crate::broker::core::topics::Topics;
use crate::cli_support::{change_retention, configured_retention};

const FILE: &str = "mqstore.settings.json";
const LIVE_SETTINGS: [&str; 9] = [
    "brokerPermission",
    "autoCreateTopicEnable",
    "autoCreateSubscriptionGroup",
    "defaultTopicQueueNums",
    "maxAutoCreated",
    "traceOn",
    "rejectTransactionMessage",
    "timerMaxDelaySec",
    RETENTION,
];

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    value: String,
    /// The value that the configuration had when the change was made.
    replaces: String,
    /// Whether that value had been given by name, and was not only the default.
    was_given: bool,
}

/// The changes, by the names of their settings.
type Changes = BTreeMap<String, Change>;

struct Layers {
    /// The configuration without the changes.
    configured: BrokerConfig,
    changes: Changes,
}

pub struct LiveConfig {
    store: Store,
    path: PathBuf,
    layers: Mutex<Layers>,
    current: Arc<CurrentSettings>,
    topics: Arc<Topics>,
    events: Arc<EventLog>,
}

impl LiveConfig {
    /// Puts the changes that are saved in `dir` into force, except those whose settings have been configured anew.
    /// `store` must have been opened with [`with_saved_changes`].
    pub fn load(
        configured: &BrokerConfig,
        store: &Store,
        dir: &Path,
        current: &Arc<CurrentSettings>,
        topics: &Arc<Topics>,
        events: &Arc<EventLog>,
    ) -> Result<Self> {
        let path = dir.join(FILE);
        let mut changes: Changes = json_file::load(&path)?;
        let saved_count = changes.len();
        drop_outdated(&mut changes, configured);
        for description in describe(&changes) {
            log::warn!("{description}");
        }
        if changes.len() < saved_count
            && let Err(error) = json_file::save(&path, &changes, usize::MAX)
        {
            log::warn!("{error}");
        }
        current.replace(apply(configured, &changes)?.core);
        let layers = Layers {
            configured: configured.clone(),
            changes,
        };
        Ok(Self {
            store: store.clone(),
            path,
            layers: Mutex::new(layers),
            current: current.clone(),
            topics: topics.clone(),
            events: events.clone(),
        })
    }

    /// The main settings by name. `route_id` is the broker's id now, if it has a role.
    pub fn report(&self, route_id: Option<u64>) -> BTreeMap<&'static str, String> {
        let mut config = self.layers.lock().configured.clone();
        config.core = self.current.get();
        config.report(&self.store.status(), route_id)
    }

    /// Changes all of the settings, which are names with values, or none of them. This waits for the disk.
    pub fn change(&self, caller: &Caller, settings: &[(&str, &str)]) -> Result<()> {
        caller.authorize(Action::ChangeCluster)?;
        let mut layers = self.layers.lock();
        let configured = layers.configured.clone();
        let mut changes = layers.changes.clone();
        for (key, text) in settings {
            let name = live_name(key)?;
            let mut trial = configured.clone();
            trial
                .set(name, text)
                .map_err(|error| BrokerError::invalid_config(error.to_string()))?;
            let change = Change {
                value: trial.value_of(name).unwrap_or_default(),
                replaces: configured.value_of(name).unwrap_or_default(),
                was_given: configured.is_given(name),
            };
            changes.insert(name.to_owned(), change);
        }
        // Without a change of its own, a retention that was not configured would be the one that the store remembers.
        changes.retain(|name, change| change.value != change.replaces || (name == RETENTION && !change.was_given));
        self.put_into_force(&mut layers, Layers { configured, changes })?;
        for (key, text) in settings {
            self.events.change(caller, format_args!("set {key} to {text}"));
        }
        Ok(())
    }

    /// Takes the live settings of a configuration that has been read again. This waits for the disk.
    pub fn reconfigure(&self, new: &BrokerConfig) -> Result<()> {
        let mut layers = self.layers.lock();
        let mut configured = layers.configured.clone();
        configured.take_live_settings(new, &LIVE_SETTINGS);
        let mut changes = layers.changes.clone();
        drop_outdated(&mut changes, &configured);
        for name in LIVE_SETTINGS {
            let value = configured.value_of(name).unwrap_or_default();
            if layers.configured.value_of(name).as_ref() != Some(&value) {
                log::info!("{name} is now {value}");
            }
        }
        self.put_into_force(&mut layers, Layers { configured, changes })
    }

    fn put_into_force(&self, layers: &mut Layers, new: Layers) -> Result<()> {
        let before = apply(&layers.configured, &layers.changes)?;
        let after = apply(&new.configured, &new.changes)?;
        let (retention, is_named) = configured_retention(&after.store);
        if !(new.changes.is_empty() && layers.changes.is_empty()) {
            json_file::save(&self.path, &new.changes, usize::MAX)?;
        }
        if is_named && configured_retention(&before.store) != (retention, is_named) {
            change_retention(&self.store, retention)?;
        }
        self.current.replace(after.core);
        // Some settings, such as `brokerPermission`, show in routes.
        self.topics.route_changes.announce();
        *layers = new;
        Ok(())
    }
}

impl BrokerConfig {
    fn is_given(&self, name: &str) -> bool {
        match name {
            RETENTION => configured_retention(&self.store).1,
            _ => self.given_names.contains(name),
        }
    }

    /// A retention that `new` no longer names stays, as a longer one would at a restart.
    fn take_live_settings(&mut self, new: &Self, names: &[&'static str]) {
        self.core.permission = new.core.permission;
        self.core.allows_traces = new.core.allows_traces;
        self.core.creation = CreationSettings {
            max_table_memory: self.core.creation.max_table_memory,
            ..new.core.creation
        };
        self.core.timers.max_delay = new.core.timers.max_delay;
        self.core.transactions.are_refused = new.core.transactions.are_refused;
        if let (retention, true) = configured_retention(&new.store) {
            self.store = self.store.clone().retention(retention);
        }
        self.given_names.retain(|name| !names.contains(name));
        self.given_names
            .extend(names.iter().filter(|name| new.given_names.contains(*name)));
    }
}

fn apply(configured: &BrokerConfig, changes: &Changes) -> Result<BrokerConfig> {
    let mut config = configured.clone();
    for (name, change) in changes {
        config.set(name, &change.value)?;
    }
    Ok(config)
}

fn saved_changes(configured: &BrokerConfig, dir: &Path) -> Result<Changes> {
    let mut changes = json_file::load(&dir.join(FILE))?;
    drop_outdated(&mut changes, configured);
    Ok(changes)
}

/// `configured`, with the changes that are saved in `dir` and that a start keeps.
pub fn with_saved_changes(configured: &BrokerConfig, dir: &Path) -> Result<BrokerConfig> {
    apply(configured, &saved_changes(configured, dir)?)
}

/// A sentence for each of those changes.
pub fn describe_saved_changes(configured: &BrokerConfig, dir: &Path) -> Result<Vec<String>> {
    Ok(describe(&saved_changes(configured, dir)?).collect())
}

/// Drops the changes of the settings that have since been configured anew.
fn drop_outdated(changes: &mut Changes, configured: &BrokerConfig) {
    changes.retain(|name, change| {
        let is_newly_given = !change.was_given && configured.is_given(name);
        let has_same_value = configured.value_of(name).as_ref() == Some(&change.replaces);
        LIVE_SETTINGS.contains(&name.as_str()) && has_same_value && !is_newly_given
    });
}

fn describe(changes: &Changes) -> impl Iterator<Item = String> {
    let differing = changes.iter().filter(|(_, change)| change.value != change.replaces);
    differing.map(|(name, Change { value, replaces, .. })| {
        format!("{name} is {value}, and not {replaces}, since an admin has changed it ({FILE})")
    })
}

/// Whether an admin can change the setting while the broker runs.
pub fn is_live(key: &str) -> bool {
    live_name(key).is_ok()
}

/// Whether [`Broker::reload`](crate::broker::Broker::reload) takes a new value of the setting.
pub fn is_reloadable(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    is_live(&key) || key.starts_with("tls.") || key == "usetls" || key == "authorizationenabled"
}

fn live_name(key: &str) -> Result<&'static str> {
    let found = LIVE_SETTINGS.into_iter().find(|name| name.eq_ignore_ascii_case(key));
    found.ok_or_else(|| {
        let live = LIVE_SETTINGS.join(", ");
        BrokerError::invalid_config(format!(
            "{key:.100} cannot be changed while the broker runs; these can: {live}"
        ))
    })
}
