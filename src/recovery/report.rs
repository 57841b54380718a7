//! What a start found and did.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::Damage;

/// How the store was left by whoever had it last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shutdown {
    /// There was no store.
    #[default]
    New,
    /// It was closed.
    Clean,
    /// It was killed, lost its power, or had failed.
    Crashed,
    /// It has not been left: another process is writing it. Only a read-only open sees this.
    Running,
}

/// What opening a store did; for a read-only open, what a writable one would do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RecoveryReport {
    /// How the store had been left.
    pub shutdown: Shutdown,
    /// The last writer was not mqstore, or its checkpoint could not be trusted.
    pub adopted: bool,
    /// The end of the log.
    pub log_end: u64,
    /// How many bytes of log lay beyond the checkpoint, and were checked.
    pub checked_bytes: u64,
    /// How many records were dispatched again.
    pub replayed_records: u64,
    /// The torn tail, if there was one.
    pub torn_tail: Option<TornTail>,
    /// The queues were built again from the whole log.
    pub queues_rebuilt: bool,
    /// Index files were built again from the log.
    pub index_rebuilt: bool,
    /// The damage that a read-only open stepped over. A writable open fails on damage.
    pub damage: Vec<Damage>,
    /// Anything else that an operator should know, in words.
    pub notes: Vec<String>,
    /// How long the open took.
    pub elapsed: Duration,
}

/// Bytes beyond the last whole record, which were never durable. A writable open saves them, and takes them off the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TornTail {
    /// Their log offsets.
    pub log_range: Range<u64>,
    /// The file that they are saved to. Calls that change nothing only name it.
    pub saved_to: PathBuf,
}

/// Sorts `damage`, and lists each place once.
pub(crate) fn in_log_order(damage: &mut Vec<Damage>) {
    damage.sort_by_key(|damage| damage.log_offset.unwrap_or(u64::MAX));
    damage.dedup_by(|next, kept| next.log_offset == kept.log_offset && (!next.is_outside_log() || next == kept));
}
