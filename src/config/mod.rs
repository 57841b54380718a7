//! Settings.

mod by_name;
mod replication;
mod resources;
mod retention;
mod values;

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use replication::{Acks, Replication};
pub(crate) use values::period;

use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::draft::{Draft, Rules};
use crate::format::queue_entry::ENTRY_LEN;
use crate::hook::DispatchHook;
use crate::message::Message;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

pub(crate) const DEFAULT_LOG_FILE_LEN: u64 = GIB;
pub(crate) const DEFAULT_QUEUE_FILE_LEN: u64 = 6_000_000;
pub(crate) const LOG_FILE_LENS: std::ops::RangeInclusive<u64> = KIB..=4 * GIB;
/// The unit of the `least_pages` settings.
pub(crate) const PAGE_LEN: u64 = 4 * KIB;

const DEFAULT_DELAY_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// When a put is acknowledged. What survives a crash is always a prefix of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FlushMode {
    /// Once the record is on disk. Neither `kill -9` nor a power cut loses it.
    Sync,
    /// Once the record is in the page cache. `kill -9` loses nothing; a power cut, the unflushed tail.
    #[default]
    Async,
    /// Once the record is in the transient pool. `kill -9` loses the uncommitted tail; a power
    /// cut, the unflushed tail.
    Pool,
}

/// How to open a store. The defaults suit most uses, and an existing store brings its own file sizes.
///
/// **By default messages are deleted after 72 hours**: see [`Config::retention`]. A value that is out of range fails the
/// open. The names in parentheses are those of `broker.conf`, which [`Config::set`] takes and errors give.
///
/// ```
/// use mqstore::{Config, FlushMode};
///
/// let config = Config::default().flush_mode(FlushMode::Sync).log_file_size(64 << 20);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) sync_flush: bool,
    pub(crate) transient_pool: bool,
    pub(crate) write_without_mmap: bool,
    pub(crate) create_if_missing: bool,
    pub(crate) log_dirs: Vec<PathBuf>,
    pub(crate) read_only_log_dirs: Vec<PathBuf>,
    pub(crate) log_file_size: Option<u64>,
    pub(crate) queue_file_size: Option<u64>,
    pub(crate) index_slots: Option<u32>,
    pub(crate) index_entries: Option<u32>,
    pub(crate) index_enabled: Option<bool>,
    pub(crate) index_tags: bool,
    pub(crate) max_message_size: u64,
    pub(crate) record_crc: bool,
    pub(crate) store_host: SocketAddr,
    pub(crate) delay_levels: Vec<Duration>,
    pub(crate) warm_whole_file: bool,
    pub(crate) mlock: bool,
    pub(crate) sync_flush_timeout: Duration,
    pub(crate) flush_timed: bool,
    pub(crate) flush_interval: Duration,
    pub(crate) flush_least_pages: u32,
    pub(crate) flush_thorough_interval: Duration,
    pub(crate) pool_size: u64,
    pub(crate) commit_interval: Duration,
    pub(crate) commit_least_pages: u32,
    pub(crate) commit_thorough_interval: Duration,
    pub(crate) checkpoint_interval: Duration,
    pub(crate) index_checkpoint_interval: Duration,
    pub(crate) max_backlog_size: Option<u64>,
    pub(crate) clean_in_background: bool,
    pub(crate) retention: Option<Duration>,
    pub(crate) keep_from: Option<u64>,
    pub(crate) retention_size: Option<u64>,
    pub(crate) delete_hours: Vec<u8>,
    pub(crate) roll_interval: Option<Duration>,
    pub(crate) clean_interval: Duration,
    pub(crate) delete_interval: Duration,
    pub(crate) delete_expired_percent: u8,
    pub(crate) disk_limit_percent: Option<u8>,
    pub(crate) disk_min_free: Option<u64>,
    pub(crate) max_log_size: Option<u64>,
    pub(crate) clean_forcibly: bool,
    pub(crate) clean_forcibly_percent: Option<u8>,
    pub(crate) tombstone_grace: Duration,
    pub(crate) compaction_memory: u64,
    pub(crate) offset_flush_interval: Duration,
    pub(crate) max_mapped_size: Option<u64>,
    pub(crate) max_mapped_files: Option<u32>,
    pub(crate) max_open_queue_files: Option<u32>,
    pub(crate) metrics: bool,
    pub(crate) slow_threshold: Duration,
    /// The open is a backup's, of the copy that it is writing.
    pub(crate) is_for_backup: bool,
    pub(crate) replication: Option<Replication>,
    pub(crate) hooks: Hooks,
    pub(crate) disk: Disk,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            sync_flush: false,
            transient_pool: false,
            write_without_mmap: false,
            create_if_missing: true,
            log_dirs: Vec::new(),
            read_only_log_dirs: Vec::new(),
            log_file_size: None,
            queue_file_size: None,
            index_slots: None,
            index_entries: None,
            index_enabled: None,
            index_tags: true,
            max_message_size: 4 * MIB,
            record_crc: true,
            store_host: (Ipv4Addr::LOCALHOST, 10911).into(),
            delay_levels: DEFAULT_DELAY_SECONDS.map(Duration::from_secs).to_vec(),
            warm_whole_file: false,
            mlock: false,
            sync_flush_timeout: Duration::from_secs(5),
            flush_timed: true,
            flush_interval: Duration::from_millis(500),
            flush_least_pages: 4,
            flush_thorough_interval: Duration::from_secs(10),
            pool_size: 64 * MIB,
            commit_interval: Duration::from_millis(200),
            commit_least_pages: 4,
            commit_thorough_interval: Duration::from_millis(200),
            checkpoint_interval: Duration::from_secs(1),
            index_checkpoint_interval: Duration::from_secs(30),
            max_backlog_size: None,
            clean_in_background: true,
            retention: Some(Duration::from_secs(72 * 3600)),
            keep_from: None,
            retention_size: None,
            delete_hours: Vec::new(),
            roll_interval: None,
            clean_interval: Duration::from_secs(10),
            delete_interval: Duration::from_millis(100),
            delete_expired_percent: 75,
            disk_limit_percent: None,
            disk_min_free: None,
            max_log_size: None,
            clean_forcibly: false,
            clean_forcibly_percent: None,
            tombstone_grace: Duration::from_secs(24 * 3600),
            compaction_memory: 16 * MIB,
            offset_flush_interval: Duration::from_millis(500),
            max_mapped_size: None,
            max_mapped_files: None,
            max_open_queue_files: None,
            metrics: true,
            slow_threshold: Duration::from_millis(500),
            is_for_backup: false,
            replication: None,
            hooks: Hooks::default(),
            disk: Disk::default(),
        }
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])+ $name:ident: $type:ty;)+) => {$(
        $(#[$doc])+
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = $name.into();
            self
        }
    )+};
}

