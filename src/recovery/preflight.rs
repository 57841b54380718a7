//! Checks that come before any change to a directory: that it contains a store, that the store uses no feature of
//! RocketMQ's that mqstore lacks, and that a new store would overwrite no unrelated file.

use std::io;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::checkpoint::JAVA_LEN;
use crate::format::topic;
use crate::layout::Layout;

/// The length of a store's `lock` file, which contains only a token.
pub(super) const LOCK_FILE_LEN: u64 = 4;

/// Fails unless the directory contains a store that mqstore supports.
pub(super) fn require_store(disk: &Disk, layout: &Layout) -> Result<()> {
    refuse_unsupported(disk, layout)?;
    if contains_store(disk, layout)? {
        Ok(())
    } else {
        Err(Error::NotAStore {
            path: layout.root().to_owned(),
        })
    }
}

/// Whether the directory contains a store, or what is left of one.
fn contains_store(disk: &Disk, layout: &Layout) -> Result<bool> {
    if layout.has_log_dir(disk)? || disk.exists(&layout.checkpoint())? {
        return Ok(true);
    }
    Ok(disk.exists(&layout.java_checkpoint())? && disk.exists(&layout.lock())?)
}

/// Fails, naming the feature, if the store's files show a feature that mqstore does not support.
pub(super) fn refuse_unsupported(disk: &Disk, layout: &Layout) -> Result<()> {
    // Fails if `subdir` of the root has a name for which `shows_feature` is true.
    let refuse = |feature: &'static str, subdir: &str, shows_feature: &dyn Fn(&str) -> bool| {
        let dir = layout.root().join(subdir);
        let names = disk.list(&dir)?;
        match names.iter().find(|name| shows_feature(name)) {
            Some(name) => Err(Error::Unsupported {
                feature,
                path: dir.join(name),
            }),
            None => Ok(()),
        }
    };
    let any_name = |_: &str| true;
    let is_rocksdb_file = |name: &str| {
        if name == "CURRENT" {
            // A directory of this name is a topic's.
            matches!(disk.file_len(&layout.queue_dir().join(name)), Ok(Some(_)))
        } else {
            name.ends_with(".sst")
        }
    };
    refuse("a DLedger log", "", &|name| name.starts_with("dledger-"))?;
    refuse("RocksDB consume queues", "consumequeue", &is_rocksdb_file)?;
    refuse("RocksDB consume queues", "consumequeue_rocksdb", &any_name)?;
    refuse("light message queues (LMQ)", "consumequeue", &topic::is_light_queue)?;
    refuse("batch consume queues (BatchCQ)", "batchconsumequeue", &any_name)?;
    refuse("RocketMQ's compacted topics", "compaction/compactionLog", &any_name)
}

/// Fails if creating a store here would overwrite a file that only shares its name with one of a store's files.
pub(super) fn refuse_unrelated_files(disk: &Disk, layout: &Layout) -> Result<()> {
    let expected_lens = [
        (layout.java_checkpoint(), JAVA_LEN as u64),
        (layout.lock(), LOCK_FILE_LEN),
    ];
    for (path, expected_len) in expected_lens {
        let has_other_len = disk.file_len(&path)?.is_some_and(|len| len != 0 && len != expected_len);
        if has_other_len && !layout.has_log_dir(disk)? {
            let cause = io::Error::new(io::ErrorKind::AlreadyExists, "a file that is no store's has that name");
            return Err(Error::Io {
                action: "create",
                path,
                cause: cause.into(),
            });
        }
    }
    Ok(())
}
