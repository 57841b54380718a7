//! Where each file lives in a store's directory.

use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) struct Layout {
    pub root: PathBuf,
    pub log_dir: PathBuf,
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
        Ok(Self { log_dir: config.log_dir.as_deref().map_or_else(|| Ok(root.join("commitlog")), absolute)?, root })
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

    /// Exists while a repair is under way.
    pub fn repair_marker(&self) -> PathBuf {
        self.own_dir().join("repairing")
    }

    /// Bytes that recovery or repair takes out of the log are saved here.
    pub fn saved_dir(&self) -> PathBuf {
        self.own_dir().join("saved")
    }
}
