//! File sizes: an existing store's come from its checkpoint or its files, and a setting may not contradict them.

use std::path::{Path, PathBuf};

use crate::config::{Config, DEFAULT_LOG_FILE_LEN, DEFAULT_QUEUE_FILE_LEN, LOG_FILE_LENS};
use crate::consume_queue::survey;
use crate::error::{Error, Result};
use crate::format::checkpoint::Checkpoint;
use crate::format::index::Geometry;
use crate::format::queue_entry::ENTRY_LEN;
use crate::index::survey::ListedIndexFile;
use crate::layout::Layout;

/// `files` are the log's files, with their lengths.
pub(super) fn log_file_len(
    config: &Config,
    layout: &Layout,
    stored: Option<&Checkpoint>,
    files: &[(u64, u64)],
) -> Result<u64> {
    let path = |base| {
        layout
            .find_log_file(&config.disk, base)
            .unwrap_or_else(|| layout.log_dirs()[0].clone())
    };
    let is_possible = |len: &u64| LOG_FILE_LENS.contains(len) && files.iter().all(|(base, _)| base % len == 0);
    let sample: Vec<_> = files
        .iter()
        .filter(|(_, len)| is_possible(len))
        .map(|&(base, len)| (path(base), len))
        .collect();
    let has_had_files = |checkpoint: &&Checkpoint| !files.is_empty() || checkpoint.log_mark > 0;
    let first = |checkpoint: &Checkpoint| files.first().map_or(checkpoint.log_start, |file| file.0);
    let stored = stored
        .filter(has_had_files)
        .map(|checkpoint| (path(first(checkpoint)), checkpoint.log_file_len));
    let found = stored
        .filter(|(_, len)| is_possible(len))
        .or_else(|| most_common(&sample));
    agree(
        "mappedFileSizeCommitLog",
        config.log_file_size,
        found,
        DEFAULT_LOG_FILE_LEN,
    )
}

pub(super) fn queue_file_len(
    config: &Config,
    layout: &Layout,
    trusted: Option<&Checkpoint>,
    stored: Option<&Checkpoint>,
) -> Result<u64> {
    let found = match trusted.filter(|checkpoint| checkpoint.table.len > 0) {
        Some(checkpoint) => Some((layout.queue_dir(), checkpoint.queue_file_len)),
        None => {
            let mut sample = survey::sample_files(&config.disk, &layout.queue_dir())?;
            sample.retain(|(_, len)| *len > 0 && len % ENTRY_LEN as u64 == 0);
            most_common(&sample)
        }
    };
    let default = stored.map_or(DEFAULT_QUEUE_FILE_LEN, |checkpoint| checkpoint.queue_file_len);
    agree("mappedFileSizeConsumeQueue", config.queue_file_len(), found, default)
}

/// An index file records neither of its two numbers. They follow from our checkpoint, from a full
/// file's count, or from the length that the defaults give; otherwise the user must say.
pub(super) fn geometry(
    config: &Config,
    layout: &Layout,
    stored: Option<&Checkpoint>,
    listed: &[ListedIndexFile],
) -> Result<Geometry> {
    let base = stored.map_or(Geometry::DEFAULT, |checkpoint| checkpoint.geometry);
    let wanted = Geometry {
        slots: config.index_slots.unwrap_or(base.slots),
        entries: config.index_entries.unwrap_or(base.entries),
    };
    let path = |file: &ListedIndexFile| layout.index_dir().join(file.name.to_string());
    let fits = |geometry: &Geometry| listed.iter().any(|file| file.len == geometry.file_len());
    let of_full_file = || match listed {
        [first, second, ..] if first.len == second.len => Geometry::of_full_file(first.len, &first.header),
        _ => None,
    };

    let Some(file) = listed.iter().find(|file| file.len > 0) else {
        return usable(wanted);
    };
    let Some(found) = stored.map(|_| base).filter(fits).or_else(of_full_file) else {
        // With a checkpoint of ours, files that fit nothing are damaged ones, which are built again.
        if fits(&wanted) || stored.is_some() {
            return usable(wanted);
        }
        let (path, len, wanted_len) = (path(file), file.len, wanted.file_len());
        return Err(Error::invalid_setting(
            "maxHashSlotNum",
            format!(
                "{} has {len} bytes, but {} slots and {} entries make {wanted_len}; give the maxHashSlotNum and maxIndexNum \
                 that the store was written with, or delete the index directory to have it built again",
                path.display(),
                wanted.slots,
                wanted.entries
            ),
        ));
    };
    let agreed = |key, setting: Option<u32>, found: u32| {
        agree(key, setting.map(u64::from), Some((path(file), u64::from(found))), 0)
    };
    agreed("maxHashSlotNum", config.index_slots, found.slots)?;
    agreed("maxIndexNum", config.index_entries, found.entries)?;
    Ok(found)
}

fn usable(geometry: Geometry) -> Result<Geometry> {
    let Geometry { slots, entries } = geometry;
    let reason = || {
        format!("{slots} slots and {entries} entries make an index file of 2 GiB or more, which RocketMQ cannot open")
    };
    if geometry.is_usable() {
        Ok(geometry)
    } else {
        Err(Error::invalid_setting("maxIndexNum", reason()))
    }
}

/// Of lengths that are equally common the greatest wins, since files get cut short more often than they grow.
fn most_common(sample: &[(PathBuf, u64)]) -> Option<(PathBuf, u64)> {
    let sample = &sample[..sample.len().min(128)];
    sample
        .iter()
        .rev()
        .max_by_key(|(_, len)| (sample.iter().filter(|other| other.1 == *len).count(), *len))
        .cloned()
}

fn agree(key: &'static str, setting: Option<u64>, found: Option<(impl AsRef<Path>, u64)>, default: u64) -> Result<u64> {
    match (setting, found) {
        (Some(setting), Some((path, found))) if setting != found => Err(Error::invalid_setting(
            key,
            format!(
                "it is {setting}, but {} was written with {found}; leave it unset to use the store's own",
                path.as_ref().display()
            ),
        )),
        (_, Some((_, found))) => Ok(found),
        (setting, None) => Ok(setting.unwrap_or(default)),
    }
}
