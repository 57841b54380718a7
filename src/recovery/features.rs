//! Signs of a directory that we must leave alone.

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::checkpoint::JAVA_LEN;
use crate::format::topic;
use crate::layout::Layout;

/// A directory, a test of the names in it, and the feature that such a name shows.
type Sign<'a> = (&'static str, &'a dyn Fn(&str) -> bool, &'static str);

/// Fails, naming the feature, if the directory shows one.
pub(super) fn refuse_unsupported(disk: &Disk, layout: &Layout) -> Result<()> {
    let is_rocksdb = |name: &str| {
        name == "CURRENT" && matches!(disk.file_len(&layout.queue_dir().join(name)), Ok(Some(_)))
            || name.ends_with(".sst")
    };
    let signs: [Sign<'_>; 6] = [
        ("", &|name| name.starts_with("dledger-"), "a DLedger log"),
        ("consumequeue", &is_rocksdb, "RocksDB consume queues"),
        ("consumequeue_rocksdb", &|_| true, "RocksDB consume queues"),
        ("consumequeue", &topic::is_light_queue, "light message queues (LMQ)"),
        ("batchconsumequeue", &|_| true, "batch consume queues (BatchCQ)"),
        ("compaction/compactionLog", &|_| true, "RocketMQ's compacted topics"),
    ];
    for (dir, is_sign, feature) in signs {
        let dir = layout.root().join(dir);
        if let Some(name) = disk.list(&dir)?.iter().find(|name| is_sign(name)) {
            return Err(Error::Unsupported {
                feature,
                path: dir.join(name),
            });
        }
    }
    Ok(())
}

/// Fails if making a store here would overwrite files that only share their names with a store's.
pub(super) fn refuse_strangers_files(disk: &Disk, layout: &Layout) -> Result<()> {
    for (path, own_len) in [(layout.java_checkpoint(), JAVA_LEN as u64), (layout.lock(), 4)] {
        if disk.file_len(&path)?.is_some_and(|len| len != 0 && len != own_len) && !layout.has_log_dir(disk)? {
            let cause = std::io::Error::new(
                std::io::ErrorKind::AlreadyExists,
                "a file that is no store's has that name",
            );
            return Err(Error::Io {
                action: "create",
                path,
                cause: cause.into(),
            });
        }
    }
    Ok(())
}
