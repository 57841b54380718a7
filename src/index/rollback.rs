//! Working out, in memory, what an index file's slots and header were before its newest entries were added.

use std::sync::Arc;

use super::{EntryReader, FIRST_ENTRY, IndexDir, Slots};
use crate::disk::Access;
use crate::error::Result;
use crate::format::index::Header;

/// The slots of the file called `name` as they were when the file had `header`.
/// Returns `None` if the file is missing, or if its entries do not show what the slots were.
///
/// A crash in the middle of a publish leaves slots that point at entries beyond the header. Those entries were synced
/// first, and the oldest of them in each chain links to the entry that the slot pointed at before.
pub(super) fn slots_at_header(dir: &IndexDir, name: u64, header: &Header) -> Result<Option<Slots>> {
    let Some(file) = dir.disk.open_if_present(&dir.path(name), Access::Read)? else {
        return Ok(None);
    };
    let mut slots = Slots::load(&file, dir.geometry)?;
    let highest_number = slots.values().fold(0, u32::max);
    if highest_number < header.count {
        return Ok(Some(slots));
    }
    let mut entries = EntryReader::for_scan(Arc::new(file), dir.geometry);
    let last_number = highest_number.min(dir.geometry.entries - 1);
    for number in header.count..=last_number {
        let entry = entries.get(number)?;
        let slot = dir.geometry.slot_of(entry.key_hash);
        let is_oldest_beyond_header = entry.previous < header.count && entry.log_offset >= header.end_offset;
        if is_oldest_beyond_header && slots.get(slot) >= number {
            slots.replace(slot, entry.previous);
        }
    }
    let is_rolled_back = slots.values().all(|number| number < header.count);
    Ok(is_rolled_back.then_some(slots))
}

/// What is left of a file without the keys of the records from some log offset on.
pub(super) enum Truncated {
    /// No entry is left.
    Empty,
    /// Some entries are left, which this header counts.
    To(Header),
    /// Some entries are left, but the slots cannot be rolled back to them.
    Unknown,
}

/// Rolls back `header`, of the file called `name`, to before the record at `log_offset`. The end time stays as it is.
pub(super) fn header_before(dir: &IndexDir, name: u64, mut header: Header, log_offset: u64) -> Result<Truncated> {
    let file = dir.disk.open(&dir.path(name), Access::Read)?;
    let mut entries = EntryReader::for_scan(Arc::new(file), dir.geometry);
    while header.count > FIRST_ENTRY && entries.get(header.count - 1)?.log_offset >= log_offset {
        header.count -= 1;
    }
    if header.count == FIRST_ENTRY {
        return Ok(Truncated::Empty);
    }
    header.end_offset = entries.get(header.count - 1)?.log_offset;
    let Some(slots) = slots_at_header(dir, name, &header)? else {
        return Ok(Truncated::Unknown);
    };
    header.used_slots = slots.used_count();
    Ok(Truncated::To(header))
}
