//! Counts by size, which any thread can add to without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each doubling has this many buckets, as a power of two.
const STEP_BITS: u32 = 2;
const BUCKETS: usize = (64 - STEP_BITS as usize + 1) << STEP_BITS;

pub(crate) struct Recorder {
    counts: [AtomicU64; BUCKETS],
    sum: AtomicU64,
}

impl Default for Recorder {
    fn default() -> Self {
        Self {
            counts: [const { AtomicU64::new(0) }; BUCKETS],
            sum: 0.into(),
        }
    }
}

impl Recorder {
    /// Counts `value` as often as the `weight` of what it stands for.
    pub fn record(&self, value: u64, weight: u64) {
        let shift = (value | 1).ilog2().saturating_sub(STEP_BITS);
        self.counts[((shift << STEP_BITS) as u64 + (value >> shift)) as usize].fetch_add(weight, Relaxed);
        self.sum.fetch_add(value.saturating_mul(weight), Relaxed);
    }

    pub fn snapshot(&self) -> Histogram {
        let highest_in = |bucket: u64| {
            let shift = (bucket >> STEP_BITS).saturating_sub(1);
            ((bucket - (shift << STEP_BITS)) << shift) + ((1 << shift) - 1)
        };
        let buckets = (0..)
            .zip(&self.counts)
            .map(|(bucket, count)| (highest_in(bucket), count.load(Relaxed)));
        Histogram {
            buckets: buckets.filter(|(_, count)| *count > 0).collect(),
            sum: self.sum.load(Relaxed),
        }
    }
}

/// How often values of each size have occurred since the store was opened. A bucket spans at most a
/// quarter of its lowest value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    buckets: Vec<(u64, u64)>,
    sum: u64,
}

impl Histogram {
    /// How many values there were.
    pub fn count(&self) -> u64 {
        self.buckets().map(|(_, count)| count).sum()
    }

    /// Their sum.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The highest value of each bucket that is not empty, and how many it holds, in rising order.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        self.buckets.iter().copied()
    }

    /// A value that this share of them, from 0 to 1, did not exceed; 0 if there were none.
    pub fn quantile(&self, share: f64) -> u64 {
        let (rank, mut seen) = ((self.count() as f64 * share.clamp(0.0, 1.0)).ceil() as u64, 0);
        let reaches_rank = |&(_, count): &(u64, u64)| {
            seen += count;
            seen >= rank
        };
        self.buckets().find(reaches_rank).map_or(0, |(highest, _)| highest)
    }
}
