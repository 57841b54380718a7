//! Backups. A backup is a second store, which each run of [`backup`] brings up to date with its source.
//!
//! Only what cannot be derived is copied: the log, compacted data, removals, holds and `config/`. The copy then
//! recovers as after a crash, and so builds queues and an index that match its own log.
//!
//! The source may be running. If its retention or compaction deletes a file before the file is copied, the backup has
//! been *overtaken*, and makes another attempt.

mod attempt;
mod compacted_files;
mod log_files;
mod metadata_files;
mod origin;

use std::ops::Range;
use std::path::Path;

use crate::config::Config;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::progress::{Progress, ProgressReporter};
use crate::recovery::{self, Intent};
use attempt::Attempt;

/// How many attempts a backup makes. Each attempt goes on from what the earlier ones have copied.
const MAX_ATTEMPTS: usize = 20;

/// What [`backup`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// The log offsets that the copy now has.
    pub log_range: Range<u64>,
    /// The bytes of log and of compacted data that this run copied.
    pub copied_bytes: u64,
}

/// How a step that reads the source's files has ended.
enum Outcome<T> {
    Done(T),
    /// The source changed under the step, so the backup must open it again.
    Overtaken,
}

/// Makes `dest` a copy of the store in `dir`, with its topics and offsets, as of some moment during the call.
///
/// The store may be running, in this process or another. `dest` must be new, empty or an earlier backup of the store.
/// An earlier backup gets only what is new, and loses what has expired. A backup that is interrupted can be run again.
/// The copy is a store, with its log in one directory.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let store = mqstore::Store::open(scratch.path(), mqstore::Config::default().log_file_size(1 << 20))?;
/// # store.put(&mqstore::Message::new("orders", "paid"))?;
/// # store.close()?;
/// # let dir = scratch.path();
/// # let other = tempfile::tempdir().unwrap();
/// # let dest = other.path();
/// let config = mqstore::Config::default();
/// mqstore::backup(dir, dest, &config, |_| ())?;
/// assert_eq!(mqstore::backup(dir, dest, &config, |_| ())?.copied_bytes, 0);
/// # Ok::<(), mqstore::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidRequest`] if `dest` contains anything else, [`Error::Damaged`] or [`Error::BadMetadata`] if what is
/// to be copied is damaged, [`Error::Locked`] while `dest` is open, and otherwise as for
/// [`Store::open_read_only`](crate::Store::open_read_only).
pub fn backup(
    dir: impl AsRef<Path>,
    dest: impl AsRef<Path>,
    config: &Config,
    mut progress: impl FnMut(Progress),
) -> Result<Backup> {
    let source_layout = Layout::checked(dir.as_ref(), config)?;
    let dest_layout = Layout::checked(dest.as_ref(), &Config::default())?;
    let mut reporter = ProgressReporter::new(Some(&mut progress));
    let mut copied_bytes = 0;
    for _ in 0..MAX_ATTEMPTS {
        // `config/` is read before the log, so that its consumer offsets lie within the log that is copied.
        let mut config_files = metadata_files::read_config_files(&config.disk, &source_layout)?;
        let source = recovery::open_read_only(config, &source_layout, Intent::ReadOnly)?;
        if let Some(damage) = source.report.damage.first() {
            return Err(damage.clone().into());
        }
        if let Some(error) = source.state.metadata().last_error() {
            return Err(error);
        }
        refuse_unfinished_backup(&config.disk, &source_layout)?;
        metadata_files::update_snapshots(&mut config_files, source.state.metadata())?;

        let mut attempt = Attempt::new(&source, &dest_layout, &mut reporter);
        let outcome = attempt.run(&config_files)?;
        copied_bytes += attempt.copied_bytes();
        if let Outcome::Done(log_range) = outcome {
            return Ok(Backup {
                log_range,
                copied_bytes,
            });
        }
    }
    Err(Error::invalid_request(
        "the store's retention or compaction kept overtaking the backup; run it again when the store is less busy",
    ))
}

/// Fails if the source is itself a backup whose last run did not finish, since such a store may lack messages.
fn refuse_unfinished_backup(disk: &Disk, source: &Layout) -> Result<()> {
    if disk.exists(&source.backup_marker())? {
        return Err(Error::invalid_request(format!(
            "{} is itself a backup that has not finished; to accept it as it is, delete {}",
            source.root().display(),
            source.backup_marker().display()
        )));
    }
    Ok(())
}
