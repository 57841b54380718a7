//! The sizes of log, queue and index files.
//!
//! An existing store's sizes come from its checkpoint or from its files, and a setting may not contradict them.
//! A new store's sizes come from the settings or the defaults.

use std::path::PathBuf;

use super::listing::ListedLogFile;
use crate::config::{Config, DEFAULT_LOG_FILE_LEN, DEFAULT_QUEUE_FILE_LEN, LOG_FILE_LENS};
use crate::consume_queue::survey;
use crate::error::{Error, Result};
use crate::format::checkpoint::Checkpoint;
use crate::format::index::Geometry;
use crate::format::queue_entry::ENTRY_LEN;
use crate::index::survey::ListedIndexFile;
use crate::layout::Layout;

/// The most common length is taken from no more than this many files.
const MAX_SAMPLE_FILES: usize = 128;

/// A size that the store was written with.
#[derive(Clone)]
struct FoundSize {
    /// The file or directory that an error names if a setting contradicts the size.
    path: PathBuf,
    size: u64,
}

/// The length of each log file. `stored` is our checkpoint, trusted or not.
pub(super) fn log_file_len(
    config: &Config,
    layout: &Layout,
    stored: Option<&Checkpoint>,
    listed: &[ListedLogFile],
) -> Result<u64> {
    let found_in_file = |base, size| {
        let path = layout
            .find_log_file(&config.disk, base)
            .unwrap_or_else(|| layout.log_dirs()[0].clone());
        FoundSize { path, size }
    };
    // The name of every log file is a multiple of the file length.
    let is_possible = |len: u64| LOG_FILE_LENS.contains(&len) && listed.iter().all(|file| file.base % len == 0);
    let sample: Vec<FoundSize> = listed
        .iter()
        .filter(|file| is_possible(file.len))
        .map(|file| found_in_file(file.base, file.len))
        .collect();

    // The checkpoint's length binds only a store that has had a log file.
    let checkpointed = match stored {
        Some(checkpoint) if !listed.is_empty() || checkpoint.log_mark > 0 => {
            let first_base = listed.first().map_or(checkpoint.log_start, |file| file.base);
            Some(found_in_file(first_base, checkpoint.log_file_len))
        }
        _ => None,
    };
    let found = match checkpointed {
        Some(checkpointed) if is_possible(checkpointed.size) => Some(checkpointed),
        _ => most_common(&sample),
    };
    choose_size(
        "mappedFileSizeCommitLog",
        config.log_file_size,
        found,
        DEFAULT_LOG_FILE_LEN,
    )
}

/// The length of each queue file. `stored` is our checkpoint, and `trusted` is that checkpoint if it is up to date.
pub(super) fn queue_file_len(
    config: &Config,
    layout: &Layout,
    trusted: Option<&Checkpoint>,
    stored: Option<&Checkpoint>,
) -> Result<u64> {
    let found = match trusted {
        // The checkpoint's length binds only a store that has had a queue.
        Some(checkpoint) if checkpoint.table.len > 0 => Some(FoundSize {
            path: layout.queue_dir(),
            size: checkpoint.queue_file_len,
        }),
        _ => {
            let sample: Vec<FoundSize> = survey::sample_files(&config.disk, &layout.queue_dir())?
                .into_iter()
                .map(|(path, size)| FoundSize { path, size })
                .filter(|found| found.size > 0 && found.size % ENTRY_LEN as u64 == 0)
                .collect();
            most_common(&sample)
        }
    };
    let default = stored.map_or(DEFAULT_QUEUE_FILE_LEN, |checkpoint| checkpoint.queue_file_len);
    choose_size("mappedFileSizeConsumeQueue", config.queue_file_len(), found, default)
}

