//! Deciding which index files can be kept when a store is opened.

use std::path::Path;

use super::{EntryReader, IndexDir, Slots};
use crate::disk::{Access, Disk};
use crate::error::Result;
use crate::format::checkpoint::IndexState;
use crate::format::index::{HEADER_LEN, Header, NAME_DIGITS};
use crate::format::parse_number_name;

/// A file in the index directory.
pub(crate) struct Listed {
    pub name: u64,
    pub len: u64,
    pub header: Header,
}

/// The files that an index goes on from.
#[derive(Default)]
pub(crate) struct Kept {
    pub files: Vec<(u64, Header)>,
    /// The last file's slots, unless it is full.
    pub slots: Option<Slots>,
}

/// The index files in `dir`, oldest first.
pub(crate) fn list(disk: &Disk, dir: &Path) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for file_name in disk.list(dir)? {
        let path = dir.join(&file_name);
        if let (Some(name), Some(len)) = (parse_number_name(&file_name, NAME_DIGITS), disk.file_len(&path)?)
            && let Some(file) = disk.open_if_present(&path, Access::Read)?
        {
            let mut raw = [0; HEADER_LEN];
            file.read(0, &mut raw)?;
            listed.push(Listed { name, len, header: Header::decode(&raw) });
        }
    }
    Ok(listed)
}

/// What a checkpoint records of `files`.
pub(crate) fn state_of(files: &[(u64, Header)], mark: u64) -> IndexState {
    let (Some(&(first_name, _)), Some((&(last_name, last_header), full))) = (files.first(), files.split_last()) else {
        return IndexState { mark, ..IndexState::default() };
    };
    IndexState { mark, first_name, last_name, last_header, full_files_crc: crc_of(full) }
}

/// Has `state` say that, of the files that it knows, only those in `files` are left.
pub(crate) fn restate(state: &mut IndexState, files: &[(u64, Header)]) {
    let full = &files[..files.partition_point(|file| file.0 < state.last_name)];
    (state.first_name, state.full_files_crc) = (full.first().map_or(state.last_name, |file| file.0), crc_of(full));
}

/// The end time of the newest full file, or 0.
pub(crate) fn full_until(dir: &IndexDir, files: &[(u64, Header)]) -> i64 {
    files.iter().rev().find(|(_, header)| dir.is_full(header)).map_or(0, |(_, header)| header.end_time)
}

fn crc_of(files: &[(u64, Header)]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    for (name, header) in files {
        crc.update(&name.to_be_bytes());
        crc.update(&header.encode());
    }
    crc.finalize()
}

/// The index as our checkpoint describes it, and true; or as much of it as is intact, and false.
pub(crate) fn as_checkpointed(dir: &IndexDir, listed: &[Listed], state: &IndexState) -> Result<(Kept, bool)> {
    if state.last_name == 0 {
        return Ok((Kept::default(), true));
    }
    let mut intact = listed.iter().filter(|file| file.len == dir.geometry.file_len());
    let full = intact.clone().filter(|file| (state.first_name..state.last_name).contains(&file.name));
    let mut kept = Kept { files: full.map(|file| (file.name, file.header)).collect(), slots: None };
    if crc_of(&kept.files) != state.full_files_crc {
        return Ok((Kept::default(), false));
    }
    let Some(last) = intact.find(|file| file.name == state.last_name) else { return Ok((kept, false)) };
    let header = state.last_header;
    if dir.is_full(&header) {
        if last.header != header {
            return Ok((kept, false));
        }
    } else {
        kept.slots = slots_as_of(dir, last.name, &header)?.filter(|slots| used(slots) == header.used_slots);
        if kept.slots.is_none() {
            return Ok((kept, false));
        }
    }
    kept.files.push((last.name, header));
    Ok((kept, true))
}

/// The oldest files of another writer's index, for as long as they look sound and `is_durable` holds of them.
pub(crate) fn as_found(dir: &IndexDir, listed: &[Listed], is_durable: impl Fn(&Header) -> bool) -> Result<Kept> {
    let mut kept = Kept::default();
    for file in listed {
        let Listed { name, len, mut header } = *file;
        let in_order = kept.files.last().is_none_or(|(_, before)| before.end_offset <= header.end_offset);
        if len != dir.geometry.file_len() || header.count > dir.geometry.entries || !in_order || !is_durable(&header) {
            break;
        }
        if !dir.is_full(&header) {
            kept.slots = slots_as_of(dir, name, &header)?;
            // Old releases of RocketMQ counted this differently.
            header.used_slots = kept.slots.as_ref().map_or(0, used);
            kept.files.extend(kept.slots.is_some().then_some((name, header)));
            break;
        }
        kept.files.push((name, header));
    }
    Ok(kept)
}

/// The state of an index with these `files` before the record at `log_offset`; `None` if that cannot be told.
pub(crate) fn as_of(dir: &IndexDir, mut files: Vec<(u64, Header)>, log_offset: u64) -> Result<Option<IndexState>> {
    while let Some((name, header)) = files.last_mut().filter(|(_, header)| header.end_offset >= log_offset) {
        let mut entries = EntryReader::for_scan(dir.disk.open(&dir.path(*name), Access::Read)?.into(), dir.geometry);
        while header.count > 1 && entries.get(header.count - 1)?.log_offset >= log_offset {
            header.count -= 1;
        }
        if header.count == 1 {
            files.pop();
            continue;
        }
        header.end_offset = entries.get(header.count - 1)?.log_offset;
        let Some(slots) = slots_as_of(dir, *name, header)? else { return Ok(None) };
        header.used_slots = used(&slots);
    }
    Ok(Some(state_of(&files, log_offset)))
}

fn used(slots: &Slots) -> u32 {
    slots.values().map(|number| u32::from(number != 0)).sum()
}

/// A file's slots as they were when it had `header`; `None` if that cannot be told.
///
/// A crash in the middle of a publish leaves slots that point at later entries. Those were
/// synced first, and the oldest of them in each slot names what the slot held before.
fn slots_as_of(dir: &IndexDir, name: u64, header: &Header) -> Result<Option<Slots>> {
    let Some(file) = dir.disk.open_if_present(&dir.path(name), Access::Read)? else { return Ok(None) };
    let mut slots = Slots::load(&file, dir.geometry)?;
    let highest = slots.values().fold(0, u32::max);
    if highest < header.count {
        return Ok(Some(slots));
    }
    let mut entries = EntryReader::for_scan(file.into(), dir.geometry);
    for number in header.count..=highest.min(dir.geometry.entries - 1) {
        let entry = entries.get(number)?;
        let slot = dir.geometry.slot_of(entry.key_hash);
        if entry.previous < header.count && entry.log_offset >= header.end_offset && slots.get(slot) >= number {
            slots.replace(slot, entry.previous);
        }
    }
    let is_rolled_back = slots.values().all(|number| number < header.count);
    Ok(is_rolled_back.then_some(slots))
}

/// Durably removes every index file that is not in `kept`.
pub(crate) fn remove_others(dir: &IndexDir, kept: &[(u64, Header)]) -> Result<()> {
    for name in dir.disk.list(&dir.dir)?.iter().rev().filter_map(|name| parse_number_name(name, NAME_DIGITS)) {
        if kept.binary_search_by_key(&name, |file| file.0).is_err() {
            dir.disk.remove(&dir.path(name))?;
        }
    }
    dir.disk.remove(&dir.spare())?;
    dir.disk.sync_dir(&dir.dir)
}
