//! One queue: its range of queue offsets, and reading and changing its entries.

mod arrival;
mod min_offset;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Waker;

use parking_lot::Mutex;

use super::pending::PendingEntries;
use super::{QueueFiles, Queues};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry, RawEntry};
use crate::wait::Waiters;
use min_offset::CachedMinOffset;

/// One ConsumeQueue. Its older entries are in its files, and its newest are in memory.
pub(crate) struct Queue {
    topic: Box<str>,
    id: u32,
    serial: u64,
    revision: AtomicU64,
    /// The highest queue offset at which a get has ended.
    read_end: AtomicU64,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The queue has no entry below this queue offset.
    pub first: u64,
    /// The entries below this queue offset are in the files, and `pending` starts at it.
    pub stored_end: u64,
    pub pending: PendingEntries,
    /// Entries that were rebuilt from the log and have yet to replace damaged ones in the files, by queue offset.
    pub patches: BTreeMap<u64, RawEntry>,
    /// Whether the files may contain entries outside `first..stored_end`.
    pub needs_trim: bool,
    /// Whether the queue is in the list of dirty queues, or in the part of that list that the writer has taken.
    is_in_dirty_list: bool,
    min_offset: Option<CachedMinOffset>,
    /// The readers that wait for a message. The target of each is the end that the queue must reach.
    waiters: Waiters,
    last_restart: Restart,
}

/// The latest call of [`Queue::restart_at`], after which queue offsets may stand for other messages than before.
#[derive(Clone, Copy, Default)]
pub(crate) struct Restart {
    /// How many restarts the queue has had since the store was opened.
    pub count: u64,
    pub queue_offset: u64,
}

impl State {
    /// The queue offset that the next entry will have.
    #[inline]
    fn end(&self) -> u64 {
        self.stored_end + self.pending.len() as u64
    }
}

impl Queue {
    pub(super) fn new(topic: &str, id: u32, serial: u64) -> Self {
        Self {
            topic: topic.into(),
            id,
            serial,
            revision: AtomicU64::new(0),
            read_end: AtomicU64::new(0),
            state: Mutex::default(),
        }
    }

    #[inline]
    pub fn topic(&self) -> &str {
        &self.topic
    }

    #[inline]
    pub fn id(&self) -> u32 {
        self.id
    }

    /// A number that no other queue of the open store has. Caches use it as the queue's key.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// How often existing entries have been replaced or dropped. Copies of entries are stale once this has changed.
    #[inline]
    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    /// Records that a get has ended at `queue_offset`, and returns by how many messages that is further than any before.
    #[inline]
    pub fn note_read_to(&self, queue_offset: u64) -> u64 {
        queue_offset.saturating_sub(self.read_end.fetch_max(queue_offset, SeqCst))
    }

    /// The queue offsets whose entries are in the files.
    pub(super) fn stored_range(&self) -> Range<u64> {
        let state = self.state.lock();
        state.first..state.stored_end
    }

    /// Tells a new queue which queue offsets its files contain.
    pub(super) fn set_stored_range(&self, range: Range<u64>) {
        let mut state = self.state.lock();
        state.first = range.start;
        state.stored_end = range.end;
    }

    /// The queue offsets that have entries, whether or not their records have expired.
    #[inline]
    pub fn entries(&self) -> Range<u64> {
        let state = self.state.lock();
        state.first..state.end()
    }

    /// Reads entries from the queue offset `from` on into the start of `out`, and returns how many: at least one.
    /// An entry that the queue or its files lack reads as zeros.
    #[inline]
    pub fn read(&self, files: &QueueFiles, from: u64, out: &mut [RawEntry]) -> Result<usize> {
        let state = self.state.lock();
        if let Some(index_in_tail) = from.checked_sub(state.stored_end) {
            let count = state.pending.read(index_in_tail as usize, out);
            if count == 0 {
                out[0] = [0; ENTRY_LEN];
                return Ok(1);
            }
            return Ok(count);
        }

        let end = state.stored_end.min(files.file_end(from)).min(from + out.len() as u64);
        let patches: Vec<_> = state
            .patches
            .range(from..end)
            .map(|(&offset, &raw)| (offset, raw))
            .collect();
        drop(state);
        let count = (end - from) as usize;
        files.read(self, from, &mut out[..count])?;
        for (offset, raw) in patches {
            out[(offset - from) as usize] = raw;
        }
        Ok(count)
    }

    /// Reads the entry at `queue_offset`.
    pub fn entry(&self, files: &QueueFiles, queue_offset: u64) -> Result<Entry> {
        let mut raw = [[0; ENTRY_LEN]];
        self.read(files, queue_offset, &mut raw)?;
        Ok(Entry::decode(&raw[0]))
    }

