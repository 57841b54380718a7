//! Turning records into queue entries and index keys, in a running store and during recovery alike.

use std::sync::Arc;

use super::keys::KeyRules;
use super::queue_entries::QueueEntries;
use super::requests::{NextList, RequestList, WaitingLists};
use crate::commit_log::{Check, CommitLog, Cursor, Step};
use crate::config::Config;
use crate::consume_queue::Queues;
use crate::error::{Damage, Result};
use crate::format::atomic_write::WriteHeader;
use crate::format::control::Control;
use crate::format::hash::JavaHash;
use crate::format::index::Key;
use crate::index::IndexHandle;
use crate::logged_state::{LoggedState, StateReplayer};
use crate::message::Transaction;
use crate::removals::Removals;

/// A step is short enough that a get never waits long for the builder, and that its keys stay in the CPU's cache.
pub(super) const RECORDS_PER_STEP: usize = 1024;

/// What a [`Builder`] is to do with the records that were in the log when the store was opened.
#[derive(Clone, Copy)]
pub(crate) struct Replay {
    /// Records from this log offset on get queue entries; `u64::MAX` for none.
    pub queues_from: u64,
    /// Records from this log offset on get index keys; `u64::MAX` for none.
    pub index_from: u64,
    /// Changes of metadata from this log offset on are applied; `u64::MAX` for none.
    pub metadata_from: u64,
    /// Deduplication ids from this log offset on are learnt; `u64::MAX` for none.
    pub dedup_ids_from: u64,
    /// Records below this log offset have yet to have their checksums checked.
    pub unchecked_to: u64,
    /// Whether to step over damage, and have gets report it, instead of failing.
    pub tolerate_damage: bool,
}

impl Replay {
    /// The log offset of the first record that anything is wanted from.
    pub fn start(&self) -> u64 {
        self.queues_from
            .min(self.index_from)
            .min(self.metadata_from)
            .min(self.dedup_ids_from)
    }
}

pub(crate) struct Builder {
    log: Arc<CommitLog>,
    index: IndexHandle,
    removals: Arc<Removals>,
    key_rules: KeyRules,
    waiting_lists: Arc<WaitingLists>,
    replay: Replay,
    cursor: Cursor,
    state_replayer: StateReplayer,
    /// The log's end at the open. The logged state has had the later records since they were placed.
    recovered_end: u64,
    /// The end of the last atomic write whose header was dispatched. No step ends before it.
    write_end: u64,
    entries: QueueEntries,
    /// The index keys of the current step.
    keys: Vec<Key>,
    /// The log offsets of the messages that the current step has put into queues.
    queued: Vec<u64>,
    /// The log offset of the last record that is due in the index, until the index has taken the step's keys.
    last_indexed: Option<u64>,
    records: u64,
    damage: Vec<Damage>,
}

impl Builder {
    pub fn new(
        config: &Config,
        log: Arc<CommitLog>,
        queues: Arc<Queues>,
        index: IndexHandle,
        removals: Arc<Removals>,
        state: &LoggedState,
        replay: Replay,
    ) -> Self {
        Self {
            state_replayer: state.replayer(replay.metadata_from, replay.dedup_ids_from),
            recovered_end: log.positions().written().get(),
            write_end: 0,
            entries: QueueEntries::new(log.files().clone(), queues, config.delay_levels_ms()),
            key_rules: KeyRules {
                has_index: index.get().is_some(),
                indexes_tags: config.index_tags,
            },
            waiting_lists: Arc::default(),
            log,
            index,
            removals,
            replay,
            cursor: Cursor::at(replay.start()),
            keys: Vec::new(),
            queued: Vec::new(),
            last_indexed: None,
            records: 0,
            damage: Vec::new(),
        }
    }

    pub(super) fn key_rules(&self) -> KeyRules {
        self.key_rules
    }

    /// Where puts leave their requests for this builder.
    pub(super) fn waiting_lists(&self) -> &Arc<WaitingLists> {
        &self.waiting_lists
    }

    /// The log offset of the next record to dispatch.
    pub fn position(&self) -> u64 {
        self.cursor.position()
    }

    /// Closes the log file that the builder was reading.
    pub fn release(&mut self) {
        self.cursor = Cursor::at(self.cursor.position());
    }

    /// How many records have been dispatched.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The damage that was stepped over.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Whether some record's queue offset lay beyond its queue's end.
    pub fn saw_gap(&self) -> bool {
        self.entries.saw_gap()
    }

    /// Whether some queue was truncated or started afresh.
    pub fn restarted_a_queue(&self) -> bool {
        self.entries.restarted_a_queue()
    }

