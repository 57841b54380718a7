//! Checking a store without its lock. What a writer's retention or compaction deletes meanwhile looks like damage.

use crate::checkpoint;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::recovery::{self, Intent, Opened, Shutdown};

const MOST_CHECKS: usize = 10;

/// Opens and checks the store. If a writer was about, a fault counts only once the next check finds the same:
/// that one knows nothing of what was deleted. `faults` gives what is wrong in a result, if anything is.
pub(super) fn check_afresh<T, Faults: PartialEq>(
    config: &Config,
    layout: &Layout,
    intent: Intent,
    mut check: impl FnMut(&Opened) -> Result<T>,
    faults: impl Fn(&T) -> Option<Faults>,
) -> Result<T> {
    let read_checkpoint = || checkpoint::read(&config.disk, layout);
    let mut earlier = None;
    for _ in 0..MOST_CHECKS {
        let before = read_checkpoint().ok();
        let opened = recovery::open_read_only(config, layout, intent)?;
        let found = check(&opened);
        let trouble = found.as_ref().map(&faults).map_err(Error::to_string).transpose();
        if trouble.is_none() || trouble == earlier || !has_met_writer(&opened)? && read_checkpoint().ok() == before {
            return found;
        }
        earlier = trouble;
    }
    Err(Error::invalid_request("the store's retention kept overtaking the check; verify a backup of it"))
}

/// RocketMQ, which leaves our checkpoint alone, shows in these too.
fn has_met_writer(opened: &Opened) -> Result<bool> {
    let files = &opened.parts.log.files;
    files.notice_expiry()?;
    Ok(opened.report.shutdown == Shutdown::Running || files.start() > opened.log_start || files.has_writer()?)
}
