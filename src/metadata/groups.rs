//! The consumer groups, in RocketMQ's `subscriptionGroup.json`.

use serde_json::{Value, json};

use super::document::Document;
use crate::error::Result;

/// The consumer groups. Each change is durable when its call returns.
pub(crate) struct Groups {
    pub(super) document: Document,
}

impl Groups {
    pub fn names(&self) -> Result<Vec<String>> {
        self.document.read(|table| table.keys().cloned().collect())
    }

    /// Creates a group with RocketMQ's default settings, unless the group exists.
    pub fn create(&self, name: &str) -> Result<()> {
        self.document.change_durably(|table| {
            table.entry(name).or_insert_with(|| default_group(name));
            Ok(())
        })
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.document.change_durably(|table| {
            table.remove(name);
            Ok(())
        })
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
