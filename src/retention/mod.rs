//! Retention: deciding what has expired, and having it deleted.

mod expiry;
mod policy;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

pub(crate) use expiry::Expiry;

use crate::append::Appender;
use crate::compacted::CompactedQueue;
use crate::compaction::{self, Compaction};
use crate::dispatch::{Checkpointer, Depth};
use crate::error::{Error, Result};
use crate::format::removals::Removal;
use crate::parts::Parts;
use crate::read::Reader;
use crate::wait::after;
use policy::{Ages, Hours, Plan};

const SHORTEST_PERIOD: Duration = Duration::from_millis(50);
/// While only a forced deletion can make room, nothing else wakes the thread.
const FORCED_PERIOD: Duration = Duration::from_millis(250);

/// What [`Store::clean`](crate::Store::clean) did, or [`Store::plan_clean`](crate::Store::plan_clean) found that it would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cleaning {
    /// The log files that are deleted, oldest first. Queue and index files follow them.
    pub log_files: Vec<PathBuf>,
    /// The bytes that those take.
    pub log_bytes: u64,
    /// The log's start afterwards.
    pub log_start: u64,
    /// The topics that lose messages to a retention of their own.
    pub trimmed_topics: Vec<String>,
    /// The topics that are no longer compacted, and lose what had outlived the log.
    pub uncompacted_topics: Vec<String>,
    /// Why more files stay that could otherwise go, if any do.
    pub held_back: Option<String>,
}

/// What a cleaning would do now.
pub(crate) fn plan(parts: &Parts) -> Result<Cleaning> {
    let Plan { log_start, .. } = policy::plan(parts, &mut Ages::default(), Hours::Any, 0)?;
    let mut held_back = None;
    let log_start = short_of_kept(parts, log_start, &mut held_back);
    let log_files = paths_below(parts, log_start)?;
    let trimmed_topics = policy::topic_floors(parts)?.into_iter().map(|(topic, _)| topic).collect();
    Ok(Cleaning {
        log_bytes: log_files.len() as u64 * parts.log.files.file_len,
        log_files,
        log_start,
        trimmed_topics,
        uncompacted_topics: topics_of(&compaction::unwanted(parts, log_start)?),
        held_back,
    })
}

/// The highest start up to `wanted` that leaves the embedder what it has asked to keep.
fn short_of_kept(parts: &Parts, wanted: u64, held_back: &mut Option<String>) -> u64 {
    let (files, kept_from) = (&parts.log.files, parts.kept_from.load(SeqCst));
    if kept_from < wanted && wanted > files.start() {
        *held_back = Some(format!("the log is still needed from offset {kept_from}, as for a message that is held"));
    }
    files.base_of(wanted.min(kept_from)).max(files.start())
}

fn topics_of(queues: &[Arc<CompactedQueue>]) -> Vec<String> {
    queues.chunk_by(|one, next| one.topic == next.topic).map(|queues| queues[0].topic.clone()).collect()
}

fn paths_below(parts: &Parts, log_start: u64) -> Result<Vec<PathBuf>> {
    let files = &parts.log.files;
    Ok(files.bases_on_disk()?.into_iter().filter(|&base| base < log_start).map(|base| files.path(base)).collect())
}

/// Cleanings and compactions take turns.
pub(crate) struct Cleaner {
    parts: Arc<Parts>,
    appender: Arc<Appender>,
    checkpointer: Arc<Checkpointer>,
    reader: Arc<Reader>,
    state: Mutex<State>,
    /// Why the thread's last cleaning failed.
    trouble: Mutex<Option<Error>>,
}

#[derive(Default)]
struct State {
    ages: Ages,
    expiry: Expiry,
}

impl Cleaner {
    pub fn new(
        parts: Arc<Parts>,
        appender: Arc<Appender>,
        checkpointer: Arc<Checkpointer>,
        reader: Arc<Reader>,
    ) -> Self {
        Self { parts, appender, checkpointer, reader, state: Mutex::default(), trouble: Mutex::default() }
    }

    pub fn trouble(&self) -> Option<Error> {
        self.trouble.lock().clone()
    }

    /// A failure here deletes nothing that it should not, so the store goes on, and the next round tries again.
    pub fn run(&self) {
        let (marks, files, config) = (&self.parts.marks, &self.parts.log.files, &self.parts.config);
        let follows_size = config.retention_size.is_some() || config.clean_forcibly;
        let mut cleaned_at = marks.written.get();
        loop {
            let roll_at = if follows_size { files.base_of(cleaned_at) + files.file_len } else { u64::MAX };
            marks.written.wait(roll_at, after(self.period()), || marks.is_halted());
            cleaned_at = marks.written.get();
            let failure = self.clean_within(Hours::Set).err();
            if marks.is_halted() || matches!(failure, Some(Error::Closed)) {
                return;
            }
            let before = std::mem::replace(&mut *self.trouble.lock(), failure.clone());
            if let (None, Some(error)) = (before, failure) {
                log::warn!("retention is held up: {error}");
            }
        }
    }

    fn period(&self) -> Duration {
        let config = &self.parts.config;
        let topics =
            self.parts.metadata.topics.all().unwrap_or_default().into_values().filter_map(|topic| topic.retention);
        let periods =
            topics.chain(config.retention).chain(config.roll_interval).map(|period| (period / 4).max(SHORTEST_PERIOD));
        periods.chain(config.clean_forcibly.then_some(FORCED_PERIOD)).fold(config.clean_interval, Duration::min)
    }

