//! The options of gets, of queries by key, and of lookups by time.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use crate::format::hash::tag_code;
use crate::format::queue_entry::Entry;
use crate::format::record::Record;

/// The limits and filter of a get.
#[derive(Clone, Debug)]
#[must_use]
pub struct GetOptions {
    pub(super) max_count: usize,
    pub(super) max_bytes: usize,
    pub(super) tags: TagFilter,
    pub(crate) predicate: Option<Predicate>,
    pub(super) wait: Duration,
    pub(super) verify: bool,
    pub(super) cached_only: bool,
}

impl Default for GetOptions {
    fn default() -> Self {
        Self {
            max_count: 32,
            max_bytes: 4 << 20,
            tags: TagFilter::default(),
            predicate: None,
            wait: Duration::ZERO,
            verify: true,
            cached_only: false,
        }
    }
}

impl GetOptions {
    /// The maximum number of messages to return: 32 by default, and at least 1.
    pub fn max_count(mut self, count: usize) -> Self {
        self.max_count = count.max(1);
        self
    }

    /// The maximum total size of the records to return: 4 MiB by default.
    /// The first record is returned whatever its size.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Returns only the messages that pass the filter.
    pub fn tags(mut self, filter: TagFilter) -> Self {
        self.tags = filter;
        self
    }

    /// At the end of the queue, waits up to this long for a message that passes the filter.
    /// In a read-only store no message can come, so a get that would wait fails with
    /// [`Error::InvalidRequest`](crate::Error::InvalidRequest).
    pub fn wait(mut self, max_wait: Duration) -> Self {
        self.wait = max_wait;
        self
    }

    /// Whether to check each record's checksum. On by default.
    pub fn verify(mut self, verify: bool) -> Self {
        self.verify = verify;
        self
    }

    /// Stops at the first record that is not in the page cache, so that the get never waits for the disk.
    /// If the get has found no message by then, its status is [`NotCached`](crate::GetStatus::NotCached).
    ///
    /// That is also the status where the get would have to mend a damaged queue, or find where the queue starts after
    /// retention or a purge. Until some other call has found that start, the batch's queue range may start too low.
    pub fn cached_only(mut self, cached_only: bool) -> Self {
        self.cached_only = cached_only;
        self
    }

    /// Whether the get can reject a message.
    #[inline]
    pub(super) fn is_filtered(&self) -> bool {
        self.tags.is_active() || self.predicate.is_some()
    }

    /// Whether the record passes the tag filter and the predicate.
    pub(super) fn lets_through(&self, record: &Record<'_>) -> bool {
        let passes_predicate = |predicate: &Predicate| predicate.0(record);
        self.tags.lets_through(record) && self.predicate.as_ref().is_none_or(passes_predicate)
    }
}

/// A test that each record of a get must pass. The broker's SQL92 filters are such tests.
#[derive(Clone)]
pub(crate) struct Predicate(pub Arc<RecordTest>);

type RecordTest = dyn Fn(&Record<'_>) -> bool + Send + Sync + UnwindSafe + RefUnwindSafe;

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Predicate")
    }
}

/// Which tags a get lets through. The default lets everything through.
#[derive(Clone, Debug, Default)]
pub struct TagFilter(Option<Arc<[CodedTag]>>);

/// A tag's hash, as queue entries have it, and the tag itself.
type CodedTag = (i64, Box<str>);

impl TagFilter {
    /// Lets through the messages whose tag is one of `tags`. If `tags` is empty, no message passes.
    pub fn any_of(tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let coded_tags = tags.into_iter().map(|tag| {
            let tag = tag.as_ref();
            (tag_code(tag.as_bytes()), tag.into())
        });
        Self(Some(coded_tags.collect()))
    }

    /// Reads a RocketMQ subscription, such as `eu || us`. An empty one, or `*`, lets everything through.
    pub fn parse(expression: &str) -> Self {
        match expression.trim() {
            "" | "*" => Self(None),
            tags => Self::any_of(tags.split("||").map(str::trim).filter(|tag| !tag.is_empty())),
        }
    }

    /// Whether a get with this filter would return the record.
    pub fn lets_through(&self, record: &Record<'_>) -> bool {
        self.passes(record.routing().tag)
    }

    /// Whether the filter can reject a message.
    #[inline]
    fn is_active(&self) -> bool {
        self.0.is_some()
    }

    /// Returns false if the tag hash in `entry` shows that its record does not pass. Hashes can collide, so a record
    /// that may pass must still be checked with [`Self::passes`].
    #[inline]
    pub(super) fn may_pass(&self, entry: &Entry) -> bool {
        let Some(tags) = &self.0 else { return true };
        !entry.has_tag_hash() || tags.iter().any(|(code, _)| *code == entry.tag_code)
    }

    /// Whether a message with this tag passes.
    fn passes(&self, tag: &[u8]) -> bool {
        let Some(tags) = &self.0 else { return true };
        tags.iter().any(|(_, wanted)| wanted.as_bytes() == tag)
    }
}

/// The limits of a query by key.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueryOptions {
    pub(super) max_count: usize,
    pub(super) begin: i64,
    pub(super) end: i64,
    pub(super) before: u64,
}

impl Default for QueryOptions {
    fn default() -> Self {
        Self {
            max_count: 64,
            begin: i64::MIN,
            end: i64::MAX,
            before: u64::MAX,
        }
    }
}

impl QueryOptions {
    /// The maximum number of messages to return: 64 by default, and at least 1.
    /// If more messages match, the newest are returned.
    pub fn max_count(mut self, count: usize) -> Self {
        self.max_count = count.max(1);
        self
    }

    /// Leaves out the messages stored before this time, in Unix milliseconds.
    pub fn begin(mut self, unix_ms: i64) -> Self {
        self.begin = unix_ms;
        self
    }

    /// Leaves out the messages stored after this time, in Unix milliseconds.
    pub fn end(mut self, unix_ms: i64) -> Self {
        self.end = unix_ms;
        self
    }

    /// Leaves out the messages at or after this log offset. The log offset of a page's oldest message gives the next
    /// page, as [`Hits::next_page`](crate::Hits::next_page) does.
    pub fn before(mut self, log_offset: u64) -> Self {
        self.before = log_offset;
        self
    }
}

/// Which end of a run of equal store times a lookup by time gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimeBound {
    /// The first message stored at or after the time; the queue's end if there is none.
    Lower,
    /// The last message stored at or before the time; the queue's start if there is none.
    Upper,
}
