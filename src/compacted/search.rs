//! Searching one compacted queue for a key: through its lookup, and block by block where the lookup does not serve.

use std::ops::{ControlFlow, Range};

use super::{Compacted, CompactedQueue, LookupState, OpenLookup, OpenSegment};
use crate::error::{Damage, Error, Result};
use crate::format::compacted::Segment;
use crate::format::key_lookup::{Entry, key_hash};
use crate::format::record::{Flaw, Record};

/// What a search comes upon.
pub(crate) enum Candidate<'a> {
    /// A record that may have the key, at a file position in a segment.
    Record {
        record: Record<'a>,
        segment: &'a OpenSegment,
        position: u64,
    },
    /// Damage that may hide a record with the key. That record's log offset is at most `max_log_offset`.
    Damaged { damage: Damage, max_log_offset: u64 },
    /// A segment whose file is gone, as it is once a newer manifest has replaced the segment.
    Missing { damage: Damage, max_log_offset: u64 },
}

/// One search, which offers its candidates to `visit` newest first, until `visit` breaks.
pub(crate) struct KeySearch<'a, V> {
    compacted: &'a Compacted,
    queue: &'a CompactedQueue,
    /// Only records below this log offset are offered. It falls as the search goes on.
    before: u64,
    visit: V,
}

impl<'a, V: FnMut(Candidate<'_>) -> Result<ControlFlow<()>>> KeySearch<'a, V> {
    pub fn new(compacted: &'a Compacted, queue: &'a CompactedQueue, before: u64, visit: V) -> Self {
        Self {
            compacted,
            queue,
            before,
            visit,
        }
    }

    /// Offers every record whose queue offset is in `queue_offsets`.
    pub fn scan(&mut self, queue_offsets: Range<u64>) -> Result<ControlFlow<()>> {
        let segments = &self.queue.manifest.segments;
        let first_index = segments.partition_point(|segment| segment.end <= queue_offsets.start);
        let last_index = segments.partition_point(|segment| segment.end < queue_offsets.end);
        for segment in segments.iter().take(last_index + 1).skip(first_index).rev() {
            if self.scan_segment(segment, &queue_offsets)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Offers the records that `lookup` lists under `key`. If the lookup fails, a scan takes over where it has stopped.
    pub fn look_up(&mut self, lookup: &OpenLookup, key: &str) -> Result<ControlFlow<()>> {
        let entries = match lookup.find(key_hash(key.as_bytes()), self.before) {
            Ok(entries) => entries,
            Err(error) => return self.scan_instead(lookup, &error),
        };
        for entry in entries {
            let flow = match entry {
                Ok(entry) => self.follow(&entry)?,
                Err(error) => return self.scan_instead(lookup, &error),
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn scan_instead(&mut self, lookup: &OpenLookup, error: &Error) -> Result<ControlFlow<()>> {
        if self.queue.replace_lookup_state(LookupState::Damaged) != LookupState::Damaged {
            let cause = match error {
                Error::Damaged { damage, .. } => damage.to_string(),
                other => other.to_string(),
            };
            log::warn!("reads by key are slow until the next cleaning: {cause}");
        }
        self.scan(0..lookup.head().end)
    }

    /// Offers the record of `entry`, unless a merge has dropped it.
    fn follow(&mut self, entry: &Entry) -> Result<ControlFlow<()>> {
        let log_offset = entry.log_offset.0;
        if log_offset >= self.before {
            return Ok(ControlFlow::Continue(()));
        }
        self.before = log_offset + 1;
        let flow = self.scan(entry.queue_offset..entry.queue_offset.saturating_add(1))?;
        self.before = log_offset;
        Ok(flow)
    }

    fn scan_segment(&mut self, segment: &Segment, queue_offsets: &Range<u64>) -> Result<ControlFlow<()>> {
        let Some(open) = self.compacted.open(self.queue, segment)? else {
            return (self.visit)(Candidate::Missing {
                damage: Damage::outside_log(self.queue.path(segment.id), 0, Flaw::Missing),
                max_log_offset: self.before.saturating_sub(1),
            });
        };
        for block_number in open.blocks_within(queue_offsets).rev() {
            if self.scan_block(&open, block_number, queue_offsets)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn scan_block(&mut self, segment: &OpenSegment, number: usize, wanted: &Range<u64>) -> Result<ControlFlow<()>> {
        let block = segment.read(number)?;
        // A flaw counts only if the intact records around it leave room for a wanted queue offset.
        let mut in_range = Vec::new();
        for (position, parsed) in block.records() {
            let queue_offset = parsed.as_ref().ok().map(Record::queue_offset);
            if queue_offset.is_some_and(|offset| offset <= wanted.start) {
                in_range.clear();
            }
            if queue_offset.is_none_or(|offset| wanted.contains(&offset)) {
                in_range.push((position, parsed));
            }
            if queue_offset.is_some_and(|offset| offset >= wanted.end - 1) {
                break;
            }
        }
        for (position, parsed) in in_range.into_iter().rev() {
            let candidate = match parsed {
                Ok(record) if record.log_offset() >= self.before => continue,
                Ok(record) => {
                    self.before = record.log_offset();
                    Candidate::Record {
                        record,
                        segment,
                        position,
                    }
                }
                Err(flaw) => Candidate::Damaged {
                    damage: segment.damage(position, flaw),
                    max_log_offset: self.before.saturating_sub(1),
                },
            };
            if (self.visit)(candidate)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
