//! Planning the key index: which of its files are kept, and from which log offset the keys are added again.

use super::Planner;
use crate::commit_log::LogFiles;
use crate::error::{Error, Result};
use crate::format::checkpoint::{Checkpoint, IndexState, JavaCheckpoint};
use crate::format::index::Header;
use crate::index::IndexDir;
use crate::index::survey::{self, CheckpointedFiles, KeptFiles, ListedIndexFile};
use crate::recovery::sizes;

/// Whether the opened store has an index.
pub(in crate::recovery) enum IndexPlan {
    /// The index goes on from the `kept` files.
    Usable { dir: IndexDir, kept: KeptFiles },
    /// The index is turned off, or a read-only open cannot tell its geometry. Queries get this error.
    Unavailable(Error),
}

impl Planner<'_> {
    pub(super) fn plan_index(&mut self, log_end: u64) -> Result<IndexPlan> {
        let config = self.config;
        if let Some(index_enabled) = config.index_enabled {
            self.start.index_enabled = index_enabled;
        }
        if !self.start.index_enabled {
            if self.intent.rebuilds_all() {
                self.start.index = IndexState::default();
            }
            let error = Error::invalid_setting("messageIndexEnable", "the store keeps no key index");
            return Ok(IndexPlan::Unavailable(error));
        }

        let layout = self.files.layout();
        let listed = survey::list(&config.disk, &layout.index_dir())?;
        let geometry = match sizes::index_geometry(config, layout, self.root.stored.as_ref(), &listed) {
            Ok(geometry) => geometry,
            Err(error) if self.intent.is_read_only() => return Ok(IndexPlan::Unavailable(error)),
            Err(error) => return Err(error),
        };
        let dir = IndexDir {
            disk: config.disk.clone(),
            dir: layout.index_dir(),
            geometry,
        };
        let IndexStart { kept, mark, is_rebuilt } = self.index_start(&dir, &listed, log_end)?;
        self.start.geometry = geometry;
        self.start.index = survey::checkpoint_state_of(&kept.files, mark);
        self.report.index_rebuilt = is_rebuilt && mark < log_end;
        Ok(IndexPlan::Usable { dir, kept })
    }

    fn index_start(&self, dir: &IndexDir, listed: &[ListedIndexFile], log_end: u64) -> Result<IndexStart> {
        let files = self.files;
        if self.intent.rebuilds_all() {
            return Ok(IndexStart::empty(files));
        }
        let Some(checkpoint) = self.trusted else {
            return IndexStart::adopt(files, dir, listed, self.crash_times(), self.start.log_mark, log_end);
        };
        let has_no_files = checkpoint.index.last_name == 0;
        if checkpoint.geometry == dir.geometry || has_no_files {
            IndexStart::from_checkpoint(files, dir, listed, checkpoint)
        } else {
            Ok(IndexStart::empty(files))
        }
    }
}

/// The state of the index that a replay of the log starts from.
struct IndexStart {
    kept: KeptFiles,
    /// The log offset from which the records' keys are added.
    mark: u64,
    /// Whether some or all of the index files must be built again.
    is_rebuilt: bool,
}

impl IndexStart {
    /// Keeps no file, and indexes the whole log.
    fn empty(files: &LogFiles) -> Self {
        Self {
            kept: KeptFiles::default(),
            mark: files.start(),
            is_rebuilt: true,
        }
    }

    /// Rebuilds the index from the last record in the `kept` files on, or wholly if the log has no such record.
    /// That record is indexed again, since its keys may have run on into a file that is not kept.
    fn rebuild_after(files: &LogFiles, kept: KeptFiles) -> Result<Self> {
        let Some((_, newest)) = kept.files.last() else {
            return Ok(Self::empty(files));
        };
        let last_indexed = newest.end_offset;
        let has_expired = last_indexed < files.start();
        if !has_expired && files.with_record(last_indexed, u64::MAX, |_| ())?.is_err() {
            return Ok(Self::empty(files));
        }
        Ok(Self {
            kept,
            mark: last_indexed.max(files.start()),
            is_rebuilt: true,
        })
    }

    /// Goes on from the index that our checkpoint describes, or from the part of it that is intact.
    fn from_checkpoint(
        files: &LogFiles,
        dir: &IndexDir,
        listed: &[ListedIndexFile],
        checkpoint: &Checkpoint,
    ) -> Result<Self> {
        match survey::keep_checkpointed_files(dir, listed, &checkpoint.index)? {
            CheckpointedFiles::Complete(kept) => Ok(Self {
                kept,
                mark: checkpoint.index.mark.max(files.start()),
                is_rebuilt: false,
            }),
            CheckpointedFiles::Partial(kept) => Self::rebuild_after(files, kept),
        }
    }

    /// Goes on from the index files of an adopted store.
    ///
    /// After a clean stop the files cover as much of the log as the queues do, which is up to `queues_end`. After a
    /// crash, only the full files that RocketMQ's checkpoint (`crash_times`) shows to be flushed are kept.
    fn adopt(
        files: &LogFiles,
        dir: &IndexDir,
        listed: &[ListedIndexFile],
        crash_times: Option<&JavaCheckpoint>,
        queues_end: u64,
        log_end: u64,
    ) -> Result<Self> {
        let is_durable = |header: &Header| {
            let was_flushed =
                crash_times.is_none_or(|times| dir.is_full(header) && header.end_time <= times.index_time);
            // A file without keys has the end offset 0, and may be kept even if the log is empty.
            let is_within_log = header.end_offset < log_end.max(1);
            was_flushed && is_within_log
        };
        let kept = survey::keep_adopted_files(dir, listed, is_durable)?;
        let is_complete = crash_times.is_none() && kept.files.len() == listed.len();
        let newest = match kept.files.last() {
            Some(&(_, header)) if is_complete => header,
            _ => return Self::rebuild_after(files, kept),
        };
        let has_keys = newest.end_time != 0;
        let mark = match files.with_record(newest.end_offset, log_end, |record| record.end())? {
            Ok(last_indexed_end) if has_keys => queues_end.max(last_indexed_end),
            _ => queues_end,
        };
        Ok(Self {
            kept,
            mark,
            is_rebuilt: false,
        })
    }
}
