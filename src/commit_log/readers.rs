//! Which parts of the log have been read, and how far its active readers have come.
//!
//! Gets are anonymous, so a queue's reader is known only by its *cursor*: the queue offset at which its last get ended.
//! A get that starts at a cursor moves one reader from there. Any other get is that of a new reader.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

/// The log is tracked in *chunks* of this length, which is that of the page cache's largest page.
/// The kernel keeps a page that is only partly dropped.
pub(super) const CHUNK_LEN: u64 = 2 << 20;
/// A queue's reader counts as active for this long after its last get.
const ACTIVE_TIME: Duration = Duration::from_secs(60);
/// A queue with more readers than this is taken to have one at the oldest cursor that any of the others has had.
const MAX_CURSORS_PER_QUEUE: usize = 16;

pub(crate) struct Readers(Mutex<State>);

struct State {
    /// For each chunk from `first_chunk` on, how many of the messages that start in it no get has returned.
    /// A get may be counted before the dispatcher's step is, so a count can be negative for a moment.
    /// A chunk that has been dropped has no count.
    unread_counts: VecDeque<Option<i32>>,
    first_chunk: u64,
    /// The readers of each queue, by the queue's serial.
    by_queue: HashMap<u64, QueueReaders>,
    log_readers: Vec<Weak<AtomicU64>>,
    /// The time of the last call of [`State::slowest`], which spares a get the clock.
    now: Duration,
}

#[derive(Default)]
struct QueueReaders {
    cursors: SmallVec<[Cursor; 1]>,
}

#[derive(Clone, Copy)]
struct Cursor {
    queue_offset: u64,
    /// The messages that the readers have yet to read lie at or beyond this log offset.
    log_offset: u64,
    reader_count: u32,
    /// Whether the queue had no more messages when a reader last came here.
    was_at_end: bool,
    used_at: Duration,
}

/// What one get has read.
pub(crate) struct QueueRead {
    pub queue_serial: u64,
    pub from: u64,
    pub next_offset: u64,
    /// The messages from `next_offset` on lie at or beyond this log offset. A get that returned none may not know it.
    pub log_offset: Option<u64>,
    pub is_at_end: bool,
}

/// A reader that follows the log itself, such as a replica. It is active until it is dropped.
pub(crate) struct LogReader(Arc<AtomicU64>);

impl LogReader {
    #[inline]
    pub fn move_to(&self, log_offset: u64) {
        self.0.store(log_offset, Relaxed);
    }
}

impl Readers {
    /// Tracks the chunks that start at or beyond `log_end`.
    pub(super) fn new(log_end: u64) -> Self {
        Self(Mutex::new(State {
            unread_counts: VecDeque::new(),
            first_chunk: log_end.div_ceil(CHUNK_LEN),
            by_queue: HashMap::default(),
            log_readers: Vec::new(),
            now: Duration::ZERO,
        }))
    }

    pub fn add_log_reader(&self, log_offset: u64) -> LogReader {
        let position = Arc::new(AtomicU64::new(log_offset));
        let mut state = self.0.lock();
        state.log_readers.retain(|reader| reader.strong_count() > 0);
        state.log_readers.push(Arc::downgrade(&position));
        LogReader(position)
    }

    /// Counts the messages at `log_offsets`, which have just been dispatched, as unread.
    pub fn note_dispatched(&self, log_offsets: &[u64]) {
        let mut state = self.0.lock();
        for run in log_offsets.chunk_by(|one, next| one / CHUNK_LEN == next / CHUNK_LEN) {
            state.change_unread_count(run[0], run.len() as i32);
        }
    }

    /// Records a get. `first_reads` are the log offsets of the messages that no earlier get has returned.
    pub fn note_read(&self, read: &QueueRead, first_reads: impl Iterator<Item = u64>) {
        let mut state = self.0.lock();
        for log_offset in first_reads {
            state.change_unread_count(log_offset, -1);
        }
        let now = state.now;
        state.by_queue.entry(read.queue_serial).or_default().follow(read, now);
    }

    /// The log offset of the first chunk that is tracked.
    pub(super) fn start(&self) -> u64 {
        self.0.lock().first_chunk * CHUNK_LEN
    }

    /// Stops tracking the chunks that end at or below `end`.
    pub(super) fn forget_below(&self, end: u64) {
        let mut state = self.0.lock();
        while state.first_chunk < end / CHUNK_LEN {
            state.unread_counts.pop_front();
            state.first_chunk += 1;
        }
    }

    /// The log offsets of the chunks that end at or below `end`, are wholly read, and lie behind every active reader.
    /// No chunk is returned twice. `now` is the monotonic clock.
    pub(super) fn take_read_chunks(&self, end: u64, now: Duration) -> Vec<u64> {
        let mut state = self.0.lock();
        let end = end.min(state.slowest(now).unwrap_or(u64::MAX));
        let numbers = state.first_chunk..end / CHUNK_LEN;
        let mut read_chunks = Vec::new();
        for (number, unread_count) in numbers.zip(&mut state.unread_counts) {
            if unread_count.take_if(|count| *count == 0).is_some() {
                read_chunks.push(number * CHUNK_LEN);
            }
        }
        read_chunks
    }
}

