//! Building a store's components as a plan describes them. Nothing here writes to a file.

use std::sync::Arc;

use super::intent::Intent;
use super::plan::{IndexPlan, Plan};
use super::report::RecoveryReport;
use super::state::StoreState;
use crate::ack_policy::AckPolicy;
use crate::backlog::Backlog;
use crate::commit_log::CommitLog;
use crate::compacted::Compacted;
use crate::compacted_topics::CompactedTopics;
use crate::config::Config;
use crate::consume_queue::Queues;
use crate::dispatch::{Builder, Replay};
use crate::error::Result;
use crate::format::checkpoint::{Checkpoint, RecordId};
use crate::holds::LogHolds;
use crate::index::{Index, IndexHandle};
use crate::layout::Layout;
use crate::logged_state::LoggedState;
use crate::positions::StartPositions;
use crate::queue_view::QueueView;

/// At most this much of an adopted log is written again. The pages that another writer left unsynced fit in memory,
/// so anything older is on disk.
const MAX_ADOPTED_REWRITE_BYTES: u64 = 4 << 30;

/// A recovered store whose threads have yet to be started.
pub(crate) struct Opened {
    pub state: StoreState,
    /// The builder that replays the log during the open, and that the dispatcher then takes over.
    pub builder: Builder,
    pub report: RecoveryReport,
    /// In a read-only store, the replay that adds the keys that the index files lack. The open does not run it.
    pub index_replay: Option<Replay>,
    pub index_enabled: bool,
    /// Before the replay, the queues were known to cover the log up to this log offset.
    pub queue_mark: u64,
    /// Why the queues' files could not be used, if they could not.
    pub queue_rebuild_reason: Option<String>,
    /// The log offset at which the log started when the store was opened.
    pub log_start: u64,
    /// The token of the checkpoint that the open went on from.
    pub token: [u8; 4],
    /// The last record of the checkpoint that the open went on from.
    pub last_record: Option<RecordId>,
}

impl Opened {
    /// Whether the replay has found a gap in a queue, and began after the log's start. A replay of the whole log may
    /// then fill the gap.
    pub(super) fn has_fillable_gap(&self) -> bool {
        self.builder.saw_gap() && self.queue_mark > self.log_start
    }
}

/// Builds the components, and a builder that has yet to replay the log into them.
pub(super) fn assemble(
    config: &Config,
    layout: &Layout,
    plan: Plan,
    policy: AckPolicy,
    intent: Intent,
) -> Result<Opened> {
    let Plan {
        files,
        queue_files,
        start,
        rows,
        index,
        checked_from,
        last_store_time,
        mut report,
        queue_rebuild_reason,
        removals,
        holds,
        metadata,
        dedup_ids,
        ..
    } = plan;
    let is_read_only = intent.is_read_only();

    let compacted = Compacted::new(&config.disk, layout.compacted_dir());
    report.damage.extend(compacted.load()?);
    if !is_read_only && let Some(damage) = report.damage.first() {
        return Err(damage.clone().into());
    }
    removals.lower_to(report.log_end);

    let Replays { at_open, index_replay } = Replays::choose(&start, &index, checked_from, &report, intent);
    let positions = StartPositions {
        log_end: report.log_end,
        flushed: flushed_position(&start, &report, intent),
        dispatched: at_open.start(),
    };
    let log = CommitLog::new(config, files.clone(), policy, positions, last_store_time)?;
    let queues = Arc::new(Queues::new(queue_files, &rows, start.untrimmed));
    let index = match index {
        IndexPlan::Usable { dir, kept } => IndexHandle::Open(Arc::new(Index::new(dir, kept, start.index.mark))),
        IndexPlan::Unavailable(error) => IndexHandle::Unavailable(error),
    };
    let compacted = Arc::new(compacted);
    let metadata = Arc::new(metadata);

    let queue_view = QueueView::new(
        files.clone(),
        queues.clone(),
        compacted.clone(),
        removals.clone(),
        start.log_start,
    );
    let compacted_topics = CompactedTopics::new(metadata.clone(), compacted.clone(), removals.clone(), files);
    let backlog = Backlog::new(queues.clone(), index.clone(), config, log.health());
    let holds = LogHolds::new(config, holds, start.hook_mark, start.log_start..report.log_end);
    let state = StoreState {
        config: Arc::new(config.clone()),
        log: Arc::new(log),
        queues,
        index,
        compacted,
        removals,
        logged_state: LoggedState::new(metadata.clone(), dedup_ids),
        metadata,
        queue_view: Arc::new(queue_view),
        compacted_topics: Arc::new(compacted_topics),
        backlog: Arc::new(backlog),
        holds: Arc::new(holds),
    };
    let builder = state.builder(at_open);
    Ok(Opened {
        state,
        builder,
        report,
        index_replay,
        index_enabled: start.index_enabled,
        queue_mark: start.queue_mark,
        queue_rebuild_reason,
        log_start: start.log_start,
        token: start.token,
        last_record: start.last_record,
    })
}

/// The passes over the log that bring queues and index up to its end.
struct Replays {
    /// The pass that the open runs. In a read-only store it fills only the queues.
    at_open: Replay,
    /// The pass that fills a read-only store's index when a query needs it.
    index_replay: Option<Replay>,
}

impl Replays {
    fn choose(
        start: &Checkpoint,
        index: &IndexPlan,
        checked_from: u64,
        report: &RecoveryReport,
        intent: Intent,
    ) -> Self {
        let is_read_only = intent.is_read_only();
        let index_from = match index {
            IndexPlan::Usable { .. } => start.index.mark,
            IndexPlan::Unavailable(_) => u64::MAX,
        };
        // To step over the damage that the plan has found, a replay must check those records' checksums again.
        let unchecked_to = if is_read_only && !report.damage.is_empty() {
            report.log_end
        } else {
            checked_from
        };
        let whole = Replay {
            queues_from: start.queue_mark,
            index_from,
            metadata_from: start.metadata_mark,
            dedup_ids_from: if is_read_only { u64::MAX } else { start.dedup_mark },
            unchecked_to,
            tolerate_damage: is_read_only,
        };
        if !is_read_only {
            return Self {
                at_open: whole,
                index_replay: None,
            };
        }
        Self {
            at_open: Replay {
                index_from: u64::MAX,
                ..whole
            },
            index_replay: Some(Replay {
                queues_from: u64::MAX,
                metadata_from: u64::MAX,
                ..whole
            }),
        }
    }
}

/// The log offset up to which the log counts as on disk. The first flush writes everything beyond it again.
fn flushed_position(start: &Checkpoint, report: &RecoveryReport, intent: Intent) -> u64 {
    if intent == Intent::Backup {
        report.log_end
    } else if report.adopted {
        let rewrite_from = report.log_end.saturating_sub(MAX_ADOPTED_REWRITE_BYTES);
        start.log_mark.max(rewrite_from)
    } else {
        start.log_mark
    }
}
