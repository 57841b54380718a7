//! Working out, without changing a byte, what state a store is in and what opening it takes.

use std::sync::Arc;

use super::report::{RecoveryReport, Shutdown, TornTail, in_log_order};
use super::start::{self, IndexStart, QueueStart};
use super::tail::{self, Evidence, Expect, Tail};
use super::{features, listing, log_dirs, sizes};
use crate::checkpoint;
use crate::commit_log::{LogFiles, Truncation};
use crate::config::Config;
use crate::consume_queue::QueueFiles;
use crate::disk::{Access, DirLock, Disk};
use crate::error::{Error, Result};
use crate::format::checkpoint::{Checkpoint, JavaCheckpoint, TableState};
use crate::format::index::Geometry;
use crate::format::queue_table::Row;
use crate::index::IndexDir;
use crate::index::survey::{self as index_survey, KeptFiles};
use crate::layout::Layout;
use crate::progress::ProgressReporter;
use crate::removals::Removals;

pub(super) const GAP_REASON: &str = "they do not lead up to the log's tail";
const JAVA_TOKEN: &[u8] = b"lock";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    ReadOnly,
    /// Read-only, with the queues as they are found: a repair needs to know what they once held.
    PlanRepair,
    /// The same, by the holder of the lock.
    Examine,
    Write,
    /// Write, after building the queues again because a replay found a gap in one.
    FillGap,
    /// Write, after building queues and index again.
    Rebuild,
    /// The same, on a log whose holes have just been filled.
    FinishRepair,
    /// Write, on a log whose tail has just been copied there and synced.
    Backup,
}

impl Intent {
    pub fn is_read_only(self) -> bool {
        self == Self::ReadOnly || self.is_for_repair()
    }

    pub fn is_for_repair(self) -> bool {
        matches!(self, Self::PlanRepair | Self::Examine)
    }

    fn rebuilds_all(self) -> bool {
        matches!(self, Self::Rebuild | Self::FinishRepair)
    }
}

pub(super) struct Plan {
    pub files: Arc<LogFiles>,
    pub queue_files: QueueFiles,
    /// The state to go on from, as a checkpoint that is true of the files.
    pub start: Checkpoint,
    pub rows: Vec<Row>,
    /// The checkpoint's table holds exactly these rows.
    pub table_is_current: bool,
    /// `Err` holds why there is no index to use.
    pub index: Result<(IndexDir, KeptFiles)>,
    /// Checksums have been checked from here to the end.
    pub checked_from: u64,
    pub last_store_time: i64,
    pub cut: Option<Truncation>,
    pub queue_rebuild_reason: Option<String>,
    pub removals: Removals,
    pub report: RecoveryReport,
}

/// What the small files in the root say.
struct Signs {
    stored: Option<Checkpoint>,
    token: Vec<u8>,
    has_abort: bool,
    is_running: bool,
    /// A repair has begun to fill holes, so no mark need be a record boundary any more.
    is_being_repaired: bool,
    java: JavaCheckpoint,
}

impl Signs {
    fn read(disk: &Disk, layout: &Layout, intent: Intent) -> Result<Self> {
        Ok(Self {
            is_running: matches!(intent, Intent::ReadOnly | Intent::PlanRepair)
                && DirLock::is_held(disk, &layout.lock())?,
            is_being_repaired: disk.exists(&layout.repair_marker())?,
            has_abort: disk.exists(&layout.abort())?,
            token: disk.read_prefix(&layout.lock(), 4)?,
            stored: checkpoint::read(disk, layout)?,
            java: checkpoint::read_java(disk, layout)?,
        })
    }

    /// Our checkpoint, unless Java has started on the directory since it was written.
    fn ours(&self) -> Option<&Checkpoint> {
        self.stored
            .as_ref()
            .filter(|checkpoint| checkpoint.token == *self.token)
    }
}

/// Whether the directory holds a store, or what is left of one.
pub(super) fn holds_a_store(disk: &Disk, layout: &Layout) -> Result<bool> {
    Ok(layout.has_log_dir(disk)?
        || disk.exists(&layout.checkpoint())?
        || disk.exists(&layout.java_checkpoint())? && disk.exists(&layout.lock())?)
}

