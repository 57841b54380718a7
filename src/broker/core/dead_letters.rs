//! Finding a group's dead letters, and giving them to that group again.
//!
//! A message cannot be removed from a topic. So a resend is one atomic write of the letter's copy and a note, and a
//! letter that a note names counts as gone.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::acl::{Action, Caller};
use super::error::{BrokerError, Result};
use super::event_log::EventLog;
use super::leadership::Leadership;
use super::members::{Members, OnlineGroup};
use super::names::{self, FIRST_POP_TIME, RESENT_TOPIC, RETRY_TOPIC};
use super::own_writes::OwnWrites;
use super::pop::Pop;
use super::records::{QueueCursor, READ_COUNT, waiting_message};
use super::retry::copy_for;
use super::topics::Topics;
use crate::{GetOptions, Message, Record, Store, TagFilter};

/// The body of a note, whose tag is the group's name.
#[derive(Serialize, Deserialize)]
struct Note {
    queue_id: u32,
    offset: u64,
}

impl Note {
    fn of(letter: &Record<'_>) -> Self {
        Self {
            queue_id: letter.queue_id(),
            offset: letter.queue_offset(),
        }
    }
}

/// The letters of one group that have been resent, as runs of offsets. Most are resent in their order.
#[derive(Default)]
pub struct Resent {
    /// The end of each run, by its queue and its start.
    runs: BTreeMap<(u32, u64), u64>,
}

impl Resent {
    pub fn load(store: &Store, group: &str) -> Result<Self> {
        let mut resent = Self::default();
        let options = GetOptions::default()
            .max_count(READ_COUNT)
            .tags(TagFilter::any_of([group]));
        let mut cursor = QueueCursor::new(RESENT_TOPIC, 0, 0);
        while let Some(batch) = cursor.peek(store, &options)? {
            for record in &batch {
                if let Ok(note) = serde_json::from_slice(record.body()) {
                    resent.add(&note);
                }
            }
            cursor.next = batch.next_offset();
        }
        Ok(resent)
    }

    fn add(&mut self, note: &Note) {
        let Note { queue_id, offset } = *note;
        match self.runs.range_mut((queue_id, 0)..=(queue_id, offset)).next_back() {
            Some((_, end)) if *end >= offset => *end = (offset + 1).max(*end),
            _ => _ = self.runs.insert((queue_id, offset), offset + 1),
        }
    }

    /// The first offset from `offset` on whose letter has not been resent.
    fn skip(&self, queue_id: u32, mut offset: u64) -> u64 {
        while let Some((_, &end)) = self.runs.range((queue_id, 0)..=(queue_id, offset)).next_back()
            && end > offset
        {
            offset = end;
        }
        offset
    }

    pub fn has(&self, letter: &Record<'_>) -> bool {
        self.skip(letter.queue_id(), letter.queue_offset()) > letter.queue_offset()
    }

    fn count_in(&self, queue_id: u32, offsets: &Range<u64>) -> u64 {
        let runs = self.runs.range((queue_id, 0)..(queue_id, offsets.end));
        runs.map(|(&(_, start), &end)| end.min(offsets.end).saturating_sub(start.max(offsets.start)))
            .sum()
    }
}

/// The offsets of each queue of a group's dead-letter topic.
fn queue_ranges(store: &Store, topic: &str) -> Result<Vec<Range<u64>>> {
    let queue_count = store.topic(topic)?.map_or(0, |topic| topic.queues);
    (0..queue_count)
        .map(|queue_id| Ok(store.queue_range(topic, queue_id)?))
        .collect()
}

/// How many dead letters of the group are kept, and have not been resent.
pub fn count(store: &Store, group: &str) -> Result<u64> {
    let ranges = queue_ranges(store, &names::dead_letter_topic(group))?;
    if ranges.iter().all(Range::is_empty) {
        return Ok(0);
    }
    let resent = Resent::load(store, group)?;
    let count_of = |(queue_id, offsets): (u32, &Range<u64>)| {
        (offsets.end - offsets.start).saturating_sub(resent.count_in(queue_id, offsets))
    };
    Ok((0..).zip(&ranges).map(count_of).sum())
}

