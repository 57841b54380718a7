//! Working out, without changing a byte, what state a store is in and what opening it takes.

use std::sync::Arc;

use super::report::{CutTail, RecoveryReport, Shutdown};
use super::start::{self, IndexStart, QueueStart};
use super::tail::{self, Evidence, Expect};
use super::{features, sizes};
use crate::checkpoint;
use crate::commit_log::{Cut, LogFiles};
use crate::config::Config;
use crate::consume_queue::QueueFiles;
use crate::disk::{Access, DirLock, Disk};
use crate::error::{Error, Result};
use crate::format::checkpoint::{Checkpoint, JavaCheckpoint, TableState};
use crate::format::index::Geometry;
use crate::format::parse_number_name;
use crate::format::queue_table::Row;
use crate::index::IndexDir;
use crate::index::survey::{self as index_survey, Kept};
use crate::layout::Layout;

const JAVA_TOKEN: &[u8] = b"lock";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    ReadOnly,
    Write,
    /// Write, after building the queues again from the whole log.
    RebuildQueues,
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
    pub index: Result<(IndexDir, Kept)>,
    /// Checksums have been checked from here to the end.
    pub checked_from: u64,
    pub last_store_time: i64,
    pub cut: Option<Cut>,
    pub report: RecoveryReport,
}

/// What the small files in the root say.
struct Signs {
    stored: Option<Checkpoint>,
    token: Vec<u8>,
    has_abort: bool,
    is_running: bool,
    java: JavaCheckpoint,
}

impl Signs {
    fn read(disk: &Disk, layout: &Layout, intent: Intent) -> Result<Self> {
        Ok(Self {
            is_running: intent == Intent::ReadOnly && DirLock::is_held(disk, &layout.lock())?,
            has_abort: disk.exists(&layout.abort())?,
            token: disk.read_start(&layout.lock(), 4)?,
            stored: checkpoint::read(disk, layout)?,
            java: checkpoint::read_java(disk, layout)?,
        })
    }

    /// Our checkpoint, unless Java has started on the directory since it was written.
    fn ours(&self) -> Option<&Checkpoint> {
        self.stored.as_ref().filter(|checkpoint| checkpoint.token == *self.token)
    }
}

/// Whether the directory holds a store, or what is left of one.
pub(super) fn holds_a_store(disk: &Disk, layout: &Layout) -> Result<bool> {
    Ok(disk.exists(&layout.log_dir)?
        || disk.exists(&layout.checkpoint())?
        || disk.exists(&layout.java_checkpoint())? && disk.exists(&layout.lock())?)
}

