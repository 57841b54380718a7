//! Finding the log's files.

use super::plan::Intent;
use super::report::RecoveryReport;
use super::sizes;
use crate::commit_log::{Limits, LogFiles};
use crate::config::Config;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::format::checkpoint::Checkpoint;
use crate::format::parse_offset_name;
use crate::layout::Layout;

/// The log's files, and the base and length of each. `ours` is `stored`, unless Java has run since.
pub(super) fn log_files(
    config: &Config,
    layout: &Layout,
    stored: Option<&Checkpoint>,
    ours: Option<&Checkpoint>,
    intent: Intent,
    report: &mut RecoveryReport,
) -> Result<(LogFiles, Vec<(u64, u64)>)> {
    let disk = &config.disk;
    let mut listed = Vec::new();
    for dir in layout.log_dirs() {
        for name in disk.list(dir)? {
            let path = dir.join(&name);
            let is_on_grid = |base: &u64| ours.is_none_or(|ours| base.is_multiple_of(ours.log_file_len));
            match (parse_offset_name(&name).filter(is_on_grid), disk.file_len(&path)?) {
                // Retention has given it up, and will delete it.
                (Some(base), _) if ours.is_some_and(|ours| base < ours.log_start) => {}
                (Some(base), Some(len)) => listed.push((base, len)),
                _ if is_unfinished_copy(&name) => {}
                _ => report.notes.push(format!(
                    "{} is no log file, and keeps RocketMQ from opening the store",
                    path.display()
                )),
            }
        }
    }
    listed.sort_unstable();
    if let Some(pair) = listed.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let reason = format!("log file {:020} is in two of its directories", pair[0].0);
        return Err(Error::invalid_setting("storePathCommitLog", reason));
    }
    let mut rescued = Vec::new();
    if let Some(ours) = ours {
        for name in disk.list(&layout.staging_dir())? {
            let path = layout.staging_dir().join(&name);
            let base = parse_offset_name(&name)
                .filter(|&base| base >= ours.log_start && listed.iter().all(|file| file.0 != base));
            if let (Some(base), Some(len)) = (base, disk.file_len(&path)?)
                && disk.read_prefix(&path, 8)?.iter().any(|&byte| byte != 0)
                // A running store may have begun it since the log was listed.
                && !layout.has_log_file(disk, base)
            {
                report.notes.push(format!(
                    "log file {name} had been removed, and is put back from {}",
                    path.display()
                ));
                listed.push((base, len));
                rescued.push(base);
            }
        }
        listed.sort_unstable();
    }
    let file_len = sizes::log_file_len(config, layout, stored, &listed)?;
    Limits::of(config).check_possible(file_len)?;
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
    let log_start = listed
        .first()
        .map(|file| file.0)
        .or(ours.map(|ours| ours.log_start))
        .unwrap_or(0);
    Ok((
        LogFiles::new(
            config,
            layout.clone(),
            file_len,
            log_start,
            rescued,
            !intent.is_read_only(),
        ),
        listed,
    ))
}

/// What a crash leaves of [`LogFiles::detach_readers`].
pub(super) fn is_unfinished_copy(name: &str) -> bool {
    name.split_once('.')
        .is_some_and(|(stem, rest)| rest == Disk::TEMP_EXTENSION && parse_offset_name(stem).is_some())
}
