//! A bounded cache of open files or mappings.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use crate::error::Result;

/// The least recently used goes first, and is closed once its last user lets go.
pub(crate) struct Cache<K, V>(Mutex<LruCache<K, Arc<V>, foldhash::fast::RandomState>>);

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        let capacity = NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN);
        Self(Mutex::new(LruCache::with_hasher(capacity, Default::default())))
    }

    /// The cached value, or else the one that `open` finds. Opening and closing happen unlocked.
    pub fn get_or_open(&self, key: K, open: impl FnOnce() -> Result<Option<V>>) -> Result<Option<Arc<V>>> {
        if let Some(value) = self.0.lock().get(&key) {
            return Ok(Some(value.clone()));
        }
        let Some(value) = open()?.map(Arc::new) else { return Ok(None) };
        let evicted = self.0.lock().push(key, value.clone());
        drop(evicted);
        Ok(Some(value))
    }

    pub fn forget(&self, key: &K) {
        let forgotten = self.0.lock().pop(key);
        drop(forgotten);
    }

    /// Forgets the values whose keys `is_unwanted`, and returns them, to be closed unlocked.
    pub fn take_out(&self, is_unwanted: impl Fn(&K) -> bool) -> Vec<(K, Arc<V>)>
    where
        K: Clone,
    {
        let mut cache = self.0.lock();
        let keys: Vec<K> = cache.iter().map(|(key, _)| key).filter(|key| is_unwanted(key)).cloned().collect();
        keys.iter().filter_map(|key| cache.pop_entry(key)).collect()
    }

    /// The cached value, which this does not count as used.
    pub fn peek(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().peek(key).cloned()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
