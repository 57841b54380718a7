//! The newest queue offset of each key, in a fixed amount of memory.

use std::hash::{BuildHasher, RandomState};

const SLOT_LEN: u64 = size_of::<Slot>() as u64;

/// A key's hash, and its newest offset plus one; zeros where there is none.
type Slot = [u64; 3];

/// Keys are told apart by 128 bits of a hash whose secret no producer knows, so that no two can be made to collide.
pub(super) struct KeyTable {
    slots: Vec<Slot>,
    used: usize,
    secrets: [RandomState; 2],
}

impl KeyTable {
    /// For as many of `keys` as fit in `bytes`. A `HashMap` would round that up to a power of two.
    pub fn new(bytes: u64, keys: u64) -> Self {
        let slots = (bytes / SLOT_LEN).min(keys.saturating_mul(2)).max(4);
        Self { slots: vec![[0; 3]; slots as usize], used: 0, secrets: Default::default() }
    }

    /// Returns false if the key is new and there is no room for it.
    pub fn insert(&mut self, key: &str, offset: u64) -> bool {
        let (at, [high, low]) = self.find(key);
        let is_new = self.slots[at][2] == 0;
        if is_new && self.used >= self.slots.len() / 4 * 3 {
            return false;
        }
        self.used += usize::from(is_new);
        self.slots[at] = [high, low, offset + 1];
        true
    }

    pub fn has_newer(&self, key: &str, offset: u64) -> bool {
        self.slots[self.find(key).0][2] > offset + 1
    }

    /// The slot that the key has or would get, and its hash.
    fn find(&self, key: &str) -> (usize, [u64; 2]) {
        let hash = self.secrets.each_ref().map(|secret| secret.hash_one(key));
        let mut at = (hash[0] % self.slots.len() as u64) as usize;
        while self.slots[at][2] != 0 && self.slots[at][..2] != hash {
            at = (at + 1) % self.slots.len();
        }
        (at, hash)
    }
}
