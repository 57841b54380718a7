//! For the mqstore command. Not a stable interface.

use std::path::Path;
use std::time::Duration;

pub use crate::config::parser::{Setter, Table, assign, boolean, integer, invalid_value, period_in, size};
use crate::config::{Config, RetentionSource};
use crate::disk::Disk;
use crate::error::Result;
pub use crate::rate_limit::{Permit, RateLimit};

/// Like [`Config::retention`], with a period that the store does not remember.
pub fn retention_for_one_cleaning(config: Config, period: Duration) -> Config {
    let mut config = config.retention(period);
    config.retention_source = RetentionSource::OneCleaning;
    config
}

/// Durably replaces the file at `path` with `bytes`, or creates it. A crash leaves either the old content or the new.
///
/// # Errors
/// The directory of `path` is missing, the disk is full, or a system call fails.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    Disk::default().replace(path, bytes)
}
