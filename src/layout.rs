//! Where each file lives in a store's directory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::{offset_name, topic};

/// The paths of one store's files and directories.
#[derive(Clone)]
pub(crate) struct Layout {
    root: PathBuf,
    log_dirs: Vec<PathBuf>,
    /// How many directories at the start of `log_dirs` take new log files.
    writable_log_dir_count: usize,
    epoch_file: PathBuf,
}

impl Layout {
    /// Validates `config`, and returns the layout of the store at `root`. The paths are made absolute, so that a
    /// later change of working directory does no harm.
    pub fn checked(root: &Path, config: &Config) -> Result<Self> {
        config.check()?;
        let root = absolute_path(root)?;
        let mut writable = absolute_paths(&config.log_dirs)?;
        let read_only = absolute_paths(&config.read_only_log_dirs)?;
        if writable.is_empty() {
            writable.insert(root.join("commitlog"));
        }
        writable.retain(|dir| !read_only.contains(dir));
        if writable.is_empty() {
            return Err(Error::invalid_setting(
                "readOnlyCommitLogStorePaths",
                "it leaves no directory for new files",
            ));
        }
        let writable_log_dir_count = writable.len();
        let log_dirs = writable.into_iter().chain(read_only).collect();
        let epoch_file = choose_epoch_file(&root, config)?;
        Ok(Self {
            epoch_file,
            root,
            log_dirs,
            writable_log_dir_count,
        })
    }

    #[inline]
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Every directory that may contain log files: the writable ones, sorted, and then the read-only ones.
    #[inline]
    pub fn log_dirs(&self) -> &[PathBuf] {
        &self.log_dirs
    }

    pub fn writable_log_dirs(&self) -> &[PathBuf] {
        &self.log_dirs[..self.writable_log_dir_count]
    }