pub(super) fn plan(config: &Config, layout: &Layout, intent: Intent, meter: &mut ProgressReporter<'_>) -> Result<Plan> {
    features::refuse_unsupported(&config.disk, layout)?;
    let signs = Signs::read(&config.disk, layout, intent)?;
    let mut report = RecoveryReport::default();
    let (files, listed) = listing::log_files(config, layout, signs.stored.as_ref(), signs.ours(), intent, &mut report)?;
    if config.disk.exists(&layout.backup_marker())? {
        report.notes.push(format!(
            "this is a backup that has not finished, and may lack messages; run it again, or delete {} to accept it",
            layout.backup_marker().display()
        ));
    }
    let trusted = match signs.ours() {
        Some(ours) if signs.is_being_repaired || recognises(ours, &files)? => Some(ours),
        _ => None,
    };
    let crashed = signs.has_abort || trusted.is_some_and(|ours| !ours.clean);
    report.shutdown = match (signs.is_running, crashed) {
        (true, _) => Shutdown::Running,
        _ if listed.is_empty() && signs.stored.is_none() => Shutdown::New,
        (false, true) => Shutdown::Crashed,
        (false, false) => Shutdown::Clean,
    };
    report.adopted = trusted.is_none() && report.shutdown != Shutdown::New;

    if !config.log_dirs.is_empty()
        && !listed.is_empty()
        && signs.stored.is_none()
        && !config.disk.exists(&layout.java_checkpoint())?
    {
        let root = layout.root().display();
        report.notes.push(format!(
            "{root} holds no store, but storePathCommitLog holds a log, which may be another store's"
        ));
    }

    let queue_file_len = sizes::queue_file_len(config, layout, trusted, signs.stored.as_ref())?;
    let access = if intent.is_read_only() {
        Access::Read
    } else {
        Access::Write
    };
    let queue_files = QueueFiles::new(
        config.disk.clone(),
        layout.queue_dir(),
        queue_file_len,
        access,
        config.queue_files_cap(),
    );
    let removals = Removals::load(
        &config.disk,
        layout,
        signs.stored.as_ref().is_some_and(|stored| stored.has_removals),
    )?;
    let start = trusted.cloned().unwrap_or_else(|| blank_checkpoint(&signs, &files));
    let bases = listed.iter().map(|file| file.0).collect();
    let mut planner = Planner {
        config,
        intent,
        signs: &signs,
        trusted,
        crashed,
        files: &files,
        bases,
        start,
        report,
    };

    let (queues, checked_from, table_is_current) =
        planner.queues(&queue_files, (!removals.was_lost()).then_some(&removals))?;
    let tail = planner.tail(&listed, checked_from, meter)?;
    let index = planner.index(tail.end)?;
    planner.hook_mark(tail.end)?;

    let Planner { mut start, report, .. } = planner;
    (start.queue_file_len, start.queue_mark) = (queue_file_len, queues.mark.max(files.start()));
    (start.log_file_len, start.log_start) = (files.file_len(), files.start());
    Ok(Plan {
        last_store_time: tail
            .last_store_time
            .or(start.last_record.map(|last| last.store_timestamp))
            .unwrap_or(0),
        files: Arc::new(files),
        queue_files,
        start,
        rows: queues.rows,
        table_is_current,
        index,
        checked_from,
        cut: tail.cut,
        queue_rebuild_reason: queues.rebuild_reason,
        removals,
        report,
    })
}

/// Fills in `start` and `report`, one kind of file after another.
struct Planner<'a> {
    config: &'a Config,
    intent: Intent,
    signs: &'a Signs,
    trusted: Option<&'a Checkpoint>,
    crashed: bool,
    files: &'a LogFiles,
    bases: Vec<u64>,
    start: Checkpoint,
    report: RecoveryReport,
}

