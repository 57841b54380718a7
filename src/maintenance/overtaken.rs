//! Checking a store without its lock. What a writer's retention or compaction deletes meanwhile looks like damage.

use crate::config::Config;
use crate::error::{Damage, Error, Result};
use crate::layout::Layout;
use crate::parts::Parts;
use crate::recovery::{self, Intent, Opened};

const MOST_CHECKS: usize = 10;

/// Opens and checks the store, again and again while what is found may be a writer's doing.
/// `trouble` gives the damage in a result, which may be none, unless nothing at all is wrong.
pub(super) fn check_afresh<T>(
    config: &Config,
    layout: &Layout,
    intent: Intent,
    mut check: impl FnMut(&Opened) -> Result<T>,
    trouble: impl Fn(&T) -> Option<&[Damage]>,
) -> Result<T> {
    for _ in 0..MOST_CHECKS {
        let opened = recovery::open_read_only(config, layout, intent)?;
        let found = check(&opened);
        match found.as_ref().map_or(Some(&[][..]), &trouble) {
            Some(damage) if was_overtaken(&opened, damage)? => {}
            _ => return found,
        }
    }
    Err(Error::invalid_request("the store's retention kept overtaking the check; verify a backup of it"))
}

/// Whether files have been deleted since the open, and none of `damage` lies in what is left of the log.
fn was_overtaken(opened: &Opened, damage: &[Damage]) -> Result<bool> {
    let Parts { log, compacted, .. } = &*opened.parts;
    let manifests = || compacted.all().iter().map(|queue| queue.manifest.clone()).collect::<Vec<_>>();
    let before = manifests();
    log.files.notice_expiry()?;
    compacted.all().iter().try_for_each(|queue| compacted.reload(&queue.topic, queue.queue_id))?;
    let is_real = |damage: &Damage| damage.log_offset >= Some(log.files.start());
    let has_changed = log.files.start() > opened.log_start || manifests() != before;
    Ok(has_changed && !damage.iter().any(is_real))
}
