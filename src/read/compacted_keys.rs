//! Finding the newest records with a key in the compacted parts of a topic's queues.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use super::compacted::virtual_base;
use super::records::RecordSpan;
use super::{Reader, Records};
use crate::commit_log::View;
use crate::compacted::{Candidate, CompactedQueue, KeySearch, OpenSegment};
use crate::error::{Damage, Result};
use crate::format::compacted::compaction_key;
use crate::format::record::Record;

/// What is wanted from a topic's compacted data.
pub(super) struct Wanted<'a> {
    pub topic: &'a str,
    /// A key under which every wanted record is listed.
    pub key: &'a str,
    pub is_match: &'a dyn Fn(&Record<'_>) -> bool,
    /// The wanted records lie below this log offset.
    pub before: u64,
    /// How many of the newest matches are wanted. It is at least 1.
    pub count: usize,
    /// The log offset up to which the key index has been searched already.
    pub indexed_end: u64,
}

/// The newest matches so far.
pub(super) struct Matches {
    max_count: usize,
    by_log_offset: BTreeMap<u64, CopiedRecord>,
    /// Each damaged place, with the highest log offset that a record which it hides can have.
    damage: Vec<(u64, Damage)>,
}

/// A record that has been copied from a segment.
pub(super) struct CopiedRecord {
    view: View,
    span: RecordSpan,
}

impl CopiedRecord {
    fn new(record: &Record<'_>, segment: &OpenSegment, position: u64) -> Self {
        let base = virtual_base(&segment.segment);
        let bytes = record.as_bytes().to_vec();
        let span = RecordSpan {
            log_offset: base + position,
            size: bytes.len() as u32,
        };
        let view = View::Copied {
            base,
            start: span.log_offset,
            bytes,
            file: segment.file.clone(),
        };
        Self { view, span }
    }

    pub fn add_to(self, records: &mut Records) {
        records.push_view(self.view, &[self.span]);
    }
}

impl Matches {
    /// Whether a record at `log_offset` is too old to be among the matches.
    fn excludes(&self, log_offset: u64) -> bool {
        let oldest = self.by_log_offset.first_key_value();
        self.by_log_offset.len() == self.max_count && oldest.is_some_and(|(&oldest, _)| log_offset <= oldest)
    }

    fn insert(&mut self, log_offset: u64, record: CopiedRecord) {
        self.by_log_offset.insert(log_offset, record);
        if self.by_log_offset.len() > self.max_count {
            self.by_log_offset.pop_first();
        }
    }

    /// The damage that may hide a match.
    pub fn damage(&self) -> impl Iterator<Item = Damage> {
        let relevant = self.damage.iter().filter(|(log_offset, _)| !self.excludes(*log_offset));
        relevant.map(|(_, damage)| damage.clone())
    }

    /// Each match with its log offset, newest first.
    pub fn into_newest_first(self) -> impl Iterator<Item = (u64, CopiedRecord)> {
        self.by_log_offset.into_iter().rev()
    }
}

/// How the search of one queue has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Searched {
    Done,
    /// Compaction has replaced what was about to be read, so the search must start again.
    Stale,
}

impl Reader {
    /// This must follow the search of the key index, since retention moves records from the log to the segments.
    pub(super) fn find_compacted(&self, wanted: &Wanted<'_>) -> Result<Matches> {
        'attempt: loop {
            let log_start = self.log.files().start();
            let mut matches = Matches {
                max_count: wanted.count,
                by_log_offset: BTreeMap::new(),
                damage: Vec::new(),
            };
            for queue in self.queue_view.compacted_queues_of(wanted.topic)? {
                if self.search_queue(&queue, wanted, log_start..wanted.indexed_end, &mut matches)? == Searched::Stale {
                    continue 'attempt;
                }
            }
            return Ok(matches);
        }
    }

    /// `indexed` is the part of the log whose matches the key index has given.
    fn search_queue(
        &self,
        queue: &CompactedQueue,
        wanted: &Wanted<'_>,
        indexed: Range<u64>,
        matches: &mut Matches,
    ) -> Result<Searched> {
        let compacted = self.queue_view.compacted();
        let manifest = &queue.manifest;
        let mut lookup = compacted.open_lookup(queue);
        let unfit_lookup = lookup.take_if(|lookup| !lookup.head().serves(manifest));
        if unfit_lookup.is_some() && self.has_manifest_changed(queue)? {
            return Ok(Searched::Stale);
        }
        if lookup.is_none() {
            queue.report_missing_lookup();
        }
        let (listed_end, listed_log_end) = match &lookup {
            Some(lookup) => (lookup.head().end, lookup.head().log_end),
            None => (0, 0),
        };
        // A cleaning updates the lookup before it deletes a log file, so the log usually has all that the lookup lacks.
        let is_rest_indexed = listed_log_end >= indexed.start && manifest.log_end <= indexed.end;

        let mut searched = Searched::Done;
        let visit = |candidate: Candidate<'_>| {
            if matches!(candidate, Candidate::Missing { .. }) && self.has_manifest_changed(queue)? {
                searched = Searched::Stale;
                return Ok(ControlFlow::Break(()));
            }
            self.check_open()?;
            Ok(self.consider(candidate, wanted, matches))
        };
        let mut search = KeySearch::new(compacted, queue, wanted.before, visit);
        let is_done = !is_rest_indexed && search.scan(listed_end..manifest.end)?.is_break();
        if !is_done && let Some(lookup) = &lookup {
            _ = search.look_up(lookup, wanted.key)?;
        }
        Ok(searched)
    }

    /// Adds `candidate` to `matches` if it belongs there. Breaks if no older candidate can.
    fn consider(&self, candidate: Candidate<'_>, wanted: &Wanted<'_>, matches: &mut Matches) -> ControlFlow<()> {
        let log_offset = match candidate {
            Candidate::Record {
                record,
                segment,
                position,
            } => {
                // A message without a compaction key expires with its log file.
                if (wanted.is_match)(&record) && compaction_key(&record).is_some() && self.is_shown(&record) {
                    matches.insert(record.log_offset(), CopiedRecord::new(&record, segment, position));
                }
                record.log_offset()
            }
            Candidate::Damaged { damage, max_log_offset } | Candidate::Missing { damage, max_log_offset } => {
                matches.damage.push((max_log_offset, damage));
                max_log_offset
            }
        };
        if matches.excludes(log_offset) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// Whether `queue` has been replaced or removed. A read-only store reads the manifest again to find out.
    fn has_manifest_changed(&self, queue: &CompactedQueue) -> Result<bool> {
        let compacted = self.queue_view.compacted();
        if self.log.files().is_read_only() {
            compacted.reload(&queue.topic, queue.queue_id)?;
        }
        let current = compacted.get(&queue.topic, queue.queue_id);
        Ok(current.is_none_or(|current| current.manifest != queue.manifest))
    }
}
