//! `subscriptionGroup.json`

use serde_json::json;

use super::document::Document;
use crate::error::Result;

pub(crate) struct Groups(pub(super) Document);

impl Groups {
    pub fn names(&self) -> Result<Vec<String>> {
        self.0.read(|table| table.keys().cloned().collect())
    }

    /// A new group gets RocketMQ's defaults.
    pub fn create(&self, name: &str) -> Result<()> {
        self.0.change_durably(|table| {
            table.entry(name).or_insert_with(|| {
                json!({
                    "groupName": name, "brokerId": 0, "consumeEnable": true, "consumeBroadcastEnable": true,
                    "consumeFromMinEnable": true, "notifyConsumerIdsChangedEnable": true, "retryMaxTimes": 16,
                    "retryQueueNums": 1, "whichBrokerWhenConsumeSlowly": 1,
                })
            });
            Ok(())
        })
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.0.change_durably(|table| {
            table.remove(name);
            Ok(())
        })
    }
}
