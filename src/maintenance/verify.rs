//! Holding the queues and the index against the log.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::index_check::IndexCheck;
use super::{Found, is_in_hole, walk_log};
use crate::compaction;
use crate::consume_queue::Queue;
use crate::error::{Damage, Result};
use crate::format::control::Control;
use crate::format::queue_entry::{ENTRY_LEN, Entry, RawEntry};
use crate::format::record::Record;
use crate::parts::Parts;
use crate::progress::Meter;
use crate::queue_map::QueueMap;
use crate::recovery::{CutTail, Opened, Shutdown, in_log_order};

const ENTRIES_PER_READ: usize = 32;

/// What [`verify`](crate::verify) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verification {
    /// How the store had been left.
    pub shutdown: Shutdown,
    /// The good records in the log.
    pub records: u64,
    /// How many of them stand in for messages that a repair found lost.
    pub placeholders: u64,
    /// The good records in compacted topics' own files.
    pub compacted_records: u64,
    /// The log offsets that were checked.
    pub log_range: Range<u64>,
    /// What lies beyond them after a crash, which recovery will cut. That is no damage.
    pub torn_tail: Option<CutTail>,
    /// Damage in the log or in compacted data, which [`repair`](crate::repair) mends.
    pub damage: Vec<Damage>,
    /// Where queues or index disagree with the log, which [`rebuild`](crate::rebuild) mends. Each
    /// queue, and the index, is listed at most once.
    pub mismatches: Vec<Mismatch>,
    /// The store is a backup whose last run did not finish, and may lack messages.
    pub is_unfinished_backup: bool,
}

impl Verification {
    /// Whether nothing is wrong.
    pub fn is_clean(&self) -> bool {
        self.damage.is_empty() && self.mismatches.is_empty() && !self.is_unfinished_backup
    }
}

/// A queue or index file that disagrees with the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The file, or its directory.
    pub path: PathBuf,
    /// The first thing that is wrong with it.
    pub reason: String,
}

pub(super) fn run(opened: &Opened, meter: &mut Meter<'_>) -> Result<Verification> {
    let Opened { parts, report, .. } = opened;
    let mut result = Verification {
        shutdown: report.shutdown,
        records: 0,
        placeholders: 0,
        compacted_records: 0,
        log_range: parts.log.files.start()..report.log_end,
        torn_tail: report.cut.clone(),
        damage: report.damage.clone(),
        mismatches: Vec::new(),
        is_unfinished_backup: false,
    };
    let mut queues = QueueChecks::new(parts)?;
    let mut index = IndexCheck::new(opened)?;
    let mut holes = Vec::new();
    walk_log(parts, meter, |found| match found {
        Found::Record(record) => {
            result.records += 1;
            result.placeholders += u64::from(record.is_placeholder());
            if let Some(control) =
                Control::of(&record).filter(|control| parts.removals.of(control.topic()).floor < record.end())
            {
                let reason = format!(
                    "it lacks the removal of topic {:?} at log offset {}",
                    control.topic(),
                    record.log_offset()
                );
                result.mismatches.push(Mismatch { path: parts.layout.removals(), reason });
            }
            queues.check(&record, &holes)?;
            index.check(&record, &holes)
        }
        Found::Hole(hole, damage) => {
            holes.push(hole);
            result.damage.push(damage);
            Ok(())
        }
    })?;
    for queue in parts.compacted.all() {
        let compaction::Checked { good, damage, .. } = compaction::check(parts, &queue)?;
        result.compacted_records += good;
        result.damage.extend(damage);
    }
    in_log_order(&mut result.damage);
    result.is_unfinished_backup = parts.config.disk.exists(&parts.layout.backup_marker())?;
    if let Some(reason) = &opened.queue_trouble {
        result.mismatches.push(Mismatch { path: parts.layout.queue_dir(), reason: reason.clone() });
    }
    result.mismatches.extend(queues.finish(&holes)?);
    result.mismatches.extend(index.finish(&holes)?);
    Ok(result)
}