    /// Whether a read of up to `count` entries from the queue offset `from` on would not wait for the disk.
    pub fn is_cached(&self, files: &QueueFiles, from: u64, count: u64) -> Result<bool> {
        let stored_end = self.state.lock().stored_end;
        if from >= stored_end {
            return Ok(true);
        }
        files.is_cached(self, from..stored_end.min(from + count))
    }

    /// Appends `entry` at `queue_offset`, or returns false if that is not the queue's next offset.
    /// The wakers of the readers that waited for the entry are added to `to_wake`.
    #[inline(always)]
    pub fn push(self: &Arc<Self>, queues: &Queues, queue_offset: u64, entry: &Entry, to_wake: &mut Vec<Waker>) -> bool {
        let mut state = self.state.lock();
        if queue_offset != state.end() {
            return false;
        }
        state.pending.push(entry.encode());
        self.note_growth(&mut state, queues, to_wake);
        true
    }

    /// Appends `entries` behind the one that the caller has just pushed.
    pub fn extend(self: &Arc<Self>, queues: &Queues, entries: &[RawEntry], to_wake: &mut Vec<Waker>) {
        let mut state = self.state.lock();
        for entry in entries {
            state.pending.push(*entry);
        }
        self.note_growth(&mut state, queues, to_wake);
    }

    #[inline(always)]
    fn note_growth(self: &Arc<Self>, state: &mut State, queues: &Queues, to_wake: &mut Vec<Waker>) {
        self.add_to_dirty_list(state, queues);
        let end = state.end();
        if state.waiters.lowest() <= end {
            to_wake.extend(state.waiters.take_due(end));
        }
    }

    /// Expires the entries below the queue offset `first`, as far as they are in the files.
    /// Returns whether any entry expired.
    pub fn expire_below(&self, first: u64) -> bool {
        let mut state = self.state.lock();
        let first = first.min(state.stored_end);
        let has_expired_any = first > state.first;
        if has_expired_any {
            state.first = first;
            // The cached min offset may have been worked out from a file that was already deleted.
            state.min_offset = None;
        }
        state.patches.retain(|&patched, _| patched >= first);
        has_expired_any
    }

    /// Makes `queue_offset` the queue's next offset, by dropping the entries from there on.
    /// If `queue_offset` lies before the first entry or beyond the end, the queue starts empty at that offset.
    pub fn restart_at(self: &Arc<Self>, queues: &Queues, queue_offset: u64) {
        let mut state = self.state.lock();
        if (state.first..=state.end()).contains(&queue_offset) {
            state.stored_end = state.stored_end.min(queue_offset);
        } else {
            state.first = queue_offset;
            state.stored_end = queue_offset;
        }
        let old_tail_len = state.pending.len();
        let new_tail_len = (queue_offset - state.stored_end) as usize;
        state.pending.truncate(new_tail_len);
        state.patches.retain(|&patched, _| patched < queue_offset);
        state.min_offset = None;
        state.needs_trim = true;
        self.revision.fetch_add(1, SeqCst);
        queues.count_released((old_tail_len - new_tail_len) as u64);
        self.add_to_dirty_list(&mut state, queues);
        state.last_restart = Restart {
            count: state.last_restart.count + 1,
            queue_offset,
        };
        drop(state);
        self.interrupt();
    }

    pub fn last_restart(&self) -> Restart {
        self.state.lock().last_restart
    }

    /// Replaces the damaged entry that the files have at `queue_offset`. Reads see the new entry at once.
    pub fn patch(self: &Arc<Self>, queues: &Queues, queue_offset: u64, entry: &Entry) {
        let mut state = self.state.lock();
        if (state.first..state.stored_end).contains(&queue_offset) {
            state.patches.insert(queue_offset, entry.encode());
            state.min_offset = None;
            self.revision.fetch_add(1, SeqCst);
            self.add_to_dirty_list(&mut state, queues);
        }
    }

    /// Asks the writer to trim the queue's files.
    pub(super) fn request_trim(self: &Arc<Self>, queues: &Queues) {
        let mut state = self.state.lock();
        state.needs_trim = true;
        self.add_to_dirty_list(&mut state, queues);
    }

    /// Puts a queue that the writer took from the dirty list back on the list, if its files are still behind.
    pub(super) fn relist_if_dirty(self: &Arc<Self>, queues: &Queues) {
        let mut state = self.state.lock();
        state.is_in_dirty_list = false;
        let is_dirty = state.pending.len() > 0 || state.needs_trim || !state.patches.is_empty();
        if is_dirty {
            self.add_to_dirty_list(&mut state, queues);
        }
    }

    #[inline]
    fn add_to_dirty_list(self: &Arc<Self>, state: &mut State, queues: &Queues) {
        if !state.is_in_dirty_list {
            state.is_in_dirty_list = true;
            queues.dirty.lock().push(self.clone());
        }
    }
}
