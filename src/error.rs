//! The crate's error type, and the description of damage that an error may carry.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed, with the path, offset or limit concerned.
///
/// The error's message includes its cause, so a cause is a field and not a [`source`](std::error::Error::source).
/// Match on variants and numbers: fields that are text are for people, and their wording may change.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A system call failed.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What the store was doing, such as `sync`.
        action: &'static str,
        /// The file or directory concerned.
        path: PathBuf,
        /// The operating system's error.
        cause: Arc<io::Error>,
    },

    /// The disk has no room, or a disk limit is reached. Reads go on, and puts resume by themselves
    /// when there is room.
    #[error("{}", disk_full_message(path, limit.as_deref()))]
    #[non_exhaustive]
    DiskFull {
        /// The file or directory that needs the room.
        path: PathBuf,
        /// The setting whose limit is reached, with its figures; `None` if the disk itself is full.
        limit: Option<String>,
    },

    /// The process or the system has run out of file descriptors, memory, mappings or threads. A put that gets this
    /// stored nothing. The store tries again by itself, and puts resume once the shortage is over.
    #[error("out of {resource}: cannot {attempt}: {cause}")]
    #[non_exhaustive]
    OutOfResources {
        /// What has run out, and the limits that apply to it.
        resource: &'static str,
        /// What the store was doing, such as `open` and a path.
        attempt: String,
        /// The operating system's error.
        cause: Arc<io::Error>,
    },

    /// A message breaks a rule of the format. Nothing was stored.
    #[error("invalid message: {reason}")]
    #[non_exhaustive]
    InvalidMessage {
        /// The rule, and the value that breaks it.
        reason: String,
    },

    /// A message, a part of one or a batch is over a size limit. Nothing was stored.
    #[error("the {what} takes {size} bytes, over the limit of {limit} ({limit_name})")]
    #[non_exhaustive]
    TooLarge {
        /// The part that is too large.
        what: &'static str,
        /// The part's size in bytes.
        size: u64,
        /// The maximum size in bytes.
        limit: u64,
        /// The setting or rule that sets the limit.
        limit_name: &'static str,
    },

    /// Text that should be a message id is not one.
    #[error("{text:?} is not an offset message id, which has 32 or 56 hexadecimal digits")]
    #[non_exhaustive]
    InvalidMessageId {
        /// The text that was given.
        text: String,
    },

    /// A call other than a put, such as one about topics, offsets, roles or a backup, cannot be carried out.
    /// Nothing was changed.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidRequest {
        /// The rule, and the value that breaks it.
        reason: String,
    },

    /// The topic has no settings and no queue.
    #[error("the store has no topic {topic:?}")]
    #[non_exhaustive]
    UnknownTopic {
        /// The name that was given.
        topic: String,
    },

    /// Neither a file in `config/` nor its `.bak` can be read, or `mqstore/holds` is damaged.
    /// The file is left as it is, and puts and gets go on.
    #[error("cannot use {}: {reason}; mend or remove it, and open the store again", path.display())]
    #[non_exhaustive]
    BadMetadata {
        /// The file.
        path: PathBuf,
        /// What is wrong with the file.
        reason: String,
    },

    /// A body cannot be compressed or decompressed.
    #[error("{reason}")]
    #[non_exhaustive]
    Codec {
        /// The codec, and what went wrong.
        reason: String,
    },

    /// [`Config::set`](crate::Config::set) was given a key that it does not know.
    #[error("unknown setting {key:?}")]
    #[non_exhaustive]
    UnknownSetting {
        /// The key that was given.
        key: String,
    },

    /// A setting makes no sense, or contradicts the store's files.
    #[error("setting {key}: {reason}")]
    #[non_exhaustive]
    InvalidSetting {
        /// The setting, under its `broker.conf` name.
        key: &'static str,
        /// What is wrong with the setting.
        reason: String,
    },

    /// The directory contains no store, and none was to be created.
    #[error("{} is not a message store: it has no commit log", path.display())]
    #[non_exhaustive]
    NotAStore {
        /// The directory.
        path: PathBuf,
    },

    /// Another process, or another `Store` in this one, has the directory open for writing.
    #[error(
        "the store is in use: {} holds {}",
        if *is_in_this_process { "an earlier open in this process" } else { "another process" },
        path.display()
    )]
    #[non_exhaustive]
    Locked {
        /// The lock file.
        path: PathBuf,
        /// Whether this process has the lock, as when a clone of an earlier `Store` is still alive.
        is_in_this_process: bool,
    },

    /// The directory uses something that this release cannot serve. The directory was left untouched.
    #[error("the store uses {feature}, which mqstore cannot serve (found {})", path.display())]
    #[non_exhaustive]
    Unsupported {
        /// The feature's name.
        feature: &'static str,
        /// The file that shows that the feature is in use.
        path: PathBuf,
    },

    /// The log is damaged. Nothing is discarded until it is repaired.
    #[error("{damage}; `mqstore repair` shows what can be saved")]
    #[non_exhaustive]
    Damaged {
        /// Where the damage is, and what is wrong there.
        damage: Damage,
        /// For a get: the queue offset from which to read on, past the damaged message.
        resume_at: Option<u64>,
    },

    /// Too many put futures are waiting for room. Nothing was stored; try again later.
    #[error("the store is busy: more than {limit} bytes of puts are waiting for room")]
    #[non_exhaustive]
    Busy {
        /// The maximum number of bytes of puts that may wait.
        limit: u64,
    },

    /// A queue does not end where [`Message::expect_offset`](crate::Message::expect_offset) said. Nothing was stored.
    #[error("queue {queue_id} of topic {topic:?} ends at offset {actual}, and not at the expected {expected}")]
    #[non_exhaustive]
    QueueEndMismatch {
        /// The topic.
        topic: String,
        /// The queue.
        queue_id: u32,
        /// The queue offset that the message expected.
        expected: u64,
        /// The queue offset that it would have got.
        actual: u64,
    },

    /// The store remembers as many deduplication ids as it may. Nothing was stored; try again once some have expired.
    #[error("the store is busy: it has had {limit} deduplication ids within its window (maxDedupIds)")]
    #[non_exhaustive]
    TooManyDedupIds {
        /// The most ids that it remembers.
        limit: u64,
    },

    /// The store is a replica, or has yet to be given a role. Nothing was stored.
    #[error("the store is not a master")]
    #[non_exhaustive]
    NotMaster,

    /// The in-sync set is too small for puts. Nothing was stored; puts resume when a replica has caught up.
    #[error(
        "too few replicas: the in-sync set has {in_sync} of the {min_in_sync} members that minInSyncReplicas asks for"
    )]
    #[non_exhaustive]
    TooFewInSync {
        /// How many stores are in sync, the master included.
        in_sync: usize,
        /// How many stores must be in sync.
        min_in_sync: usize,
    },

    /// A replicated store cannot yet tell which of its messages will stay: it has just been opened, or is
    /// truncating its log.
    #[error("the store is catching up with its master or its replicas; try again later")]
    CatchingUp,

    /// Replication with another store fails.
    #[error("replication with {peer} fails: {reason}")]
    #[non_exhaustive]
    Replication {
        /// The other store's address, or the address that this store was to listen on.
        peer: String,
        /// What is wrong.
        reason: String,
    },

    /// An earlier failure, such as a failed sync, ended all writing. Reads go on.
    #[error("the store refuses writes until it is reopened, after this failure: {cause}")]
    #[non_exhaustive]
    Failed {
        /// The first failure.
        cause: Arc<Error>,
    },

    /// A background thread panicked, or a dispatch hook failed.
    #[error("the {thread} thread stopped: {reason}")]
    #[non_exhaustive]
    Background {
        /// The thread's name.
        thread: &'static str,
        /// The panic's message or the hook's error.
        reason: String,
    },

    /// The store was opened read-only.
    #[error("the store is open read-only")]
    ReadOnly,

    /// The store has been closed.
    #[error("the store is closed")]
    Closed,
}

