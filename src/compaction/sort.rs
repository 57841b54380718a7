//! Sorting a key lookup's entries in a fixed amount of memory. What does not fit goes to a file, as sorted *runs*.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::path::PathBuf;

use crate::compacted::{BufferedWriter, Entries};
use crate::disk::{Access, Disk, File};
use crate::error::Result;
use crate::format::key_lookup::{ENTRY_LEN, Entry};

/// A run has at least this many entries, however little memory there is.
const MIN_RUN_ENTRIES: usize = 1024;
/// A merge reads at least this many entries of a run at once.
const MIN_READ_ENTRIES: u64 = 16;

/// Entries in order.
pub(super) type Sorted<'a> = Box<dyn Iterator<Item = Result<Entry>> + 'a>;

/// A sorter that is dropped removes its file.
pub(super) struct Sorter {
    disk: Disk,
    path: PathBuf,
    /// The file, once there is a run.
    file: Option<File>,
    /// The file positions of each run.
    runs: Vec<Range<u64>>,
    /// The entries that are in no run.
    unsorted: Vec<Entry>,
    run_entries: usize,
    len: u64,
}

impl Sorter {
    /// Half of `max_bytes` is for the entries in memory, and half for reading the runs.
    pub fn new(disk: &Disk, path: PathBuf, max_bytes: u64) -> Self {
        Self {
            disk: disk.clone(),
            path,
            file: None,
            runs: Vec::new(),
            unsorted: Vec::new(),
            run_entries: ((max_bytes / 2) as usize / ENTRY_LEN).max(MIN_RUN_ENTRIES),
            len: 0,
        }
    }

    /// How many entries have been added.
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn push(&mut self, entry: Entry) -> Result<()> {
        if self.unsorted.len() == self.run_entries {
            self.write_run()?;
        }
        self.unsorted.push(entry);
        self.len += 1;
        Ok(())
    }

    fn write_run(&mut self) -> Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(self.disk.open(&self.path, Access::Create)?),
        };
        let start = self.runs.last().map_or(0, |run| run.end);
        let mut writer = BufferedWriter::new(file, start);
        self.unsorted.sort_unstable();
        for entry in self.unsorted.drain(..) {
            writer.push(&entry.encode(writer.position()))?;
        }
        writer.flush()?;
        self.runs.push(start..writer.position());
        Ok(())
    }

    /// The entries that have been added, as sequences for [`merge`].
    pub fn sequences(&mut self) -> Vec<Sorted<'_>> {
        self.unsorted.sort_unstable();
        let mut sequences: Vec<Sorted<'_>> = vec![Box::new(self.unsorted.iter().copied().map(Ok))];
        if let Some(file) = &self.file {
            let entries_per_read = ((self.run_entries / self.runs.len().max(1)) as u64).max(MIN_READ_ENTRIES);
            for run in &self.runs {
                sequences.push(Box::new(Entries::new(file, run.clone(), entries_per_read)));
            }
        }
        sequences
    }
}

impl Drop for Sorter {
    fn drop(&mut self) {
        if self.file.is_some()
            && let Err(error) = self.disk.remove(&self.path)
        {
            log::debug!("{error}");
        }
    }
}

/// Merges sorted sequences into one.
pub(super) fn merge(mut sequences: Vec<Sorted<'_>>) -> Result<Sorted<'_>> {
    // The heap has the first remaining entry of each sequence, with the sequence's index.
    let mut heap = BinaryHeap::new();
    for (index, sequence) in sequences.iter_mut().enumerate() {
        if let Some(entry) = sequence.next() {
            heap.push(Reverse((entry?, index)));
        }
    }
    Ok(Box::new(std::iter::from_fn(move || {
        let Reverse((smallest, index)) = heap.pop()?;
        match sequences[index].next() {
            Some(Ok(entry)) => heap.push(Reverse((entry, index))),
            Some(Err(error)) => return Some(Err(error)),
            None => {}
        }
        Some(Ok(smallest))
    })))
}
