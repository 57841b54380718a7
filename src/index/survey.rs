//! Comparing the index files with a checkpoint: what a checkpoint records of them, and which of them an open can keep.

use std::path::Path;

use super::rollback::{self, Truncated};
use super::{IndexDir, Slots};
use crate::disk::{Access, Disk};
use crate::error::Result;
use crate::format::checkpoint::IndexState;
use crate::format::index::{HEADER_LEN, Header, NAME_DIGITS};
use crate::format::parse_number_name;

/// A file in the index directory, with the length and header that it has on disk.
pub(crate) struct ListedIndexFile {
    pub name: u64,
    pub len: u64,
    pub header: Header,
}

/// The files that an open keeps, and that the index continues from.
#[derive(Default)]
pub(crate) struct KeptFiles {
    /// Each file's name and header, oldest first.
    pub files: Vec<(u64, Header)>,
    /// The newest file's slots, unless that file is full.
    pub(super) slots: Option<Slots>,
}

/// How much is left of the index files that a checkpoint describes.
pub(crate) enum CheckpointedFiles {
    /// Every file is as the checkpoint describes it.
    Complete(KeptFiles),
    /// Some file is missing or damaged, and these files are the part that is intact.
    Partial(KeptFiles),
}

/// Lists the index files in `dir`, oldest first.
pub(crate) fn list(disk: &Disk, dir: &Path) -> Result<Vec<ListedIndexFile>> {
    let mut listed = Vec::new();
    for file_name in disk.list(dir)? {
        let path = dir.join(&file_name);
        let Some(len) = disk.file_len(&path)? else { continue };
        let Some(name) = parse_number_name(&file_name, NAME_DIGITS) else {
            continue;
        };
        let Some(file) = disk.open_if_present(&path, Access::Read)? else {
            continue;
        };
        let mut raw = [0; HEADER_LEN];
        file.read(0, &mut raw)?;
        listed.push(ListedIndexFile {
            name,
            len,
            header: Header::decode(&raw),
        });
    }
    Ok(listed)
}

/// What a checkpoint records of an index whose `files` cover the log up to the log offset `mark`.
pub(crate) fn checkpoint_state_of(files: &[(u64, Header)], mark: u64) -> IndexState {
    let Some((&(last_name, last_header), full_files)) = files.split_last() else {
        return IndexState {
            mark,
            ..IndexState::default()
        };
    };
    let (first_name, _) = files[0];
    IndexState {
        mark,
        first_name,
        last_name,
        last_header,
        full_files_crc: crc_of(full_files),
    }
}

/// Removes from `state` the files that have expired, which are those that are not among the `remaining` files.
/// Remaining files that are newer than `state` are ignored.
pub(crate) fn remove_expired_from_state(state: &mut IndexState, remaining: &[(u64, Header)]) {
    let full_count = remaining.partition_point(|&(name, _)| name < state.last_name);
    let full_files = &remaining[..full_count];
    state.first_name = full_files.first().map_or(state.last_name, |&(name, _)| name);
    state.full_files_crc = crc_of(full_files);
}

/// The end time of the newest full file, or 0 if no file is full.
pub(crate) fn last_full_end_time(dir: &IndexDir, files: &[(u64, Header)]) -> i64 {
    let newest_full = files.iter().rev().find(|(_, header)| dir.is_full(header));
    newest_full.map_or(0, |(_, header)| header.end_time)
}

/// The checksum of the names and headers of `files`.
fn crc_of(files: &[(u64, Header)]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    for (name, header) in files {
        crc.update(&name.to_be_bytes());
        crc.update(&header.encode());
    }
    crc.finalize()
}

