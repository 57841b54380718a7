//! Remembering, for a moment, which blocks of the log the kernel has just reported to be in the page cache.
//!
//! The queues of a topic share their stretch of the log, so their readers would all ask about the same pages.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crate::error::Result;

const BLOCK_LEN: u64 = 512 << 10;
const SLOT_COUNT: usize = 256;
/// An answer counts until the end of the period in which it was given. A page can be evicted right after any answer,
/// so remembering it only widens that window.
const PERIOD_MS: u128 = 8;
/// A slot has the number of its block in this many low bits, and the number of the period above them.
const BLOCK_BITS: u32 = 32;

pub(super) struct CachedBlocks {
    epoch: Instant,
    slots: [AtomicU64; SLOT_COUNT],
}

impl CachedBlocks {
    pub fn new() -> Self {
        Self {
            epoch: Instant::now(),
            slots: [const { AtomicU64::new(0) }; SLOT_COUNT],
        }
    }

    /// Whether all blocks that overlap `range` are in the page cache. `ask` is asked about those that are not known to be.
    pub fn cover(&self, range: Range<u64>, ask: impl Fn(Range<u64>) -> Result<bool>) -> Result<bool> {
        // An empty slot has period 0.
        let period = self.epoch.elapsed().as_millis() / PERIOD_MS + 1;
        self.cover_in(period as u64, range, ask)
    }

    fn cover_in(&self, period: u64, range: Range<u64>, ask: impl Fn(Range<u64>) -> Result<bool>) -> Result<bool> {
        for block in range.start / BLOCK_LEN..range.end.div_ceil(BLOCK_LEN) {
            let slot = &self.slots[block as usize % SLOT_COUNT];
            let stamp = period << BLOCK_BITS | block & u64::from(u32::MAX);
            if slot.load(Relaxed) == stamp {
                continue;
            }
            if !ask(block * BLOCK_LEN..(block + 1) * BLOCK_LEN)? {
                return Ok(false);
            }
            slot.store(stamp, Relaxed);
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_remembered_only_if_it_was_cached_and_only_within_its_period() {
        let blocks = CachedBlocks::new();
        let only_the_first = |block: Range<u64>| Ok(block.start == 0);
        let none = |_| Ok(false);
        assert!(!blocks.cover_in(1, 10..BLOCK_LEN + 1, only_the_first).unwrap());
        assert!(blocks.cover_in(1, 20..BLOCK_LEN, none).unwrap());
        assert!(!blocks.cover_in(1, BLOCK_LEN..BLOCK_LEN + 1, none).unwrap());
        let in_same_slot = SLOT_COUNT as u64 * BLOCK_LEN;
        assert!(!blocks.cover_in(1, in_same_slot..in_same_slot + 1, none).unwrap());
        assert!(!blocks.cover_in(2, 20..BLOCK_LEN, none).unwrap());
    }
}