impl Planner<'_> {
    /// The queues, the offset from which the log must be checked, and whether the table holds these rows.
    /// `removals` is absent if their file is lost.
    fn queues(&mut self, queue_files: &QueueFiles, removals: Option<&Removals>) -> Result<(QueueStart, u64, bool)> {
        let Self {
            signs, files, start, ..
        } = self;
        let (mut queues, mut checked_from, mut table_is_current);
        if let Some(ours) = self.trusted {
            files.require_crc_from(ours.crc_from);
            (queues, table_is_current) = start::queues_of_checkpoint(files, queue_files, ours)?;
            checked_from = ours
                .last_record
                .map_or(ours.log_mark, |last| last.log_offset)
                .max(files.start());
        } else {
            let foreign = start::foreign(files, queue_files, &self.bases, self.crashed.then_some(&signs.java))?;
            (start.log_mark, start.last_record) = (foreign.log_mark, foreign.last_record.map(|(record, _)| record));
            (queues, table_is_current, start.untrimmed) = (foreign.queues, false, self.crashed);
            checked_from = match foreign.last_record {
                _ if self.crashed && !self.bases.is_empty() => foreign.log_mark,
                last => last.map_or(files.start(), |(_, end)| end),
            };
            // Without our checkpoint, a queue of ours that has vanished whole would go unnoticed.
            let was_ours = signs.token != JAVA_TOKEN && (signs.stored.is_some() || signs.token.len() == 4);
            if was_ours && !self.bases.is_empty() {
                let (checkpoint, lock) = (files.layout().checkpoint(), files.layout().lock());
                queues.rebuild(
                    files,
                    format!("{} or {} is missing or damaged", checkpoint.display(), lock.display()),
                );
            }
        }
        if removals.is_none() {
            queues.rebuild(
                files,
                format!("{} is missing or damaged", files.layout().removals().display()),
            );
        }
        if self.intent == Intent::FillGap {
            queues.rebuild(files, GAP_REASON.to_owned());
        }
        let note = queues
            .rebuild_reason
            .iter()
            .map(|reason| format!("the queues must be built again from the log: {reason}"));
        self.report.notes.extend(note.filter(|_| !self.intent.rebuilds_all()));
        if self.intent.rebuilds_all() {
            queues.rebuild(files, String::new());
        }
        if queues.rebuild_reason.is_some() {
            (self.report.queues_rebuilt, start.untrimmed, table_is_current) = (true, true, false);
            removals.map_or(Ok(()), |removals| {
                queues.keep_signs_of_life(files, queue_files, removals)
            })?;
        }
        // A rebuild forgets where the queues end, which a repair would need. So all damage must show before it begins.
        if queues.rebuild_reason.is_some() || signs.is_being_repaired {
            (checked_from, start.last_record) = (files.start(), None);
        }
        if let Some(as_found) = queues.as_found.take().filter(|_| self.intent.is_for_repair()) {
            (queues.rows, queues.mark) = as_found;
        }
        Ok((queues, checked_from, table_is_current))
    }

    /// `listed` has each log file's base and length.
    fn tail(&mut self, listed: &[(u64, u64)], checked_from: u64, meter: &mut ProgressReporter<'_>) -> Result<Tail> {
        let Self {
            signs,
            files,
            start,
            report,
            ..
        } = self;
        if self.intent != Intent::FinishRepair {
            let lost_start = self
                .trusted
                .map(|ours| ours.log_start)
                .filter(|&log_start| log_start < files.start());
            report
                .damage
                .extend(lost_start.map(|log_start| files.damage(log_start, "the file is missing")));
            let interrupted = || files.damage(files.start(), "a repair was interrupted, and must be run again");
            report.damage.extend(signs.is_being_repaired.then(interrupted));
        } else if self.trusted.is_none() {
            // Only queue entries said that the log went on further, and the repair has dealt with those.
            start.log_mark = files.start();
        }
        let (evidence, expect) = match self.trusted {
            _ if signs.is_running => (Evidence::None, Expect::Writer),
            Some(_) if !self.crashed => (Evidence::None, Expect::Zeros),
            Some(ours) if ours.sync_group_cap > 0 => (Evidence::SyncGroups(ours.sync_group_cap), Expect::Anything),
            Some(_) => (Evidence::None, Expect::Anything),
            None => (Evidence::FlushedBefore(signs.java.log_time), Expect::Anything),
        };
        let mut tail = tail::scan(
            files,
            &self.bases,
            checked_from..start.log_mark,
            evidence,
            expect,
            meter,
        )?;
        report
            .damage
            .extend(tail::check_chain(files, listed, tail.end, !self.crashed));
        report.damage.append(&mut tail.damage);
        in_log_order(&mut report.damage);
        let (log_start, seems_damaged) = (self.trusted.map_or(0, |ours| ours.log_start), !report.damage.is_empty());
        let found = log_dirs::Found {
            has_files: !listed.is_empty(),
            start: log_start,
            seems_damaged,
            has_crashed: self.crashed && !signs.is_running,
        };
        log_dirs::check(files.disk(), files.layout(), &found)?;
        if !self.intent.is_read_only() && !report.damage.is_empty() {
            return Err(report.damage.swap_remove(0).into());
        }
        (report.log_end, report.checked_bytes) = (tail.end, tail.end - start.log_mark.clamp(files.start(), tail.end));
        let torn = tail.cut.as_ref().filter(|cut| cut.end() > cut.from);
        report.torn_tail = torn.map(|cut| TornTail {
            log_range: cut.from..cut.end(),
            saved_to: cut.saved_to.clone(),
        });
        Ok(tail)
    }

    /// The inner error says why there is no index to use.
    fn index(&mut self, log_end: u64) -> Result<Result<(IndexDir, KeptFiles)>> {
        let Self {
            config,
            signs,
            files,
            start,
            ..
        } = self;
        start.index_enabled = config.index_enabled.unwrap_or(start.index_enabled);
        if !start.index_enabled {
            if self.intent.rebuilds_all() {
                start.index = Default::default();
            }
            return Ok(Err(Error::invalid_setting(
                "messageIndexEnable",
                "the store keeps no key index",
            )));
        }
        let (disk, dir) = (config.disk.clone(), files.layout().index_dir());
        let listed = index_survey::list(&disk, &dir)?;
        let dir = match sizes::geometry(config, files.layout(), signs.stored.as_ref(), &listed) {
            Ok(geometry) => IndexDir { disk, dir, geometry },
            Err(error) => {
                return if self.intent.is_read_only() {
                    Ok(Err(error))
                } else {
                    Err(error)
                };
            }
        };
        let index = match self.trusted {
            _ if self.intent.rebuilds_all() => IndexStart::from_nothing(files),
            Some(ours) if ours.geometry == dir.geometry || ours.index.last_name == 0 => {
                IndexStart::of_checkpoint(files, &dir, &listed, ours)?
            }
            Some(_) => IndexStart::from_nothing(files),
            None => IndexStart::foreign(
                files,
                &dir,
                &listed,
                self.crashed.then_some(&signs.java),
                start.log_mark,
                log_end,
            )?,
        };
        (start.geometry, start.index) = (
            dir.geometry,
            index_survey::checkpoint_state_of(&index.kept.files, index.mark),
        );
        self.report.index_rebuilt = index.is_rebuilt && index.mark < log_end;
        Ok(Ok((dir, index.kept)))
    }

    /// Keeps the hooks' mark on a record boundary.
    fn hook_mark(&mut self, log_end: u64) -> Result<()> {
        let (files, mark) = (self.files, self.start.hook_mark.max(self.files.start()));
        self.start.hook_mark = match self.trusted {
            Some(_) if self.intent == Intent::FinishRepair => files.next_good_record(mark, log_end)?.unwrap_or(log_end),
            Some(_) => mark,
            None if mark == log_end || files.with_record(mark, log_end, |_| ())?.is_ok() => mark,
            None => files.start(),
        };
        Ok(())
    }
}

