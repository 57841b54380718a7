//! A set of queue offsets that takes a few bits for each where they are dense.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Offsets(BTreeMap<u64, u64>);

impl Offsets {
    pub fn insert(&mut self, offset: u64) {
        *self.0.entry(offset / 64).or_default() |= 1 << (offset % 64);
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.0
            .get(&(offset / 64))
            .is_some_and(|bits| bits >> (offset % 64) & 1 == 1)
    }

    pub fn remove_below(&mut self, offset: u64) {
        self.0 = self.0.split_off(&(offset / 64));
        self.0
            .entry(offset / 64)
            .and_modify(|bits| *bits &= u64::MAX << (offset % 64));
    }
}