use setters;

impl Config {
    /// Chooses when a put is acknowledged (`flushDiskType`, `transientStorePoolEnable`).
    pub fn flush_mode(mut self, mode: FlushMode) -> Self {
        (self.sync_flush, self.transient_pool) = (mode == FlushMode::Sync, mode == FlushMode::Pool);
        self
    }

    /// Keeps the log in these directories, which take turns, and not in the store's own (`storePathCommitLog`).
    pub fn log_dirs(mut self, dirs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.log_dirs = dirs.into_iter().map(Into::into).collect();
        self
    }

    /// Directories whose log files are read and expire, but which get no new ones (`readOnlyCommitLogStorePaths`).
    pub fn read_only_log_dirs(mut self, dirs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.read_only_log_dirs = dirs.into_iter().map(Into::into).collect();
        self
    }

    /// Adds a hook that sees every record, in log order.
    pub fn hook(mut self, hook: impl DispatchHook) -> Self {
        self.hooks.0.push(Arc::new(hook));
        self
    }

    setters! {
        /// Whether to create a store where there is none. On by default.
        create_if_missing: bool;
        /// Opens the store as a master or a replica to be. It refuses puts until [`Store::lead`](crate::Store::lead).
        replication: Replication;
        /// Bytes in each log file (`mappedFileSizeCommitLog`): 1 KiB to 4 GiB, 1 GiB by default.
        /// Java cannot open files of 2 GiB or more.
        log_file_size: u64;
        /// Bytes in each queue file, rounded up to whole entries (`mappedFileSizeConsumeQueue`), 6,000,000 by default.
        queue_file_size: u64;
        /// Hash slots in each index file (`maxHashSlotNum`), 5 million by default.
        index_slots: u32;
        /// Entries in each index file (`maxIndexNum`), 20 million by default.
        index_entries: u32;
        /// Whether to keep the key index (`messageIndexEnable`). A store remembers this. Turned
        /// on again, the index catches up during the open.
        index_enabled: bool;
        /// Whether tags are indexed beside keys, as RocketMQ 5.5 does (`messageIndexTags`). On by default.
        index_tags: bool;
        /// The most bytes in a message's body (`maxMessageSize`), 4 MiB by default.
        max_message_size: u64;
        /// Whether records carry a checksum of all their bytes (`enabledAppendPropCRC`). On by default.
        record_crc: bool;
        /// The broker address in records and message ids (`storeHost`), `127.0.0.1:10911` by default.
        store_host: SocketAddr;
        /// The delay of each level in `SCHEDULE_TOPIC_XXXX` (`messageDelayLevel`), by default RocketMQ's 18, from a second to two hours.
        delay_levels: &[Duration];
        /// Warms each log file whole, not just a window ahead of the writer (`warmMapedFileEnable`), off by default.
        warm_whole_file: bool;
        /// Pins the log file being written in memory until it is full (`mlockCommitLog`). If the
        /// system refuses, that is a warning.
        mlock: bool;
        /// Makes async mode write with `pwrite` (`writeWithoutMmap`), as it does anyway on
        /// copy-on-write filesystems.
        write_without_mmap: bool;
        /// How long a put waits for its sync before it returns as accepted (`syncFlushTimeout`), 5 seconds by default.
        sync_flush_timeout: Duration;
        /// How often async and pool modes consider a flush (`flushIntervalCommitLog`), every 500 ms by default.
        flush_interval: Duration;
        /// The fewest unflushed 4 KiB pages worth a flush (`flushCommitLogLeastPages`), 4 by default.
        flush_least_pages: u32;
        /// How often even less is flushed (`flushCommitLogThoroughInterval`), every 10 seconds by default.
        flush_thorough_interval: Duration;
        /// Bytes in the transient pool, which sync and pool modes stage records in
        /// (`transientStorePoolBytes`). 64 MiB by default; puts wait while it is full.
        pool_size: u64;
        /// How often pool mode considers a commit to the page cache (`commitIntervalCommitLog`), every 200 ms by default.
        commit_interval: Duration;
        /// The fewest uncommitted 4 KiB pages worth a commit (`commitCommitLogLeastPages`), 4 by default.
        commit_least_pages: u32;
        /// How often even less is committed (`commitCommitLogThoroughInterval`), every 200 ms by default.
        commit_thorough_interval: Duration;
        /// How often queues are written and a checkpoint is taken (`flushIntervalConsumeQueue`), every second by default.
        checkpoint_interval: Duration;
        /// How often a checkpoint includes the index (`flushIntervalIndex`), every 30 seconds by default.
        index_checkpoint_interval: Duration;
        /// Whether puts, gets and syncs are counted and timed (`metricsEnable`). On by default.
        metrics: bool;
        /// A put, commit or sync that takes this long is logged (`slowOperationThreshold`), 500 ms by default.
        slow_threshold: Duration;
        /// How often committed consumer offsets are written (`flushConsumerOffsetInterval`), 500 ms by default.
        offset_flush_interval: Duration;
        /// The most bytes of queue and index entries that may wait in memory for the disk
        /// (`maxDispatchBacklogBytes`). Puts wait while there are more, so this bounds how far a
        /// burst can run ahead of the disk. By default those of 448 MiB of log, within 8 to 48 MiB.
        max_backlog_size: u64;
    }

