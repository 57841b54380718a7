//! The results of a get and of a query by key.

use std::ops::Range;

use super::{Iter, QueryOptions, Records};
use crate::error::Damage;
use crate::format::record::Record;

/// How a get went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GetStatus {
    /// There is at least one message.
    Found,
    /// The offset is the queue's end.
    NothingNew,
    /// Messages were skipped, and none was returned. There may be more after them.
    NothingMatched,
    /// The offset lies below the oldest message kept.
    Expired,
    /// The offset lies beyond the queue's end.
    BeyondEnd,
    /// Finding or reading the next message may need the disk, and the get was not to wait for it.
    NotCached,
}

/// The result of a get.
#[derive(Clone, Debug)]
pub struct Batch {
    pub(super) records: Records,
    pub(super) status: GetStatus,
    pub(super) next_offset: u64,
    pub(super) queue_range: Range<u64>,
}

impl Batch {
    /// How the get went.
    pub fn status(&self) -> GetStatus {
        self.status
    }

    /// The queue offset to get from next, whatever the status.
    pub fn next_offset(&self) -> u64 {
        self.next_offset
    }

    /// The queue offsets that the queue contained at the time of the get.
    pub fn queue_range(&self) -> Range<u64> {
        self.queue_range.clone()
    }
}

/// The result of a query by key.
#[derive(Clone, Debug)]
pub struct Hits {
    pub(super) records: Records,
    pub(super) next_page: Option<QueryOptions>,
    pub(super) damage: Vec<Damage>,
}

impl Hits {
    /// The places in the log or in compacted data that may have the key, but have no valid record.
    /// Damage hides no other hit.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    /// Whether older messages match too, beyond the count that was asked for.
    pub fn has_more(&self) -> bool {
        self.next_page.is_some()
    }

    /// The options that ask for the next older messages, if there are any. Pages neither miss nor repeat a message,
    /// whatever the store times are and whatever is put in the meantime.
    ///
    /// ```
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
    /// # for _ in 0..200 { store.put(&mqstore::Message::new("orders", "changed").key("order-7"))?; }
    /// let mut page = Some(mqstore::QueryOptions::default());
    /// let mut count = 0;
    /// while let Some(options) = page {
    ///     let hits = store.query("orders", "order-7", &options)?;
    ///     count += hits.len();
    ///     page = hits.next_page();
    /// }
    /// assert_eq!(count, 200);
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    pub fn next_page(&self) -> Option<QueryOptions> {
        self.next_page.clone()
    }
}

/// Gives a type with a `records` field the methods of a collection of messages.
macro_rules! impl_message_collection {
    ($type:ty) => {
        impl $type {
            /// The messages.
            pub fn records(&self) -> &Records {
                &self.records
            }

            /// How many messages there are.
            pub fn len(&self) -> usize {
                self.records.len()
            }

            /// Whether there are no messages.
            pub fn is_empty(&self) -> bool {
                self.records.is_empty()
            }

            /// The messages, in log order.
            #[inline]
            pub fn iter(&self) -> Iter<'_> {
                self.records.iter()
            }
        }

        impl<'a> IntoIterator for &'a $type {
            type Item = Record<'a>;
            type IntoIter = Iter<'a>;

            #[inline]
            fn into_iter(self) -> Iter<'a> {
                self.iter()
            }
        }
    };
}
impl_message_collection!(Batch);
impl_message_collection!(Hits);
