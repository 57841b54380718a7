//! Deciding which log files, and which of a topic's messages, have expired. Nothing here changes the store.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Cleaning;
use super::claims::{Claim, Claims};
use super::file_ages::{FileAges, time_before};
use crate::commit_log::{CommitLog, Limits, percent_used};
use crate::compacted::CompactedQueue;
use crate::compaction::Compactor;
use crate::config::Config;
use crate::disk::local_time_digits;
use crate::error::Result;
use crate::holds::LogHolds;
use crate::metadata::Metadata;
use crate::queue_view::QueueView;

/// The background thread cleans no more often than this, however short a retention is.
const MIN_CLEAN_PERIOD: Duration = Duration::from_millis(50);
/// The period with forced cleaning on. While only a forced deletion can make room, nothing else wakes the thread.
const FORCED_CLEAN_PERIOD: Duration = Duration::from_millis(250);

/// Who has started a cleaning.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    /// The `clean` thread, which deletes expired files only in the hours of `deleteWhen`, or when the disk is filling.
    Background,
    /// A call of `Store::clean`, which deletes them at any hour.
    Manual,
    /// Like `Manual`, with a retention period for this cleaning alone.
    #[cfg(feature = "broker")]
    OlderThan(Duration),
}

/// What should become of the log, before any hold is considered.
pub(super) struct LogPlan {
    /// The base of the file being written, if that file is old enough to be closed.
    pub roll: Option<u64>,
    /// The log may start at this offset, once any roll is done.
    pub log_start: u64,
}

/// A topic that has messages which have outlived its own retention.
pub(super) struct TopicFloor {
    pub topic: String,
    /// Those messages lie below this log offset.
    pub floor: u64,
}

/// How far the log's start can move.
pub(super) struct AllowedStart {
    pub log_start: u64,
    /// Why the log cannot start as late as was wanted.
    pub held_back: Option<String>,
}

pub(crate) struct RetentionPolicy {
    config: Arc<Config>,
    log: Arc<CommitLog>,
    metadata: Arc<Metadata>,
    queue_view: Arc<QueueView>,
    holds: Arc<LogHolds>,
    claims: Claims,
    compactor: Arc<Compactor>,
}

impl RetentionPolicy {
    pub fn new(
        config: Arc<Config>,
        log: Arc<CommitLog>,
        metadata: Arc<Metadata>,
        queue_view: Arc<QueueView>,
        holds: Arc<LogHolds>,
        compactor: Arc<Compactor>,
    ) -> Self {
        Self {
            claims: Claims::new(holds.clone(), metadata.clone(), queue_view.clone()),
            config,
            log,
            metadata,
            queue_view,
            holds,
            compactor,
        }
    }

    pub(super) fn compactor(&self) -> &Arc<Compactor> {
        &self.compactor
    }

    pub fn claims(&self) -> &Claims {
        &self.claims
    }

    /// What a manual cleaning would do now, short of what the hooks hold.
    pub fn preview(&self, trigger: Trigger) -> Result<Cleaning> {
        let plan = self.plan_log(&mut FileAges::default(), trigger, 0)?;
        let claims = self.claims.of_named_holds()?;
        let mut allowed = self.respect_embedder_hold(plan.log_start);
        self.respect_claims(&mut allowed, &claims);
        let AllowedStart { log_start, held_back } = allowed;
        let log_files = self.log_files_below(log_start)?;
        let trimmed_topics = self
            .topic_floors(Claims::of_named_holds)?
            .into_iter()
            .map(|trimmed| trimmed.topic)
            .collect();
        Ok(Cleaning {
            log_bytes: log_files.len() as u64 * self.log.files().file_len(),
            log_files,
            log_start,
            trimmed_topics,
            uncompacted_topics: topics_of(&self.compactor.abandoned_queues(log_start)?),
            held_back,
        })
    }

    /// How long the `clean` thread waits between cleanings: at most a quarter of the shortest retention.
    pub(super) fn clean_period(&self) -> Duration {
        let config = &self.config;
        let topics = self.metadata.topics().unwrap_or_default();
        let topic_retentions = topics.into_values().filter_map(|topic| topic.retention);
        let mut period = config.clean_interval;
        for retention in topic_retentions
            .chain(self.holds.retention())
            .chain(config.roll_interval)
        {
            period = period.min((retention / 4).max(MIN_CLEAN_PERIOD));
        }
        if config.clean_forcibly {
            period.min(FORCED_CLEAN_PERIOD)
        } else {
            period
        }
    }

