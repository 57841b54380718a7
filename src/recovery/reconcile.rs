//! Bringing what outlives the log in line with the log that recovery found, before the first put.

use super::StoreState;
use super::report::{RecoveryReport, Shutdown};
use crate::error::Result;

/// A read-only store gets the same in memory.
pub(super) fn run(state: &StoreState, report: &mut RecoveryReport) -> Result<()> {
    let is_writable = !state.log.files().is_read_only();
    // A backup is about to bring the log up to its manifests, and gives the queues their ends itself.
    if report.shutdown != Shutdown::Running && !state.config.is_for_backup {
        compacted_queues(state, report, is_writable)?;
    }
    let pulled_back = state.queue_view.pull_back_offsets(state.metadata.offsets())?;
    if pulled_back > 0 && report.shutdown != Shutdown::Running {
        report.notes.push(format!(
            "{pulled_back} consumer offsets lay beyond their queues' ends, and are pulled back"
        ));
    }
    if !is_writable {
        return Ok(());
    }
    state.compacted.remove_leftovers()?;
    state.compacted_topics.update_disk_reserve();
    match state.save_removals().and_then(|()| state.metadata.offsets().save()) {
        // The threads write them as soon as there is room.
        Err(error) if error.is_disk_full() => Ok(()),
        result => result,
    }
}

fn compacted_queues(state: &StoreState, report: &mut RecoveryReport, is_writable: bool) -> Result<()> {
    for compacted in state.compacted.all() {
        let queue = state.queues.get_or_create(&compacted.topic, compacted.queue_id);
        let entries = queue.entries();
        if entries.end >= compacted.manifest.end {
            continue;
        }
        // With the queue's files lost and its records expired, only the manifest knows its end.
        // A backup that is under way may have the source's manifest before it has the source's log.
        let has_expired = entries.is_empty() && compacted.manifest.log_end <= state.log.files().start();
        if has_expired || state.config.disk.exists(&state.layout().backup_marker())? {
            queue.restart_at(&state.queues, compacted.manifest.end);
            continue;
        }
        let (disk, saved_dir) = (&state.config.disk, state.layout().saved_dir());
        let saved = saved_dir.join(format!("compacted-{}-{}", disk.now_ms(), report.notes.len()));
        report.notes.push(format!(
            "{} belongs to an earlier queue of that name, and is moved to {}",
            compacted.dir.display(),
            saved.display()
        ));
        state.compacted.forget(&compacted.topic, compacted.queue_id);
        if is_writable {
            disk.create_dir_durably(&saved_dir)?;
            disk.move_durably(&compacted.dir, &saved)?;
        }
    }
    Ok(())
}