/// Whether this is the log that the checkpoint was taken of. A bad record in the place is damage
/// to the same log, which the scan reports; a good but different one is another log.
fn recognises(checkpoint: &Checkpoint, files: &LogFiles) -> Result<bool> {
    let Some(last) = checkpoint.last_record else {
        return Ok(true);
    };
    Ok(files.with_record(last.log_offset, u64::MAX, |record| {
        record.store_timestamp() == last.store_timestamp
    })? != Ok(false))
}

/// A checkpoint that vouches for nothing, and keeps what a stale one knew that is still of use.
fn blank_checkpoint(signs: &Signs, files: &LogFiles) -> Checkpoint {
    let stale = signs.stored.as_ref();
    Checkpoint {
        sequence: stale.map_or(0, |stale| stale.sequence),
        token: new_token(),
        clean: false,
        untrimmed: false,
        index_enabled: stale.is_none_or(|stale| stale.index_enabled),
        log_file_len: files.file_len(),
        queue_file_len: 0,
        geometry: stale.map_or(Geometry::DEFAULT, |stale| stale.geometry),
        log_start: files.start(),
        log_mark: files.start(),
        last_record: None,
        crc_from: u64::MAX,
        sync_group_cap: 0,
        queue_mark: files.start(),
        table: stale.map_or(TableState::default(), |stale| stale.table),
        index: Default::default(),
        hook_mark: stale.map_or(0, |stale| stale.hook_mark),
        has_removals: stale.is_some_and(|stale| stale.has_removals),
    }
}

/// Four capitals, so never Java's `lock`.
fn new_token() -> [u8; 4] {
    use std::hash::BuildHasher;
    let random = std::hash::RandomState::new().hash_one(std::process::id()).to_be_bytes();
    [0, 1, 2, 3].map(|at| b'A' + random[at] % 26)
}
