//! The deduplication journal, `mqstore/dedup.0` or `.1`.
//!
//! Each checkpoint appends the new ids. Once most rows have expired, the live ones are written to the other file.
//! The checkpoint names the file, the length and the checksum that count.

use std::ops::Range;

use super::DedupIds;
use crate::disk::{Access, Disk};
use crate::error::Result;
use crate::format::checkpoint::TableState;
use crate::format::dedup::{ROW_LEN, Row};
use crate::layout::Layout;

const ROWS_PER_CALL: usize = 4096;
/// A journal of up to this many bytes is never worth writing afresh.
const SHORT_JOURNAL_LEN: u64 = 64 << 10;

/// Whether any id has ever been written to the journal of the store.
pub(crate) fn has_journal(disk: &Disk, layout: &Layout) -> Result<bool> {
    Ok(disk.exists(&layout.dedup_journal(0))? || disk.exists(&layout.dedup_journal(1))?)
}

impl DedupIds {
    /// Loads the ids of the records below the log offset `mark`. If the journal is not what `state` says, this loads
    /// nothing and returns false.
    pub fn load_journal(&self, layout: &Layout, state: TableState, mark: u64) -> Result<bool> {
        if state.len == 0 {
            return Ok(true);
        }
        let Some(file) = self
            .disk
            .open_if_present(&layout.dedup_journal(state.file), Access::Read)?
        else {
            return Ok(false);
        };
        let mut crc = crc32fast::Hasher::new();
        let piece_len = ROWS_PER_CALL * ROW_LEN;
        for position in (0..state.len).step_by(piece_len) {
            let bytes = file.read_vec(position, piece_len.min((state.len - position) as usize))?;
            crc.update(&bytes);
            for row in bytes.chunks(ROW_LEN).filter_map(Row::decode) {
                if row.log_offset < mark {
                    self.restore(row);
                } else {
                    // The log has been truncated, and other records will get these offsets.
                    *self.is_journal_stale.lock() = true;
                }
            }
        }
        let is_intact = crc.finalize() == state.crc;
        if !is_intact {
            *self.window.lock() = Default::default();
        }
        Ok(is_intact)
    }

    /// Durably adds the ids of the records in `log_range` to the journal that `state` describes, which covers the log
    /// up to that range. Returns the journal's new state. Calls must not overlap.
    pub fn update_journal(&self, layout: &Layout, state: TableState, log_range: Range<u64>) -> Result<TableState> {
        self.sweep();
        let live_len = (self.window.lock().len() * ROW_LEN) as u64;
        let is_mostly_expired = state.len > SHORT_JOURNAL_LEN.max(2 * live_len);
        let must_rewrite = is_mostly_expired || *self.is_journal_stale.lock();
        if must_rewrite {
            let other_file = TableState {
                file: 1 - state.file,
                len: 0,
                crc: 0,
            };
            self.disk.remove(&layout.dedup_journal(other_file.file))?;
            let rewritten = self.append_rows(layout, other_file, 0..log_range.end)?;
            *self.is_journal_stale.lock() = false;
            Ok(rewritten)
        } else {
            self.append_rows(layout, state, log_range)
        }
    }

    fn append_rows(&self, layout: &Layout, state: TableState, mut log_range: Range<u64>) -> Result<TableState> {
        let mut bytes = self.take_rows(&mut log_range);
        if bytes.is_empty() {
            return Ok(state);
        }
        let file = self.disk.open(&layout.dedup_journal(state.file), Access::Create)?;
        let mut len = state.len;
        let mut crc = crc32fast::Hasher::new_with_initial(state.crc);
        while !bytes.is_empty() {
            file.write(len, &bytes)?;
            len += bytes.len() as u64;
            crc.update(&bytes);
            bytes = self.take_rows(&mut log_range);
        }
        file.sync()?;
        if state.len == 0 {
            self.disk.sync_dir(&layout.mqstore_dir())?;
        }
        Ok(TableState {
            file: state.file,
            len,
            crc: crc.finalize(),
        })
    }

    /// Encodes some rows from the start of `log_range`, and moves that start past them. Puts wait for the same lock.
    fn take_rows(&self, log_range: &mut Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for row in self.window.lock().rows_in(log_range.clone()).take(ROWS_PER_CALL) {
            row.encode(&mut bytes);
            log_range.start = row.log_offset + 1;
        }
        bytes
    }
}
