//! Which log files, and which of a topic's messages, have had their time. This only reads.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::commit_log::{Limits, percent_used};
use crate::disk::local_time_digits;
use crate::error::Result;
use crate::parts::Parts;

/// A store time further ahead of the clock than this was made by a wrong clock.
const FUTURE_MS: i64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hours {
    /// Those of `deleteWhen`.
    Set,
    Any,
}

pub(super) struct Plan {
    /// The file being written, if it is old enough to be closed.
    pub roll_from: Option<u64>,
    /// With that done, the log may start here.
    pub log_start: u64,
}

/// When the log's files were last written, as far as that has been looked up.
#[derive(Default)]
pub(super) struct Ages {
    /// The time of each one's newest record, and when that was looked up.
    closed: BTreeMap<u64, (Option<i64>, Instant)>,
    /// The file being written, and when it was begun.
    open: Option<(u64, i64)>,
}

/// `bytes_held` are those of deleted files that readers still hold.
pub(super) fn plan(parts: &Parts, ages: &mut Ages, hours: Hours, bytes_held: u64) -> Result<Plan> {
    let (config, files) = (&parts.config, &parts.log.files);
    let (now, end) = (config.disk.now_ms(), parts.marks.visible().get());
    let (start, open) = (files.start(), files.base_of(end));
    ages.closed.retain(|&base, _| base >= start);

    let mut roll_from = None;
    if let Some(period) = config.roll_interval.or(config.retention).filter(|_| end > open) {
        if ages.open.is_none_or(|(base, _)| base != open) {
            ages.open = Some((open, files.first_time(open..end)?.unwrap_or(now).min(now)));
        }
        roll_from = ages.open.filter(|&(_, begun)| begun <= earlier(now, period)).map(|(base, _)| base);
    }
    let closed_end = if roll_from.is_some() { open + files.file_len } else { open };

    let mut log_start = start;
    if let Some(period) = config.retention
        && (hours == Hours::Any || is_time_to_delete(parts, now)?)
    {
        while log_start < closed_end && ages.last_written(parts, log_start, end, now)? <= earlier(now, period) {
            log_start += files.file_len;
        }
    }
    let over_size = config.retention_size.map_or(0, |most| (end - start).saturating_sub(most));
    let lack = if config.clean_forcibly { lack_of_room(parts, open, bytes_held)? } else { 0 };
    let for_room = start.saturating_add(over_size.max(lack).div_ceil(files.file_len).saturating_mul(files.file_len));
    Ok(Plan { roll_from, log_start: log_start.max(for_room.min(open)) })
}

fn earlier(time: i64, period: Duration) -> i64 {
    time.saturating_sub(period.as_millis().try_into().unwrap_or(i64::MAX))
}

fn is_time_to_delete(parts: &Parts, now: i64) -> Result<bool> {
    let (config, hour) = (&parts.config, (local_time_digits(now) / 10_000_000 % 100) as u8);
    let mut is_time =
        config.delete_hours.is_empty() || config.delete_hours.contains(&hour) || parts.log.supply.shortage().is_some();
    for dir in parts.layout.writable_log_dirs() {
        is_time = is_time || percent_used(config.disk.space(dir)?) > config.delete_expired_percent.into();
    }
    Ok(is_time)
}

/// The bytes to free so that the file after the one at `open` fits.
fn lack_of_room(parts: &Parts, open: u64, bytes_held: u64) -> Result<u64> {
    let (files, mut limits) = (&parts.log.files, Limits::of(&parts.config));
    limits.freed_soon = bytes_held;
    limits.percent = limits.percent.into_iter().chain(parts.config.clean_forcibly_percent).min();
    let next = open + files.file_len;
    let is_made = files.disk.exists(&files.path(next))? || files.disk.exists(&files.staging_path(next))?;
    limits.lack(files, next + files.file_len, if is_made { 0 } else { files.file_len })
}

impl Ages {
    /// The time of a file's newest record. Where that lies in the future, the file was written
    /// before any later one, and before we first looked at it.
    fn last_written(&mut self, parts: &Parts, base: u64, log_end: u64, now: i64) -> Result<i64> {
        let files = &parts.log.files;
        let mut first_looked = None;
        for later in (base..log_end).step_by(files.file_len as usize) {
            let range = later..log_end.min(later + files.file_len);
            let (newest, looked) = match self.closed.get(&later) {
                Some(&known) => known,
                // After a step back of the clock, the first record has the newer time.
                None => (files.first_time(range.clone())?.max(files.last_time(range.clone())?), Instant::now()),
            };
            if range.end == later + files.file_len {
                self.closed.insert(later, (newest, looked));
            }
            // Judged afresh each time, since it may be the clock that is wrong now.
            if let Some(newest) = newest.filter(|&newest| newest <= now.saturating_add(FUTURE_MS)) {
                return Ok(newest);
            }
            first_looked.get_or_insert(looked);
        }
        Ok(earlier(now, first_looked.map_or(Duration::ZERO, |looked| looked.elapsed())))
    }
}

/// Each topic that has messages beyond a retention of its own, and the log offset below which they lie.
pub(super) fn topic_floors(parts: &Parts) -> Result<Vec<(String, u64)>> {
    let (files, now, end) = (&parts.log.files, parts.config.disk.now_ms(), parts.marks.dispatched.get());
    let mut floors = Vec::new();
    for (topic, settings) in parts.metadata.topics.all()? {
        let Some(period) = settings.retention else { continue };
        let mut oldest = u64::MAX;
        for queue in parts.queues.of_topic(&topic) {
            let range = parts.extent(&queue)?.log;
            if !range.is_empty() {
                oldest = oldest.min(queue.entry(&parts.queues.files, range.start)?.log_offset.max(files.start()));
            }
        }
        if oldest < end && !parts.is_compacted(&topic)? {
            let log_offset = files.first_stored_since(earlier(now, period).saturating_add(1), oldest..end)?;
            floors.extend((log_offset > oldest).then_some((topic, log_offset)));
        }
    }
    Ok(floors)
}