    pub fn clean(&self) -> Result<Cleaning> {
        let mut all = self.clean_within(Hours::Any)?;
        // The room that one round frees may be what held the rest back.
        let mut has_freed = !all.log_files.is_empty();
        while has_freed && all.held_back.is_some() {
            let more = self.clean_within(Hours::Any)?;
            has_freed = more.log_start > all.log_start;
            all.log_files.extend(more.log_files);
            (all.log_bytes, all.log_start, all.held_back) =
                (all.log_bytes + more.log_bytes, more.log_start, more.held_back);
        }
        Ok(all)
    }

    pub fn compact(&self) -> Result<Compaction> {
        self.appender.await_deferred()?;
        let _turn = self.turn()?;
        self.parts.log.flush()?;
        self.reader.catch_up()?;
        let log_end = self.parts.marks.dispatched.get();
        self.parts.log.flush_to(log_end)?;
        compaction::remove_purged(&self.parts)?;
        compaction::compact_all(&self.parts, &self.reader, log_end)
    }

    /// Frees the space of compacted data that has been purged, unless the thread is at work and will.
    pub fn remove_purged(&self) -> Result<()> {
        let Some(_turn) = self.state.try_lock() else { return Ok(()) };
        self.parts.marks.check_not_halted().and_then(|()| compaction::remove_purged(&self.parts))
    }

    /// After the store has stopped, waits until no cleaning or compaction is under way.
    pub fn await_idle(&self) {
        drop(self.state.lock());
    }

    fn turn(&self) -> Result<MutexGuard<'_, State>> {
        let turn = self.state.lock();
        self.parts.marks.check_not_halted().map(|()| turn)
    }

    fn clean_within(&self, hours: Hours) -> Result<Cleaning> {
        let (parts, files) = (&*self.parts, &self.parts.log.files);
        let State { ages, expiry } = &mut *self.turn()?;
        if hours == Hours::Any {
            self.reader.catch_up()?;
        }
        parts.keep_room_for_compaction();
        let mut report = Cleaning::default();
        for (topic, floor) in policy::topic_floors(parts)? {
            parts.removals.raise(&topic, Removal { floor, deleted_at: 0 });
            report.trimmed_topics.push(topic);
        }
        let plan = policy::plan(parts, ages, hours, expiry.bytes_held(files))?;
        if let Some(base) = plan.roll_from {
            match self.appender.roll(base) {
                Err(error) if error.is_disk_full() => report.held_back = Some(format!("the log cannot roll: {error}")),
                result => result?,
            }
        }
        // A file that was being written when the plan was made may have got newer records since.
        let wanted = match plan.roll_from {
            Some(_) => policy::plan(parts, ages, hours, expiry.bytes_held(files))?.log_start,
            None => plan.log_start,
        };
        let target = self.reachable(wanted.min(files.base_of(parts.marks.written.get())), &mut report.held_back)?;
        report.log_files = paths_below(parts, target)?;
        compaction::remove_purged(parts)?;
        let expired = self.expire_to(expiry, target);
        // These free room, so they come even if a full disk has stopped that.
        let unwanted = compaction::unwanted(parts, files.start())?;
        unwanted.iter().try_for_each(|queue| parts.compacted.remove(&queue.topic, queue.queue_id))?;
        report.uncompacted_topics = topics_of(&unwanted);
        expired.and(compaction::merge_what_is_due(parts))?;
        if hours == Hours::Any && !report.trimmed_topics.is_empty() {
            self.checkpointer.checkpoint(Depth::Routine)?;
        }
        Ok(Cleaning { log_bytes: report.log_files.len() as u64 * files.file_len, log_start: files.start(), ..report })
    }

    /// Compacted topics need room for what they keep of a file before it is freed, so then files go one at a time.
    fn expire_to(&self, expiry: &mut Expiry, target: u64) -> Result<()> {
        let (parts, files) = (&*self.parts, &self.parts.log.files);
        expiry.advance(parts, &self.checkpointer, files.start())?;
        while files.start() < target {
            let queues = compaction::queues(parts)?;
            let step = if queues.is_empty() { target } else { files.start() + files.file_len };
            queues.iter().try_for_each(|queue| compaction::take_in(parts, &self.reader, queue, step, step))?;
            expiry.advance(parts, &self.checkpointer, step)?;
            if step < target {
                // If it fails, it does so again at the end.
                _ = compaction::merge_what_is_due(parts);
                parts.marks.pause(parts.config.delete_interval)?;
            }
        }
        Ok(())
    }

    /// The highest start up to `wanted` that leaves the log to everything that still needs it.
    fn reachable(&self, wanted: u64, held_back: &mut Option<String>) -> Result<u64> {
        let (parts, files) = (&self.parts, &self.parts.log.files);
        let wanted = short_of_kept(parts, wanted, held_back);
        if wanted <= files.start() {
            return Ok(files.start());
        }
        if self.checkpointer.queue_mark() < wanted {
            let settled = parts.log.flush().and_then(|()| self.reader.catch_up());
            match settled.and_then(|()| self.checkpointer.checkpoint(Depth::Routine)) {
                Err(error) if error.is_disk_full() => {
                    if self.checkpointer.queue_mark() < wanted {
                        *held_back = Some(format!("the queues are behind: {error}"));
                    }
                }
                result => result?,
            }
        }
        let hooks = if parts.config.hooks.0.is_empty() { u64::MAX } else { self.checkpointer.hook_marks.durable() };
        if hooks < wanted {
            *held_back = Some(format!("the dispatch hooks have come only to log offset {hooks}"));
        }
        Ok(files.base_of(wanted.min(hooks).min(self.checkpointer.queue_mark())).max(files.start()))
    }
}