    /// Whether any of the log directories exists.
    pub fn has_log_dir(&self, disk: &Disk) -> Result<bool> {
        for dir in &self.log_dirs {
            if disk.exists(dir)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The writable directories for the log file with this number, the preferred one first.
    /// Consecutive files go to the directories round-robin, in the same order as in RocketMQ.
    pub fn log_dirs_for_file(&self, file_number: u64) -> impl Iterator<Item = &PathBuf> {
        let dirs = self.writable_log_dirs();
        let preferred = (file_number % dirs.len() as u64) as usize;
        dirs.iter().cycle().skip(preferred).take(dirs.len())
    }

    /// The path of the log file that starts at log offset `base`, or `None` if no log directory has that file.
    /// With only one log directory, the path is returned without a check that the file exists.
    pub fn find_log_file(&self, disk: &Disk, base: u64) -> Option<PathBuf> {
        let mut paths = self.log_dirs.iter().map(|dir| dir.join(offset_name(base)));
        if self.log_dirs.len() == 1 {
            return paths.next();
        }
        paths.find(|path| matches!(disk.exists(path), Ok(true)))
    }

    /// Whether the log file that starts at log offset `base` exists in any log directory.
    pub fn has_log_file(&self, disk: &Disk, base: u64) -> bool {
        self.log_dirs
            .iter()
            .any(|dir| matches!(disk.exists(&dir.join(offset_name(base))), Ok(true)))
    }

    /// The directory of RocketMQ's JSON files for topics, groups and consumer offsets.
    pub fn config_dir(&self) -> PathBuf {
        self.root.join("config")
    }

    pub fn queue_dir(&self) -> PathBuf {
        self.root.join("consumequeue")
    }

    pub fn index_dir(&self) -> PathBuf {
        self.root.join("index")
    }

    pub fn lock(&self) -> PathBuf {
        self.root.join("lock")
    }

    pub fn abort(&self) -> PathBuf {
        self.root.join("abort")
    }

    pub fn java_checkpoint(&self) -> PathBuf {
        self.root.join("checkpoint")
    }

    pub fn epochs(&self) -> PathBuf {
        self.epoch_file.clone()
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.root.join("mqstore.checkpoint")
    }

    /// The directory of the files that only mqstore uses. RocketMQ ignores it.
    pub fn mqstore_dir(&self) -> PathBuf {
        self.root.join("mqstore")
    }

    /// One of the two files of the deduplication journal.
    pub fn dedup_journal(&self, file: u8) -> PathBuf {
        self.mqstore_dir().join(format!("dedup.{file}"))
    }

    /// One of the two files of the queue table. `file` is 0 or 1.
    pub fn queue_table(&self, file: u8) -> PathBuf {
        self.mqstore_dir().join(format!("queues.{file}"))
    }

    /// The directory in which log files are prepared. Each keeps a hard link there until it is full and committed.
    pub fn staging_dir(&self) -> PathBuf {
        self.mqstore_dir().join("staging")
    }

    /// The file that lists the directories that the log was last in, unless the log was only in `commitlog/`.
    pub fn log_dirs_file(&self) -> PathBuf {
        self.mqstore_dir().join("log-dirs")
    }

    pub fn default_log_dir(&self) -> PathBuf {
        self.root.join("commitlog")
    }

    pub fn removals(&self) -> PathBuf {
        self.mqstore_dir().join("removals")
    }

    pub fn holds(&self) -> PathBuf {
        self.mqstore_dir().join("holds")
    }

    pub fn compacted_dir(&self) -> PathBuf {
        self.mqstore_dir().join("compacted")
    }

    /// The file in a backup that says which store it is a copy of.
    pub fn backup_origin(&self) -> PathBuf {
        self.mqstore_dir().join("backup")
    }

    /// The marker file that exists while a backup is being written to this store's directory.
    pub fn backup_marker(&self) -> PathBuf {
        self.mqstore_dir().join("backing-up")
    }

    /// The marker file that exists while a repair is under way.
    pub fn repair_marker(&self) -> PathBuf {
        self.mqstore_dir().join("repairing")
    }

    /// The directory in which recovery and repair save the bytes that they remove from the log.
    pub fn saved_dir(&self) -> PathBuf {
        self.mqstore_dir().join("saved")
    }
}

fn absolute_path(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|cause| Error::Io {
        action: "find",
        path: path.to_owned(),
        cause: cause.into(),
    })
}

fn absolute_paths(paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    paths.iter().map(|path| absolute_path(path)).collect()
}

/// The topic and queue id of each directory `TOPIC/QUEUE_ID` in `dir`. Other names are ignored.
pub(crate) fn queue_names(disk: &Disk, dir: &Path) -> Result<Vec<(String, u32)>> {
    let mut queues = Vec::new();
    for topic in disk.list(dir)? {
        if !topic::is_path_safe(topic.as_bytes()) {
            continue;
        }
        for name in disk.list(&dir.join(&topic))? {
            if let Some(queue_id) = parse_queue_id(&name) {
                queues.push((topic.clone(), queue_id));
            }
        }
    }
    Ok(queues)
}

/// Parses the name of a queue's directory: a number in `0..=i32::MAX`, with no sign and no leading zeros.
fn parse_queue_id(name: &str) -> Option<u32> {
    let id: i32 = name.parse().ok()?;
    (id >= 0 && id.to_string() == name).then_some(id as u32)
}

/// Release 0.1.0 ignored `storePathEpochFile`, so a file in the store's directory counts whatever that setting says.
fn choose_epoch_file(root: &Path, config: &Config) -> Result<PathBuf> {
    let in_store = root.join("epochFileCheckpoint");
    let Some(configured) = &config.epoch_file else {
        return Ok(in_store);
    };
    match (std::fs::read(&in_store), std::fs::read(configured)) {
        (Err(_), _) => absolute_path(configured),
        (Ok(own), Ok(other)) if own != other => Err(Error::invalid_setting(
            "storePathEpochFile",
            format!(
                "{} has other epochs; remove the older of the two files",
                in_store.display()
            ),
        )),
        (Ok(_), _) => Ok(in_store),
    }
}
