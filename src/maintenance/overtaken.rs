//! Checking a store without its lock. What a writer's retention or compaction deletes meanwhile looks like damage.

use std::collections::BTreeSet;
use std::fmt::Debug;

use crate::checkpoint;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::recovery::{self, Intent, Opened, Shutdown};

const MOST_CHECKS: usize = 10;

/// Opens and checks the store. If a writer was about, faults count only once the next check finds no others:
/// that one knows nothing of what was deleted. `faults` describes each thing that is wrong in a result.
pub(super) fn check_afresh<T>(
    config: &Config,
    layout: &Layout,
    intent: Intent,
    mut check: impl FnMut(&Opened) -> Result<T>,
    faults: impl Fn(&T) -> BTreeSet<String>,
) -> Result<T> {
    let read_checkpoint = || checkpoint::read(&config.disk, layout).ok();
    let mut earlier = BTreeSet::new();
    for pass in 1..=MOST_CHECKS {
        let before = read_checkpoint();
        let opened = recovery::open_read_only(config, layout, intent)?;
        let found = check(&opened);
        let now = found.as_ref().map_or_else(|error| [error.to_string()].into(), &faults);
        // A real fault among false ones is worth more than no answer.
        let is_confirmed = now.is_subset(&earlier) || pass == MOST_CHECKS && !now.is_disjoint(&earlier);
        if is_confirmed || !has_met_writer(&opened)? && read_checkpoint() == before {
            return found;
        }
        earlier = now;
    }
    Err(Error::invalid_request("the store's retention kept overtaking the check; verify a backup of it"))
}

pub(super) fn described(faults: &[impl Debug]) -> impl Iterator<Item = String> {
    faults.iter().map(|fault| format!("{fault:?}"))
}

/// RocketMQ, which leaves our checkpoint alone, shows in these too.
fn has_met_writer(opened: &Opened) -> Result<bool> {
    let files = &opened.parts.log.files;
    files.notice_expiry()?;
    Ok(opened.report.shutdown == Shutdown::Running || files.start() > opened.log_start || files.has_writer()?)
}
