//! The cleaner: carries out the retention policy, and runs compaction in step with it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::claims::Claims;
use super::file_ages::FileAges;
use super::policy::{AllowedStart, Trigger, topics_of};
use super::{Cleaning, Expiry, RetentionPolicy};
use crate::append::Appender;
use crate::commit_log::CommitLog;
use crate::compaction::{Compaction, Compactor};
use crate::dispatch::{Checkpointer, Depth};
use crate::error::{Error, Result};
use crate::last_error::{Change, LastError};
use crate::metadata_log::MetadataLog;
use crate::read::Reader;
use crate::wait::after;

pub(crate) struct Cleaner {
    log: Arc<CommitLog>,
    policy: Arc<RetentionPolicy>,
    compactor: Arc<Compactor>,
    metadata_log: Arc<MetadataLog>,
    appender: Arc<Appender>,
    checkpointer: Arc<Checkpointer>,
    reader: Arc<Reader>,
    /// The cleaner lock. One cleaning or compaction runs at a time.
    state: Mutex<State>,
    /// Why the thread's last cleaning failed.
    last_error: LastError,
    /// Where the last cleaning would have had the log start but for the embedder's hold, or 0 if that kept nothing.
    wanted_start: AtomicU64,
    /// How far the embedder's hold let the log's start move, at the last cleaning or the last wake-up since.
    released_start: AtomicU64,
    /// Whether the thread is to clean without waiting for its period to end.
    is_woken: AtomicBool,
}

struct State {
    ages: FileAges,
    expiry: Expiry,
}

impl Cleaner {
    pub fn new(
        log: Arc<CommitLog>,
        policy: Arc<RetentionPolicy>,
        expiry: Expiry,
        metadata_log: Arc<MetadataLog>,
        appender: Arc<Appender>,
        checkpointer: Arc<Checkpointer>,
        reader: Arc<Reader>,
    ) -> Self {
        let state = Mutex::new(State {
            ages: FileAges::default(),
            expiry,
        });
        Self {
            log,
            compactor: policy.compactor().clone(),
            policy,
            metadata_log,
            appender,
            checkpointer,
            reader,
            state,
            last_error: LastError::default(),
            wanted_start: 0.into(),
            released_start: 0.into(),
            is_woken: false.into(),
        }
    }

    pub fn last_error(&self) -> Option<Error> {
        self.last_error.get()
    }

    /// Where the last cleaning would have had the log start but for the embedder's hold.
    pub fn wanted_log_start(&self) -> u64 {
        self.wanted_start.load(SeqCst).max(self.log.files().start())
    }

    /// Wakes the `clean` thread if the embedder's hold has moved past a file that the last cleaning wanted to delete.
    pub fn wake_if_released(&self) {
        let unheld_end = self.wanted_start.load(SeqCst).min(self.policy.embedder_hold());
        let released_start = self.log.files().base_of(unheld_end);
        if self.released_start.fetch_max(released_start, SeqCst) < released_start {
            self.is_woken.store(true, SeqCst);
            self.log.positions().written().interrupt();
        }
    }

    /// The `clean` thread. A failed cleaning deletes nothing that it should not, so the store goes on, and the next
    /// round tries again. `opened_at` is where the log ended before the first put, which may precede this call.
    pub fn run(&self, opened_at: u64) {
        let written = self.log.positions().written();
        let mut cleaned_at = opened_at;
        loop {
            self.wait_for_next_round(cleaned_at, self.policy.clean_period());
            self.is_woken.store(false, SeqCst);
            cleaned_at = written.get();
            let error = self.clean_once(Trigger::Background).err();
            if self.log.health().is_halted() || matches!(error, Some(Error::Closed)) {
                return;
            }
            if let Change::BeganFailing(error) = self.last_error.record(error) {
                log::warn!("retention is held up: {error}");
            }
        }
    }

    /// Waits for `period`, or to be woken. Where size matters, the wait also ends when the log leaves the file that has
    /// `cleaned_at`.
    fn wait_for_next_round(&self, cleaned_at: u64, period: Duration) {
        let files = self.log.files();
        let wake_at = if self.policy.depends_on_size() {
            files.base_of(cleaned_at) + files.file_len()
        } else {
            u64::MAX
        };
        let is_cancelled = || self.log.health().is_halted() || self.is_woken.load(SeqCst);
        self.log
            .positions()
            .written()
            .wait(wake_at, after(period), is_cancelled);
    }

