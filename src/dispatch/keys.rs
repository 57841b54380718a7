//! Which keys of a record go into the index.

use crate::format::hash::JavaHash;
use crate::format::properties::Routing;

#[derive(Clone, Copy)]
pub(super) struct KeyRules {
    pub has_index: bool,
    pub indexes_tags: bool,
}

impl KeyRules {
    /// Calls `visit` with the hash of each index key, in the order in which RocketMQ indexes them.
    #[inline(always)]
    pub fn for_each_hash(self, topic_hash: JavaHash, routing: &Routing<'_>, mut visit: impl FnMut(u32)) {
        if !self.has_index {
            return;
        }
        routing.for_each_key(|key| visit(topic_hash.key(key)));
        if self.indexes_tags && !routing.tag.is_empty() {
            visit(topic_hash.tag_key(routing.tag));
        }
    }

    /// Room for this many keys is enough for most messages: a unique key, one of the application's, and the tag.
    pub fn usual_count(self) -> usize {
        if self.has_index { 3 } else { 0 }
    }
}
