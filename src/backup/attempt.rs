//! The steps of one attempt to bring the copy up to date with one read-only open of the source.

use std::ops::Range;
use std::time::Duration;

use super::Outcome::{self, Done, Overtaken};
use super::compacted_files::CompactedSnapshot;
use super::metadata_files::{self, ConfigFile};
use super::{log_files, origin};
use crate::checkpoint;
use crate::config::Config;
use crate::consume_queue::Queues;
use crate::disk::DirLock;
use crate::dispatch::Depth;
use crate::error::Result;
use crate::format::backup_origin::Origin;
use crate::layout::Layout;
use crate::progress::ProgressReporter;
use crate::queue_view::QueueView;
use crate::recovery::{self, Intent, Opened, Writable};
use crate::retention::Expiry;

pub(super) struct Attempt<'a, 'b> {
    source: &'a Opened,
    dest: &'a Layout,
    /// The settings with which the copy is opened.
    config: Config,
    reporter: &'a mut ProgressReporter<'b>,
    copied_bytes: u64,
}

/// A copy that is locked, is marked as unfinished, and can take more of the source's log.
struct PreparedCopy {
    lock: DirLock,
    /// The log offset from which the source's log must be copied.
    copy_from: u64,
}

impl<'a, 'b> Attempt<'a, 'b> {
    pub fn new(source: &'a Opened, dest: &'a Layout, reporter: &'a mut ProgressReporter<'b>) -> Self {
        Self {
            source,
            dest,
            config: config_for_copy(source),
            reporter,
            copied_bytes: 0,
        }
    }

    /// The bytes of log and of compacted data that the attempt's completed steps have copied.
    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes
    }

    /// Brings the copy up to date, and returns the log offsets that it then has.
    pub fn run(&mut self, config_files: &[ConfigFile]) -> Result<Outcome<Range<u64>>> {
        let source = &self.source.state;
        let source_log = source.log().files();
        let disk = source_log.disk();
        let dest = self.dest;
        let log_range = self.source.log_start..self.source.report.log_end;

        let max_open_files = source.config().log_files_cap() - 1;
        let Done(()) = log_files::open_oldest(source_log, log_range.clone(), max_open_files)? else {
            return Ok(Overtaken);
        };
        let Done(snapshot) = CompactedSnapshot::take(source.compacted(), source.queues())? else {
            return Ok(Overtaken);
        };

        origin::claim_directory(disk, source.layout(), dest)?;
        let lock = recovery::lock(&self.config, dest)?;
        let Done(PreparedCopy { lock, copy_from }) = self.prepare_copy(lock, &snapshot)? else {
            return Ok(Overtaken);
        };
        checkpoint::mark_running(disk, dest)?;

        let Done(log_bytes) = log_files::copy(source_log, copy_from..log_range.end, dest, self.reporter)? else {
            return Ok(Overtaken);
        };
        self.copied_bytes += log_bytes;
        let Done(compacted_bytes) = snapshot.copy_to(disk, dest)? else {
            return Ok(Overtaken);
        };
        self.copied_bytes += compacted_bytes;
        metadata_files::copy_removals(disk, source.removals(), dest)?;

        let _lock = self.recover_copy(lock, &log_range)?;
        // `config/` is written last, since an open would lower the consumer offsets of queues that lack their ends.
        metadata_files::write_config_files(disk, dest, config_files)?;
        source.holds().file().copy_to(dest)?;
        disk.remove_durably(&dest.backup_marker())?;
        Ok(Done(log_range))
    }

    /// Recovers and checks an earlier copy if there is one, and marks the copy as unfinished.
    fn prepare_copy(&mut self, lock: DirLock, snapshot: &CompactedSnapshot<'_>) -> Result<Outcome<PreparedCopy>> {
        let source_start = self.source.log_start;
        let disk = self.config.disk.clone();
        let dest = self.dest;
        let new_origin = Origin {
            copied_to: self.source.report.log_end,
            token: self.source.token,
        };

        disk.create_dir_durably(&dest.default_log_dir())?;
        let has_earlier_copy = disk.exists(&dest.checkpoint())? || !disk.list(&dest.default_log_dir())?.is_empty();
        if !has_earlier_copy {
            origin::mark_unfinished(&disk, dest, new_origin)?;
            return Ok(Done(PreparedCopy {
                lock,
                copy_from: source_start,
            }));
        }

        let (earlier, mut writable) = self.open_copy(lock, Intent::Write)?;
        recovery::close(&earlier.state, &writable.checkpointer, &mut writable.allocator)?;
        origin::check_is_copy_of(&earlier, self.source)?;
        origin::mark_unfinished(&disk, dest, new_origin)?;

        let earlier_end = earlier.report.log_end;
        if earlier_end < source_start {
            // The source has expired every record that the copy has. The copy first gets what compaction has kept of
            // those records, and then expires its whole log in one step.
            let Done(compacted_bytes) = snapshot.copy_to(&disk, dest)? else {
                return Ok(Overtaken);
            };
            self.copied_bytes += compacted_bytes;
            writable.checkpointer.skip_to(source_start)?;
            return self.prepare_copy(writable.lock, snapshot);
        }
        let is_log_empty = earlier_end == earlier.log_start;
        if is_log_empty {
            writable.checkpointer.empty_all_queues()?;
        }
        Ok(Done(PreparedCopy {
            lock: writable.lock,
            copy_from: earlier_end,
        }))
    }

    /// Builds the copy's queues and index, and expires what the source has expired. Returns the copy's lock.
    fn recover_copy(&mut self, lock: DirLock, log_range: &Range<u64>) -> Result<DirLock> {
        let (Opened { state, report, .. }, mut writable) = self.open_copy(lock, Intent::Backup)?;
        let log = state.log();
        if report.log_end != log_range.end {
            let reason = "the copy does not read back as it was written";
            return Err(log.files().damage(report.log_end, reason).into());
        }
        copy_queue_ends(self.source.state.queues(), state.queue_view())?;
        log.flush()?;
        writable.checkpointer.checkpoint(Depth::WithIndex)?;
        Expiry::new(log.clone(), state.queue_view().clone(), state.config().delete_interval)
            .advance(&writable.checkpointer, log_range.start)?;
        recovery::close(&state, &writable.checkpointer, &mut writable.allocator)?;
        Ok(writable.lock)
    }

    fn open_copy(&mut self, lock: DirLock, intent: Intent) -> Result<(Opened, Writable)> {
        recovery::open_writable(&self.config, self.dest, lock, intent, self.reporter)
    }
}

