//! Finding the end of the log, and telling a torn tail, which is cut, from damage, which is not.

use std::ops::Range;
use std::thread;

use super::Sequence;
use crate::commit_log::{Check, Cursor, LogFiles, Step, Truncation};
use crate::error::{Damage, Result};
use crate::format::record::Flaw;
use crate::progress::ProgressReporter;

const FILES_AT_ONCE: usize = 4;

/// What can show that a bad record beyond the checkpoint had nevertheless been on disk.
#[derive(Clone, Copy)]
pub(super) enum Evidence {
    None,
    /// Sync mode never wrote more than this many bytes, or into a later file, without a sync.
    SyncGroups(u64),
    /// Java had flushed the records stored before this time.
    FlushedBefore(i64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expect {
    /// We closed the store, so nothing lies beyond the end.
    Zeros,
    Anything,
    /// Another process is writing there right now.
    Writer,
}

pub(super) struct Tail {
    pub end: u64,
    pub last_store_time: Option<i64>,
    pub cut: Option<Truncation>,
    pub damage: Vec<Damage>,
}

/// Checks every record from the start of `known` on. The log is known to reach its end.
pub(super) fn scan(
    files: &LogFiles,
    bases: &[u64],
    known: Range<u64>,
    evidence: Evidence,
    expect: Expect,
    meter: &mut ProgressReporter<'_>,
) -> Result<Tail> {
    let Range {
        start: from,
        end: durable,
    } = known;
    meter.begin("checking", known);
    let mut tail = Tail {
        end: from,
        last_store_time: None,
        cut: None,
        damage: Vec::new(),
    };
    // Without whole-record checksums the records must be seen in order.
    if files.requires_crc(from) && expect == Expect::Anything && bases.last().is_some_and(|&last| last > from) {
        (tail.end, tail.last_store_time) = good_start(files, bases, from);
    }
    let (mut cursor, mut sequence) = (Cursor::at(tail.end), Sequence::default());
    loop {
        meter.reach(cursor.position());
        let flaw = match cursor.next(files, u64::MAX, Check::Checksums)? {
            Step::Record(record) => {
                tail.last_store_time = Some(record.store_timestamp());
                tail.damage.extend(sequence.check(files, &record)?);
                continue;
            }
            Step::Invalid(flaw) => flaw,
            Step::End => Flaw::Missing,
        };
        tail.end = cursor.position();
        sequence.forget();
        if tail.end < durable {
            tail.damage.push(files.damage(tail.end, flaw));
            cursor.skip_damage(files, durable)?;
            continue;
        }
        let is_untouched =
            matches!(flaw, Flaw::Zeros | Flaw::Missing) && bases.last().is_none_or(|&last| last <= tail.end);
        if expect == Expect::Writer || expect == Expect::Zeros && is_untouched {
            return Ok(tail);
        }
        let cut = Truncation::survey(files, tail.end, bases)?;
        let Some(next) = proof_of_damage(files, &cut, evidence, bases)? else {
            return Ok(Tail { cut: Some(cut), ..tail });
        };
        tail.damage.push(files.damage(tail.end, flaw));
        cursor = Cursor::at(next);
    }
}

/// How far the records from `from` on are all good, and the last one's store time. Each file
/// starts with a record, so a few are checked at once. Whatever stops this, the caller meets again.
fn good_start(files: &LogFiles, bases: &[u64], from: u64) -> (u64, Option<i64>) {
    let check_file = |start: u64| {
        let (mut cursor, mut last_time) = (Cursor::at(start), None);
        while let Ok(Step::Record(record)) =
            cursor.next(files, files.base_of(start) + files.file_len(), Check::Checksums)
        {
            last_time = Some(record.store_timestamp());
        }
        (cursor.position(), last_time)
    };
    let starts: Vec<u64> = bases
        .iter()
        .filter(|&&base| base + files.file_len() > from)
        .map(|&base| base.max(from))
        .collect();
    let mut good = (from, None);
    for starts in starts.chunks(FILES_AT_ONCE) {
        let checked: Vec<_> = thread::scope(|scope| {
            let spawn = |&start| {
                thread::Builder::new()
                    .spawn_scoped(scope, move || check_file(start))
                    .ok()
            };
            let threads: Vec<_> = starts.iter().map(spawn).collect();
            threads.into_iter().map(|thread| thread?.join().ok()).collect()
        });
        for (&start, checked) in starts.iter().zip(checked) {
            let Some((end, last_time)) = checked.filter(|_| start == good.0) else {
                return good;
            };
            good = (end, last_time.or(good.1));
        }
    }
    good
}

/// The next good record after the cut's start, if it shows that what lies before it is damage.
fn proof_of_damage(files: &LogFiles, cut: &Truncation, evidence: Evidence, bases: &[u64]) -> Result<Option<u64>> {
    let Some(next) = files.next_good_record(cut.from + 1, cut.end())? else {
        return Ok(None);
    };
    // A file is durable at its full length before anything is written to it or a later one.
    let base = files.base_of(cut.from);
    if !bases.contains(&base)
        || files
            .open(base, crate::disk::Access::Read)?
            .map(|file| file.len())
            .transpose()?
            != Some(files.file_len())
    {
        return Ok(Some(next));
    }
    let is_proof = match evidence {
        Evidence::None => false,
        Evidence::FlushedBefore(time) => {
            files.with_record(next, u64::MAX, |record| record.store_timestamp() < time)? == Ok(true)
        }
        Evidence::SyncGroups(cap) => files
            .next_good_record((next + cap).min(base + files.file_len()), cut.end())?
            .is_some(),
    };
    Ok(is_proof.then_some(next))
}

/// Damage that shows in the list of files alone. `listed` has each file's base and length.
pub(super) fn check_chain(files: &LogFiles, listed: &[(u64, u64)], end: u64, was_clean: bool) -> Vec<Damage> {
    let mut damage = Vec::new();
    let mut expected = files.start();
    // A running store may have made a file during the listing.
    let is_whole_now = |base| {
        files
            .disk()
            .file_len(&files.path(base))
            .is_ok_and(|len| len == Some(files.file_len()))
    };
    for &(base, len) in listed {
        if base > expected && expected < end && !is_whole_now(expected) {
            damage.push(files.damage(expected, "the file is missing"));
        }
        expected = base + files.file_len();
        // A file may lack its length where a crash interrupted its creation, or where all that it lost is zeros.
        let is_harmless = len < files.file_len() && (base >= end || was_clean && (base + len >= end));
        if len != files.file_len() && !is_harmless && !is_whole_now(base) {
            let reason = format!("the file has {len} bytes, and the others have {}", files.file_len());
            damage.push(files.damage(base + len.min(files.file_len() - 1), reason));
        }
    }
    damage
}