pub(super) fn plan(config: &Config, layout: &Layout, intent: Intent) -> Result<Plan> {
    let disk = &config.disk;
    features::refuse_unsupported(disk, layout)?;
    let signs = Signs::read(disk, layout, intent)?;
    let mut report = RecoveryReport::default();

    let (files, listed) = log_files(config, layout, &signs, intent, &mut report)?;
    let bases: Vec<u64> = listed.iter().map(|file| file.0).collect();
    let trusted =
        signs.ours().map(|ours| recognises(ours, &files).map(|known| known.then_some(ours))).transpose()?.flatten();
    let crashed = signs.has_abort || trusted.is_some_and(|ours| !ours.clean);
    let crashed_at = crashed.then_some(&signs.java);
    let queue_file_len = sizes::queue_file_len(config, layout, trusted, signs.stored.as_ref())?;
    let access = if intent == Intent::ReadOnly { Access::Read } else { Access::Write };
    let queue_files = QueueFiles::new(disk.clone(), layout.queue_dir(), queue_file_len, access);

    let mut start = trusted.cloned().unwrap_or_else(|| blank_checkpoint(&signs, &files));
    let (mut queues, checked_from, mut table_is_current): (QueueStart, u64, bool);
    if let Some(ours) = trusted {
        files.require_crc_from(ours.crc_from);
        (queues, table_is_current) = start::queues_of_checkpoint(&files, &queue_files, ours)?;
        checked_from = ours.last_record.map_or(ours.log_mark, |last| last.log_offset).max(files.start());
        if ours.log_start < files.start() {
            report.damage.push(files.damage(ours.log_start, "the file is missing"));
        }
    } else {
        let foreign = start::foreign(&files, &queue_files, &bases, crashed_at)?;
        (start.log_mark, start.last_record) = (foreign.log_mark, foreign.last_record.map(|(record, _)| record));
        (queues, table_is_current) = (foreign.queues, false);
        // Without our checkpoint, a queue of ours that has vanished whole would go unnoticed.
        if signs.stored.is_none() && signs.token.len() == 4 && signs.token != JAVA_TOKEN && !bases.is_empty() {
            queues.rebuild(&files, format!("{} is missing or damaged", layout.checkpoint().display()));
        }
        checked_from = if crashed && !bases.is_empty() {
            foreign.log_mark
        } else {
            foreign.last_record.map_or(files.start(), |(_, end)| end)
        };
        start.untrimmed = crashed;
    }
    if intent == Intent::RebuildQueues {
        queues.rebuild(&files, "they do not lead up to the log's tail".to_owned());
    }
    if let Some(reason) = &queues.rebuild_reason {
        report.notes.push(format!("the queues are built again from the log: {reason}"));
        (report.queues_rebuilt, start.untrimmed, table_is_current) = (true, true, false);
    }

    let (evidence, expect) = match trusted {
        _ if signs.is_running => (Evidence::None, Expect::Writer),
        Some(_) if !crashed => (Evidence::None, Expect::Zeros),
        Some(ours) if ours.sync_group_cap > 0 => (Evidence::SyncGroups(ours.sync_group_cap), Expect::Anything),
        Some(_) => (Evidence::None, Expect::Anything),
        None => (Evidence::FlushedBefore(signs.java.log_time), Expect::Anything),
    };
    let tail = tail::scan(&files, &bases, checked_from, start.log_mark, evidence, expect)?;
    report.damage.extend(tail::check_chain(&files, &listed, tail.end, !crashed));
    report.damage.extend(tail.damage);
    report.damage.sort_by_key(|damage| damage.log_offset);
    report.damage.dedup_by_key(|damage| damage.log_offset);
    if intent != Intent::ReadOnly && !report.damage.is_empty() {
        return Err(report.damage.swap_remove(0).into());
    }

    let index_listed = index_survey::list(disk, &layout.index_dir())?;
    start.index_enabled = config.index_enabled.unwrap_or(start.index_enabled);
    let index = match sizes::geometry(config, layout, signs.stored.as_ref(), &index_listed) {
        Err(error) if intent != Intent::ReadOnly && start.index_enabled => return Err(error),
        _ if !start.index_enabled => Err(Error::invalid_setting("messageIndexEnable", "the store keeps no key index")),
        Err(error) => Err(error),
        Ok(geometry) => {
            let dir = IndexDir { disk: disk.clone(), dir: layout.index_dir(), geometry };
            let index = match trusted {
                Some(ours) if ours.geometry == geometry => {
                    IndexStart::of_checkpoint(&files, &dir, &index_listed, ours)?
                }
                Some(_) => IndexStart::from_nothing(&files),
                None => IndexStart::foreign(&files, &dir, &index_listed, crashed_at, start.log_mark, tail.end)?,
            };
            (start.geometry, start.index) = (geometry, index_survey::state_of(&index.kept.files, index.mark));
            report.index_rebuilt = index.is_rebuilt && index.mark < tail.end;
            Ok((dir, index.kept))
        }
    };

    (start.queue_file_len, start.queue_mark) = (queue_file_len, queues.mark.max(files.start()));
    (start.log_file_len, start.log_start) = (files.file_len, files.start());
    let hook_mark_holds = trusted.is_some()
        || start.hook_mark == tail.end
        || files.with_record(start.hook_mark, tail.end, |_| ())?.is_ok();
    start.hook_mark = if hook_mark_holds { start.hook_mark.max(files.start()) } else { files.start() };
    report.shutdown = match (signs.is_running, crashed) {
        (true, _) => Shutdown::Running,
        _ if bases.is_empty() && signs.stored.is_none() => Shutdown::New,
        (false, true) => Shutdown::Crashed,
        (false, false) => Shutdown::Clean,
    };
    report.adopted = trusted.is_none() && report.shutdown != Shutdown::New;
    (report.log_end, report.checked_bytes) = (tail.end, tail.end - start.log_mark.clamp(files.start(), tail.end));
    let torn = tail.cut.as_ref().filter(|cut| cut.end() > cut.from);
    report.cut =
        torn.map(|cut| CutTail { log_offset: cut.from, len: cut.end() - cut.from, saved_to: cut.saved_to.clone() });
    let last_store_time = tail.last_store_time.or(start.last_record.map(|last| last.store_timestamp)).unwrap_or(0);
    let files = Arc::new(files);
    Ok(Plan {
        files,
        queue_files,
        start,
        rows: queues.rows,
        table_is_current,
        index,
        checked_from,
        last_store_time,
        cut: tail.cut,
        report,
    })
}

