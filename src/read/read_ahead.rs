//! Read-ahead for records that are not mapped.
//!
//! The kernel cannot see that a queue's records lie scattered over the log, and would read all
//! that is between them. The entries say exactly what is needed.

use super::{GetOptions, Reader, Records};
use crate::error::Result;
use crate::format::queue_entry::{Entry, RawEntry};

/// Records this close on average leave out hardly a page, so the log is read straight through.
const DENSE_STRIDE: u64 = 16 << 10;
/// Beyond this, one copy of all that lies between them costs more than a call for each.
const COPIED_STRIDE: u64 = 4 << 10;
const MAX_COPIED: u64 = 256 << 10;

impl Reader {
    /// Prepares the reading of `entries`, of which the first is present and wanted.
    #[cold]
    pub(super) fn read_ahead(&self, records: &mut Records, entries: &[RawEntry], options: &GetOptions) -> Result<()> {
        let files = self.log.files();
        let first = Entry::decode(&entries[0]);
        let (base, visible) = (files.base_of(first.log_offset), self.log.positions().visible().get());
        let within = first.log_offset..visible.min(base + files.file_len());
        let wanted = entries.iter().map(Entry::decode).filter(|entry| {
            entry.is_present()
                && options.tags.may_pass(entry)
                && entry.log_offset >= within.start
                && entry.end() <= within.end
        });
        let (count, bytes, end) = wanted.clone().fold((0, 0, within.start), |(count, bytes, end), entry| {
            (count + 1, bytes + u64::from(entry.size), end.max(entry.end()))
        });
        let (span, gaps) = (end - within.start, (end - within.start).saturating_sub(bytes));
        if count < 2 || options.cached_only {
            return Ok(());
        }
        if !files.is_read_only() {
            if gaps <= count * DENSE_STRIDE {
                files.fetch_onward(within.start)?;
            } else {
                wanted
                    .into_iter()
                    .try_for_each(|entry| files.fetch(entry.log_offset..entry.end()))?;
            }
        }
        if gaps <= count * COPIED_STRIDE {
            records.load(files, within.start, span.min(MAX_COPIED) as u32)?;
        }
        Ok(())
    }
}
