//! Bringing what outlives the log in line with the log that recovery found, before the first put.

use super::report::{RecoveryReport, Shutdown};
use crate::error::Result;
use crate::parts::Parts;

/// A read-only store gets the same in memory.
pub(super) fn run(parts: &Parts, report: &mut RecoveryReport) -> Result<()> {
    let is_writable = !parts.log.files.is_read_only();
    // A backup is about to bring the log up to its manifests, and gives the queues their ends itself.
    if report.shutdown != Shutdown::Running && !parts.config.is_for_backup {
        compacted_queues(parts, report, is_writable)?;
    }
    let pulled_back = parts.pull_back_offsets()?;
    if pulled_back > 0 && report.shutdown != Shutdown::Running {
        report.notes.push(format!("{pulled_back} consumer offsets lay beyond their queues' ends, and are pulled back"));
    }
    if !is_writable {
        return Ok(());
    }
    parts.compacted.remove_leftovers()?;
    parts.keep_room_for_compaction();
    match parts.save_removals().and_then(|()| parts.metadata.offsets.save()) {
        // The threads write them as soon as there is room.
        Err(error) if error.is_disk_full() => Ok(()),
        result => result,
    }
}

fn compacted_queues(parts: &Parts, report: &mut RecoveryReport, is_writable: bool) -> Result<()> {
    for compacted in parts.compacted.all() {
        let queue = parts.queues.get_or_create(&compacted.topic, compacted.queue_id);
        let entries = queue.entries();
        if entries.end >= compacted.manifest.end {
            continue;
        }
        // With the queue's files lost and its records expired, only the manifest knows its end.
        // A backup that is under way may have the source's manifest before it has the source's log.
        let has_expired = entries.is_empty() && compacted.manifest.log_end <= parts.log.files.start();
        if has_expired || parts.config.disk.exists(&parts.layout.backup_marker())? {
            queue.restart_at(&parts.queues, compacted.manifest.end);
            continue;
        }
        let (disk, saved_dir) = (&parts.config.disk, parts.layout.saved_dir());
        let saved = saved_dir.join(format!("compacted-{}-{}", disk.now_ms(), report.notes.len()));
        report.notes.push(format!(
            "{} belongs to an earlier queue of that name, and is moved to {}",
            compacted.dir.display(),
            saved.display()
        ));
        parts.compacted.forget(&compacted.topic, compacted.queue_id);
        if is_writable {
            disk.create_dir_durably(&saved_dir)?;
            disk.move_durably(&compacted.dir, &saved)?;
        }
    }
    Ok(())
}