/// Whether what a check found may be the doing of the store's writer, which has deleted files since the open.
pub(super) fn was_overtaken(opened: &Opened, found: Option<&Verification>) -> Result<bool> {
    let (Parts { log, compacted, .. }, damage) = (&*opened.parts, found.map_or(&[][..], |found| &found.damage));
    let manifests = || compacted.all().iter().map(|queue| queue.manifest.clone()).collect::<Vec<_>>();
    let before = manifests();
    log.files.notice_expiry()?;
    compacted.all().iter().try_for_each(|queue| compacted.reload(&queue.topic, queue.queue_id))?;
    let is_real = |damage: &Damage| !damage.is_outside_log() && damage.log_offset >= log.files.start();
    let has_changed = log.files.start() > opened.log_start || manifests() != before;
    Ok(opened.report.shutdown == Shutdown::Running && has_changed && !damage.iter().any(is_real))
}

struct QueueChecks<'a> {
    parts: &'a Parts,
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
    fn new(parts: &'a Parts) -> Result<Self> {
        let mut queues = QueueMap::default();
        for queue in parts.queues.all() {
            let range = queue.range(&parts.queues.files, parts.log.files.start())?;
            queues.get_or_insert_with(queue.topic.as_bytes(), queue.id, || {
                QueueCheck::new(&queue.topic, queue.id, Some(queue.clone()), range)
            });
        }
        let has_extensions = parts.config.disk.exists(&parts.layout.root.join("consumequeue_ext"))?;
        Ok(Self { parts, delay_levels_ms: parts.config.delay_levels_ms(), has_extensions, queues })
    }

    fn check(&mut self, record: &Record<'_>, holes: &[Range<u64>]) -> Result<()> {
        if !record.transaction().is_queued() {
            return Ok(());
        }
        let (topic, queue_id, offset) = (record.topic_bytes(), record.queue_id(), record.queue_offset());
        let check = match self.queues.get_mut(topic, queue_id) {
            Some(check) => check,
            None => self
                .queues
                .get_or_insert_with(topic, queue_id, || QueueCheck::new(record.topic(), queue_id, None, 0..0)),
        };
        // Java starts the offsets of a topic that is created again afresh, and the earlier records have no entries.
        if std::mem::replace(&mut check.has_records, true) && offset < check.next {
            check.first_wrong = check.first_wrong.filter(|(wrong, _)| *wrong < offset);
        }
        check.pass_over(self.parts, offset, holes)?;
        let mut expected = Entry::of(record, &record.routing(), &self.delay_levels_ms);
        let stated = check.entry(self.parts, offset)?;
        if let Some(stated) = stated.filter(|stated| self.has_extensions && stated.tag_code < i64::from(i32::MIN)) {
            expected.tag_code = stated.tag_code;
        }
        if stated != Some(expected) {
            check
                .first_wrong
                .get_or_insert((offset, if stated.is_some() { "does not match its record" } else { "is missing" }));
        }
        check.next = offset + 1;
        Ok(())
    }

    fn finish(mut self, holes: &[Range<u64>]) -> Result<Vec<Mismatch>> {
        let mut mismatches = Vec::new();
        for check in self.queues.values_mut() {
            check.pass_over(self.parts, check.range.end, holes)?;
            if let Some((offset, fault)) = check.first_wrong {
                let path = self.parts.queues.files.path(&check.topic, check.queue_id, offset);
                mismatches.push(Mismatch { path, reason: format!("the entry for queue offset {offset} {fault}") });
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

    fn entry(&mut self, parts: &Parts, offset: u64) -> Result<Option<Entry>> {
        let Some(queue) = self.queue.as_ref().filter(|_| self.range.contains(&offset)) else { return Ok(None) };
        let (from, entries) = &mut self.read;
        if !(*from..*from + entries.len() as u64).contains(&offset) {
            entries.resize(ENTRIES_PER_READ, [0; ENTRY_LEN]);
            let count = queue.read(&parts.queues.files, offset, entries)?;
            entries.truncate(count);
            *from = offset;
        }
        Ok(Some(Entry::decode(&entries[(offset - *from) as usize])))
    }

    /// Checks the entries up to `offset`, for which the log has no good record.
    fn pass_over(&mut self, parts: &Parts, offset: u64, holes: &[Range<u64>]) -> Result<()> {
        for passed in self.next..offset.min(self.range.end) {
            if self
                .entry(parts, passed)?
                .is_some_and(|entry| entry != Entry::FILLER && !is_in_hole(holes, entry.log_offset))
            {
                self.first_wrong.get_or_insert((passed, "has no record"));
                break;
            }
        }
        Ok(())
    }
}