/// The settings under which the copy gets the same file sizes, queue entries and index as the source.
fn config_for_copy(source: &Opened) -> Config {
    let state = &source.state;
    let mut config = Config::default()
        .log_file_size(state.log().files().file_len())
        .queue_file_size(state.queues().files().file_len())
        .index_enabled(source.index_enabled)
        .index_tags(state.config().index_tags)
        .delay_levels(&state.config().delay_levels)
        .dedup_window(state.logged_state().dedup_ids().period())
        // Some of the source's records may lack the whole-record checksum, so the copy must not require it.
        .record_crc(false)
        .delete_interval(Duration::ZERO);
    if let Some(index) = state.index().get() {
        let geometry = index.dir().geometry;
        config = config.index_slots(geometry.slots).index_entries(geometry.entries);
    }
    config.disk = state.config().disk.clone();
    config.is_for_backup = true;
    config
}

/// Gives each queue of the copy the next offset that it has in the source. A replay of the log cannot do so for a queue
/// whose records have all expired.
fn copy_queue_ends(source: &Queues, copy: &QueueView) -> Result<()> {
    let copy_queues = copy.queues();
    for source_queue in source.all() {
        let entries = source_queue.entries();
        if entries.end == 0 {
            continue;
        }
        let copy_queue = copy_queues.get_or_create(source_queue.topic(), source_queue.id());
        if copy_queue.entries().end < entries.end {
            copy_queue.restart_at(copy_queues, entries.end);
        }

        // Only a queue's last entry shows that the queue has been put to since its topic was deleted.
        // In that case the copy needs the entry, or its queue would count as deleted.
        if copy.is_deleted(&copy_queue)? && !entries.is_empty() {
            let last_offset = entries.end - 1;
            let last_entry = source_queue.entry(source.files(), last_offset)?;
            if last_entry.log_offset >= copy.removals().of(source_queue.topic()).deleted_at {
                copy_queue.restart_at(copy_queues, last_offset);
                let was_pushed = copy_queue.push(copy_queues, last_offset, &last_entry, &mut Vec::new());
                copy_queues.count_pushed(u64::from(was_pushed));
            }
        }
    }
    Ok(())
}
