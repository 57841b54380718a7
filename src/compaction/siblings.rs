//! Whether a tombstone still hides a value in another queue of its topic, a *sibling*.
//!
//! A merge works on one queue. If it dropped such a tombstone, the sibling's older value would be the key's latest.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::Compactor;
use super::lookup::Scrutiny;
use crate::compacted::{Candidate, Compacted, CompactedQueue, KeySearch, OpenLookup};
use crate::consume_queue::Queue;
use crate::error::Result;
use crate::format::compacted::compaction_key;

/// The siblings of one queue.
pub(super) struct Siblings<'a> {
    compacted: &'a Compacted,
    queues: Vec<Arc<CompactedQueue>>,
    /// The segments of `queues` have every record that the siblings keep below this log offset.
    copied_end: u64,
}

impl Compactor {
    /// The siblings of `queue`, with their lookups brought up to date.
    pub(super) fn siblings_of(&self, queue: &CompactedQueue) -> Result<Siblings<'_>> {
        let mut siblings = Siblings {
            compacted: self.queue_view.compacted(),
            queues: Vec::new(),
            copied_end: u64::MAX,
        };
        for sibling in self.queue_view.queues().of_topic(&queue.topic) {
            if sibling.id() != queue.queue_id {
                self.add_sibling(&mut siblings, &sibling)?;
            }
        }
        Ok(siblings)
    }

    fn add_sibling(&self, siblings: &mut Siblings<'_>, sibling: &Queue) -> Result<()> {
        self.update_lookup(sibling.topic(), sibling.id(), Scrutiny::Head)?;
        let extent = self.queue_view.extent(sibling)?;
        let compacted_end = extent.compacted.as_ref().map_or(0, |found| found.manifest.end);
        let first_uncopied = compacted_end.max(extent.log.start);
        if first_uncopied < extent.log.end {
            let entry = sibling.entry(self.queue_view.queues().files(), first_uncopied)?;
            siblings.copied_end = siblings.copied_end.min(entry.log_offset);
        }
        siblings.queues.extend(extent.compacted);
        Ok(())
    }
}

impl Siblings<'_> {
    /// Whether a tombstone for `key` at `log_offset` hides a sibling's value. Where that is not known, it may.
    pub fn may_have_value_before(&self, key: &str, log_offset: u64) -> Result<bool> {
        if log_offset > self.copied_end {
            return Ok(true);
        }
        for queue in &self.queues {
            let lookup = self.compacted.open_lookup(queue);
            // Without a current lookup, each tombstone would cost a scan of the sibling.
            let Some(lookup) = lookup.filter(|lookup| lookup.head().is_current(&queue.manifest)) else {
                return Ok(true);
            };
            if self.may_have_value(queue, &lookup, key, log_offset)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the newest record of `key` in `queue` below the log offset `before` may be a value.
    fn may_have_value(&self, queue: &CompactedQueue, lookup: &OpenLookup, key: &str, before: u64) -> Result<bool> {
        let mut may_have_value = false;
        let visit = |candidate: Candidate<'_>| {
            may_have_value = match candidate {
                Candidate::Record { record, .. } if compaction_key(&record) != Some(key) => {
                    return Ok(ControlFlow::Continue(()));
                }
                Candidate::Record { record, .. } => !record.body().is_empty(),
                Candidate::Damaged { .. } | Candidate::Missing { .. } => true,
            };
            Ok(ControlFlow::Break(()))
        };
        _ = KeySearch::new(self.compacted, queue, before, visit).look_up(lookup, key)?;
        Ok(may_have_value)
    }
}
