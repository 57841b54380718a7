//! Deleting the files below a new log start.
//!
//! The checkpoint gives a file up before it is unlinked, and files go oldest first, so a crash
//! leaves at worst some that nothing needs. The log's go before the queues', which Java, reading
//! such a log, would miss.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::commit_log::LogFiles;
use crate::consume_queue::Queue;
use crate::dispatch::Checkpointer;
use crate::error::Result;
use crate::format::queue_entry::ENTRY_LEN;
use crate::metrics::Event;
use crate::parts::Parts;

#[derive(Default)]
pub(crate) struct Expiry {
    /// The queue and index files have followed the log's start up to here.
    followed_to: u64,
    /// Queues that have given up entries, and still have those files.
    shortened: Vec<Arc<Queue>>,
    /// Deleted log files, for as long as a reader holds them.
    held: Vec<(u64, Weak<dyn Send + Sync>)>,
}

impl Expiry {
    /// Moves the log's start to `start`, which the checkpoint must cover. It also finishes what an
    /// earlier call, or an earlier process, left undone.
    pub fn advance(&mut self, parts: &Parts, checkpointer: &Checkpointer, start: u64) -> Result<()> {
        let (files, disk) = (&parts.log.files, &parts.config.disk);
        if start > files.start() {
            checkpointer
                .amend(|checkpoint| checkpoint.log_start = start)
                .map_err(|error| parts.marks.fail_unless_disk_full(error))?;
            files.raise_start(start);
        }
        let start = files.start();
        // Each time, since a reader may have opened one just as it expired.
        self.held.extend(files.release_expired());
        if start == self.followed_to {
            return Ok(());
        }
        parts.log.supply.release_below(start);
        for (number, base) in files.bases_on_disk()?.into_iter().filter(|&base| base < start).enumerate() {
            if number > 0 {
                parts.marks.pause(parts.config.delete_interval)?;
            }
            disk.remove(&files.staging_path(base))?;
            let (path, meters) = (files.path(base), &parts.log.meters);
            disk.remove_durably(&path)?;
            meters.deleted_files.fetch_add(1, Relaxed);
            meters.notices.log(Event::Deletion, format_args!("retention has deleted {}", path.display()));
        }
        for path in checkpointer.give_up_index_files(start)? {
            disk.remove_durably(&path)?;
        }
        self.follow_with_queues(parts, checkpointer, start)?;
        self.followed_to = start;
        Ok(())
    }

    /// The space that has been freed but for readers.
    pub(super) fn bytes_held(&mut self, files: &LogFiles) -> u64 {
        self.held.retain(|(_, file)| file.strong_count() > 0);
        self.held.iter().map(|(base, _)| base).collect::<BTreeSet<_>>().len() as u64 * files.file_len
    }

    /// A queue keeps its last file, from which Java learns its end. A deleted one keeps only its row in the table.
    fn follow_with_queues(&mut self, parts: &Parts, checkpointer: &Checkpointer, start: u64) -> Result<()> {
        let files = &parts.queues.files;
        let mut deleted = Vec::new();
        for queue in parts.queues.all() {
            parts.marks.check_not_halted()?;
            let (entries, deleted_at) = (queue.entries(), parts.removals.of(&queue.topic).deleted_at);
            let first = if deleted_at <= start && parts.is_deleted(&queue)? {
                deleted.push(queue.clone());
                entries.end
            } else if files.file_end(entries.start) < entries.end {
                files.file_start(queue.range(files, start)?.start.min(entries.end - 1))
            } else {
                entries.start
            };
            // An earlier process may have got as far as the checkpoint.
            let before_first =
                files.file_start(first).checked_sub(1).filter(|_| self.followed_to == 0 && first < entries.end);
            let has_leftover = before_first
                .map_or(Ok(false), |offset| files.disk.exists(&files.path(&queue.topic, queue.id, offset)))?;
            if queue.give_up_below(first) || has_leftover {
                self.shortened.push(queue);
            }
        }
        checkpointer.record_queues(&self.shortened)?;
        for queue in &self.shortened {
            let kept = files.file_start(queue.entries().start.min(queue.entries().end.saturating_sub(1)));
            for (name, path) in files.list(&queue.topic, queue.id)? {
                if name / (ENTRY_LEN as u64) < kept {
                    files.disk.remove_durably(&path)?;
                    files.forget(queue, name / ENTRY_LEN as u64);
                }
            }
        }
        self.shortened.clear();
        deleted.iter().try_for_each(|queue| checkpointer.remove_files_if_empty(queue))
    }
}