fn disk_full_message(path: &Path, limit: Option<&str>) -> String {
    match limit {
        None => format!("the disk is full: no room for {}", path.display()),
        Some(limit) => format!("a disk limit is reached in {}: {limit}", path.display()),
    }
}

impl Error {
    pub(crate) fn disk_full(path: impl Into<PathBuf>) -> Self {
        Self::DiskFull {
            path: path.into(),
            limit: None,
        }
    }

    /// The error for a file that is intact, but whose format version is from a later release.
    pub(crate) fn newer_format(path: PathBuf) -> Self {
        Self::Unsupported {
            feature: "the format of a later release of mqstore",
            path,
        }
    }

    pub(crate) fn invalid_request(reason: impl Into<String>) -> Self {
        Self::InvalidRequest { reason: reason.into() }
    }

    pub(crate) fn replication(peer: impl ToString, reason: impl Into<String>) -> Self {
        Self::Replication {
            peer: peer.to_string(),
            reason: reason.into(),
        }
    }

    pub(crate) fn offset_beyond_queue(topic: &str, queue_id: u32, offset: u64, end: u64) -> Self {
        Self::invalid_request(format!(
            "offset {offset} lies beyond queue {queue_id} of topic {topic:?}, which ends at {end}"
        ))
    }

    pub(crate) fn invalid_message(reason: String) -> Self {
        Self::InvalidMessage { reason }
    }

    pub(crate) fn invalid_setting(key: &'static str, reason: impl Into<String>) -> Self {
        Self::InvalidSetting {
            key,
            reason: reason.into(),
        }
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self, Self::DiskFull { .. })
    }

    pub(crate) fn is_out_of_resources(&self) -> bool {
        matches!(self, Self::OutOfResources { .. })
    }

    /// Whether the cause can pass by itself and has lost no data, so that the failed step can be taken again.
    pub(crate) fn is_transient(&self) -> bool {
        self.is_disk_full() || self.is_out_of_resources()
    }

    /// Whether this is an I/O error of the given kind.
    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == kind)
    }
}

/// A place in the log, or in a compacted topic's files, that does not contain what was written there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// The position in that file.
    pub file_offset: u64,
    /// The same position as a log offset; `None` in a compacted topic's file.
    pub log_offset: Option<u64>,
    /// What is wrong there.
    pub reason: String,
}

impl Damage {
    /// Damage in a file that is not part of the log, and so has no log offset.
    pub(crate) fn outside_log(path: PathBuf, file_offset: u64, reason: impl ToString) -> Self {
        Self {
            path,
            file_offset,
            log_offset: None,
            reason: reason.to_string(),
        }
    }

    pub(crate) fn is_outside_log(&self) -> bool {
        self.log_offset.is_none()
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            path,
            file_offset,
            log_offset,
            reason,
        } = self;
        let path = path.display();
        match log_offset {
            Some(offset) => write!(
                f,
                "the log is damaged at offset {offset} (byte {file_offset} of {path}): {reason}"
            ),
            None => write!(f, "compacted data is damaged at byte {file_offset} of {path}: {reason}"),
        }
    }
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::Damaged {
            damage,
            resume_at: None,
        }
    }
}
