//! Placing a unit that is *guarded*: it has a write header, expected offsets or deduplication ids.
//!
//! Expected offsets, ids and new topics are judged under the append lock, against all that has been placed.

use std::sync::atomic::Ordering::SeqCst;

use foldhash::{HashMap, HashSet};

use super::Appender;
use super::backpressure::{Origin, Stall};
use super::place::ONE_FILE_LIMIT;
use super::unit::{Placed, Unit, UnitKind};
use crate::commit_log::LogWriter;
use crate::commit_log::flush::SYNC_GROUP_CAP;
use crate::error::{Error, Result};
use crate::format::atomic_write::{WholeWrite, WriteHeader};
use crate::format::changes::{Change, offsets_key};
use crate::format::dedup::IdHash;
use crate::format::draft::{Draft, too_large};
use crate::format::topic;
use crate::message::PutReceipt;
use crate::metadata::check_queue_count;
use crate::write::{NewTopic, OffsetCommit};

/// What a message's deduplication id says of it.
#[derive(Clone, Copy)]
enum Novelty {
    /// The message has no id.
    Plain,
    New(IdHash),
    Stored(PutReceipt),
    /// The message with this index in the same batch has the same id.
    RepeatOf(usize),
}

impl Novelty {
    fn is_to_be_stored(self) -> bool {
        matches!(self, Self::Plain | Self::New(_))
    }
}

/// The [`Novelty`] of each message of a unit. It is empty, and costs nothing, where no message has an id.
#[derive(Default)]
struct Novelties(Vec<Novelty>);

impl Novelties {
    #[inline]
    fn of(&self, index: usize) -> Novelty {
        self.0.get(index).copied().unwrap_or(Novelty::Plain)
    }

    /// Those of `drafts` that are no duplicates.
    #[inline]
    fn to_store<'a, 'b>(&self, drafts: &'a [Draft<'b>]) -> impl Iterator<Item = &'a Draft<'b>> {
        let numbered = drafts.iter().enumerate();
        numbered
            .filter(|(index, _)| self.of(*index).is_to_be_stored())
            .map(|(_, draft)| draft)
    }
}

impl Appender {
    /// Places all of `unit` without waiting and fills in `placed`, or places nothing and returns what it must wait for.
    #[inline]
    pub(super) fn try_place_unit(&self, unit: Unit<'_>, origin: Origin, placed: &mut Placed) -> Result<Option<Stall>> {
        let stall = self.try_append_unit(unit, origin, placed)?;
        if stall.is_none() && !placed.has_duplicates() {
            self.dispatcher.request(unit.drafts, &placed.receipts);
        }
        Ok(stall)
    }

    #[inline]
    fn try_append_unit(&self, unit: Unit<'_>, origin: Origin, placed: &mut Placed) -> Result<Option<Stall>> {
        let is_plain = matches!(unit.kind, UnitKind::Batch)
            && !unit.drafts.iter().any(|draft| draft.message.is_guarded())
            && !self.is_too_long_for_one_sync(unit.drafts);
        if !is_plain {
            return self.try_place_guarded(unit, origin, placed);
        }
        placed.receipts.reserve_exact(unit.drafts.len());
        self.try_place(unit.drafts, origin, &mut |receipt| {
            placed.end = receipt.end();
            placed.receipts.push(receipt);
        })
    }