    /// Cleans now, and again for as long as the room that one round frees lets the next delete more.
    pub fn clean(&self, trigger: Trigger) -> Result<Cleaning> {
        let mut total = self.clean_once(trigger)?;
        let mut has_freed_room = !total.log_files.is_empty();
        while has_freed_room && total.held_back.is_some() {
            let round = self.clean_once(trigger)?;
            has_freed_room = round.log_start > total.log_start;
            total.log_files.extend(round.log_files);
            total.log_bytes += round.log_bytes;
            total.log_start = round.log_start;
            total.held_back = round.held_back;
        }
        Ok(total)
    }

    pub fn compact(&self) -> Result<Compaction> {
        self.appender.await_deferred()?;
        let _state = self.lock()?;
        self.log.flush()?;
        self.reader.catch_up()?;
        let log_end = self.log.positions().dispatched().get();
        self.log.flush_to(log_end)?;
        self.compactor.remove_purged()?;
        self.compactor.compact_all(log_end)
    }

    /// Frees the space of compacted data that has been purged. If a cleaning is under way, that is left to the cleaner.
    pub fn remove_purged(&self) -> Result<()> {
        let Some(_state) = self.state.try_lock() else {
            return Ok(());
        };
        self.log.health().check_not_halted()?;
        self.compactor.remove_purged()
    }

    /// Waits until no cleaning or compaction is under way. Once the store has stopped, none starts again.
    pub fn await_idle(&self) {
        drop(self.state.lock());
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        self.log.health().check_not_halted()?;
        Ok(state)
    }

    fn clean_once(&self, trigger: Trigger) -> Result<Cleaning> {
        let files = self.log.files();
        let state = &mut *self.lock()?;
        if trigger != Trigger::Background {
            self.reader.catch_up()?;
        }
        self.compactor.topics().update_disk_reserve();

        let mut report = Cleaning::default();
        for trimmed in self.policy.topic_floors(Claims::of_holds_and_hooks)? {
            state.expiry.expire_topic_below(&trimmed.topic, trimmed.floor);
            report.trimmed_topics.push(trimmed.topic);
        }
        let wanted = self.roll_and_plan(state, trigger, &mut report)?;
        let allowed = self.allowed_start(wanted)?;
        report.held_back = allowed.held_back.or(report.held_back);
        report.log_files = self.policy.log_files_below(allowed.log_start)?;
        self.compactor.remove_purged()?;
        let expired = self.expire_to(&mut state.expiry, allowed.log_start);

        // The next steps free room, so they run even if a full disk has stopped the expiry.
        let abandoned = self.compactor.abandoned_queues(files.start())?;
        for queue in &abandoned {
            self.compactor.remove(queue)?;
        }
        report.uncompacted_topics = topics_of(&abandoned);
        let merged = self.compactor.merge_due_queues();
        if !report.log_files.is_empty() {
            self.log.notice_freed_room();
        }
        expired?;
        merged?;

        if trigger != Trigger::Background && !report.trimmed_topics.is_empty() {
            // A checkpoint saves the topics' new floors.
            self.checkpointer.checkpoint(Depth::Routine)?;
        }
        report.log_bytes = report.log_files.len() as u64 * files.file_len();
        report.log_start = files.start();
        Ok(report)
    }

    /// Closes the file being written if it is old enough, and returns where the policy would have the log start.
    /// While an expired file waits for a hold, a roll would take another file's room and free none, so there is none.
    /// Nor may a roll take room from the reserve, unless the file that it closes has expired.
    fn roll_and_plan(&self, state: &mut State, trigger: Trigger, report: &mut Cleaning) -> Result<u64> {
        let mut plan = self
            .policy
            .plan_log(&mut state.ages, trigger, state.expiry.bytes_kept_open())?;
        if let Some(base) = plan.roll
            && !self.policy.is_held_below(plan.log_start.min(base))?
            && (plan.log_start > base || self.log.room().can_skip_to(base + self.log.files().file_len()))
        {
            match self.appender.roll(base) {
                Err(error) if error.is_disk_full() => report.held_back = Some(format!("the log cannot roll: {error}")),
                result => result?,
            }
            // The file may have got newer records between the plan and the roll.
            plan = self
                .policy
                .plan_log(&mut state.ages, trigger, state.expiry.bytes_kept_open())?;
        }
        let active_base = self.log.files().base_of(self.log.positions().written().get());
        Ok(plan.log_start.min(active_base))
    }

