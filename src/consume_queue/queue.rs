//! One queue: its range of offsets, its entries in memory, and those who wait for more.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::tail::Tail;
use super::{QueueFiles, Queues};
use crate::error::Result;
use crate::format::queue_entry::{ENTRY_LEN, Entry, RawEntry};
use crate::wait::{Ticket, Waiters};

pub(crate) struct Queue {
    pub topic: Box<str>,
    pub id: u32,
    /// Tells this queue's files from others' in the caches.
    pub serial: u64,
    /// Counts the changes to entries that it had already.
    revision: AtomicU64,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// No entry lies below this offset.
    pub first: u64,
    /// Entries below this offset are in the files, and the tail starts here.
    pub stored: u64,
    pub tail: Tail,
    /// Entries found in the log for places where the files are damaged.
    pub patches: BTreeMap<u64, RawEntry>,
    /// The files may hold entries outside `first..stored`.
    pub untrimmed: bool,
    pub listed_dirty: bool,
    /// The lowest offset whose record is kept, and the log start for which that was worked out.
    min: Option<(u64, u64)>,
    waiters: Waiters,
}

impl State {
    #[inline]
    fn end(&self) -> u64 {
        self.stored + self.tail.len() as u64
    }
}

impl Queue {
    pub(super) fn new(topic: &str, id: u32, serial: u64) -> Self {
        Self { topic: topic.into(), id, serial, revision: 0.into(), state: Mutex::default() }
    }

    #[inline]
    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    pub(super) fn restore(&self, range: Range<u64>) {
        let mut state = self.state.lock();
        (state.first, state.stored) = (range.start, range.end);
    }

    /// The offsets that have entries, whether or not their records are still kept.
    #[inline]
    pub fn entries(&self) -> Range<u64> {
        let state = self.state.lock();
        state.first..state.end()
    }

    /// The offsets whose records are at or after `log_start`.
    #[inline]
    pub fn range(&self, files: &QueueFiles, log_start: u64) -> Result<Range<u64>> {
        loop {
            let state = self.state.lock();
            let entries = state.first..state.end();
            let from = match state.min {
                _ if log_start == 0 => return Ok(entries),
                Some((min, as_of)) if as_of == log_start => return Ok(min.max(entries.start)..entries.end),
                Some((min, as_of)) if as_of < log_start => min.max(entries.start),
                _ => entries.start,
            };
            drop(state);
            let min = self.first_kept(files, from..entries.end, log_start)?;
            // Otherwise the search may have read from a file that retention has just deleted.
            let mut state = self.state.lock();
            if state.first == entries.start {
                state.min = Some((min, log_start));
                return Ok(min..entries.end);
            }
        }
    }

    #[cold]
    fn first_kept(&self, files: &QueueFiles, mut range: Range<u64>, log_start: u64) -> Result<u64> {
        let is_expired =
            |offset| self.entry(files, offset).map(|entry| entry.is_present() && entry.log_offset < log_start);
        if range.is_empty() || !is_expired(range.start)? {
            return Ok(range.start);
        }
        loop {
            let found = partition_point(range.clone(), is_expired)?;
            // A filler looks expired, but one that stands for a lost message may follow messages that are not.
            match self.last_real_entry(files, range.start..found)? {
                Some((offset, entry)) if entry.log_offset >= log_start => range.end = offset,
                _ => return Ok(found),
            }
        }
    }

    fn last_real_entry(&self, files: &QueueFiles, range: Range<u64>) -> Result<Option<(u64, Entry)>> {
        let (mut raw, mut end, mut stride) = ([[0; ENTRY_LEN]; 512], range.end, 1);
        while end > range.start {
            let from = end.saturating_sub(stride).max(range.start).max(files.file_start(end - 1));
            let mut filled = 0;
            while from + (filled as u64) < end {
                filled += self.read(files, from + filled as u64, &mut raw[filled..(end - from) as usize])?;
            }
            if let Some(at) = raw[..filled].iter().rposition(|raw| Entry::decode(raw) != Entry::FILLER) {
                return Ok(Some((from + at as u64, Entry::decode(&raw[at]))));
            }
            (end, stride) = (from, raw.len() as u64);
        }
        Ok(None)
    }

    /// Gives up the entries below `first` that are in the files. Returns whether there were any.
    pub fn give_up_below(&self, first: u64) -> bool {
        let mut state = self.state.lock();
        let (before, first) = (state.first, first.min(state.stored));
        state.first = before.max(first);
        // It may have been worked out from a file that was gone already.
        state.min = state.min.filter(|_| first <= before);
        state.patches.retain(|&patched, _| patched >= first);
        first > before
    }

