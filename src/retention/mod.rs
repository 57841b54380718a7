//! Retention: deciding what has expired, and having it deleted.

mod claims;
mod cleaner;
mod expiry;
mod file_ages;
mod policy;

use std::path::PathBuf;

pub use claims::HoldStatus;
pub(crate) use cleaner::Cleaner;
pub(crate) use expiry::Expiry;
pub(crate) use policy::{RetentionPolicy, Trigger};

/// What [`Store::clean`](crate::Store::clean) did, or [`Store::plan_clean`](crate::Store::plan_clean) found that it would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cleaning {
    /// The log files that are deleted, oldest first. Queue and index files follow them.
    pub log_files: Vec<PathBuf>,
    /// The bytes that those take.
    pub log_bytes: u64,
    /// The log's start afterwards.
    pub log_start: u64,
    /// The topics that lose messages to a retention of their own.
    pub trimmed_topics: Vec<String>,
    /// The topics that are no longer compacted, and lose what had outlived the log.
    pub uncompacted_topics: Vec<String>,
    /// Why more files stay that could otherwise go, if any do.
    pub held_back: Option<String>,
}