impl State {
    /// The lowest log offset that an active reader still needs, if any does. `now` is the monotonic clock.
    /// A queue whose readers are all at its end is left out: its next messages are unread, which protects them.
    fn slowest(&mut self, now: Duration) -> Option<u64> {
        self.now = now;
        self.by_queue.retain(|_, readers| {
            readers.cursors.retain(|cursor| now - cursor.used_at <= ACTIVE_TIME);
            !readers.cursors.is_empty()
        });
        let of_queues = self.by_queue.values().filter_map(QueueReaders::slowest);
        let log_readers = self.log_readers.iter().filter_map(Weak::upgrade);
        of_queues
            .chain(log_readers.map(|position| position.load(Relaxed)))
            .min()
    }

    #[inline]
    fn change_unread_count(&mut self, log_offset: u64, change: i32) {
        let Some(index) = (log_offset / CHUNK_LEN).checked_sub(self.first_chunk) else {
            return;
        };
        let index = index as usize;
        if index >= self.unread_counts.len() {
            self.unread_counts.resize(index + 1, Some(0));
        }
        if let Some(count) = &mut self.unread_counts[index] {
            *count += change;
        }
    }
}

impl QueueReaders {
    fn follow(&mut self, read: &QueueRead, now: Duration) {
        let mut earlier_log_offset = 0;
        if let Some(index) = self.index_of(read.from) {
            earlier_log_offset = self.cursors[index].log_offset;
            self.cursors[index].reader_count -= 1;
            if self.cursors[index].reader_count == 0 {
                self.cursors.swap_remove(index);
            }
        }
        let mut cursor = Cursor {
            queue_offset: read.next_offset,
            log_offset: read.log_offset.unwrap_or(earlier_log_offset),
            reader_count: 1,
            was_at_end: read.is_at_end,
            used_at: now,
        };
        if let Some(index) = self.index_of(read.next_offset) {
            cursor.reader_count = self.cursors.swap_remove(index).reader_count.saturating_add(1);
        }
        self.cursors.push(cursor);
        if self.cursors.len() > MAX_CURSORS_PER_QUEUE {
            self.cursors.sort_unstable_by_key(|cursor| cursor.queue_offset);
            self.cursors.remove(1);
            self.cursors[0].used_at = now;
        }
    }

    fn index_of(&self, queue_offset: u64) -> Option<usize> {
        self.cursors
            .iter()
            .position(|cursor| cursor.queue_offset == queue_offset)
    }

    fn slowest(&self) -> Option<u64> {
        let slowest = self.cursors.iter().min_by_key(|cursor| cursor.queue_offset)?;
        let is_behind = !slowest.was_at_end || self.cursors.len() > 1;
        is_behind.then_some(slowest.log_offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A get from a queue of 10 messages, each of which has a chunk to itself.
    fn get(readers: &Readers, from: u64, next_offset: u64) {
        let read = QueueRead {
            queue_serial: 1,
            from,
            next_offset,
            log_offset: Some(next_offset * CHUNK_LEN),
            is_at_end: next_offset == 10,
        };
        readers.note_read(&read, std::iter::empty());
    }

    #[test]
    fn one_of_two_readers_that_stops_is_waited_for_until_it_has_been_idle_for_a_minute() {
        let readers = Readers::new(0);
        get(&readers, 0, 4);
        get(&readers, 0, 4);
        get(&readers, 4, 10);
        assert_eq!(readers.0.lock().slowest(ACTIVE_TIME), Some(4 * CHUNK_LEN));
        get(&readers, 10, 10);
        assert_eq!(readers.0.lock().slowest(ACTIVE_TIME * 2), None);
    }

    #[test]
    fn a_get_whose_filter_matches_nothing_does_not_move_its_reader_back() {
        let readers = Readers::new(0);
        get(&readers, 0, 4);
        let read = QueueRead {
            queue_serial: 1,
            from: 4,
            next_offset: 8,
            log_offset: None,
            is_at_end: false,
        };
        readers.note_read(&read, std::iter::empty());
        assert_eq!(readers.0.lock().slowest(Duration::ZERO), Some(4 * CHUNK_LEN));
    }

    #[test]
    fn the_slowest_of_very_many_readers_is_not_forgotten() {
        let readers = Readers::new(0);
        for cursor in 11..100 {
            get(&readers, 0, cursor);
        }
        assert_eq!(readers.0.lock().slowest(Duration::ZERO), Some(11 * CHUNK_LEN));
    }

    #[test]
    fn a_reader_of_the_log_counts_until_it_is_dropped() {
        let readers = Readers::new(0);
        let replica = readers.add_log_reader(5);
        replica.move_to(7);
        assert_eq!(readers.0.lock().slowest(ACTIVE_TIME * 2), Some(7));
        drop(replica);
        assert_eq!(readers.0.lock().slowest(ACTIVE_TIME * 2), None);
    }
}
