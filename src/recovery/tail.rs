//! Finding the end of the log, and telling a torn tail, which is truncated, from damage, which is not.
//!
//! A bad record below the checkpoint's log mark is damage. A bad record beyond the mark is the start of a torn tail,
//! unless a good record further on proves that the bad one had been on disk.
//!
//! The scan starts at the checkpoint's last record unless the queues are rebuilt, so older damage shows only to a read
//! or to `verify`.

use std::ops::Range;

use super::good_run;
use super::listing::ListedLogFile;
use super::sequence::Sequence;
use crate::commit_log::{Check, Cursor, LogFiles, Step, Truncation};
use crate::disk::Access;
use crate::error::{Damage, Result};
use crate::format::atomic_write::WriteTracker;
use crate::format::record::Flaw;
use crate::progress::ProgressReporter;

/// What can show that a bad record beyond the checkpoint had nevertheless been on disk.
#[derive(Clone, Copy)]
pub(super) enum Evidence {
    None,
    /// The writer was in sync mode, and never wrote more than this many bytes, or into a later file, without a sync.
    SyncGroups(u64),
    /// RocketMQ had flushed the records that were stored before this time.
    FlushedBefore(i64),
}

/// What may lie beyond the log's last record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BeyondEnd {
    /// mqstore closed the store cleanly, and so left nothing there.
    Zeros,
    /// A crash or another program may have left a torn tail.
    Anything,
    /// Another process is writing there right now.
    RunningWriter,
}

/// The result of a [`scan`].
pub(super) struct LogScan {
    /// The log offset at which the log ends.
    pub end: u64,
    /// The store time of the last good record that the scan saw.
    pub last_store_time: Option<i64>,
    /// What must be erased beyond `end` before new records are written.
    pub truncation: Option<Truncation>,
    pub damage: Vec<Damage>,
}

/// Checks every record from `durable.start` to the end of the log, which is known to be on disk up to `durable.end`.
pub(super) fn scan(
    files: &LogFiles,
    bases: &[u64],
    durable: Range<u64>,
    evidence: Evidence,
    beyond_end: BeyondEnd,
    progress: &mut ProgressReporter<'_>,
) -> Result<LogScan> {
    let from = durable.start;
    progress.begin("checking", durable.clone());
    let mut tail = LogScan {
        end: from,
        last_store_time: None,
        truncation: None,
        damage: Vec::new(),
    };
    let has_file_after = |log_offset| bases.last().is_some_and(|&last| last > log_offset);
    // Records without a whole-record checksum cannot be checked in parallel, since `Sequence` must see them in order.
    if files.requires_crc(from) && beyond_end == BeyondEnd::Anything {
        let good = good_run::find(files, bases, from);
        tail.end = good.end;
        tail.last_store_time = good.last_store_time;
    }

    let mut cursor = Cursor::at(tail.end);
    let mut sequence = Sequence::default();
    let mut writes = WriteTracker::default();
    loop {
        progress.reach(cursor.position());
        let flaw = match cursor.next(files, u64::MAX, Check::Checksums)? {
            Step::Record(record) => {
                tail.last_store_time = Some(record.store_timestamp());
                writes.observe(&record);
                if let Some(damage) = sequence.check(files, &record)? {
                    tail.damage.push(damage);
                }
                continue;
            }
            Step::Invalid(flaw) => flaw,
            Step::End => Flaw::Missing,
        };
        tail.end = cursor.position();
        sequence.forget();
        if tail.end < durable.end {
            tail.damage.push(files.damage(tail.end, flaw));
            cursor.skip_damage(files, durable.end)?;
            continue;
        }

        // The log ends before an atomic write that it has only a part of. Only a program that knows no such writes
        // checkpoints inside one, and that write then stays.
        let unfinished_write = writes.unfinished_at(tail.end).filter(|&start| start >= durable.end);
        let whole_end = unfinished_write.unwrap_or(tail.end);
        let needs_no_truncation = match beyond_end {
            BeyondEnd::RunningWriter => true,
            BeyondEnd::Zeros => {
                matches!(flaw, Flaw::Zeros | Flaw::Missing) && !has_file_after(tail.end) && unfinished_write.is_none()
            }
            BeyondEnd::Anything => false,
        };
        if needs_no_truncation {
            tail.end = whole_end;
            return Ok(tail);
        }
        let truncation = Truncation::survey(files, tail.end, bases)?;
        let Some(next_good) = proof_of_damage(files, &truncation, evidence, bases)? else {
            tail.end = whole_end;
            tail.truncation = Some(match unfinished_write {
                Some(start) => Truncation::survey(files, start, bases)?,
                None => truncation,
            });
            return Ok(tail);
        };
        tail.damage.push(files.damage(tail.end, flaw));
        cursor = Cursor::at(next_good);
    }
}

