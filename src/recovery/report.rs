//! The report of what an open found and did.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::Damage;

/// How the store was left by its last writer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shutdown {
    /// There was no store.
    #[default]
    New,
    /// The store was closed cleanly.
    Clean,
    /// The last writer was killed, lost its power, or had failed.
    Crashed,
    /// Another process is still writing the store. Only a read-only open sees this.
    Running,
}

/// What opening a store did. For a read-only open, the report says what a writable open would do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RecoveryReport {
    /// How the store had been left.
    pub shutdown: Shutdown,
    /// The last writer was not mqstore, or its checkpoint could not be trusted.
    pub adopted: bool,
    /// The log offset at which the log ends.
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

impl RecoveryReport {
    /// Notes that the queues must be rebuilt, and why.
    pub(super) fn note_queue_rebuild(&mut self, reason: &str) {
        let note = format!("the queues must be built again from the log: {reason}");
        self.notes.push(note);
    }
}

/// The log from its first bad record on, where nothing proves that record to have been on disk. It may contain whole
/// records. A writable open saves these bytes, and truncates the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TornTail {
    /// The log offsets of the torn bytes.
    pub log_range: Range<u64>,
    /// The file that the torn bytes are saved to. A call that changes nothing names the file, but does not create it.
    pub saved_to: PathBuf,
}

/// Sorts `damage` by log offset, with damage outside the log last, and keeps one item for each place.
pub(crate) fn sort_and_dedup_damage(damage: &mut Vec<Damage>) {
    damage.sort_by_key(|damage| damage.log_offset.unwrap_or(u64::MAX));
    damage.dedup_by(|next, kept| {
        if next.is_outside_log() {
            next == kept
        } else {
            next.log_offset == kept.log_offset
        }
    });
}