/// Shows `look` the group's letters that are not among `resent`, oldest first. One that comes meanwhile is left out.
pub fn for_each(
    store: &Store,
    group: &str,
    resent: &Resent,
    mut look: impl FnMut(&Record<'_>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let topic = names::dead_letter_topic(group);
    for (queue_id, offsets) in (0..).zip(queue_ranges(store, &topic)?) {
        let mut cursor = QueueCursor::new(&topic, queue_id, resent.skip(queue_id, offsets.start));
        while cursor.next < offsets.end
            && let Some(batch) = cursor.peek(store, &GetOptions::default().max_count(READ_COUNT))?
        {
            for letter in batch.iter().filter(|letter| letter.queue_offset() < offsets.end) {
                if !resent.has(&letter) && look(&letter)?.is_break() {
                    return Ok(());
                }
            }
            cursor.next = resent.skip(queue_id, batch.next_offset());
        }
    }
    Ok(())
}

/// Which of a group's dead letters are to be resent.
#[derive(Serialize, Deserialize)]
pub struct Selection {
    /// `None` stands for any id.
    pub id: Option<String>,
    /// Whether the letters that have been resent before are among them.
    #[serde(default)]
    pub includes_resent: bool,
}

/// How far a resend has come.
#[derive(Default)]
struct Tally {
    resent_count: u64,
    /// The letters that cannot be resent, which do not hold up the others.
    left_count: u64,
    first_refusal: Option<BrokerError>,
}

impl Tally {
    /// Counts the result for one letter. It passes on a failure that the next letter would have too.
    fn count(&mut self, result: Result<()>) -> Result<()> {
        match result {
            Ok(()) => self.resent_count += 1,
            Err(refusal @ BrokerError::InvalidRequest { .. }) => {
                self.left_count += 1;
                self.first_refusal.get_or_insert(refusal);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

pub struct DeadLetters {
    pub(super) store: Store,
    pub(super) leadership: Arc<Leadership>,
    pub(super) own_writes: Arc<OwnWrites>,
    pub(super) topics: Arc<Topics>,
    pub(super) members: Arc<Members>,
    pub(super) pop: Arc<Pop>,
    pub(super) events: Arc<EventLog>,
    /// Held during a resend or a purge, so that no letter is resent twice, or purged under a resend.
    pub(super) resending: Mutex<()>,
}

impl DeadLetters {
    /// Gives the group some of its letters again, and returns how many that were.
    /// No other group sees them, and each starts with no retry counted.
    pub fn resend(&self, caller: &Caller, group: &str, selection: &Selection) -> Result<u64> {
        caller.authorize(Action::ChangeGroup { group })?;
        caller.authorize(Action::ReadMessages {
            topic: &names::dead_letter_topic(group),
        })?;
        self.leadership.require_master()?;
        self.own_writes.require_enough_in_sync()?;
        let _resending = self.resending.lock();
        // The notes of an earlier resend can be read only once they are acknowledged.
        self.own_writes.await_durable()?;
        let mut tally = Tally::default();
        let result = self.resend_each(group, selection, &mut tally);
        let count = tally.resent_count;
        if count > 0 {
            self.events
                .change(caller, format_args!("resent dead letters ({count}) of group {group:?}"));
            self.own_writes.await_durable()?;
        }
        match (result, tally.first_refusal) {
            (Err(error), _) if count > 0 => Err(BrokerError::failed(format!("{count} resent, and then: {error}"))),
            (Err(error), _) => Err(error),
            (Ok(()), Some(refusal)) => Err(BrokerError::invalid_request(format!(
                "{count} resent, and {} left: {refusal}",
                tally.left_count
            ))),
            (Ok(()), None) => Ok(count),
        }
    }

    /// Keeps resends waiting until the guard is dropped.
    pub fn pause_resends(&self) -> MutexGuard<'_, ()> {
        self.resending.lock()
    }

    fn resend_each(&self, group: &str, selection: &Selection, tally: &mut Tally) -> Result<()> {
        let passed_over = match selection.includes_resent {
            true => Resent::default(),
            false => Resent::load(&self.store, group)?,
        };
        let mut for_receivers = Vec::new();
        for_each(&self.store, group, &passed_over, |letter| {
            if selection.id.as_ref().is_none_or(|id| names::has_id(letter, id)) {
                match self.receiving_topic(group, letter) {
                    Some(_) => for_receivers.push(Note::of(letter)),
                    None => tally.count(self.resend_one(group, letter))?,
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        // In a FIFO group, each letter goes in front of the one before, so the newest goes first.
        let topic = names::dead_letter_topic(group);
        for place in for_receivers.iter().rev() {
            if let Some(letter) = waiting_message(&self.store, &topic, place.queue_id, place.offset)? {
                tally.count(self.resend_one(group, &letter.record()))?;
            }
        }
        Ok(())
    }

    fn resend_one(&self, group: &str, letter: &Record<'_>) -> Result<()> {
        // A resend is no reason to use the room that is kept for the messages that wait.
        self.store.check_room(2 * letter.as_bytes().len() as u64)?;
        let body = serde_json::to_vec(&Note::of(letter)).expect("numbers are JSON");
        let note = Message::new(RESENT_TOPIC, &body).tag(group);
        let term = self.leadership.enter_term()?;
        if let Some(topic) = self.receiving_topic(group, letter) {
            return self.pop.resend(&term, group, topic, letter, &note);
        }
        let topic = names::retry_topic(group);
        let is_new_topic = self.topics.find(&topic)?.is_none();
        let copy = copy_for(topic.clone(), letter, 0);
        self.own_writes.write(&term, &[copy.message()], |write| {
            write.put(note.clone()).create_topic(&topic, 1);
        })?;
        if is_new_topic {
            self.topics.announce_change();
        }
        Ok(())
    }

    /// The letter's first topic, if the group receives its messages and does not pull them. Without members, the
    /// letter says what the group did.
    fn receiving_topic<'a>(&self, group: &str, letter: &Record<'a>) -> Option<&'a str> {
        let has_receiver = |group: &OnlineGroup| group.members.values().any(|member| member.profile.is_popping());
        let was_received = letter.property(FIRST_POP_TIME).is_some();
        let receives = self.members.with_group(group, has_receiver).unwrap_or(was_received);
        letter.property(RETRY_TOPIC).filter(|_| receives)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_resent_letters_join_in_any_order() {
        let mut resent = Resent::default();
        for offset in [5, 3, 4, 4, 9, 6] {
            resent.add(&Note { queue_id: 0, offset });
        }
        assert_eq!([2, 3, 6, 7, 9].map(|offset| resent.skip(0, offset)), [2, 7, 7, 7, 10]);
        assert_eq!([resent.count_in(0, &(4..9)), resent.count_in(1, &(0..99))], [3, 0]);
    }
}