    /// Checks a message as a put under these settings would, short of the size of the store's files.
    ///
    /// # Errors
    /// [`Error::InvalidMessage`] or [`Error::TooLarge`].
    pub fn check_message(&self, message: &Message<'_>) -> Result<()> {
        Draft::checked(message, &self.rules()).map(drop)
    }

    /// Stands `seam` between the store and the system.
    #[cfg(feature = "test-seam")]
    #[doc(hidden)]
    pub fn seam(mut self, seam: Arc<dyn crate::disk::Seam>) -> Self {
        self.disk = Disk::through(seam);
        self
    }

    /// Sync mode stages its records in the pool anyway, so it wins when both are asked for.
    pub(crate) fn mode(&self) -> FlushMode {
        match (self.sync_flush, self.transient_pool) {
            (true, _) => FlushMode::Sync,
            (false, true) => FlushMode::Pool,
            (false, false) => FlushMode::Async,
        }
    }

    pub(crate) fn queue_file_len(&self) -> Option<u64> {
        self.queue_file_size.map(|size| size.next_multiple_of(ENTRY_LEN as u64))
    }

    pub(crate) fn rules(&self) -> Rules {
        Rules { max_body_len: self.max_message_size as usize, record_crc: self.record_crc, store_host: self.store_host }
    }

