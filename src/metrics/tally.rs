//! What is counted under the append lock, where counting costs no atomic operation.

use std::collections::VecDeque;
use std::ops::Range;

/// A put's store time is sampled at most once in this many milliseconds.
const RESOLUTION_MS: i64 = 10;
/// With this many samples no more are taken, so the lag of a stage that is further behind is a little overstated.
const MAX_SAMPLES: usize = 4096;

pub(crate) struct Tally {
    messages: u64,
    bytes: u64,
    /// Samples of the puts that some stage has yet to pass, from which a lag in bytes becomes one in time.
    samples: VecDeque<Sample>,
    next_sample_time: i64,
}

struct Sample {
    log_offset: u64,
    store_time: i64,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            messages: 0,
            bytes: 0,
            samples: VecDeque::with_capacity(MAX_SAMPLES),
            next_sample_time: i64::MIN,
        }
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Counts a put whose records are at `log_range`. `slowest_stage` gives the log offset that every stage has reached.
    #[inline]
    pub fn count(
        &mut self,
        messages: usize,
        log_range: Range<u64>,
        store_time: i64,
        slowest_stage: impl FnOnce() -> u64,
    ) {
        self.messages += messages as u64;
        self.bytes += log_range.end - log_range.start;
        let last_sample_time = self.next_sample_time.wrapping_sub(RESOLUTION_MS);
        // As an unsigned number, the difference is also large after the clock has stepped back.
        let since_last_sample = store_time.wrapping_sub(last_sample_time) as u64;
        if since_last_sample >= RESOLUTION_MS as u64 {
            self.add_sample(
                Sample {
                    log_offset: log_range.start,
                    store_time,
                },
                slowest_stage(),
            );
        }
    }

    #[cold]
    fn add_sample(&mut self, sample: Sample, slowest_stage: u64) {
        let passed = self
            .samples
            .partition_point(|sample| sample.log_offset <= slowest_stage);
        self.samples.drain(..passed.saturating_sub(1));
        self.next_sample_time = sample.store_time.saturating_add(RESOLUTION_MS);
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push_back(sample);
        }
    }

    /// About when the record at `log_offset` was put, if that was since the open.
    pub fn time_at(&self, log_offset: u64) -> Option<i64> {
        let at_or_before = self.samples.partition_point(|sample| sample.log_offset <= log_offset);
        self.samples
            .get(at_or_before.saturating_sub(1))
            .map(|sample| sample.store_time)
    }
}
