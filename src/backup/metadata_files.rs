//! Copying the small files that are replaced whole: the removals file, and the files in `config/`.

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::{removals, sealed};
use crate::layout::Layout;
use crate::metadata::{Metadata, SnapshotText};
use crate::removals::Removals;

const MAX_CONFIG_FILE_LEN: u64 = 1 << 30;

/// A file that has been read from the source's `config/`.
pub(super) struct ConfigFile {
    name: String,
    content: Vec<u8>,
}

/// Writes the source's removals to `dest`, if there are any.
pub(super) fn copy_removals(disk: &Disk, source: &Removals, dest: &Layout) -> Result<()> {
    let by_topic = source.all();
    if by_topic.is_empty() {
        return Ok(());
    }
    let bytes = sealed::seal(removals::MAGIC, &removals::encode(&by_topic));
    disk.replace(&dest.removals(), &bytes)
}

/// Reads each file in `config/` that is not temporary. The `.bak` files are included, because RocketMQ may be in the
/// middle of writing a main file.
pub(super) fn read_config_files(disk: &Disk, source: &Layout) -> Result<Vec<ConfigFile>> {
    let dir = source.config_dir();
    let mut files = Vec::new();
    for name in disk.list(&dir)? {
        if name.ends_with(".tmp") {
            continue;
        }
        let path = dir.join(&name);
        let Some(len) = disk.file_len(&path)? else { continue };
        if len > MAX_CONFIG_FILE_LEN {
            return Err(Error::BadMetadata {
                path,
                reason: format!("it has {len} bytes, over the limit of {MAX_CONFIG_FILE_LEN}"),
            });
        }
        let content = disk.read_prefix(&path, MAX_CONFIG_FILE_LEN)?;
        files.push(ConfigFile { name, content });
    }
    Ok(files)
}

/// Replaces the snapshots among `files` by those of `metadata`, which match the log that is copied.
pub(super) fn update_snapshots(files: &mut Vec<ConfigFile>, metadata: &Metadata) -> Result<()> {
    for SnapshotText { file_name, text } in metadata.snapshot_texts()? {
        files.retain(|file| file.name != file_name);
        files.push(ConfigFile {
            name: file_name.to_owned(),
            content: text,
        });
    }
    Ok(())
}

pub(super) fn write_config_files(disk: &Disk, dest: &Layout, files: &[ConfigFile]) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let dir = dest.config_dir();
    disk.create_dir_durably(&dir)?;
    for file in files {
        disk.replace(&dir.join(&file.name), &file.content)?;
    }
    Ok(())
}
