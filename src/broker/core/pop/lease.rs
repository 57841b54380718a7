//! Leases, and the changes of them that the journal has.

use serde::{Deserialize, Serialize};

/// A message that has been received, and has yet to be acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// The message's offset in its queue.
    pub offset: u64,
    /// The message's record, or else its copy, lies at or shortly behind this log offset.
    pub log_offset: u64,
    pub size: u32,
    /// If the message has been carried forward, the offset of its copy in the group's POP retry topic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<u64>,
    /// How often the message has been received.
    pub attempt: u32,
    /// When the message was last received, in Unix milliseconds.
    pub received_at: i64,
    /// From this time on, the message can be received again.
    pub visible_at: i64,
    /// What the clock showed when `visible_at` was set.
    pub hidden_at: i64,
}

/// A change of what is in flight in one queue. Its members take effect in their order here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueChange {
    pub queue_id: u32,
    /// Whether all that was in flight is forgotten, because the group's offset has been moved or deleted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub clears: bool,
    /// The offsets of the messages that have been acknowledged, have become dead letters, or are gone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finished: Vec<u64>,
    /// New leases, and those that replace the lease of the same message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leased: Vec<Lease>,
    /// The offset of the first message that has never been received.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
}

impl QueueChange {
    pub fn of(queue_id: u32) -> Self {
        Self {
            queue_id,
            ..Self::default()
        }
    }

    pub fn clearing(queue_id: u32) -> Self {
        Self {
            clears: true,
            ..Self::of(queue_id)
        }
    }

    pub fn finishing(queue_id: u32, offset: u64) -> Self {
        Self {
            finished: vec![offset],
            ..Self::of(queue_id)
        }
    }

    pub fn leasing(queue_id: u32, lease: Lease) -> Self {
        Self {
            leased: vec![lease],
            ..Self::of(queue_id)
        }
    }
}

/// A lease with its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InFlight {
    pub queue_id: u32,
    pub lease: Lease,
}