    /// Whether the log's size can make files expire, so that each roll calls for a cleaning.
    pub(super) fn depends_on_size(&self) -> bool {
        self.config.retention_size.is_some() || self.config.clean_forcibly
    }

    /// `bytes_kept_open` are those of deleted files that readers keep open, which will be free soon.
    pub(super) fn plan_log(&self, ages: &mut FileAges, trigger: Trigger, bytes_kept_open: u64) -> Result<LogPlan> {
        let config = &self.config;
        let files = self.log.files();
        let now = config.disk.now_ms();
        let log_end = self.log.positions().visible().get();
        let log_start = files.start();
        let active_base = files.base_of(log_end);
        ages.forget_below(log_start);

        let (retention, roll_interval) = match trigger {
            #[cfg(feature = "broker")]
            Trigger::OlderThan(age) => (Some(age), None),
            _ => (self.holds.retention(), config.roll_interval),
        };
        let mut roll = None;
        if let Some(roll_interval) = roll_interval.or(retention)
            && log_end > active_base
            && ages.begun_at(files, active_base..log_end, now)? <= time_before(now, roll_interval)
        {
            roll = Some(active_base);
        }
        let closed_end = if roll.is_some() {
            active_base + files.file_len()
        } else {
            active_base
        };

        let mut start_by_age = log_start;
        if let Some(retention) = retention
            && (trigger != Trigger::Background || self.is_time_to_delete(now)?)
        {
            let cutoff = time_before(now, retention);
            while start_by_age < closed_end && ages.last_written_at(files, start_by_age, log_end, now)? <= cutoff {
                start_by_age += files.file_len();
            }
        }

        let over_size = config
            .retention_size
            .map_or(0, |max_size| (log_end - log_start).saturating_sub(max_size));
        let missing_room = if config.clean_forcibly {
            self.missing_room(active_base, bytes_kept_open)?
        } else {
            0
        };
        let bytes_to_free = over_size
            .max(missing_room)
            .div_ceil(files.file_len())
            .saturating_mul(files.file_len());
        let start_by_size = log_start.saturating_add(bytes_to_free).min(active_base);
        Ok(LogPlan {
            roll,
            log_start: start_by_age.max(start_by_size),
        })
    }

