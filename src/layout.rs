//! Where each file lives in a store's directory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::{offset_name, topic};

#[derive(Clone)]
pub(crate) struct Layout {
    pub root: PathBuf,
    /// Every directory that may hold log files. Those that take new ones come first, sorted.
    pub log_dirs: Vec<PathBuf>,
    writable_log_dirs: usize,
}

impl Layout {
    /// The layout under `config`, if that makes sense. The paths are made absolute, so that a
    /// later change of working directory does no harm.
    pub fn checked(root: &Path, config: &Config) -> Result<Self> {
        config.check()?;
        let absolute = |path: &Path| {
            std::path::absolute(path).map_err(|cause| Error::Io {
                action: "find",
                path: path.to_owned(),
                cause: cause.into(),
            })
        };
        let root = absolute(root)?;
        let all = |dirs: &[PathBuf]| dirs.iter().map(|dir| absolute(dir)).collect::<Result<BTreeSet<_>>>();
        let (mut writable, read_only) = (all(&config.log_dirs)?, all(&config.read_only_log_dirs)?);
        if writable.is_empty() {
            writable.insert(root.join("commitlog"));
        }
        writable.retain(|dir| !read_only.contains(dir));
        if writable.is_empty() {
            return Err(Error::invalid_setting("readOnlyCommitLogStorePaths", "it leaves no directory for new files"));
        }
        Ok(Self { root, writable_log_dirs: writable.len(), log_dirs: writable.into_iter().chain(read_only).collect() })
    }

    pub fn writable_log_dirs(&self) -> &[PathBuf] {
        &self.log_dirs[..self.writable_log_dirs]
    }

    pub fn has_log_dir(&self, disk: &Disk) -> Result<bool> {
        self.log_dirs.iter().try_fold(false, |found, dir| Ok(found || disk.exists(dir)?))
    }

    /// The directories for log file `number`, best first. They take turns, in RocketMQ's order.
    pub fn places_for(&self, number: u64) -> impl Iterator<Item = &PathBuf> {
        let dirs = self.writable_log_dirs();
        dirs.iter().cycle().skip((number % dirs.len() as u64) as usize).take(dirs.len())
    }

    /// The log file that starts at `base`, if one of several directories has it.
    pub fn find_log_file(&self, disk: &Disk, base: u64) -> Option<PathBuf> {
        let mut paths = self.log_dirs.iter().map(|dir| dir.join(offset_name(base)));
        paths.find(|path| self.log_dirs.len() == 1 || matches!(disk.exists(path), Ok(true)))
    }

    /// Whether any directory of the log has that file now.
    pub fn has_log_file(&self, disk: &Disk, base: u64) -> bool {
        self.log_dirs.iter().any(|dir| matches!(disk.exists(&dir.join(offset_name(base))), Ok(true)))
    }

    /// RocketMQ's JSON files of topics, groups and offsets.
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
        self.root.join("epochFileCheckpoint")
    }

    pub fn checkpoint(&self) -> PathBuf {
        self.root.join("mqstore.checkpoint")
    }

    /// For our own files, where Java does not look.
    pub fn own_dir(&self) -> PathBuf {
        self.root.join("mqstore")
    }

    pub fn queue_table(&self, file: u8) -> PathBuf {
        self.own_dir().join(format!("queues.{file}"))
    }

    /// Log files are prepared here, and keep a second name here until they are full and committed.
    pub fn staging_dir(&self) -> PathBuf {
        self.own_dir().join("staging")
    }

    /// The directories that the log was last in, unless that is `commitlog/`.
    pub fn log_dirs_note(&self) -> PathBuf {
        self.own_dir().join("log-dirs")
    }

    pub fn default_log_dir(&self) -> PathBuf {
        self.root.join("commitlog")
    }

    pub fn removals(&self) -> PathBuf {
        self.own_dir().join("removals")
    }

    pub fn compacted_dir(&self) -> PathBuf {
        self.own_dir().join("compacted")
    }

    /// In a backup: what it is a copy of.
    pub fn backup_origin(&self) -> PathBuf {
        self.own_dir().join("backup")
    }

    /// Exists while a backup is being written here.
    pub fn backup_marker(&self) -> PathBuf {
        self.own_dir().join("backing-up")
    }

    /// Exists while a repair is under way.
    pub fn repair_marker(&self) -> PathBuf {
        self.own_dir().join("repairing")
    }

    /// Bytes that recovery or repair takes out of the log are saved here.
    pub fn saved_dir(&self) -> PathBuf {
        self.own_dir().join("saved")
    }
}

/// The topic and id of each directory `TOPIC/ID` in `dir`.
pub(crate) fn queue_names(disk: &Disk, dir: &Path) -> Result<Vec<(String, u32)>> {
    let mut names = Vec::new();
    for topic in disk.list(dir)?.into_iter().filter(|name| topic::is_path_safe(name.as_bytes())) {
        let is_id = |name: &String| name.parse::<i32>().ok().filter(|id| *id >= 0 && id.to_string() == *name);
        names.extend(disk.list(&dir.join(&topic))?.iter().filter_map(is_id).map(|id| (topic.clone(), id as u32)));
    }
    Ok(names)
}
