//! Turning records into queue entries and index keys, live and during recovery alike.

use std::sync::Arc;
use std::task::Waker;

use crate::commit_log::{Check, Cursor, Step};
use crate::consume_queue::Queue;
use crate::error::{Damage, Result};
use crate::format::control::Control;
use crate::format::hash::JavaHash;
use crate::format::index::Key;
use crate::format::properties::Routing;
use crate::format::queue_entry::Entry;
use crate::format::record::{FIXED_LEN, Record};
use crate::message::Transaction;
use crate::parts::Parts;
use crate::queue_map::QueueMap;

/// InlineVec enough that a get never waits long for the lock, and that the keys stay in the CPU's cache.
const RECORDS_PER_STEP: usize = 1024;

/// What a [`Builder`] is to do with the records that were in the log when the store was opened.
#[derive(Clone, Copy)]
pub(crate) struct Replay {
    /// The log offsets from which queue entries and index keys are wanted; `u64::MAX` for none.
    pub queues_from: u64,
    pub index_from: u64,
    /// Below this, checksums have yet to be checked.
    pub unchecked_to: u64,
    /// Step over damage, and make gets report it, instead of failing.
    pub tolerate_damage: bool,
}

pub(crate) struct Builder {
    replay: Replay,
    cursor: Cursor,
    entries: Entries,
    keys: Vec<Key>,
    records: u64,
    damage: Vec<Damage>,
}

/// The queue side of the work, apart so that it can be borrowed beside a record.
struct Entries {
    queues: QueueMap<Arc<Queue>>,
    delay_levels_ms: Vec<i64>,
    pushed: u64,
    to_wake: Vec<Waker>,
    saw_gap: bool,
    reshaped: bool,
}

impl Builder {
    pub fn new(parts: &Parts, replay: Replay) -> Self {
        let delay_levels_ms = parts.config.delay_levels_ms();
        Self {
            replay,
            cursor: Cursor::at(replay.queues_from.min(replay.index_from)),
            entries: Entries {
                queues: QueueMap::default(),
                delay_levels_ms,
                pushed: 0,
                to_wake: Vec::new(),
                saw_gap: false,
                reshaped: false,
            },
            keys: Vec::new(),
            records: 0,
            damage: Vec::new(),
        }
    }

    pub fn position(&self) -> u64 {
        self.cursor.position()
    }