    fn is_time_to_delete(&self, now: i64) -> Result<bool> {
        let config = &self.config;
        let hour = (local_time_digits(now) / 10_000_000 % 100) as u8;
        let is_delete_hour = config.delete_hours.is_empty() || config.delete_hours.contains(&hour);
        if is_delete_hour || self.log.disk_full_error().is_some() || self.log.reserve_error().is_some() {
            return Ok(true);
        }
        for dir in self.log.files().layout().writable_log_dirs() {
            if percent_used(config.disk.space(dir)?) > config.delete_expired_percent.into() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The bytes to free so that the log file after the one at `active_base` fits on the disk, and any reserve too.
    fn missing_room(&self, active_base: u64, bytes_kept_open: u64) -> Result<u64> {
        let files = self.log.files();
        let limits = Limits::for_forced_cleaning(&self.config, bytes_kept_open);
        let next_base = active_base + files.file_len();
        let is_prepared =
            files.disk().exists(&files.path(next_base))? || files.disk().exists(&files.staging_path(next_base))?;
        let bytes_to_make = if is_prepared { 0 } else { files.file_len() };
        let for_next_file = limits.bytes_to_free(files, next_base + files.file_len(), bytes_to_make)?;
        let log_end = self.log.positions().written().get();
        let for_reserve = self.log.room().bytes_to_free(files, &limits, log_end)?;
        Ok(for_next_file.max(for_reserve))
    }

    pub fn save_hook_positions(&self, log_mark: u64) -> Result<()> {
        self.holds.save_hook_positions(log_mark)
    }

    /// Whether the embedder, a named hold or a hook keeps a file below the log offset `wanted`.
    pub(super) fn is_held_below(&self, wanted: u64) -> Result<bool> {
        if wanted <= self.log.files().start() {
            return Ok(false);
        }
        let mut allowed = self.respect_embedder_hold(wanted);
        self.respect_claims(&mut allowed, &self.claims.of_holds_and_hooks()?);
        Ok(allowed.log_start < wanted)
    }

    /// The log offset from which the embedder holds the log, or `u64::MAX`.
    pub(super) fn embedder_hold(&self) -> u64 {
        self.holds.of_embedder().unwrap_or(u64::MAX)
    }

    /// The latest start of the log, up to `wanted`, that leaves the embedder what it holds.
    pub(super) fn respect_embedder_hold(&self, wanted: u64) -> AllowedStart {
        let files = self.log.files();
        let held_from = self.embedder_hold();
        let is_held_back = held_from < wanted && wanted > files.start();
        AllowedStart {
            log_start: files.base_of(wanted.min(held_from)).max(files.start()),
            held_back: is_held_back
                .then(|| format!("the log is still needed from offset {held_from}, as for a message that is held")),
        }
    }

    /// Lowers `allowed` so that it leaves what `claims` need.
    pub(super) fn respect_claims(&self, allowed: &mut AllowedStart, claims: &[Claim]) {
        let files = self.log.files();
        let Some(Claim { log_offset, holder, .. }) = claims.iter().min_by_key(|claim| claim.log_offset) else {
            return;
        };
        let latest_start = files.base_of(*log_offset).max(files.start());
        if latest_start < allowed.log_start {
            allowed.log_start = latest_start;
            allowed.held_back = Some(format!("the log is still needed from offset {log_offset}, by {holder}"));
        }
    }

    pub(super) fn log_files_below(&self, log_start: u64) -> Result<Vec<PathBuf>> {
        let files = self.log.files();
        let expired_bases = files.bases_on_disk()?.into_iter().filter(|&base| base < log_start);
        Ok(expired_bases.map(|base| files.path(base)).collect())
    }

    /// The topics' own retentions wait for the claims that `find_claims` returns.
    pub(super) fn topic_floors(&self, find_claims: fn(&Claims) -> Result<Vec<Claim>>) -> Result<Vec<TopicFloor>> {
        let now = self.config.disk.now_ms();
        let log_end = self.log.positions().dispatched().get();
        // The claims are worked out after `log_end` is read, so that they cover every message below it.
        let claims = find_claims(&self.claims)?;
        let mut floors = Vec::new();
        for (topic, settings) in self.metadata.topics()? {
            let Some(retention) = settings.retention else { continue };
            let oldest = self.oldest_log_offset_of(&topic)?;
            if oldest >= log_end || self.compactor.topics().contains(&topic)? {
                continue;
            }
            let oldest_kept_time = time_before(now, retention).saturating_add(1);
            let first_young = self.log.files().first_stored_since(oldest_kept_time, oldest..log_end)?;
            let floor = claims
                .iter()
                .filter(|claim| claim.topic.as_ref().is_none_or(|claimed| *claimed == topic))
                .fold(first_young, |floor, claim| floor.min(claim.log_offset));
            if floor > oldest {
                floors.push(TopicFloor { topic, floor });
            }
        }
        Ok(floors)
    }

    /// The log offset of the topic's oldest readable message; `u64::MAX` if it has none.
    fn oldest_log_offset_of(&self, topic: &str) -> Result<u64> {
        let queues = self.queue_view.queues();
        let mut oldest = u64::MAX;
        for queue in queues.of_topic(topic) {
            let offsets = self.queue_view.extent(&queue)?.log;
            if !offsets.is_empty() {
                let first_entry = queue.entry(queues.files(), offsets.start)?;
                oldest = oldest.min(first_entry.log_offset.max(self.log.files().start()));
            }
        }
        Ok(oldest)
    }
}

/// The topics of `queues`, which are sorted by topic, each once.
pub(super) fn topics_of(queues: &[Arc<CompactedQueue>]) -> Vec<String> {
    queues
        .chunk_by(|one, next| one.topic == next.topic)
        .map(|queues| queues[0].topic.clone())
        .collect()
}
