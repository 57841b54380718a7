//! Planning the state that travels in the log: from where changes of metadata, and deduplication ids, are replayed.

use std::sync::Arc;
use std::time::Duration;

use super::Planner;
use crate::dedup::{self, DedupIds};
use crate::error::Result;
use crate::format::checkpoint::TableState;
use crate::recovery::report::Shutdown;
use crate::removals::Removals;

const DEFAULT_DEDUP_WINDOW: Duration = Duration::from_secs(600);

impl Planner<'_> {
    pub(super) fn plan_metadata(&mut self, log_end: u64) {
        let start = &mut self.start;
        start.metadata_mark = start.metadata_mark.max(self.files.start()).min(log_end);
        let may_be_a_copy = self.config.replication.is_some() || self.config.is_for_backup;
        start.owns_log = !may_be_a_copy && (start.owns_log || self.report.shutdown == Shutdown::New);
    }

    /// An open that names no window keeps the last one, so that a command on the stopped store forgets no id early.
    fn plan_dedup_window(&mut self) -> Duration {
        if let Some(named) = self.config.dedup_window {
            self.start.dedup_window_ms = named.as_millis() as u64;
        }
        match self.start.dedup_window_ms {
            0 => DEFAULT_DEDUP_WINDOW,
            window_ms => Duration::from_millis(window_ms),
        }
    }

    /// Loads the ids that the journal has. If the journal is lost, the replay goes back as far as the window does.
    /// A read-only store needs no ids.
    pub(super) fn plan_dedup_ids(&mut self, removals: &Arc<Removals>, log_end: u64) -> Result<DedupIds> {
        let window = self.plan_dedup_window();
        let ids = DedupIds::new(self.config, window, removals.clone());
        if self.intent.is_read_only() {
            return Ok(ids);
        }
        let files = self.files;
        let start = &mut self.start;
        let is_lost = if self.trusted.is_some() {
            start.dedup_mark = start.dedup_mark.max(files.start()).min(log_end);
            !ids.load_journal(files.layout(), start.dedup_journal, start.dedup_mark)?
        } else {
            // A store that has never had an id is spared the reading of minutes of its log.
            start.dedup_mark = start.queue_mark.min(log_end);
            dedup::has_journal(files.disk(), files.layout())?
        };
        if is_lost {
            let window_ms = window.as_millis() as i64;
            let window_start = files.disk().now_ms().saturating_sub(window_ms);
            start.dedup_mark = files.first_stored_since(window_start, files.start()..log_end)?;
            start.dedup_journal = TableState::default();
        }
        Ok(ids)
    }
}
