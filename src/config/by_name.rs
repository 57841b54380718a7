//! Settings under the names that RocketMQ's `broker.conf` gives them.

use std::net::SocketAddr;
use std::time::Duration;

use super::Config;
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
    ("storePathCommitLog", log_dir),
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

fn log_dir(config: &mut Config, text: &str) -> Outcome {
    if text.is_empty() || text.contains(',') {
        return Err(format!("{text:?} is not one directory; a log on several disks is not supported"));
    }
    config.log_dir = Some(text.into());
    Ok(None)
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

fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| format!("{text:?} is not true or false"))
}

fn is_sync_flush(text: &str) -> Result<bool, String> {
    match text.to_ascii_uppercase().as_str() {
        "SYNC_FLUSH" => Ok(true),
        "ASYNC_FLUSH" => Ok(false),
        _ => Err(format!("{text:?} is not SYNC_FLUSH or ASYNC_FLUSH")),
    }
}

fn count(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number from 0 to {}", u32::MAX))
}

fn address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an address and port, such as 192.0.2.1:10911"))
}

/// A whole number times the factor of the unit that follows it.
fn scaled(text: &str, factor_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    digits.parse::<u64>().ok()?.checked_mul(factor_of(&unit.trim().to_ascii_lowercase())?)
}

fn size(text: &str) -> Result<u64, String> {
    let factor_of = |unit: &str| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    scaled(text, factor_of).ok_or_else(|| format!("{text:?} is not a size, such as 65536 or 64MiB"))
}

fn period(text: &str) -> Result<Duration, String> {
    let factor_of = |unit: &str| match unit {
        "" | "ms" => Some(1),
        "s" => Some(1000),
        "m" => Some(60_000),
        "h" => Some(3_600_000),
        "d" => Some(86_400_000),
        _ => None,
    };
    scaled(text, factor_of)
        .map(Duration::from_millis)
        .ok_or_else(|| format!("{text:?} is not a period, such as 500 (ms) or 2s"))
}

fn periods(text: &str) -> Result<Vec<Duration>, String> {
    text.split_whitespace().map(period).collect()
}
