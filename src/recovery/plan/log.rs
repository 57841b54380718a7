//! Planning the log: its file length and its start, where it ends, and whether it is damaged.

use super::Planner;
use super::root_files::RootFiles;
use crate::commit_log::{Limits, LogFiles};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::progress::ProgressReporter;
use crate::recovery::intent::Intent;
use crate::recovery::listing::ListedLogFile;
use crate::recovery::log_dirs::{self, FoundLog};
use crate::recovery::report::{RecoveryReport, TornTail, sort_and_dedup_damage};
use crate::recovery::sizes;
use crate::recovery::tail::{self, BeyondEnd, Evidence, LogScan};

/// Finds the log's file length and its start, and returns the handle through which the `listed` files are read.
pub(super) fn log_files(
    config: &Config,
    layout: &Layout,
    intent: Intent,
    root: &RootFiles,
    listed: &[ListedLogFile],
    rescued: Vec<u64>,
    report: &mut RecoveryReport,
) -> Result<LogFiles> {
    let file_len = sizes::log_file_len(config, layout, root.stored.as_ref(), listed)?;
    Limits::from_config(config).check_allows_two_files(file_len)?;
    if file_len > i32::MAX as u64 {
        report.notes.push(format!(
            "log files of {file_len} bytes work here, but Java's RocketMQ cannot open files of 2 GiB or more"
        ));
    }
    if let Some(ListedLogFile { base, len }) = listed.iter().find(|file| file.base % file_len != 0) {
        let reason =
            format!("log file {base:020} has {len} bytes, and its name is no multiple of the file size {file_len}");
        return Err(Error::invalid_setting("mappedFileSizeCommitLog", reason));
    }
    let log_start = match listed.first() {
        Some(oldest) => oldest.base,
        None => root.own_checkpoint().map_or(0, |checkpoint| checkpoint.log_start),
    };
    let is_mapped = !intent.is_read_only();
    let files = LogFiles::new(config, layout.clone(), file_len, log_start, rescued, is_mapped);
    Ok(files)
}

impl Planner<'_> {
    /// Checks the log from the log offset `checked_from` to its end. Damage fails a writable open, and goes into the
    /// report of a read-only one.
    pub(super) fn find_log_end(&mut self, checked_from: u64, progress: &mut ProgressReporter<'_>) -> Result<LogScan> {
        let files = self.files;
        if self.intent != Intent::FinishRepair {
            self.report_damage_at_start();
        } else if self.trusted.is_none() {
            // Only queue entries said that the log went on further, and the repair has dealt with those.
            self.start.log_mark = files.start();
        }

        let durable = checked_from..self.start.log_mark;
        let evidence = self.evidence();
        let beyond_end = self.beyond_end();
        let mut tail = tail::scan(files, &self.bases, durable, evidence, beyond_end, progress)?;
        let was_clean = !self.crashed;
        let file_damage = tail::check_file_list(files, self.listed, tail.end, was_clean);
        self.report.damage.extend(file_damage);
        self.report.damage.append(&mut tail.damage);
        sort_and_dedup_damage(&mut self.report.damage);

        // What looks like damage may be a wrong `storePathCommitLog`, so that error takes precedence.
        self.check_log_dirs()?;
        if !self.intent.is_read_only() && !self.report.damage.is_empty() {
            return Err(self.report.damage.swap_remove(0).into());
        }
        self.report_tail(&tail);
        Ok(tail)
    }

    /// Reports the damage that shows without a scan: the loss of the oldest log file, and an interrupted repair.
    fn report_damage_at_start(&mut self) {
        let files = self.files;
        if let Some(checkpoint) = self.trusted
            && checkpoint.log_start < files.start()
        {
            let damage = files.damage(checkpoint.log_start, "the file is missing");
            self.report.damage.push(damage);
        }
        if self.root.is_being_repaired {
            let damage = files.damage(files.start(), "a repair was interrupted, and must be run again");
            self.report.damage.push(damage);
        }
    }

    /// What can show that a bad record beyond the checkpoint is damage.
    fn evidence(&self) -> Evidence {
        if self.root.is_running {
            return Evidence::None;
        }
        match self.trusted {
            Some(checkpoint) if self.crashed && checkpoint.sync_group_cap > 0 => {
                Evidence::SyncGroups(checkpoint.sync_group_cap)
            }
            Some(_) => Evidence::None,
            None => Evidence::FlushedBefore(self.root.java.log_time),
        }
    }

    /// What the last writer may have left beyond the end of the log.
    fn beyond_end(&self) -> BeyondEnd {
        if self.root.is_running {
            BeyondEnd::RunningWriter
        } else if self.trusted.is_some() && !self.crashed {
            BeyondEnd::Zeros
        } else {
            BeyondEnd::Anything
        }
    }

    fn check_log_dirs(&self) -> Result<()> {
        let found = FoundLog {
            has_files: !self.listed.is_empty(),
            log_start: self.trusted.map_or(0, |checkpoint| checkpoint.log_start),
            seems_damaged: !self.report.damage.is_empty(),
            has_crashed: self.crashed && !self.root.is_running,
        };
        log_dirs::check(self.files.disk(), self.files.layout(), &found)
    }

    fn report_tail(&mut self, tail: &LogScan) {
        let checkpointed_end = self.start.log_mark.clamp(self.files.start(), tail.end);
        self.report.log_end = tail.end;
        self.report.checked_bytes = tail.end - checkpointed_end;
        // A truncation that erases only zeros is no torn tail.
        if let Some(truncation) = &tail.truncation
            && truncation.end() > truncation.from
        {
            self.report.torn_tail = Some(TornTail {
                log_range: truncation.from..truncation.end(),
                saved_to: truncation.saved_to.clone(),
            });
        }
    }
}
