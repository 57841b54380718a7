//! Holding the queues against the log.

use std::ops::Range;
use std::sync::Arc;

use super::{Mismatch, is_in_hole};
use crate::consume_queue::Queue;
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry, RawEntry};
use crate::format::record::Record;
use crate::queue_map::QueueMap;
use crate::recovery::StoreState;

const ENTRIES_PER_READ: usize = 32;

pub(super) struct QueueChecks<'a> {
    state: &'a StoreState,
    delay_levels_ms: Vec<i64>,
    /// Java keeps tag codes elsewhere, and the entries hold addresses.
    has_extensions: bool,
    queues: QueueMap<QueueCheck>,
}

struct QueueCheck {
    topic: String,
    queue_id: u32,
    queue: Option<Arc<Queue>>,
    range: Range<u64>,
    /// The entries below this have been checked.
    next: u64,
    has_records: bool,
    /// Some entries, and the offset of the first.
    read: (u64, Vec<RawEntry>),
    first_wrong: Option<(u64, &'static str)>,
}

impl<'a> QueueChecks<'a> {
    pub fn new(state: &'a StoreState) -> Result<Self> {
        let mut queues = QueueMap::default();
        for queue in state.queues().all() {
            let range = queue.range(state.queues().files(), state.log().files().start())?;
            queues.get_or_insert_with(queue.topic().as_bytes(), queue.id(), || {
                QueueCheck::new(queue.topic(), queue.id(), Some(queue.clone()), range)
            });
        }
        let has_extensions = state
            .config()
            .disk
            .exists(&state.layout().root().join("consumequeue_ext"))?;
        Ok(Self {
            state,
            delay_levels_ms: state.config().delay_levels_ms(),
            has_extensions,
            queues,
        })
    }

    pub fn check(&mut self, record: &Record<'_>, holes: &[Range<u64>]) -> Result<()> {
        if !record.transaction().is_queued() {
            return Ok(());
        }
        let (topic, queue_id, offset) = (record.topic_bytes(), record.queue_id(), record.queue_offset());
        let check = match self.queues.get_mut(topic, queue_id) {
            Some(check) => check,
            None => self.queues.get_or_insert_with(topic, queue_id, || {
                QueueCheck::new(record.topic(), queue_id, None, 0..0)
            }),
        };
        // Java starts the offsets of a topic that is created again afresh, and the earlier records have no entries.
        if std::mem::replace(&mut check.has_records, true) && offset < check.next {
            check.first_wrong = check.first_wrong.filter(|(wrong, _)| *wrong < offset);
        }
        check.pass_over(self.state, offset, holes)?;
        let mut expected = Entry::of(record, &record.routing(), &self.delay_levels_ms);
        let stated = check.entry(self.state, offset)?;
        if let Some(stated) = stated.filter(|stated| self.has_extensions && stated.tag_code < i64::from(i32::MIN)) {
            expected.tag_code = stated.tag_code;
        }
        if stated != Some(expected) {
            check.first_wrong.get_or_insert((
                offset,
                if stated.is_some() {
                    "does not match its record"
                } else {
                    "is missing"
                },
            ));
        }
        check.next = offset + 1;
        Ok(())
    }

    pub fn finish(mut self, holes: &[Range<u64>]) -> Result<Vec<Mismatch>> {
        let mut mismatches = Vec::new();
        for check in self.queues.values_mut() {
            check.pass_over(self.state, check.range.end, holes)?;
            if let Some((offset, fault)) = check.first_wrong {
                let path = self.state.queues().files().path(&check.topic, check.queue_id, offset);
                mismatches.push(Mismatch {
                    path,
                    reason: format!("the entry for queue offset {offset} {fault}"),
                });
            }
        }
        mismatches.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(mismatches)
    }
}

impl QueueCheck {
    fn new(topic: &str, queue_id: u32, queue: Option<Arc<Queue>>, range: Range<u64>) -> Self {
        Self {
            topic: topic.to_owned(),
            queue_id,
            queue,
            next: range.start,
            range,
            has_records: false,
            read: (0, Vec::new()),
            first_wrong: None,
        }
    }

    fn entry(&mut self, state: &StoreState, offset: u64) -> Result<Option<Entry>> {
        let Some(queue) = self.queue.as_ref().filter(|_| self.range.contains(&offset)) else {
            return Ok(None);
        };
        let (from, entries) = &mut self.read;
        if !(*from..*from + entries.len() as u64).contains(&offset) {
            entries.resize(ENTRIES_PER_READ, [0; ENTRY_LEN]);
            let count = queue.read(state.queues().files(), offset, entries)?;
            entries.truncate(count);
            *from = offset;
        }
        Ok(Some(Entry::decode(&entries[(offset - *from) as usize])))
    }

    /// Checks the entries up to `offset`, for which the log has no good record.
    fn pass_over(&mut self, state: &StoreState, offset: u64, holes: &[Range<u64>]) -> Result<()> {
        for passed in self.next..offset.min(self.range.end) {
            if self
                .entry(state, passed)?
                .is_some_and(|entry| entry != Entry::FILLER && !is_in_hole(holes, entry.log_offset))
            {
                self.first_wrong.get_or_insert((passed, "has no record"));
                break;
            }
        }
        Ok(())
    }
}
