//! Bringing compacted queues and consumer offsets in line with the log that recovery found, before the first put.
//!
//! Both are kept outside the log, and so may be ahead of a log that has lost its tail.

use super::report::{RecoveryReport, Shutdown};
use super::state::StoreState;
use crate::dispatch::Checkpointer;
use crate::error::Result;

/// Makes the corrections to consumer offsets in memory, and those to compacted queues on disk if the store is writable.
pub(super) fn run(state: &StoreState, report: &mut RecoveryReport) -> Result<()> {
    let is_running = report.shutdown == Shutdown::Running;
    // A backup is about to bring the log up to its manifests, and gives the queues their ends itself.
    if !is_running && !state.config.is_for_backup {
        reconcile_compacted_queues(state, report)?;
    }
    let pulled_back = state
        .metadata
        .pull_back_offsets(|topic, queue_id| state.queues.end_of(topic, queue_id));
    if pulled_back > 0 && !is_running {
        report.notes.push(format!(
            "{pulled_back} consumer offsets lay beyond their queues' ends, and are pulled back"
        ));
    }
    Ok(())
}

/// Makes the corrections of a writable store durable.
pub(super) fn save(state: &StoreState, checkpointer: &Checkpointer) -> Result<()> {
    state.compacted.remove_leftovers()?;
    state.compacted_topics.update_disk_reserve();
    match save_removals_and_offsets(state, checkpointer) {
        // The background threads save both as soon as there is room.
        Err(error) if error.is_disk_full() => Ok(()),
        result => result,
    }
}

fn save_removals_and_offsets(state: &StoreState, checkpointer: &Checkpointer) -> Result<()> {
    state.save_removals()?;
    state.metadata.save_direct_changes_with(|| {
        let covered_end = state.save_metadata()?;
        checkpointer.raise_metadata_mark(covered_end)
    })
}

/// Deals with each compacted queue whose manifest ends beyond the end of its consume queue. Either the consume queue
/// goes on from the manifest's end, or the compacted files are moved to the directory of saved files.
fn reconcile_compacted_queues(state: &StoreState, report: &mut RecoveryReport) -> Result<()> {
    let disk = &state.config.disk;
    for compacted in state.compacted.all() {
        let queue = state.queues.get_or_create(&compacted.topic, compacted.queue_id);
        let entries = queue.entries();
        if entries.end >= compacted.manifest.end {
            continue;
        }
        // With the queue's files lost and its records expired, only the manifest knows where the queue ends.
        let has_expired = entries.is_empty() && compacted.manifest.log_end <= state.log.files().start();
        // A backup that is under way may have the source's manifest before it has the source's log.
        let is_manifest_right = has_expired || disk.exists(&state.layout().backup_marker())?;
        if is_manifest_right {
            queue.restart_at(&state.queues, compacted.manifest.end);
            continue;
        }

        let saved_dir = state.layout().saved_dir();
        // The number of notes makes the name unique among the queues that are moved in one millisecond.
        let saved_to = saved_dir.join(format!("compacted-{}-{}", disk.now_ms(), report.notes.len()));
        report.notes.push(format!(
            "{} belongs to an earlier queue of that name, and is moved to {}",
            compacted.dir.display(),
            saved_to.display()
        ));
        state.compacted.forget(&compacted.topic, compacted.queue_id);
        if !state.log.files().is_read_only() {
            disk.create_dir_durably(&saved_dir)?;
            disk.move_durably(&compacted.dir, &saved_to)?;
        }
    }
    Ok(())
}