    /// The latest start of the log, up to `wanted`, that leaves the log to the holds and to the queues' recovery.
    fn allowed_start(&self, wanted: u64) -> Result<AllowedStart> {
        let but_for_embedder = self.allowed_start_but_for_embedder(wanted)?;
        let by_embedder = self.policy.respect_embedder_hold(wanted);
        let is_held_by_embedder = by_embedder.log_start < but_for_embedder.log_start;
        let wanted_start = if is_held_by_embedder {
            but_for_embedder.log_start
        } else {
            0
        };
        self.wanted_start.store(wanted_start, SeqCst);
        self.released_start.store(by_embedder.log_start, SeqCst);
        // The hold may have moved since it was read.
        self.wake_if_released();
        Ok(if is_held_by_embedder {
            by_embedder
        } else {
            but_for_embedder
        })
    }

    /// Like [`Self::allowed_start`], as if the embedder held nothing.
    fn allowed_start_but_for_embedder(&self, wanted: u64) -> Result<AllowedStart> {
        let files = self.log.files();
        let mut allowed = AllowedStart {
            log_start: files.base_of(wanted),
            held_back: None,
        };
        if allowed.log_start <= files.start() {
            allowed.log_start = files.start();
            return Ok(allowed);
        }
        if self.checkpointer.queue_mark() < allowed.log_start {
            match self.checkpoint_everything() {
                Err(error) if error.is_disk_full() => {
                    if self.checkpointer.queue_mark() < allowed.log_start {
                        allowed.held_back = Some(format!("the queues are behind: {error}"));
                    }
                }
                result => result?,
            }
        }
        self.save_metadata_below(&mut allowed)?;
        let limit = allowed.log_start.min(self.checkpointer.queue_mark());
        allowed.log_start = files.base_of(limit).max(files.start());
        // The claims come after the queue mark, so that a group's claim covers every message below that mark.
        let claims = self.policy.claims().of_holds_and_hooks()?;
        // After a crash, a hook whose saved position has expired would be told that it has missed records.
        self.policy.save_hook_positions(self.checkpointer.queue_mark())?;
        self.policy.respect_claims(&mut allowed, &claims);
        Ok(allowed)
    }

    /// Has the snapshots take the changes of metadata below the allowed start, or else lowers that start.
    fn save_metadata_below(&self, allowed: &mut AllowedStart) -> Result<()> {
        let wanted = allowed.log_start.min(self.checkpointer.queue_mark());
        if self.checkpointer.metadata_mark() >= wanted {
            return Ok(());
        }
        let cause = match self
            .metadata_log
            .save_for_retention()
            .and_then(|()| self.checkpoint_everything())
        {
            Ok(()) => self.metadata_log.cause_of_unsaved_changes(),
            Err(error) if error.is_disk_full() => error.to_string(),
            Err(error) => return Err(error),
        };
        let mark = self.checkpointer.metadata_mark();
        if mark < wanted {
            allowed.log_start = mark;
            allowed.held_back = Some(format!(
                "topics, groups and offsets are saved only to log offset {mark}: {cause}"
            ));
        }
        Ok(())
    }

    fn checkpoint_everything(&self) -> Result<()> {
        self.log.flush()?;
        self.reader.catch_up()?;
        self.checkpointer.checkpoint(Depth::Routine)
    }

    /// Moves the log's start to `target`. Compacted queues need room for their copies of a file's records before that
    /// file is freed, so where there are any, the files go one at a time.
    fn expire_to(&self, expiry: &mut Expiry, target: u64) -> Result<()> {
        let files = self.log.files();
        expiry.advance(&self.checkpointer, files.start())?;
        while files.start() < target {
            let compacted_queues = self.compactor.queues()?;
            let next_start = if compacted_queues.is_empty() {
                target
            } else {
                files.start() + files.file_len()
            };
            for queue in &compacted_queues {
                self.compactor.copy_from_log(queue, next_start, next_start)?;
            }
            expiry.advance(&self.checkpointer, next_start)?;
            if next_start < target {
                // A merge that fails here is tried again, and reported, at the end of the cleaning.
                _ = self.compactor.merge_due_queues();
                expiry.pause()?;
            }
        }
        Ok(())
    }
}
