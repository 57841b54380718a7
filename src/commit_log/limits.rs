//! The disk limits. The log takes its room a whole file at a time, so that is how they are kept.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use super::LogFiles;
use crate::config::Config;
use crate::disk::Space;
use crate::error::{Error, Result};
use crate::format::offset_name;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    percent: Option<u8>,
    min_free: Option<u64>,
    max_log_len: Option<u64>,
    /// Bytes that count as free, since they soon will be.
    freed_soon: u64,
}

/// How far a limit is exceeded.
struct Excess {
    bytes: u64,
    error: Error,
}

impl Limits {
    pub fn of(config: &Config) -> Self {
        Self {
            percent: config.disk_limit_percent,
            min_free: config.disk_min_free,
            max_log_len: config.max_log_size,
            freed_soon: 0,
        }
    }

    /// The limits at which forced cleaning deletes files. `freed_soon` bytes count as free already.
    pub fn for_forced_cleaning(config: &Config, freed_soon: u64) -> Self {
        let percent = [config.disk_limit_percent, config.clean_forcibly_percent]
            .into_iter()
            .flatten()
            .min();
        Self {
            percent,
            freed_soon,
            ..Self::of(config)
        }
    }

    /// Fails if the log could never move on to another file.
    pub fn check_possible(&self, file_len: u64) -> Result<()> {
        match self.max_log_len {
            Some(most) if most < 2 * file_len => Err(Error::invalid_setting(
                "maxCommitLogBytes",
                format!("{most} bytes are less than two log files of {file_len}"),
            )),
            _ => Ok(()),
        }
    }

    /// Why puts must be refused even where the files up to `end` have room for them.
    pub fn exceeded(&self, files: &LogFiles, end: u64) -> Result<Option<Error>> {
        Ok(self.place(files, end, 0)?.err().map(|excess| excess.error))
    }

    /// The path for a new file that starts at `base`, in the first directory that has room for it.
    pub fn place_file(&self, files: &LogFiles, base: u64) -> Result<PathBuf> {
        let dir = self
            .place(files, base + files.file_len(), files.file_len())?
            .map_err(|excess| excess.error)?;
        Ok(dir.join(offset_name(base)))
    }

    /// The bytes that must be freed before the log may reach `end`, with `more` bytes of files yet to be made.
    pub fn lack(&self, files: &LogFiles, end: u64, more: u64) -> Result<u64> {
        Ok(self.place(files, end, more)?.err().map_or(0, |excess| excess.bytes))
    }

    fn place<'a>(&self, files: &'a LogFiles, end: u64, more: u64) -> Result<Result<&'a Path, Excess>> {
        let mut least: Option<Excess> = None;
        for dir in files
            .layout()
            .log_dirs_for_file((end / files.file_len()).saturating_sub(1))
        {
            let Some(excess) = self.excess(files, dir, end, more)? else {
                return Ok(Ok(dir));
            };
            least = Some(least.filter(|least| least.bytes <= excess.bytes).unwrap_or(excess));
        }
        Ok(Err(least.expect("a layout has a directory for new files")))
    }

    fn excess(&self, files: &LogFiles, dir: &Path, end: u64, more: u64) -> Result<Option<Excess>> {
        let is_measured = more > 0 || self.percent.is_some() || self.min_free.is_some();
        let Space { used, free } = if is_measured {
            files.disk().space(dir)?
        } else {
            Space { used: 0, free: 0 }
        };
        let (used, free) = (used.saturating_sub(self.freed_soon), free + used.min(self.freed_soon));
        let (size, log_len) = (used + free, end.saturating_sub(files.start()));
        let next = if more > 0 {
            format!(", and the next log file takes {more}")
        } else {
            String::new()
        };
        let by_size = self.max_log_len.map(|most| {
            (
                log_len.saturating_sub(most),
                format!(
                    "maxCommitLogBytes is {most}; the log has {} bytes{next}",
                    log_len - more
                ),
            )
        });
        let by_free = self.min_free.map(|least| {
            (
                least.saturating_add(more).saturating_sub(free),
                format!("diskMinFreeBytes is {least}; {free} bytes are free{next}"),
            )
        });
        let by_percent = self.percent.map(|percent| {
            let figures = format!(
                "{used} of {size} bytes ({}%) are used{next}",
                percent_used(Space { used, free })
            );
            (
                (used + more).saturating_sub(size / 100 * u64::from(percent)),
                format!("diskSpaceWarningLevelRatio is {percent}%; {figures}"),
            )
        });
        let kept_free =
            Some(files.kept_free.load(SeqCst)).filter(|&kept| kept > 0 && more > 0 && end - files.start() > 2 * more);
        let kept_free = kept_free.filter(|_| files.disk().on_same_device(dir, files.layout().root()).unwrap_or(true));
        let for_compaction = kept_free.map(|kept| {
            (
                (kept + more).saturating_sub(free),
                format!("compacted topics need {kept} bytes to stay free; {free} are{next}"),
            )
        });
        let limits = [by_size, by_free, by_percent, for_compaction]
            .into_iter()
            .flatten()
            .map(|(bytes, limit)| (bytes, Some(limit)));
        let worst = limits
            .chain([(more.saturating_sub(free), None)])
            .filter(|(bytes, _)| *bytes > 0)
            .max();
        Ok(worst.map(|(bytes, limit)| {
            let path = if limit.is_some() {
                dir.to_owned()
            } else {
                dir.join(offset_name(end - more))
            };
            Excess {
                bytes,
                error: Error::DiskFull { path, limit },
            }
        }))
    }
}

/// As `df` counts it.
pub(crate) fn percent_used(Space { used, free }: Space) -> u64 {
    (u128::from(used) * 100).div_ceil(u128::from(used + free).max(1)) as u64
}