/// The log's files, and the base and length of each.
fn log_files(
    config: &Config,
    layout: &Layout,
    signs: &Signs,
    intent: Intent,
    report: &mut RecoveryReport,
) -> Result<(LogFiles, Vec<(u64, u64)>)> {
    let disk = &config.disk;
    let mut listed = Vec::new();
    for name in disk.list(&layout.log_dir)? {
        let path = layout.log_dir.join(&name);
        let is_on_grid = |base: &u64| signs.ours().is_none_or(|ours| base.is_multiple_of(ours.log_file_len));
        match (parse_number_name(&name, 20).filter(is_on_grid), disk.file_len(&path)?) {
            (Some(base), Some(len)) => listed.push((base, len)),
            _ => report
                .notes
                .push(format!("{} is no log file, and keeps RocketMQ from opening the store", path.display())),
        }
    }
    let mut rescued = Vec::new();
    if let Some(ours) = signs.ours() {
        for name in disk.list(&layout.staging_dir())? {
            let path = layout.staging_dir().join(&name);
            let base = parse_number_name(&name, 20)
                .filter(|&base| base >= ours.log_start && listed.iter().all(|file| file.0 != base));
            if let (Some(base), Some(len)) = (base, disk.file_len(&path)?)
                && disk.read_start(&path, 8)?.iter().any(|&byte| byte != 0)
            {
                report.notes.push(format!("log file {name} had been removed, and is put back from {}", path.display()));
                listed.push((base, len));
                rescued.push(base);
            }
        }
        listed.sort_unstable();
    }
    let file_len = sizes::log_file_len(config, layout, signs.stored.as_ref(), &listed)?;
    if file_len > i32::MAX as u64 {
        report.notes.push(format!(
            "log files of {file_len} bytes work here, but Java's RocketMQ cannot open files of 2 GiB or more"
        ));
    }
    if let Some(&(base, len)) = listed.iter().find(|(base, _)| base % file_len != 0) {
        let reason =
            format!("log file {base:020} has {len} bytes, and its name is no multiple of the file size {file_len}");
        return Err(Error::invalid_setting("mappedFileSizeCommitLog", reason));
    }
    let log_start = listed.first().map(|file| file.0).or(signs.ours().map(|ours| ours.log_start)).unwrap_or(0);
    Ok((LogFiles::new(disk.clone(), layout.clone(), file_len, log_start, rescued, intent != Intent::ReadOnly), listed))
}

/// Whether this is the log that the checkpoint was taken of. A bad record in the place is damage
/// to the same log, which the scan reports; a good but different one is another log.
fn recognises(checkpoint: &Checkpoint, files: &LogFiles) -> Result<bool> {
    let Some(last) = checkpoint.last_record else { return Ok(true) };
    Ok(files.with_record(last.log_offset, u64::MAX, |record| record.store_timestamp() == last.store_timestamp)?
        != Ok(false))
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
        log_file_len: files.file_len,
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
    }
}

/// Four capitals, so never Java's `lock`.
fn new_token() -> [u8; 4] {
    use std::hash::BuildHasher;
    let random = std::hash::RandomState::new().hash_one(std::process::id()).to_be_bytes();
    [0, 1, 2, 3].map(|at| b'A' + random[at] % 26)
}