/// The number of slots and of entries in each index file.
///
/// An index file records neither number. They follow from our checkpoint, from a full file's entry count, or from the
/// files having the length that the settings or the defaults give. If none of these fits, the user must set them.
pub(super) fn index_geometry(
    config: &Config,
    layout: &Layout,
    stored: Option<&Checkpoint>,
    listed: &[ListedIndexFile],
) -> Result<Geometry> {
    let checkpointed = stored.map(|checkpoint| checkpoint.geometry);
    let default = checkpointed.unwrap_or(Geometry::DEFAULT);
    let configured = Geometry {
        slots: config.index_slots.unwrap_or(default.slots),
        entries: config.index_entries.unwrap_or(default.entries),
    };
    let Some(file) = listed.iter().find(|file| file.len > 0) else {
        return require_usable(configured);
    };
    let path = layout.index_dir().join(file.name.to_string());

    let fits_a_file = |geometry: &Geometry| listed.iter().any(|file| file.len == geometry.file_len());
    let found = checkpointed
        .filter(fits_a_file)
        .or_else(|| geometry_of_full_file(listed));
    if let Some(found) = found {
        let check = |key, setting: Option<u32>, size: u32| {
            let found_size = FoundSize {
                path: path.clone(),
                size: size.into(),
            };
            check_setting(key, setting.map(u64::from), &found_size)
        };
        check("maxHashSlotNum", config.index_slots, found.slots)?;
        check("maxIndexNum", config.index_entries, found.entries)?;
        return Ok(found);
    }

    // In a store that has our checkpoint, files that fit no geometry are damaged, and are rebuilt.
    if fits_a_file(&configured) || stored.is_some() {
        return require_usable(configured);
    }
    let reason = format!(
        "{} has {} bytes, but {} slots and {} entries make {}; give the maxHashSlotNum and maxIndexNum \
         that the store was written with, or delete the index directory to have it built again",
        path.display(),
        file.len,
        configured.slots,
        configured.entries,
        configured.file_len()
    );
    Err(Error::invalid_setting("maxHashSlotNum", reason))
}

/// The geometry that the oldest file shows, if a second file of the same length means that the oldest is full.
fn geometry_of_full_file(listed: &[ListedIndexFile]) -> Option<Geometry> {
    match listed {
        [first, second, ..] if first.len == second.len => Geometry::of_full_file(first.len, &first.header),
        _ => None,
    }
}

fn require_usable(geometry: Geometry) -> Result<Geometry> {
    if geometry.is_usable() {
        return Ok(geometry);
    }
    let Geometry { slots, entries } = geometry;
    let reason =
        format!("{slots} slots and {entries} entries make an index file of 2 GiB or more, which RocketMQ cannot open");
    Err(Error::invalid_setting("maxIndexNum", reason))
}

/// The first file that has the most common size in `sample`.
/// Of sizes that are equally common the greatest wins, since damage shortens files more often than it extends them.
fn most_common(sample: &[FoundSize]) -> Option<FoundSize> {
    let sample = &sample[..sample.len().min(MAX_SAMPLE_FILES)];
    let count_of = |size| sample.iter().filter(|other| other.size == size).count();
    sample
        .iter()
        .rev()
        .max_by_key(|found| (count_of(found.size), found.size))
        .cloned()
}

/// The size that the store was written with, if one was found, and otherwise the setting or the default.
fn choose_size(key: &'static str, setting: Option<u64>, found: Option<FoundSize>, default: u64) -> Result<u64> {
    let Some(found) = found else {
        return Ok(setting.unwrap_or(default));
    };
    check_setting(key, setting, &found)?;
    Ok(found.size)
}

/// Fails if the setting called `key` is set, and contradicts the size that the store was written with.
fn check_setting(key: &'static str, setting: Option<u64>, found: &FoundSize) -> Result<()> {
    if let Some(setting) = setting
        && setting != found.size
    {
        let reason = format!(
            "it is {setting}, but {} was written with {}; leave it unset to use the store's own",
            found.path.display(),
            found.size
        );
        return Err(Error::invalid_setting(key, reason));
    }
    Ok(())
}