    /// Lets go of the log file that it was reading.
    pub fn release(&mut self) {
        self.cursor = Cursor::at(self.cursor.position());
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// The damage that was stepped over.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Whether some record's queue offset lay beyond its queue's end.
    pub fn saw_gap(&self) -> bool {
        self.entries.saw_gap
    }

    /// Whether some queue was cut back or started afresh.
    pub fn reshaped_a_queue(&self) -> bool {
        self.entries.reshaped
    }

    /// Dispatches some of the records below `limit`, and returns how far that went.
    pub fn step(&mut self, parts: &Parts, limit: u64) -> Result<u64> {
        let mut last_indexed = None;
        let walked = self.walk(parts, limit, &mut last_indexed);
        // What was done before an error still counts, so that the step can be taken again.
        parts.queues.count_pushed(std::mem::take(&mut self.entries.pushed));
        self.entries.to_wake.drain(..).for_each(Waker::wake);
        if let (Ok(index), Some(last_offset)) = (&parts.index, last_indexed) {
            index.add(&self.keys, last_offset, self.cursor.position()).map_err(|error| parts.marks.fail(error))?;
            self.keys.clear();
        } else if let Some(index) =
            parts.index.as_ref().ok().filter(|_| self.cursor.position() > self.replay.index_from)
        {
            index.pass_to(self.cursor.position());
        }
        walked.map(|()| self.cursor.position())
    }

    fn walk(&mut self, parts: &Parts, limit: u64, last_indexed: &mut Option<u64>) -> Result<()> {
        let files = &parts.log.files;
        for _ in 0..RECORDS_PER_STEP {
            let check = if self.cursor.position() < self.replay.unchecked_to { Check::Checksums } else { Check::Frame };
            let record = match self.cursor.next(files, limit, check)? {
                Step::Record(record) => record,
                Step::End => break,
                Step::Invalid(flaw) => {
                    let damage = files.damage(self.cursor.position(), flaw);
                    if !self.replay.tolerate_damage {
                        return Err(damage.into());
                    }
                    self.damage.push(damage);
                    self.cursor.skip_damage(files, limit)?;
                    continue;
                }
            };
            let (log_offset, transaction, routing) = (record.log_offset(), record.transaction(), record.routing());
            if log_offset >= self.replay.queues_from && transaction.is_queued() {
                match self.entries.push(parts, &record, &routing, self.damage.last()) {
                    Err(damage) if self.replay.tolerate_damage => self.damage.push(damage),
                    Err(damage) => {
                        self.cursor = Cursor::at(log_offset);
                        return Err(damage.into());
                    }
                    Ok(()) => {}
                }
            }
            if transaction == Transaction::Rollback
                && let Some(control) = Control::of(&record)
            {
                parts.removals.obey(control, record.end());
            }
            if log_offset >= self.replay.index_from {
                *last_indexed = Some(log_offset);
                if transaction != Transaction::Rollback {
                    add_keys(&mut self.keys, &record, &routing, parts.config.index_tags);
                }
            }
            self.records += 1;
        }
        Ok(())
    }
}

#[inline]
fn add_keys(keys: &mut Vec<Key>, record: &Record<'_>, routing: &Routing<'_>, with_tag: bool) {
    let topic = JavaHash::of_topic(record.topic_bytes());
    let (log_offset, store_timestamp) = (record.log_offset(), record.store_timestamp());
    routing.for_each_key(|key| keys.push(Key { hash: topic.key(key), log_offset, store_timestamp }));
    if with_tag && !routing.tag.is_empty() {
        keys.push(Key { hash: topic.tag_key(routing.tag), log_offset, store_timestamp });
    }
}

impl Entries {
    #[inline]
    fn push(
        &mut self,
        parts: &Parts,
        record: &Record<'_>,
        routing: &Routing<'_>,
        last_damage: Option<&Damage>,
    ) -> Result<(), Damage> {
        let entry = Entry::of(record, routing, &self.delay_levels_ms);
        let known = self.queues.get_mut(record.topic_bytes(), record.queue_id());
        if !known.is_some_and(|queue| queue.push(&parts.queues, record.queue_offset(), &entry, &mut self.to_wake)) {
            self.push_out_of_turn(parts, record, &entry, last_damage)?;
        }
        self.pushed += 1;
        Ok(())
    }

    /// For a queue's first record, and for one whose offset is not the next. Our own puts never
    /// cause the latter; in a Java log, an offset that goes back marks a topic created again.
    #[cold]
    fn push_out_of_turn(
        &mut self,
        parts: &Parts,
        record: &Record<'_>,
        entry: &Entry,
        last_damage: Option<&Damage>,
    ) -> Result<(), Damage> {
        let (files, queues) = (&parts.log.files, &parts.queues);
        record.check_address().map_err(|flaw| files.damage(entry.log_offset, flaw))?;
        let create = || queues.get_or_create(record.topic(), record.queue_id());
        let queue = self.queues.get_or_insert_with(record.topic_bytes(), record.queue_id(), create);
        let (offset, held) = (record.queue_offset(), queue.entries());
        queues.count_pushed(std::mem::take(&mut self.pushed));
        self.saw_gap |= offset > held.end;

        let could_be_lost = offset.saturating_sub(held.end) <= (entry.log_offset - files.start()) / FIXED_LEN as u64;
        let padding = match last_damage {
            _ if offset <= held.end => None,
            Some(damage) if could_be_lost => {
                damage.log_offset.map(|log_offset| Entry { log_offset, size: FIXED_LEN as u32, tag_code: i64::MAX })
            }
            _ if held.is_empty() => None,
            _ if could_be_lost => Some(Entry::FILLER),
            _ => {
                return Err(
                    files.damage(entry.log_offset, format!("its queue offset {offset} cannot follow {}", held.end - 1))
                );
            }
        };
        match padding {
            Some(padding) => {
                self.pushed += (held.end..offset)
                    .filter(|&lost| queue.push(queues, lost, &padding, &mut self.to_wake))
                    .count() as u64
            }
            None if offset != held.end => {
                queue.restart_at(queues, offset);
                self.reshaped = true;
            }
            None => {}
        }
        queue.push(queues, offset, entry, &mut self.to_wake);
        Ok(())
    }
}
