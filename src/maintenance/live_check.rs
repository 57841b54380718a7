//! Checking a store without its lock. What a writer's retention or compaction deletes meanwhile looks like damage.

use std::collections::HashSet;

use crate::checkpoint;
use crate::config::Config;
use crate::error::{Damage, Error, Result};
use crate::layout::Layout;
use crate::recovery::{self, Intent, Opened, Shutdown};

const MAX_CHECKS: usize = 10;
const MAX_SUSPECTS: usize = 5;

/// Opens and checks the store. If a writer was about, faults count only once the next check finds no others:
/// that one knows nothing of what was deleted. `faults` describes each thing that is wrong in a result.
pub(super) fn check_afresh<T>(
    config: &Config,
    layout: &Layout,
    intent: Intent,
    mut check: impl FnMut(&Opened) -> Result<T>,
    faults: impl Fn(&T) -> Vec<String>,
) -> Result<T> {
    let read_checkpoint = || checkpoint::read(&config.disk, layout).ok();
    let (mut earlier, mut suspects) = (HashSet::new(), Vec::new());
    for _ in 0..MAX_CHECKS {
        let before = read_checkpoint();
        let opened = recovery::open_read_only(config, layout, intent)?;
        let found = check(&opened);
        let now = found.as_ref().map_or_else(|error| vec![error.to_string()], &faults);
        let (again, fresh): (Vec<_>, Vec<_>) = now.iter().partition(|fault| earlier.contains(*fault));
        if fresh.is_empty() || !has_met_writer(&opened)? && read_checkpoint() == before {
            return found;
        }
        suspects = again.into_iter().chain(fresh).take(MAX_SUSPECTS).cloned().collect();
        earlier = now.into_iter().collect();
    }
    Err(Error::invalid_request(format!(
        "the store's retention kept overtaking the check, so stop the store and check again. \
         Some of what the last check found may only have expired: {}",
        suspects.join("; ")
    )))
}

/// The damage, and then the other faults.
pub(super) fn described<Other>(damage: &[Damage], others: &[Other], describe: fn(&Other) -> String) -> Vec<String> {
    damage
        .iter()
        .map(Damage::to_string)
        .chain(others.iter().map(describe))
        .collect()
}

/// RocketMQ, which leaves our checkpoint alone, shows in these too.
fn has_met_writer(opened: &Opened) -> Result<bool> {
    let files = opened.state.log().files();
    files.refresh_start()?;
    Ok(opened.report.shutdown == Shutdown::Running || files.start() > opened.log_start || files.has_writer()?)
}
