//! The tools that work on a whole store's directory: [`verify`], [`rebuild`], [`plan_repair`] and [`repair`].
//!
//! A *hole* is a stretch of the log without a good record. A repair fills each hole with valid records, among them a
//! *placeholder* for each message that was lost there.

mod index_check;
mod live_check;
mod log_walk;
mod losses;
mod partial_writes;
mod placeholders;
mod queue_check;
mod repair;
mod repair_plan;
mod verify;

use std::path::{Path, PathBuf};

pub use losses::LostMessages;
pub use partial_writes::PartialWrite;
pub use repair_plan::{Hole, Repair};
pub use verify::Verification;

use crate::config::Config;
use crate::error::Result;
use crate::layout::Layout;
use crate::progress::{Progress, ProgressReporter};
use crate::recovery::{self, Intent, Opened, RecoveryReport};

/// A queue or index file that disagrees with the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The file, or its directory.
    pub path: PathBuf,
    /// The first thing that is wrong with the file.
    pub reason: String,
}

/// Checks every record, and every queue and index entry against the log.
///
/// The check changes nothing, and works on a store that is running or has crashed. What recovery would put right after
/// a crash does not count against the store.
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
/// As for [`Store::open_read_only`](crate::Store::open_read_only). Damage is not an error, but part of the result.
/// [`Error::InvalidRequest`](crate::Error::InvalidRequest) if a writer's retention overtakes ten checks in a row.
pub fn verify(dir: impl AsRef<Path>, config: &Config, mut progress: impl FnMut(Progress)) -> Result<Verification> {
    let layout = Layout::checked(dir.as_ref(), config)?;
    let mut reporter = ProgressReporter::new(Some(&mut progress));
    let check = |opened: &Opened| verify::run(opened, &mut reporter);
    live_check::check_until_stable(config, &layout, Intent::ReadOnly, check, Verification::describe_faults)
}

/// Builds the queues and the index again from the log. If a rebuild is interrupted, the next open finishes it.
///
/// # Errors
/// As for [`Store::open`](crate::Store::open). If the log is damaged, nothing is changed.
pub fn rebuild(dir: impl AsRef<Path>, config: &Config, mut progress: impl FnMut(Progress)) -> Result<RecoveryReport> {
    let layout = Layout::checked(dir.as_ref(), config)?;
    let config = config.clone().create_if_missing(false);
    let mut reporter = ProgressReporter::new(Some(&mut progress));
    let lock = recovery::lock(&config, &layout)?;
    let (opened, mut writable) = recovery::open_writable(&config, &layout, lock, Intent::Rebuild, &mut reporter)?;
    recovery::close(&opened.state, &writable.checkpointer, &mut writable.allocator)?;
    Ok(opened.report)
}

/// Works out what [`repair`] would do, and changes nothing.
///
/// # Errors
/// As for [`verify`].
pub fn plan_repair(dir: impl AsRef<Path>, config: &Config, mut progress: impl FnMut(Progress)) -> Result<Repair> {
    let layout = Layout::checked(dir.as_ref(), config)?;
    let mut reporter = ProgressReporter::new(Some(&mut progress));
    let check = |opened: &Opened| Ok(repair_plan::plan(opened, &mut reporter)?.repair);
    live_check::check_until_stable(config, &layout, Intent::PlanRepair, check, Repair::describe_faults)
}

/// Repairs a damaged log, and builds the queues and the index again.
///
/// Every intact record stays at its offset. Damaged bytes are saved aside, and their place is filled with valid
/// records: a placeholder for each lost message, which keeps that message's queue offset. A get skips placeholders.
/// If a repair is interrupted, the store refuses to open until the repair has been run again.
///
/// # Errors
/// [`Error::Locked`](crate::Error::Locked) while the store is open, and otherwise as for [`plan_repair`].
pub fn repair(dir: impl AsRef<Path>, config: &Config, mut progress: impl FnMut(Progress)) -> Result<Repair> {
    let layout = Layout::checked(dir.as_ref(), config)?;
    let config = config.clone().create_if_missing(false);
    let mut reporter = ProgressReporter::new(Some(&mut progress));
    repair::run(&config, &layout, &mut reporter)
}
