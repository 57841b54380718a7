//! Checking a store without its lock.
//!
//! A file that a writer's retention or compaction deletes during a check looks like damage. A later check starts from
//! a new open, which knows nothing of that file. So a fault is real only if the next check finds it again.

use std::collections::HashSet;

use crate::checkpoint;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::recovery::{self, Intent, Opened, Shutdown};

const MAX_CHECKS: usize = 10;
/// How many faults the error lists when no check has given a stable result.
const MAX_LISTED_FAULTS: usize = 5;

/// Opens the store read-only and runs `check`, until the result can be trusted. That is so if the result has no fault
/// that the previous check did not find, or if no writer was active during the check.
///
/// `describe_faults` gives a line for each thing that is wrong in a result. An error from `check` counts as one fault.
pub(super) fn check_until_stable<T>(
    config: &Config,
    layout: &Layout,
    intent: Intent,
    mut check: impl FnMut(&Opened) -> Result<T>,
    describe_faults: impl Fn(&T) -> Vec<String>,
) -> Result<T> {
    let read_checkpoint = || checkpoint::read(&config.disk, layout).ok();
    let mut previous_faults = HashSet::new();
    let mut listed_faults = Vec::new();
    for _ in 0..MAX_CHECKS {
        let checkpoint_before = read_checkpoint();
        let opened = recovery::open_read_only(config, layout, intent)?;
        let result = check(&opened);
        let faults = match &result {
            Ok(found) => describe_faults(found),
            Err(error) => vec![error.to_string()],
        };

        let (repeated, new): (Vec<_>, Vec<_>) = faults.iter().partition(|fault| previous_faults.contains(*fault));
        if new.is_empty() {
            return result;
        }
        let was_writer_active = shows_writer(&opened)? || read_checkpoint() != checkpoint_before;
        if !was_writer_active {
            return result;
        }
        listed_faults = repeated
            .into_iter()
            .chain(new)
            .take(MAX_LISTED_FAULTS)
            .cloned()
            .collect();
        previous_faults = faults.into_iter().collect();
    }
    Err(Error::invalid_request(format!(
        "the store's retention kept overtaking the check, so stop the store and check again. \
         Some of what the last check found may only have expired: {}",
        listed_faults.join("; ")
    )))
}

/// Whether the store had a writer at the open, has expired log files since, or has a writer now.
/// These signs also reveal RocketMQ, which never changes mqstore's checkpoint.
fn shows_writer(opened: &Opened) -> Result<bool> {
    let files = opened.state.log().files();
    files.refresh_start()?;
    let was_running = opened.report.shutdown == Shutdown::Running;
    let has_expired_files = files.start() > opened.log_start;
    Ok(was_running || has_expired_files || files.has_writer()?)
}
