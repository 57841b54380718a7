//! Taking a torn tail off the log.

use std::ops::Range;
use std::path::PathBuf;

use super::LogFiles;
use crate::disk::Access;
use crate::error::Result;
use crate::format::offset_name;

/// Everything from some offset on, which must go before new records are written: a stale record
/// that stayed could come back after a later crash.
#[derive(Clone)]
pub(crate) struct Truncation {
    pub from: u64,
    /// Where the bytes that are not zero lie.
    pub spans: Vec<Range<u64>>,
    /// Where they are saved: byte 0 of that file is the byte at `from`.
    pub saved_to: PathBuf,
    later_files: Vec<u64>,
}

impl Truncation {
    /// Finds what lies beyond `from`, where `bases` lists the log's files in order.
    pub fn survey(files: &LogFiles, from: u64, bases: &[u64]) -> Result<Self> {
        let spans = files.nonzero_spans(from..u64::MAX)?;
        let saved_to = files
            .layout()
            .saved_dir()
            .join(format!("{}-cut-{}", offset_name(from), files.disk().now_ms()));
        Ok(Self {
            from,
            spans,
            saved_to,
            later_files: bases.iter().copied().filter(|&base| base > from).collect(),
        })
    }

    /// The end of the last byte that is not zero.
    pub fn end(&self) -> u64 {
        self.spans.last().map_or(self.from, |span| span.end)
    }

    /// Saves the bytes and erases them. It can be interrupted anywhere, and planned afresh.
    pub fn apply(&self, files: &LogFiles) -> Result<()> {
        files.save(&self.spans, self.from, &self.saved_to)?;
        // Newest first and one at a time, so that no crash leaves a gap in the chain.
        for &base in self.later_files.iter().rev() {
            files.disk().remove_durably(&files.path(base))?;
        }
        let base = files.base_of(self.from);
        if let Some(file) = files.open(base, Access::Write)? {
            // The cache may show zeros where the disk does not, so even an empty tail is erased.
            let tail = self.from - base..files.file_len().min(file.len()?).max(self.from - base);
            file.zero(tail.clone())?;
            file.sync_range(tail)?;
        }
        files.release();
        Ok(())
    }
}

impl LogFiles {
    /// Leaves the file that holds `offset` to the readers that have records from it, and puts a copy in its place.
    pub fn detach_readers(&self, offset: u64, log_end: u64) -> Result<()> {
        self.release();
        let base = self.base_of(offset);
        match self.open(base, Access::Read)? {
            Some(file) if file.may_have_readers()? => self.disk().replace_with(file.path(), |copy| {
                copy.reserve(self.file_len())?;
                file.copy_to(0..self.file_len().min(log_end - base), copy, 0)
            }),
            _ => Ok(()),
        }
    }

    /// Stretches of log, none across files, that together hold every nonzero byte in `range`.
    pub fn nonzero_spans(&self, range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let mut spans = Vec::new();
        for base in self
            .bases()?
            .into_iter()
            .filter(|base| (self.base_of(range.start)..range.end).contains(base))
        {
            let Some(file) = self.open(base, Access::Read)? else {
                continue;
            };
            let found = file.nonzero_spans(range.start.max(base) - base..self.file_len().min(range.end - base))?;
            spans.extend(found.into_iter().map(|span| base + span.start..base + span.end));
        }
        Ok(spans)
    }

    /// Durably copies `spans` of the log into a new file, whose first byte stands for offset `origin`.
    pub fn save(&self, spans: &[Range<u64>], origin: u64, path: &std::path::Path) -> Result<()> {
        if spans.is_empty() {
            return Ok(());
        }
        let copy = || {
            self.disk().create_dir_durably(&self.layout().saved_dir())?;
            let saved = self.disk().open(path, Access::Create)?;
            for span in spans {
                let base = self.base_of(span.start);
                if let Some(file) = self.open(base, Access::Read)? {
                    file.copy_to(span.start - base..span.end - base, &saved, span.start - origin)?;
                }
            }
            saved.sync()?;
            self.disk().sync_dir(&self.layout().saved_dir())
        };
        copy().or_else(|error| self.disk().remove(path).and(Err(error)))
    }
}
