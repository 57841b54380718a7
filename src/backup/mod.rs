//! Backups: a second store that follows the first, a run at a time.
//!
//! Only what cannot be derived is copied: the log, compacted data, removals and `config/`. The
//! copy then recovers as after a crash, and so builds queues and an index that are true of its log.

mod copy;
mod origin;

use std::ops::Range;
use std::path::Path;

use crate::config::Config;
use crate::disk::DirLock;
use crate::dispatch::Depth;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::progress::{Progress, ProgressReporter};
use crate::recovery::StoreState;
use crate::recovery::{self, Intent, Opened, Writable};
use crate::retention::Expiry;

/// How often retention or compaction in the source may overtake a backup, which each time goes on from where it is.
const MAX_ATTEMPTS: usize = 20;

/// What [`backup`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// The log offsets that the copy now has.
    pub log_range: Range<u64>,
    /// The bytes of log and of compacted data that this run copied.
    pub copied_bytes: u64,
}

/// Makes `dest` a copy of the store in `dir`, with its topics and offsets, as of some moment during the call.
///
/// The store may be running, in this process or another. `dest` must be new, empty or an earlier
/// backup of it, which then gets only what is new, and loses what has expired. A backup that is
/// interrupted can be run again. The copy is a store, with its log in one directory.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
/// # store.put(&mqstore::Message::new("orders", "paid"))?;
/// # store.close()?;
/// # let dir = scratch.path();
/// # let other = tempfile::tempdir().unwrap();
/// # let dest = other.path();
/// let config = mqstore::Config::default();
/// mqstore::backup(dir, dest, &config, |_| ())?;
/// assert_eq!(mqstore::backup(dir, dest, &config, |_| ())?.copied_bytes, 0);
/// # Ok::<(), mqstore::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidRequest`] if `dest` holds anything else, [`Error::Damaged`] or [`Error::BadMetadata`] if what is to be
/// copied is damaged, [`Error::Locked`] while `dest` is open, and otherwise as for
/// [`Store::open_read_only`](crate::Store::open_read_only).
pub fn backup(
    dir: impl AsRef<Path>,
    dest: impl AsRef<Path>,
    config: &Config,
    mut progress: impl FnMut(Progress),
) -> Result<Backup> {
    let from = Layout::checked(dir.as_ref(), config)?;
    let to = Layout::checked(dest.as_ref(), &Config::default())?;
    let (mut meter, mut copied_bytes) = (ProgressReporter::new(Some(&mut progress)), 0);
    for _ in 0..MAX_ATTEMPTS {
        // Read before the log, the offsets in them lie within what is copied.
        let metadata = copy::read_metadata(&config.disk, &from)?;
        let source = recovery::open_read_only(config, &from, Intent::ReadOnly)?;
        if let Some(damage) = source.report.damage.first() {
            return Err(damage.clone().into());
        }
        source.state.metadata().last_error().map_or(Ok(()), Err)?;
        if config.disk.exists(&from.backup_marker())? {
            return Err(Error::invalid_request(format!(
                "{} is itself a backup that has not finished; to accept it as it is, delete {}",
                from.root().display(),
                from.backup_marker().display()
            )));
        }
        let mut run = Run {
            source: &source,
            to: &to,
            config: config_of_copy(&source),
            meter: &mut meter,
            copied_bytes: &mut copied_bytes,
        };
        if let Some(log_range) = run.attempt(&metadata)? {
            return Ok(Backup {
                log_range,
                copied_bytes,
            });
        }
    }
    Err(Error::invalid_request(
        "the store's retention or compaction kept overtaking the backup; run it again when the store is less busy",
    ))
}

/// Our checksum is not required of the copy's records, since some of the source's may lack it.
fn config_of_copy(source: &Opened) -> Config {
    let state = &source.state;
    let mut config = Config::default()
        .log_file_size(state.log().files().file_len())
        .queue_file_size(state.queues().files().file_len());
    if let Some(index) = state.index().get() {
        config = config
            .index_slots(index.dir().geometry.slots)
            .index_entries(index.dir().geometry.entries);
    }
    (config.disk, config.is_for_backup) = (state.config().disk.clone(), true);
    let config = config
        .index_enabled(source.index_enabled)
        .index_tags(state.config().index_tags);
    config
        .delay_levels(&state.config().delay_levels)
        .record_crc(false)
        .delete_interval(std::time::Duration::ZERO)
}

struct Run<'a, 'b> {
    source: &'a Opened,
    to: &'a Layout,
    config: Config,
    meter: &'a mut ProgressReporter<'b>,
    copied_bytes: &'a mut u64,
}

