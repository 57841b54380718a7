//! The stored users and rules. Their file is in a directory that only the store's owner can enter, and is not replicated.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::account::Secret;
use super::rules::Rule;
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::core::json_file;
use crate::cli_support::create_dir;

pub const PRIVATE_DIR: &str = "mqstore.private";
const FILE: &str = "acl.json";
const MAX_FILE_LEN: usize = 4 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    pub secret: Secret,
    /// The other secret that is taken during a rotation.
    #[serde(default)]
    pub second_secret: Option<Secret>,
    #[serde(default)]
    pub is_admin: bool,
    #[serde(default)]
    pub is_disabled: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AclFile {
    pub users: BTreeMap<String, User>,
    /// By the name of a user, or of an access key.
    pub rules: BTreeMap<String, Vec<Rule>>,
}

impl AclFile {
    pub fn load(dir: &Path) -> Result<Self> {
        json_file::load_with_secrets(&dir.join(PRIVATE_DIR).join(FILE))
    }

    /// Fails if the file is gone, which would otherwise lift every denial.
    pub fn require_present(dir: &Path) -> Result<()> {
        let path = dir.join(PRIVATE_DIR).join(FILE);
        match fs::metadata(&path) {
            Ok(_) => Ok(()),
            Err(error) => Err(BrokerError::failed(format!("cannot read {}: {error}", path.display()))),
        }
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        let path = private_dir(dir)?.join(FILE);
        json_file::save(&path, self, MAX_FILE_LEN)?;
        set_mode(&path, 0o600)
    }
}

/// Whether the store in `dir` has a stored user.
pub fn has_users(dir: &Path) -> Result<bool> {
    Ok(!AclFile::load(dir)?.users.is_empty())
}

/// Creates the store's private directory if need be, and closes it to all but its owner.
pub fn private_dir(dir: &Path) -> Result<PathBuf> {
    let path = dir.join(PRIVATE_DIR);
    create_dir(&path)?;
    set_mode(&path, 0o700)?;
    Ok(path)
}

/// Sets a file's mode. A symbolic link is refused, since it could make root change a file outside the store.
fn set_mode(path: &Path, mode: u32) -> Result<()> {
    let opened = File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(path);
    let changed = opened.and_then(|file| file.set_permissions(Permissions::from_mode(mode)));
    changed.map_err(|error| BrokerError::failed(format!("cannot make {} private: {error}", path.display())))
}
