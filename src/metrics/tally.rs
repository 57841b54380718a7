//! What is counted under the append lock, where it costs no atomic operation.

use std::collections::VecDeque;

const RESOLUTION_MS: i64 = 10;
/// A stage that is further behind than this many times covers is taken to be a little more so than it is.
const MAX_TIMES: usize = 4096;

pub(crate) struct Tally {
    pub messages: u64,
    pub bytes: u64,
    /// Log offsets that some stage has yet to pass, and their store times.
    times: VecDeque<(u64, i64)>,
    next_time: i64,
}

impl Tally {
    pub fn new() -> Self {
        Self { messages: 0, bytes: 0, times: VecDeque::with_capacity(MAX_TIMES), next_time: i64::MIN }
    }

    /// Counts a put at `log_offset`. `passed` gives the offset that every stage has reached.
    #[inline]
    pub fn count(&mut self, messages: usize, bytes: usize, log_offset: u64, time: i64, passed: impl FnOnce() -> u64) {
        self.messages += messages as u64;
        self.bytes += bytes as u64;
        // One comparison also covers a clock that has stepped back.
        if time.wrapping_sub(self.next_time.wrapping_sub(RESOLUTION_MS)) as u64 >= RESOLUTION_MS as u64 {
            self.note_time(log_offset, time, passed());
        }
    }

    #[cold]
    fn note_time(&mut self, log_offset: u64, time: i64, passed: u64) {
        let stale = self.times.partition_point(|&(offset, _)| offset <= passed);
        self.times.drain(..stale.saturating_sub(1));
        if self.times.len() < MAX_TIMES {
            self.times.push_back((log_offset, time));
        }
        self.next_time = time.saturating_add(RESOLUTION_MS);
    }

    /// About when the record at `log_offset` was put, if that was since the open.
    pub fn time_at(&self, log_offset: u64) -> Option<i64> {
        let before = self.times.partition_point(|&(offset, _)| offset <= log_offset);
        self.times.get(before.saturating_sub(1)).map(|&(_, time)| time)
    }
}
