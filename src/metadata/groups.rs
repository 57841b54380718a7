//! The consumer groups, in RocketMQ's `subscriptionGroup.json`. The store uses only their names.

use serde_json::{Value, json};

use super::table::Row;
use super::{Edit, Metadata};
use crate::error::Result;
use crate::format::changes::TableId;

/// A row of the table of groups: the group as its file has it.
pub(super) struct GroupRow(Value);

impl Row for GroupRow {
    fn from_json(json: Value) -> Self {
        Self(json)
    }

    fn to_json(&self) -> Value {
        self.0.clone()
    }
}

impl Metadata {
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

    /// The edits that remove a group's consumer offsets, and then its settings.
    pub fn edits_to_delete_group(&self, name: &str) -> Result<Vec<Edit>> {
        let mut edits = self.edits_to_forget_offsets(|group, _| group == name)?;
        if self.has_group(name)? {
            edits.push(Edit::remove(TableId::Groups, name));
        }
        Ok(edits)
    }

    fn has_group(&self, name: &str) -> Result<bool> {
        Ok(self.tables.lock().groups.rows()?.contains_key(name))
    }
}

fn default_group(name: &str) -> Value {
    json!({
        "groupName": name,
        "brokerId": 0,
        "consumeEnable": true,
        "consumeBroadcastEnable": true,
        "consumeFromMinEnable": true,
        "notifyConsumerIdsChangedEnable": true,
        "retryMaxTimes": 16,
        "retryQueueNums": 1,
        "whichBrokerWhenConsumeSlowly": 1,
    })
}
