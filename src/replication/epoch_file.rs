//! Keeping the epochs on disk.

use crate::commit_log::LogFiles;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::epochs::Epochs;

const MAX_BYTES: u64 = 16 << 20;

/// As in RocketMQ, the `.bak` stands in for a file that is missing or unreadable.
pub(super) fn load(files: &LogFiles) -> Result<Epochs> {
    let (disk, path) = (files.disk(), files.layout().epochs());
    let texts = [
        disk.read_prefix(&path, MAX_BYTES)?,
        disk.read_prefix(&Disk::sibling(&path, "bak"), MAX_BYTES)?,
    ];
    let absent = texts.iter().all(Vec::is_empty).then(Epochs::default);
    let unreadable = || Error::BadMetadata {
        path: path.clone(),
        reason: "it is no list of epochs with their checksum".to_owned(),
    };
    texts
        .iter()
        .find_map(|text| Epochs::decode(text))
        .or(absent)
        .ok_or_else(unreadable)
}

/// The `.bak` goes first, so that it never says less than the file.
pub(super) fn save(files: &LogFiles, epochs: &Epochs) -> Result<()> {
    let (disk, path, text) = (files.disk(), files.layout().epochs(), epochs.encode());
    disk.replace(&Disk::sibling(&path, "bak"), text.as_bytes())?;
    disk.replace(&path, text.as_bytes())
}
