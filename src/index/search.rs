//! Looking up a key: following its slot's chain in each file, from the newest entry to the oldest.

use std::io::ErrorKind::NotFound;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use super::{EntryReader, FIRST_ENTRY, Index, LiveFile};
use crate::disk::File;
use crate::error::Result;
use crate::format::index::{Entry, Header, SLOT_LEN};

/// What a search looks for.
struct Query<'a> {
    key_hash: u32,
    slot: u32,
    times: &'a RangeInclusive<i64>,
    /// The wanted records lie below this log offset.
    before: u64,
}

impl Query<'_> {
    /// Whether the record of the entry `number`, in a file with `header`, may have the key and a wanted store time.
    fn matches(&self, header: &Header, number: u32, entry: &Entry) -> bool {
        entry.key_hash == self.key_hash
            && entry.log_offset < self.before
            && header.may_be_within(number, entry, *self.times.start(), *self.times.end())
    }
}

/// What a search learns of one file's chain while the index is locked. The rest of the chain is read unlocked.
struct ChainStart {
    name: u64,
    header: Header,
    /// The log offsets of the matching entries that are only in memory, newest first.
    matches_in_memory: Vec<u64>,
    /// The number of the chain's newest entry on disk, or 0 if it has none there.
    /// It is `None` if the file is not live, so that the slot must be read from disk.
    head_on_disk: Option<u32>,
    /// The file, if the index has it open for writing.
    open_file: Option<Arc<File>>,
    /// The log offset of the last record that the header on disk counts.
    last_offset_on_disk: u64,
}

impl Index {
    /// Calls `visit` with the log offset of each record below `before` that may have the key and a store time in
    /// `times`, newest first.
    ///
    /// A file that has just been deleted ends the search if `log_start` has passed the file's records.
    /// The search never leaves a file or a chain early because of its times, since the clock may have stepped back.
    pub fn search(
        &self,
        key_hash: u32,
        times: &RangeInclusive<i64>,
        before: u64,
        log_start: impl Fn() -> Result<u64>,
        mut visit: impl FnMut(u64) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let geometry = self.dir.geometry;
        let query = Query {
            key_hash,
            slot: geometry.slot_of(key_hash),
            times,
            before,
        };
        let mut last_searched_name = u64::MAX;
        while let Some(chain) = self.start_chain(&query, last_searched_name) {
            last_searched_name = chain.name;
            if chain.header.begin_offset >= before {
                continue;
            }
            for log_offset in chain.matches_in_memory {
                if visit(log_offset)?.is_break() {
                    return Ok(());
                }
            }
            if chain.head_on_disk == Some(0) {
                continue;
            }

            let file = match chain.open_file {
                Some(file) => file,
                None => match self.open_readable(chain.name) {
                    Ok(file) => file,
                    Err(error) => {
                        let has_expired = error.is_io(NotFound) && chain.last_offset_on_disk < log_start()?;
                        return if has_expired { Ok(()) } else { Err(error) };
                    }
                },
            };
            let head = match chain.head_on_disk {
                Some(number) => number,
                None => self.read_slot(&file, query.slot)?,
            };
            let entries = EntryReader::for_chain(file, geometry);
            if follow_on_disk(entries, head, &chain.header, &query, &mut visit)?.is_break() {
                return Ok(());
            }
        }
        Ok(())
    }

    /// Starts on the chain in the newest file that is named below `below_name`, if there is such a file.
    fn start_chain(&self, query: &Query<'_>, below_name: u64) -> Option<ChainStart> {
        let state = self.state.lock();
        let older_count = state.files.partition_point(|file| file.name < below_name);
        let file = state.files[..older_count].last()?;
        let mut chain = ChainStart {
            name: file.name,
            header: file.header,
            matches_in_memory: Vec::new(),
            head_on_disk: None,
            open_file: None,
            last_offset_on_disk: file.header.end_offset,
        };
        let Some(live) = &file.live else { return Some(chain) };

        let mut number = live.slots.get(query.slot);
        while let Some(entry) = live.pending_entry(number) {
            if query.matches(&file.header, number, &entry) {
                chain.matches_in_memory.push(entry.log_offset);
            }
            number = entry.previous;
        }
        chain.head_on_disk = Some(number);
        chain.open_file = live.file.clone();
        // A read-only store may have added later keys, in memory, than the writer ever put in this file.
        chain.last_offset_on_disk = live.published.end_offset;
        Some(chain)
    }

    fn read_slot(&self, file: &File, slot: u32) -> Result<u32> {
        let mut raw = [0; SLOT_LEN];
        file.read(self.dir.geometry.slot_position(slot), &mut raw)?;
        Ok(u32::from_be_bytes(raw))
    }
}

impl LiveFile {
    /// The entry `number`, if it has yet to be spilled.
    fn pending_entry(&self, number: u32) -> Option<Entry> {
        let index = number.checked_sub(self.spilled_end)?;
        self.pending.get(index as usize).map(Entry::decode)
    }
}

/// Visits the matching entries of the chain that starts at the entry `head`, until `visit` breaks or the chain ends.
fn follow_on_disk(
    mut entries: EntryReader,
    head: u32,
    header: &Header,
    query: &Query<'_>,
    visit: &mut impl FnMut(u64) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let mut number = head;
    // Each link must lead further back, so that a damaged link cannot make a loop.
    let mut upper_bound = header.count;
    while (FIRST_ENTRY..upper_bound).contains(&number) {
        let entry = entries.get(number)?;
        if query.matches(header, number, &entry) {
            let flow = visit(entry.log_offset)?;
            if flow.is_break() {
                return Ok(flow);
            }
        }
        upper_bound = number;
        number = entry.previous;
    }
    Ok(ControlFlow::Continue(()))
}
