//! Histograms with logarithmic buckets, which any thread can add to without a lock.
//!
//! A value's bucket is given by its highest set bit and the [`SUB_BUCKET_BITS`] bits after that one. The values below
//! 8 thus have a bucket each, and every later power of two is split into four buckets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SUB_BUCKET_BITS: u32 = 2;
const BUCKETS: usize = (64 - SUB_BUCKET_BITS as usize + 1) << SUB_BUCKET_BITS;

fn bucket_of(value: u64) -> usize {
    let dropped_bits = (value | 1).ilog2().saturating_sub(SUB_BUCKET_BITS);
    let leading_bits = value >> dropped_bits;
    (u64::from(dropped_bits << SUB_BUCKET_BITS) + leading_bits) as usize
}

fn max_value_in(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    let dropped_bits = (bucket >> SUB_BUCKET_BITS).saturating_sub(1);
    let leading_bits = bucket - (dropped_bits << SUB_BUCKET_BITS);
    let min_value = leading_bits << dropped_bits;
    min_value + ((1 << dropped_bits) - 1)
}

/// A histogram that is being recorded.
pub(super) struct AtomicHistogram {
    counts: [AtomicU64; BUCKETS],
    sum: AtomicU64,
}

impl Default for AtomicHistogram {
    fn default() -> Self {
        Self {
            counts: [const { AtomicU64::new(0) }; BUCKETS],
            sum: AtomicU64::new(0),
        }
    }
}

impl AtomicHistogram {
    /// Counts `value` as if it had occurred `weight` times.
    pub fn record(&self, value: u64, weight: u64) {
        self.counts[bucket_of(value)].fetch_add(weight, Relaxed);
        self.sum.fetch_add(value.saturating_mul(weight), Relaxed);
    }

    pub fn snapshot(&self) -> Histogram {
        let mut buckets = Vec::new();
        for (bucket, count) in self.counts.iter().enumerate() {
            let count = count.load(Relaxed);
            if count > 0 {
                buckets.push((max_value_in(bucket), count));
            }
        }
        Histogram {
            buckets,
            sum: self.sum.load(Relaxed),
        }
    }
}

/// How often values of each size have occurred since the store was opened. A bucket spans at most a quarter of its
/// lowest value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The highest value and the count of each bucket that is not empty, in rising order.
    buckets: Vec<(u64, u64)>,
    sum: u64,
}

impl Histogram {
    /// How many values there were.
    pub fn count(&self) -> u64 {
        self.buckets().map(|(_, count)| count).sum()
    }

    /// The sum of all values.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The highest value of each bucket that is not empty, and how many values the bucket has, in rising order.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        self.buckets.iter().copied()
    }

    /// A value that the given `share` of all values, from 0 to 1, did not exceed. Returns 0 if there were no values.
    pub fn quantile(&self, share: f64) -> u64 {
        let rank = (self.count() as f64 * share.clamp(0.0, 1.0)).ceil() as u64;
        let mut values_seen = 0;
        for (max_value, count) in self.buckets() {
            values_seen += count;
            if values_seen >= rank {
                return max_value;
            }
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buckets_cover_every_value_once() {
        assert_eq!(bucket_of(0), 0);
        for bucket in 0..BUCKETS - 1 {
            assert_eq!(bucket_of(max_value_in(bucket)), bucket);
            assert_eq!(bucket_of(max_value_in(bucket) + 1), bucket + 1);
        }
        assert_eq!(max_value_in(BUCKETS - 1), u64::MAX);
    }
}
