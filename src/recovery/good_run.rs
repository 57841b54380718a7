//! Checking a long tail of the log on several cores, a piece on each.
//!
//! This reports no fault. The caller's scan goes on from the end of the good run, and meets again whatever ended it.

use std::ops::Range;
use std::thread;

use crate::commit_log::{Check, Cursor, LogFiles, Step};
use crate::format::atomic_write::WriteTracker;

/// About how many bytes of the log one thread checks.
const PIECE_LEN: u64 = 32 << 20;
/// How many pieces are checked at once.
const PARALLEL_PIECES: usize = 4;

/// A run of consecutive good records.
pub(super) struct GoodRun {
    /// The log offset at which the run ends.
    pub end: u64,
    /// The store time of the run's last record, unless the run is empty.
    pub last_store_time: Option<i64>,
}

/// Finds a run of good records that starts at the log offset `from`, and ends inside no atomic write.
/// The run leaves out the log's last piece. `bases` are those of the log's files, in order.
pub(super) fn find(files: &LogFiles, bases: &[u64], from: u64) -> GoodRun {
    let mut run = GoodRun {
        end: from,
        last_store_time: None,
    };
    loop {
        let pieces = pieces_from(files, bases, run.end);
        let round_start = run.end;
        for (piece, piece_run) in pieces.iter().zip(check_on_threads(files, &pieces)) {
            let Some(piece_run) = piece_run else { return run };
            // The piece before may have gone on beyond this one, to the end of an atomic write.
            run.end = run.end.max(piece_run.end);
            run.last_store_time = piece_run.last_store_time.or(run.last_store_time);
            // The next piece counts only if the good records lead right up to it.
            if piece_run.end < piece.end {
                break;
            }
        }
        if run.end == round_start {
            return run;
        }
    }
}

/// The next pieces of the log, from the log offset `from` on.
fn pieces_from(files: &LogFiles, bases: &[u64], from: u64) -> Vec<Range<u64>> {
    let piece_at = |start: u64| Some(start..piece_end(files, bases, start)?);
    std::iter::successors(piece_at(from), |piece| piece_at(piece.end))
        .take(PARALLEL_PIECES)
        .collect()
}

/// Where the piece that begins at `start` ends: at the next file, or where a good record seems to start.
/// Returns `None` for the log's last piece.
fn piece_end(files: &LogFiles, bases: &[u64], start: u64) -> Option<u64> {
    let file_end = files.base_of(start) + files.file_len();
    let search = start + PIECE_LEN..start + 2 * PIECE_LEN;
    if file_end <= search.end {
        return bases.binary_search(&file_end).ok().map(|_| file_end);
    }
    files.next_good_record(search.start, search.end).ok()?
}

/// Checks each of `pieces` on a thread of its own. A thread that cannot be started, or that panics, gives `None`.
fn check_on_threads(files: &LogFiles, pieces: &[Range<u64>]) -> Vec<Option<GoodRun>> {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for piece in pieces {
            let spawned = thread::Builder::new().spawn_scoped(scope, || check(files, piece.clone()));
            threads.push(spawned.ok());
        }
        threads.into_iter().map(|thread| thread?.join().ok()).collect()
    })
}

/// Finds the run of good records at the start of `piece`. The run goes on to the end of the piece's last atomic write.
fn check(files: &LogFiles, piece: Range<u64>) -> GoodRun {
    let mut cursor = Cursor::at(piece.start);
    let mut last_store_time = None;
    let mut writes = WriteTracker::default();
    let mut limit = piece.end;
    while let Ok(Step::Record(record)) = cursor.next(files, limit, Check::Checksums) {
        last_store_time = Some(record.store_timestamp());
        writes.observe(&record);
        let goes_on = record.end() >= piece.end && writes.unfinished_at(record.end()).is_some();
        limit = if goes_on { u64::MAX } else { piece.end };
    }
    GoodRun {
        // Whatever goes on from here must meet an unfinished write from its header on.
        end: writes.unfinished_at(cursor.position()).unwrap_or(cursor.position()),
        last_store_time,
    }
}