/// Chooses the files to keep by the `state` that our checkpoint records.
pub(crate) fn keep_checkpointed_files(
    dir: &IndexDir,
    listed: &[ListedIndexFile],
    state: &IndexState,
) -> Result<CheckpointedFiles> {
    if state.last_name == 0 {
        return Ok(CheckpointedFiles::Complete(KeptFiles::default()));
    }
    let has_right_len = |file: &ListedIndexFile| file.len == dir.geometry.file_len();

    let full_names = state.first_name..state.last_name;
    let full_files = listed
        .iter()
        .filter(|file| has_right_len(file) && full_names.contains(&file.name));
    let mut kept = KeptFiles {
        files: full_files.map(|file| (file.name, file.header)).collect(),
        slots: None,
    };
    if crc_of(&kept.files) != state.full_files_crc {
        return Ok(CheckpointedFiles::Partial(KeptFiles::default()));
    }

    let Some(newest) = listed
        .iter()
        .find(|file| has_right_len(file) && file.name == state.last_name)
    else {
        return Ok(CheckpointedFiles::Partial(kept));
    };
    let header = state.last_header;
    let is_newest_intact = if dir.is_full(&header) {
        newest.header == header
    } else {
        let slots = rollback::slots_at_header(dir, newest.name, &header)?;
        kept.slots = slots.filter(|slots| slots.used_count() == header.used_slots);
        kept.slots.is_some()
    };
    if !is_newest_intact {
        return Ok(CheckpointedFiles::Partial(kept));
    }
    kept.files.push((newest.name, header));
    Ok(CheckpointedFiles::Complete(kept))
}

/// Chooses the files to keep when a store is adopted: the oldest files, up to the first that looks damaged or whose
/// header `is_durable` rejects. No file is kept after one that is not full.
pub(crate) fn keep_adopted_files(
    dir: &IndexDir,
    listed: &[ListedIndexFile],
    is_durable: impl Fn(&Header) -> bool,
) -> Result<KeptFiles> {
    let mut kept = KeptFiles::default();
    for file in listed {
        let mut header = file.header;
        let fits_geometry = file.len == dir.geometry.file_len() && header.count <= dir.geometry.entries;
        let is_in_order = kept
            .files
            .last()
            .is_none_or(|(_, previous)| previous.end_offset <= header.end_offset);
        if !fits_geometry || !is_in_order || !is_durable(&header) {
            break;
        }
        if dir.is_full(&header) {
            kept.files.push((file.name, header));
            continue;
        }
        if let Some(slots) = rollback::slots_at_header(dir, file.name, &header)? {
            // Old releases of RocketMQ counted the used slots differently.
            header.used_slots = slots.used_count();
            kept.files.push((file.name, header));
            kept.slots = Some(slots);
        }
        break;
    }
    Ok(kept)
}

/// What a checkpoint would record of an index with these `files` just before the record at `log_offset`.
/// Returns `None` if the slots cannot be rolled back that far.
pub(crate) fn checkpoint_state_before(
    dir: &IndexDir,
    mut files: Vec<(u64, Header)>,
    log_offset: u64,
) -> Result<Option<IndexState>> {
    while let Some((name, header)) = files.last_mut()
        && header.end_offset >= log_offset
    {
        match rollback::header_before(dir, *name, *header, log_offset)? {
            Truncated::Empty => {
                files.pop();
            }
            Truncated::To(earlier_header) => *header = earlier_header,
            Truncated::Unknown => return Ok(None),
        }
    }
    Ok(Some(checkpoint_state_of(&files, log_offset)))
}

/// Durably removes every index file that is not in `kept`, newest first, and any file that was left half built.
pub(crate) fn remove_files_except(dir: &IndexDir, kept: &[(u64, Header)]) -> Result<()> {
    for file_name in dir.disk.list(&dir.dir)?.iter().rev() {
        let Some(name) = parse_number_name(file_name, NAME_DIGITS) else {
            continue;
        };
        let is_kept = kept.binary_search_by_key(&name, |&(kept_name, _)| kept_name).is_ok();
        if !is_kept {
            dir.disk.remove(&dir.path(name))?;
        }
    }
    dir.disk.remove(&dir.temp_path())?;
    dir.disk.sync_dir(&dir.dir)
}
