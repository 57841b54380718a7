//! The end of the log, as the holder of the append lock sees it.

use std::sync::Arc;

use super::CommitLog;
use super::allocator::WritableFile;
use super::stage::Stage;
use crate::clock::StoreClock;
use crate::config::Config;
use crate::error::Result;
use crate::format::draft::{Draft, Placement};
use crate::format::record::{self, HEAD_LEN};
use crate::marks::{Marks, WritePath};
use crate::metrics::Tally;
use crate::queue_map::QueueMap;

/// Why a record cannot be placed just now.
pub(crate) enum Shortage {
    /// The prepared mark must first reach this.
    File(u64),
    /// The staged records must first be committed.
    Pool,
}

pub(crate) struct LogWriter {
    position: u64,
    /// The end of the current file, or 0 before the first put.
    file_end: u64,
    file: Option<Arc<WritableFile>>,
    /// Absent when records go straight into the mapping.
    pub(super) stage: Option<Stage>,
    pub clock: StoreClock,
    /// The next offset of each queue that has been put to. It shares the lock that orders the log.
    pub queue_ends: QueueMap<u64>,
    pub tally: Tally,
    sealed: bool,
}

impl LogWriter {
    pub(super) fn new(marks: &Marks, config: &Config, last_store_time: i64) -> Result<Self> {
        Ok(Self {
            position: marks.written.get(),
            file_end: 0,
            file: None,
            stage: (marks.path != WritePath::Mapped).then(|| Stage::half_of(config.pool_size)).transpose()?,
            clock: StoreClock::after(last_store_time),
            queue_ends: QueueMap::default(),
            tally: Tally::new(),
            sealed: false,
        })
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    #[inline]
    pub fn staged_len(&self) -> usize {
        self.stage.as_ref().map_or(0, Stage::len)
    }

    /// Ends appending for good.
    pub fn seal(&mut self) {
        (self.sealed, self.file) = (true, None);
    }

    #[inline]
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// Makes sure that `len` bytes of records can be appended to one file, rolling if need be.
    #[inline]
    pub fn make_room(&mut self, log: &CommitLog, len: usize) -> Result<Option<Shortage>> {
        // Every file keeps room for the blank that closes it.
        let needed = len + HEAD_LEN;
        if let Some(stage) = &mut self.stage
            && !stage.make_room(needed)?
        {
            return Ok(Some(Shortage::Pool));
        }
        if self.position + needed as u64 <= self.file_end { Ok(None) } else { Ok(self.change_file(log, needed as u64)) }
    }

    /// Closes the file that starts at `base` with a blank, unless it is empty or the log has left it.
    pub fn end_file(&mut self, log: &CommitLog, base: u64) -> Result<Option<Shortage>> {
        if self.position == base || log.files.base_of(self.position) != base {
            return Ok(None);
        }
        let shortage = self.make_room(log, 0)?.or_else(|| self.change_file(log, log.files.file_len));
        if let (None, Some(stage)) = (&shortage, &mut self.stage) {
            stage.skip_to(self.position);
        }
        Ok(shortage)
    }

    #[cold]
    fn change_file(&mut self, log: &CommitLog, needed: u64) -> Option<Shortage> {
        let file_len = log.files.file_len;
        let base = log.files.base_of(self.position);
        let left = base + file_len - self.position;
        let target = if needed <= left { base } else { base + file_len };
        let (Some(current), Some(next)) = (log.supply.file(base), log.supply.file(target)) else {
            return Some(Shortage::File(target + file_len));
        };
        if target != base {
            self.file = Some(current);
            self.write(HEAD_LEN, record::blank(left), |_| ());
            self.position = target;
        }
        (self.file, self.file_end) = (Some(next), target + file_len);
        None
    }

    /// Appends a record for which [`Self::make_room`] has found room.
    #[inline]
    pub fn append(&mut self, draft: &Draft<'_>, placement: Placement) {
        self.write(draft.size, draft.head(), |rest| draft.encode_rest(placement, rest));
    }

    /// The same, for a record that another store has encoded.
    pub fn append_copy(&mut self, record: &[u8]) {
        let (head, rest) = record.split_first_chunk().expect("a record has a head");
        self.write(record.len(), *head, |out| out.copy_from_slice(rest));
    }

    #[inline]
    fn write(&mut self, len: usize, head: [u8; HEAD_LEN], fill: impl FnOnce(&mut [u8])) {
        let file = self.file.as_ref().expect("room was made");
        match &mut self.stage {
            Some(stage) => stage.append(self.position, self.position == file.base, len, head, fill),
            None => file.map.append((self.position - file.base) as usize, len, head, fill),
        }
        self.position += len as u64;
    }
}
