//! Working out from which log offset each named hold, and each hook, keeps the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::Result;
use crate::format::holds::Hold;
use crate::holds::LogHolds;
use crate::metadata::Metadata;
use crate::queue_view::QueueView;

/// A named hold, from [`Store::holds`](crate::Store::holds).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HoldStatus {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub hold: Hold,
    /// The log offset from which it keeps the log now; `None` for a group that has nothing to read.
    pub log_offset: Option<u64>,
}

/// Someone's need of the log from an offset on.
pub(super) struct Claim {
    pub log_offset: u64,
    /// The only topic whose messages are needed, if it is not all of them.
    pub topic: Option<String>,
    /// Who has the need, as the subject of a sentence.
    pub holder: String,
}

pub(crate) struct Claims {
    holds: Arc<LogHolds>,
    metadata: Arc<Metadata>,
    queue_view: Arc<QueueView>,
}

impl Claims {
    pub fn new(holds: Arc<LogHolds>, metadata: Arc<Metadata>, queue_view: Arc<QueueView>) -> Self {
        Self {
            holds,
            metadata,
            queue_view,
        }
    }

    pub fn statuses(&self) -> Result<Vec<HoldStatus>> {
        let mut statuses = Vec::new();
        for (name, hold) in self.named_holds()? {
            let claims = self.of_hold(&name, &hold)?;
            let log_offset = claims.iter().map(|claim| claim.log_offset).min();
            statuses.push(HoldStatus { name, hold, log_offset });
        }
        Ok(statuses)
    }

    pub(super) fn of_named_holds(&self) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        for (name, hold) in self.named_holds()? {
            claims.extend(self.of_hold(&name, &hold)?);
        }
        Ok(claims)
    }

    /// The claims of the named holds, and those of the hooks that the store was opened with.
    pub(super) fn of_holds_and_hooks(&self) -> Result<Vec<Claim>> {
        let mut claims = self.of_named_holds()?;
        claims.extend(self.holds.running_hooks().iter().map(|hook| Claim {
            log_offset: hook.flushed(),
            topic: None,
            holder: hook.describe(),
        }));
        Ok(claims)
    }

    fn named_holds(&self) -> Result<BTreeMap<String, Hold>> {
        self.holds.file().read(|rows| rows.holds.clone())
    }

    fn of_hold(&self, name: &str, hold: &Hold) -> Result<Vec<Claim>> {
        let group = match hold {
            Hold::Group(group) => group,
            Hold::From(log_offset) => {
                return Ok(vec![Claim {
                    log_offset: *log_offset,
                    topic: None,
                    holder: format!("the hold {name:?}"),
                }]);
            }
        };
        let mut claims = Vec::new();
        for (topic, offsets) in self.offsets_by_topic(group)? {
            if let Some(log_offset) = self.first_unread(&topic, &offsets)? {
                claims.push(Claim {
                    log_offset,
                    holder: format!("the hold {name:?}, for group {group:?} in topic {topic:?}"),
                    topic: Some(topic),
                });
            }
        }
        Ok(claims)
    }

    /// The committed offsets of `group`, by topic and queue id.
    fn offsets_by_topic(&self, group: &str) -> Result<BTreeMap<String, BTreeMap<u32, u64>>> {
        let mut by_topic: BTreeMap<String, BTreeMap<u32, u64>> = BTreeMap::new();
        for commit in self.metadata.committed_offsets()? {
            if commit.group == group {
                let by_queue = by_topic.entry(commit.topic).or_default();
                by_queue.insert(commit.queue_id, commit.offset);
            }
        }
        Ok(by_topic)
    }

    /// The log offset of the oldest message of `topic` that is in the log, and not below its queue's entry in `offsets`.
    fn first_unread(&self, topic: &str, offsets: &BTreeMap<u32, u64>) -> Result<Option<u64>> {
        let queues = self.queue_view.queues();
        let mut log_offsets = Vec::new();
        for queue in queues.of_topic(topic) {
            let readable = self.queue_view.extent(&queue)?.log;
            let committed = offsets.get(&queue.id()).copied().unwrap_or(0);
            let next = committed.max(readable.start);
            if next < readable.end {
                log_offsets.push(queue.entry(queues.files(), next)?.log_offset);
            }
        }
        Ok(log_offsets.into_iter().min())
    }
}