/// The log offset of the first good record that `truncation` would erase, if the bad bytes before that record are
/// proved to be damage. Returns `None` if they may be a torn tail.
fn proof_of_damage(
    files: &LogFiles,
    truncation: &Truncation,
    evidence: Evidence,
    bases: &[u64],
) -> Result<Option<u64>> {
    let Some(next_good) = files.next_good_record(truncation.from + 1, truncation.end())? else {
        return Ok(None);
    };
    // A file is durable at its full length before anything is written to it or to a later file. No crash therefore
    // explains a missing or short file that has a good record after it.
    let base = files.base_of(truncation.from);
    if !bases.contains(&base) || !has_full_len(files, base)? {
        return Ok(Some(next_good));
    }
    let is_proved = match evidence {
        Evidence::None => false,
        Evidence::FlushedBefore(flushed_until) => {
            let store_time = files.with_record(next_good, u64::MAX, |record| record.store_timestamp())?;
            store_time.is_ok_and(|time| time < flushed_until)
        }
        Evidence::SyncGroups(max_group_len) => {
            // A record from here on was written only after the bad one's sync group had been synced.
            let later_groups_start = (next_good + max_group_len).min(base + files.file_len());
            files.next_good_record(later_groups_start, truncation.end())?.is_some()
        }
    };
    Ok(is_proved.then_some(next_good))
}

fn has_full_len(files: &LogFiles, base: u64) -> Result<bool> {
    match files.open(base, Access::Read)? {
        Some(file) => Ok(file.len()? == files.file_len()),
        None => Ok(false),
    }
}

/// Finds the damage that shows in the list of files alone: a file that is missing, or has the wrong length.
/// `was_clean` says whether the store was closed cleanly.
pub(super) fn check_file_list(
    files: &LogFiles,
    listed: &[ListedLogFile],
    log_end: u64,
    was_clean: bool,
) -> Vec<Damage> {
    let full_len = files.file_len();
    // A running store may have been creating a file during the listing, so each suspect gets a second look.
    let is_whole_now = |base| {
        let len = files.disk().file_len(&files.path(base));
        len.is_ok_and(|len| len == Some(full_len))
    };
    let mut damage = Vec::new();
    let mut expected_base = files.start();
    for &ListedLogFile { base, len } in listed {
        let follows_gap = base > expected_base && expected_base < log_end;
        if follows_gap && !is_whole_now(expected_base) {
            damage.push(files.damage(expected_base, "the file is missing"));
        }
        expected_base = base + full_len;

        // A short file is harmless if a crash interrupted its creation, or if all that it has lost is zeros.
        let is_unused = base >= log_end;
        let is_harmless = len < full_len && (is_unused || (was_clean && base + len >= log_end));
        if len != full_len && !is_harmless && !is_whole_now(base) {
            let reason = format!("the file has {len} bytes, and the others have {full_len}");
            damage.push(files.damage(base + len.min(full_len - 1), reason));
        }
    }
    damage
}
