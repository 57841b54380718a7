//! Settings under the names that RocketMQ's `broker.conf` gives them.

use super::Config;
use super::values::{address, boolean, count, dirs, hours, is_sync_flush, percent, period, periods, retention, size};
use crate::error::{Error, Result};

/// Advice for the user, or why the value is refused.
type Outcome = std::result::Result<Option<&'static str>, String>;
type Setter = fn(&mut Config, &str) -> Outcome;

macro_rules! plain {
    ($field:ident, $parse:expr) => {
        |config, text| {
            config.$field = $parse(text)?.into();
            Ok(None)
        }
    };
}

const SETTINGS: &[(&str, Setter)] = &[
    ("storePathCommitLog", plain!(log_dirs, dirs)),
    ("readOnlyCommitLogStorePaths", plain!(read_only_log_dirs, dirs)),
    ("mappedFileSizeCommitLog", plain!(log_file_size, size)),
    ("mappedFileSizeConsumeQueue", plain!(queue_file_size, size)),
    ("maxHashSlotNum", plain!(index_slots, count)),
    ("maxIndexNum", plain!(index_entries, count)),
    ("messageIndexEnable", plain!(index_enabled, boolean)),
    ("messageIndexTags", plain!(index_tags, boolean)),
    ("maxMessageSize", plain!(max_message_size, size)),
    ("enabledAppendPropCRC", plain!(record_crc, boolean)),
    ("storeHost", plain!(store_host, address)),
    ("messageDelayLevel", plain!(delay_levels, periods)),
    ("warmMapedFileEnable", plain!(warm_whole_file, boolean)),
    ("mlockCommitLog", plain!(mlock, boolean)),
    ("writeWithoutMmap", plain!(write_without_mmap, boolean)),
    ("flushDiskType", plain!(sync_flush, is_sync_flush)),
    ("syncFlushTimeout", plain!(sync_flush_timeout, period)),
    ("flushCommitLogTimed", flush_timed),
    ("flushIntervalCommitLog", plain!(flush_interval, period)),
    ("flushCommitLogLeastPages", plain!(flush_least_pages, count)),
    ("flushCommitLogThoroughInterval", plain!(flush_thorough_interval, period)),
    ("transientStorePoolEnable", plain!(transient_pool, boolean)),
    ("transientStorePoolBytes", plain!(pool_size, size)),
    ("commitIntervalCommitLog", plain!(commit_interval, period)),
    ("commitCommitLogLeastPages", plain!(commit_least_pages, count)),
    ("commitCommitLogThoroughInterval", plain!(commit_thorough_interval, period)),
    ("flushIntervalConsumeQueue", plain!(checkpoint_interval, period)),
    ("flushIntervalIndex", plain!(index_checkpoint_interval, period)),
    ("maxDispatchBacklogBytes", plain!(max_backlog_size, size)),
    ("metricsEnable", plain!(metrics, boolean)),
    ("slowOperationThreshold", plain!(slow_threshold, period)),
    ("maxMappedBytes", plain!(max_mapped_size, size)),
    ("maxMappedFiles", plain!(max_mapped_files, count)),
    ("maxOpenQueueFiles", plain!(max_open_queue_files, count)),
    ("flushConsumerOffsetInterval", plain!(offset_flush_interval, period)),
    ("retentionEnable", plain!(clean_in_background, boolean)),
    ("fileReservedTime", plain!(retention, retention)),
    ("retentionBytes", plain!(retention_size, size)),
    ("deleteWhen", plain!(delete_hours, hours)),
    ("diskMaxUsedSpaceRatio", plain!(delete_expired_percent, percent)),
    ("commitLogRollInterval", plain!(roll_interval, period)),
    ("cleanResourceInterval", plain!(clean_interval, period)),
    ("deleteCommitLogFilesInterval", plain!(delete_interval, period)),
    ("diskSpaceWarningLevelRatio", plain!(disk_limit_percent, percent)),
    ("diskMinFreeBytes", plain!(disk_min_free, size)),
    ("maxCommitLogBytes", plain!(max_log_size, size)),
    ("cleanFileForciblyEnable", plain!(clean_forcibly, boolean)),
    ("diskSpaceCleanForciblyRatio", plain!(clean_forcibly_percent, percent)),
    ("compactionTombstoneGrace", plain!(tombstone_grace, period)),
    ("maxOffsetMapSize", plain!(compaction_memory, size)),
];

/// Other spellings, from older releases and tuning guides.
const ALIASES: &[(&str, &str)] = &[
    ("mapedFileSizeCommitLog", "mappedFileSizeCommitLog"),
    ("mapedFileSizeConsumeQueue", "mappedFileSizeConsumeQueue"),
    ("warmMappedFileEnable", "warmMapedFileEnable"),
    ("useTransientStorePool", "transientStorePoolEnable"),
];

/// Keys that people tune, which have no effect here, and what takes their place.
const REPLACED: &[(&str, &str)] = &[
    (
        "transientStorePoolSize",
        "it counts whole log files; here the pool is sized by transientStorePoolBytes, 64 MiB by default",
    ),
    (
        "useDirectBuffer",
        "the off-heap pool is turned on by transientStorePoolEnable and sized by transientStorePoolBytes",
    ),
    (
        "sendMessageThreadPoolNums",
        "a put runs on its caller's thread; `mqstore bench --producers` sets the threads of a load test",
    ),
    ("messageIndexSafe", "the index always survives a crash"),
    ("checkCRCOnRecover", "recovery always checks checksums"),
    ("forceVerifyPropCRC", "the whole-record checksum is always checked; enabledAppendPropCRC writes it"),
];

impl Config {
    /// Sets a setting by its `broker.conf` name, in any letter case.
    ///
    /// Sizes are bytes and periods milliseconds, unless they carry a unit (`64MiB`, `2s`). A key
    /// that is known but has no effect, or is taken in another sense, returns advice for the user.
    ///
    /// ```
    /// let mut config = mqstore::Config::default();
    /// config.set("flushDiskType", "SYNC_FLUSH")?;
    /// # Ok::<(), mqstore::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::UnknownSetting`], or [`Error::InvalidSetting`] for a value that makes no sense.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        if let Some((key, instead)) = lookup(REPLACED, key) {
            return Ok(Some(format!("{key} has no effect: {instead}")));
        }
        let name = lookup(ALIASES, key).map_or(key, |(_, name)| name);
        let (name, setter) = lookup(SETTINGS, name).ok_or_else(|| Error::UnknownSetting { key: key.to_owned() })?;
        let mut changed = self.clone();
        let advice = setter(&mut changed, value.trim()).map_err(|reason| Error::invalid_setting(name, reason))?;
        changed.check()?;
        *self = changed;
        Ok(advice.map(str::to_owned))
    }

    /// The name of every setting that [`Config::set`] honours.
    pub fn setting_names() -> impl Iterator<Item = &'static str> {
        SETTINGS.iter().map(|(name, _)| *name)
    }
}

fn lookup<T: Copy>(table: &[(&'static str, T)], key: &str) -> Option<(&'static str, T)> {
    table.iter().copied().find(|(name, _)| name.eq_ignore_ascii_case(key))
}

fn flush_timed(config: &mut Config, text: &str) -> Outcome {
    if let Ok(timed) = boolean(text) {
        config.flush_timed = timed;
        return Ok(None);
    }
    config.flush_interval =
        period(text).map_err(|_| format!("{text:?} is not true or false; flushIntervalCommitLog sets the period"))?;
    config.flush_timed = true;
    Ok(Some("flushCommitLogTimed is true or false; its period was taken as flushIntervalCommitLog"))
}
