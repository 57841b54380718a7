//! Read-ahead for records that are not mapped.
//!
//! The kernel cannot see that a queue's records lie scattered over the log, and would also read everything between
//! them. The queue's entries say exactly which bytes are needed.

use super::{GetOptions, Reader, Records};
use crate::error::Result;
use crate::format::queue_entry::{Entry, RawEntry};

/// Records whose average gap is at most this leave out hardly a page, so the log is read straight through.
const MAX_GAP_FOR_SEQUENTIAL_READ: u64 = 16 << 10;
/// Records whose average gap is at most this are copied with one `pread`, gaps included. With wider gaps, that copy
/// costs more than a system call for each record.
const MAX_GAP_FOR_SINGLE_COPY: u64 = 4 << 10;
const MAX_SINGLE_COPY_LEN: u64 = 256 << 10;

impl Reader {
    /// Starts reading the records of `entries`, as far as they lie in one log file.
    /// The first entry is present, and may pass the filter.
    #[cold]
    pub(super) fn read_ahead(&self, records: &mut Records, entries: &[RawEntry], options: &GetOptions) -> Result<()> {
        let files = self.log.files();
        let start = Entry::decode(&entries[0]).log_offset;
        let limit = self.visible_end().min(files.base_of(start) + files.file_len());
        let is_wanted = |entry: &Entry| {
            entry.is_present() && options.tags.may_pass(entry) && entry.log_offset >= start && entry.end() <= limit
        };
        let wanted_entries = entries.iter().map(Entry::decode).filter(is_wanted);

        let mut count = 0;
        let mut record_bytes = 0;
        let mut end = start;
        for entry in wanted_entries.clone() {
            count += 1;
            record_bytes += u64::from(entry.size);
            end = end.max(entry.end());
        }
        if count < 2 || options.cached_only {
            return Ok(());
        }

        let span_len = end - start;
        let gap_bytes = span_len.saturating_sub(record_bytes);
        // A read-only store leaves the kernel's own read-ahead turned on.
        if !files.is_read_only() {
            if gap_bytes <= count * MAX_GAP_FOR_SEQUENTIAL_READ {
                files.read_ahead_chunks(start)?;
            } else {
                for entry in wanted_entries {
                    files.read_ahead(entry.log_offset..entry.end())?;
                }
            }
        }
        if gap_bytes <= count * MAX_GAP_FOR_SINGLE_COPY {
            records.load(files, start, span_len.min(MAX_SINGLE_COPY_LEN) as u32)?;
        }
        Ok(())
    }
}
