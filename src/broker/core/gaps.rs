//! The waiting messages that a full replica has dropped, and that only its master still has.
//!
//! A replica appends in its master's order, so it may be full before the copies arrive that would free its oldest file.
//! It then drops that file all the same, and must not be elected until those copies, or the deliveries, have arrived.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::error::{BrokerError, Result};
use super::reserve::WaitingKind;
use crate::cli_support::replace_file;

/// The file lists the kinds of message that are missing. It outlives a restart, and an operator can remove it.
const FILE_NAME: &str = "mqstore.incomplete";

pub struct Gaps {
    path: PathBuf,
}

impl Gaps {
    pub fn new(dir: &Path) -> Self {
        Self {
            path: dir.join(FILE_NAME),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn kinds(&self) -> Result<Vec<WaitingKind>> {
        let text = match std::fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.map_err(|error| self.error("read", &error))?,
        };
        let is_listed = |kind: &WaitingKind| text.split_whitespace().any(|label| label == kind.label());
        Ok(WaitingKind::ALL.into_iter().filter(is_listed).collect())
    }

    pub fn set(&self, kinds: &[WaitingKind]) -> Result<()> {
        Ok(replace_file(&self.path, lines_of(kinds).as_bytes())?)
    }

    /// Durably keeps only `kinds` of those that are listed. If a full disk refuses that, the longer list stays and
    /// the call succeeds, since the caller may be about to make room.
    pub fn shrink_to(&self, kinds: &[WaitingKind]) -> Result<()> {
        if kinds.is_empty() {
            return self.remove().map_err(|error| self.error("remove", &error));
        }
        match self.overwrite(kinds) {
            // Only a filesystem that copies on write needs room to overwrite a file.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                log::warn!("{}", self.error("write", &error));
            }
            result => result.map_err(|error| self.error("write", &error))?,
        }
        Ok(())
    }

    fn overwrite(&self, kinds: &[WaitingKind]) -> std::io::Result<()> {
        let mut file = File::options().write(true).open(&self.path)?;
        let mut lines = lines_of(kinds).into_bytes();
        let old_len = file.metadata()?.len() as usize;
        lines.resize(old_len.max(lines.len()), b'\n');
        file.write_all(&lines)?;
        file.sync_data()
    }

    fn remove(&self) -> std::io::Result<()> {
        std::fs::remove_file(&self.path)?;
        let dir = self.path.parent().expect("the file is in the store's directory");
        File::open(dir)?.sync_all()
    }

    fn error(&self, action: &str, cause: &std::io::Error) -> BrokerError {
        BrokerError::failed(format!("cannot {action} {}: {cause}", self.path.display()))
    }
}

fn lines_of(kinds: &[WaitingKind]) -> String {
    kinds.iter().flat_map(|kind| [kind.label(), "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shorter_list_leaves_nothing_of_the_longer_one() {
        let dir = tempfile::tempdir().unwrap();
        let gaps = Gaps::new(dir.path());
        for kept in WaitingKind::ALL {
            gaps.set(&WaitingKind::ALL).unwrap();
            gaps.shrink_to(&[kept]).unwrap();
            assert_eq!(gaps.kinds().unwrap(), [kept]);
        }
        gaps.shrink_to(&[]).unwrap();
        assert!(!gaps.path().exists());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_full_disk_does_not_fail_a_shrinking_and_another_error_does() {
        let dir = tempfile::tempdir().unwrap();
        let gaps = Gaps::new(dir.path());
        let kept = &WaitingKind::ALL[..1];
        assert!(gaps.shrink_to(kept).is_err());
        std::os::unix::fs::symlink("/dev/full", gaps.path()).unwrap();
        gaps.shrink_to(kept).unwrap();
    }
}