    /// Whether `drafts` are a batch that sync mode writes front first, so that only a header keeps a kill from splitting it.
    #[inline]
    fn is_too_long_for_one_sync(&self, drafts: &[Draft<'_>]) -> bool {
        drafts.len() > 1 && self.log.policy().flushes_each_commit() && total_size(drafts.iter()) as u64 > SYNC_GROUP_CAP
    }

    #[inline(never)]
    fn try_place_guarded(&self, unit: Unit<'_>, origin: Origin, placed: &mut Placed) -> Result<Option<Stall>> {
        let log = &*self.log;
        let new_topics = unit.kind.new_topics();
        self.check_new_topics(new_topics)?;
        let mut changes = self.encode_commits(unit.kind.commits())?;
        let mut has_header = self.needs_header(unit, changes.len())?;
        let mut novelties = hash_ids(unit)?;
        log.health().check_not_halted()?;
        if let Some(stall) = self.backpressure.stall(origin) {
            return Ok(Some(stall));
        }

        let mut writer = log.lock_writer();
        writer.check_not_sealed()?;
        if origin.is_privileged() {
            self.admission.check_master()?;
        } else {
            self.admission.check()?;
        }
        let new_id_count = self.look_up_ids(unit.drafts, &mut novelties);
        if matches!(unit.kind, UnitKind::Atomic(_)) && report_duplicate_write(&novelties, placed) {
            return Ok(None);
        }
        self.check_expected_offsets(&mut writer, unit.drafts, &novelties)?;
        self.check_commits(&mut writer, unit.kind.commits())?;
        let commits_len = changes.len();
        if !new_topics.is_empty() {
            self.encode_new_topics(new_topics, &mut changes)?;
            has_header = self.needs_header(unit, changes.len())?;
            // A write that finds its topics there is acknowledged no sooner than the change that made them.
            placed.end = self.state.metadata().last_logged_end();
        }
        if new_id_count > 0 {
            self.state.dedup_ids().check_room(new_id_count)?;
        }
        let member_count = novelties.to_store(unit.drafts).count();
        let has_header = has_header && (member_count > 1 || !changes.is_empty());
        let header_size = if has_header {
            self.header_size(member_count, changes.len())
        } else {
            0
        };
        let len = header_size + total_size(novelties.to_store(unit.drafts));
        if len > 0 && !origin.may_use_last_room() {
            writer.check_reserve(log, len)?;
        }
        if len > 0
            && let Some(needs_room) = writer.make_room(log, len)?
        {
            return Ok(Some(Stall::Log(needs_room)));
        }

        let start = writer.position();
        let store_timestamp = writer.stamp(log.files().disk().now_ms());
        writer.withhold_next_head();
        if has_header {
            let members = novelties.to_store(unit.drafts).map(Draft::as_member);
            self.append_header(&mut writer, &WriteHeader::encode(members, &changes), store_timestamp);
        }
        self.append_members(&mut writer, unit.drafts, &novelties, store_timestamp, placed);
        writer.store_withheld_head();
        if len > 0 {
            placed.end = writer.position();
            let creates_topic = changes.len() > commits_len;
            if creates_topic {
                self.last_creation_end.store(placed.end, SeqCst);
            }
            let log_range = start..placed.end;
            self.state.metadata().apply_logged(&WholeWrite {
                log_range,
                store_timestamp,
                changes: &changes,
            });
            writer.count_put(log, member_count, start, store_timestamp);
        }
        log.publish_written(writer, len);
        Ok(None)
    }

    /// The log offset at which the last write that has created a topic ends, or 0.
    pub fn last_creation_end(&self) -> u64 {
        self.last_creation_end.load(SeqCst)
    }

    /// Checks an atomic write's new topics as far as that needs no append lock.
    #[inline]
    fn check_new_topics(&self, new_topics: &[NewTopic<'_>]) -> Result<()> {
        if new_topics.is_empty() {
            return Ok(());
        }
        for new_topic in new_topics {
            topic::check_name(new_topic.name)?;
            check_queue_count(new_topic.queues)?;
        }
        self.state.metadata().check_topics_loaded()
    }

    /// Appends to `changes` a row for each of `new_topics` that has none. The caller has the append lock.
    /// Where a write names a topic twice, the first counts.
    fn encode_new_topics(&self, new_topics: &[NewTopic<'_>], changes: &mut Vec<u8>) -> Result<()> {
        let mut seen_names = HashSet::default();
        for &NewTopic { name, queues } in new_topics {
            if seen_names.insert(name) {
                self.state.metadata().encode_topic_creation(name, queues, changes)?;
            }
        }
        Ok(())
    }

    /// Checks an atomic write's commits as far as that needs no lock, and encodes them for its header.
    fn encode_commits(&self, commits: &[OffsetCommit<'_>]) -> Result<Vec<u8>> {
        let mut changes = Vec::new();
        if commits.is_empty() {
            return Ok(changes);
        }
        self.state.metadata().check_offsets_loaded()?;
        changes.reserve(commits.len() * 64);
        for &OffsetCommit {
            group,
            topic,
            queue_id,
            offset,
        } in commits
        {
            topic::check_commit(group, topic, queue_id)?;
            Change::Commit {
                key: &offsets_key(group, topic),
                queue_id,
                offset,
            }
            .encode(&mut changes);
        }
        Ok(changes)
    }

    /// Whether the unit gets a write header. Fails if the unit cannot fit in one log file.
    fn needs_header(&self, unit: Unit<'_>, changes_len: usize) -> Result<bool> {
        let len_with_header = self.header_size(unit.drafts.len(), changes_len) + total_size(unit.drafts.iter());
        let fits_with_header = len_with_header <= self.max_unit_len();
        let has_several_parts = unit.drafts.len() > 1 || changes_len > 0;
        match unit.kind {
            UnitKind::Atomic(_) if has_several_parts && fits_with_header => Ok(true),
            UnitKind::Atomic(_) if has_several_parts => Err(too_large(
                "atomic write",
                len_with_header,
                self.max_unit_len(),
                ONE_FILE_LIMIT,
            )),
            _ => {
                self.checked_len(unit.drafts)?;
                Ok(fits_with_header && self.is_too_long_for_one_sync(unit.drafts))
            }
        }
    }

    /// Turns the new ids that an earlier put has had into [`Novelty::Stored`], and returns how many stay new.
    fn look_up_ids(&self, drafts: &[Draft<'_>], novelties: &mut Novelties) -> usize {
        let mut new_count = 0;
        for (novelty, draft) in novelties.0.iter_mut().zip(drafts) {
            let Novelty::New(id) = *novelty else { continue };
            match self.state.dedup_ids().first_put(draft.message.topic, id) {
                Some(receipt) => *novelty = Novelty::Stored(receipt),
                None => new_count += 1,
            }
        }
        new_count
    }

    /// Fails unless each message that expects a queue offset would get it, behind the unit's earlier messages.
    fn check_expected_offsets(
        &self,
        writer: &mut LogWriter,
        drafts: &[Draft<'_>],
        novelties: &Novelties,
    ) -> Result<()> {
        if drafts
            .iter()
            .all(|draft| draft.message.fields.expected_offset.is_none())
        {
            return Ok(());
        }
        let mut ends: HashMap<(&str, u32), u64> = HashMap::default();
        for draft in novelties.to_store(drafts) {
            let topic = draft.message.topic;
            let queue_id = draft.message.fields.queue_id;
            let end = ends
                .entry((topic, queue_id))
                .or_insert_with(|| self.placed_end(writer, topic, queue_id));
            if let Some(expected) = draft.message.fields.expected_offset
                && expected != *end
            {
                return Err(Error::QueueEndMismatch {
                    topic: topic.to_owned(),
                    queue_id,
                    expected,
                    actual: *end,
                });
            }
            *end += u64::from(draft.is_queued());
        }
        Ok(())
    }

    fn check_commits(&self, writer: &mut LogWriter, commits: &[OffsetCommit<'_>]) -> Result<()> {
        for commit in commits {
            let end = self.placed_end(writer, commit.topic, commit.queue_id);
            if commit.offset > end {
                return Err(Error::offset_beyond_queue(
                    commit.topic,
                    commit.queue_id,
                    commit.offset,
                    end,
                ));
            }
        }
        Ok(())
    }

    /// The queue offset that a queue's next message would get, counting every record that has been placed.
    pub fn queue_end(&self, topic: &str, queue_id: u32) -> u64 {
        self.placed_end(&mut self.log.lock_writer(), topic, queue_id)
    }

    fn placed_end(&self, writer: &mut LogWriter, topic: &str, queue_id: u32) -> u64 {
        match writer.queue_ends().get(topic.as_bytes(), queue_id) {
            Some(end) => *end,
            None => self.queues.end_of(topic, queue_id),
        }
    }

    /// Appends the messages that are no duplicates, and gives every message its receipt.
    #[inline]
    fn append_members(
        &self,
        writer: &mut LogWriter,
        drafts: &[Draft<'_>],
        novelties: &Novelties,
        store_timestamp: i64,
        placed: &mut Placed,
    ) {
        placed.receipts.reserve_exact(drafts.len());
        for (index, draft) in drafts.iter().enumerate() {
            let novelty = novelties.of(index);
            let receipt = match novelty {
                Novelty::Plain | Novelty::New(_) => self.append(writer, draft, store_timestamp),
                Novelty::Stored(receipt) => receipt,
                Novelty::RepeatOf(first) => PutReceipt {
                    duplicate: true,
                    ..placed.receipts[first]
                },
            };
            if let Novelty::New(id) = novelty {
                self.state.dedup_ids().insert(id, &receipt);
            }
            placed.end = placed.end.max(receipt.end());
            placed.receipts.push(receipt);
        }
    }
}

#[inline]
fn total_size<'a, 'b: 'a>(drafts: impl Iterator<Item = &'a Draft<'b>>) -> usize {
    drafts.map(|draft| draft.size).sum()
}

/// Hashes the unit's deduplication ids, and finds those that it repeats. An atomic write must repeat none.
fn hash_ids(unit: Unit<'_>) -> Result<Novelties> {
    if unit.drafts.iter().all(|draft| draft.message.dedup_id.is_none()) {
        return Ok(Novelties::default());
    }
    let mut first_indices: HashMap<IdHash, usize> = HashMap::default();
    let mut novelties = Vec::with_capacity(unit.drafts.len());
    for (index, draft) in unit.drafts.iter().enumerate() {
        let topic = draft.message.topic;
        let Some(id) = draft.message.dedup_id else {
            novelties.push(Novelty::Plain);
            continue;
        };
        let hash = IdHash::of(topic.as_bytes(), id.as_bytes());
        let first = *first_indices.entry(hash).or_insert(index);
        if first == index {
            novelties.push(Novelty::New(hash));
        } else if let UnitKind::Atomic(_) = unit.kind {
            let reason = format!("an atomic write has the deduplication id {id:?} twice for topic {topic:?}");
            return Err(Error::invalid_message(reason));
        } else {
            novelties.push(Novelty::RepeatOf(first));
        }
    }
    Ok(Novelties(novelties))
}

/// Fills in `placed` and returns true if some message of an atomic write has been stored before.
fn report_duplicate_write(novelties: &Novelties, placed: &mut Placed) -> bool {
    for (index, novelty) in novelties.0.iter().enumerate() {
        if let Novelty::Stored(receipt) = novelty {
            placed.receipts.push(*receipt);
            placed.duplicate_indices.push(index);
            placed.end = placed.end.max(receipt.end());
        }
    }
    !placed.duplicate_indices.is_empty()
}