    /// Fills a nonempty start of `out` with the entries from `from` on, and returns its length.
    /// What the files lack reads as zeros.
    #[inline]
    pub fn read(&self, files: &QueueFiles, from: u64, out: &mut [RawEntry]) -> Result<usize> {
        let state = self.state.lock();
        if let Some(index) = from.checked_sub(state.stored) {
            let run = state.tail.run_from(index as usize);
            let run = if run.is_empty() { &[[0; ENTRY_LEN]] } else { &run[..run.len().min(out.len())] };
            out[..run.len()].copy_from_slice(run);
            return Ok(run.len());
        }
        let end = state.stored.min(files.file_end(from)).min(from + out.len() as u64);
        let patches: Vec<_> = state.patches.range(from..end).map(|(&offset, &raw)| (offset, raw)).collect();
        drop(state);
        files.read(self, from, &mut out[..(end - from) as usize])?;
        for (offset, raw) in patches {
            out[(offset - from) as usize] = raw;
        }
        Ok((end - from) as usize)
    }

    pub fn entry(&self, files: &QueueFiles, offset: u64) -> Result<Entry> {
        let mut raw = [[0; ENTRY_LEN]];
        self.read(files, offset, &mut raw).map(|_| Entry::decode(&raw[0]))
    }

    /// Whether reading some entries from `from` on would not wait for the disk.
    pub fn is_cached(&self, files: &QueueFiles, from: u64, count: u64) -> Result<bool> {
        let stored = self.state.lock().stored;
        if from >= stored { Ok(true) } else { files.is_cached(self, from..stored.min(from + count)) }
    }

    /// Appends the entry for `offset`, or returns false if that is not the queue's next.
    /// The waiters that it satisfies go to `to_wake`.
    #[inline(always)]
    pub fn push(self: &Arc<Self>, queues: &Queues, offset: u64, entry: &Entry, to_wake: &mut Vec<Waker>) -> bool {
        let mut state = self.state.lock();
        if offset != state.end() {
            return false;
        }
        state.tail.push(entry.encode());
        self.list_dirty(&mut state, queues);
        if state.waiters.lowest() <= offset + 1 {
            to_wake.extend(state.waiters.take_due(offset + 1));
        }
        true
    }

    /// Makes `offset` the next: by dropping the entries from there on, or, if that leaves none or
    /// the offset lies ahead, by starting the queue afresh there.
    pub fn restart_at(self: &Arc<Self>, queues: &Queues, offset: u64) {
        let mut state = self.state.lock();
        let before = state.tail.len();
        if !(state.first..=state.end()).contains(&offset) {
            (state.first, state.stored) = (offset, offset);
        }
        state.stored = state.stored.min(offset);
        let kept = (offset - state.stored) as usize;
        state.tail.truncate(kept);
        state.patches.retain(|&patched, _| patched < offset);
        (state.min, state.untrimmed) = (None, true);
        self.revision.fetch_add(1, SeqCst);
        queues.count_released((before - kept) as u64);
        self.list_dirty(&mut state, queues);
    }

    /// Puts `entry` in the place of a damaged one in the files.
    pub fn patch(self: &Arc<Self>, queues: &Queues, offset: u64, entry: &Entry) {
        let mut state = self.state.lock();
        if (state.first..state.stored).contains(&offset) {
            state.patches.insert(offset, entry.encode());
            state.min = None;
            self.revision.fetch_add(1, SeqCst);
            self.list_dirty(&mut state, queues);
        }
    }

    pub(super) fn request_trim(self: &Arc<Self>, queues: &Queues) {
        let mut state = self.state.lock();
        state.untrimmed = true;
        self.list_dirty(&mut state, queues);
    }

    #[inline]
    pub(super) fn list_dirty(self: &Arc<Self>, state: &mut State, queues: &Queues) {
        if !std::mem::replace(&mut state.listed_dirty, true) {
            queues.dirty.lock().push(self.clone());
        }
    }

    /// Resolves once the queue has an entry at `offset`, or `give_up` says so after an interrupt.
    pub fn arrival<F: Fn() -> bool + Unpin>(&self, offset: u64, give_up: F) -> Arrival<'_, F> {
        Arrival { queue: self, offset, give_up, ticket: None }
    }

    pub(super) fn interrupt(&self) {
        let wakers: Vec<Waker> = self.state.lock().waiters.take_due(u64::MAX).collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}

pub(crate) struct Arrival<'a, F> {
    queue: &'a Queue,
    offset: u64,
    give_up: F,
    ticket: Option<Ticket>,
}

impl<F: Fn() -> bool + Unpin> Future for Arrival<'_, F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let mut state = this.queue.state.lock();
        if state.end() > this.offset || (this.give_up)() {
            return Poll::Ready(());
        }
        state.waiters.enter(&mut this.ticket, this.offset + 1, context.waker());
        Poll::Pending
    }
}

impl<F> Drop for Arrival<'_, F> {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.queue.state.lock().waiters.leave(self.ticket);
        }
    }
}

/// The first offset in `range` for which `is_before` is false, given that it is true of a prefix.
pub(crate) fn partition_point(mut range: Range<u64>, mut is_before: impl FnMut(u64) -> Result<bool>) -> Result<u64> {
    while !range.is_empty() {
        let middle = range.start + (range.end - range.start) / 2;
        if is_before(middle)? {
            range.start = middle + 1;
        } else {
            range.end = middle;
        }
    }
    Ok(range.start)
}
