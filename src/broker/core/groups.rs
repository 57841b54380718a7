//! The consumer groups that clients may use. Their settings are in the store's table.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;

use super::error::{BrokerError, Result};
use super::names;
use super::settings::CurrentSettings;
use super::table_limits::TableLimits;
use crate::{Config, GroupSettings, Message, MetadataFile, Store};

/// About what a group takes in the table once it has its row.
const ROW_BYTES: usize = 2048;
pub(super) const NAME_RULE: &str = "a group's name is 1 to 248 of a-z A-Z 0-9 _ - % |";

pub struct Groups {
    store: Store,
    settings: Arc<CurrentSettings>,
    pub(super) table_limits: TableLimits,
    /// The groups that are in use, but have no row in the store's table. They count towards the limit too.
    unlisted: RwLock<HashSet<String>>,
    /// The store's `metadata_version` when `unlisted` was last cleared of the groups that have got a row.
    pruned_at_version: AtomicU64,
    default_settings: Arc<GroupSettings>,
    /// Knows which names the store takes.
    name_rules: Config,
}

impl Groups {
    pub fn new(store: &Store, settings: &Arc<CurrentSettings>) -> Result<Self> {
        let groups = Self {
            store: store.clone(),
            settings: settings.clone(),
            table_limits: TableLimits::new(store, settings.get().creation.max_table_memory),
            unlisted: RwLock::default(),
            pruned_at_version: AtomicU64::new(0),
            default_settings: Arc::default(),
            name_rules: Config::default(),
        };
        groups.find_unlisted()?;
        Ok(groups)
    }

    /// Learns which groups have offsets but no row. A replica's log brings such groups without any call.
    pub(super) fn find_unlisted(&self) -> Result<()> {
        let mut unlisted = HashSet::new();
        for name in self.store.groups()? {
            if !names::is_internal_group(&name) && !self.is_listed(&name)? {
                unlisted.insert(name);
            }
        }
        *self.unlisted.write() = unlisted;
        Ok(())
    }

    /// Whether the group has a row in the store's table.
    pub(super) fn is_listed(&self, name: &str) -> Result<bool> {
        Ok(self.store.group_settings(name)?.is_some())
    }

    pub(super) fn exists(&self, name: &str) -> Result<bool> {
        Ok(self.is_listed(name)? || self.unlisted.read().contains(name))
    }

    /// The settings of a group that a client uses. A new group counts towards the limit from now on.
    pub(super) fn admit(&self, name: &str) -> Result<Arc<GroupSettings>> {
        if let Some(settings) = self.store.group_settings(name)? {
            return Ok(settings);
        }
        if !self.unlisted.read().contains(name) {
            self.admit_new(name)?;
        }
        Ok(self.default_settings.clone())
    }

    /// Like [`Self::admit`], and fails if the group's settings forbid it to consume.
    pub(super) fn admit_consumer(&self, name: &str) -> Result<Arc<GroupSettings>> {
        let settings = self.admit(name)?;
        Self::check_may_consume(name, &settings)?;
        Ok(settings)
    }

    pub(super) fn check_may_consume(name: &str, settings: &GroupSettings) -> Result<()> {
        if !settings.consume_enabled {
            return Err(BrokerError::denied(format!(
                "group {name} may not consume: consumeEnable is off"
            )));
        }
        Ok(())
    }

    /// A group's name must leave room for the prefix of its retry topic.
    pub(super) fn is_valid_name(&self, name: &str) -> bool {
        let retry_topic = names::retry_topic(name);
        !name.is_empty() && self.name_rules.check_message(&Message::new(&retry_topic, b"")).is_ok()
    }

    fn admit_new(&self, name: &str) -> Result<()> {
        let refuse = |reason| Err(BrokerError::unknown_group(name, reason));
        let settings = self.settings.get().creation;
        if !self.is_valid_name(name) {
            return refuse(NAME_RULE);
        }
        if !settings.creates_groups {
            return refuse("autoCreateSubscriptionGroup is off");
        }
        let mut unlisted = self.unlisted.write();
        let version = self.store.metadata_version();
        if self.is_full(&unlisted) && self.pruned_at_version.swap(version, Relaxed) != version {
            // The application, or a master's log, may have given some of the groups a row.
            unlisted.retain(|name| !self.is_listed(name).unwrap_or(false));
        }
        if self.is_full(&unlisted) {
            return refuse("there are too many (maxAutoCreated)");
        }
        let has_too_many_unlisted = unlisted.len() >= settings.max_table_memory / ROW_BYTES;
        if has_too_many_unlisted || self.table_limits.is_full(MetadataFile::Groups) {
            return refuse("the table of groups is full (maxBrokerMemory)");
        }
        unlisted.insert(name.to_owned());
        Ok(())
    }

    fn is_full(&self, unlisted: &HashSet<String>) -> bool {
        self.store.group_count() + unlisted.len() >= self.settings.get().creation.max_count
    }

    /// Stops counting a group that has got a row, or has been deleted, as an unlisted one.
    pub(super) fn forget_unlisted(&self, name: &str) {
        self.unlisted.write().remove(name);
    }
}
