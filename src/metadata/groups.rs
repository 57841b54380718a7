//! The consumer groups and their settings, in RocketMQ's `subscriptionGroup.json`. Only a broker acts on the settings.

use std::sync::Arc;

use serde_json::{Value, json};

use super::json::{Object, nesting_depth, whole_number};
use super::table::Row;
use super::{Edit, Metadata, footprint};
use crate::error::{Error, Result};
use crate::format::changes::TableId;

const NAME: &str = "groupName";
const CONSUME_ENABLED: &str = "consumeEnable";
const MAX_RETRIES: &str = "retryMaxTimes";
const FIFO: &str = "consumeMessageOrderly";

const DEFAULT_MAX_RETRIES: i32 = 16;
/// How deeply a group's JSON may nest. The parser has a limit, which the whole file must stay within.
const MAX_NESTING_DEPTH: usize = 32;

/// A group's row in `subscriptionGroup.json`, as [`Store::group_settings`](crate::Store::group_settings) found it.
/// The default has RocketMQ's defaults, and an empty name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSettings {
    /// Whether a broker lets the group consume: true unless `consumeEnable` is false.
    pub consume_enabled: bool,
    /// How often a broker delivers a message again before it gives up: `retryMaxTimes`, or else 16.
    /// RocketMQ's file can have a negative number, which a receive treats as 0.
    pub max_retries: i32,
    /// Whether the group consumes each queue in order: `consumeMessageOrderly`.
    pub fifo: bool,
    /// The group as its file has it.
    json: Value,
}

impl GroupSettings {
    /// The row as `subscriptionGroup.json` has it, which is RocketMQ's `SubscriptionGroupConfig`.
    #[doc(hidden)]
    pub fn to_json(&self) -> String {
        self.json.to_string()
    }

    /// Reads the settings from a group's JSON object. A value that makes no sense counts as absent.
    fn from_json(group: Value) -> Self {
        let max_retries = match whole_number(&group[MAX_RETRIES]) {
            Some(count) => i32::try_from(count).ok(),
            None => group[MAX_RETRIES]
                .as_i64()
                .and_then(|negative| i32::try_from(negative).ok()),
        };
        Self {
            consume_enabled: group[CONSUME_ENABLED] != false,
            max_retries: max_retries.unwrap_or(DEFAULT_MAX_RETRIES),
            fifo: group[FIFO] == true,
            json: group,
        }
    }
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self::from_json(default_group(""))
    }
}

impl Row for Arc<GroupSettings> {
    fn from_json(json: Value) -> Self {
        Arc::new(GroupSettings::from_json(json))
    }

    fn to_value(&self) -> Value {
        self.json.clone()
    }

    fn footprint(&self) -> usize {
        footprint::of_row(&self.json)
    }
}

/// The changes that [`Store::set_group`](crate::Store::set_group) makes. A setting that is not named stays as it is.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupOptions {
    /// The object that replaces the whole row, before `members` are set.
    replacement: Option<Object>,
    /// The members of RocketMQ's group object to set.
    members: Object,
}

impl GroupOptions {
    /// Options that replace the group's whole row with a RocketMQ `SubscriptionGroupConfig` object.
    /// Its `groupName` becomes the name of the group that is set.
    ///
    /// # Errors
    /// [`Error::InvalidRequest`] if `json` is no JSON object, or nests more than 32 levels deep.
    #[doc(hidden)]
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self> {
        let replacement: Object = serde_json::from_slice(json.as_ref())
            .map_err(|error| Error::invalid_request(format!("a group's settings are no JSON object: {error}")))?;
        if replacement
            .values()
            .any(|member| nesting_depth(member) >= MAX_NESTING_DEPTH)
        {
            return Err(Error::invalid_request(format!(
                "a group's settings nest more than {MAX_NESTING_DEPTH} levels deep"
            )));
        }
        Ok(Self {
            replacement: Some(replacement),
            members: Object::new(),
        })
    }

    /// Sets whether a broker lets the group consume. A new group may.
    pub fn consume_enabled(self, enabled: bool) -> Self {
        self.member(CONSUME_ENABLED, enabled)
    }

    /// Sets how often a broker delivers a message again before it gives up, at most `i32::MAX`. A new group has 16.
    pub fn max_retries(self, count: u32) -> Self {
        self.member(MAX_RETRIES, i32::try_from(count).unwrap_or(i32::MAX))
    }

    /// Sets whether the group consumes each queue in order. A new group does not.
    pub fn fifo(self, fifo: bool) -> Self {
        self.member(FIFO, fifo)
    }

    fn member(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.members.insert(name.to_owned(), value.into());
        self
    }

    /// The row that these options make of `old_row`, for the group called `name`.
    fn applied_to(&self, name: &str, old_row: Value) -> Value {
        let mut group = match (&self.replacement, old_row) {
            (Some(replacement), _) => replacement.clone(),
            (None, Value::Object(members)) => members,
            (None, _) => Object::new(),
        };
        group.extend(self.members.clone());
        group.insert(NAME.to_owned(), json!(name));
        Value::Object(group)
    }
}

impl Metadata {
    pub fn group(&self, name: &str) -> Result<Option<Arc<GroupSettings>>> {
        Ok(self.tables.lock().groups.rows()?.get(name).cloned())
    }

    pub fn group_names(&self) -> Result<Vec<String>> {
        Ok(self.tables.lock().groups.rows()?.keys().cloned().collect())
    }

    /// The edits that create a group with RocketMQ's default settings, unless the group exists.
    pub fn edits_to_create_group(&self, name: &str) -> Result<Vec<Edit>> {
        if self.has_group(name)? {
            return Ok(Vec::new());
        }
        Ok(vec![Edit::put(TableId::Groups, name, default_group(name))])
    }

    /// The edits that create or change a group. A new group starts from RocketMQ's default settings.
    pub fn edits_to_set_group(&self, name: &str, options: &GroupOptions) -> Result<Vec<Edit>> {
        let old_json = self.group(name)?.as_ref().map(Row::to_value);
        let new_json = options.applied_to(name, old_json.clone().unwrap_or_else(|| default_group(name)));
        if old_json.as_ref() == Some(&new_json) {
            return Ok(Vec::new());
        }
        Ok(vec![Edit::put(TableId::Groups, name, new_json)])
    }

    /// The edits that remove a group's consumer offsets, and then its settings.
    pub fn edits_to_delete_group(&self, name: &str) -> Result<Vec<Edit>> {
        let mut edits = self.edits_to_forget_offsets(|group, _| group == name)?;
        edits.extend(self.edits_to_delete_group_settings(name)?);
        Ok(edits)
    }

    pub fn edits_to_delete_group_settings(&self, name: &str) -> Result<Vec<Edit>> {
        let removal = self.has_group(name)?.then(|| Edit::remove(TableId::Groups, name));
        Ok(Vec::from_iter(removal))
    }

    fn has_group(&self, name: &str) -> Result<bool> {
        Ok(self.tables.lock().groups.rows()?.contains_key(name))
    }
}

fn default_group(name: &str) -> Value {
    json!({
        NAME: name,
        "brokerId": 0,
        CONSUME_ENABLED: true,
        "consumeBroadcastEnable": true,
        "consumeFromMinEnable": true,
        "notifyConsumerIdsChangedEnable": true,
        MAX_RETRIES: DEFAULT_MAX_RETRIES,
        "retryQueueNums": 1,
        "whichBrokerWhenConsumeSlowly": 1,
    })
}