    /// Dispatches some of the records below the log offset `limit`, and returns the new position.
    /// That position lies inside an atomic write only if `limit` does.
    pub fn step(&mut self, limit: u64) -> Result<u64> {
        let has_keys_of_failed_step = self.last_indexed.is_some();
        if has_keys_of_failed_step {
            self.publish_keys()?;
        }
        let walked = self.walk(limit);
        // The records before an error are published all the same, so that the step can be taken again from there.
        self.entries.publish();
        self.log.readers().note_dispatched(&self.queued);
        self.queued.clear();
        self.publish_keys()?;
        walked?;
        self.log.positions().note_step_end(self.cursor.position());
        Ok(self.cursor.position())
    }

    /// Hands the step's keys to the index.
    fn publish_keys(&mut self) -> Result<()> {
        let Some(index) = self.index.get() else { return Ok(()) };
        let position = self.cursor.position();
        if let Some(last_offset) = self.last_indexed {
            index
                .add(&self.keys, last_offset, position)
                .map_err(|error| self.log.health().fail_unless_transient(error))?;
            self.keys.clear();
            self.last_indexed = None;
        } else if position > self.replay.index_from {
            index.advance_mark(position);
        }
        Ok(())
    }

    fn walk(&mut self, limit: u64) -> Result<()> {
        let step_end = self.records + RECORDS_PER_STEP as u64;
        let mut next_list_at = 0;
        while self.position() < limit && (self.records < step_end || self.position() < self.write_end) {
            if self.position() < next_list_at {
                self.dispatch_from_log(limit)?;
                continue;
            }
            match self.waiting_lists.take(self.position()) {
                NextList::Here(list) => self.dispatch_requests(&list, limit),
                NextList::At(start) => next_list_at = start,
            }
        }
        Ok(())
    }

    /// Dispatches the records of `list`, which starts at the cursor. It stops early at `limit`, and at a record whose
    /// queue is new to the builder, which is then dispatched from the log.
    fn dispatch_requests(&mut self, list: &RequestList, limit: u64) {
        for (request, key_hashes) in list.iter() {
            let entry = &request.entry;
            let is_pushed = entry.end() <= limit
                && self
                    .entries
                    .try_push(&list.topic, request.queue_id, request.queue_offset, entry);
            if !is_pushed {
                return;
            }
            self.queued.push(entry.log_offset);
            if entry.log_offset >= self.replay.index_from {
                self.last_indexed = Some(entry.log_offset);
                self.keys.extend(key_hashes.iter().map(|&hash| Key {
                    hash,
                    log_offset: entry.log_offset,
                    store_timestamp: list.store_timestamp,
                }));
            }
            self.cursor.skip_to(entry.end());
            self.records += 1;
        }
    }

    /// Moves the cursor over the next record, and dispatches that record. Where there is none, the cursor moves to
    /// `limit`, or over damage.
    #[inline(always)]
    fn dispatch_from_log(&mut self, limit: u64) -> Result<()> {
        let files = &**self.log.files();
        let check = if self.cursor.position() < self.replay.unchecked_to {
            Check::Checksums
        } else {
            Check::Lengths
        };
        let record = match self.cursor.next(files, limit, check)? {
            Step::Record(record) => record,
            Step::End => return Ok(()),
            Step::Invalid(flaw) => {
                let damage = files.damage(self.cursor.position(), flaw);
                if !self.replay.tolerate_damage {
                    return Err(damage.into());
                }
                self.damage.push(damage);
                self.cursor.skip_damage(files, limit)?;
                return Ok(());
            }
        };
        let log_offset = record.log_offset();
        let transaction = record.transaction();
        let routing = record.routing();

        if log_offset >= self.replay.queues_from && transaction.is_queued() {
            match self.entries.push(&record, &routing, self.damage.last()) {
                Ok(()) => self.queued.push(log_offset),
                Err(damage) if self.replay.tolerate_damage => self.damage.push(damage),
                Err(damage) => {
                    self.cursor = Cursor::at(log_offset);
                    return Err(damage.into());
                }
            }
        }
        // Control records carry the rollback flag, which makes RocketMQ ignore them.
        if transaction == Transaction::Rollback {
            if let Some(header) = WriteHeader::of(&record) {
                self.write_end = header.end;
            } else if let Some(control) = Control::of(&record) {
                self.removals.apply(control, record.end());
            }
        }
        if log_offset < self.recovered_end {
            self.state_replayer.replay(&record);
        }
        if log_offset >= self.replay.index_from {
            self.last_indexed = Some(log_offset);
            if transaction != Transaction::Rollback {
                let topic_hash = JavaHash::of_topic(record.topic_bytes());
                let store_timestamp = record.store_timestamp();
                self.key_rules.for_each_hash(topic_hash, &routing, |hash| {
                    self.keys.push(Key {
                        hash,
                        log_offset,
                        store_timestamp,
                    })
                });
            }
        }
        self.records += 1;
        Ok(())
    }
}
