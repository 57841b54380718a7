//! What one group has in flight in one topic. The ledger reads no clock and no store, and changes only by
//! [`QueueChange`]s, which are what the journal has.

use std::collections::{BTreeMap, BTreeSet};

use super::lease::{InFlight, Lease, QueueChange};
use super::page::{Page, start_of_page};
use crate::broker::core::reserve::Load;

/// A queue in which at least one message is in flight.
#[derive(Debug, Default, PartialEq, Eq)]
struct QueueLedger {
    /// The pages that are not empty, by their first offsets.
    pages: BTreeMap<u64, Page>,
    next: u64,
}

impl QueueLedger {
    fn leases(&self) -> impl Iterator<Item = Lease> {
        self.pages.values().flat_map(Page::leases)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PageId {
    queue_id: u32,
    start: u64,
}

/// The pages in three orders, and the sum of their leases.
#[derive(Debug, Default, PartialEq, Eq)]
struct PageIndex {
    by_first_visible_at: BTreeSet<(i64, PageId)>,
    by_last_hidden_at: BTreeSet<(i64, PageId)>,
    by_min_log_offset: BTreeSet<(u64, PageId)>,
    load: Load,
}

impl PageIndex {
    fn add(&mut self, id: PageId, page: &Page) {
        let Some(summary) = page.summary() else { return };
        self.by_first_visible_at.insert((summary.first_visible_at, id));
        self.by_last_hidden_at.insert((summary.last_hidden_at, id));
        self.by_min_log_offset.insert((summary.min_log_offset, id));
        self.load += summary.load;
    }

    fn remove(&mut self, id: PageId, page: &Page) {
        let Some(summary) = page.summary() else { return };
        self.by_first_visible_at.remove(&(summary.first_visible_at, id));
        self.by_last_hidden_at.remove(&(summary.last_hidden_at, id));
        self.by_min_log_offset.remove(&(summary.min_log_offset, id));
        self.load -= summary.load;
    }

    /// Has `edit` change one page of `queue`, and keeps this index and the queue's pages up to date.
    fn edit_page(&mut self, queue: &mut QueueLedger, id: PageId, edit: impl FnOnce(&mut Page)) {
        let page = queue.pages.entry(id.start).or_insert_with(|| Page::new(id.start));
        self.remove(id, page);
        edit(page);
        self.add(id, page);
        if page.is_empty() {
            queue.pages.remove(&id.start);
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    queues: BTreeMap<u32, QueueLedger>,
    index: PageIndex,
}

impl Ledger {
    /// How many messages are in flight.
    pub fn len(&self) -> usize {
        self.index.load.count as usize
    }

    pub fn load(&self) -> Load {
        self.index.load
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn lease(&self, queue_id: u32, offset: u64) -> Option<Lease> {
        let queue = self.queues.get(&queue_id)?;
        queue.pages.get(&start_of_page(offset))?.get(offset)
    }

    /// The offset of the first message that has never been received, if the queue has any in flight.
    /// In other queues that is the group's committed offset.
    pub fn next_offset(&self, queue_id: u32) -> Option<u64> {
        self.queues.get(&queue_id).map(|queue| queue.next)
    }

    /// The oldest message in flight in a queue. The group's committed offset is that message's.
    pub fn first_of(&self, queue_id: u32) -> Option<InFlight> {
        let lease = self.queues.get(&queue_id)?.leases().next()?;
        Some(InFlight { queue_id, lease })
    }

    /// The oldest message in flight of each queue that has one.
    pub fn firsts(&self) -> impl Iterator<Item = InFlight> {
        self.queues.keys().filter_map(|queue_id| self.first_of(*queue_id))
    }

    /// The leases of a page that `is_wanted`, in the order of their `key`.
    fn select<K: Ord>(&self, id: PageId, is_wanted: impl Fn(&Lease) -> bool, key: fn(&Lease) -> K) -> Vec<InFlight> {
        let queue_id = id.queue_id;
        let wanted = self.queues[&queue_id].pages[&id.start].leases().filter(is_wanted);
        let mut selected: Vec<InFlight> = wanted.map(|lease| InFlight { queue_id, lease }).collect();
        selected.sort_by_key(|in_flight| key(&in_flight.lease));
        selected
    }

    /// The messages that can be received again at `now`, page by page, from the longest visible on.
    pub fn visible(&self, now: i64) -> impl Iterator<Item = InFlight> {
        let pages = self.index.by_first_visible_at.iter();
        pages
            .take_while(move |(visible_at, _)| *visible_at <= now)
            .flat_map(move |(_, id)| self.select(*id, |lease| lease.visible_at <= now, |lease| lease.visible_at))
    }

    /// The messages that lie below a log offset, page by page, from the oldest on.
    pub fn below(&self, end: u64) -> impl Iterator<Item = InFlight> {
        let pages = self.index.by_min_log_offset.iter();
        pages
            .take_while(move |(log_offset, _)| *log_offset < end)
            .flat_map(move |(_, id)| self.select(*id, |lease| lease.log_offset < end, |lease| lease.log_offset))
    }

    /// The messages that were hidden when the clock showed a later time than `time`.
    pub fn hidden_after(&self, time: i64) -> impl Iterator<Item = InFlight> {
        let pages = self.index.by_last_hidden_at.iter().rev();
        pages
            .take_while(move |(hidden_at, _)| *hidden_at > time)
            .flat_map(move |(_, id)| self.select(*id, |lease| lease.hidden_at > time, |lease| lease.offset))
    }

    /// The time from which every message that is in flight in a queue is visible.
    pub fn last_visible_at(&self, queue_id: u32) -> i64 {
        let leases = self.queues.get(&queue_id).into_iter().flat_map(QueueLedger::leases);
        leases.map(|lease| lease.visible_at).max().unwrap_or(i64::MIN)
    }

    /// Like [`Self::visible`], for a FIFO group: the oldest message of each queue in which no message is invisible.
    /// It comes alone, so that its failures cost the messages behind it none of their attempts.
    pub fn visible_in_order(&self, now: i64) -> impl Iterator<Item = InFlight> {
        self.firsts().filter(move |first| {
            let mut leases = self.queues[&first.queue_id].leases();
            leases.all(|lease| lease.visible_at <= now)
        })
    }

    /// The time from which [`Self::visible`], or for a FIFO group [`Self::visible_in_order`], has a message.
    pub fn next_visible_at(&self, is_fifo: bool) -> Option<i64> {
        if is_fifo {
            return self.queues.keys().map(|queue_id| self.last_visible_at(*queue_id)).min();
        }
        let (visible_at, _) = self.index.by_first_visible_at.first()?;
        Some(*visible_at)
    }

    /// The offset that the group must commit with `change`: that of the first message that is not done by then.
    /// `None` if the change leaves nothing to tell that by.
    pub fn committed_offset_after(&self, change: &QueueChange) -> Option<u64> {
        let queue = self.queues.get(&change.queue_id).filter(|_| !change.clears);
        let mut offsets = queue
            .into_iter()
            .flat_map(QueueLedger::leases)
            .map(|lease| lease.offset);
        let first_kept = offsets.find(|offset| !change.finished.contains(offset));
        let first_leased = change.leased.iter().map(|lease| lease.offset).min();
        let next = change.next.or(queue.map(|queue| queue.next));
        [first_kept, first_leased, next].into_iter().flatten().min()
    }

    pub fn apply(&mut self, change: &QueueChange) {
        let queue_id = change.queue_id;
        let page_of = |offset| PageId {
            queue_id,
            start: start_of_page(offset),
        };
        let queue = self.queues.entry(queue_id).or_default();
        if change.clears {
            for (start, page) in std::mem::take(queue).pages {
                self.index.remove(page_of(start), &page);
            }
        }
        for offsets in change.finished.chunk_by(|one, next| page_of(*one) == page_of(*next)) {
            let remove = |page: &mut Page| offsets.iter().for_each(|offset| page.remove(*offset));
            self.index.edit_page(queue, page_of(offsets[0]), remove);
        }
        let share_page = |one: &Lease, next: &Lease| page_of(one.offset) == page_of(next.offset);
        for leases in change.leased.chunk_by(share_page) {
            let insert = |page: &mut Page| leases.iter().for_each(|lease| page.insert(lease));
            self.index.edit_page(queue, page_of(leases[0].offset), insert);
        }
        let ends = change.leased.iter().map(|lease| lease.offset + 1);
        queue.next = change.next.unwrap_or(ends.fold(queue.next, u64::max));
        if queue.pages.is_empty() {
            self.queues.remove(&queue_id);
        }
    }

    /// Changes, of at most `max_leases` leases each, that state the whole ledger again.
    pub fn restatement(&self, max_leases: usize) -> impl Iterator<Item = QueueChange> {
        self.queues.iter().flat_map(move |(queue_id, queue)| {
            let mut leases = queue.leases().peekable();
            std::iter::from_fn(move || {
                leases.peek()?;
                Some(QueueChange {
                    leased: leases.by_ref().take(max_leases).collect(),
                    next: Some(queue.next),
                    ..QueueChange::of(*queue_id)
                })
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(offset: u64, visible_at: i64) -> Lease {
        Lease {
            offset,
            log_offset: offset * 100,
            size: 100,
            copy: None,
            hidden_at: 0,
            attempt: 1,
            received_at: 0,
            visible_at,
        }
    }

    fn offsets(in_flight: impl Iterator<Item = InFlight>) -> Vec<u64> {
        in_flight.map(|in_flight| in_flight.lease.offset).collect()
    }

    #[test]
    fn a_fifo_queue_gives_its_oldest_message_once_none_is_invisible() {
        let mut ledger = Ledger::default();
        ledger.apply(&QueueChange::leasing(0, lease(4, 20)));
        ledger.apply(&QueueChange::leasing(0, lease(5, 10)));
        assert_eq!(offsets(ledger.visible(10)), [5]);
        assert_eq!(offsets(ledger.visible_in_order(10)), [0; 0]);
        assert_eq!(offsets(ledger.visible(20)), [5, 4]);
        assert_eq!(offsets(ledger.visible_in_order(20)), [4]);
    }

    fn random_change(random: &mut fastrand::Rng, ledger: &Ledger, committed: &[u64]) -> QueueChange {
        let queue_id = random.u32(0..committed.len() as u32);
        let next = ledger.next_offset(queue_id).unwrap_or(committed[queue_id as usize]);
        let in_flight: Vec<InFlight> = ledger.visible(i64::MAX).collect();
        match (random.u8(0..10), random.choice(in_flight)) {
            (0, _) => QueueChange::clearing(queue_id),
            (1..=3, Some(old)) => QueueChange::finishing(old.queue_id, old.lease.offset),
            (4..=5, Some(old)) => QueueChange::leasing(old.queue_id, lease(old.lease.offset, random.i64(0..99))),
            _ => QueueChange {
                next: Some(next + random.u64(1..40)),
                ..QueueChange::leasing(queue_id, lease(next, random.i64(0..99)))
            },
        }
    }

    #[test]
    fn a_replay_from_any_point_before_a_restatement_gives_the_same_ledger() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ledger = Ledger::default();
            let mut committed = [0; 3];
            let mut journal = Vec::new();
            for step in 0..80 {
                if step == 60 {
                    journal.extend(ledger.restatement(2));
                }
                let change = random_change(&mut random, &ledger, &committed);
                let queue_id = change.queue_id;
                if let Some(offset) = ledger.committed_offset_after(&change) {
                    committed[queue_id as usize] = offset;
                }
                ledger.apply(&change);
                if let Some(first) = ledger.first_of(queue_id) {
                    assert_eq!(first.lease.offset, committed[queue_id as usize], "seed {seed}");
                }
                let in_flight: Vec<InFlight> = ledger.visible(i64::MAX).collect();
                let leases = in_flight.iter().map(|in_flight| in_flight.lease);
                assert_eq!(ledger.load().bytes, 100 * in_flight.len() as u64);
                assert_eq!(
                    ledger.next_visible_at(false),
                    leases.clone().map(|lease| lease.visible_at).min()
                );
                let oldest = ledger.below(u64::MAX).next().map(|oldest| oldest.lease.log_offset);
                assert_eq!(oldest, leases.clone().map(|lease| lease.log_offset).min());
                assert_eq!(
                    ledger.visible(50).count(),
                    leases.filter(|lease| lease.visible_at <= 50).count()
                );
                journal.push(change);
            }
            for start in 0..=60 {
                let mut replayed = Ledger::default();
                journal[start..].iter().for_each(|change| replayed.apply(change));
                assert_eq!(replayed, ledger, "seed {seed}, from {start}");
            }
        }
    }
}