impl Run<'_, '_> {
    /// Returns the copy's log offsets, or `None` if the source has deleted something that was needed.
    fn attempt(&mut self, metadata: &[(String, Vec<u8>)]) -> Result<Option<Range<u64>>> {
        let (source, to, disk) = (&self.source.state, self.to, self.config.disk.clone());
        let log = self.source.log_start..self.source.report.log_end;
        let Some(held) = copy::hold(source, &log)? else {
            return Ok(None);
        };

        origin::claim(&disk, source.layout(), to)?;
        let Some((lock, from)) = self.prepare(recovery::lock(&self.config, to)?, &held)? else {
            return Ok(None);
        };
        crate::checkpoint::mark_running(&disk, to)?;

        let Some(log_bytes) = copy::log(source, from..log.end, to, self.meter)? else {
            return Ok(None);
        };
        *self.copied_bytes += log_bytes;
        let Some(compacted_bytes) = copy::compacted(source, &held, to)? else {
            return Ok(None);
        };
        *self.copied_bytes += compacted_bytes;
        copy::removals(source, to)?;
        let _lock = self.settle(lock, &log)?;
        // Last, since an open would pull back the offsets of the queues that have yet to get their ends.
        copy::write_metadata(&disk, to, metadata)?;
        disk.remove_durably(&to.backup_marker()).map(|()| Some(log))
    }

    /// Recovers and checks an earlier copy, and marks it as unfinished. Returns the log offset to copy from.
    fn prepare(&mut self, lock: DirLock, held: &copy::Held) -> Result<Option<(DirLock, u64)>> {
        let source_start = self.source.log_start;
        let (disk, to) = (self.config.disk.clone(), self.to);
        disk.create_dir_durably(&to.default_log_dir())?;
        let has_earlier = disk.exists(&to.checkpoint())? || !disk.list(&to.default_log_dir())?.is_empty();
        if !has_earlier {
            return origin::begin(&disk, to, self.source).map(|()| Some((lock, source_start)));
        }
        let (earlier, mut writable) = self.open(lock, Intent::Write)?;
        recovery::close(&earlier.state, &writable.checkpointer, &mut writable.allocator)?;
        origin::check_follows(&earlier, self.source)?;
        origin::begin(&disk, to, self.source)?;
        if earlier.report.log_end < source_start {
            // The source has expired all of it. Once the copy has what compaction kept of that, it does so too, in one step.
            let Some(compacted_bytes) = copy::compacted(&self.source.state, held, to)? else {
                return Ok(None);
            };
            *self.copied_bytes += compacted_bytes;
            writable.checkpointer.skip_to(source_start)?;
            return self.prepare(writable.lock, held);
        }
        if earlier.report.log_end == earlier.log_start {
            writable.checkpointer.empty_all_queues()?;
        }
        Ok(Some((writable.lock, earlier.report.log_end)))
    }

    fn open(&mut self, lock: DirLock, intent: Intent) -> Result<(Opened, Writable)> {
        recovery::open_writable(&self.config, self.to, lock, intent, self.meter)
    }

    /// Builds the copy's queues and index, and expires what the source has.
    fn settle(&mut self, lock: DirLock, log: &Range<u64>) -> Result<DirLock> {
        let (Opened { state, report, .. }, mut writable) = self.open(lock, Intent::Backup)?;
        if report.log_end != log.end {
            return Err(state
                .log()
                .files()
                .damage(report.log_end, "the copy does not read back as it was written")
                .into());
        }
        seed_ends(&self.source.state, &state)?;
        state.log().flush()?;
        writable.checkpointer.checkpoint(Depth::WithIndex)?;
        Expiry::new(
            state.log().clone(),
            state.queue_view().clone(),
            state.config().delete_interval,
        )
        .advance(&writable.checkpointer, log.start)?;
        recovery::close(&state, &writable.checkpointer, &mut writable.allocator)?;
        Ok(writable.lock)
    }
}

/// A queue whose records have all expired keeps its next offset.
fn seed_ends(source: &StoreState, copy: &StoreState) -> Result<()> {
    for queue in source.queues().all().iter().filter(|queue| queue.entries().end > 0) {
        let (copied, end) = (
            copy.queues().get_or_create(queue.topic(), queue.id()),
            queue.entries().end,
        );
        if copied.entries().end < end {
            copied.restart_at(copy.queues(), end);
        }
        // Only its last entry says that a deleted queue has been put to since.
        if copy.queue_view().is_deleted(&copied)? && !queue.entries().is_empty() {
            let last = queue.entry(source.queues().files(), end - 1)?;
            if last.log_offset >= copy.removals().of(queue.topic()).deleted_at {
                copied.restart_at(copy.queues(), end - 1);
                copy.queues()
                    .count_pushed(copied.push(copy.queues(), end - 1, &last, &mut Vec::new()).into());
            }
        }
    }
    Ok(())
}
