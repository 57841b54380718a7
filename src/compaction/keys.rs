//! The newest queue offset of each key, in a fixed amount of memory, like Kafka's offset map.

use std::hash::{BuildHasher, RandomState};

type KeyHash = [u64; 2];

/// A key's hash, and then its newest queue offset plus one. An empty bucket is all zeros, and the type is a plain
/// array, so that a new table is zeroed pages which take no memory until they are used.
type Bucket = [u64; 3];
const OFFSET_PLUS_ONE: usize = 2;

/// An open-addressed table. Keys are told apart by 128 bits of a hash whose secret no producer knows, so that no two
/// can be made to collide.
pub(super) struct KeyTable {
    buckets: Vec<Bucket>,
    used: usize,
    secrets: [RandomState; 2],
}

impl KeyTable {
    /// A table for up to `max_keys` that takes at most `max_bytes`. A `HashMap` would round up to a power of two.
    pub fn new(max_bytes: u64, max_keys: u64) -> Self {
        let affordable = max_bytes / size_of::<Bucket>() as u64;
        let count = affordable.min(max_keys.saturating_mul(2)).max(4);
        Self {
            buckets: vec![[0; 3]; count as usize],
            used: 0,
            secrets: Default::default(),
        }
    }

    /// Makes `offset` the newest of `key`. Returns false if the key is new and the table is full.
    pub fn insert(&mut self, key: &str, offset: u64) -> bool {
        let hash = self.hash(key);
        let index = self.find(hash);
        let is_new = self.buckets[index][OFFSET_PLUS_ONE] == 0;
        if is_new && self.used >= self.buckets.len() / 4 * 3 {
            return false;
        }
        self.used += usize::from(is_new);
        self.buckets[index] = [hash[0], hash[1], offset + 1];
        true
    }

    pub fn has_newer(&self, key: &str, offset: u64) -> bool {
        let index = self.find(self.hash(key));
        self.buckets[index][OFFSET_PLUS_ONE] > offset + 1
    }

    fn hash(&self, key: &str) -> KeyHash {
        self.secrets.each_ref().map(|secret| secret.hash_one(key))
    }

    /// The index of the bucket that has `hash`, or else of the empty one that would get it.
    fn find(&self, hash: KeyHash) -> usize {
        let mut index = (hash[0] % self.buckets.len() as u64) as usize;
        while self.buckets[index][OFFSET_PLUS_ONE] != 0 && self.buckets[index][..OFFSET_PLUS_ONE] != hash {
            index = (index + 1) % self.buckets.len();
        }
        index
    }
}
