//! The small files that say how a store was left, and whether our checkpoint can be trusted.

use std::hash::{BuildHasher, RandomState};

use crate::checkpoint;
use crate::commit_log::LogFiles;
use crate::disk::{DirLock, Disk};
use crate::error::Result;
use crate::format::checkpoint::{Checkpoint, IndexState, JavaCheckpoint, TableState};
use crate::format::index::Geometry;
use crate::layout::Layout;
use crate::recovery::intent::Intent;
use crate::recovery::preflight::LOCK_FILE_LEN;

/// What RocketMQ writes to the lock file whenever it starts.
const ROCKETMQ_TOKEN: &[u8] = b"lock";

/// What the two checkpoints, the lock file, `abort` and the repair marker say.
pub(super) struct RootFiles {
    /// Our checkpoint as it is on disk, which may be out of date.
    pub stored: Option<Checkpoint>,
    /// RocketMQ's checkpoint.
    pub java: JavaCheckpoint,
    /// The content of the lock file, which shows who last started on the directory.
    token: Vec<u8>,
    pub has_abort: bool,
    /// Whether a writer has the store locked. An open that has the lock itself does not ask.
    pub is_running: bool,
    /// Whether a repair has begun to fill holes, after which a checkpoint's marks need not be record boundaries.
    pub is_being_repaired: bool,
}

impl RootFiles {
    pub fn read(disk: &Disk, layout: &Layout, intent: Intent) -> Result<Self> {
        Ok(Self {
            is_running: intent.is_unlocked() && DirLock::is_held(disk, &layout.lock())?,
            is_being_repaired: disk.exists(&layout.repair_marker())?,
            has_abort: disk.exists(&layout.abort())?,
            token: disk.read_prefix(&layout.lock(), LOCK_FILE_LEN)?,
            stored: checkpoint::read(disk, layout)?,
            java: checkpoint::read_java(disk, layout)?,
        })
    }

    /// Our checkpoint, if the lock file still has its token. RocketMQ has then not started since it was written.
    pub fn own_checkpoint(&self) -> Option<&Checkpoint> {
        self.stored
            .as_ref()
            .filter(|checkpoint| checkpoint.token == *self.token)
    }

    /// Our checkpoint, if the lock file still has its token and the log is the one that it describes.
    pub fn trusted_checkpoint(&self, files: &LogFiles) -> Result<Option<&Checkpoint>> {
        let Some(checkpoint) = self.own_checkpoint() else {
            return Ok(None);
        };
        // A repair may have replaced the record by which the log is recognised.
        let is_trusted = self.is_being_repaired || is_same_log(checkpoint, files)?;
        Ok(is_trusted.then_some(checkpoint))
    }

    /// Whether the last writer seems to have been mqstore, even if its checkpoint or its token is lost.
    pub fn was_last_written_by_mqstore(&self) -> bool {
        let has_whole_token = self.token.len() as u64 == LOCK_FILE_LEN;
        self.token != ROCKETMQ_TOKEN && (self.stored.is_some() || has_whole_token)
    }

    /// The checkpoint that a new or adopted store starts from. It claims that nothing is durable, and keeps those
    /// fields of an outdated checkpoint that are still of use.
    pub fn blank_checkpoint(&self, files: &LogFiles) -> Checkpoint {
        let stale = self.stored.as_ref();
        Checkpoint {
            sequence: stale.map_or(0, |stale| stale.sequence),
            token: new_token(),
            clean: false,
            untrimmed: false,
            index_enabled: stale.is_none_or(|stale| stale.index_enabled),
            log_file_len: files.file_len(),
            queue_file_len: 0,
            geometry: stale.map_or(Geometry::DEFAULT, |stale| stale.geometry),
            log_start: files.start(),
            log_mark: files.start(),
            last_record: None,
            crc_from: u64::MAX,
            sync_group_cap: 0,
            queue_mark: files.start(),
            table: stale.map_or(TableState::default(), |stale| stale.table),
            index: IndexState::default(),
            hook_mark: stale.map_or(0, |stale| stale.hook_mark),
            has_removals: stale.is_some_and(|stale| stale.has_removals),
            // Whoever wrote `config/` last has the say, so no change is replayed over it.
            metadata_mark: u64::MAX,
            owns_log: false,
            dedup_mark: u64::MAX,
            dedup_journal: TableState::default(),
            dedup_window_ms: stale.map_or(0, |stale| stale.dedup_window_ms),
        }
    }
}

/// Whether `files` are the log that `checkpoint` was taken of, judging by the checkpoint's last record.
fn is_same_log(checkpoint: &Checkpoint, files: &LogFiles) -> Result<bool> {
    let Some(last_record) = checkpoint.last_record else {
        return Ok(true);
    };
    match files.with_record(last_record.log_offset, u64::MAX, |record| record.store_timestamp())? {
        // A good but different record in that place belongs to another log.
        Ok(store_timestamp) => Ok(store_timestamp == last_record.store_timestamp),
        // A bad record is damage to the same log, which the scan reports.
        Err(_) => Ok(true),
    }
}

/// Makes a token of four random capital letters, which thus never equals [`ROCKETMQ_TOKEN`].
fn new_token() -> [u8; 4] {
    let random = RandomState::new().hash_one(std::process::id()).to_be_bytes();
    std::array::from_fn(|at| b'A' + random[at] % 26)
}
