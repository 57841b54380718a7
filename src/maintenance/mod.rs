//! Checking and mending a whole store.

mod index_check;
mod live_check;
mod losses;
mod placeholders;
mod queue_check;
mod repair;
mod verify;

use std::ops::Range;
use std::path::{Path, PathBuf};

pub use losses::LostMessages;
pub use repair::{Hole, Repair};
pub use verify::Verification;

use live_check::{check_afresh, described};

use crate::commit_log::{Check, Cursor, Step};
use crate::config::Config;
use crate::error::{Damage, Result};
use crate::format::record::Record;
use crate::layout::Layout;
use crate::progress::{Progress, ProgressReporter};
use crate::recovery::StoreState;
use crate::recovery::{self, Intent, Opened, RecoveryReport, Sequence};

/// A queue or index file that disagrees with the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The file, or its directory.
    pub path: PathBuf,
    /// The first thing that is wrong with it.
    pub reason: String,
}

/// Checks every record, and every queue and index entry against the log.
///
/// It changes nothing, and works on a store that is running or has crashed. What recovery would
/// put right after a crash does not count against the store.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
/// # store.put(&mqstore::Message::new("orders", "paid"))?;
/// # store.close()?;
/// # let dir = scratch.path();
/// let config = mqstore::Config::default();
/// let found = mqstore::verify(dir, &config, |progress| println!("{} of {} bytes", progress.done, progress.total))?;
/// if !found.damage.is_empty() {
///     println!("a repair would lose {:?}", mqstore::plan_repair(dir, &config, |_| ())?.lost);
/// }
/// assert!(found.is_clean());
/// # Ok::<(), mqstore::Error>(())
/// ```
///
/// # Errors
/// As for [`Store::open_read_only`](crate::Store::open_read_only). Damage is no error, but part of the result.
/// [`Error::InvalidRequest`](crate::Error::InvalidRequest) if a writer's retention overtakes ten checks in a row.
pub fn verify(dir: impl AsRef<Path>, config: &Config, mut progress: impl FnMut(Progress)) -> Result<Verification> {
    let (layout, mut meter) = (
        Layout::checked(dir.as_ref(), config)?,
        ProgressReporter::new(Some(&mut progress)),
    );
    check_afresh(
        config,
        &layout,
        Intent::ReadOnly,
        |opened| verify::run(opened, &mut meter),
        |found| {
            described(&found.damage, &found.mismatches, |it| {
                format!("{}: {}", it.path.display(), it.reason)
            })
        },
    )
}

/// Builds the queues and the index again from the log. If it is interrupted, the next open finishes it.
///
/// # Errors
/// As for [`Store::open`](crate::Store::open). If the log is damaged, nothing is changed.
pub fn rebuild(dir: impl AsRef<Path>, config: &Config, mut progress: impl FnMut(Progress)) -> Result<RecoveryReport> {
    let layout = Layout::checked(dir.as_ref(), config)?;
    let config = config.clone().create_if_missing(false);
    let lock = recovery::lock(&config, &layout)?;
    let (opened, mut writable) = recovery::open_writable(
        &config,
        &layout,
        lock,
        Intent::Rebuild,
        &mut ProgressReporter::new(Some(&mut progress)),
    )?;
    recovery::close(&opened.state, &writable.checkpointer, &mut writable.allocator)?;
    Ok(opened.report)
}

/// Works out what [`repair`] would do, and changes nothing.
///
/// # Errors
/// As for [`verify`].
pub fn plan_repair(dir: impl AsRef<Path>, config: &Config, mut progress: impl FnMut(Progress)) -> Result<Repair> {
    let (layout, mut meter) = (
        Layout::checked(dir.as_ref(), config)?,
        ProgressReporter::new(Some(&mut progress)),
    );
    let plan = |opened: &Opened| repair::plan(opened, &mut meter).map(|(repair, _)| repair);
    check_afresh(config, &layout, Intent::PlanRepair, plan, |found| {
        described(&found.damage, &found.lost, |lost| {
            format!(
                "offsets {:?} of queue {} of {:?} are lost",
                lost.offsets, lost.queue_id, lost.topic
            )
        })
    })
}

/// Mends a damaged log, and builds the queues and the index again.
///
/// Every intact record stays at its offset. Damaged bytes are saved aside, and their place is
/// filled with valid records: a placeholder for each lost message, which keeps its queue offset and
/// which gets pass over. If this is interrupted, the store refuses to open until it has been run again.
///
/// # Errors
/// [`Error::Locked`](crate::Error::Locked) while the store is open, and otherwise as for [`plan_repair`].
pub fn repair(dir: impl AsRef<Path>, config: &Config, mut progress: impl FnMut(Progress)) -> Result<Repair> {
    let layout = Layout::checked(dir.as_ref(), config)?;
    repair::run(
        &config.clone().create_if_missing(false),
        &layout,
        &mut ProgressReporter::new(Some(&mut progress)),
    )
}

/// What a walk over the whole log meets.
enum Found<'a> {
    Record(Record<'a>),
    /// A stretch without a good record, and what is wrong at its start.
    Hole(Range<u64>, Damage),
}

fn walk_log(
    state: &StoreState,
    meter: &mut ProgressReporter<'_>,
    mut visit: impl FnMut(Found<'_>) -> Result<()>,
) -> Result<()> {
    let (files, end) = (state.log().files(), state.log().positions().written().get());
    let (mut cursor, mut sequence) = (Cursor::at(files.start()), Sequence::default());
    meter.begin("checking", files.start()..end);
    loop {
        meter.reach(cursor.position());
        match cursor.next(files, end, Check::Checksums)? {
            Step::Record(record) => match sequence.check(files, &record)? {
                None => visit(Found::Record(record))?,
                Some(damage) => visit(Found::Hole(record.log_offset()..record.end(), damage))?,
            },
            Step::Invalid(flaw) => {
                sequence.forget();
                let hole = cursor.skip_damage(files, end)?;
                visit(Found::Hole(hole.clone(), files.damage(hole.start, flaw)))?;
            }
            Step::End => return Ok(()),
        }
    }
}

/// Whether `offset` lies in one of `holes`, which are in order.
fn is_in_hole(holes: &[Range<u64>], offset: u64) -> bool {
    holes
        .get(holes.partition_point(|hole| hole.end <= offset))
        .is_some_and(|hole| hole.contains(&offset))
}
