//! Following a key's chains, from the newest entry to the oldest.

use std::io::ErrorKind::NotFound;
use std::ops::{ControlFlow, RangeInclusive};

use super::{EntryReader, Index};
use crate::error::Result;
use crate::format::index::{Entry, SLOT_LEN};

impl Index {
    /// Calls `visit` with the log offset of each record that may have the key and a store time in
    /// `times`, newest first.
    ///
    /// A file that has just been deleted ends the search if `log_start` has passed it.
    /// No file or chain is left early for its times, since the clock may have stepped back.
    pub fn search(
        &self,
        key_hash: u32,
        times: &RangeInclusive<i64>,
        log_start: impl Fn() -> Result<u64>,
        mut visit: impl FnMut(u64) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let geometry = self.dir.geometry;
        let slot = geometry.slot_of(key_hash);
        let mut searched_from = u64::MAX;
        loop {
            let state = self.state.lock();
            let Some(file) = state.files[..state.files.partition_point(|file| file.name < searched_from)].last() else {
                return Ok(());
            };
            let (name, header, live) = (file.name, file.header, file.live.as_ref());
            searched_from = name;
            let matches = |number: u32, entry: &Entry| {
                entry.key_hash == key_hash && header.may_be_within(number, entry, *times.start(), *times.end())
            };

            let mut in_memory = Vec::new();
            let mut head = live.map(|live| live.slots.get(slot));
            while let (Some(number), Some(live)) = (head, live)
                && let Some(raw) = number.checked_sub(live.stored).and_then(|index| live.pending.get(index as usize))
            {
                let entry = Entry::decode(raw);
                in_memory.extend(matches(number, &entry).then_some(entry.log_offset));
                head = Some(entry.previous);
            }
            let held = live.and_then(|live| live.file.clone());
            // A read-only store may have added later keys, in memory, than the writer ever put in this file.
            let last_on_disk = live.map_or(header, |live| live.published).end_offset;
            drop(state);

            for log_offset in in_memory {
                if visit(log_offset)?.is_break() {
                    return Ok(());
                }
            }
            if head == Some(0) {
                continue;
            }
            let file = match held.map_or_else(|| self.open_readable(name), Ok) {
                Err(error) if error.is_io(NotFound) && last_on_disk < log_start()? => return Ok(()),
                result => result?,
            };
            let mut number = match head {
                Some(number) => number,
                None => {
                    let mut raw = [0; SLOT_LEN];
                    file.read(geometry.slot_position(slot), &mut raw)?;
                    u32::from_be_bytes(raw)
                }
            };
            let mut entries = EntryReader::for_chain(file, geometry);
            // Each link must lead further back, so a damaged one cannot make a loop.
            let mut bound = header.count;
            while (1..bound).contains(&number) {
                let entry = entries.get(number)?;
                if matches(number, &entry) && visit(entry.log_offset)?.is_break() {
                    return Ok(());
                }
                (bound, number) = (number, entry.previous);
            }
        }
    }
}
