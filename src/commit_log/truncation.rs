//! Truncating the log, and saving a copy of the bytes that are removed.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::LogFiles;
use crate::disk::Access;
use crate::error::Result;
use crate::format::offset_name;

/// A plan to remove everything from some log offset on. It must be applied before new records are written, since a
/// stale record that stayed could come back after a later crash.
#[derive(Clone)]
pub(crate) struct Truncation {
    /// The log offset at which the log will end.
    pub from: u64,
    /// The ranges of log offsets that contain the nonzero bytes to remove.
    pub spans: Vec<Range<u64>>,
    /// The file in which the removed bytes are saved. Its first byte stands for the log offset `from`.
    pub saved_to: PathBuf,
    /// The bases of the files that are removed whole, in order.
    later_bases: Vec<u64>,
}

impl Truncation {
    /// Plans a truncation at the log offset `from`, and changes nothing. `bases` lists the log's files in order.
    pub fn survey(files: &LogFiles, from: u64, bases: &[u64]) -> Result<Self> {
        let spans = files.nonzero_spans(from..u64::MAX)?;
        let saved_name = format!("{}-cut-{}", offset_name(from), files.disk().now_ms());
        Ok(Self {
            from,
            spans,
            saved_to: files.layout().saved_dir().join(saved_name),
            later_bases: bases.iter().copied().filter(|&base| base > from).collect(),
        })
    }

    /// The log offset just past the last nonzero byte to remove.
    pub fn end(&self) -> u64 {
        self.spans.last().map_or(self.from, |span| span.end)
    }

    /// Saves the bytes and erases them. A crash may interrupt this anywhere, and the truncation is then planned again.
    pub fn apply(&self, files: &LogFiles) -> Result<()> {
        files.save(&self.spans, self.from, &self.saved_to)?;
        // Files are removed newest first and one at a time, so that no crash leaves a gap in the log.
        for &base in self.later_bases.iter().rev() {
            files.disk().remove_durably(&files.path(base))?;
        }
        self.zero_rest_of_file(files)?;
        files.release();
        Ok(())
    }

    /// Durably zeroes the file that contains `from`, from there to its end. This is done even if those bytes read as
    /// zeros, since the page cache may show zeros where the disk has none.
    fn zero_rest_of_file(&self, files: &LogFiles) -> Result<()> {
        let base = files.base_of(self.from);
        let Some(file) = files.open(base, Access::Write)? else {
            return Ok(());
        };
        let start = self.from - base;
        let end = files.file_len().min(file.len()?).max(start);
        file.zero(start..end)?;
        file.sync_range(start..end)
    }
}

impl LogFiles {
    /// If readers keep the file that contains `log_offset` open, replaces it with a copy of its bytes up to `log_end`.
    /// A truncation then changes only the copy, and the readers' records stay valid.
    pub fn detach_readers(&self, log_offset: u64, log_end: u64) -> Result<()> {
        self.release();
        let base = self.base_of(log_offset);
        let Some(file) = self.open(base, Access::Read)? else {
            return Ok(());
        };
        if !file.may_have_readers()? {
            return Ok(());
        }
        self.disk().replace_with(file.path(), |copy| {
            copy.reserve(self.file_len())?;
            file.copy_to(0..self.file_len().min(log_end - base), copy, 0)
        })
    }

    /// Ranges of log offsets that together contain every nonzero byte in `log_range`. Each lies in one file.
    pub fn nonzero_spans(&self, log_range: Range<u64>) -> Result<Vec<Range<u64>>> {
        let wanted_bases = self.base_of(log_range.start)..log_range.end;
        let mut spans = Vec::new();
        for base in self.bases()?.into_iter().filter(|base| wanted_bases.contains(base)) {
            let Some(file) = self.open(base, Access::Read)? else {
                continue;
            };
            let positions = log_range.start.max(base) - base..self.file_len().min(log_range.end - base);
            for span in file.nonzero_spans(positions)? {
                spans.push(base + span.start..base + span.end);
            }
        }
        Ok(spans)
    }

    /// Durably copies `spans` of the log to a new file at `path`, whose byte 0 stands for the log offset `origin`.
    /// No file is left if there are no spans, or if the copy fails.
    pub fn save(&self, spans: &[Range<u64>], origin: u64, path: &Path) -> Result<()> {
        if spans.is_empty() {
            return Ok(());
        }
        let copied = self.copy_spans(spans, origin, path);
        if copied.is_err() {
            self.disk().remove(path)?;
        }
        copied
    }

    fn copy_spans(&self, spans: &[Range<u64>], origin: u64, path: &Path) -> Result<()> {
        let saved_dir = self.layout().saved_dir();
        self.disk().create_dir_durably(&saved_dir)?;
        let saved = self.disk().open(path, Access::Create)?;
        for span in spans {
            let base = self.base_of(span.start);
            if let Some(file) = self.open(base, Access::Read)? {
                file.copy_to(span.start - base..span.end - base, &saved, span.start - origin)?;
            }
        }
        saved.sync()?;
        self.disk().sync_dir(&saved_dir)
    }
}