    pub(crate) fn delay_levels_ms(&self) -> Vec<i64> {
        self.delay_levels.iter().map(|delay| delay.as_millis().try_into().unwrap_or(i64::MAX)).collect()
    }

    pub(crate) fn check(&self) -> Result<()> {
        const JAVA_MAX: u64 = i32::MAX as u64;
        const A_WEEK_MS: u64 = 7 * 24 * 3600 * 1000;
        let ms = |period: Duration| Some(period.as_millis().try_into().unwrap_or(u64::MAX));
        let of_replication = |period: fn(&Replication) -> Duration| ms(period(self.replication.as_ref()?));
        let ranges = [
            ("mappedFileSizeCommitLog", self.log_file_size, LOG_FILE_LENS, " bytes"),
            ("mappedFileSizeConsumeQueue", self.queue_file_size, 20..=2_000_000_000, " bytes"),
            ("maxHashSlotNum", self.index_slots.map(u64::from), 1..=JAVA_MAX / 4, ""),
            ("maxIndexNum", self.index_entries.map(u64::from), 2..=JAVA_MAX / 20, ""),
            ("maxMessageSize", Some(self.max_message_size), 1..=GIB, " bytes"),
            ("transientStorePoolBytes", Some(self.pool_size), 8 * KIB..=64 * GIB, " bytes"),
            ("maxDispatchBacklogBytes", self.max_backlog_size, KIB..=64 * GIB, " bytes"),
            ("syncFlushTimeout", ms(self.sync_flush_timeout), 1..=A_WEEK_MS, " ms"),
            ("flushIntervalCommitLog", ms(self.flush_interval), 1..=A_WEEK_MS, " ms"),
            ("flushCommitLogThoroughInterval", ms(self.flush_thorough_interval), 0..=A_WEEK_MS, " ms"),
            ("commitIntervalCommitLog", ms(self.commit_interval), 1..=A_WEEK_MS, " ms"),
            ("commitCommitLogThoroughInterval", ms(self.commit_thorough_interval), 0..=A_WEEK_MS, " ms"),
            ("flushIntervalConsumeQueue", ms(self.checkpoint_interval), 1..=A_WEEK_MS, " ms"),
            ("flushIntervalIndex", ms(self.index_checkpoint_interval), 1..=A_WEEK_MS, " ms"),
            ("flushConsumerOffsetInterval", ms(self.offset_flush_interval), 1..=A_WEEK_MS, " ms"),
            ("cleanResourceInterval", ms(self.clean_interval), 1..=A_WEEK_MS, " ms"),
            ("deleteCommitLogFilesInterval", ms(self.delete_interval), 0..=60_000, " ms"),
            ("deleteWhen", self.delete_hours.iter().max().copied().map(u64::from), 0..=23, ""),
            ("diskMaxUsedSpaceRatio", Some(self.delete_expired_percent.into()), 1..=100, " percent"),
            ("diskSpaceWarningLevelRatio", self.disk_limit_percent.map(u64::from), 1..=100, " percent"),
            ("diskSpaceCleanForciblyRatio", self.clean_forcibly_percent.map(u64::from), 1..=100, " percent"),
            ("maxOffsetMapSize", Some(self.compaction_memory), KIB..=64 * GIB, " bytes"),
            ("maxMappedBytes", self.max_mapped_size, 4 * KIB..=1 << 50, " bytes"),
            ("maxMappedFiles", self.max_mapped_files.map(u64::from), 2..=1 << 20, ""),
            ("maxOpenQueueFiles", self.max_open_queue_files.map(u64::from), 1..=1 << 20, ""),
            ("slaveTimeout", of_replication(|options| options.ack_timeout), 1..=A_WEEK_MS, " ms"),
            ("haMaxTimeSlaveNotCatchup", of_replication(|options| options.max_lag), 100..=A_WEEK_MS, " ms"),
            ("haSendHeartbeatInterval", of_replication(|options| options.heartbeat_interval), 1..=A_WEEK_MS, " ms"),
            ("haHousekeepingInterval", of_replication(|options| options.silence_timeout), 1..=A_WEEK_MS, " ms"),
            ("messageDelayLevel", Some(self.delay_levels.len() as u64), 1..=1024, " levels"),
        ];
        for (key, value, range, unit) in ranges {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                let (least, most) = range.into_inner();
                return Err(Error::invalid_setting(key, format!("{value} is outside {least} to {most}{unit}")));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Hooks(pub Vec<Arc<dyn DispatchHook>>);

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} hooks", self.0.len())
    }
}
