//! Loading and saving the file that lists the log's epochs, and its `.bak` copy.

use crate::commit_log::LogFiles;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::epochs::Epochs;

const MAX_FILE_LEN: u64 = 16 << 20;

/// Loads the log's epochs. As in RocketMQ, the `.bak` stands in for a file that is missing or unreadable.
/// A store that has neither file has no epochs.
pub(super) fn load(files: &LogFiles) -> Result<Epochs> {
    let disk = files.disk();
    let path = files.layout().epochs();
    let text = disk.read_prefix(&path, MAX_FILE_LEN)?;
    let bak_text = disk.read_prefix(&Disk::sibling(&path, "bak"), MAX_FILE_LEN)?;
    if text.is_empty() && bak_text.is_empty() {
        return Ok(Epochs::default());
    }
    let epochs = Epochs::decode(&text).or_else(|| Epochs::decode(&bak_text));
    epochs.ok_or_else(|| Error::BadMetadata {
        path,
        reason: "it is no list of epochs with their checksum".to_owned(),
    })
}

/// Saves the log's epochs. The `.bak` is written first, so that it is never older than the file it stands in for.
pub(super) fn save(files: &LogFiles, epochs: &Epochs) -> Result<()> {
    let disk = files.disk();
    let path = files.layout().epochs();
    let text = epochs.encode();
    disk.replace(&Disk::sibling(&path, "bak"), text.as_bytes())?;
    disk.replace(&path, text.as_bytes())
}
