//! Where each file lives in a store's directory.

use std::path::{Path, PathBuf};

#[derive(Clone)]
pub(crate) struct Layout {
    pub root: PathBuf,
    pub log_dir: PathBuf,
}

impl Layout {
    /// The paths are made absolute, so that a later change of working directory does no harm.
    pub fn new(root: &Path, log_dir: Option<&Path>) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let root = absolute(root);
        Self { log_dir: log_dir.map_or_else(|| root.join("commitlog"), absolute), root }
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

    /// Log files are prepared here, and keep a second name here until they are full and flushed.
    pub fn staging_dir(&self) -> PathBuf {
        self.own_dir().join("staging")
    }

    /// Bytes that recovery or repair takes out of the log are saved here.
    pub fn saved_dir(&self) -> PathBuf {
        self.own_dir().join("saved")
    }
}
