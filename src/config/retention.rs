//! The settings that say what is deleted, and when puts are refused.

use std::time::Duration;

use super::{Config, setters};

/// Where the retention period of a [`Config`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetentionSource {
    /// None was set, so one that the store remembers takes precedence.
    Default,
    /// It was set, and the store may remember it.
    Named,
}

impl Config {
    /// How long messages are kept (`fileReservedTime`): 72 hours by default, and for ever with `None`.
    /// A log file is deleted once its newest record is this old.
    ///
    /// The store remembers a period beyond the default, and keeps to it in later opens that name none. Only an open
    /// that [cleans in the background](Config::clean_in_background) shortens what is remembered.
    pub fn retention(mut self, retention: impl Into<Option<Duration>>) -> Self {
        self.retention = retention.into();
        self.retention_source = RetentionSource::Named;
        self
    }

    setters! {
        /// Whether retention and compaction run in the background (`retentionEnable`). On by default.
        /// [`Store::clean`](crate::Store::clean) works either way.
        clean_in_background: bool;
        /// Keeps the log from this log offset on, until [`Store::keep_from`](crate::Store::keep_from) says otherwise.
        keep_from: u64;
        /// Deletes the oldest log files, whatever their age, while the log has more bytes than this
        /// (`retentionBytes`).
        retention_size: u64;
        /// The local hours of the day in which files are deleted for their age (`deleteWhen`). By default they are
        /// deleted at any hour.
        delete_hours: &[u8];
        /// When more than this percentage of the disk is used, expired files are deleted without waiting for
        /// [`Config::delete_hours`] (`diskMaxUsedSpaceRatio`). 75 by default.
        delete_expired_percent: u8;
        /// Starts a new log file once the current one's first record is this old (`commitLogRollInterval`).
        /// By default that is the retention period.
        roll_interval: Duration;
        /// How often retention looks for work (`cleanResourceInterval`): every 10 seconds by default,
        /// and more often where a retention period is shorter than 40 seconds.
        clean_interval: Duration;
        /// The pause between two deletions of log files (`deleteCommitLogFilesInterval`), 100 ms by default.
        delete_interval: Duration;
        /// Refuses puts rather than fill the log's disk beyond this percentage (`diskSpaceWarningLevelRatio`).
        /// No limit by default.
        disk_limit_percent: u8;
        /// Refuses puts rather than leave fewer bytes free on the log's disk (`diskMinFreeBytes`). No limit by default.
        disk_min_free: u64;
        /// Refuses puts rather than let the log's files take more bytes (`maxCommitLogBytes`). The limit must
        /// allow at least two files.
        max_log_size: u64;
        /// Deletes the oldest log files, expired or not, to stay within the disk and its limits
        /// (`cleanFileForciblyEnable`). Off by default.
        clean_forcibly: bool;
        /// With [`Config::clean_forcibly`], the oldest log files are also deleted when more than this percentage of
        /// the disk is used (`diskSpaceCleanForciblyRatio`).
        clean_forcibly_percent: u8;
        /// How long a tombstone stays after the compaction that applied it (`compactionTombstoneGrace`),
        /// 24 hours by default.
        tombstone_grace: Duration;
        /// The bytes that compaction may take for its table of keys (`maxOffsetMapSize`), 16 MiB by
        /// default. If the keys do not all fit, compaction makes more passes.
        compaction_memory: u64;
    }
}
